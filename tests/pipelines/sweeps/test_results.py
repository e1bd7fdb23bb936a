"""Results cost GPU time, so no edit, run, kill or clean loses one."""

import random
import shutil

import numpy as np
import pytest

import pipelines
from pipelines._sweeps.results import read_sweep
from shards import Feed, ShardError
from support.kills import run_killed
from support.projects import files_of, texts


def results_of(project):
    found = read_sweep(project.out / "search")
    return [each.results for each in found.runs], found.others


ALL = [{"web": 0}, {"web": 1}, {"web": 2}]


def test_results_add_up_and_the_later_of_two_counts(recorded):
    feed = Feed(recorded.out / "search/run-01")
    feed.record({"web": np.float32(0.5), "quiz_error": 3})
    assert results_of(recorded) == ([ALL[0], {"web": 0.5, "quiz_error": 3}, ALL[2]], 0)
    assert len(list(feed.folder.glob("results-*.json"))) == 2
    for wrong in ({}, 3.0, {"a": "1"}, {"a": np.nan}, {"a": True}, {1: 1}, {"a": np.ones(2)}):
        with pytest.raises(ShardError, match=r"finite number|Give results"):
            feed.record(wrong)
    recorded.run("main")
    with pytest.raises(ShardError, match=r"only a sweep's runs.*3\.41"):
        Feed(recorded.out / "main").record({"web": 3.41})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "key", "value", "left"),
    [
        ("sweeps.search", "runs", 1, 1),
        ("sweeps.search", "steps", 21, 0),
        ("mixes.main", "shares", {"web": 6, "small": 3, "capped": 1}, 0),
        ("sources.web", "license", "MIT", 3),
    ],
)
def test_an_edit_keeps_results_and_batches_and_undoing_it_brings_them_back(
    recorded, table, key, value, left
):
    feed, (kind, name) = Feed(recorded.out / "search/run-02"), table.split(".")
    before = recorded.tables[kind][name]
    recorded.tables[kind][name] = before | {key: value}
    result = recorded.run("search")
    results, others = results_of(recorded)
    assert (list(filter(None, results)), others) == (ALL[:left], 3 - left)
    assert len(list(recorded.out.glob("search/run-*"))) == len(results)
    assert len(result.kept) == (left < 3)
    for kept in result.kept:
        with pytest.raises(ShardError, match=str(kept.folder / "search/run-02")):
            Feed(recorded.out / "search/run-00").load_state_dict(feed.state_dict())
        assert np.array_equal(
            Feed(kept.folder / "search/run-02").batch(9).tokens, feed.batch(9).tokens
        )

    feed.record({"late": 1})  # by a trainer that was under way
    pipelines.clean(recipe=recorded.recipe, out=recorded.out)
    pipelines.clean(out=recorded.out, earlier=True)
    feed.record({"later": 2})
    recorded.tables[kind][name] = before
    recorded.run("search")
    assert results_of(recorded) == ([*ALL[:2], {"web": 2, "late": 1, "later": 2}], 0)
    assert len(list(feed.folder.glob("results-*.json"))) == 3


@pytest.mark.slow
def test_a_loss_on_other_validation_documents_is_not_used(swept):
    swept.tables["sweeps"]["search"]["runs"] = 1
    swept.source("target", texts("target", 30), validation_documents=5)
    swept.run("search")
    Feed(swept.out / "search/run-00").record({"web": 1, "target": 2})
    swept.tables["sources"]["target"]["validation_documents"] = 6
    swept.run("search")
    assert results_of(swept) == ([{"web": 1}], 0)


def test_deleting_a_sweeps_folder_starts_it_afresh(recorded):
    shutil.rmtree(recorded.out / "search")
    recorded.run("search")
    assert results_of(recorded) == ([{}] * 3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_result_outlives_any_edits_runs_kills_and_cleans(swept, seed):
    rng, spec, stored = random.Random(seed), swept.tables["sweeps"]["search"], {}
    swept.mix("first", 3, {"web": 1})
    spec |= {"runs": 2, "after": "first"}
    edits = [
        lambda: spec.update(runs=rng.randint(1, 3)),
        lambda: spec.update(steps=rng.choice([19, 20])),
        lambda: swept.mix("first", rng.choice([3, 4]), {"web": 1}),
        lambda: swept.tables["mixes"]["main"]["shares"].update(web=rng.choice([70, 60])),
        lambda: swept.tables["sources"]["web"].update(license=rng.choice(["MIT", "ISC"])),
    ]
    for _ in range(12):
        swept.run("search")
        for run in read_sweep(swept.out / "search").runs:
            feed = Feed(swept.out / "search" / run.name)
            assert run.results == stored.setdefault(feed.build_id, {})
            stored[feed.build_id][str(len(run.results))] = 1
            feed.record({str(len(run.results)): 1})
        found = read_sweep(swept.out / "search")
        assert len(found.runs) + found.others == len(stored)
        rng.choice(edits)()
        run_killed(swept, rng.choice(["search", "search", "first"]), rng.randrange(25))
        if rng.random() < 0.4:
            pipelines.clean(out=swept.out, earlier=True)
            pipelines.clean(recipe=swept.recipe, out=swept.out)


def test_a_users_files_among_the_runs_stay(recorded):
    sweep = recorded.out / "search"
    copy = files_of(shutil.copytree(sweep / "run-02", sweep / "run-02.bak"))
    (sweep / "run-02/model.pt").write_text("mine")
    recorded.tables["sweeps"]["search"]["runs"] = 2
    recorded.run("search")
    assert files_of(sweep / "run-02.bak") == copy
    assert files_of(sweep / "run-02") == {"model.pt": b"mine"}
    assert results_of(recorded) == (ALL[:2], 1)
