"""Which package may import which, what is public, and what a quick command may load."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import Project, texts

ROOT = Path(__file__).parents[1]
HEAVY = {"datasets", "datatrove", "huggingface_hub", "numba", "pandas", "tokenizers", "torch"}


def imported_by(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (node.module or "").partition(".")[0]


def loaded_by(*arguments, cwd=None):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize("package", ["decontam", "shards"])
def test_the_lower_packages_import_neither_pipelines_nor_each_other(package):
    assert set(imported_by(package)) & {"pipelines", "decontam", "shards"} == {package}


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
