"""No document with a hit under a drop rule is in any shard, and every row is accounted for."""

import pyarrow.parquet as pq
import pytest

from support.projects import QUESTION, SHORT, texts

TEN_WORDS = " ".join(QUESTION.split()[:10])
LEAKS = [f"Someone asked: {QUESTION.upper()}?", f"{SHORT}, he wondered"]


def test_leaks_are_dropped_and_audit_hits_stay(project):
    clean = [*texts("web", 100), f"{TEN_WORDS} and so on"]
    project.source("web", [*LEAKS, *clean], files=3, max_epochs=3)
    project.mix("main", 50, {"web": 1})
    (web,) = project.run().mixes[0].sources
    assert set(project.documents()["web"]) == set(clean)
    assert (web.documents, web.dropped, web.complete) == (103, 2, True)


def test_hits_name_the_file_the_row_and_the_matched_text(project):
    rows = project.source("web", [*texts("web", 7), LEAKS[0]], files=2, max_epochs=9)
    project.mix("main", 1, {"web": 1})
    project.run()
    hits = pq.read_table(project.out / "main/hits.parquet").to_pylist()
    assert [(h["file"], h["row"], h["rule"], h["dropped"]) for h in hits] == [
        ("web/001.jsonl", 3, "10-gram", False),
        ("web/001.jsonl", 3, "13-gram", True),
    ]
    assert rows[-1][hits[1]["start"] : hits[1]["end"]] == QUESTION.upper()


def test_an_audit_only_source_keeps_its_leaks_and_reports_them(project):
    rows = project.source("web", [*LEAKS, *texts("web", 10)], audit_only=True, max_epochs=9)
    project.mix("main", 10, {"web": 1})
    project.run()
    assert set(project.documents()["web"]) == set(rows)
    assert project.findings()["sources"]["web"]["dropped"] == 0
    hits = pq.read_table(project.out / "main/hits.parquet")
    assert len(hits) >= 2 and not any(hits["dropped"].to_pylist())


def test_min_coverage_spares_a_document_with_part_of_an_item(project):
    part = " ".join(QUESTION.split()[:13])
    project.source("web", [part, QUESTION, *texts("web", 5)], max_epochs=20)
    project.tables["decontam"] = {"min_coverage": 0.9}
    project.mix("main", 5, {"web": 1})
    project.run()
    served = project.documents()["web"]
    assert part in served and QUESTION not in served


def test_every_row_is_accounted_for(project):
    rows = [{"text": text, "score": 3} for text in [*texts("web", 20), *LEAKS, "", None, ""]]
    rows += [{"text": "low", "score": 1}] * 4
    keys = {"where": {"score": {"min": 2}}, "bad_rows": "skip", "validation_documents": 5}
    project.source("web", rows, **keys)
    with (project.folder / "web/000.jsonl").open("ab") as file:
        file.write(b'{"text": "\xff", "score": 3}\n')
    project.mix("main", 1, {"web": 1})
    project.run()
    counts = project.findings()["sources"]["web"]
    wanted = {"rows": 30, "kept": 15, "dropped": 2, "held_out": 5, "filtered": 4, "empty": 3}
    assert {key: counts[key] for key in [*wanted, "skipped"]} == wanted | {"skipped": 1}


def test_no_eval_set_runs_only_when_the_recipe_says_so(project):
    rows = project.source("web", [*LEAKS, *texts("web", 3)], max_epochs=20)
    project.mix("main", 5, {"web": 1})
    del project.tables["evals"]
    with pytest.raises(ValueError, match=r"names no eval set.*drop = \[\]"):
        project.run()
    project.tables["decontam"] = {"drop": []}
    project.run()
    assert set(project.documents()["web"]) == set(rows)
