"""Duplicates in a report: how many were there, how many were removed, and pairs to read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix

import pyarrow as pa
import pyarrow.parquet as pq

from decontam._report.findings import PLACE, Group
from decontam._report.schema import Report
from decontam._report.text import Bullets, Cells, Grid, Line, Name, Section, joined, listed, percent

_NEAR = " Nearly means that they share about three quarters of their runs of five words"
_OWN = ", apart from what a template, a system turn or a shared opening put in"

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
        places = [{name: pair[side + name] for name in PLACE} for side in ("", "kept_")]
        texts = [
            pieces(at["source"], at["part"], at["file"], [at["row"]])[0][at["piece"]]
            for at in places
        ]
        identical = texts[0] == texts[1]
        start = 0 if identical else max(len(commonprefix(texts)) - context, 0)  # noqa: RUF071
        removed, kept = (
            Copy(**at, text=text[start : start + 2 * context], start=start, length=len(text))
            for at, text in zip(places, texts, strict=True)
        )
        found.append(Duplicate(removed, kept, pair["agreement"], identical))
    return tuple(found)


def section(report: Report) -> Section | None:
    """A row for each source that has identical documents or a rule, then what each rule does."""
    if report.repeats is None:
        return None
    about, rows = "~" * (report.repeats.one_in > 1), list[Cells]()
    rules = {name: group.rule for group in report.dedup for name in group.sources}
    for name, source in report.sources.items():
        if (identical := report.repeats.counts.get(name, {})) or name in rules:
            share = percent(source.duplicates / max(source.documents, 1))
            removed = f"{source.duplicates:,} ({share})" if source.duplicates else 0
            where = joined(
                (about, count, " within it" if each == name else (" in ", Name(each)))
                for each, count in identical.items()
            )
            rule = rules.get(name, "none")
            rows.append((Name(name), rule, source.documents, removed, where or 0))
    estimate = f" They are estimated from one text in {report.repeats.one_in:,}." if about else ""
    if not rows:
        return Section("Duplicates", [f"No text occurs twice.{estimate}"])
    lines = [_meaning(group, report.algorithm) for group in report.dedup]
    lines.append(
        "Identical copies are counted as read, before any is removed: those that repeat an "
        f"earlier document within the source, and those that are in another too.{estimate} Removed "
        "counts all that a rule took out, identical or not, and never the copy that stays."
    )
    if report.dedup:
        lines.append("decontam show --duplicates prints each beside the copy that stays.")
    grid = Grid(("Source", "Rule", "Documents", "Removed", "Identical copies"), "llrrl", rows)
    return Section("Duplicates", [grid, Bullets(lines)])


def _meaning(group: Group, algorithm: int) -> Line:
    against = (", or as any of ", listed(group.against)) if group.against else ()
    is_near = group.rule == "near"
    keys = [(". For ", Name(name), " it compares ", Name(key)) for name, key in group.keys.items()]
    return (
        f"The rule {group.rule} removes a document of ",
        listed(group.sources),
        f" if it is the same{' or nearly the same' * is_near} as one that is kept there",
        against,
        *keys,
        f".{_NEAR}{_OWN * (algorithm >= 3)}." if is_near else ".",
    )
