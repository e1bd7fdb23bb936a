"""A unit's documents: the table that edits change and stages read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from decontam._for_pipelines import Ints

Beside: TypeAlias = pa.LargeStringArray | list[Any]


@dataclass(frozen=True)
class Documents:
    text: pa.LargeStringArray  # valid UTF-8, with no null and no empty text
    rows: Ints  # each document's row in the file, or in the bundle of small files
    filtered: int
    empty: int
    skipped: int
    # What `Steps` asked for of each document's row, as it was read: a template's text under the
    # template, and a field's values under its name.
    beside: Mapping[str, Beside] = field(default_factory=dict)

    def __getitem__(self, some: slice) -> "Documents":
        beside = {name: own[some] for name, own in self.beside.items()}
        return replace(self, text=self.text[some], rows=self.rows[some], beside=beside)


def joined(parts: Sequence[Documents], shifts: Sequence[int]) -> Documents:
    """One after another, each with its shift added to its rows."""
    if len(parts) == 1 and not shifts[0]:
        return parts[0]
    return Documents(
        text=pa.concat_arrays([each.text for each in parts]),
        rows=np.concatenate([each.rows + shift for each, shift in zip(parts, shifts, strict=True)]),
        filtered=sum(each.filtered for each in parts),
        empty=sum(each.empty for each in parts),
        skipped=sum(each.skipped for each in parts),
        beside={name: _in_turn([each.beside[name] for each in parts]) for name in parts[0].beside},
    )


def _in_turn(columns: Sequence[Beside]) -> Beside:
    return list(chain(*columns)) if isinstance(columns[0], list) else pa.concat_arrays(columns)
