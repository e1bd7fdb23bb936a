import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pipelines._errors import CleanmixError, CleanmixWarning
from pipelines._storage import client
from pipelines._storage.files import File, Repo
from pipelines._storage.hub import Hub
from support.standin import Reply

CONTENT = random.Random(0).randbytes(300_000)


@pytest.fixture
def listed(hub, cache):
    def listed(name="a.parquet", content=CONTENT):
        repo = Repo("dataset", "acme/web", hub.add("acme/web", {name: content}))
        return cache.file(repo, cache.entries(repo, "", deep=True)[-1])

    return listed


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(client, "TRIES", 2)


def ranges(hub):
    return [headers.get("Range") for _, path, headers in hub.requests if "/cdn/" in path]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "dé jà/#1 100%?.parquet"])
@pytest.mark.parametrize("content", [CONTENT, b""], ids=["full", "empty"])
def test_a_file_is_downloaded_once(hub, cache, listed, name, content):
    file = listed(name, content)
    assert cache.fetch(file).read_bytes() == content
    hub.close()
    assert Hub(cache.folder).fetch(file).read_bytes() == content
    assert cache.stored() == [file.path]


def test_rate_limits_an_outage_and_a_cut_give_the_right_bytes(hub, cache, listed):
    file = listed()
    hub.fail("/resolve/", 429, 429, 503)
    hub.fail("/cdn/", "cut")
    assert cache.fetch(file).read_bytes() == CONTENT
    assert ranges(hub) == [None, "bytes=150000-"]


def test_a_transfer_that_gains_ground_outlives_the_limit_on_tries(hub, cache, listed):
    hub.fail("/cdn/", *["cut"] * (client.TRIES + 3))
    assert cache.fetch(listed()).read_bytes() == CONTENT


def test_a_server_that_ignores_the_range_gives_the_right_bytes(hub, cache, listed):
    hub.fail("/cdn/", "cut", "whole")
    assert cache.fetch(listed()).read_bytes() == CONTENT
    assert len(ranges(hub)) == 2


def test_the_next_run_goes_on_from_a_broken_download(hub, cache, listed):
    file = listed()
    hub.fail("/cdn/", "cut", *[503] * client.TRIES)
    with pytest.raises(CleanmixError, match="status 503"):
        cache.fetch(file)
    assert not file.path.exists()
    assert Hub(cache.folder).fetch(file).read_bytes() == CONTENT
    assert ranges(hub)[-1] == "bytes=150000-"


@pytest.mark.parametrize(("name", "route"), [("a.parquet", "/cdn/"), ("a.jsonl", "/resolve/")])
def test_a_flipped_byte_is_refused_and_left_in_no_cache(hub, cache, listed, name, route):
    file = listed(name)
    hub.fail(route, "flip", "flip", "flip")
    with pytest.raises(CleanmixError, match=f"{name} of acme/web@.* arrived damaged"):
        cache.fetch(file)
    kept = [path for top in (cache.folder, hub.home) for path in top.rglob("*") if path.is_file()]
    assert [path for path in kept if CONTENT[:64] in path.read_bytes()] == []
    assert cache.fetch(file).read_bytes() == CONTENT


def test_a_copy_that_rots_in_the_cache_is_downloaded_again(cache, listed):
    file = listed()
    cache.fetch(file).write_bytes(CONTENT[::-1])
    assert Hub(cache.folder).fetch(file).read_bytes() == CONTENT


@pytest.mark.parametrize("fault", ["stall", "trickle"])
def test_a_stalled_download_is_tried_again(hub, cache, listed, impatient, fault):
    hub.fail("/cdn/", fault)
    assert cache.fetch(listed()).read_bytes() == CONTENT


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/"])
def test_a_reply_that_always_stalls_is_an_error(hub, cache, listed, impatient, route):
    hub.fail(route, "stall", "stall")
    with pytest.raises(CleanmixError, match="stalled on every try"):
        cache.fetch(listed())
        cache.find_commit(Repo("dataset", "acme/web", "main"))


@pytest.mark.parametrize("headers", [{"Retry-After": "42"}, {"RateLimit": '"api";r=0;t=42'}])
def test_the_pause_that_the_hub_asks_for_is_kept(hub, headers):
    commit, pauses = hub.add("acme/web", {}), []
    hub.fail("/revision/", Reply(429, {}, headers))
    with pytest.warns(CleanmixWarning, match="pause of 42 s"):
        found = client.find_commit(
            Repo("dataset", "acme/web", "main"), SimpleNamespace(wait=pauses.append)
        )
    assert found == (commit, "acme/web")
    assert [int(pause) for pause in pauses] == [42]


def test_stop_ends_a_long_pause(hub, cache, listed):
    file = listed()
    hub.fail("/resolve/", Reply(429, {}, {"Retry-After": "9"}))
    threading.Timer(0.1, cache.stop).start()
    with pytest.raises(CleanmixError, match="stopped"):
        cache.fetch(file)


def test_readers_of_one_cache_share_one_download(hub, cache, listed):
    file = listed()
    with ThreadPoolExecutor(6) as pool:
        paths = set(pool.map(lambda _: Hub(cache.folder).fetch(file), range(6)))
    assert paths == {file.path}
    assert hub.downloads() == ["a.parquet"]


def test_a_full_disk_is_named_before_the_download(hub, cache, listed, monkeypatch):
    file = listed()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CleanmixError, match=r"too full for a\.parquet.*--delete-downloads"):
        cache.fetch(file)
    assert (hub.downloads(), cache.stored()) == ([], [])


def test_discard_deletes_a_download_but_never_a_local_file(cache, listed, tmp_path):
    file, local = listed(), File("mine.jsonl", 0, tmp_path / "mine.jsonl")
    local.path.touch()
    for each in (file, local):
        cache.fetch(each)
        cache.discard(each)
    assert cache.stored() == []
    assert local.path.exists()
