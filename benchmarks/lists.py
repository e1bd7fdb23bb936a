"""How fast `[*]` reads a Parquet list column, beside the same text in a plain column."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row, best_seconds
from pipelines._read.blocks import cut, read_block
from pipelines._recipe.read_options import ReadOptions

_CHAT = "{messages[*].role}: {messages[*].content}"
_GROUP_ROWS = 1000


def measure(bench: Bench) -> list[Row]:
    text = corpus(bench, "english", bench.megabytes / 10)
    with tempfile.TemporaryDirectory(dir=bench.work) as folder:
        paths = [Path(folder, path.name) for path in text.files]
        for source, path in zip(text.files, paths, strict=True):
            pq.write_table(_as_chats(source), path, row_group_size=_GROUP_ROWS)
        plain, chat = (
            best_seconds(partial(_read, paths, ReadOptions(text=template)), bench.repeats)
            for template in ("{text}", _CHAT)
        )
    what = "`[*]` over a Parquet list column, a line a turn, one core"
    return [
        Row(what, text.megabytes / chat, "MB/s", at_least=100),
        Row("The same, against the text in a plain column", plain / chat, "x"),
    ]


def _as_chats(path: Path) -> pa.Table:
    texts = pq.read_table(path)["text"].combine_chunks()
    lines = pc.split_pattern(texts, "\n")
    roles = pa.array(["user", "assistant"]).take(np.arange(len(lines.values)) % 2)
    turns = pa.StructArray.from_arrays([roles, lines.values], ["role", "content"])
    return pa.table({"text": texts, "messages": pa.ListArray.from_arrays(lines.offsets, turns)})


def _read(paths: list[Path], reading: ReadOptions) -> None:
    for path in paths:
        for block in cut(path, path.name, reading):
            read_block(path, path.name, block, reading)
