"""An eval set's keys, and phrases that many items share, through a run."""

import copy
import tomllib
from functools import partial, reduce
from operator import getitem

import pytest

import pipelines
from decontam import Item, Rules
from pipelines import CleanmixError, CleanmixWarning
from pipelines._recipe.model import EvalSet
from pipelines._stages.phrases import phrase_warnings
from support.printing import printed
from support.projects import QUESTION, Project, files_of, texts

PREAMBLE = 'Read the  passage "below" with care,\nand then choose the one answer that fits it best:'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.mix("main", 1, {"web": 1})
    return project


def dropped(project):
    project.run()
    return project.findings()["sources"]["web"]["dropped"]


def remove_line(message):
    return tomllib.loads(message[message.index("remove = ") :])


def test_a_blank_is_filled_and_an_audit_only_set_drops_nothing(project):
    sentence = QUESTION.replace("first", "_")
    project.write("cloze.jsonl", [{"question": sentence, "options": ["last", "first"]}])
    project.source("web", [QUESTION, *texts("web", 50)])
    keys = {"files": "cloze.jsonl", "question": "{question}", "choices": "{options}"}
    for more, count in [({}, 1), ({"blank": "_"}, 1), ({"blank": "_", "audit_only": True}, 0)]:
        project.tables["evals"] = {"cloze": keys | more}
        assert dropped(project) == count
    report = pipelines.report(out=project.out)
    assert report.sources["web"].overlap["cloze"]["13-gram"].documents == 1
    assert (report.sources["web"].flagged, report.evals["cloze"].left) == (0, 1)
    assert "so nothing was removed" in (report.folder / "report.md").read_text()
    assert pipelines.verify("main", out=project.out).ok


def test_the_report_says_which_eval_sets_came_after_the_build(project):
    project.source("web", texts("web", 50))
    project.run()
    assert pipelines.report(out=project.out).not_checked == ()
    project.tables["evals"]["piqa"] = {}
    project.tables["evals"]["quiz"]["remove"] = ["seven"]
    assert project.recipe.exists()
    report = pipelines.report(out=project.out)
    assert report.not_checked == ("piqa", "quiz")
    for name in ("report.md", "report.html"):
        assert "The build was not checked against" in (report.folder / name).read_text()


def test_the_findings_are_the_same_however_many_hits_are_gathered_at_once(project, sizes):
    project.write("quiz.jsonl", [{"question": f"{QUESTION} {n}"} for n in range(5)])
    project.source(
        "web",
        [f"{each} {QUESTION * (n % 3 == 0)}" for n, each in enumerate(texts("web", 90))],
        files=3,
    )
    assert dropped(project) == 30
    sizes(HITS_AT_ONCE=7)
    project.run(out=project.folder / "other")
    assert files_of(project.folder / "other/main") == project.files()


def test_a_blank_with_nothing_to_fill_it_is_refused(project):
    project.source("web", texts("web", 50))
    project.tables["evals"]["quiz"]["blank"] = "_"
    with pytest.raises(CleanmixError, match="`blank` needs `choices` or `answer`"):
        project.run()


TRIVIA = [
    {"question": "Who tuned the chapel organ?", "answer": "Mirela"},
    {"question": "Where do the herons winter?", "answer": "Upriver"},
    {"question": QUESTION, "answer": "Ada"},
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "keys", "count"),
    [
        ("evals.quiz", {"answer": "{answer}"}, 2),
        ("evals.quiz", {"allow_unchecked": True}, 1),
        ("evals.quiz", {"audit_only": True}, 0),
        ("decontam", {"drop": ["13-gram", "short"]}, 1),
    ],
)
def test_a_set_that_is_mostly_unchecked_is_refused_until_the_recipe_says_why(
    project, table, keys, count
):
    project.write("quiz.jsonl", TRIVIA)
    project.source("web", ["Who tuned the chapel organ? Mirela.", QUESTION, *texts("web", 50)])
    project.tables["decontam"] = {"audit": []}

    def is_refused():
        scan = partial(pipelines.scan, recipe=project.recipe, out=project.out, workers=1)
        for command in (project.run, project.plan, scan):
            with pytest.raises(CleanmixError, match=r"evals\.quiz: 2 of 3 items are too short"):
                command()

    is_refused()
    assert not list(project.out.glob("cache/hits/*"))
    before = copy.deepcopy(project.tables)
    reduce(getitem, table.split("."), project.tables).update(keys)
    assert dropped(project) == count
    line = "Eval items: quiz (3)" if "answer" in keys else "Eval items: quiz (3, 2 unchecked)"
    assert line in printed(project.run()) and line in printed(project.plan())
    project.tables = before
    is_refused()
    assert len(pipelines.show(out=project.out).matches) >= count


def test_the_warnings_of_an_eval_set_come_with_every_plan_and_run(project):
    project.write("asked.jsonl", [{"question": f"{QUESTION} {n}"} for n in range(100)])
    project.write("quiz.jsonl", TRIVIA[1:])
    project.tables["evals"]["asked"] = {"files": "asked.jsonl", "question": "{question}"}
    project.source("web", texts("web", 50))
    for _ in range(2):
        unchecked, phrase = project.plan().warnings
        assert "1 of 2 items are too short" in unchecked and "share a phrase" in phrase
        with pytest.warns(CleanmixWarning) as given:
            project.run()
        assert [str(each.message) for each in given] == [unchecked, phrase]


def test_too_many_hits_name_the_source_the_set_and_a_line_that_mends_them(project, sizes):
    sizes(MAX_UNIT_HITS=5000)
    project.write("exam.jsonl", [{"q": f"{PREAMBLE} {n}x [mark] {n}"} for n in range(200)])
    project.tables["evals"]["exam"] = {
        "files": "exam.jsonl",
        "question": "{q}",
        "remove": ["[mark]"],
        "allow_unchecked": True,
    }
    copies = [f"{PREAMBLE.upper()} {each}" for each in texts("web", 20)]
    project.source("web", [QUESTION, *texts("other", 30), *copies])
    [warning] = project.plan().warnings
    with pytest.raises(
        CleanmixError, match=r"sources.web: .* 5,000 hits.* 200 items of exam"
    ) as error:
        project.run()
    assert remove_line(warning) == remove_line(str(error.value)) == {"remove": ["[mark]", PREAMBLE]}
    project.tables["evals"]["exam"] |= remove_line(warning)
    assert not project.plan().warnings and dropped(project) == 1


@pytest.mark.parametrize(
    ("phrase", "sharing", "others", "warns"),
    [
        (PREAMBLE, 1000, 5000, True),
        (PREAMBLE, 999, 5000, False),
        (PREAMBLE, 100, 100, True),
        (PREAMBLE, 99, 0, False),
        ("请阅读下面的材料然后选择最合适的答案。", 100, 0, True),
        ("Choose the one answer that fits it best.", 1000, 0, False),
    ],
)
def test_a_warning_needs_many_items_and_a_phrase_that_a_rule_could_hit(
    phrase, sharing, others, warns
):
    items = [Item(f"a{n} {phrase} b{n}") for n in range(sharing)]
    items += map(Item, texts("other", others))
    specs = {"my set": EvalSet(files="q.jsonl", question="{q}")}
    found = list(phrase_warnings({"my set": items}, specs, Rules()))
    assert [remove_line(each)["remove"] for each in found] == [[phrase]] * warns
    assert all('[evals."my set"]' in each for each in found)
