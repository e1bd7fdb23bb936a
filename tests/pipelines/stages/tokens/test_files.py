"""Which files a tokenizer is made of, and when its tokens are made again."""

import shutil

import pytest

from pipelines import CleanmixError
from support.projects import TOKENIZER, streams_of
from support.tokens import BYTE_TOKENIZER, EOS


@pytest.fixture
def project(project):
    project.source("web", ["A"], max_epochs=99)
    project.mix("main", 1, {"web": 1})
    return project


def tokenized(project, **keys):
    project.tables["tokenizer"] = {"eos": EOS} | keys
    return project.run(trust_code=True).tokenized


def test_tokens_follow_the_content_and_the_markers_but_not_the_place(project):
    other = shutil.copy(TOKENIZER, project.folder / "other.json")
    paths = (str(TOKENIZER), "other.json", ".")
    assert [tokenized(project, path=path) for path in paths] == [1, 0, 0]
    assert tokenized(project, path=".", bos=EOS) == 1
    other.write_text(TOKENIZER.read_text().replace("true", "false", 1))
    assert tokenized(project, path="other.json") == 1


def test_a_missing_file_gets_a_suggestion(project):
    with pytest.raises(CleanmixError, match=r"tokenizer\.path.*Did you mean 'tokenizer\.json'"):
        tokenized(project, path="tokeniser.json")


def test_an_edit_during_the_run_stops_it(project):
    """A source with special tokens opens the file again, after its function has edited it."""
    (project.folder / "own.py").write_text(
        "import pipelines\n\ndef fix(text, row):\n"
        f"    with open({str(project.folder / 'tokenizer.json')!r}, 'a') as file:\n"
        "        file.write(' ')\n    return [text, pipelines.Special('<s>')]\n"
    )
    project.tables["sources"]["web"]["prepare"] = [{"use": "own:fix"}]
    with pytest.raises(CleanmixError, match=r"tokenizer\.json changed during the run"):
        tokenized(project, path=".")


@pytest.mark.slow
def test_a_python_tokenizer_depends_on_the_files_of_its_own_folder(project):
    (project.folder / "tok/more").mkdir(parents=True)
    (project.folder / "tok/by_byte.py").write_text(BYTE_TOKENIZER)
    keys = {"path": "tok", "python": "by_byte:load"}
    assert tokenized(project, **keys) == 1
    for name in ("corpus.txt", "tok/model.safetensors", "tok/.DS_Store"):
        (project.folder / name).write_text("x")
    assert tokenized(project, **keys) == 0
    (project.folder / "tok/more/merges.txt").write_text("x")
    assert tokenized(project, **keys) == 1


def test_only_tokenizer_json_is_downloaded(project, hub):
    files = {"tokenizer.json": TOKENIZER.read_bytes(), "model.safetensors": "w", "vocab.txt": "v"}
    hub.add("a/model", files, kind="model")
    assert tokenized(project, repo="a/model") == 1
    assert hub.downloads() == ["tokenizer.json"]


def test_a_repository_without_one_is_explained(project, hub):
    hub.add("a/model", {"vocab.txt": "v"}, kind="model")
    with pytest.raises(CleanmixError, match=r"a/model has no tokenizer\.json"):
        tokenized(project, repo="a/model")


def test_a_python_tokenizer_can_live_in_its_repository(project, hub):
    code = BYTE_TOKENIZER + "\ndef load(folder): return Bytes(int((folder / 'shift').read_text()))"
    hub.add("a/model", {"in_repo.py": code, "shift": "100", "model.safetensors": "w"}, kind="model")
    tokenized(project, repo="a/model", python="in_repo:load")
    assert streams_of(project.out / "main")["web"][:2].tolist() == [165, 0]
    assert sorted(hub.downloads()) == ["in_repo.py", "shift"]
