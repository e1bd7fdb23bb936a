import pickle
import shutil

import pytest

from pipelines import CleanmixError
from pipelines._recipe.model import TokenizerSpec
from pipelines._stages.tokens.encoder import open_encoder
from pipelines._stages.tokens.locate import locate_tokenizer, tokenizer_identity
from pipelines._storage.hub import Hub
from support.projects import TOKENIZER
from support.standin import hub  # noqa: F401
from support.tokens import BYTE_TOKENIZER, EOS, encoded


def spec(**keys):
    return TokenizerSpec(**{"eos": EOS} | keys)


def test_identity_follows_content_and_markers_but_not_the_place(tmp_path):
    for name in ("tokenizer.json", "other.json"):
        shutil.copy(TOKENIZER, tmp_path / name)
    first = tokenizer_identity(spec(path=str(TOKENIZER)), tmp_path)
    assert tokenizer_identity(spec(path="other.json"), tmp_path) == first
    assert tokenizer_identity(spec(path="."), tmp_path) == first
    assert tokenizer_identity(spec(path=".", bos=EOS), tmp_path) != first
    (tmp_path / "other.json").write_text(TOKENIZER.read_text().replace("true", "false", 1))
    assert tokenizer_identity(spec(path="other.json"), tmp_path) != first


def test_a_missing_file_gets_a_suggestion(tmp_path):
    shutil.copy(TOKENIZER, tmp_path)
    with pytest.raises(CleanmixError, match=r"tokenizer\.path.*Did you mean 'tokenizer\.json'"):
        tokenizer_identity(spec(path="tokeniser.json"), tmp_path)


def test_an_edit_during_the_run_stops_it(tmp_path):
    shutil.copy(TOKENIZER, tmp_path)
    files = pickle.loads(pickle.dumps(locate_tokenizer(spec(path="."), tmp_path, None)))
    files.json.write_text(TOKENIZER.read_text() + " ")
    with pytest.raises(CleanmixError, match="changed during the run"):
        open_encoder(files)


def test_a_python_tokenizer_depends_on_the_files_of_its_own_folder(tmp_path):
    (tmp_path / "tok/more").mkdir(parents=True)
    (tmp_path / "tok/by_byte.py").write_text(BYTE_TOKENIZER)
    wanted = spec(path="tok", python="by_byte:load")
    first = tokenizer_identity(wanted, tmp_path)
    for name in ("corpus.txt", "tok/model.safetensors", "tok/.DS_Store"):
        (tmp_path / name).write_text("x")
    assert tokenizer_identity(wanted, tmp_path) == first
    (tmp_path / "tok/more/merges.txt").write_text("x")
    assert tokenizer_identity(wanted, tmp_path) != first


def test_only_tokenizer_json_is_downloaded(tmp_path, hub):  # noqa: F811
    files = {"tokenizer.json": TOKENIZER.read_bytes(), "model.safetensors": "w", "vocab.txt": "v"}
    wanted = spec(repo="a/model", revision=hub.add("a/model", files, kind="model"))
    assert open_encoder(locate_tokenizer(wanted, tmp_path, Hub(tmp_path))).vocab_size == 1024
    assert hub.downloads() == ["tokenizer.json"]


def test_a_repository_without_one_is_explained(tmp_path, hub):  # noqa: F811
    wanted = spec(repo="a/model", revision=hub.add("a/model", {"vocab.txt": "v"}, kind="model"))
    with pytest.raises(CleanmixError, match=r"a/model has no tokenizer\.json"):
        locate_tokenizer(wanted, tmp_path, Hub(tmp_path))


def test_a_python_tokenizer_can_live_in_its_repository(tmp_path, hub):  # noqa: F811
    code = BYTE_TOKENIZER + "\ndef load(folder): return Bytes(int((folder / 'shift').read_text()))"
    files = {"in_repo.py": code, "shift": "100", "model.safetensors": "w"}
    commit = hub.add("a/model", files, kind="model")
    wanted = spec(repo="a/model", revision=commit, python="in_repo:load")
    assert tokenizer_identity(wanted, tmp_path)["revision"] == commit
    assert hub.requests == []
    encoder = open_encoder(locate_tokenizer(wanted, tmp_path, Hub(tmp_path / "hub")))
    assert encoded(encoder, ["A"]) == [[165, 0]]
    assert sorted(hub.downloads()) == ["in_repo.py", "shift"]
