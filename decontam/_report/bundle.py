"""A report's files: their bytes, and reading them back as one set.

The same findings give the same bytes. `report.json` has the others' checksums, so what it says of
evidence is true of every file that `read_report` returns, after a crash too.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from decontam._errors import DecontamError
from decontam._report.evidence import (
    TextFinder,
    fair_choice,
    phrase_places,
    read_excerpts,
    with_phrase_texts,
)
from decontam._report.figures import Subsets, count_overlap, item_subsets
from decontam._report.findings import (
    DUPLICATES_FILE,
    HITS,
    Findings,
    duplicates_bytes,
    parquet_bytes,
    reading,
    with_checksum,
)
from decontam._report.hits import Hits, open_hits
from decontam._report.markdown import render_markdown
from decontam._report.page import QUOTED_HITS, Quotes, render_page
from decontam._report.public_names import public_names, renamed
from decontam._report.schema import FORMAT, Report, Scores, StoredReport
from decontam._report.similar import count_similar, similar_hits, with_similar_counts

REPORT_FILE = "report.json"

_FIRST = ["source", "file", "row", "eval", "item", "rule", "start", "end", "coverage", "dropped"]
_COLUMNS = [
    *map(HITS.field, dict.fromkeys([*_FIRST, *HITS.names])),
    pa.field("document_dropped", pa.bool_()),
]


def other_files(*, has_duplicates: bool) -> list[str]:
    """Those beside `REPORT_FILE`."""
    always = ["report.md", "report.html", "hits.parquet", "clean.json"]
    return [*always, DUPLICATES_FILE] if has_duplicates else always


def report_files(
    findings: Findings,
    *,
    words: int | None = None,
    texts: TextFinder | None = None,
    made_from: str | None = None,
    scores: Scores | None = None,
    not_checked: tuple[str, ...] = (),
) -> tuple[Report, dict[str, bytes]]:
    """The report, and its files by name in the order to write them.

    With `texts` the files quote items and documents. Without, they hold no text of either.
    They never name a folder outside the recipe's, though the report that is returned does.
    `made_from` is the checksum of the stored findings, by which a stale report is known.
    """
    hits = open_hits(findings)
    report, quotes = count_overlap(findings, hits, words), None
    report = replace(
        report,
        similar=count_similar(findings, words, texts),
        scores=scores,
        not_checked=not_checked,
    )
    if texts is not None:
        items, quoted = texts.items(), fair_choice(hits, QUOTED_HITS).tolist()
        places = {hit: hits.place(hit) for hit in quoted}
        excerpts = read_excerpts([*places.values(), *phrase_places(report)], texts.documents)
        report = with_phrase_texts(report, excerpts)
        quotes = Quotes(items, {hit: excerpts[place] for hit, place in places.items()})
    subsets = item_subsets(findings, hits)
    names = public_names(findings, *not_checked)
    public, hits = renamed(report, names), renamed(hits, names)
    files = {
        "report.md": render_markdown(public).encode(),
        "report.html": render_page(public, hits, renamed(quotes, names)).encode(),
        "hits.parquet": _hits_file(findings, hits, public, names),
        "clean.json": _clean_subsets(renamed(subsets, names), public),
    }
    if findings.duplicates is not None:
        files[DUPLICATES_FILE] = _duplicates_file(findings.duplicates, names)
    checksums = {name: xxhash.xxh3_128_hexdigest(content) for name, content in files.items()}
    fields = with_similar_counts(msgspec.to_builtins(public))
    # ASCII, so that no name can act on a terminal that prints the file.
    summary = json.dumps(with_checksum(fields | {"made_from": made_from, "checksums": checksums}))
    files[REPORT_FILE] = msgspec.json.format(summary.encode(), indent=1) + b"\n"
    return report, files


def read_report(folder: Path) -> StoredReport:
    path, remedy = folder / REPORT_FILE, "Run `decontam report`."
    with reading(path, FORMAT, remedy) as content:
        header = msgspec.json.decode(content, type=StoredReport)
        names = other_files(has_duplicates=DUPLICATES_FILE in header.checksums)
        files = {name: (folder / name).read_bytes() for name in names}
    for name, other in files.items():
        if xxhash.xxh3_128_hexdigest(other) != header.checksums.get(name):
            raise DecontamError(f"{folder / name} has changed since {path} was written. {remedy}")
    return replace(header, files={REPORT_FILE: content, **files})


def _hits_file(findings: Findings, hits: Hits, report: Report, names: Mapping[str, str]) -> bytes:
    notes = {"cleanmix_version": report.cleanmix_version, "fields": json.dumps(_fields(report))}
    schema = pa.schema(_COLUMNS, {"format": str(FORMAT), **notes})
    tables = hits.tables(schema.names)
    if findings.similar is None:
        return parquet_bytes(tables, schema)
    schema = schema.append(pa.field("score", pa.float64()))
    exact = (table.append_column("score", pa.nulls(len(table), pa.float64())) for table in tables)
    similar = _with_names(similar_hits(findings.similar, schema), names)
    return parquet_bytes(chain(exact, [similar]), schema)


def _duplicates_file(stored: bytes, names: Mapping[str, str]) -> bytes:
    if not names:
        return stored
    return duplicates_bytes(_with_names(pq.read_table(pa.BufferReader(stored)), names))


def _with_names(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    for number, column in enumerate(table.schema):
        if column.type == pa.string():
            codes = table[number].combine_chunks().dictionary_encode()
            public = pa.array(renamed(tuple(codes.dictionary.to_pylist()), names), column.type)
            table = table.set_column(number, column, public.take(codes.indices))
    return table


def _clean_subsets(subsets: Mapping[str, Subsets], report: Report) -> bytes:
    evals = {
        name: {
            "items": len(each.touched),
            "clean": np.flatnonzero(~each.touched).tolist(),
            "unchecked": np.flatnonzero(each.unchecked).tolist(),
            "left": np.flatnonzero(each.left).tolist(),
        }
        for name, each in subsets.items()
    }
    content = {
        "format": FORMAT,
        "build_id": report.build_id,
        "cleanmix_version": report.cleanmix_version,
        "fields": _fields(report),
        "not_checked": report.not_checked,
        "evals": evals,
    }
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def _fields(report: Report) -> dict[str, object]:
    return {name: each.fields for name, each in report.evals.items()}
