"""A mistake stops the run with a message that names it, and leaves no half-written output."""

import pytest

from pipelines import CleanmixError
from pipelines._mix import build
from support.projects import QUESTION, texts


@pytest.fixture
def project(project):
    project.source("web", texts("web", 50))
    project.mix("main", 2, {"web": 1})
    return project


def refused(project, pattern, **options):
    with pytest.raises(ValueError, match=pattern):
        project.run(**options)
    assert {path.name for path in project.out.glob("*")} <= {"cache", ".lock"}


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ({"text": "{txet}"}, r"sources\.web: web/000\.jsonl.*txet.*text"),
        ({"files": "web/*.parquet"}, r"sources\.web: .*web/\*\.parquet.*000\.jsonl"),
        ({"max_epoch": 2}, r"max_epoch.*Did you mean 'max_epochs'"),
        ({"where": {"text": "nothing"}}, r"no document to train on.* 50 fail `where`"),
        ({"where": {"score": 1}}, r"score.*text"),
    ],
)
def test_a_wrong_column_glob_or_key(project, keys, pattern):
    project.tables["sources"]["web"] |= keys
    refused(project, pattern)


def test_a_wrong_share_or_mix(project):
    refused(project, "no mix 'mian'. Did you mean 'main'", mix="mian")
    project.mix("main", 2, {"wbe": 1})
    refused(project, "no source 'wbe'.*Available: web")


def test_an_empty_eval_set(project):
    project.write("quiz.jsonl", [])
    refused(project, r"evals\.quiz")


@pytest.mark.parametrize("rows", [[], [QUESTION]])
def test_a_source_with_a_share_and_nothing_to_keep(project, rows):
    project.source("web", rows)
    refused(project, r"sources\.web has a share in main, but no document")


def test_a_later_mix_that_lacks_data_stops_the_run_before_the_first_is_written(project):
    project.mix("later", 500, {"web": 1}, after="main")
    refused(project, r"end of later, web must give 64,257 tokens", mix="later")


def test_a_missing_tokenizer(project):
    del project.tables["tokenizer"]
    refused(project, r"needs a \[tokenizer\]")


def test_code_runs_only_when_trusted(project):
    (project.folder / "maker.py").write_text("raise SystemExit('ran')")
    project.tables["sources"]["web"] = {"generator": "maker:make"}
    refused(project, "maker:make.*--trust-code")


def test_a_generator_that_gives_only_leaks_does_not_run_for_ever(project):
    (project.folder / "leaky.py").write_text(f"def make(seed, block): return [{QUESTION!r}]")
    project.tables["sources"]["web"] = {"generator": "leaky:make"}
    refused(project, "last 64 blocks gave nothing to keep", trust_code=True)


def test_a_file_that_changes_during_the_run(project, monkeypatch):
    write_shards = build.write_shards

    def meddle(*arguments):
        project.source("web", texts("other", 50))
        return write_shards(*arguments)

    monkeypatch.setattr(build, "write_shards", meddle)
    with pytest.raises(CleanmixError, match=r"000\.jsonl changed during the run"):
        project.run()
    assert not (project.out / "main").exists()


@pytest.mark.parametrize("name", ["checkpoint.pt", ".git", "validation/notes.txt"])
def test_a_users_file_in_a_mix_folder_is_never_deleted(project, name):
    project.run()
    path = project.out / "main" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    project.mix("main", 3, {"web": 1})
    with pytest.raises(CleanmixError, match="was not written by cleanmix"):
        project.run()
    assert path.read_text() == "mine"
