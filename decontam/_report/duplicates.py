"""Duplicates in a report: how many were there, how many were removed, and pairs to read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import pyarrow as pa
import pyarrow.parquet as pq

from decontam._report.schema import Report
from decontam._report.text import (
    Block,
    Bullets,
    Cells,
    Grid,
    Name,
    Paragraph,
    Section,
    listed,
    percent,
)

_MOST_COLUMNS = 6

ReadPieces = Callable[[str, int, str, Sequence[int]], list[list[str]]]


@dataclass(frozen=True)
class Copy:
    """`text` starts at the document's character `start`, and the document has `length`."""

    source: str
    part: int
    file: str
    row: int
    piece: int
    text: str
    start: int
    length: int


@dataclass(frozen=True)
class Duplicate:
    removed: Copy
    kept: Copy
    agreement: float
    identical: bool


def least_alike(duplicates: bytes, filters: Mapping[str, object]) -> pa.Table:
    wanted = [(name, "=", value) for name, value in filters.items()]
    return pq.read_table(pa.BufferReader(duplicates), filters=wanted or None).sort_by("agreement")


def read_duplicates(pairs: pa.Table, pieces: ReadPieces, context: int) -> tuple[Duplicate, ...]:
    """Each with `context` characters on either side of the first difference."""
    found = []
    for pair in pairs.to_pylist():
        names = ("source", "part", "file", "row", "piece")
        places = [[pair[side + name] for name in names] for side in ("", "kept_")]
        texts = [pieces(source, part, file, [row])[0][n] for source, part, file, row, n in places]
        identical = texts[0] == texts[1]
        start = 0 if identical else max(len(commonprefix(texts)) - context, 0)  # noqa: RUF071
        removed, kept = (
            Copy(
                source, part, file, row, piece, text[start : start + 2 * context], start, len(text)
            )
            for (source, part, file, row, piece), text in zip(places, texts, strict=True)
        )
        found.append(Duplicate(removed, kept, pair["agreement"], identical))
    return tuple(found)


def removed_section(report: Report) -> Section | None:
    rows: list[Cells] = [
        (
            Name(name),
            listed(group.sources),
            (group.rule, " by ", Name(group.keys[name])) if name in group.keys else group.rule,
            f"{source.duplicates:,}",
            percent(source.duplicates / max(source.documents, 1)),
        )
        for group in report.dedup
        for name in group.sources
        if (source := report.sources.get(name))
    ]
    grid = Grid(("Source", "Group", "Rule", "Removed", "Share"), "lllrr", rows)
    note = "duplicates.parquet has each one beside the copy that was kept."
    return Section("Duplicates removed", [grid, Paragraph(note)]) if rows else None


def repeats_section(report: Report) -> Section | None:
    """A table of sources by sources, or a list of pairs if that would be too wide."""
    if report.repeats is None:
        return None
    counts, one_in = report.repeats.counts, report.repeats.one_in
    title, about = "Identical documents", "~" * (one_in > 1)
    estimate = f" They are estimated from one text in {one_in:,}." if about else ""
    if not (names := [name for name, row in counts.items() if row]):
        return Section(title, [Paragraph(f"No text occurs twice.{estimate}")])

    def cell(one: str, other: str) -> str:
        count = counts[one].get(other, 0)
        share = min(count / report.sources[one].documents, 1)
        return f"{about}{count:,} ({percent(share)})" if count else "0"

    if len(names) <= _MOST_COLUMNS:
        rows: list[Cells] = [
            ((f"{number}. ", Name(one)), *(cell(one, other) for other in names))
            for number, one in enumerate(names, 1)
        ]
        head = ("Source", *(f"In {number}" for number in range(1, len(names) + 1)))
        legend = "Under each number are the documents that the source of that number has too."
        blocks: list[Block] = [Grid(head, "l" + "r" * len(names), rows), Bullets([legend])]
    else:
        rows = [(Name(one), Name(b), cell(one, b)) for one in names for b in counts[one]]
        blocks = [Grid(("Source", "Also in", "Documents"), "llr", rows)]
    note = (
        "Of a source's documents as they were read: those whose text the other source has too, or "
        "within one source, those that repeat an earlier one. What is not listed is zero."
        + estimate
    )
    return Section(title, [*blocks, Paragraph(note)])
