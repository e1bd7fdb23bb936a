"""A report's files, as bytes. The same findings give the same bytes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from decontam._report.evidence import Quotes, TextFinder, with_quotes
from decontam._report.figures import Subsets, count_overlap, item_subsets
from decontam._report.findings import (
    DUPLICATES,
    DUPLICATES_FILE,
    HITS,
    NAMED,
    Findings,
    parquet_bytes,
)
from decontam._report.hits import Hits, open_hits
from decontam._report.markdown import render_markdown
from decontam._report.page import QUOTED_HITS, render_page
from decontam._report.public_names import public_names, renamed
from decontam._report.schema import REPORT_FORMAT, Report, Scores
from decontam._report.similar import count_similar, similar_hits, with_similar_counts

_FIRST = ["source", "file", "row", "eval", "item", "rule", "start", "end", "coverage", "dropped"]
_COLUMNS = [
    (name, pa.string() if name in NAMED else HITS.field(name).type)
    for name in dict.fromkeys([*_FIRST, *HITS.names])
] + [("document_dropped", pa.bool_())]


def report_files(
    findings: Findings,
    *,
    words: int | None = None,
    texts: TextFinder | None = None,
    scores: Scores | None = None,
    not_checked: tuple[str, ...] = (),
) -> tuple[Report, dict[str, Any], dict[str, bytes]]:
    """The report, the keys of `report.json`, and the other files by name.

    With `texts` the files quote items and documents. Without, they hold no text of either.
    They never name a folder outside the recipe's, though the report that is returned does.
    """
    protected_first = sorted(findings.evals.items(), key=lambda each: each[1].audit_only)
    findings = replace(findings, evals=dict(protected_first))
    hits = open_hits(findings)
    report = replace(
        count_overlap(findings, hits, words),
        similar=count_similar(findings, words, texts),
        scores=scores,
        not_checked=not_checked,
    )
    quotes: Quotes = {}
    if texts is not None:
        report, quotes = with_quotes(report, hits, texts, QUOTED_HITS)
    subsets = item_subsets(findings, hits)
    names = public_names(findings, *not_checked)
    public, hits = renamed(report, names), renamed(hits, names)
    files = {
        "report.md": render_markdown(public).encode(),
        "report.html": render_page(public, hits, quotes).encode(),
        "hits.parquet": _hits_file(findings, hits, public, names),
        "clean.json": _clean_subsets(renamed(subsets, names), public),
    }
    if findings.duplicates is not None:
        pairs = pq.ParquetFile(pa.BufferReader(findings.duplicates)).read()
        files[DUPLICATES_FILE] = parquet_bytes([_with_names(pairs, names)], DUPLICATES)
    first = dict.fromkeys(("format", "audit_only"))  # where a reader of the file will see them
    return report, first | with_similar_counts(msgspec.to_builtins(public)), files


def _hits_file(findings: Findings, hits: Hits, report: Report, names: Mapping[str, str]) -> bytes:
    notes = {"cleanmix_version": report.cleanmix_version, "fields": json.dumps(_fields(report))}
    schema = pa.schema(_COLUMNS, {"format": str(REPORT_FORMAT), **notes})
    tables = hits.tables(schema.names)
    if findings.similar is None:
        return parquet_bytes(tables, schema)
    schema = schema.append(pa.field("score", pa.float64()))
    exact = (table.append_column("score", pa.nulls(len(table), pa.float64())) for table in tables)
    similar = _with_names(similar_hits(findings.similar, schema), names)
    return parquet_bytes(chain(exact, [similar]), schema)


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
        "format": REPORT_FORMAT,
        "build_id": report.build_id,
        "cleanmix_version": report.cleanmix_version,
        "fields": _fields(report),
        "not_checked": report.not_checked,
        "evals": evals,
    }
    return json.dumps(content, separators=(",", ":")).encode() + b"\n"


def _fields(report: Report) -> dict[str, object]:
    return {name: each.fields for name, each in report.evals.items()}
