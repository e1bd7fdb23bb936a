"""Find sources that draw on the same rows, which repeats text without counting as an epoch."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations

from pipelines._read.catalog import Catalog
from pipelines._recipe.model import Condition, Part


def shared_rows(catalogs: Sequence[Catalog]) -> Iterator[str]:
    specs = {each.name: each.spec for each in catalogs}
    for (first, one), (second, other) in combinations(specs.items(), 2):
        if one.generator and one.generator == other.generator:
            yield f"{first} and {second} use one generator, and so hold the same texts."
    parts = [
        (each.name, part, {file.checksum or each.files.real_path(file) for file in listing})
        for each in catalogs
        for part, listing in zip(each.spec.parts, each.listings(), strict=True)
    ]
    for (first, one_part, files), (second, other_part, others) in combinations(parts, 2):
        if (common := files & others) and _can_meet(one_part, other_part):
            who = f"Two parts of {first}" if first == second else f"{first} and {second}"
            yield (
                f"{who} share rows of {len(common):,} file(s). A text can then be seen "
                "through both, which max_epochs does not count."
            )


def _can_meet(one: Part, other: Part) -> bool:
    return all(
        _overlap(one.where[f], other.where[f]) for f in one.where.keys() & other.where.keys()
    )


def _overlap(one: Condition, other: Condition) -> bool:
    if one.values is not None:
        return any(_admits(other, value) for value in one.values)
    if other.values is not None:
        return _overlap(other, one)
    (low, high), (other_low, other_high) = _bounds(one), _bounds(other)
    return max(low, other_low) <= min(high, other_high)


def _admits(condition: Condition, value: str | float) -> bool:
    if condition.values is not None:
        return value in condition.values
    low, high = _bounds(condition)
    return isinstance(value, str) or low <= value <= high


def _bounds(condition: Condition) -> tuple[float, float]:
    low, high = condition.min, condition.max
    return -math.inf if low is None else low, math.inf if high is None else high
