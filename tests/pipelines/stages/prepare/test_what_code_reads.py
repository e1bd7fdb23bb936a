"""A result of a user's code lasts as long as the files and libraries that the code really reads."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError, Slurm
from support.projects import QUESTION, Project, files_of, streams_of, texts
from support.slurm import cluster

START = """
import functools, glob, os, pathlib, pyarrow, pyarrow.parquet as pq
from concurrent.futures import ThreadPoolExecutor
HERE, NAME = pathlib.Path(__file__).resolve().parent, "wor" + "d"
"""
FIX = '\ndef fix(text, row): return f"{word()} {text}"\n'
LAZY = '@functools.cache\ndef word(): return (HERE / f"lists/{NAME}.txt").read_text()'


def write(path, word):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"word": [word]}), path)
    else:
        path.write_text(word)


def own(folder, code=LAZY):
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    (folder / "own.py").write_text(START + code + FIX)
    write(folder / "lists/word.txt", "old")
    project.source("web", [*texts("web", 40), QUESTION], files=2, prepare=[{"use": "own:fix"}])
    project.mix("main", 2, {"web": 1})
    return project


def run(project, **options):
    """Whether it did any work, and the words that the code put in."""
    result = project.run(trust_code=True, **options)
    words = {text.split()[0] for own in project.documents().values() for text in own}
    return bool(result.tokenized or result.mixes[0].built), words


def reasons(project):
    return project.plan(trust_code=True).mixes[0].reasons


def verify(project):
    return pipelines.verify("main", out=project.out, trust_code=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "changed"),
    [
        ('(HERE / f"lists/{NAME}.txt").read_text()', "lists/word.txt"),
        ('open(f"{HERE.parent}/{NAME}.txt").read()', "../word.txt"),
        ('max(HERE.rglob("*.txt")).read_text()', "lists/zebra.txt"),
        ('open(max(glob.glob(f"{HERE}/lists/*"))).read()', "lists/zebra.txt"),
        ('"new" if (HERE / NAME).exists() else "old"', "word"),
        ('"new" if os.path.isfile(f"{HERE}/{NAME}") else "old"', "word"),
        ('pq.read_table(f"{HERE}/{NAME}.parquet")["word"][0]', "word.parquet"),
        ('pyarrow.OSFile(str(HERE / "lists" / f"{NAME}.txt")).read().decode()', "lists/word.txt"),
        ('pyarrow.OSFile("lists/word.txt").read().decode()', "lists/word.txt"),
        (
            'ThreadPoolExecutor().submit(open, f"lists/{NAME}.txt").result().read()',
            "lists/word.txt",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_file_is_followed_however_it_is_reached(tmp_path, monkeypatch, expression, changed):
    project = own(tmp_path / "project", f"@functools.cache\ndef word(): return {expression}")
    monkeypatch.chdir(project.folder)
    write(tmp_path / "word.txt", "old")
    write(project.folder / "word.parquet", "old")
    assert (run(project), run(project)) == ((True, {"old"}), (False, {"old"}))
    write(project.folder / changed, "new")
    assert run(project) == (True, {"new"})


@pytest.mark.slow
def test_each_command_notices_a_changed_file_even_with_no_cache(tmp_path):
    project = own(tmp_path, LAZY + "\nword()")
    run(project)
    shutil.rmtree(project.out / "cache")
    write(tmp_path / "lists/unread.txt", "anything")
    assert (reasons(project), run(project), verify(project).ok) == ((), (False, {"old"}), True)
    write(tmp_path / "lists/word.txt", "new")
    assert reasons(project) == ("lists/word.txt, which own:fix reads, changed",)
    assert [each.name for each in verify(project).checks if each.status == "failed"] == ["code"]
    with pytest.raises(CleanmixError, match=r"lists/word\.txt, which own:fix reads"):
        pipelines.show(out=project.out, trust_code=True)
    assert run(project) == (True, {"new"}) and verify(project).ok
    shutil.rmtree(project.out / ".origin")
    assert reasons(project) == ("the list of the files that its code reads is missing",)


@pytest.mark.slow
def test_the_bytes_depend_on_neither_the_folder_nor_the_history(tmp_path):
    code = f"def word(): return pathlib.Path({str(tmp_path / 'private.txt')!r}).read_text()"
    first, second = own(tmp_path / "a", code), own(tmp_path / "b", code)
    for word in ("old", "new"):
        write(tmp_path / "private.txt", word)
        run(first)
    run(second)
    assert first.files() == second.files()
    assert not any(b"private" in content for content in first.files().values())
    moved = Project(first.folder.rename(tmp_path / "moved"))
    moved.tables = first.tables
    assert run(moved) == (False, {"new"})


def test_a_file_that_was_put_back_costs_no_work(tmp_path):
    project = own(tmp_path)
    for word in ("old", "new", "old"):
        write(tmp_path / "lists/word.txt", word)
        result = project.run(trust_code=True)
    assert (result.tokenized, run(project)) == (0, (False, {"old"}))


def test_two_functions_that_share_what_was_read_are_both_redone(tmp_path):
    project = own(tmp_path, "def word():\n    import shared\n    return shared.word()")
    (tmp_path / "shared.py").write_text(START + LAZY)
    shutil.copy(tmp_path / "own.py", tmp_path / "other.py")
    project.source("more", texts("more", 40), prepare=[{"use": "other:fix"}])
    project.mix("main", 2, {"web": 1, "more": 1})
    run(project)
    write(tmp_path / "lists/word.txt", "new")
    assert run(project) == (True, {"new"})


def test_a_file_that_the_code_writes_is_no_input(tmp_path):
    code = """
def word():
    with open(HERE / "calls.txt", "a" if (HERE / "calls.txt").exists() else "w") as file:
        return file.write(".") and "old"
"""
    project = own(tmp_path, code)
    assert (run(project), run(project)) == ((True, {"old"}), (False, {"old"}))


def test_a_file_that_changes_during_the_run_stops_it(tmp_path):
    edit = '\nword(), os.system(f"printf new > {HERE}/lists/word.txt")'
    project = own(tmp_path, LAZY + edit)
    with pytest.raises(CleanmixError, match=r"word\.txt, which own:fix reads, changed during"):
        run(project)
    assert run(project) == (True, {"new"})


def test_a_generator_is_followed(tmp_path):
    make = '\ndef make(seed, block): return [f"{word()} {block} {n}" for n in range(50)]'
    project = own(tmp_path, LAZY + make)
    project.tables["sources"]["web"] = {"generator": "own:make"}
    assert (run(project), run(project)) == ((True, {"old"}), (False, {"old"}))
    write(tmp_path / "lists/word.txt", "new")
    assert run(project) == (True, {"new"})


@pytest.mark.slow
def test_a_datatrove_class_is_followed(tmp_path):
    code = """
from datatrove.pipeline.formatters.base import BaseFormatter
class Word(BaseFormatter):
    def format(self, text): return fix(text, {})
"""
    project = own(tmp_path, LAZY + code)
    project.tables["sources"]["web"]["prepare"] = [{"use": "own:Word"}]
    assert (run(project), run(project)) == ((True, {"old"}), (False, {"old"}))
    write(tmp_path / "lists/word.txt", "new")
    assert run(project) == (True, {"new"})


@pytest.mark.slow
def test_a_tokenizer_is_followed(tmp_path):
    code = """
class Bytes:
    vocab_size = 300
    def __init__(self, folder): ...
    def token_to_id(self, token): return 0
    def encode_batch(self, texts): return [[len(word()), *text.encode()] for text in texts]
    def decode(self, ids): return bytes(each for each in ids if each > 31).decode()
"""
    project = own(tmp_path, LAZY + code)
    del project.tables["sources"]["web"]["prepare"]
    project.tables["tokenizer"] = {"python": "own:Bytes", "eos": "end"}
    for word in ("old", "newer"):
        write(tmp_path / "lists/word.txt", word)
        assert project.run(trust_code=True).tokenized
        assert {each for each in streams_of(project.out / "main")["web"] if each < 9} == {
            0,
            len(word),
        }
    pipelines.clean(recipe=project.recipe, out=project.out, trust_code=True)
    project.mix("main", 3, {"web": 1})
    assert not project.run(trust_code=True).tokenized


@pytest.mark.slow
def test_a_changed_library_is_imported_anew_by_the_same_process(tmp_path, monkeypatch):
    project = own(tmp_path, "from outer_library import word")
    write(tmp_path / "site-packages/outer_library.py", "from inner_library import word")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    for word in ("old", "newer"):
        write(tmp_path / "site-packages/inner_library.py", f"def word(): return {word!r}")
        assert (run(project), run(project)) == ((True, {word}), (False, {word}))


@pytest.mark.slow
def test_a_library_that_is_installed_later_or_elsewhere_is_followed(tmp_path):
    code = "try:\n    from words import word\nexcept ImportError:\n    def word(): return 'none'"
    project = own(tmp_path, code)

    def run_with(venv):
        path = os.pathsep.join([str(tmp_path / venv / "site-packages"), *sys.path])
        command = [sys.executable, "-m", "pipelines", "run", "main", "--trust-code", "--workers=1"]
        environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
        said = subprocess.check_output(command, cwd=project.recipe.parent, env=environment)
        return b"up to date" in said, {text.split()[0] for text in project.documents()["web"]}

    for venv, word in (("a", "old"), ("b", "old"), ("c", "new")):
        write(tmp_path / venv / "site-packages/words.py", f"def word(): return {word!r}")
    found = [run_with(venv) for venv in ("bare", "a", "b", "c")]
    assert found == [(False, {"none"}), (False, {"old"}), (True, {"old"}), (False, {"new"})]


@pytest.mark.slow
@pytest.mark.parametrize("on_slurm", [False, True])
def test_a_file_that_only_one_worker_opens_is_followed(
    tmp_path, small_windows, monkeypatch, on_slurm
):
    project = own(tmp_path)
    rare = 'def fix(text, row): return f"{word()} {text}" if " 33 " in text else text'
    (tmp_path / "own.py").write_text(f"{START}{LAZY}\n{rare}")
    project.source("web", texts("web", 40), files=4, prepare=[{"use": "own:fix"}], max_epochs=2)
    project.mix("main", 12, {"web": 1})
    with cluster() if on_slurm else nullcontext() as configuration:
        monkeypatch.setenv("SLURM_CONF", str(configuration))
        # With over four workers, this process runs no task.
        options = {"workers": 2, "slurm": Slurm()} if on_slurm else {"workers": 5}
        assert run(project, **options) == (True, {"web", "old"})
    assert run(project) == (False, {"web", "old"})
    run(project, out=tmp_path / "alone")
    assert files_of(tmp_path / "alone/main") == project.files()
    write(tmp_path / "lists/word.txt", "new")
    assert run(project) == (True, {"web", "new"})
