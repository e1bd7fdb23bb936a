"""Find sources that draw on the same rows, which repeats text without counting as an epoch."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import inf

from pipelines._read.catalog import Catalog
from pipelines._recipe.model import Condition, Part
from pipelines._streams.validation import lie_apart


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
        if (common := files & others) and can_meet(one_part, other_part):
            who = f"Two parts of {first}" if first == second else f"{first} and {second}"
            yield (
                f"{who} share rows of {len(common):,} file(s). A text can then be seen "
                "through both, which max_epochs does not count."
            )


def can_meet(one: Part, other: Part) -> bool:
    if lie_apart(one.records, other.records):
        return False
    shared = one.where.keys() & other.where.keys()
    return all(_overlap(one.where[field], other.where[field]) for field in shared)


def _overlap(one: Condition, other: Condition) -> bool:
    if one.values is not None and other.values is not None:
        return not set(one.values).isdisjoint(other.values)
    return any(max(a, c) <= min(b, d) for (a, b), (c, d) in product(_ranges(one), _ranges(other)))


def _ranges(condition: Condition) -> list[tuple[float, float]]:
    """The numbers that it may admit. A text may spell any of them."""
    if condition.values is not None:
        return [(-inf, inf) if isinstance(v, str) else (v, v) for v in condition.values]
    low, high = condition.min, condition.max
    return [(-inf if low is None else low, inf if high is None else high)]
