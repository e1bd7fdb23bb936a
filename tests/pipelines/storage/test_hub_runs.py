"""Whole runs on Hub sources: what is downloaded, and what works without the Hub."""

import re
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock, Timeout

import pipelines
from pipelines import CleanmixError
from pipelines._storage.hub import Hub
from shards import Feed
from support.published import byte_tokenizer, question, saved, serve_presets, text_of
from support.standin import TOKEN

FILE_TOKENS = 2000  # 20 documents of 99 bytes and a marker


def web(files, word="old"):
    def rows(file):
        return [{"text": f"{word} {file} {row} ".ljust(99, ".")} for row in range(20)]

    return {f"data/train-{n:05}.parquet": saved(".parquet", rows(n)) for n in range(files)}


@pytest.fixture
def project(hub, tmp_path, monkeypatch):
    """Write a recipe whose mix needs this many files' worth of tokens."""
    monkeypatch.chdir(tmp_path)
    hub.add("acme/model", {"tokenizer.json": byte_tokenizer()}, kind="model")
    serve_presets(hub)

    def project(files, keys='repo = "acme/web"\nfiles = "data/*.parquet"'):
        (tmp_path / "sources.toml").write_text(
            'tokenizer = { repo = "acme/model", eos = "<|endoftext|>" }\n'
            "batch = { rows = 4, seq_len = 50 }\n"
            f"mixes.mix = {{ tokens = {files * FILE_TOKENS}, shares = {{ web = 1 }} }}\n"
            f"[evals.piqa]\n[sources.web]\n{keys}\n"
        )

    return project


def built(out="out", **options):
    pipelines.run("mix", out=out, **{"workers": 1, **options})
    return "".join(text_of(batch.tokens[:, :-1].ravel()) for batch in Feed(f"{out}/mix"))


@pytest.mark.parametrize("workers", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_a_pilot_of_1_percent_of_1000_files_downloads_at_most_3_percent(hub, project, workers):
    hub.add("acme/web", web(1000))
    project(1000)
    assert len(built(scale=0.01, workers=workers)) >= 10 * 20 * 99
    downloads = hub.downloads("acme/web")
    assert 10 < len(downloads) <= 30
    assert len(downloads) == len(set(downloads))
    assert len(hub.asked("acme/web/tree/")) == 1


def test_a_moved_branch_gives_the_same_build_from_an_empty_cache(hub, project):
    hub.add("acme/web", web(12))
    project(9)
    first = built()
    hub.add("acme/web", web(12, "new"))
    shutil.rmtree("out")
    assert built(locked=True) == first
    pipelines.lock(update="web")
    assert built() == first.replace("old", "new")


def test_an_export_takes_the_pinned_tokenizer_along_as_the_hubs_may_change(hub, project, tmp_path):
    hub.add("acme/web", web(2))
    project(1)
    built()
    for name in ("nanotron", "parquet"):
        settings = str(pipelines.export("mix", format=name, to=name).datasets[0].settings)
        assert f"{tmp_path / name}/tokenizer" in settings and "acme/model" not in settings
        assert (tmp_path / name / "tokenizer/tokenizer.json").read_text() == byte_tokenizer()


@pytest.mark.slow
def test_a_bad_network_gives_the_same_build(hub, project):
    hub.add("acme/web", web(12))
    project(9)
    first = built()
    hub.fail("acme/web/tree/", 429, 429, 503, "cut")
    hub.fail("acme/web/resolve/", 429, 429, 503)
    hub.fail("/cdn/", "cut", None, "cut", None, "flip")
    assert built("again") == first


def test_with_a_warm_cache_every_command_works_offline(hub, project):
    hub.add("acme/web", web(12))
    project(9, 'repo = "acme/web"\nsplit = "train"')
    first = built()
    hub.requests.clear()
    assert built("other", cache="out/cache") == first
    pipelines.lock()
    pipelines.plan("mix")
    pipelines.verify("mix", workers=1)
    pipelines.report(evidence=True)
    assert hub.requests == []


@pytest.mark.slow
def test_delete_downloads_leaves_no_raw_file_and_needs_none_again(hub, project, tmp_path):
    hub.add("acme/web", web(40))
    project(20)
    first = built(delete_downloads=True)
    assert list(tmp_path.glob("out/cache/hub/**/train-*.parquet")) == []
    assert len(hub.downloads("acme/web")) == len(set(hub.downloads("acme/web")))
    hub.requests.clear()
    assert built("other", cache="out/cache") == first
    assert hub.requests == []
    assert built("kept") == first


@pytest.mark.slow
def test_delete_downloads_keeps_the_disk_small_during_the_run(hub, project, monkeypatch, sizes):
    files, held, fetch = web(80), [], Hub.fetch
    hub.add("acme/web", files)
    project(70)
    sizes(AHEAD_BYTES=5 * len(min(files.values())))

    def counting(self, *arguments):
        held.append(len(list(self.folder.glob("files/datasets/acme--web/*/data/train*"))))
        return fetch(self, *arguments)

    monkeypatch.setattr(Hub, "fetch", counting)
    built(delete_downloads=True)
    assert len(hub.downloads("acme/web")) > 70
    assert 0 < max(held) <= 32 + 5


def test_a_file_that_keeps_arriving_damaged_stops_the_run(hub, project, tmp_path):
    hub.add("acme/web", web(3))
    project(2)
    hub.fail("train-00001", None, "flip", "flip")
    with pytest.raises(CleanmixError, match=r"train-00001\.parquet of acme/web@.* damaged"):
        built()
    assert not (tmp_path / "out/mix").exists()


def test_a_folder_from_save_to_disk_is_a_source(hub, project):
    import datasets

    texts = [question("piqa", 0), *(f"row {n} ".ljust(99, ".") for n in range(21))]
    splits = {"train": {"text": texts}, "test": {"text": ["held out"] * 500}}
    splits = {name: datasets.Dataset.from_dict(rows) for name, rows in splits.items()}
    datasets.DatasetDict(splits).save_to_disk("saved")
    project(1, 'files = "saved"\nsplit = "train"')
    assert set(re.findall("[a-z]+", built())) == {"row"}


@pytest.mark.slow
def test_a_private_source_is_built_and_the_token_is_written_nowhere(
    hub, project, tmp_path, monkeypatch
):
    hub.add("acme/web", web(12))
    hub.repos["dataset", "acme/web"].private = True
    project(9)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    command = [sys.executable, "-m", "pipelines", "run", "mix", "--workers", "2"]
    done = subprocess.run(command, capture_output=True, check=True)
    written = [
        path.read_bytes()
        for top in (tmp_path, hub.home)
        for path in top.rglob("*")
        if path.is_file()
    ]
    assert TOKEN.encode() not in b"".join([done.stdout, done.stderr, *written])
    assert len(Feed("out/mix")) == 90


@pytest.mark.slow
def test_downloads_are_deleted_while_no_other_run_can_use_them(hub, project, monkeypatch):
    hub.add("acme/web", web(40))
    project(20)
    discard, was_locked = Hub.discard, []

    def watched(self, file):
        with pytest.raises(Timeout):
            FileLock("out/cache/.lock", timeout=0).acquire()
        was_locked.append(file.name)
        discard(self, file)

    monkeypatch.setattr(Hub, "discard", watched)
    built(delete_downloads=True)
    assert len(set(was_locked)) == 40
