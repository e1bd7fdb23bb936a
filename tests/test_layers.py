"""Which package may import which, what is public, and what a quick command may load."""

import ast
import functools
import importlib
import subprocess
import sys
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


def imports_in(node, for_types=True):
    """The full dotted name of all that is imported, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "A relative import would escape these tests."
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    children = ast.iter_child_nodes(node)
    if not for_types and isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test):
        children = node.orelse
    for child in children:
        yield from imports_in(child, for_types)


def imported_by(package):
    return {name for tree in modules_of(package).values() for name in imports_in(tree)}


def loaded_by(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize("package", LOWER)
def test_the_lower_packages_import_neither_pipelines_nor_each_other(package):
    roots = {name.partition(".")[0] for name in imported_by(package)}
    assert roots & {"pipelines", *LOWER} == {package}


@pytest.mark.parametrize("package", LOWER)
def test_pipelines_uses_the_public_names_and_exactly_the_declared_ones(package):
    public = {f"{package}.{name}" for name in importlib.import_module(package).__all__}
    declared = importlib.import_module(f"{package}._for_pipelines")
    used = {name for name in imported_by("pipelines") if name.partition(".")[0] == package}
    assert used - public == {f"{declared.__name__}.{name}" for name in declared.__all__}
    assert [name for name in declared.__all__ if not hasattr(declared, name)] == []


@pytest.mark.parametrize("package", ["pipelines", *LOWER])
def test_no_modules_import_each_other_in_a_circle(package):
    modules = modules_of(package)

    def needed_by(tree):
        names = imports_in(tree, for_types=False)
        return {name if name in modules else name.rpartition(".")[0] for name in names}

    TopologicalSorter({name: needed_by(tree) for name, tree in modules.items()}).prepare()


@pytest.mark.parametrize("package", ["pipelines", "decontam", "shards"])
def test_every_public_name_exists_and_is_documented(package):
    module = importlib.import_module(package)
    assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_help_loads_nothing_heavy():
    loaded = loaded_by("-m", "pipelines", "--help")
    assert "typer" in loaded and not loaded & {*HEAVY, "numpy", "pyarrow", "pydantic"}


def test_a_rerun_with_nothing_to_do_loads_nothing_heavy(tmp_path):
    project = Project(tmp_path)
    project.source("web", texts("web", 50))
    project.mix("main", 1, {"web": 1})
    project.run()
    loaded = loaded_by("-m", "pipelines", "run", "main", cwd=tmp_path)
    assert "pydantic" in loaded and not loaded & HEAVY
