"""A unit's documents: the table that edits change and stages read."""

from dataclasses import dataclass, replace

import pyarrow as pa

from decontam._for_pipelines import Ints


@dataclass(frozen=True)
class Documents:
    text: pa.LargeStringArray  # valid UTF-8, with no null and no empty text
    rows: Ints  # each document's row in the file
    filtered: int
    empty: int
    skipped: int

    def __getitem__(self, some: slice) -> "Documents":
        return replace(self, text=self.text[some], rows=self.rows[some])
