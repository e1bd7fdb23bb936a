"""What `pack` costs: packing alone beside TRL's `pack_dataset`, and a whole run beside one without.

Both packers go from documents' ids to filled rows, on one core. Ours also shuffles the documents,
and makes the rows' masks. The documents are the shared math problems, many times over.
"""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from benchmarks import commands
from benchmarks.corpus import corpus, read_field
from benchmarks.harness import Bench, Row, best_seconds, peer_python
from pipelines._runtime.workers import open_workers
from pipelines._stages.tokens import IDS, TOKENS
from pipelines._streams.fates import IN_TOKENS
from pipelines._streams.packing import PackedRows, packing_of
from pipelines._streams.read import streams_for
from pipelines._streams.shuffle import mapped_ids
from pipelines._streams.stream import Stream
from pipelines._workspace import open_workspace

_SEQ_LEN, _DOCUMENTS, _BLOCK_ROWS = 512, 200_000, 8192
_MATH = {
    "corpora/math_llm_adapters.jsonl.zst": ("instruction", "output"),
    "evals/gsm8k_train.jsonl.gz": ("question", "answer"),
}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def measure(bench: Bench) -> list[Row]:
    return [*_beside_trl(bench), _whole_run(bench)]


def _whole_run(bench: Bench) -> Row:
    text = corpus(bench, "english", bench.megabytes)
    joined = commands.run_command(bench, text)
    tables = tomllib.loads((recipe := commands.recipe_for(bench, text)).read_text())
    tables["sources"]["text"]["pack"] = True
    (packed := recipe.with_name("packed.toml")).write_text(tomli_w.dumps(tables))
    racers = {"joined": joined, "packed": [packed if each == recipe else each for each in joined]}
    seconds = commands.race(racers, commands.scratch(bench), bench.repeats)
    what = f"A run with `pack` against one without, {bench.megabytes:,} MB"
    return Row(what, seconds["joined"] / seconds["packed"], "x", at_least=0.85)


def _beside_trl(bench: Bench) -> list[Row]:
    folder = commands.scratch(bench) / "packing"
    stream = _math(bench, folder)
    cache, ids_file = stream.tables.cache, folder / "ids.parquet"
    _write_ids(stream, ids_file)
    windows = packing_of(stream, ((_SEQ_LEN, stream.tokens),), stream.tokens).windows
    orders = [each for each in windows if each.start < each.stop]
    count = orders[-1].stop // _SEQ_LEN

    def pack() -> None:
        own = [each.order(cache) for each in orders]
        rows = PackedRows(own, mapped_ids(cache), 0, _SEQ_LEN, np.uint16(0))
        for first in range(0, count, _BLOCK_ROWS):
            rows.read(first, min(_BLOCK_ROWS, count - first))
            rows.masks(first, min(_BLOCK_ROWS, count - first))

    ours = best_seconds(pack, bench.repeats + 1)
    python = peer_python(bench, "trl", ["trl==1.21.0"])
    peer = [python, commands.PEERS / "trl_pack.py", ids_file, _SEQ_LEN + 1]
    theirs = min(float(commands.timed(peer, **_OFFLINE)[1]) for _ in range(min(bench.repeats, 3)))
    shutil.rmtree(folder)
    padding = 1 - stream.tokens / (count * (_SEQ_LEN + 1))
    return [
        Row("Packing math into rows of 512, one core", stream.tokens / ours / 1e6, "M tokens/s"),
        Row("The same, against TRL's `pack_dataset`", theirs / ours, "x", at_least=5),
        Row("The padding in those rows", 100 * padding, "%", at_most=1.5),
    ]


def _math(bench: Bench, folder: Path) -> Stream:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    fields = (
        zip(*(read_field(bench.data / file, key) for key in keys), strict=True)
        for file, keys in _MATH.items()
    )
    problems = pa.array([f"Question: {q}\nAnswer: {a}" for own in fields for q, a in own])
    texts = problems.take(np.arange(_DOCUMENTS) % len(problems))
    pq.write_table(pa.table({"text": texts}), folder / "math.parquet", row_group_size=1000)
    # Many of the problems are made from eval items, and would be dropped.
    source = {"files": str(folder / "math.parquet"), "pack": True, "audit_only": True}
    mix = {"steps": 1, "shares": {"math": 1}}
    recipe = commands.write_recipe(bench, "math", {"math": source}, mix)
    with (
        open_workspace(recipe, folder / "out", None, False).working() as workspace,
        open_workers(commands.WORKERS, folder / "logs") as workers,
    ):
        workspace.evals.build_index()
        (streams,) = streams_for(workspace, workers, [{"math": np.inf}], IN_TOKENS, shuffled=True)
    return streams.sources["math"]


def _write_ids(stream: Stream, path: Path) -> None:
    tables, cache = [table for table, _ in stream.kept()], stream.tables.cache
    ids = np.concatenate([cache.load(IDS, each.key(TOKENS)).arrays[IDS] for each in tables])
    edges = np.cumsum(np.concatenate([[0], *(each[TOKENS]["lengths"] for each in tables)]))
    documents = pa.ListArray.from_arrays(edges.astype(np.int32), ids.astype(np.int32))
    pq.write_table(pa.table({"input_ids": documents}), path)
