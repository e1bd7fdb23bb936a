"""Start a command in a session of its own, to signal it and to see what it leaves running."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parents[1]
DATATROVE = [sys.executable, "-m", "pipelines"]


def until(condition, seconds=60):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.005)
    return value


def members(process):
    """The live processes of the session that `process` leads or led."""
    found = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == process.pid and psutil.Process(pid).status() != "zombie":
                found.append(pid)
    return found


def finish(process):
    """Its status and its errors, once nothing that it started is left."""
    _, errors = process.communicate(timeout=90)
    until(lambda: not members(process), seconds=20)
    return process.returncode, errors


@contextmanager
def started(command, cwd, tripwire=None):
    """See tripwire/sitecustomize.py for `tripwire`."""
    paths = [TESTS, tripwire and TESTS / "support" / "tripwire", os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(str(each) for each in paths if each)
    # A shell starts background jobs with SIGINT ignored, and their children would inherit that.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        process = subprocess.Popen(
            [str(each) for each in command],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": path, "TRIPWIRE": tripwire or ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
    finally:
        signal.signal(signal.SIGINT, handler)
    with process:
        try:
            yield process
        finally:
            for pid in members(process):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
