import json
import random
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from decontam import DecontamError, Rules
from decontam._report import bundle, page
from decontam._report.terminal import render_report
from pipelines._built.reports import read_report
from pipelines._findings.stored import load_findings
from support.findings import MadeTexts, findings_of, hit, save_findings, write_report

HITS = [hit(row=row, item=row % 3, phrase=2**63 + 5) for row in range(6)]
HITS += [hit("wiki", 9, 50, rule="10-gram", coverage=0.25)]
FINDINGS = findings_of(HITS, control="wiki")
FILES = {"report.json", "report.md", "report.html", "hits.parquet", "clean.json"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_report_json_has_the_promised_fields_with_zeros_written_out(tmp_path):
    write_report(FINDINGS, tmp_path)
    report = json.loads((tmp_path / "report.json").read_bytes())
    head = {
        "format": 1,
        "scope": "run",
        "mix": "stable_mix",
        "build_id": "c0ffee",
        "evidence": False,
    }
    assert report.items() >= head.items()
    assert report["evals"]["quiz"].items() >= {"items": 100, "unchecked": 1}.items()
    web = report["sources"]["web"]
    assert (web["documents"], web["dropped"], web["complete"]) == (1000, 6, True)
    counts = {rule: (o["documents"], o["items"]) for rule, o in web["overlap"]["quiz"].items()}
    assert counts == {"13-gram": (6, 3), "short": (0, 0), "altered": (0, 0), "10-gram": (0, 0)}


def test_hits_parquet_has_a_row_for_each_hit(tmp_path):
    write_report(FINDINGS, tmp_path)
    table = pq.read_table(tmp_path / "hits.parquet")
    assert " ".join(table.column_names[:10]) == (
        "source file row eval item rule start end coverage dropped"
    )
    assert table.select(list(HITS[0])).to_pylist() == HITS
    assert table.schema.metadata[b"format"] == b"1"


def test_clean_json_lists_what_no_source_touches_and_what_is_left(tmp_path):
    write_report(FINDINGS, tmp_path)
    clean = [item for item in range(100) if item not in (0, 1, 2, 50)]
    subsets = json.loads((tmp_path / "clean.json").read_bytes())
    assert subsets["evals"] == {
        "quiz": {"items": 100, "clean": clean, "unchecked": [99], "left": [50]}
    }


@pytest.mark.parametrize("evidence", [False, True])
def test_the_order_of_hits_changes_no_byte(tmp_path, evidence):
    shuffled = findings_of(random.Random(0).sample(HITS, len(HITS)), control="wiki")
    texts = MadeTexts(FINDINGS) if evidence else None
    write_report(FINDINGS, tmp_path / "a", texts=texts)
    write_report(shuffled, tmp_path / "b", texts=texts)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert contents(tmp_path / "a").keys() == FILES


def test_text_is_in_the_files_only_while_evidence_is_asked_for(tmp_path):
    write_report(FINDINGS, tmp_path / "never")
    write_report(FINDINGS, tmp_path / "once", texts=MadeTexts(FINDINGS))
    quoted, files = read_report(tmp_path / "once")
    assert quoted.evidence
    assert all(b"zebras" in files[f"report.{kind}"] for kind in ("json", "md", "html"))
    assert b"Which walrus 50?" in files["report.html"]
    write_report(FINDINGS, tmp_path / "once")
    assert contents(tmp_path / "once") == contents(tmp_path / "never")
    assert not read_report(tmp_path / "once")[0].evidence


@pytest.mark.parametrize("written", range(5))
def test_a_write_cut_short_leaves_whole_files_and_nothing_to_publish(
    tmp_path, monkeypatch, written
):
    write_report(FINDINGS, tmp_path / "new", texts=MadeTexts(FINDINGS))
    write_report(FINDINGS, tmp_path / "cut")
    whole = {*contents(tmp_path / "new").items(), *contents(tmp_path / "cut").items()}
    syncs_left = [None] * written
    monkeypatch.setattr("os.fsync", lambda _: syncs_left.pop())
    with pytest.raises(IndexError):
        write_report(FINDINGS, tmp_path / "cut", texts=MadeTexts(FINDINGS))
    assert contents(tmp_path / "cut").items() <= whole
    with pytest.raises(DecontamError, match=r"report\.json is missing"):
        read_report(tmp_path / "cut")


def test_texts_that_cannot_be_read_leave_the_earlier_report(tmp_path):
    class Gone(MadeTexts):
        def documents(self, *_):
            raise DecontamError("gone")

    write_report(FINDINGS, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(DecontamError, match="gone"):
        write_report(FINDINGS, tmp_path, texts=Gone(FINDINGS))
    assert contents(tmp_path) == before


def test_a_page_from_another_report_is_refused(tmp_path):
    write_report(FINDINGS, tmp_path / "a", texts=MadeTexts(FINDINGS))
    write_report(FINDINGS, tmp_path / "b")
    (tmp_path / "a/report.html").replace(tmp_path / "b/report.html")
    with pytest.raises(DecontamError, match=r"report\.html is not the file"):
        read_report(tmp_path / "b")


@pytest.mark.parametrize(
    ("name", "read"), [("report.json", read_report), ("findings.json", load_findings)]
)
@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 2}', "Upgrade"), ('{"form', "damaged")]
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, name, read, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(DecontamError, match=message):
        read(tmp_path)


def test_findings_read_back_unless_their_hits_were_swapped(tmp_path):
    save_findings(FINDINGS, tmp_path / "a")
    save_findings(findings_of([]), tmp_path / "b")
    assert load_findings(tmp_path / "a") == FINDINGS
    (tmp_path / "b/hits.parquet").replace(tmp_path / "a/hits.parquet")
    with pytest.raises(DecontamError, match="is not the file"):
        load_findings(tmp_path / "a")


def test_evidence_past_the_limit_is_shared_between_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "QUOTED_HITS", 2)
    write_report(FINDINGS, tmp_path, texts=MadeTexts(FINDINGS))
    page = (tmp_path / "report.html").read_text()
    assert "Text is included for 2 hits" in page
    assert quoted_rows(tmp_path) == [0, 9]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "No source touches any item."),
        ({"evals": {}, "rules": Rules((), ()), "control": "web"}, "nothing was checked"),
        ({"rules": Rules((), ())}, "No rule looks for shared words"),
        ({"rules": Rules(drop=())}, "No rule drops documents"),
        ({"audited": ["quiz"]}, "Every eval set is audit_only"),
        ({"sources": {"web": 0}, "control": "web"}, "no other source to compare"),
    ],
)
def test_a_report_of_nothing_says_why(tmp_path, given, said):
    write_report(findings_of([], **given), tmp_path)
    assert said in (tmp_path / "report.md").read_text()
    assert said in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("hits", [[], HITS])
def test_writing_a_report_imports_nothing_slow(tmp_path, hits):
    save_findings(findings_of(hits, control="wiki"), tmp_path / "scan")
    code = (
        "import sys, pathlib; from decontam._report import bundle; "
        "from pipelines._findings import stored; "
        "bundle.report_files(stored.load_findings(pathlib.Path('scan'))); "
        "print(sorted({'numba', 'pyarrow.dataset'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"


def test_what_each_step_filtered_is_shown_as_text_and_only_if_there_is_any(tmp_path):
    steps = {"<b>length</b>\x1b": 1234, "idle": 0}
    web = replace(FINDINGS.sources["web"], rows=2234, filtered=1234, filtered_by=steps)
    save_findings(replace(FINDINGS, sources=FINDINGS.sources | {"web": web}), tmp_path)
    for findings, shown in ((FINDINGS, False), (load_findings(tmp_path), True)):
        report = write_report(findings, tmp_path / "report")
        files = {
            name: text.decode("latin-1") for name, text in contents(tmp_path / "report").items()
        }
        terminal = "\n".join(map(str, render_report(report, {}, 100)))
        for text in (terminal, files["report.md"], files["report.html"]):
            assert ("Documents filtered out" in text) == ("1,234" in text) == shown
            assert "\x1b" not in text and "idle" not in text
    assert "`<b>length</b>\\x1b`" in files["report.md"] and "<b>length" not in files["report.html"]
    assert json.loads(files["report.json"])["sources"]["web"]["filtered_by"] == steps


@pytest.mark.parametrize("seed", range(3))
def test_reading_the_hits_in_parts_changes_nothing(tmp_path, monkeypatch, seed):
    """Rows and items pass 127, where the narrowest type of a column changes."""
    rng = random.Random(seed)
    places = rng.sample([*product(("web", "wiki"), range(120, 135), range(120, 135))], 200)
    hits = [hit(*place, coverage=rng.random(), dropped=rng.random() < 0.1) for place in places]
    findings = findings_of(hits, evals={"quiz": 200}, control="wiki")
    monkeypatch.setattr(page, "LISTED_HITS", 30)
    whole = write_report(findings, tmp_path / "whole")
    for module in ("findings", "hits"):
        monkeypatch.setattr(f"decontam._report.{module}.HITS_AT_ONCE", 7)
    monkeypatch.setattr("decontam._report.evidence._HITS_AT_ONCE", 7)
    save_findings(findings, tmp_path)
    assert write_report(load_findings(tmp_path), tmp_path / "parts") == whole
    for read, name in ((Path.read_bytes, "report.html"), (pq.read_table, "hits.parquet")):
        assert read(tmp_path / "parts" / name) == read(tmp_path / "whole" / name)


def quoted_rows(folder):
    return sorted(map(int, re.findall(r"after (\d+)", (folder / "report.html").read_text())))


def test_a_few_hits_in_kept_documents_are_quoted_however_many_were_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "QUOTED_HITS", 2)
    findings = findings_of([*HITS[:6], hit(row=7, rule="10-gram", coverage=0.1)])
    write_report(findings, tmp_path, texts=MadeTexts(findings))
    assert quoted_rows(tmp_path) == [0, 7]


def test_an_audit_only_set_takes_a_tenth_of_the_quotes_at_most(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "QUOTED_HITS", 130)
    hits = [hit(row=row, rule=rule) for row in range(100) for rule in ("13-gram", "10-gram")]
    hits += [hit(row=row, eval="a_split", dropped=False) for row in range(100, 300)]
    findings = findings_of(hits, evals={"a_split": 9, "quiz": 9}, audited=["a_split"])
    write_report(findings, tmp_path, texts=MadeTexts(findings))
    assert quoted_rows(tmp_path) == list(range(113))
    assert "Text is included for 213 hits" in (tmp_path / "report.html").read_text()


def test_findings_without_a_checksum_open(tmp_path):
    save_findings(findings_of([hit(), hit(item=1)], scope="scan"), tmp_path)
    stored = json.loads((tmp_path / "findings.json").read_bytes())
    del stored["checksum"]
    (tmp_path / "findings.json").write_text(json.dumps(stored))
    assert load_findings(tmp_path).hit_count == 2
