"""Parquet by byte range, from the tests' stand-in Hub on loopback, at its real sizes.

FineWeb-Edu's shape is one file of 2.15 GB under 100 names. Each name has a checksum of its own,
so that none is served from the cache for another. The server shares the two cores with the run.
"""

import hashlib
import mmap
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.commands import WORKERS, clear, run_command, scratch, steps_in, timed, write_recipe
from benchmarks.corpus import corpus
from benchmarks.harness import Bench, Row, best_rates
from shards._disk import whole
from tests.support.standin import Large, StandIn
from tests.support.xet import Xet

_DELAY = 0.05
_GROUPS, _GROUP_BYTES = 726, 4_900_000  # of text
_OTHER_COLUMNS = 9
_XET_BYTES = 600 * 10**6
# In MB. `getrusage` would count the parent's memory too.
_PEAK = "print(int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) / 1e3)"


def measure(bench: Bench) -> list[Row]:
    return [*_short_mix(bench), *_speed(bench), *_growth(bench), *_xet(bench)]


def _short_mix(bench: Bench) -> Iterator[Row]:
    data = _mapped(_like_fineweb(bench))
    with closing(StandIn()) as hub:
        recipe = _serve(bench, hub, _under_names(data, 100), {"tokens": "100M"})
        show = "print(pipelines.{}('mix', recipe=sys.argv[1]).{})".format
        planned = int(_python(bench, hub, show("plan", "sources[0].download"), recipe)[1])
        hub.sent.clear()
        hub.requests.clear()
        drawn = int(_python(bench, hub, show("run", "mixes[0].sources[0].files"), recipe)[1])
        fetched, resolved = hub.fetched(), max(Counter(hub.downloads()).values())
    yield Row("Files that 100M tokens draw on, of 100 of 2 GB", drawn, "", at_least=32)
    yield Row("What that run fetches", fetched / 1e6, "MB", at_most=700)
    yield Row("The plan's figure against that", planned / fetched, "x", 0.7, 1.3)
    yield Row("The most resolver requests for one file", resolved, "", at_most=2)


def _speed(bench: Bench) -> Iterator[Row]:
    text = corpus(bench, "english", bench.megabytes)
    contents = {path.name: _mapped(path) for path in text.files}
    files = {name: Large(own, hashlib.sha256(own).hexdigest()) for name, own in contents.items()}
    with closing(StandIn()) as hub:
        hub.delay, local = _DELAY, run_command(bench, text)
        recipe = _serve(bench, hub, files, {"steps": steps_in(bench, text)})
        remote = [*local[:3], "--recipe", recipe, "--workers", WORKERS]

        def rate(command: list[object]) -> float:
            clear(scratch(bench))
            return 1 / timed(command, scratch(bench), **_environment(bench, hub))[0]

        rivals = {"local": lambda: rate([*local]), "remote": lambda: rate(remote)}
        rates = best_rates(rivals, bench.repeats)
    what = f"A {bench.megabytes:,} MB run at 50 ms a request, against local files"
    yield Row(what, rates["remote"] / rates["local"], "x", at_least=0.7)


def _growth(bench: Bench) -> Iterator[Row]:
    """Each file is read by range to its end, since a column that is not in use fills half of it."""

    def cost(files: int, groups: int) -> np.ndarray:
        draw = np.random.default_rng(0)
        table = pa.table(
            {name: [draw.bytes(20_000).hex() for _ in range(groups)] for name in ("text", "html")}
        )
        pq.write_table(table, sink := pa.BufferOutputStream(), 1, write_statistics=False)
        with closing(StandIn()) as hub:
            recipe = _serve(bench, hub, _under_names(sink.getvalue(), files), {"steps": 1})
            scan = f"pipelines.scan(recipe=sys.argv[1], workers=1); {_PEAK}"
            return np.array(_python(bench, hub, scan, recipe), float)

    usual = cost(3, 300)
    for more, (files, groups) in {"files": (30, 300), "row groups": (3, 3000)}.items():
        seconds, memory = cost(files, groups) / usual
        yield Row(f"Time with ten times the {more}", seconds, "x", at_most=10)
        yield Row(f"Memory with ten times the {more}", memory, "x", at_most=10)


def _xet(bench: Bench) -> Iterator[Row]:
    data = memoryview(_mapped(_like_fineweb(bench)))
    parts = (data[number : number + _XET_BYTES] for number in range(3))
    files = {
        f"{n}.parquet": Large(own, hashlib.sha256(own).hexdigest()) for n, own in enumerate(parts)
    }
    fetch = f"""
from concurrent.futures import ThreadPoolExecutor
from pipelines._workspace import open_workspace
workspace = open_workspace(sys.argv[1], "out", None)
list(ThreadPoolExecutor(3).map(workspace.hub.fetch, workspace.catalog("text").listed(0)))
{_PEAK}"""
    with closing(StandIn()) as hub, closing(Xet(hub)):
        peak = float(_python(bench, hub, fetch, _serve(bench, hub, files, {"steps": 1}))[1])
        assert not hub.asked("/cdn/"), "Xet failed, and the files came over HTTP"
    yield Row("Memory for three Xet downloads of 600 MB", peak, "MB", at_most=700)


def _serve(bench: Bench, hub: StandIn, files: Mapping[str, Large], mix: dict) -> Path:
    """Gives the recipe."""
    source = {"repo": "acme/web", "revision": hub.add("acme/web", files), "files": "*.parquet"}
    sources = {"text": source | {"max_epochs": 3}}
    return write_recipe(bench, "hub", sources, mix | {"shares": {"text": 1}})


def _under_names(data: object, count: int) -> dict[str, Large]:
    names = (f"{number:03}.parquet" for number in range(count))
    return {name: Large(data, hashlib.sha256(name.encode()).hexdigest()) for name in names}


def _python(bench: Bench, hub: StandIn, code: str, recipe: Path) -> tuple[float, str]:
    """From no cache."""
    clear(scratch(bench))
    command = [sys.executable, "-c", f"import sys, pipelines\n{code}", recipe]
    return timed(command, scratch(bench), **_environment(bench, hub))


def _environment(bench: Bench, hub: StandIn) -> dict[str, str]:
    home = str(bench.work / "hf_home")  # which holds no token
    switches = {"HF_HUB_DISABLE_XET": "0" if hub.xet else "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_TOKEN": "", **switches}


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def _like_fineweb(bench: Bench) -> Path:
    """As many row groups, with as much text in each, and small columns beside it."""
    path = bench.work / "corpora" / "like-fineweb.parquet"
    if not path.exists():
        tables = map(pq.read_table, corpus(bench, "english", 1000).files)
        texts = pa.concat_arrays(
            [each for own in tables for each in own["text"].cast(pa.large_string()).chunks]
        )
        numbers = np.cumsum(pc.binary_length(texts)) // _GROUP_BYTES
        edges = pairwise([0, *np.flatnonzero(np.diff(numbers)) + 1])
        others = [f"other_{number}" for number in range(_OTHER_COLUMNS)]
        schema = pa.schema({"text": pa.large_string()} | dict.fromkeys(others, pa.int64()))
        draw = np.random.default_rng(0)
        with whole(path) as file, pq.ParquetWriter(file, schema, compression="snappy") as writer:
            for start, stop in islice(cycle(edges), _GROUPS):
                filling = draw.integers(1 << 62, size=(_OTHER_COLUMNS, stop - start))
                writer.write_table(pa.table([texts[start:stop], *filling], schema=schema))
    return path
