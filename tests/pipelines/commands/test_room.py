"""A run that cannot fit on the disk is refused before the work, and no other."""

import shutil

import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import texts

SHARD_BYTES = 100 * 8 * 17 * 2


@pytest.fixture
def project(project):
    project.source("web", texts("web", 2000))
    project.mix("main", 100, {"web": 1})
    return project


@pytest.fixture
def leave_free(monkeypatch):
    usage = shutil.disk_usage(".")
    return lambda free: monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=free)
    )


def test_more_tokens_than_any_disk_holds(project):
    project.tables["sources"]["web"] = {"generator": "brackets"}
    project.tables["batch"] = {"rows": 4096, "seq_len": 4096}
    project.tables["mixes"]["main"] = {"tokens": "20000T", "shares": {"web": 1}}
    assert any("on the disk of" in each for each in project.plan().warnings)
    with pytest.raises(CleanmixError, match=r"needs at least 80,0\d\d TB on the disk of"):
        project.run()
    assert not (project.out / "cache/tokens").exists()


def test_the_cache_counts_until_it_holds_the_tokens(project, leave_free):
    leave_free(SHARD_BYTES * 3 // 2)
    with pytest.raises(CleanmixError, match="needs at least"):
        project.run()
    leave_free(SHARD_BYTES * 2)
    project.run()
    leave_free(SHARD_BYTES * 11 // 10)
    assert project.run(out=project.folder / "again", cache=project.out / "cache").mixes[0].built


def test_a_source_that_repeats_is_cached_only_once(project, leave_free):
    project.source("web", texts("web", 30), max_epochs=50)
    leave_free(SHARD_BYTES * 11 // 10)
    assert project.run().mixes[0].built


def test_the_mixes_of_one_run_count_together(project, leave_free):
    project.run()
    for name in ("one", "other"):
        project.mix(name, 100, {"web": 1}, after="main")
    leave_free(SHARD_BYTES * 3 // 2)
    with pytest.raises(CleanmixError, match="needs at least"):
        pipelines.run_many(["one", "other"], recipe=project.recipe, out=project.out, workers=1)
    assert project.run("one").mixes[1].built


def test_shards_that_serve_again_need_no_room(project, leave_free):
    first = project.run().mixes[0].build_id
    project.mix("main", 101, {"web": 1})
    project.run()
    leave_free(SHARD_BYTES // 10)
    project.tables["evals"]["again"] = project.tables["evals"]["quiz"]
    assert not project.run().mixes[0].built
    project.mix("main", 100, {"web": 1})
    del project.tables["evals"]["again"]
    assert project.run().mixes[0].build_id == first


def test_the_shards_of_a_stopped_run_need_no_more_room(project, leave_free, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("pipelines._mix.build.findings_files", stop)
        project.run()
    leave_free(SHARD_BYTES // 10)
    assert project.run().mixes[0].built
