"""Skip a test whose requirement is absent. `.ci/run` installs them all, so there it fails."""

import importlib.util
import os
import shutil

import pytest


def absent(reason):
    if os.environ.get("CLEANMIX_TEST_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def needs(*, module=None, program=None):
    if module and importlib.util.find_spec(module) is None:
        absent(f"needs the Python package {module}")
    if program and shutil.which(program) is None:
        absent(f"needs the program {program}")
