"""Keep this machine's folders out of the files that are made to be published.

Findings name a file as the recipe does, since that is how its text is found again. A report or a
card gives a file outside the recipe's folder as "…/NAME", or "…2/NAME" if that is taken.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar, cast

from decontam._report.findings import Findings
from decontam._report.schema import StoredReport

T = TypeVar("T")
K = TypeVar("K")


def is_outside(path: str) -> bool:
    """Whether a recipe's path starts at the root or at a home folder, or leads up and out."""
    return bool(re.match(r"/|(~[\w.-]*|\.\.)(/|$)", posixpath.normpath(path)))


def public_names(found: Findings | StoredReport, *others: str) -> dict[str, str]:
    """A new name for each source, eval set and input that is named by a path that leads outside."""
    inputs = [each.pins for each in (*found.sources.values(), *found.evals.values())]
    inputs += (own for group in found.dedup for own in group.against.values())
    pins = [pin.name for own in inputs for pin in own]
    names, taken = {}, Counter[str]()
    for name in dict.fromkeys(filter(is_outside, [*pins, *found.sources, *found.evals, *others])):
        last = name.rpartition("/")[2].lstrip("~")
        taken[last] += 1
        names[name] = f"…{taken[last] if taken[last] > 1 else ''}/{last}"
    if found.tokenizer:
        path, plus, code = found.tokenizer.name.partition(" + ")
        if is_outside(path):  # it may be a folder
            names[found.tokenizer.name] = f"…/tokenizer{plus}{code}"
    return names


def renamed(value: T, names: Mapping[str, str]) -> T:
    return with_each(value, str, lambda name: names.get(name, name)) if names else value


def with_each(value: T, kind: type[K], change: Callable[[K], K]) -> T:
    """A copy of nested records, dicts and tuples, with everything of that kind changed."""

    def walk(each: Any) -> Any:
        if isinstance(each, kind):
            return change(each)
        if isinstance(each, dict):
            return {walk(key): walk(own) for key, own in each.items()}
        if isinstance(each, tuple):
            return tuple(map(walk, each))
        if is_dataclass(each) and not isinstance(each, type):
            return replace(each, **{key: walk(own) for key, own in vars(each).items()})
        return each

    return cast("T", walk(value))
