"""The public functions leave the program that calls them as it was."""

import os
import subprocess
import sys

import pytest

from support.projects import Project, texts
from support.slurm import cluster

SCRIPT = """
import csv, gc, logging, os, signal, sys
import pyarrow, tokenizers
from loguru import logger
import pipelines

import multiprocessing

def state():
    return {
        **os.environ,
        "tokenizers": getattr(tokenizers, "get_max_threads", int)(),
        "arrow": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "handlers": [signal.getsignal(each) for each in signal.valid_signals()],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "start": multiprocessing.get_start_method(allow_none=True),
        "csv": csv.field_size_limit(),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "folders": (os.getcwd(), list(sys.path)),
    }

getattr(tokenizers, "set_max_threads", int)(3)
pyarrow.set_cpu_count(3)
heard = []
logger.add(heard.append)
before = state()
for call in sys.argv[1:]:
    eval(f"pipelines.{call}")
    after = state()
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    assert not changed, (call, changed)
    logger.info(call)
    assert heard and call in heard[-1], call
"""


def check(folder, *calls, **environment):
    project = Project(folder)
    project.source("web", texts("web", 200), files=4)
    (folder / "table.csv").write_text('text\n"a cell, in quotes"\n')
    project.tables["sources"]["table"] = {"files": "table.csv"}
    project.mix("main", 2, {"web": 1})
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *calls],
        cwd=project.recipe.parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_local_work_changes_nothing(tmp_path):
    check(
        tmp_path,
        "plan('main')",
        "run('main', workers=1)",
        "inspect('main', step=0)",
        "verify('main', workers=1)",
        "report()",
        "export('main', format='llmc', to='exported')",
        "scan(workers=2)",
        "clean()",
    )


@pytest.mark.slow
def test_work_on_slurm_changes_nothing(tmp_path):
    with cluster() as configuration:
        call = "run('main', workers=1, slurm=pipelines.Slurm())"
        check(tmp_path, call, SLURM_CONF=str(configuration))
