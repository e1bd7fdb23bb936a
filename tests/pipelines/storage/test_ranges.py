"""Parquet on the Hub comes by byte range, and the route changes no batch.

The files have FineWeb-Edu's shape, a few thousand times smaller.
"""

import logging
import pickle
import random
import shutil
import subprocess
import sys
import threading
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

import pipelines
from pipelines import CleanmixError
from pipelines._read.unit import Unit
from pipelines._runtime.workers import LocalWorkers
from shards import Feed
from support.processes import until
from support.projects import QUESTION
from support.standin import SIGNED, TOKEN, Reply

GROUP_ROWS, GROUPS = 4, 24
GROUP_BYTES = 20_000  # of text. A unit has two row groups


def parquet(number, groups=GROUPS, group_rows=GROUP_ROWS, unused=0, **options):
    draw, rows = random.Random(number), range(groups * GROUP_ROWS)
    texts = [f"{number} {row} {draw.randbytes(GROUP_BYTES // 8).hex()}" for row in rows]
    columns = {
        "text": [f"{text} {QUESTION}" if number == 0 else text for text in texts],
        "html": [draw.randbytes(unused // GROUP_ROWS) for _ in rows],
        "score": [row % 2 for row in rows],
    }
    sink = pa.BufferOutputStream()
    options = {"compression": "none", "write_statistics": False} | options
    pq.write_table(pa.table(columns), sink, row_group_size=group_rows, **options)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def serve(hub, project, sizes):
    """Serves files, and gives their bytes. A window has 8 units, and a mix takes a part of one."""
    sizes(BLOCK_BYTES=2 * GROUP_BYTES, SMALLEST_WINDOW_BYTES=16 * GROUP_BYTES)
    sizes(SMALLEST_BY_RANGE=1000, REQUEST_BYTES=30_000)
    project.tables["batch"] = {"rows": 10, "seq_len": 1000}
    project.tables["sources"]["web"] = {"repo": "acme/web", "files": "*.parquet"}
    project.mix("main", 5, {"web": 1})

    def serve(files=4, **options):
        served = {f"{number}.parquet": parquet(number, **options) for number in range(files)}
        hub.add("acme/web", served)
        return sum(map(len, served.values()))

    return serve


def build_id(project, out="out", **options):
    return project.run(out=project.folder / out, **options).mixes[0].build_id


def repeated(hub):
    """The bytes that were sent more than once."""
    ends, again = Counter(), 0
    for path, start, stop in sorted(hub.sent):
        again += max(min(stop, ends[path]) - start, 0)
        ends[path] = max(ends[path], stop)
    return again


def downloads(project):
    return [path for path in project.out.glob("cache/hub/files/**/*") if path.is_file()]


@pytest.mark.slow
def test_a_short_mix_draws_on_32_large_files_and_fetches_what_plan_says(hub, project, serve, sizes):
    size = serve(40)
    sizes(OPEN_BYTES=size // 10, SMALLEST_WINDOW_BYTES=64 * GROUP_BYTES)
    project.mix("main", 60, {"web": 1})
    plan = project.plan()
    before = hub.fetched()
    result = project.run()
    assert plan.mixes[0].files == {"web": (32, 40)} and result.mixes[0].sources[0].files == 32
    assert hub.fetched() < size / 5
    assert plan.sources[0].download == pytest.approx(hub.fetched() - before, rel=0.1)
    assert max(Counter(hub.downloads()).values()) <= 2 and len(set(hub.downloads())) == 32
    assert project.plan().sources[0].download == 0
    project.tables["sources"]["web"]["text"] = "{text}."  # other documents, from the same ranges
    assert project.plan().sources[0].download < plan.sources[0].download / 10


@pytest.mark.parametrize(("fitting", "drawn"), [(12.5, 12), (2, 8)])
def test_fewer_files_are_drawn_on_where_their_row_groups_are_large(
    hub, project, serve, sizes, fitting, drawn
):
    size = serve(33, groups=8, group_rows=4 * GROUP_ROWS)
    sizes(OPEN_BYTES=fitting * size / 33 / 2, SMALLEST_WINDOW_BYTES=64 * GROUP_BYTES)
    assert project.plan().mixes[0].files == {"web": (drawn, 33)}


@pytest.mark.slow
def test_the_batches_are_the_same_by_every_route(hub, project, serve, sizes, monkeypatch):
    size = serve(10)
    sizes(OPEN_BYTES=size // 20)  # so that the spread depends on the row groups
    project.tables["sources"]["web"]["where"] = {"score": 1}
    by_ranges = build_id(project)
    assert hub.fetched() < size / 2
    hub.answers_ranges = False
    assert build_id(project, "whole") == by_ranges
    hub.close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert build_id(project, "warm", cache=project.out / "cache") == by_ranges
    shutil.rmtree(project.out / "cache" / "ids")
    assert build_id(project, "from ranges", cache=project.out / "cache") == by_ranges
    for name, content in hub.repos["dataset", "acme/web"].files().items():
        (project.folder / name).write_bytes(content)
    del project.tables["sources"]["web"]["repo"]
    sizes(SMALL_BYTES=0)
    assert build_id(project, "local") == by_ranges


@pytest.mark.parametrize("fault", ["expire", "cut", 429, 503, "short", "shifted", "whole"])
@pytest.mark.slow
def test_a_bad_reply_changes_no_batch(hub, project, serve, fault):
    size = serve()
    expected = build_id(project, "first")
    hub.sent.clear()
    hub.fail("/cdn/", None, fault, *[None] * 9, fault)
    assert build_id(project) == expected
    if fault in ("expire", "cut", 429, 503):
        assert hub.fetched() < size / 2 and repeated(hub) == 0


def test_a_column_that_is_not_in_use_is_not_fetched(hub, project, serve):
    size = serve(2, unused=3 * GROUP_BYTES)
    assert pipelines.scan(recipe=project.recipe, out=project.out, workers=1)
    assert size / 4 < hub.fetched() < size / 3


def test_a_file_of_which_most_is_read_is_completed_and_checked(hub, project, serve):
    size = serve(2)
    project.run()
    pipelines.scan(recipe=project.recipe, out=project.out, workers=1)
    assert (hub.fetched(), repeated(hub)) == (size, 0)
    assert sorted(path.name for path in downloads(project)) == ["0.parquet", "1.parquet"]


def test_ranges_that_prove_wrong_stop_every_run(hub, project, serve):
    serve(2)
    hub.fail("/cdn/", "flip")
    pipelines.inspect(source="web", recipe=project.recipe, out=project.out)
    for _ in range(2):
        with pytest.raises(CleanmixError, match=r"are not the file's.*Delete .*cache"):
            pipelines.scan(recipe=project.recipe, out=project.out, workers=1)


def test_a_range_that_cannot_be_decoded_is_not_kept(hub, project, serve):
    hub.add("acme/web", {"a.parquet": parquet(1)})
    hub.fail("/cdn/", None, None, "flip")  # the file's last byte
    with pytest.raises(CleanmixError, match="damaged or cut short"):
        project.run()
    project.run()


@pytest.mark.parametrize("answers_ranges", [True, False])
def test_what_rots_in_the_cache_is_fetched_again(hub, project, serve, answers_ranges):
    serve()
    hub.answers_ranges = answers_ranges
    expected = build_id(project)
    for path in downloads(project)[::2]:
        path.write_bytes(path.read_bytes().replace(b"a", b"b"))
    for kind in ("blocks", "ids"):
        shutil.rmtree(project.out / "cache" / kind)
    assert build_id(project, "again", cache=project.out / "cache") == expected


def test_a_run_that_failed_leaves_its_ranges_to_the_next(hub, project, serve):
    serve()
    hub.fail("/cdn/", *[None] * 9, *[Reply(402)] * 99)
    with pytest.raises(CleanmixError, match="status 402"):
        project.run()
    for each in threading.enumerate():  # a download that was under way outlives the run
        if each.name.endswith("(_work)"):
            each.join(10)
    kept, hub.sent = sum(path.stat().st_size for path in downloads(project)), []
    hub.faults.clear()
    project.run()
    assert kept and kept + hub.fetched() == sum(path.stat().st_size for path in downloads(project))


def test_a_field_that_one_file_lacks_is_looked_for_by_range(hub, project, serve):
    size = serve()
    project.tables["sources"]["web"]["dedup_key"] = "{scroe}"
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    with pytest.raises(CleanmixError, match=r"scroe.*No other file has it either"):
        project.run()
    assert hub.fetched() < size * 0.75


@pytest.mark.slow
def test_a_cluster_gets_its_units_when_no_request_is_left(hub, project, serve, monkeypatch):
    def submit(self, tasks, done):
        requests = len(hub.requests)
        for task in tasks:
            done(task, pickle.loads(pickle.dumps(task)).run())
        assert len(hub.requests) == requests

    serve()
    files = hub.repos["dataset", "acme/web"].files()
    without_key = pq.read_table(pa.BufferReader(files["1.parquet"]), columns=["text"])
    pq.write_table(without_key, sink := pa.BufferOutputStream(), row_group_size=GROUP_ROWS)
    hub.add("acme/web", files | {"1.parquet": sink.getvalue().to_pybytes()})
    project.tables["sources"]["web"] |= {"dedup_key": "{score}", "max_epochs": 9}
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    monkeypatch.setattr(LocalWorkers, "is_cluster", True)
    monkeypatch.setattr(LocalWorkers, "submit", submit)
    assert project.run().tokenized >= 8


@pytest.mark.slow
def test_delete_downloads_and_clean_treat_ranges_as_files(hub, project, serve, sizes, monkeypatch):
    def read(unit, usual=Unit.read):
        held.append(sum(path.stat().st_size for path in downloads(project) if path.name[0] != "."))
        return usual(unit)

    size, held = serve(2, groups=96), []
    project.run()
    options = {"recipe": project.recipe, "out": project.out}
    assert downloads(project) and pipelines.clean(**options).freed == 0
    project.tables["sources"]["web"]["files"] = "1.parquet"
    pipelines.clean(recipe=project.recipe, out=project.out)
    assert len({path.parent for path in downloads(project)}) == 1

    hub.sent.clear()
    sizes(AHEAD_BYTES=8 * GROUP_BYTES)
    monkeypatch.setattr(Unit, "read", read)
    project.mix("main", 150, {"web": 1})
    expected = build_id(project, delete_downloads=True)
    assert max(held) < size / 6 and repeated(hub) == 0 and downloads(project) == []
    hub.close()
    assert build_id(project, "again", cache=project.out / "cache") == expected


def test_quotes_come_from_the_ranges_without_a_request(hub, project, serve):
    serve()
    project.run()
    hub.close()
    assert QUESTION in str(pipelines.show(out=project.out))


def test_the_token_stays_with_the_hub_and_no_address_is_logged(
    hub, project, serve, monkeypatch, caplog
):
    serve()
    hub.repos["dataset", "acme/web"].private = True
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for name in ("", "huggingface_hub"):
        caplog.set_level(logging.DEBUG, name)
    hub.fail("/cdn/", "expire", 503, "cut", *[None] * 6, *[Reply(404)] * 99)
    with pytest.raises(CleanmixError, match="status 404") as raised:
        project.run()
    assert not any("/cdn/" in path and TOKEN in str(sent) for _, path, sent in hub.requests)
    assert not any("/resolve/" in path and "Range" in sent for _, path, sent in hub.requests)
    written = b"".join(path.read_bytes() for path in downloads(project))
    assert SIGNED not in f"{raised.value} {caplog.text} {written}"


def test_a_file_from_a_writer_that_miscounted_its_chunks_is_read(hub, project, serve):
    content = parquet(1, unused=3 * GROUP_BYTES)
    writer = pq.read_metadata(pa.BufferReader(content)).created_by.encode()
    old = b"parquet-mr version 1.2.8".ljust(len(writer))
    hub.add("acme/web", {"a.parquet": content.replace(writer, old)})
    assert project.run()


@pytest.mark.slow
def test_a_killed_run_goes_on_with_what_it_lacks(hub, project):
    """With the real sizes, and a worker process."""
    hub.add("acme/web", {f"{n}.parquet": parquet(n, 60, unused=3 * GROUP_BYTES) for n in (1, 2)})
    project.tables["sources"]["web"] = {"repo": "acme/web", "files": "*.parquet"}
    project.mix("main", 5, {"web": 1})
    expected = build_id(project, "first")
    needed, hub.sent = hub.fetched(), []
    hub.fail("/cdn/", *[None] * 40, *["stall"] * 99)
    command = [sys.executable, "-m", "pipelines", "run", "main", "--workers"]
    with subprocess.Popen([*command, "1"], cwd=project.folder) as run:
        until(lambda: sum(path.name[0] != "." for path in downloads(project)) == 40)
        run.kill()
    hub.faults.clear()
    subprocess.run([*command, "2"], cwd=project.folder, check=True, capture_output=True)
    assert Feed(project.out / "main").build_id == expected
    assert (hub.fetched(), repeated(hub)) == (needed, 0)
