"""What the steps of `prepare` cost, against the same steps in a plain datatrove pipeline.

Each is timed on units of 16 MiB that are in memory already, so no reading is counted.
"""

import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.filters import LambdaFilter, RegexFilter

from benchmarks.corpus import read_field
from benchmarks.harness import Bench, Row, best_seconds
from decontam._arrays import from_texts
from pipelines._read.documents import Documents
from pipelines._read.formats.reader import BLOCK_BYTES
from pipelines._recipe.load import parse_recipe
from pipelines._stages.stage import steps_of

_TEXTS = {
    "web pages": ("dclm_web", "fineweb_edu", "dolma_cc"),
    "Russian books": ("russian_literature",),
}
_PATTERN = "(?i)lorem ipsum"
_FILTERS = [{"use": "length", "min": 200, "max": 500_000}, {"use": "reject", "pattern": _PATTERN}]
_SPLIT = {"use": "split", "chars": 20_000}


def measure(bench: Bench) -> list[Row]:
    rows, units = [], {name: _unit(bench, files) for name, files in _TEXTS.items()}
    for name, texts in units.items():
        rate = _rate(bench, [*_FILTERS, _SPLIT], texts)
        rows.append(Row(f"`length`, `reject` and `split`: {name}", rate, "MB/s", at_least=250))
    pages = units["web pages"]
    own = _rate(bench, [{"use": "identity:same"}], pages)
    ratio = _rate(bench, [*_FILTERS, _SPLIT], pages) / _datatrove_rate(bench, pages)
    return [
        *rows,
        Row("The same on web pages, against datatrove's two filters with no split", ratio, "x"),
        Row("A function that changes nothing: web pages", own, "MB/s", at_least=100),
    ]


def _unit(bench: Bench, files: Sequence[str]) -> list[str]:
    texts = [text for n in files for text in read_field(bench.data / "corpora" / f"{n}.jsonl.zst")]
    return texts * max(round(BLOCK_BYTES / 1e6 / _megabytes(texts)), 1)


def _megabytes(texts: Sequence[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def _rate(bench: Bench, steps: list[dict[str, Any]], texts: Sequence[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "identity.py").write_text("def same(text, row):\n    return text\n")
        tables = {"sources": {"text": {"files": "unread.jsonl", "prepare": steps}}}
        recipe = parse_recipe(tables, Path(folder, "sources.toml"))
        edits = steps_of(recipe, "text", recipe.sources["text"].parts[0], trust_code=True).edits
        unit = Documents(from_texts(texts), np.arange(len(texts)), 0, 0, 0)

        def work() -> None:
            documents = unit
            for edit in edits:
                documents = edit.apply(documents)

        return _megabytes(texts) / best_seconds(work, 3 * bench.repeats)


def _datatrove_rate(bench: Bench, texts: Sequence[str]) -> float:
    def work() -> None:
        documents = (Document(text, str(number)) for number, text in enumerate(texts))
        by_length = LambdaFilter(lambda document: 200 <= len(document.text) <= 500_000)
        deque(RegexFilter(_PATTERN)(by_length(documents)), maxlen=0)

    return _megabytes(texts) / best_seconds(work, bench.repeats)
