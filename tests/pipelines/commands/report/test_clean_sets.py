import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import QUESTION, files_of, texts

OTHERS = texts("exam", 5, words=(15, 20))


def rows(*questions):
    return [{"question": each, "id": f"q{n}", "tags": [n]} for n, each in enumerate(questions)]


def scan(project, **evals):
    project.tables["evals"] = {
        name: {"files": files, "question": "{question}"} for name, files in evals.items()
    }
    return pipelines.scan(recipe=project.recipe, workers=1)


def test_each_file_of_a_set_keeps_its_format_its_columns_and_its_untouched_rows(project, decontam):
    ten_words = " ".join([*QUESTION.split()[:10], *OTHERS[4].split()])  # touched, but drops nothing
    first, second = rows(OTHERS[0], QUESTION, OTHERS[1]), rows(ten_words, OTHERS[2])
    for folder in ("a", "b"):
        Path("exam", folder).mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(first), "exam/a/test.parquet")
    lines = [f"{json.dumps(each)}\r\n".encode() for each in second]
    Path("exam/b/test.jsonl.gz").write_bytes(gzip.compress(b"".join(lines)))
    Path("sheet.csv").write_text(f'\ufeffquestion,n\n"{QUESTION}",1\n"{OTHERS[3]}",2\n')
    Path("wrapped.json").write_text(json.dumps({"v": 1, "data": first}))
    evals = {
        "exam": {"files": ["exam/b/test.jsonl.gz", "exam/a/test.parquet"]},
        "sheet": {"files": "sheet.csv", "audit_only": True},
        "wrapped": {"files": "wrapped.json", "records": "data[*]"},
    }
    project.tables["evals"] = {n: own | {"question": "{question}"} for n, own in evals.items()}
    project.run()
    printed = decontam("report", "--clean-sets", "clean").stdout
    assert "In clean: the untouched rows of exam (3), wrapped (2), sheet (1)" in printed
    assert pq.read_table("clean/exam/a/test.parquet").to_pylist() == [first[0], first[2]]
    assert gzip.decompress(Path("clean/exam/b/test.jsonl.gz").read_bytes()) == lines[1]
    assert Path("clean/sheet/sheet.csv").read_text() == f'\ufeffquestion,n\n"{OTHERS[3]}",2\n'
    wrapped = json.loads(Path("clean/wrapped/wrapped.json").read_bytes())
    assert wrapped == {"v": 1, "data": [first[0], first[2]]}
    assert json.loads(Path("out/report/clean.json").read_bytes())["evals"]["exam"]["clean"] == [
        0,
        2,
        4,
    ]


def test_the_same_sets_may_be_written_again_but_no_other_file_is_replaced(project):
    project.write("exam/test.jsonl", rows(QUESTION, OTHERS[0]))
    scan(project, exam="exam/test.jsonl")
    for _ in range(2):
        assert pipelines.report(clean_sets="clean").clean_sets == Path("clean")
    before = files_of(Path("exam"))
    with pytest.raises(CleanmixError, match=r"--clean-sets would write over exam/test\.jsonl"):
        pipelines.report(clean_sets=".")
    assert files_of(Path("exam")) == before


def test_a_set_that_has_changed_or_was_never_matched_is_refused(project):
    project.run()
    project.write("exam.jsonl", rows(OTHERS[0]))
    project.tables["evals"]["exam"] = {"files": "exam.jsonl", "question": "{question}"}
    with pytest.raises(CleanmixError, match=r"evals\.exam is new or has changed"):
        pipelines.report(recipe=project.recipe, clean_sets="clean")
    pipelines.scan(drop=[], audit=[], workers=1)
    with pytest.raises(CleanmixError, match="needs an eval set and a rule"):
        pipelines.report(clean_sets="clean")
    assert not Path("clean").exists()
