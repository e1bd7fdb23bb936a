import functools
import os
import urllib.request
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.needs import absent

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


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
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


def pytest_runtest_setup(item):
    if item.get_closest_marker("network") and not hub_answers():
        absent("needs the Hugging Face Hub")
