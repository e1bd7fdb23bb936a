"""Workers on Slurm. Everything submitted before a `wait` goes out as one job array.

A job pays for the queue and for Python's start, so each takes a run of many tasks. The run
looks at the results and asks Slurm once in a while: often at first, then every ten seconds.
"""

import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from decontam._for_pipelines import one_line
from pipelines._errors import CleanmixError
from pipelines._runtime.progress import note
from pipelines._runtime.slurm import Slurm, commands as slurm_commands
from pipelines._runtime.slurm.commands import Status
from pipelines._runtime.tasks import Done, T, Task, Warm, new_launch_folder

_DEFAULT_JOBS = 64
_MOST_JOBS = 1000  # Slurm's default limit on an array
_SILENT_SECONDS = 600  # a controller's restart is outlasted
_LAG_SECONDS = 90  # a shared file system may show the last results this late
_LOG_LINES = 8
# Slurm queues such a job, and never starts it.
_HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|PerJob|BadConstraints|Invalid|NeverSatisfied"
    r"|launch.failed|NotAllowed"
)
_GONE = Status("COMPLETED", "")
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "ran out of time",
    "OUT_OF_MEMORY": "ran out of memory",
    "COMPLETED": "ended without a result",
}
_REMEDIES = {
    "TIMEOUT": "Raise --time or --workers. ",
    "OUT_OF_MEMORY": "Raise --memory. ",
}


class SlurmWorkers:
    def __init__(self, count: int | None, logs: Path, options: Slurm) -> None:
        self.count = min(count or _DEFAULT_JOBS, _MOST_JOBS)
        self._logs = logs
        self._options = options
        self._checked = False
        self._waiting: list[tuple[Task, Done]] = []

    def start(self, modules: Sequence[str], warm: Warm = bool) -> None:
        if not self._checked:
            slurm_commands.check(self._options)
        self._checked = True

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        self._waiting += [(task, done) for task in tasks]

    def wait(self) -> None:
        while self._waiting:
            self.start(())
            work, self._waiting = self._waiting, []
            jobs = min(self.count, len(work))
            edges = [len(work) * rank // jobs for rank in range(jobs + 1)]
            self._launch([work[edges[rank] : edges[rank + 1]] for rank in range(jobs)])

    def close(self) -> None:
        self._waiting = []

    def _launch(self, shares: list[list[tuple[Task, Done]]]) -> None:
        from pipelines._runtime.slurm.job import SlurmLaunch

        folder = new_launch_folder(self._logs)
        with slurm_commands.claim(folder):
            try:
                tasks = [[task for task, _ in share] for share in shares]
                launch = SlurmLaunch(tasks, folder, self._options)
                launch.launch_job()
                note(f"Slurm job {launch.job_id}: {sum(map(len, shares)):,} tasks")
                jobs = [_Job(launch.job_id, folder, *each) for each in enumerate(shares)]
                _follow(jobs, folder)
            except BaseException:
                slurm_commands.cancel(folder)
                raise
        shutil.rmtree(folder, ignore_errors=True)


class _Job:
    """One job of the array, and those of its tasks that have no result yet."""

    def __init__(self, array: str, folder: Path, rank: int, share: list[tuple[Task, Done]]) -> None:
        self.name = f"Slurm job {array}_{rank}"
        self.rank = rank
        self.left = dict(enumerate(share))
        self._folder = folder
        self._offset = 0
        self._ended_at: float | None = None

    def collect(self) -> None:
        from pipelines._runtime.slurm.job import read_outcomes, results_file

        outcomes, self._offset = read_outcomes(results_file(self._folder, self.rank), self._offset)
        for outcome in outcomes:
            if outcome.number not in self.left:
                continue
            task, done = self.left.pop(outcome.number)
            if outcome.error is not None:
                log = slurm_commands.log_file(self._folder, self.rank)
                raise CleanmixError(
                    f"{outcome.error}\n{self.name} failed on {task.label}. Its log is {log}"
                )
            done(task, outcome.result)

    def busy(self, status: Status) -> bool:
        """Whether it has more to write. Raises if the tasks that are left will never be done."""
        if not self.left:
            return status.state == "RUNNING"
        if status.state == "PENDING" and _HOPELESS.search(status.reason):
            raise CleanmixError(
                f"{self.name} can never start: {one_line(status.reason)}. "
                "Change --partition, --time, --memory or --account to suit the cluster."
            )
        self._ended_at = (self._ended_at or time.monotonic()) if status.ended else None
        if self._ended_at is None:
            return True
        # A job that was pre-empted, or whose node failed, may be about to be queued again.
        patient = status.state in ("COMPLETED", "PREEMPTED", "NODE_FAIL")
        if not patient or time.monotonic() - self._ended_at > _LAG_SECONDS:
            raise CleanmixError(self._failure(status.state))
        return True

    def _failure(self, state: str) -> str:
        task, _ = next(iter(self.left.values()))
        log = slurm_commands.log_file(self._folder, self.rank)
        ending = "It wrote no log. If it started, check that its node can write to the cache."
        with suppress(FileNotFoundError):
            lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
            ending = "\n  ".join([f"Its log, {log}, ends:", *map(one_line, lines)])
        return (
            f"{self.name} {_ENDINGS.get(state, f'failed ({state})')} before it finished "
            f"{task.label}. {_REMEDIES.get(state, '')}Run again to go on: finished work is kept.\n"
            f"{ending}"
        )


def _follow(jobs: list[_Job], folder: Path) -> None:
    start = answered = time.monotonic()
    told = False
    while jobs:
        time.sleep(min(max((time.monotonic() - start) / 20, 0.2), 10))
        # States first: a job that had ended by then has written all the results that it will.
        found = slurm_commands.statuses(folder)
        for job in jobs:
            job.collect()
        if found is None:
            if time.monotonic() - answered > _SILENT_SECONDS:
                raise CleanmixError("Slurm has not answered for ten minutes. Run again later.")
            continue
        answered = time.monotonic()
        jobs = [job for job in jobs if job.busy(found.get(job.rank, _GONE))]
        if not told and answered - start > 5 and {s.state for s in found.values()} == {"PENDING"}:
            note(f"Waiting in Slurm's queue ({one_line(min(s.reason for s in found.values()))})")
            told = True
