import functools
import importlib
import os
import urllib.request
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.needs import absent

ROOT = Path(__file__).resolve().parents[1]

# Output is laid out for this width, and readline sets it behind Python's back.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@functools.cache
def source_modules():
    names = (
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for package in ("pipelines", "shards")
        for path in (ROOT / package).glob("_[!_]*/**/*.py")
    )
    unloaded = ("pipelines._runtime.slurm_job",)  # it imports datatrove's executor
    found = [importlib.import_module(name) for name in names if name not in unloaded]
    return [*found, importlib.import_module("shards._write")]


@pytest.fixture
def sizes(monkeypatch):
    """Set sizes and limits by name, in whichever modules have them: `sizes(BLOCK_ROWS=5)`."""

    def change(**values):
        for name, value in values.items():
            users = [module for module in source_modules() if name in vars(module)]
            assert users, f"there is no size {name}"
            for module in users:
                monkeypatch.setattr(module, name, value)

    return change


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        # Not `absent`: no clone has this data, and CI cannot install it.
        pytest.skip("needs the real corpora and eval sets")
    return folder


@functools.cache
def hub_answers():
    url = "https://huggingface.co/openai-community/gpt2/resolve/main/config.json"
    try:
        urllib.request.urlopen(url, timeout=20).close()
    except OSError:
        return False
    return True


def pytest_collection_modifyitems(items):
    """The tests of the whole product are the longest, and would leave the other workers idle."""
    items.sort(key=lambda item: item.path.parent != ROOT / "tests")


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not hub_answers():
        absent("needs the Hugging Face Hub")
