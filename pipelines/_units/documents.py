"""A unit's documents: the table that edits change and stages read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from decontam._for_pipelines import Ints


@dataclass(frozen=True)
class Documents:
    text: pa.LargeStringArray  # valid UTF-8, with no null and no empty text
    rows: Ints  # each document's row in the file, or in the bundle of small files
    filtered: int
    empty: int
    skipped: int

    def __getitem__(self, some: slice) -> "Documents":
        return replace(self, text=self.text[some], rows=self.rows[some])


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
    )
