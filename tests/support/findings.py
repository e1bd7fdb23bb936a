"""Findings made by hand, so that a report can be tested without a scan."""

from dataclasses import dataclass

import pyarrow as pa

from decontam import Item, Rules
from decontam._report.bundle import report_files
from decontam._report.findings import (
    HITS,
    EvalFindings,
    Findings,
    PinnedInput,
    SourceFindings,
    parquet_bytes,
)
from pipelines._built.reports import save_report
from pipelines._findings.stored import findings_files
from shards._disk import write_whole

WORDS_A_DOCUMENT = 100
HOSTILE = (
    "</script><!--<script>alert(1)</script><img src=x onerror=alert(2)>\"' {{ 7*7 }} &amp; "
    "[red]x[/red] [link](x) **b** `c` | \n# h \x1b[2J\x1b]0;t\x07\x9b\r\u202e"
)


def hit(source="web", row=0, item=0, **given):
    """By default a whole item, found under a drop rule, with a phrase of its own."""
    rule = given.get("rule", "13-gram")
    return {
        **{"source": source, "part": 0, "file": "a.jsonl", "row": row},
        **{"eval": "quiz", "item": item, "rule": rule, "start": 7, "end": 27},
        **{"coverage": 1.0, "dropped": rule != "10-gram", "length": 15},
        **{"phrase": (item + 1) << 32 | row, "drawn": row * WORDS_A_DOCUMENT + 50, "piece": 0},
        **given,
    }


def findings_of(hits, *, sources=None, evals=None, audit_only=(), audited=(), **given):
    """`sources` and `evals` map names to numbers of documents and of items.

    `audit_only` names sources, and `audited` the eval sets that are audit_only.
    """

    def source(name, documents):
        own = [each for each in hits if each["source"] == name and each["dropped"]]
        dropped = len({(each["part"], each["file"], each["row"]) for each in own})
        counts = (documents, documents, documents - dropped, dropped, 0, 0, 0, 0)
        words, pins = documents * WORDS_A_DOCUMENT, (PinnedInput("a.jsonl", "1f" * 16),)
        return SourceFindings(*counts, words, True, name in audit_only, "MIT", pins)

    sources = {"web": 1000, "wiki": 1000} if sources is None else sources
    evals = {"quiz": 100} if evals is None else evals
    pins = (PinnedInput("someone/evals", "ab" * 20),)
    return Findings(
        **{
            **{"scope": "run", "mix": "stable_mix", "build_id": "c0ffee", "seed": 0},
            **{"rules": Rules(), "control": None, "unicode_version": "14.0.0", "tokenizer": None},
            "evals": {
                name: EvalFindings(items, (items - 1,), pins, audit_only=name in audited)
                for name, items in evals.items()
            },
            "sources": {name: source(name, count) for name, count in sources.items()},
            "hits": parquet_bytes([pa.Table.from_pylist(hits, HITS)], HITS),
            **given,
        }
    )


@dataclass(frozen=True)
class MadeTexts:
    """Every document is `text` and its row; every item is `question` and its number."""

    findings: Findings
    text: str = "Before zebras juggle quietly after"
    question: str = "Which walrus"

    def items(self):
        return {
            name: [Item(f"{self.question} {n}?", ("left", "right"), 1) for n in range(each.items)]
            for name, each in self.findings.evals.items()
        }

    def documents(self, source, part, file, rows):
        return [f"{self.text} {row}" for row in rows]


def save_findings(findings, folder):
    for name, content in findings_files(findings).items():
        write_whole(folder / name, content)


def write_report(findings, folder, **options):
    report, summary, files = report_files(findings, **options)
    save_report(summary, files, folder)
    return report
