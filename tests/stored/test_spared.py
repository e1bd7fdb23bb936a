"""`spared` has a change in mid-training that gave up an `audit_only` source. Never regenerate it.

It also has an unused source, an `audit_only` eval set, a report of all that, and the list of the
files that a generator read. Its texts are model-written.
"""

import json
import shutil
from pathlib import Path

import pytest

import pipelines
from pipelines._findings.code_reads import changed_read
from shards import Feed


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("spared"), tmp_path / "moved"))


def test_its_report_opens_and_its_findings_give_that_again():
    assert pipelines.publish("acme/report", dry_run=True).mix == "rest"
    old = json.loads(Path("out/report/report.json").read_text())
    assert pipelines.report().evals["drill"].audit_only
    for report in (old, json.loads(Path("out/report/report.json").read_text())):
        assert (report["earlier"][0]["audit_only"], report["unused"]) == (["notes"], ["wiki"])
        assert (report["held"][0]["source"], report["evals"]["herons"]["left"]) == ("notes", 1)


def test_an_edit_of_a_file_that_its_code_read_is_noticed():
    build = Path("out/rest"), Feed("out/rest").state_dict()["build_id"], Path()
    assert changed_read(*build) is None
    Path("opening.txt").write_text("the wave is")
    assert changed_read(*build) == "opening.txt, which tides:generate reads, changed"
