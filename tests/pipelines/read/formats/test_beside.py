"""A field that is read beside the text, such as a `dedup_key`, changes nothing about the text."""

import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import texts
from support.saved import save

ROWS = [{"text": text, "url": f"page {n // 2}"} for n, text in enumerate(texts("web", 60))]


def with_key(project, key, **keys):
    project.tables["sources"]["web"] |= {"dedup_key": key, **keys}
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    return pipelines.scan(recipe=project.recipe, out=project.out, workers=1).sources["web"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_adding_a_dedup_key_scans_and_tokenizes_nothing_again(project, name):
    save(project.folder / name, ROWS)
    project.tables["sources"]["web"] = {"files": name}
    project.mix("main", 2, {"web": 1})
    first = project.run()
    assert first.scanned and first.tokenized
    project.tables["sources"]["web"]["dedup_key"] = "{url}"
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    second = project.run()
    assert (second.scanned, second.tokenized) == (0, 0)
    assert project.findings()["sources"]["web"]["duplicates"] == 30


def test_a_bad_value_is_an_error_even_when_skipping(project):
    project.source("web", [*ROWS[:7], {"text": "odd", "url": ["a"]}, {"text": "", "url": ["b"]}])
    with pytest.raises(CleanmixError, match=r"000.jsonl, row 7 .*url is a list") as refusal:
        with_key(project, "{url}", bad_rows="skip")
    assert "bad_rows" not in str(refusal.value)


def test_a_value_in_a_row_that_is_no_document_is_not_looked_at(project):
    project.source("web", [*ROWS[:4], {"text": "", "url": ["b"]}])
    assert with_key(project, "{url}").duplicates == 2


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_a_field_that_no_row_has_is_refused_also_after_the_file_was_cut(project, name):
    save(project.folder / name, ROWS)
    project.tables["sources"]["web"] = {"files": name}
    assert with_key(project, "{url}").duplicates == 30
    with pytest.raises(CleanmixError, match=rf"{name}: there is no column 'URL'. Did you mean"):
        with_key(project, "{URL}")


def test_a_field_that_only_other_blocks_or_files_have_is_accepted(project, small_blocks):
    bare = [{"text": text} for text in texts("bare", 30)]
    project.source("web", [*bare, *ROWS[:10]], files=2)
    assert with_key(project, "{url}").duplicates == 5


def test_a_folder_gives_the_field_to_files_of_the_same_bytes(project, sizes):
    sizes(SMALL_BYTES=0)
    for folder in ("site=a", "site=b"):
        project.write(f"web/{folder}/0.jsonl", ROWS[:3])
    project.tables["sources"]["web"] = {"files": "web"}
    assert with_key(project, "{site}").kept == 2
