import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import decontam

TESTS = Path(__file__).resolve().parents[2]
ONE_KERNEL = """
import numpy as np
from decontam._words.utf8 import first_bad_byte as kernel
assert kernel(np.zeros(99, np.uint8), np.arange(2)) == -1
print(len(kernel.stats.cache_hits), kernel.stats.cache_path)
"""


def python(code, cwd=TESTS, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=cwd,
        env=environment | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def installed(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(decontam.__file__).parent, tmp_path / "decontam", ignore=ignored)
    return tmp_path


@pytest.mark.slow
def test_after_one_process_has_compiled_no_other_does():
    python("import decontam._scan.index, decontam._words.native as n; n.compile_kernels()")
    code = """
import pickle, sys
import pyarrow as pa
from numba.core import event
from decontam import Index
from support.hard_text import case
with event.install_recorder("numba:compile") as compiles:
    for seed in range(40):
        evals, rules, texts = case(seed)
        index = Index(evals, rules)
        index.scan(texts)
        pickle.loads(pickle.dumps(index)).scan(pa.array(texts))
print(len(compiles.buffer))
"""
    assert python(code) == ["0"]


@pytest.mark.slow
def test_an_edit_to_another_file_is_noticed(installed):
    assert [python(ONE_KERNEL, installed)[0] for _ in range(2)] == ["0", "1"]
    with (installed / "decontam/_words/bits.py").open("a") as file:
        file.write("\n")
    assert python(ONE_KERNEL, installed)[0] == "0"


@pytest.mark.slow
def test_compiling_loads_little_of_numba_and_a_users_own_code_still_gets_all(installed):
    own = """
import sys, numba, numpy as np, decontam._words.native as n
n.compile_kernels("decontam._words.utf8")
print("scipy.linalg" in sys.modules)
print(*numba.njit(lambda x: ("a".upper(), min(3, 1, 2), np.dot(x, x), np.median(x)))(np.ones(2)))
"""
    assert python(own, installed) == ["False", "A", "1", "2.0", "1.0"]


@pytest.mark.slow
def test_a_read_only_installation_uses_the_users_cache_or_none(installed):
    # A file in the folder's place stops root too.
    blocked = installed / "decontam/_words/__pycache__"
    blocked.touch()
    home = installed / "home"
    assert python(ONE_KERNEL, installed, HOME=home, XDG_CACHE_HOME=home)[1].startswith(str(home))
    assert python(ONE_KERNEL, installed, HOME=blocked, XDG_CACHE_HOME=blocked) == ["0", "None"]


@pytest.mark.slow
def test_hard_cases_pass_with_bounds_checks_and_no_optional_instructions():
    code = """
import numpy as np, pytest
from decontam._words.utf8 import first_bad_byte
from fuzz_scan import fuzz
with pytest.raises(IndexError):
    first_bad_byte(np.zeros(63, np.uint8), np.arange(2))
print(sum(map(fuzz, range(150))))
"""
    assert int(python(code, NUMBA_BOUNDSCHECK=1, NUMBA_CPU_NAME="generic")[0]) > 1000
