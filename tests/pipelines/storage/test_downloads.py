import logging
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from huggingface_hub import get_session

from pipelines._errors import CleanmixError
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
    hub.fail("/cdn/", *["cut"] * (client.TRIES + 1))
    assert cache.fetch(listed()).read_bytes() == CONTENT
    assert ranges(hub).count(None) == 1


def test_a_server_that_ignores_the_range_gives_the_right_bytes(hub, cache, listed):
    hub.fail("/cdn/", "cut", "whole")
    assert cache.fetch(listed()).read_bytes() == CONTENT
    assert len(ranges(hub)) == 2


def test_a_download_that_failed_leaves_nothing_and_starts_again(hub, cache, listed):
    file = listed()
    hub.fail("/cdn/", "cut", *[503] * client.TRIES)
    with pytest.raises(CleanmixError, match="status 503"):
        cache.fetch(file)
    assert list(cache.folder.glob("partial/*")) == cache.stored() == []
    assert Hub(cache.folder).fetch(file).read_bytes() == CONTENT
    assert ranges(hub)[-1] is None


@pytest.mark.parametrize(("name", "route"), [("a.parquet", "/cdn/"), ("a.jsonl", "/resolve/")])
def test_a_flipped_byte_is_refused_and_left_in_no_cache(hub, cache, listed, name, route):
    file = listed(name)
    flip = ["flip"] if route == "/cdn/" else [None, "flip"]  # a HEAD comes first
    hub.fail(route, *flip * 3)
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
@pytest.mark.slow
def test_a_reply_that_always_stalls_is_an_error(hub, cache, listed, impatient, route):
    hub.fail(route, "stall", "stall")
    with pytest.raises(CleanmixError, match="stalled on every try"):
        cache.fetch(listed())
        cache.find_commit(Repo("dataset", "acme/web", "main"))


@pytest.mark.parametrize("headers", [{"Retry-After": "42"}, {"RateLimit": '"api";r=0;t=42'}])
def test_the_pause_that_the_hub_asks_for_is_kept(hub, headers):
    commit, pauses = hub.add("acme/web", {}), []
    hub.fail("/revision/", Reply(429, {}, headers))
    found = client.find_commit(
        Repo("dataset", "acme/web", "main"), SimpleNamespace(wait=pauses.append)
    )
    assert found == (commit, "acme/web")
    assert [int(pause) for pause in pauses if pause] == [42]


def test_stop_ends_a_long_pause(hub, cache, listed):
    file = listed()
    hub.fail("/resolve/", Reply(429, {}, {"Retry-After": "9"}))
    threading.Timer(0.1, cache.stop).start()
    with pytest.raises(CleanmixError, match="stopped"):
        cache.fetch(file)


def test_stop_ends_a_transfer_and_leaves_nothing(cache, listed):
    file, seen = listed(), []
    with pytest.raises(CleanmixError, match="stopped"):
        cache.fetch(file, lambda on_disk: (seen.append(on_disk), cache.stop()))
    assert (seen, cache.stored()) == ([1000], [])


def test_progress_counts_the_bytes_on_disk_across_a_cut(hub, cache, listed):
    seen = []
    hub.fail("/cdn/", "cut")
    cache.fetch(listed(), seen.append)
    assert seen == list(range(1000, len(CONTENT) + 1, 1000))


def test_an_outage_after_a_cut_does_not_start_the_file_again(hub, cache, listed):
    hub.fail("/cdn/", "cut", 503)
    assert cache.fetch(listed()).read_bytes() == CONTENT
    assert ranges(hub) == [None, "bytes=150000-", "bytes=150000-"]


def test_xet_is_used_where_the_hub_offers_it_and_tried_again(hub, cache, listed, monkeypatch):
    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    failures, seen = [RuntimeError("CAS service error")], []

    def xet_get(*, incomplete_path, tqdm_class, **_):
        if failures:
            raise failures.pop()
        report = SimpleNamespace(
            total_bytes=len(CONTENT),
            total_bytes_completed=len(CONTENT),
            total_transfer_bytes_completed=5,
            total_bytes_completion_rate=1,
            total_transfer_bytes_completion_rate=1,
        )
        with XetDownloadProgressReporter(
            reconstruction_desc="", log_level=logging.WARNING, tqdm_class=tqdm_class
        ) as bars:
            bars.update_progress(report)
        incomplete_path.write_bytes(CONTENT)

    monkeypatch.setattr("huggingface_hub.file_download.xet_get", xet_get)
    monkeypatch.setattr("huggingface_hub.file_download.is_xet_available", lambda: True)
    file = listed()
    offer = {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": f"{hub.url}/token", "ETag": "a"}
    hub.fail("/resolve/", *[Reply(200, headers=offer | {"X-Repo-Commit": file.repo.revision})] * 2)
    assert cache.fetch(file, seen.append).read_bytes() == CONTENT
    assert (seen, ranges(hub)) == ([len(CONTENT)], [])


def test_the_client_shows_nothing_and_is_left_as_it_was(hub, cache, listed, caplog, capfd):
    logger = logging.getLogger("huggingface_hub.file_download")
    before = dict(vars(get_session())), list(logger.filters)
    hub.fail("/cdn/", "cut", 429)
    cache.fetch(listed())
    assert (caplog.text, *capfd.readouterr()) == ("", "", "")
    assert vars(get_session()).keys() == before[0].keys()
    assert logger.filters == before[1]
    assert list(hub.home.iterdir()) == list(cache.folder.glob("partial/*")) == []


@pytest.mark.parametrize("left", ["0" * 32, "0" * 32 + "/.cache/huggingface/download/a.incomplete"])
@pytest.mark.parametrize("action", [Hub.fetch, Hub.discard])
def test_what_a_killed_run_left_is_listed_and_swept(cache, listed, left, action):
    file, path = listed(), cache.folder / "partial" / left
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    assert cache.stored() == [path]
    action(cache, file)
    assert list(cache.folder.glob("partial/*")) == []


def test_the_next_page_is_asked_of_the_same_host(hub, cache):
    repo = Repo("dataset", "acme/web", hub.add("acme/web", {"a": "", "b": ""}))
    link = f'<{hub.cdn}/elsewhere?recursive=true&cursor=1>; rel="next"'
    hub.fail("/tree/", Reply(body=[], headers={"Link": link}))
    assert [each.name for each in cache.entries(repo, "", deep=True)] == ["b"]
    assert hub.asked("elsewhere") == []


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
