import logging
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from huggingface_hub import get_session

import pipelines
from pipelines import CleanmixError
from pipelines._storage.files import Repo
from support.processes import until
from support.published import saved
from support.standin import TRIES, Reply

TEXT = random.Random(0).randbytes(150_000).hex()
CONTENT = saved(".parquet", [{"text": TEXT}])
HALF = f"bytes={len(CONTENT) // 2000 * 1000}-"  # the stand-in has the client keep whole thousands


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
    assert len(ranges(hub)) == 2


def test_an_outage_after_a_cut_gives_the_right_bytes(hub, fetched):
    hub.fail("/cdn/", "cut", 503)
    assert fetched()


def test_a_download_that_failed_leaves_nothing_and_starts_again(hub, fetched, on_disk):
    hub.fail("/cdn/", "cut", *[503] * TRIES)
    with pytest.raises(CleanmixError, match="status 503"):
        fetched()
    assert on_disk() == []
    assert fetched()
    assert ranges(hub)[-1] is None


@pytest.mark.parametrize(("name", "route"), [("a.parquet", "/cdn/"), ("a.jsonl", "/resolve/")])
def test_a_flipped_byte_is_refused_and_left_in_no_cache(hub, fetched, on_disk, name, route):
    flip = ["flip"] if route == "/cdn/" else [None, "flip"]  # a HEAD comes first
    hub.fail(route, *flip * 3)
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


def test_progress_counts_the_bytes_on_disk_across_a_cut_until_a_stop(hub, cache):
    """No command shows these numbers, or stops at a known byte."""

    def count(on_disk):
        seen.append(on_disk)
        if on_disk > len(CONTENT) * 0.75:
            cache.stop()

    repo, seen = Repo("dataset", "acme/web", hub.add("acme/web", {"a.parquet": CONTENT})), []
    hub.fail("/cdn/", "cut")
    with pytest.raises(CleanmixError, match="stopped"):
        cache.fetch(cache.file(repo, *cache.entries(repo, "", deep=True)), count)
    assert seen == list(range(1000, int(len(CONTENT) * 0.75) + 1001, 1000))
    assert cache.stored() == []


def test_xet_is_used_where_the_hub_offers_it_and_tried_again(hub, fetched, monkeypatch):
    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    failures = [RuntimeError("CAS service error")]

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
    commit = hub.add("acme/web", {"a.parquet": CONTENT})
    offer = {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": f"{hub.url}/token", "ETag": "a"}
    hub.fail("/resolve/", *[Reply(200, headers=offer | {"X-Repo-Commit": commit})] * 2)
    assert fetched()
    assert (failures, ranges(hub)) == ([], [])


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


def test_the_next_download_deletes_what_a_killed_run_left(project, fetched):
    left = project.out / "cache/hub/partial" / ("0" * 32) / ".cache/download/a.incomplete"
    left.parent.mkdir(parents=True)
    left.write_bytes(CONTENT)
    fetched()
    assert list(project.out.glob("cache/hub/partial/*")) == []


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
