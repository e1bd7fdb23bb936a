"""A generator of the user's: its digest, how it is loaded, and what it may return."""

import pickle
import re
import shutil
import sys

import pytest

from pipelines import CleanmixError
from pipelines._read.generators import find_generator
from support.projects import QUESTION, Project

PACKAGE = {
    "maker/__init__.py": "",
    "maker/main.py": """
import json, numpy, pipelines
from pathlib import Path
import beside
from . import sibling
from .deep.inner import INNER
from loose.part import PART
try:
    import not_installed
except ImportError:
    pass

def make(seed, block):
    from late import LATE
    words = (Path(__file__).parent / "words.txt").read_text()
    return [f"{beside.BESIDE} {sibling.SIBLING} {INNER} {PART} {LATE} {words}"]
""",
    "maker/sibling.py": "SIBLING = 1",
    "maker/deep/inner.py": "from ..far import FAR\nINNER = FAR",
    "maker/far.py": "FAR = 1",
    "maker/words.txt": "1",
    "loose/part.py": "PART = 1",
    "beside.py": "import maker\nBESIDE = 1",
    "late.py": "LATE = 1",
    "unused.py": "UNUSED = 1",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, text in PACKAGE.items() if text.endswith("1")])
def test_a_generator_counts_as_changed_exactly_when_the_text_does(tmp_path, name):
    write(tmp_path, PACKAGE)
    cache = tmp_path / "cache"
    first = find_generator("maker.main:make", tmp_path, cache)
    assert first.block(0, 0).to_pylist() == ["1 1 1 1 1 1"]
    write(tmp_path, {name: PACKAGE[name][:-1] + "2"})  # the same size, in the same second
    second = pickle.loads(pickle.dumps(find_generator("maker.main:make", tmp_path, cache)))
    is_used = name != "unused.py"
    assert second.block(0, 0)[0].as_py().count("2") == is_used
    assert (second != first) == is_used


def test_the_digest_does_not_depend_on_the_folder(tmp_path):
    write(tmp_path / "a", PACKAGE)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    digests = {find_generator("maker.main:make", tmp_path / name).digest for name in "ab"}
    assert len(digests) == 1


@pytest.mark.parametrize("home", ["library", "site-packages"])
def test_a_module_can_be_anywhere_on_the_path(tmp_path, monkeypatch, home):
    name = f"from_{home[:4]}"
    code = "from .words import WORD\ndef make(seed, block): return [WORD]"
    write(tmp_path / home, {f"{name}/__init__.py": code, f"{name}/words.py": "WORD = 'a'"})
    monkeypatch.syspath_prepend(tmp_path / home)
    first = find_generator(f"{name}:make", tmp_path)
    assert first.block(0, 0).to_pylist() == ["a"]
    write(tmp_path / home, {f"{name}/words.py": "WORD = 'b'"})
    assert find_generator(f"{name}:make", tmp_path).digest != first.digest


def test_finding_runs_nothing_and_loading_leaves_nothing(tmp_path):
    code = "import os\nos.mkdir(__file__ + '.ran')\ndef make(seed, block): yield f'{seed} {block}'"
    write(tmp_path, {"own.py": code})
    path, generated = list(sys.path), find_generator("own:make", tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["own.py"]
    assert [generated.block(7, n).to_pylist() for n in (3, 4)] == [["7 3"], ["7 4"]]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["own.py", "own.py.ran"]
    assert sys.path == path


def test_a_generator_that_seeds_nothing_gives_a_block_the_same_each_time(tmp_path):
    body = "return [str(random.random()), str(numpy.random.rand())]"
    write(tmp_path, {"own.py": f"import random, numpy\ndef make(seed, block): {body}"})
    generated = find_generator("own:make", tmp_path)
    first, other, again = (set(generated.block(0, n).to_pylist()) for n in (1, 2, 1))
    assert first == again and not first & other


def test_an_edit_during_the_run_stops_it(tmp_path):
    write(tmp_path, {"own.py": "def make(seed, block): return ['a']"})
    generated = find_generator("own:make", tmp_path)
    write(tmp_path, {"own.py": "def make(seed, block): return ['b']"})
    with pytest.raises(CleanmixError, match="changed during the run"):
        generated.block(0, 0)


def test_a_byte_order_mark_and_crlf_are_fine(tmp_path):
    code = "def make(seed, block):\n    return ['é', '']\n"
    (tmp_path / "own.py").write_text(code, encoding="utf-8-sig", newline="\r\n")
    assert find_generator("own:make", tmp_path).block(0, 0).to_pylist() == ["é", ""]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 'text'", "own:make(1, 2) gave 'text'. Return a list of strings"),
        ("pass", "gave None"),
        ("return {'a', 'b'}", "Return a list of strings"),
        ("return {'text': ['a']}", "Return a list of strings"),
        ("return ['a', {'text': 'b'}]", "gave {'text': 'b'} as text 1"),
        ("return ['a', None]", "gave None as text 1"),
        ("return []", "gave no text"),
        ("return ['']", "gave no text"),
        ("return ['a\\ud800']", "lone surrogate: 'a\\ud800'"),
        ("while True: yield ''", "limit for one block"),
        ("yield 'a'; yield str(1 / 0)", "own.py, line 2: ZeroDivisionError"),
        ("import json; json.loads('')", "own.py, line 2: JSONDecodeError"),
        ("raise SystemExit(0)", "line 2: SystemExit"),
        ("pass\nimport absent", "own.py, line 3: ModuleNotFoundError"),
        ("return (", "own.py cannot be read as Python"),
    ],
)
def test_a_fault_in_the_code_is_explained(tmp_path, sizes, body, message):
    sizes(MAX_BLOCK_TEXTS=1000)
    write(tmp_path, {"own.py": f"def make(seed, block):\n    {body}\n"})
    with pytest.raises(CleanmixError, match=re.escape(message)):
        find_generator("own:make", tmp_path).block(1, 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bracket", "Did you mean 'brackets'?"),
        ("onw:make", "Did you mean 'own'?"),
        ("own:mak", "Did you mean 'make'?"),
        ("own.py:make", "without .py"),
        ("code/own:make", 'the form "module:name"'),
        ("numbers:make", "numbers.py has the name of an installed module"),
        ("numpy:make", "numpy.py has the name of an installed module"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, name, message):
    code = "def make(seed, block): return ['a']"
    write(tmp_path, dict.fromkeys(["own.py", "numbers.py", "numpy.py"], code))
    with pytest.raises(CleanmixError, match=re.escape(message)):
        find_generator(name, tmp_path).block(0, 0)


@pytest.mark.slow
def test_generated_text_is_decontaminated_seeded_and_made_again_after_an_edit(tmp_path):
    project = Project(tmp_path)
    project.tables["sources"]["made"] = {"generator": "own:make"}
    project.mix("main", 10, {"made": 1})
    code = "def make(seed, block):\n    return [f'old {seed} {block} {n}' for n in range(9)] + [%r]"
    write(tmp_path, {"own.py": code % QUESTION})

    def run():
        [source] = project.run(trust_code=True).mixes[0].sources
        assert source.dropped * 10 == source.documents
        return {tuple(text.split()[:2]) for text in project.documents()["made"]}

    [(word, seed)] = run()
    write(tmp_path, {"own.py": code.replace("old", "new") % QUESTION})
    assert (word, run()) == ("old", {("new", seed)})
    project.tables["seed"] = 1
    assert run() != {("new", seed)}
