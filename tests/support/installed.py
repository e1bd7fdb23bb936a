"""The product installed away from the checkout. Its dependencies are borrowed from this Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from support.needs import needs
from support.projects import files_of

ROOT = Path(__file__).parents[2]
PACKAGES = ("pipelines", "decontam", "shards")


def without_checkout():
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=without_checkout(), capture_output=True, text=True)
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


def new_venv(venv):
    """Gives its site-packages."""
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=venv.parent)
    [site] = venv.glob("lib/python*/site-packages")
    return site


def install(package, folder):
    """Into a new environment, which is returned. Nothing that it was built from is left."""
    needs(module="hatchling", program="git")
    checkout, venv = folder / "checkout", folder / "venv"
    leftovers = shutil.ignore_patterns("__pycache__", "out", "*.lock")
    for name in (*PACKAGES, "examples"):
        shutil.copytree(ROOT / name, checkout / name, ignore=leftovers)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    site, python = new_venv(venv), venv / "bin/python"
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")
    call(python, "-m", "pip", "install", *offline, package(checkout), cwd=folder)
    for name in PACKAGES:
        assert files_of(checkout / name).items() <= files_of(site / name).items()
    assert (venv / "share/cleanmix/train.py").is_file()
    shutil.rmtree(checkout)
    show = f"for name in {PACKAGES}: print(__import__(name).__path__[0])"
    assert call(python, "-c", show, cwd=folder).splitlines() == [str(site / p) for p in PACKAGES]
    _borrow_kernels(site)
    return venv


def _borrow_kernels(site):
    """Spares the first run its compiling. Numba takes those whose source has the same time."""
    for path in (path for name in PACKAGES for path in (ROOT / name).rglob("*")):
        own = site / path.relative_to(ROOT)
        if path.suffix == ".py" and own.exists():
            shutil.copystat(path, own)
        elif path.suffix in (".nbi", ".nbc") and own.parent.exists():
            shutil.copy(path, own)
