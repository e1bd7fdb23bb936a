"""A run that is killed at a chosen point."""

import os
import re
import sys

KILLED = 9


def run_killed(
    project, mix, before_change, events=("os.rename", "os.link", "os.remove", "os.rmdir")
):
    """In a child process, which ends at once before that change to the mixes' folders."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, KILLED)
        return status == KILLED
    changes = iter(range(before_change))

    def watch(event, arguments):
        is_change = event in events and not re.search(r"/cache/|\.tmp$", str(arguments[0]))
        if is_change and next(changes, None) is None:
            os._exit(KILLED)

    try:
        sys.addaudithook(watch)
        project.run(mix)
        os._exit(0)
    finally:
        os._exit(1)
