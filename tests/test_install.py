"""The installed product, away from the checkout. Its dependencies are borrowed from this Python."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.needs import needs

ROOT = Path(__file__).parents[1]
PACKAGES = ("pipelines", "decontam", "shards")


def call(*command, cwd):
    kept = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=kept, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(checkout):
    """Built by way of the source archive, as a release is."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "../dist", cwd=checkout)
    return next(checkout.parent.glob("dist/*.whl"))


def from_git(checkout):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Test"]):
        call("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_the_starter_runs_in_an_empty_folder(tmp_path, package):
    needs(module="hatchling", program="git")
    checkout, venv, empty = (tmp_path / name for name in ("checkout", "venv", "empty"))
    for name in PACKAGES:
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    [site] = venv.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin/python"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(python, "-m", "pip", "install", *offline, package(checkout), cwd=tmp_path)
    shutil.rmtree(checkout)

    empty.mkdir()
    show = f"for name in {PACKAGES}: print(__import__(name).__path__[0])"
    assert call(python, "-c", show, cwd=empty).splitlines() == [str(site / p) for p in PACKAGES]
    call(venv / "bin/datatrove", "init", cwd=empty)
    call(venv / "bin/datatrove", "run", "stable_mix", cwd=empty)
    assert "forum" in call(venv / "bin/decontam", "report", cwd=empty)
    report = json.loads((empty / "out/report/report.json").read_text())
    assert report["sources"]["forum"]["dropped"] == 3
