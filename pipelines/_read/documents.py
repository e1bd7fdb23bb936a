"""A unit's documents: the table that edits change and stages read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask, to_ints
from pipelines._errors import CleanmixError
from pipelines._read.special import Parted, pattern_of

Beside: TypeAlias = pa.LargeStringArray | list[Any]

TURNS = "(turns)"  # the name in `beside` of each conversation's turns
SYSTEM_ROLES = ("system", "developer", "(tools)")

REACH = 4096  # how far the scan follows a match past the end of a piece or a line


class RowError(CleanmixError):
    """A failure on one of the unit's rows. `Unit.naming_rows` adds the file and its own row."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


@dataclass(frozen=True)
class Lines:
    """For documents that are the lines of a text, through which the scan follows a match."""

    before: str  # the last REACH bytes of the file before them
    after: str
    file_starts: tuple[int, ...]  # the rows at which a file starts


@dataclass(frozen=True)
class Documents:
    # Valid UTF-8, with no null and no empty text. Each character of a special token is a space
    # here, so that an offset in it also holds in `spelled`.
    text: pa.LargeStringArray
    rows: Ints  # each document's row in the file, or in the bundle of small files
    filtered: int  # by `where`
    empty: int
    skipped: int
    # What `Steps` asked for of each document's row, as it was read: a template's text under the
    # template, and a field's values under its name.
    beside: Mapping[str, Beside] = field(default_factory=dict)
    special: tuple[str, ...] = ()  # the tokens that the recipe lists
    marked: pa.LargeBinaryArray | None = None  # as in `special.py`; None if there are none at all
    pieces: Ints | None = None  # each document's number within its row; None if no row is split
    lines: Lines | None = None
    removed: Mapping[str, Ints] = field(default_factory=dict)  # the rows that each edit removed
    reasons: Mapping[int, str] = field(default_factory=dict)  # by row, where an edit gave one
    train_on: tuple[str, ...] = ()  # the roles that are trained on; none unless these are chats
    skips_bad_rows: bool = False  # whether a conversation that its template refuses is left out

    def __getitem__(self, some: slice) -> "Documents":
        return self.take(np.arange(len(self.rows))[some])

    def spelled(self) -> pa.LargeStringArray:
        """The texts for people and for files, with their special tokens spelled out."""
        return self.text if self.marked is None else Parted.of(self.marked).spelled()

    def plain_texts(self) -> pa.LargeStringArray:
        """The text between the special tokens, which is all that a tokenizer has to encode."""
        return self.text if self.marked is None else Parted.of(self.marked).plain

    @property
    def exact(self) -> pa.LargeBinaryArray:
        """Bytes that are equal only for documents with the same text and special tokens."""
        return self.text.view(pa.large_binary()) if self.marked is None else self.marked

    @property
    def without_system(self) -> pa.LargeStringArray:
        """The texts, but of a conversation only what is said outside its system turns."""
        if TURNS not in self.beside:
            return self.text
        parted = Parted.of(self.exact)
        labels = rf"^\s*({pattern_of(SYSTEM_ROLES)})[: ]"
        is_own = to_ints(pc.match_substring_regex(parted.tokens, labels)) == 0
        # The text before a conversation's first label is empty.
        is_own = np.insert(is_own, np.cumsum(parted.counts) - parted.counts, False)
        edges = parted.owners[is_own].searchsorted(np.arange(len(self.rows) + 1))
        said = pa.LargeListArray.from_arrays(edges, parted.plain.filter(is_own))
        return pc.binary_join(said, pa.scalar("\n", pa.large_string()))

    @property
    def characters(self) -> Ints:
        return to_ints(pc.utf8_length(self.text))

    def take(self, places: Ints) -> "Documents":
        def of(column: Any) -> Any:
            if isinstance(column, list):
                return [column[place] for place in places.tolist()]
            return None if column is None else column.take(pa.array(places))

        return replace(
            self,
            text=of(self.text),
            rows=self.rows[places],
            beside={name: of(own) for name, own in self.beside.items()},
            marked=of(self.marked),
            pieces=None if self.pieces is None else self.pieces[places],
        )

    def without(self, gone: Mask, step: str) -> "Documents":
        """Without the documents that a step removes. Each must be a whole row."""
        left = self.take(np.flatnonzero(~gone)) if gone.any() else self
        return replace(left, removed={**self.removed, step: self.rows[gone]})

    def rewritten(self, exact: pa.Array, *, has_marks: bool = False) -> "Documents":
        """With other texts, in the form of `exact`."""
        if self.marked is None and not has_marks:
            return replace(self, text=exact.view(pa.large_string()))
        parted = Parted.of(marked := exact.view(pa.large_binary()))
        text = parted.spelled([" " * len(token) for token in parted.distinct_tokens])
        return replace(self, text=text, marked=marked)


def edges_of(texts: pa.Array) -> Ints:
    """Where each text starts in `bytes_of` the array, and where the last one ends."""
    if not len(texts):
        return np.zeros(1, np.int64)
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)


def bytes_of(texts: pa.Array) -> memoryview:
    return memoryview(texts.buffers()[2] or b"").cast("B")


def before_in_row(sizes: Ints, rows: Ints) -> Ints:
    """For each document, the sum of the sizes of its row's earlier pieces."""
    before = np.cumsum(sizes) - sizes
    return np.asarray(before - before[np.searchsorted(rows, rows)])


def joined(parts: Sequence[Documents], shifts: Sequence[int]) -> Documents:
    """The unedited documents of several blocks. Each block's shift is added to its row numbers."""
    if len(parts) == 1 and not shifts[0]:
        return parts[0]
    has_marks = parts[0].marked is not None
    lines = [(each.lines, shift) for each, shift in zip(parts, shifts, strict=True) if each.lines]
    file_starts = tuple(row + shift for each, shift in lines for row in each.file_starts)
    return Documents(
        text=pa.concat_arrays([each.text for each in parts]),
        rows=np.concatenate([each.rows + shift for each, shift in zip(parts, shifts, strict=True)]),
        filtered=sum(each.filtered for each in parts),
        empty=sum(each.empty for each in parts),
        skipped=sum(each.skipped for each in parts),
        beside={name: _in_turn([each.beside[name] for each in parts]) for name in parts[0].beside},
        special=parts[0].special,
        marked=pa.concat_arrays([each.exact for each in parts]) if has_marks else None,
        lines=Lines(lines[0][0].before, lines[-1][0].after, file_starts) if lines else None,
    )


def _in_turn(columns: Sequence[Beside]) -> Beside:
    return list(chain(*columns)) if isinstance(columns[0], list) else pa.concat_arrays(columns)
