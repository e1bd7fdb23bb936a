"""What finding copies costs: signatures beside two peers', whole runs, and matching's memory."""

import resource
import tempfile
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from benchmarks.commands import PEERS, race, recipe_for, run_command, scratch, timed
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row, best_seconds, peer_python
from decontam._minhash import sign
from pipelines._streams.seen import NEAR, Seen

_DOCUMENTS, _A_UNIT = 10_000_000, 20_000
_PEER_MEGABYTES = {"datatrove": 1, "rensa": 20}


def measure(bench: Bench) -> list[Row]:
    return [*_signatures(bench), *_whole_runs(bench), *_matching(bench)]


def _signatures(bench: Bench) -> list[Row]:
    english = corpus(bench, "english", bench.megabytes)
    texts = pa.array(english.sample(50), pa.large_string())
    ours = texts.nbytes / 1e6 / best_seconds(lambda: sign(texts), bench.repeats + 1)
    python = peer_python(
        bench,
        "minhash",
        ["datatrove[io]==0.10.1", "rensa", "spacy", "regex", "tokenizers", "xxhash<4"],
    )
    peers = {}
    for name, megabytes in _PEER_MEGABYTES.items():
        sample, path = pa.array(english.sample(megabytes)), scratch(bench) / "sample.parquet"
        pq.write_table(pa.table({"text": sample}), path)
        command = [python, PEERS / "minhash.py", name, path]
        seconds = min(float(timed(command, RAYON_NUM_THREADS="1")[1]) for _ in range(bench.repeats))
        peers[name] = sample.nbytes / 1e6 / seconds
    return [
        Row("Signatures, on one core", ours, "MB/s", at_least=300),
        *(Row(f"The same by {name}", rate, "MB/s") for name, rate in peers.items()),
        Row(
            "The same against the faster of datatrove and rensa",
            ours / max(peers.values()),
            "x",
            at_least=15,
        ),
    ]


def _whole_runs(bench: Bench) -> list[Row]:
    """Each pass over the real text is a near copy of the first, so here words are shuffled too."""
    text = corpus(bench, "shuffled", bench.megabytes)
    plain, command = recipe_for(bench, text), run_command(bench, text)
    tables, commands = tomllib.loads(plain.read_text()), {"plain": command}
    changes = {
        "near": {"dedup": [{"sources": ["text"], "rule": "near"}]},
        "held": {"sources": {"text": tables["sources"]["text"] | {"validation_documents": 500}}},
    }
    for name, change in changes.items():
        (recipe := plain.with_name(f"{name}.toml")).write_text(tomli_w.dumps(tables | change))
        commands[name] = [recipe if word == plain else word for word in command]
    seconds = race(commands, scratch(bench), bench.repeats)
    near, held = (seconds["plain"] / seconds[name] for name in changes)
    return [
        Row("A whole run with `near`, against one without", near, "x", at_least=0.7),
        Row("One with 500 validation documents, against one without", held, "x", at_least=0.9),
    ]


def _matching(bench: Bench) -> list[Row]:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        seconds, peak = process.submit(_match, scratch(bench)).result()
    return [
        Row("Matching 10M different documents under `near`", seconds, "s"),
        Row("Its process's peak memory", peak, "MB", at_most=2000),
    ]


def _match(folder: Path) -> tuple[float, float]:
    rng, seconds = np.random.default_rng(0), 0.0
    with tempfile.TemporaryDirectory(dir=folder) as own:
        seen = Seen(NEAR, Path(own))
        seen.reserve(_DOCUMENTS)
        for _ in range(_DOCUMENTS // _A_UNIT):
            records = np.frombuffer(rng.bytes(_A_UNIT * NEAR.itemsize), NEAR).copy()
            records["signed"] = True
            start = time.perf_counter()
            seen.add(records)
            seconds += time.perf_counter() - start
        assert seen.count == _DOCUMENTS
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, kilobytes * 1024 / 1e6
