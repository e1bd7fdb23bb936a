"""The logs are laid out as lm-eval 0.4.13 writes them. Their texts are model-written."""

import json
from codecs import BOM_UTF8

import pytest

import pipelines
from decontam._report.text import plain
from pipelines import CleanmixError
from support.findings import HOSTILE
from support.projects import QUESTION, Project

TIME = "2026-01-02T03-04-05.678901"
LONG = "name the miller who carried seven sacks of barley across the frozen weir before dawn"
FIRST = ["the grey heron waits beside the old stone bridge every morning in the wet spring", "no"]
SECOND = ["a black crow calls from the tall chapel roof each evening in the dry autumn", "no"]
# Gone, left, touched through a choice, clean with that same question, and unchecked.
ROWS = [
    {"question": QUESTION, "choices": ["Ada", "Bo"], "answer": 0},
    {"question": LONG, "choices": ["Cy", "Di"], "answer": 1},
    {"question": "Which is true?", "choices": FIRST, "answer": 0},
    {"question": "Which is true?", "choices": SECOND, "answer": 0},
    {"question": "Why?", "choices": ["No", "Yes"], "answer": 0},
]
STRANGER = {"question": QUESTION, "choices": ["Ada", "Eve"], "answer": 0}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("scanned"))
    project.write("quiz.jsonl", ROWS)
    project.write("sums.jsonl", [{"body": "[b] Add 2+2.", "ask": "How much?", "sum": 4}])
    project.write("cells.jsonl", [{"q": "Is  ice cold?", "a": "Very", "b": 7}])
    evals = project.tables["evals"]
    evals["quiz"] |= {"choices": "{choices}", "answer": "{answer}"}
    evals["sums"] = {"files": "sums.jsonl", "question": "Q: {body} {ask}", "remove": ["[b]"]}
    evals["cells"] = {"files": "cells.jsonl", "question": "{q}", "choices": ["{a}", "{b}"]}
    evals["sums"]["allow_unchecked"] = evals["cells"]["allow_unchecked"] = True
    evals["quiz"]["allow_unchecked"] = True
    project.source("web", [QUESTION, " ".join(LONG.split()[:11]), FIRST[0]])
    pipelines.scan(recipe=project.recipe, out=project.out, workers=1)
    return project.out


def log(folder, task, docs, time=TIME, filters=("none",), **metrics):
    folder.mkdir(parents=True, exist_ok=True)
    samples = [
        {"doc_id": number, "doc": doc, "filter": each, "metrics": [*metrics]}
        | {name: values[number] for name, values in metrics.items()}
        for each in filters
        for number, doc in enumerate(docs)
    ]
    path = folder / f"samples_{task}_{time}.jsonl"
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return path


def results(folder, figures, time=TIME, **more):
    path = folder / f"results_{time}.json"
    path.write_text(json.dumps({"results": figures, "lm_eval_version": "0.4.13", **more}))
    return path


def subsets(row):
    return [(each.samples, each.score) for each in (row.all, row.clean, row.touched, row.left)]


def test_samples_join_items_by_their_text_and_groups_pool_their_tasks(out, tmp_path):
    log(tmp_path / "model", "quiz_a", [ROWS[3], ROWS[1], STRANGER], acc=[0.0, 1.0, 1.0])
    log(tmp_path / "model", "quiz_b", [ROWS[4], ROWS[2], ROWS[0]], acc=[1.0, 1.0, 0.0])
    figures = {name: {"acc,none": 2 / 3} for name in ("quiz", "quiz_a", "quiz_b")}
    groups = {"quiz": ["half", "quiz_b"], "half": ["quiz_a"], "quiz_b": []}
    results(tmp_path / "model", figures, group_subtasks=groups)
    group, first, second = pipelines.rescore(tmp_path, out=out).rows
    assert (group.task, group.evals, group.unmatched, group.unchecked) == ("quiz", ("quiz",), 1, 1)
    assert subsets(group) == [(6, 4 / 6), (2, 0.5), (3, 2 / 3), (1, 1.0)]
    assert subsets(first) == [(3, 2 / 3), (1, 0.0), (1, 1.0), (1, 1.0)]
    assert subsets(second) == [(3, 2 / 3), (1, 1.0), (2, 0.5), (0, None)]
    assert pipelines.rescore(tmp_path, out=out, tasks="half").rows == (first,)


@pytest.mark.parametrize(
    ("doc", "eval_set"),
    [
        ({"body": "[b] Add 2+2.", "ask": "How much?", "more": {"of": [None]}}, "sums"),
        ({"stem": "is ice\ncold? ", "options": [{"text": "Very"}], "numbers": [7.0]}, "cells"),
    ],
)
def test_templates_and_other_columns_are_no_obstacle(out, tmp_path, doc, eval_set):
    log(tmp_path, "task", [doc, {"body": "[b] Add 2-2.", "ask": "How much?"}], acc=[1, 0])
    (row,) = pipelines.rescore(tmp_path, out=out).rows
    assert (row.evals, row.unmatched, row.clean.score) == ((eval_set,), 1, 1.0)


def test_a_task_that_matches_no_item_is_an_error_until_it_is_left_out(out, tmp_path):
    log(tmp_path, "quiz", ROWS, acc=[1] * 5, filters=("strict", "loose"))
    log(tmp_path, "other", [STRANGER], acc=[1])
    with pytest.raises(CleanmixError, match=r"No sample of other matches .* with --task"):
        pipelines.rescore(tmp_path, out=out)
    rows = pipelines.rescore(tmp_path, out=out, tasks=["qu*"]).rows
    assert [(row.filter, row.all.samples) for row in rows] == [("strict", 5), ("loose", 5)]
    with pytest.raises(CleanmixError, match="Did you mean 'quiz'"):
        pipelines.rescore(tmp_path, out=out, tasks="quizz")


def test_a_metric_that_is_not_the_mean_of_its_samples_is_left_out_by_name(out, tmp_path):
    log(tmp_path, "quiz", ROWS[:2], acc=[1, 0], top=[1, 0], f1=[[1, 0], [0, 0]])
    results(tmp_path, {"quiz": {"acc,none": 0.5, "top,none": 1.0, "f1,none": 0.0}})
    scores = pipelines.rescore(tmp_path, out=out)
    assert [each.metric for each in (*scores.rows, *scores.left_out)] == ["acc", "top", "f1"]
    assert "give 0.5, and the harness gives 1" in scores.left_out[0].reason


def test_runs_are_never_mixed_up(out, tmp_path):
    later = TIME.replace("2026", "2027")
    for time, value in ((TIME, 0), (later, 1)):
        log(tmp_path, "quiz", ROWS[:1], time, acc=[value])
        named = results(tmp_path, {}, time, model_name="small")
    with pytest.raises(CleanmixError, match="quiz was run twice"):
        pipelines.rescore(tmp_path, out=out)
    assert pipelines.rescore(named, out=out).rows[0].all.score == 1
    results(tmp_path, {}, model_name="large")
    with pytest.raises(CleanmixError, match="several models: large, small"):
        pipelines.rescore(tmp_path, out=out)


def test_a_folder_without_samples_says_how_to_get_them(out, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(CleanmixError, match=r"\.jsonl\. Run lm-eval with --log_samples"):
        pipelines.rescore(tmp_path / "empty", out=out)


def test_logs_saved_on_windows_read_alike(out, tmp_path):
    path = log(tmp_path, "quiz", ROWS, acc=[1, 0, 1, 0, 1])
    before = pipelines.rescore(tmp_path, out=out)
    path.write_bytes(BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert pipelines.rescore(tmp_path, out=out) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-9], "line 5, is not a sample"),
        (lambda text: text.partition("\n")[2], "has 4 samples, and the harness scored 5"),
        (lambda text: "", "has 0 samples"),
        (lambda text: text.replace('"metrics"', '"other"'), "it has no 'metrics'"),
        (lambda text: text.replace('"acc": 1', '"acc": NaN'), "No metric can be rescored"),
    ],
)
def test_damaged_logs_are_refused(out, tmp_path, damage, message):
    with pytest.raises(CleanmixError, match="--log_samples"):
        pipelines.rescore(tmp_path, out=out)
    path = log(tmp_path, "quiz", ROWS, acc=[1] * 5)
    results(tmp_path, {"quiz": {"sample_len": 5}})
    path.write_text(damage(path.read_text()))
    with pytest.raises(CleanmixError, match=message):
        pipelines.rescore(tmp_path, out=out)


def test_the_table_is_printed_and_goes_into_every_form_of_the_report(out, tmp_path, decontam):
    log(tmp_path, "quiz", [*ROWS, STRANGER], **{HOSTILE: [1, 1, 0, 0, 0, 0]})
    given = json.loads(decontam("rescore", tmp_path, "--out", out, "--json").stdout)
    forms = [
        decontam("rescore", tmp_path, "--out", out, "--task", "quiz").stdout,
        decontam("report", "--scores", tmp_path, "--out", out).stdout,
        *((out / "report" / name).read_text() for name in ("report.md", "report.html")),
    ]
    for text in forms:
        assert "66.67%" in text and "1 of 6 samples matched no item" in text
        assert text == plain(text)
    assert json.loads((out / "report/report.json").read_bytes())["scores"] == given
    assert pipelines.report(out=out).scores is None
    with pytest.raises(CleanmixError, match="Add --scores"):
        pipelines.report(out=out, tasks="quiz")
