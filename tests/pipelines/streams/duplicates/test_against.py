"""`against`: sources that are read whole, only to keep their copies out of a group."""

import tomllib

import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.printing import printed
from support.projects import QUESTION, texts


@pytest.fixture
def project(project, small_windows):
    """Every third row of `new` is nearly one of `old`, whose 20 files make several windows."""
    old = project.source("old", texts("old", 60, (40, 50)), files=20)
    rows = texts("new", 18, (40, 50))
    rows[::3] = [f"{text} Updated." for text in old[::10]]
    project.source("new", rows, max_epochs=99)
    project.mix("main", 1, {"new": 1})
    project.tables["dedup"] = [{"sources": ["new"], "against": ["old"], "rule": "near"}]
    return project


def removed(project, mix="main"):
    found = pq.read_table(project.out / mix / "duplicates.parquet").to_pylist()
    return sorted((each["source"], each["row"], each["kept_source"]) for each in found)


COPIES = [("new", row, "old") for row in range(0, 18, 3)]


def test_a_member_without_a_share_is_refused_with_lines_that_work(project):
    project.tables["dedup"] = [{"sources": ["old", "new"], "rule": "near"}]
    for command in (project.plan, project.run):
        with pytest.raises(CleanmixError, match="old, which has no share in any mix") as error:
            command()
    project.tables["dedup"][0] |= tomllib.loads(str(error.value).partition("\n")[2])
    assert project.run().tokenized == 1
    assert removed(project) == COPIES and [*project.findings()["sources"]] == ["new"]
    assert pipelines.verify("main", out=project.out, workers=1).ok
    shown = pipelines.show(out=project.out, duplicates=True, limit=1, context=20)
    assert shown.duplicates[0].removed.text == f"{shown.duplicates[0].kept.text} Updated."
    assert "old" in printed(pipelines.report(out=project.out))


@pytest.mark.slow
def test_it_is_an_input_of_the_mix_and_is_not_read_again_for_a_new_eval_set(project):
    project.run()
    assert pipelines.clean(recipe=project.recipe, out=project.out).freed == 0
    project.write("quiz.jsonl", [{"question": f"{QUESTION} again"}])
    assert project.run().scanned == 1
    project.write("old/000.jsonl", texts("new", 18, (40, 50))[1:2])
    assert project.plan().mixes[0].reasons
    project.run()
    assert removed(project) == [("new", 1, "old"), *COPIES[1:]]


@pytest.mark.slow
def test_all_of_it_outranks_the_group_though_a_mix_trains_on_only_its_start(project):
    project.mix("main", 1, {"new": 1, "old": 1})
    project.run()
    assert removed(project) == COPIES and not project.findings()["sources"]["old"]["complete"]


@pytest.mark.slow
def test_an_earlier_mix_that_has_no_use_for_it_is_not_changed(project):
    project.source("other", texts("other", 20))
    project.mix("first", 1, {"other": 1})
    project.mix("main", 1, {"new": 1}, after="first")
    project.run("first")
    project.run(out=project.folder / "chain")
    manifests = (out / "first/manifest.json" for out in (project.out, project.folder / "chain"))
    assert len({path.read_bytes() for path in manifests}) == 1


@pytest.mark.slow
def test_the_plan_counts_all_of_it_towards_the_limit(project, sizes):
    sizes(MOST_DOCUMENTS={"near": 70})
    assert any("the limit for 'near' is 70" in each for each in project.plan().warnings)
    with pytest.raises(CleanmixError, match="the limit for 'near' is 70"):
        project.run()


@pytest.mark.slow
def test_a_scan_of_one_source_still_compares_it(project):
    found = pipelines.scan(sources="new", recipe=project.recipe, out=project.out, workers=1)
    assert {name: each.duplicates for name, each in found.sources.items()} == {"new": 6, "old": 0}


@pytest.mark.slow
def test_the_advice_on_identical_documents_keeps_it(project):
    project.source("twin", texts("new", 18, (40, 50)), max_epochs=99)
    project.mix("main", 1, {"new": 1, "twin": 1})
    with pytest.warns(CleanmixWarning, match="are also in") as caught:
        project.run()
    (group,) = tomllib.loads(str(caught[0].message).partition("\n")[2])["dedup"]
    assert group == {"sources": ["new", "twin"], "against": ["old"], "rule": "near"}


@pytest.mark.parametrize(
    ("against", "old", "message"),
    [
        (["odl"], {}, r"dedup\[0\]\.against: there is no source 'odl'\. Did you mean 'old'"),
        (["new"], {}, "new is in `sources` too"),
        (["old"], {"generator": "brackets"}, "old is a generator"),
        (["old"], {"files": "old/*", "prepare": [{"use": "length", "max": 1}]}, "has no document"),
    ],
)
def test_a_mistake_is_named(project, against, old, message):
    project.tables["dedup"][0]["against"] = against
    project.tables["sources"]["old"] = old or project.tables["sources"]["old"]
    with pytest.raises(CleanmixError, match=message):
        project.run()
