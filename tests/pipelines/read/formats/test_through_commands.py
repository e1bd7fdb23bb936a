import gzip
import json
import zlib

import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.projects import QUESTION, Project, texts
from support.saved import EVERY, json_lines, read, save

TEXTS = texts("web", 60)
RECORDS = [{"id": str(n), "text": text} for n, text in enumerate(TEXTS)]
LEAKY = [*RECORDS[:30], {"id": "leak", "text": f"so, {QUESTION}?"}, *RECORDS[30:]]


def project_of(folder, files, **keys):
    project = Project(folder)
    project.tables["sources"]["web"] = {"files": files, **keys}
    project.mix("main", 2, {"web": 1})
    return project


def counts(project):
    pipelines.report(out=project.out)
    return json.loads((project.out / "report/report.json").read_text())["sources"]["web"]


def test_a_damaged_file_stops_the_run_or_each_loss_is_counted(tmp_path):
    data = json_lines(RECORDS).replace(b"web 7 ", b"w\xffb 7 ").replace(b"web 9 ", b"\\udc00 9 ")
    (tmp_path / "byte.jsonl").write_bytes(data)
    project = project_of(tmp_path, "byte.jsonl")
    with pytest.raises(CleanmixError, match=r"sources.web: byte.jsonl, row 7 \(line 8\).*0xff"):
        project.run()

    packer = zlib.compressobj(wbits=31)
    cut = packer.compress(data[: data.index(b"web 40 ")]) + packer.flush(zlib.Z_SYNC_FLUSH)
    (tmp_path / "cut.jsonl.gz").write_bytes(cut)
    project.tables["sources"]["web"]["files"] = "cut.jsonl.gz"
    with pytest.raises(CleanmixError, match=r"sources.web: cut.jsonl.gz, row 3\d: .*cut short"):
        project.run()
    assert not (project.out / "main").exists()

    project.tables["sources"]["web"]["bad_rows"] = "skip"
    with pytest.warns(CleanmixWarning, match=r"cut short at row 3\d"):
        project.run()
    found = counts(project)
    assert found["rows"] - found["documents"] == found["skipped"] == 3
    assert {*project.documents()["web"]} <= {*TEXTS[:40]} - {TEXTS[7], TEXTS[9]}


def test_a_no_break_space_in_a_recipe_is_made_visible(tmp_path):
    (tmp_path / "sources.toml").write_bytes("# pasted\r\nseed =\xa01\r\n".encode())
    with pytest.raises(CleanmixError, match=r"line 2.*'seed =\\xa01'"):
        pipelines.run("main", recipe=tmp_path / "sources.toml", out=tmp_path / "out")


def test_an_eval_set_cannot_skip_rows(tmp_path):
    save(tmp_path / "a.jsonl", RECORDS)
    project = project_of(tmp_path, "a.jsonl", bad_rows="skip")
    with (tmp_path / "quiz.jsonl").open("ab") as quiz:
        quiz.write(b'{"question": "\xff"}\n')
    with pytest.raises(CleanmixError, match=r"evals.quiz: quiz.jsonl, row 2 .*UTF-8"):
        project.run()
    project.tables["evals"]["quiz"]["bad_rows"] = "skip"
    with pytest.raises(CleanmixError, match="bad_rows"):
        project.run()


def test_line_ends_and_compression_do_not_change_the_shards(tmp_path, small_blocks):
    def shards(name, data):
        (tmp_path / name).write_bytes(data)
        project = project_of(tmp_path, name, order="listed")
        project.run()
        return [data for name, data in project.files().items() if name.endswith(".bin")]

    lines = json_lines(LEAKY)
    windows = gzip.compress(b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n\r\n"))
    assert shards("a.jsonl", lines) == shards("A.JSON.GZ", windows) != []


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_keep_writes_the_same_format_without_the_leak(tmp_path, small_blocks, name):
    (tmp_path / "quiz.txt").write_text(f"{QUESTION}\n")
    path = save(tmp_path / name, LEAKY)
    pipelines.scan(
        path, evals=tmp_path / "quiz.txt", out=tmp_path / "out", keep=tmp_path / "clean", workers=1
    )
    assert pq.read_table(tmp_path / "out/report/hits.parquet")["row"].unique().to_pylist() == [30]
    copy = read(tmp_path / "clean" / name, "{id} {text}")
    assert copy.texts == [f"{n} {text}" for n, text in enumerate(TEXTS)]


@pytest.mark.slow
def test_two_workers_share_one_row_group(tmp_path, sizes):
    sizes(BLOCK_ROWS=5)
    save(tmp_path / "a.parquet", LEAKY)
    project = project_of(tmp_path, "a.parquet")
    project.mix("main", 6, {"web": 1})
    assert project.run(workers=2).scanned >= 8
    shared = project.files()
    project.out = tmp_path / "alone"
    project.run()
    assert project.files()["manifest.json"] == shared["manifest.json"]
