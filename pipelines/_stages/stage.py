"""The seam for work on documents: a unit is a table, and a stage adds columns to it.

A worker reads a unit once, applies its edits, and runs the stages whose columns are not cached.
Gates then decide from the columns alone, so a new threshold or eval set tokenizes nothing again.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Protocol

from decontam._arrays import Mask
from decontam._report.findings import PinnedInput
from pipelines._errors import CleanmixError
from pipelines._read.documents import Documents
from pipelines._read.unit import Edit, Unit
from pipelines._recipe.model import Adds, Part, Recipe
from pipelines._recipe.templates import WHOLE_ROW, parse_template
from pipelines._runtime.cache import Arrays, Cache, Entry
from pipelines._runtime.keys import key_of
from pipelines._runtime.user_code import Code

# The variants of one result share this many leading digits of their keys. `clean` keeps them all,
# and so need not work out which variants a run would ask for.
FAMILY_DIGITS = 16

_VERSION = 2


class WholeUnitError(CleanmixError):
    """A stage's failure that no few documents are to blame for, so none are sought."""


class Stage(ABC):
    """Computes columns, with a value for each document. Goes to the workers by pickle."""

    name: ClassVar[str]  # the folder of its results in the cache
    verb: ClassVar[str]  # what `plan` calls its work
    # Whether it can run on any slice of a unit, which is how a failure is traced to a row.
    takes_any_slice: ClassVar[bool] = True
    # A large column that is stored as an entry of its own kind, so that only its users check it.
    bulk: ClassVar[str | None] = None

    @property
    @abstractmethod
    def key(self) -> str | None:
        """Changes whenever the same documents would get other columns."""

    @abstractmethod
    def run(self, documents: Documents) -> Entry: ...

    def load(self) -> None:  # noqa: B027
        """Load now what `run` would load at its first call, as this process has time to spare."""

    def entry_key(self, unit: Unit) -> str:
        return key_of(_VERSION, unit.key, self.key)

    def entries(self, unit: Unit) -> list[tuple[str, str]]:
        """The kind and key of each cache entry that it makes of this unit."""
        return [(kind, self.entry_key(unit)) for kind in (self.name, self.bulk) if kind]

    def shared_entries(self) -> Iterable[tuple[str, str]]:
        """The kind and key of each cache entry that it uses for all units, such as an index."""
        return ()


class Gate(Protocol):
    """Removes documents, judging by columns alone."""

    @property
    def fate(self) -> str:
        """The name under which the documents that it removes are counted."""

    def rejects(self, table: Table) -> Mask: ...


@dataclass(frozen=True)
class Steps:
    """What a source's own keys add. Its gates come before the scan's, and count as filters."""

    edits: tuple[Edit, ...] = ()
    stages: tuple[Stage, ...] = ()
    gates: tuple[Gate, ...] = ()
    # What they need of each row besides its text, which they then find in `Documents.beside`.
    templates: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # names of fields
    pins: tuple[PinnedInput, ...] = ()  # the code that they run, for the report
    code: tuple[Code, ...] = ()

    @property
    def keys(self) -> list[str | None]:
        return [*(edit.key for edit in self.edits), *(stage.key for stage in self.stages)]


@dataclass(frozen=True)
class Setting:
    """A recipe key that is marked with `Adds`, as its module's `steps` function is given it."""

    value: Any
    recipe: Recipe
    source: str
    part: Part | None  # None for a generator
    trust_code: bool
    special_tokens: Callable[[], tuple[str, ...]]  # opens the tokenizer, to ask for its own
    cache: Path | None  # where to note what a user's code reads


def steps_of(
    recipe: Recipe,
    source: str,
    part: Part | None,
    trust_code: bool,
    special_tokens: Callable[[], tuple[str, ...]] = tuple,
    cache: Path | None = None,
) -> Steps:
    """Ask the module of each marked key that is set, the part's keys first."""
    found: list[Steps] = []
    for table in filter(None, (part, recipe.sources[source])):
        for key, declared in type(table).model_fields.items():
            if value := getattr(table, key):
                setting = Setting(value, recipe, source, part, trust_code, special_tokens, cache)
                modules = (mark.module for mark in declared.metadata if isinstance(mark, Adds))
                found += (importlib.import_module(name).steps(setting) for name in modules)
    if part:  # for `OwnText`
        found.append(Steps(templates=parse_template(part.text).system_fields))
    if part and recipe.scans_whole_rows:
        found.append(Steps(values=(WHOLE_ROW.column,)))
    kinds = (kind.name for kind in fields(Steps))
    return Steps(**{k: tuple(one for each in found for one in getattr(each, k)) for k in kinds})


def variant_key(family: str, variant: object) -> str:
    return family[:FAMILY_DIGITS] + key_of(family, variant)[FAMILY_DIGITS:]


class Table:
    """A unit's cached columns: `table["tokens"]["lengths"]` names a stage, then its column."""

    def __init__(self, unit: Unit, stages: Sequence[Stage], cache: Cache) -> None:
        self.unit, self._cache = unit, cache
        self._stages = {stage.name: stage for stage in stages}
        self._loaded: dict[str, Entry] = {}

    def __contains__(self, stage: str) -> bool:
        return stage in self._stages

    def __getitem__(self, stage: str) -> Arrays:
        return self.entry(stage).arrays

    def key(self, stage: str) -> str:
        return self._stages[stage].entry_key(self.unit)

    def entry(self, stage: str) -> Entry:
        if stage not in self._loaded:
            self._loaded[stage] = self._cache.load(stage, self.key(stage))
        return self._loaded[stage]

    def compute(self, documents: Documents) -> None:
        """Take the columns from these documents, and leave the cache alone."""
        self._loaded = {name: stage.run(documents) for name, stage in self._stages.items()}

    def missing(self) -> tuple[Stage, ...]:
        stages = self._stages.items()
        return tuple(stage for name, stage in stages if not self._cache.has(name, self.key(name)))
