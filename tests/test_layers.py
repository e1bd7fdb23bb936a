"""Which package may import which, what is public, and what a quick command may load."""

import ast
import functools
import importlib
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from support.projects import Project, texts

ROOT = Path(__file__).parents[1]
HEAVY = {"datasets", "datatrove", "huggingface_hub", "numba", "pandas", "tokenizers", "torch"}
LOWER = ("decontam", "shards")


@functools.cache
def modules_of(package):
    """Each module's syntax tree, by its dotted name."""
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
            path.read_bytes()
        )
        for path in (ROOT / package).rglob("*.py")
    }


def imports_in(node):
    """The full dotted name of all that is imported, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "A relative import would escape these tests."
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child)


def imported_by(package):
    return {name for tree in modules_of(package).values() for name in imports_in(tree)}


def loaded_by(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stderr
    # The log also lists an import that failed, but none of its submodules.
    names = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return {name.partition(".")[0] for name in names - {"pandas"}}


@pytest.mark.parametrize("package", LOWER)
def test_the_lower_packages_import_neither_pipelines_nor_each_other(package):
    roots = {name.partition(".")[0] for name in imported_by(package)}
    assert roots & {"pipelines", *LOWER} == {package}


def test_imports_run_one_way_through_the_folders_of_pipelines():
    """In the order in which the architecture page lists them."""
    page = (ROOT / "docs/architecture.md").read_text()
    order = re.findall(r"^\| `pipelines/(\w+)", page, re.MULTILINE)
    for name, tree in modules_of("pipelines").items():
        if name not in ("pipelines", "pipelines.__main__"):
            allowed = order[: order.index(name.split(".")[1]) + 1]
            used = {
                each.split(".")[1] for each in imports_in(tree) if each.startswith("pipelines._")
            }
            assert used <= set(allowed), name


def test_no_two_classes_have_one_name():
    trees = (tree for package in ("pipelines", *LOWER) for tree in modules_of(package).values())
    classes = (node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    names = Counter(node.name for node in classes if not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("package", ["pipelines", *LOWER])
def test_no_modules_import_each_other_in_a_circle(package):
    modules = modules_of(package)

    def needed_by(tree):
        names = imports_in(tree)
        return {name if name in modules else name.rpartition(".")[0] for name in names}

    TopologicalSorter({name: needed_by(tree) for name, tree in modules.items()}).prepare()


@pytest.mark.parametrize("package", ["pipelines", "decontam", "shards"])
def test_every_public_name_exists_and_is_documented(package):
    module = importlib.import_module(package)
    assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_help_loads_nothing_heavy():
    loaded = loaded_by("-m", "pipelines", "--help")
    assert "click" in loaded and not loaded & {*HEAVY, "numpy", "pyarrow", "pydantic"}


@pytest.mark.slow
def test_a_rerun_with_nothing_to_do_loads_no_library_for_the_hub_or_tokenizing(tmp_path):
    project = Project(tmp_path)
    project.source("web", texts("web", 50))
    project.mix("main", 1, {"web": 1})
    project.run()
    loaded = loaded_by("-m", "pipelines", "run", "main", cwd=tmp_path)
    assert "pydantic" in loaded and loaded & HEAVY <= {"numba"}


@pytest.mark.slow
def test_a_command_and_its_workers_do_without_pandas_yet_can_still_use_it(tmp_path):
    project = Project(tmp_path)
    project.source("web", texts("web", 50), files=2)
    project.mix("main", 1, {"web": 1})
    assert "pandas" not in loaded_by(
        "-m", "pipelines", "run", "main", "--workers=2", cwd=project.recipe.parent
    )
    frame = "import pyarrow; assert pyarrow.table({'n': [1]}).to_pandas().n[0] == 1"
    loaded_by("-c", f"from pipelines._runtime.tasks import spare_pandas; spare_pandas(); {frame}")
