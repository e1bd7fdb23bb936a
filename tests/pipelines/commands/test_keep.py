"""`scan --keep` scans all that it copies, writes over nothing, and survives a kill."""

import json
import subprocess
import sys

import pyarrow as pa
import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.projects import QUESTION, files_of, texts
from support.saved import save

RIDDLE = {"question": "What bends the reeds?", "answer": "The east wind"}


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("quiz.jsonl", [{"question": QUESTION, "answer": "Ada"}, RIDDLE])
    project.tables["evals"]["quiz"]["answer"] = "{answer}"
    return project


def scan(file, keep="clean", **options):
    return pipelines.scan(
        file, evals="quiz.jsonl", answer="{answer}", keep=keep, workers=1, **options
    )


def rows_of(path, template="{text}", **options):
    """The documents of a file, read back by the product."""
    recipe = path.with_name("read.toml")
    keys = {"files": path.name, "text": template, "order": "listed", **options}
    recipe.write_text(
        "[sources.a]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())
    )
    shown = pipelines.inspect(source="a", recipe=recipe, out=path.parent / "read", limit=99)
    return sorted(each.text for each in shown.documents)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.arrow", "a.csv"])
def test_a_leak_in_any_column_drops_its_row_and_is_shown(project, name):
    rows = [
        {"note": "Fine.", "text": "first", "more": ""},
        {"note": f"Überall 🦆 {QUESTION}!", "text": "second", "more": ""},
        {"note": RIDDLE["question"], "text": "The east wind, of course.", "more": ""},
        {"note": "", "text": "", "more": QUESTION},
        {"note": "Also fine.", "text": "", "more": ""},
        {"note": "Fine.", "text": f"Asked: {QUESTION}", "more": ""},
    ]
    source = scan(save(project.folder / name, rows)).sources["a"]
    assert (source.kept, source.dropped) == (2, 4)
    kept = rows_of(project.folder / "clean" / name, "{note}|{text}")
    assert kept == ["Also fine.|", "Fine.|first"]
    shown = {each.place.row: each.excerpt for each in pipelines.show(limit=9).matches}
    assert {row: each.match for row, each in shown.items()} == {
        **dict.fromkeys([1, 3, 5], QUESTION),
        2: "What bends the reeds?\nThe east wind",
    }
    assert (shown[1].before, shown[5].before, shown[5].after) == ("Überall 🦆 ", "Asked: ", "")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("a.jsonl", [{"turns": [{"say": "Hello"}]}, {"turns": [{"say": "Hi"}, {"say": QUESTION}]}]),
        ("a.jsonl", ["half a character \ud83d", {QUESTION: None}]),
        ("a.parquet", [{"turns": [{"say": "Hello"}]}, {"turns": [{"say": QUESTION}]}]),
        ("a.parquet", pa.array([[], [("k", QUESTION)]], pa.map_(pa.string(), pa.string()))),
        ("a.feather", [b"\x89PNG\xff", QUESTION.encode()]),
    ],
)
def test_nested_text_is_scanned_too(project, name, column):
    if name == "a.jsonl":
        project.write(name, [{"text": f"row {n}", "x": each} for n, each in enumerate(column)])
    else:
        save(project.folder / name, pa.table({"text": ["row 0", "row 1"], "x": column}))
    scan(name)
    assert rows_of(project.folder / "clean" / name) == ["row 0"]


def test_clean_columns_change_no_figure_of_the_report(project):
    long = f"{' '.join(texts('long', 30))} {QUESTION} {' '.join(texts('end', 9))}"
    rows = [{"id": f"page {n}", "text": each} for n, each in enumerate([long, *texts("web", 9)])]
    project.source("web", rows, prepare=[{"use": "split", "chars": 200}])
    plain = pipelines.scan(recipe=project.recipe, workers=1)
    copied = pipelines.scan(recipe=project.recipe, keep="clean", workers=1)
    assert plain.sources["web"].dropped and copied.sources == plain.sources


def test_what_prepare_takes_out_is_scanned_and_its_filters_judge_the_document(project):
    rows = [{"text": f"Hello <!-- {QUESTION} -->"}, {"text": "Hi", "id": "long enough"}]
    steps = [{"use": "replace", "pattern": "<!--.*-->", "with": ""}, {"use": "length", "min": 4}]
    project.source("web", [*rows, {"text": "Good day"}], prepare=steps)
    with pytest.warns(CleanmixWarning, match="without the changes"):
        web = pipelines.scan(recipe=project.recipe, keep="clean", workers=1).sources["web"]
    assert (web.kept, web.dropped, web.filtered) == (1, 1, 1)
    assert files_of(project.folder / "clean") == {"web/000.jsonl": b'{"text": "Good day"}\n'}
    assert [each.excerpt.match for each in pipelines.show().matches] == [QUESTION]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_leak_around_the_records_is_refused(project, name):
    records = [{"text": "first", "x": ""}, {"text": "second", "x": QUESTION}]
    path = save(project.folder / name, [{"title": QUESTION, "data": records}])
    with pytest.raises(CleanmixError, match=r"item 0 of quiz outside data\[\*\]"):
        scan(name, records="data[*]")
    assert not (project.folder / "clean").exists()
    save(path, [{"title": "Fine", "data": records}])
    scan(name, records="data[*]")
    assert rows_of(project.folder / "clean" / name, records="data[*]") == ["first"]


def test_no_file_is_written_over(project):
    project.write("a.jsonl", ["fine", QUESTION])
    project.write("mine/a.jsonl", ["my own"])
    with pytest.raises(CleanmixError, match=r"write over mine/a\.jsonl"):
        scan("a.jsonl", keep="mine")
    assert not list(project.out.glob("cache/hits/*"))
    for _ in range(2):
        scan("a.jsonl")
        assert files_of(project.folder / "clean") == {"a.jsonl": b'{"text": "fine"}\n'}
    project.write("clean/a.jsonl", ["my own"])
    with pytest.raises(CleanmixError, match=r"write over clean/a\.jsonl"):
        scan("a.jsonl")
    for folder in ("mine", "clean"):
        assert files_of(project.folder / folder) == {"a.jsonl": b'{"text": "my own"}\n'}


KILLED = """
import os, signal, sys, pipelines

def kill(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
pipelines.scan("data", evals="quiz.jsonl", answer="{answer}", keep="clean", workers=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "before", [".tmp/b.jsonl", "report.json", "clean/a.jsonl", "clean/b.jsonl"]
)
def test_the_same_command_finishes_after_a_kill(project, before):
    for name in "ab":
        project.write(f"data/{name}.jsonl", [name, QUESTION])
    project.write("clean/notes.jsonl", ["my own"])
    assert subprocess.run([sys.executable, "-c", KILLED, before], check=False).returncode == -9
    scan("data")
    expected = {"a": "a", "b": "b", "notes": "my own"}
    assert {path.name: path.read_text() for path in (project.folder / "clean").iterdir()} == {
        f"{name}.jsonl": f'{{"text": "{text}"}}\n' for name, text in expected.items()
    }
