"""On a warm cache, a mix reads only the ids that it draws on, and notices damage to them."""

import shutil

import pyarrow.parquet as pq
import pytest

from pipelines._runtime.progress import showing_progress
from support.projects import texts

pytestmark = pytest.mark.usefixtures("small_windows")


@pytest.fixture
def built(project, sizes):
    sizes(WINDOW_TOKENS=2000)
    project.source("web", texts("web", 600), files=60)
    project.source("held", texts("held", 20), validation_documents=2)
    project.mix("first", 90, {"web": 1})
    project.mix("main", 2, {"web": 1}, after="first")
    project.run()
    return project


def damage_all_ids(project):
    entries = sorted(project.out.glob("cache/ids/*/*"))
    for path in entries:
        content = path.read_bytes()
        path.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    return entries


@pytest.mark.slow
def test_only_the_units_that_a_mix_draws_on_are_checked_and_made_again(built):
    before, entries = built.files(), damage_all_ids(built)
    drawn = set(pq.read_table(built.out / "main/00000.documents.parquet")["file"].to_pylist())
    shutil.rmtree(built.out / "main")
    result = built.run()
    assert result.scanned == 0
    assert len(drawn) < result.tokenized < len(entries) / 2
    assert built.files() == before
    shutil.rmtree(built.out / "main")
    assert built.run().tokenized == 0


@pytest.mark.slow
def test_entries_that_this_run_wrote_are_not_read_again(built, capsys):
    for removed, is_checked in ((built.out / "main", True), (built.out, False)):
        shutil.rmtree(removed)
        with showing_progress():
            built.run()
        assert ("Checking tokens" in capsys.readouterr().err) == is_checked


@pytest.mark.slow
def test_deleted_ids_are_made_again(built):
    before = built.files()
    for folder in ("cache/ids", "main"):
        shutil.rmtree(built.out / folder)
    assert built.run().scanned == 0 and built.files() == before
