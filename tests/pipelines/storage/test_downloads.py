import hashlib
import logging
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from huggingface_hub import get_session
from huggingface_hub.utils import httpx

import pipelines
from pipelines import CleanmixError
from pipelines._runtime.progress import showing_progress
from support.processes import until
from support.published import saved
from support.standin import TRIES, Reply

TEXT = random.Random(0).randbytes(150_000).hex()
CONTENT = saved(".parquet", [{"text": TEXT}])
HALF = f"bytes={len(CONTENT) // 2}-{len(CONTENT) - 1}"


@pytest.fixture
def fetched(hub, read):
    """Serves one file, and says whether its text arrives."""

    def fetched(name="a.parquet"):
        if not hub.repos:
            hub.add("acme/web", {name: saved(name, [{"text": TEXT}])})
        return [each.text for each in read(repo="acme/web", files=name)] == [TEXT]

    return fetched


@pytest.fixture
def on_disk(hub, project):
    """The files that hold a download, whole or not."""

    def on_disk():
        paths = (path for top in (project.out, hub.home) for path in top.rglob("*"))
        return [
            path for path in paths if path.is_file() and TEXT[:64].encode() in path.read_bytes()
        ]

    return on_disk


def ranges(hub):
    return [headers.get("Range") for _, path, headers in hub.requests if "/cdn/" in path]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "dé jà/#1 100%?.parquet"])
def test_a_file_is_downloaded_once(hub, fetched, on_disk, name):
    assert fetched(name)
    hub.close()
    assert fetched(name)
    assert len(on_disk()) == 1


@pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")
def test_an_empty_file_is_downloaded_too(hub, read):
    hub.add("acme/web", {"a.jsonl": "", "b.jsonl": '{"text": "b"}'})
    assert [each.text for each in read(repo="acme/web", files="*", bad_rows="skip")] == ["b"]


def test_rate_limits_an_outage_and_a_cut_give_the_right_bytes(hub, fetched):
    hub.fail("/resolve/", 429, 429, 503)
    hub.fail("/cdn/", "cut")
    assert fetched()
    assert ranges(hub) == [None, HALF]


def test_a_transfer_that_gains_ground_outlives_the_limit_on_tries(hub, fetched):
    hub.fail("/cdn/", *["cut"] * (TRIES + 1))
    assert fetched()
    assert ranges(hub).count(None) == 1


def test_a_server_that_ignores_the_range_gives_the_right_bytes(hub, fetched):
    hub.fail("/cdn/", "cut", "whole")
    assert fetched()
    assert ranges(hub) == [None, HALF, None]


@pytest.mark.parametrize("fault", [429, 503, "expire"])
def test_an_error_in_the_middle_of_a_file_loses_none_of_it(hub, fetched, fault):
    hub.fail("/cdn/", "cut", fault)
    assert fetched()
    assert (ranges(hub), hub.fetched()) == ([None, HALF, HALF], len(CONTENT))


def test_the_next_run_goes_on_with_a_download_that_failed(hub, fetched, on_disk):
    hub.fail("/cdn/", "cut", *[503] * TRIES)
    with pytest.raises(CleanmixError, match="status 503"):
        fetched()
    assert fetched()
    assert (hub.fetched(), len(on_disk())) == (len(CONTENT), 1)


def test_a_start_that_rotted_between_two_runs_is_fetched_again(hub, fetched, on_disk):
    hub.fail("/cdn/", "cut", *[503] * TRIES)
    with pytest.raises(CleanmixError, match="status 503"):
        fetched()
    on_disk()[0].write_bytes(b"rot")
    assert fetched()


def test_an_address_that_is_always_denied_is_an_error(hub, fetched):
    hub.fail("/cdn/", *[403] * 99)
    with pytest.raises(CleanmixError, match="status 403"):
        fetched()
    assert len(hub.downloads()) == 4


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_repository_may_name_its_objects_by_sha256(hub, fetched, project, name):
    hub.git = hashlib.sha256
    assert fetched(name)
    (commit,) = hub.repos["dataset", "acme/web"].commits
    assert len(commit) == 64 and commit in (project.folder / "sources.lock").read_text()
    hub.close()
    assert fetched(name)


@pytest.mark.parametrize(("name", "route"), [("a.parquet", "/cdn/"), ("a.jsonl", "/resolve/")])
def test_a_flipped_byte_is_refused_and_left_in_no_cache(hub, fetched, on_disk, name, route):
    heads = [] if route == "/cdn/" else [None]
    hub.fail(route, *heads, "flip", "flip", *heads, "flip")
    with pytest.raises(CleanmixError, match=f"{name} of acme/web@.* arrived damaged"):
        fetched(name)
    assert on_disk() == []
    assert fetched(name)


def test_a_copy_that_rots_in_the_cache_is_downloaded_again(fetched, on_disk):
    fetched()
    on_disk()[0].write_bytes(CONTENT[::-1])
    assert fetched()


@pytest.mark.parametrize("fault", ["stall", "trickle"])
def test_a_stalled_download_is_tried_again(hub, fetched, impatient, fault):
    hub.fail("/cdn/", fault)
    assert fetched()


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/"])
@pytest.mark.slow
def test_a_reply_that_always_stalls_is_an_error(hub, fetched, impatient, route):
    hub.fail(route, *["stall"] * 99)
    with pytest.raises(CleanmixError, match="stalled on every try"):
        fetched()


def test_a_hub_that_went_away_after_the_listing_cannot_be_reached(hub, fetched, on_disk):
    fetched()
    on_disk()[0].unlink()
    hub.close()
    with pytest.raises(CleanmixError, match=r"a\.parquet of .* cannot be reached"):
        fetched()


def test_a_server_that_has_answered_gets_every_try_and_another_does_not(
    hub, fetched, on_disk, monkeypatch
):
    def send(transport, request, usual=httpx.HTTPTransport.handle_request):
        if "/cdn/" in request.url.path and next(breaks, False):
            time.sleep(0.01)  # longer than an unknown server is waited for
            raise httpx.ConnectTimeout("timed out")
        return usual(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", send)
    monkeypatch.setattr("pipelines._storage.client._answered", set())
    breaks = iter([True])
    with pytest.raises(
        CleanmixError, match=rf"{hub.cdn.removeprefix('http://')} cannot be reached"
    ):
        fetched()
    assert fetched()
    on_disk()[0].unlink()
    breaks = iter([True] * (TRIES - 1))
    assert fetched()


@pytest.mark.parametrize("headers", [{"Retry-After": "42"}, {"RateLimit": '"api";r=0;t=42'}])
@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/resolve/", "/cdn/"])
def test_the_pause_that_the_hub_asks_for_is_kept(hub, fetched, monkeypatch, headers, route):
    def wait(event, seconds=None, usual=threading.Event.wait):
        return pauses.append(int(seconds)) if seconds and seconds > 40 else usual(event, seconds)

    pauses = []
    monkeypatch.setattr(threading.Event, "wait", wait)
    hub.fail(route, *[Reply(429, {}, headers)] * 2)
    assert fetched()
    assert set(pauses) == {42}


def test_an_error_ends_the_pause_of_another_download(hub, project, monkeypatch):
    def answer(method, url, *request, usual=hub.answer):
        if "/resolve/" not in url:
            return usual(method, url, *request)
        if "slow" in url:
            return Reply(429, {}, {"Retry-After": "500"})
        until(lambda: hub.asked("slow"))
        return Reply(403)

    hub.add("acme/web", {"denied.parquet": CONTENT, "slow.parquet": CONTENT})
    project.tables["sources"]["web"] = {"repo": "acme/web", "files": "*", "order": "listed"}
    monkeypatch.setattr(hub, "answer", answer)
    before = set(threading.enumerate())
    with pytest.raises(CleanmixError, match="status 403"):
        pipelines.scan(recipe=project.recipe, out=project.out, workers=1)
    until(lambda: set(threading.enumerate()) <= before)


def test_progress_counts_each_byte_once(hub, fetched, capsys):
    hub.fail("/cdn/", "cut", "cut")
    with showing_progress():
        assert fetched()
    size = f"{len(CONTENT) / 1e3:.1f}"
    assert f"Downloading: {size} of {size} kB" in capsys.readouterr().err


def test_the_client_shows_nothing_and_works_as_before_for_others(hub, fetched, capfd):
    shown = logging.StreamHandler()
    logging.getLogger("huggingface_hub").addHandler(shown)
    hub.fail("/cdn/", "cut", 429)
    assert fetched()
    assert (*capfd.readouterr(), list(hub.home.iterdir())) == ("", "", [])
    hub.fail("/theirs", 503)
    assert get_session().get(f"{hub.url}/theirs").status_code == 503
    logging.getLogger("huggingface_hub.file_download").warning("theirs")
    logging.getLogger("huggingface_hub").removeHandler(shown)
    assert "theirs" in capfd.readouterr().err


def test_readers_of_one_cache_share_one_download(hub, project):
    hub.add("acme/web", {"a.parquet": CONTENT})
    project.tables["sources"]["web"] = {"repo": "acme/web", "files": "*"}
    options = {"source": "web", "recipe": project.recipe, "out": project.out}
    with ThreadPoolExecutor(6) as pool:
        shown = list(pool.map(lambda _: pipelines.inspect(**options), range(6)))
    assert {each.documents[0].text for each in shown} == {TEXT}
    assert hub.downloads() == ["a.parquet"]


def test_a_full_disk_is_named_before_the_download(hub, fetched, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(CleanmixError, match=r"too full for a\.parquet.*--delete-downloads"):
        fetched()
    assert hub.downloads() == []


def test_delete_downloads_never_deletes_a_local_file(project):
    project.source("web", ["some words " * 99])
    project.mix("main", 1, {"web": 1})
    project.run(delete_downloads=True)
    assert (project.folder / "web/000.jsonl").exists()
