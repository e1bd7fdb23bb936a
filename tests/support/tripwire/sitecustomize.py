"""Sends a signal just before a command's Nth change to its output folder.

Python loads this file into the command and its workers when its folder is on PYTHONPATH, so a
kill point is exact and repeatable, and the product knows nothing of it. TRIPWIRE holds
"N SIGNAL TARGET", where the target is the run, its whole group, or its worker.
"""

import os
import signal
import sys
import threading
from pathlib import Path

_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir", "open"}

number, name, target = os.environ["TRIPWIRE"].split()
counter = os.open("changes", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
counting = threading.Lock()  # threads share the counter's offset
run = os.getsid(0)


def worker():
    import psutil

    return next(p.pid for p in psutil.Process(run).children() if "--process-name" in p.cmdline())


def changes_nothing(event, name):
    path = Path(os.fsdecode(name))
    return path.exists() or not path.parent.exists() if event == "os.mkdir" else not path.exists()


def watch(event, arguments):
    if event not in _CHANGES or isinstance(arguments[0], int):
        return
    if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        return
    within = arguments[1] if event in ("os.remove", "os.rmdir") else -1
    folder = "" if within == -1 else os.path.realpath(f"/proc/self/fd/{within}")
    path = f"{folder}/{os.fsdecode(arguments[0])}/"
    if "/out/" not in path or "/logs/" in path:
        return
    if event in ("os.mkdir", "os.remove") and within == -1 and changes_nothing(event, arguments[0]):
        return
    with counting:
        os.write(counter, b".")
        count = os.lseek(counter, 0, os.SEEK_CUR)
    if count == int(number):
        pid = worker() if target == "worker" else {"run": run, "group": -run}[target]
        os.kill(pid, signal.Signals[name])


sys.addaudithook(watch)
