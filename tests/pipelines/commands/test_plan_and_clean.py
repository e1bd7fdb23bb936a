import re
import shutil
import tomllib
import warnings

import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.printing import printed
from support.projects import count_tokens, texts


@pytest.fixture
def project(project):
    project.rows = project.source("web", texts("web", 2000), files=20, license="CC-BY-NC-SA-4.0")
    project.source("books", texts("books", 50), license="MIT", max_epochs=2)
    project.mix("first", 10, {"web": 3, "books": 1})
    project.mix("main", 10, {"web": 1}, after="first")
    return project


def by_name(plan):
    return {source.name: source for source in plan.sources}


def clean(project, **options):
    return pipelines.clean(recipe=project.recipe, out=project.out, **options)


def test_the_plan_gives_exact_needs_and_a_fair_supply_from_one_file(project):
    plan = project.plan()
    web = by_name(plan)["web"]
    assert web.tokens == (60 + 80) * 16 + 1
    assert web.supply == pytest.approx(count_tokens(project.rows), rel=0.05) and not web.exact
    assert len([*project.out.glob("cache/blocks/*/*")]) == 2
    assert not (project.out / "first").exists()
    project.run()
    assert plan.mixes[0].size == (project.out / "first/00000.bin").stat().st_size


def test_the_plan_says_what_will_run_again_and_why(project):
    assert [mix.reasons for mix in project.plan().mixes] == [("not built yet",)] * 2
    project.run()
    plan = project.plan()
    assert [mix.reasons for mix in plan.mixes] == [(), ()] and plan.disk == 0
    assert by_name(plan)["books"].supply == count_tokens(texts("books", 50))
    project.mix("main", 11, {"web": 1}, after="first")
    assert [mix.reasons for mix in project.plan().mixes] == [(), ("mixes.main changed",)]
    project.tables["evals"]["again"] = project.tables["evals"]["quiz"]
    plan = project.plan()
    assert plan.mixes[0].reasons == ("evals.again is new",)
    assert (by_name(plan)["web"].scanned, by_name(plan)["web"].tokenized) == (0, 1)


def test_a_file_with_no_rows_adds_neither_supply_nor_work(project, small_windows):
    (project.folder / "books/blank.jsonl").write_text("\n" * 999)
    project.run("first")
    books = by_name(project.plan("first"))["books"]
    assert (books.supply, books.exact) == (count_tokens(texts("books", 50)), True)
    assert (books.tokenized, books.cache_size) == (1, 0)


def test_the_epochs_that_the_plan_warns_of_are_enough_for_the_run(project):
    project.mix("main", 30, {"books": 1})
    (warning,) = (each for each in project.plan().warnings if "epochs" in each)
    assert warning.endswith("`plan --fit` gives shares within the caps.")
    project.mix("main", 50, {"books": 9, "web": 1})
    plan = project.plan(fit=True, workers=1)
    said = re.fullmatch(r"books needs (\S+) epochs, .* if that is so\.", plan.warnings[0])
    assert float(said[1]) > round(by_name(plan)["books"].epochs, 2)
    project.tables["sources"]["books"]["max_epochs"] = float(said[1])
    assert project.run().mixes[0].built


def test_the_plan_warns_of_epochs_small_shares_shared_rows_and_licences(project):
    project.tables["sources"]["twin"] = {"files": "web/00*.jsonl"}
    project.mix("first", 100, {"web": 60, "books": 39, "twin": 1})
    plan = project.plan()
    said = "\n".join(plan.warnings)
    assert "epochs, and its max_epochs is 2" in said
    assert "twin has 1.00%, too small to be in every batch of 8 rows" in said
    assert "twin and web share rows of 10 file(s)" in said
    assert "web is under CC-BY-NC-SA-4.0, which is non-commercial and share-alike" in said
    assert plan.mixes[0].licenses == {
        "MIT": ["books"],
        "not stated": ["twin"],
        "CC-BY-NC-SA-4.0": ["web"],
    }


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ([1, 2], [3], False),
        ([1, 2], [2], True),
        ({"min": 3}, {"max": 2}, False),
        ([3], {"min": 3}, True),
    ],
)
def test_sources_that_where_keeps_apart_share_no_rows(project, one, other, shared):
    project.write("scored.jsonl", [{"text": "some text", "score": score} for score in (1, 2, 3)])
    for name, condition in (("web", one), ("books", other)):
        project.tables["sources"][name] = {"files": "scored.jsonl", "where": {"score": condition}}
    assert any("share rows" in warning for warning in project.plan().warnings) == shared


def test_a_sources_name_stays_text_in_the_tables(project):
    name = "[red]\x1b[2J"
    project.tables["sources"][name] = project.tables["sources"]["web"]
    project.mix("main", 1, {name: 1})
    for result in (project.plan(), project.run()):
        assert "[red]\\x1b[2J" in printed(result) and "\x1b[2J" not in printed(result)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tables, name: tables["mixes"]["main"].update(shares={"absent": 1}),
        lambda tables, name: tables["mixes"].update({name: tables["mixes"]["main"]}),
        lambda tables, name: tables["mixes"]["main"].update(steps=5000),
        lambda tables, name: tables["sources"][name].update({name: 1}),
        lambda tables, name: tables["sources"][name].update(files="absent/*"),
        lambda tables, name: tables["sources"][name].update(text="{absent}"),
        lambda tables, name: tables["sources"][name].update(where={"text": "absent"}),
        lambda tables, name: tables["sources"][name].update(validation_documents=999),
        lambda tables, name: tables["evals"].update({name: {"files": "x", "question": "{q}"}}),
    ],
)
def test_a_line_break_in_a_name_is_spelled_out_in_an_error(project, mistake):
    name = "two\nlines"
    project.tables["sources"][name] = project.tables["sources"].pop("books")
    project.tables["mixes"] = {"main": {"steps": 1, "shares": {name: 1}}}
    mistake(project.tables, name)
    with pytest.raises(CleanmixError) as caught:
        project.run()
    assert r"two\nlines" in str(caught.value) and name not in str(caught.value)


def test_and_in_a_warning(project):
    name = "two\nlines"
    project.tables["sources"][name] = project.tables["sources"]["web"]
    project.mix("main", 2, {name: 1, "web": 1})
    with pytest.warns(CleanmixWarning) as caught:
        project.run()
    said = "".join([*project.plan().warnings, *(str(each.message) for each in caught)])
    assert r"two\nlines" in said and name not in said


def test_the_plan_and_the_run_advise_one_split_for_all_mixes_and_it_is_enough(project):
    books = [" ".join(texts(f"book{n}", 200)) for n in range(4)]
    project.source("books", books)
    project.mix("first", 10, {"web": 1, "books": 1})
    project.mix("main", 10, {"web": 3, "books": 1}, after="first")
    (planned,) = (each for each in project.plan("first").warnings if "split" in each)
    with pytest.warns(CleanmixWarning) as caught:
        project.run()
    assert [str(each.message) for each in caught] == [planned]
    assert project.plan().warnings.count(planned) == 1 and "steps of main" in planned
    assert planned.partition("split: ")[2] in printed(project.plan(), width=80).splitlines()
    project.mix("last", 10, {"web": 7, "books": 1}, after="main")
    (planned,) = (each for each in project.plan("last").warnings if "split" in each)
    project.tables["sources"]["books"] |= tomllib.loads(planned.partition("split: ")[2])
    assert not any("split" in each for each in project.plan().warnings)
    with warnings.catch_warnings(record=True, action="always") as caught:
        project.run("last")
    assert not any("split" in str(each.message) for each in caught)


def test_the_plan_gives_each_warning_of_a_build_once_and_its_lines_can_be_pasted(project):
    project.source("books", texts("books", 25) * 2, max_epochs=2)
    project.tables["sources"]["twin"] = {"files": "web/00*.jsonl"}
    project.mix("first", 10, {"web": 3000, "books": 1000, "twin": 1})
    with pytest.warns(CleanmixWarning) as caught:
        project.run()
    assert len(caught) == 3
    shutil.rmtree(project.out / "cache")
    plan = project.plan()
    assert [plan.warnings.count(str(each.message)) for each in caught] == [1, 1, 1]
    assert "\n[[dedup]]\nsources = [" in printed(plan)


@pytest.mark.slow
def test_clean_frees_only_what_the_recipe_no_longer_uses(project):
    project.tables["sources"]["made"] = {"generator": "brackets"}
    project.mix("main", 10, {"web": 1, "made": 1}, after="first")
    project.run()
    assert clean(project).freed == 0
    project.source("books", texts("novels", 50), max_epochs=2)
    project.run()
    mine = project.out / "cache/tokens/notes.txt"
    mine.write_text("mine")
    would = clean(project, dry_run=True)
    assert {kind.kind for kind in would.kinds if kind.freed} == {
        "blocks",
        "hits",
        "basics",
        "ids",
        "tokens",
    }
    assert clean(project).freed == would.freed and clean(project).freed == 0
    again = project.run(out=project.folder / "again", cache=project.out / "cache")
    assert (again.scanned, again.tokenized, mine.exists()) == (0, 0, True)


def test_the_plan_counts_validation_documents_out(project):
    project.tables["sources"]["books"]["validation_documents"] = 25
    project.run()
    books = by_name(project.plan())["books"]
    assert not books.exact
    assert books.supply == pytest.approx(count_tokens(texts("books", 50)) / 2, rel=0.01)


def test_the_plan_warns_of_a_group_past_its_limit_and_counts_its_signatures(project, sizes):
    plain = by_name(project.plan())["books"].cache_size
    project.tables["dedup"] = [{"sources": ["web", "books"], "rule": "near"}]
    sizes(MOST_DOCUMENTS={"near": 2050})
    plan = project.plan()
    assert by_name(plan)["books"].cache_size == plain + 50 * 129
    assert not any("[[dedup]]" in warning for warning in plan.warnings)
    sizes(MOST_DOCUMENTS={"near": 2049})
    assert "web, books would hold about 2,050 documents" in "".join(project.plan().warnings)
