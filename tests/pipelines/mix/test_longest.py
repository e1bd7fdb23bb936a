"""`tokens = "max"` gives the most steps that build."""

import random
import shutil

import pytest

import pipelines
from pipelines import CleanmixError
from support.chats import conversations, with_chats
from support.printing import printed
from support.projects import texts


def longest(project, name, shares, **keys):
    project.tables["mixes"][name] = {"tokens": "max", "shares": shares, **keys}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_one_step_more_would_pass_an_epoch_cap(project, small_windows, seed):
    rng = random.Random(seed)

    def keys():
        return {"files": rng.choice([1, 20]), "max_epochs": rng.choice([0.6, 1, 1, 2.5])}

    with_chats(project, conversations(120, seed), **keys())
    # Sorted by length, so that the first files give a poor estimate.
    for name in ("math", "web"):
        rows = sorted(texts(name, 150, (1, 40)), key=len, reverse=rng.random() < 0.5)
        project.source(name, rows, pack=name == "math", order="listed", **keys())
    project.tables["dedup"] = [{"sources": ["web", "math"], "rule": "exact"}] * (seed % 2)
    project.mix("first", 3, {"chat": 1, "math": 1, "web": 1}, seq_len=90)
    shares = {name: rng.randint(1, 9) for name in rng.sample(["chat", "math", "web"], 2)}
    after = {"after": "first", "after_step": 2, "ramp_steps": rng.choice([0, 2])}
    after["seq_len"] = rng.choice([70, 90])
    longest(project, "main", shares, **after)
    steps = project.run().mixes[-1].steps
    project.mix("main", steps + 1, shares, **after)
    with pytest.raises(CleanmixError, match="By the end of main"):
        project.run()


@pytest.fixture
def tune(project):
    project.source("math", [f"{n:02}" + "7" * 8 for n in range(40)], pack=True)  # one to a row
    project.source("web", texts("web", 400))
    longest(project, "main", {"math": 1, "web": 1})
    return project


def test_plan_a_pilot_and_a_later_mix_follow_the_length(tune):
    planned = tune.plan()
    assert planned.mixes[0].steps == 10 and "main: ~10 steps" in printed(planned)
    assert not any("epochs" in each for each in planned.warnings)
    assert tune.run(scale=0.5, out=tune.out / "pilot").mixes[0].steps == 5
    tune.mix("later", 2, {"web": 1}, after="main")
    assert [each.steps for each in tune.run("later").mixes] == [10, 2]
    assert pipelines.push("later", "acme/mix", out=tune.out, dry_run=True).files
    tune.tables["mixes"]["later"]["after_step"] = 11
    with pytest.raises(CleanmixError, match="enough for 10 steps"):
        tune.run("later")


@pytest.mark.slow
def test_a_rerun_reads_nothing_and_an_edit_gives_a_new_length(tune):
    tune.mix("main", 4, {"math": 1, "web": 1})
    tune.run()
    longest(tune, "main", {"math": 1, "web": 1})
    assert tune.run().mixes[0].steps == 10
    shutil.rmtree(tune.out / "cache")
    again = tune.run()
    assert (again.mixes[0].steps, again.mixes[0].built, again.tokenized) == (10, False, 0)
    tune.tables["sources"]["math"]["max_epochs"] = 2
    assert tune.run().mixes[0].steps == 20


@pytest.mark.slow
def test_a_source_that_is_far_from_its_cap_is_not_read_to_its_end(tune, small_windows):
    tune.source("web", texts("web", 2000), files=50)
    assert tune.run().tokenized < 15


@pytest.mark.slow
def test_a_frozen_mix_keeps_its_length_and_the_next_serves_the_rest(tune):
    tune.tables["mixes"]["main"]["frozen"] = True
    tune.run()
    tune.write("math/more.jsonl", [f"{n}" + "7" * 8 for n in range(40, 48)])
    longest(tune, "rest", {"math": 1}, after="main", after_step=6)
    assert [each.steps for each in tune.run("rest").mixes] == [10, 3]


@pytest.mark.slow
def test_a_sweep_may_be_like_it(tune):
    tune.tables["sweeps"] = {"search": {"like": "main", "runs": 2, "steps": 2}}
    for _ in range(2):
        (sweep,) = tune.run("search").sweeps
    assert not sweep.built and pipelines.verify("search", out=tune.out).ok


def test_generators_alone_have_no_end(project):
    project.tables["sources"]["sums"] = {"generator": "arithmetic"}
    longest(project, "main", {"sums": 1})
    with pytest.raises(CleanmixError, match="has no end"):
        project.run()
