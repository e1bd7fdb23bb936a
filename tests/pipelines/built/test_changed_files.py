"""A changed value in a manifest, findings or report is refused, whichever release wrote it."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest

import pipelines
from decontam import DecontamError
from pipelines._built.reports import delete_unfinished_report, save_report
from shards import Feed, ShardError

RELEASED = Path(__file__).parents[2] / "stored/v1"
MANIFEST, FINDINGS = Path("out/decay_mix/manifest.json"), Path("out/decay_mix/findings.json")
SCANNED = Path("out/report/scan/findings.json")
REPORTERS = (pipelines.report, pipelines.show, lambda: pipelines.publish("a/b", dry_run=True))


def run():
    pipelines.lock(update=["algorithm"])
    return pipelines.run("decay_mix", workers=1)


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "project"))


@pytest.fixture(params=["first release", "this release"])
def built(request, released):
    if request.param == "this release":
        shutil.rmtree("out")
        run()
        pipelines.report()


def add(path, amounts, *within):
    whole = table = json.loads(path.read_text())
    for key in within:
        table = table[key]
    for key, amount in amounts.items():
        table[key] += amount
    path.write_text(json.dumps(whole))


@pytest.mark.slow
def test_a_changed_manifest_is_refused_by_every_reader_and_mended_by_a_run(released):
    run()
    pipelines.report()
    before, first = MANIFEST.read_bytes(), Path("out/stable_mix/manifest.json")
    steps = len(Feed(MANIFEST.parent))
    for change in (({"vocab_size": 1},), ({"eos": 1},), ({"steps": -1}, "parent")):
        MANIFEST.write_bytes(before)
        add(MANIFEST, *change)
        for read in (
            lambda: Feed(MANIFEST.parent),
            lambda: pipelines.verify("decay_mix"),
            lambda: pipelines.inspect("decay_mix", step=0),
            lambda: pipelines.export("decay_mix", format="olmo", to="exported"),
            *REPORTERS,
        ):
            with pytest.raises(ShardError, match="changed after it was written"):
                read()
    add(first, {"vocab_size": 1})
    assert [mix.built for mix in run().mixes] == [True, True]
    feed = Feed(MANIFEST.parent)
    assert (feed.build_id, len(feed)) == (json.loads(before)["build_id"], steps)


@pytest.mark.slow
def test_changed_findings_are_refused_even_if_they_add_up_and_mended_by_a_run(built):
    add(FINDINGS, {"dropped": -1, "kept": 1}, "sources", "notes")
    for read in REPORTERS:
        with pytest.raises(DecontamError, match=r"findings\.json is (damaged|not the file)"):
            read()
    assert not pipelines.verify("decay_mix", workers=1).ok
    run()
    assert pipelines.report().sources["notes"].dropped == 1


def test_a_scans_changed_findings_are_refused(released):
    pipelines.scan(sources="notes", workers=1)
    fields = json.loads(SCANNED.read_text())
    for change in ({"dropped": -1}, {"dropped": -1, "kept": 1}, {"rows": 1}):
        SCANNED.write_text(json.dumps(fields))
        assert pipelines.report().sources["notes"].dropped == 1
        add(SCANNED, change, "sources", "notes")
        for read in REPORTERS:
            with pytest.raises(DecontamError, match=r"findings\.json is damaged"):
                read()


def test_a_changed_figure_in_a_report_is_not_published(released):
    pipelines.report()
    add(Path("out/report/report.json"), {"dropped": 1}, "sources", "notes")
    with pytest.raises(DecontamError, match=r"report\.json is damaged"):
        pipelines.publish("a/b", dry_run=True)


@pytest.mark.slow
def test_another_layout_is_no_damage(built):
    for path in (MANIFEST, FINDINGS, Path("out/report/report.json")):
        text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=path != FINDINGS)
        path.write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    assert len(Feed(MANIFEST.parent)) == 14
    assert pipelines.publish("a/b", dry_run=True).mix == "decay_mix"
    assert pipelines.report().sources["notes"].dropped == 1


@pytest.mark.slow
def test_what_a_killed_report_was_writing_is_deleted(released):
    code = (
        "import os, signal; from pathlib import Path; from pipelines._built import reports; "
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL); "
        "reports.save_report({}, {'report.md': b'quoted'}, Path('out/report'))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    (left,) = Path("out/report").glob(".*")
    pipelines.clean(dry_run=True)
    assert left.read_bytes() == b"quoted"
    for command in (pipelines.report, run, pipelines.clean, lambda: pipelines.scan(workers=1)):
        left.write_bytes(b"quoted")
        command()
        assert not left.exists()


def test_tidying_waits_for_a_report_that_is_being_written(tmp_path, monkeypatch):
    writing, go_on = Event(), Event()
    monkeypatch.setattr("os.fsync", lambda _: (writing.set(), go_on.wait(30)))
    with ThreadPoolExecutor() as threads:
        saving = threads.submit(save_report, {}, {"report.md": b"whole"}, tmp_path / "report")
        assert writing.wait(30)
        tidying = threads.submit(delete_unfinished_report, tmp_path)
        with pytest.raises(TimeoutError):
            tidying.result(0.2)
        go_on.set()
    saving.result()
    assert (tmp_path / "report/report.md").read_bytes() == b"whole"
