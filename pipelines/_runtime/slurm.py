"""Workers on Slurm. Everything submitted before a `wait` goes out as one job array.

A job pays for the queue and for Python's start, so each takes many tasks. It appends a line to its
results file as each task ends, and those lines alone say what is finished. The run reads them and
asks Slurm once in a while: often at first, then every ten seconds.

datatrove's executor runs inside each job (`slurm_job`), but does not submit them: it would write
options and paths into a shell script unquoted, and importing it removes the caller's loguru sinks.
Here, users' text reaches sbatch as arguments, never through a shell.
"""

import fcntl
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from decontam._report.text import one_line, plain
from pipelines._errors import CleanmixError, warn
from pipelines._runtime.progress import note
from pipelines._runtime.tasks import ONE_THREAD, Done, T, Task, new_launch_folder

_NAMES = (r"\w[\w.,:+@/-]*", "a name made of letters, digits and _ . , : + @ / -")
_FORMS = {
    "partition": _NAMES,
    "account": _NAMES,
    "qos": _NAMES,
    "time": (r"(\d+-)?\d+(:\d+){0,2}", "minutes, HH:MM:SS or D-HH:MM:SS, such as 2:00:00"),
    "memory": (r"(?i)[1-9]\d*[MGT]B?", "a whole number with a unit, such as 4G or 1500M"),
}
# These decide which job runs which tasks, where its log goes, and that sbatch returns at once.
_OURS = {
    *("array", "clusters", "error", "export", "job-name", "nodes"),
    *("ntasks", "output", "test-only", "wait", "wrap"),
}

_DEFAULT_JOBS = 64
_MOST_JOBS = 1000  # Slurm's default limit on an array
_SILENT_SECONDS = 600  # long enough for Slurm's controller to restart
_LAG_SECONDS = 90  # a shared file system may show the last results this late
_LOG_LINES = 8
# The reasons for which Slurm keeps a job in the queue and never starts it.
_HOPELESS = re.compile(
    r"Partition(Time|Node)Limit|PartitionConfig|PerJob|PerNode|QOSMin|MaxMemPerLimit"
    r"|BadConstraints|NeverSatisfied|launch.failed|NotAllowed"
)
# From 23.11 on, Slurm also gives the reason InvalidAccount to jobs that it later starts.
_DOUBTFUL = re.compile("Invalid")
_DOUBT_SECONDS = 300
_ENDINGS = {
    "CANCELLED": "was cancelled",
    "TIMEOUT": "ran out of time",
    "OUT_OF_MEMORY": "ran out of memory",
    "COMPLETED": "ended without a result",
}
_REMEDIES = {"TIMEOUT": "Raise --time or --workers. ", "OUT_OF_MEMORY": "Raise --memory. "}
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "SPECIAL_EXIT", "TIMEOUT"),
}
_CLAIM = "jobs.lock"
_CANCEL_SECONDS = 45  # Slurm gives a job 30 seconds between SIGTERM and SIGKILL


@dataclass(frozen=True, kw_only=True)
class Slurm:
    """Run on a Slurm cluster. `time` and `memory` are for each job, which uses one core.

    `options` are further arguments for sbatch, such as `("--constraint=avx2",)`.
    """

    partition: str | None = None
    time: str = "1:00:00"
    memory: str = "4G"
    account: str | None = None
    qos: str | None = None
    options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Checked at once, because sbatch is called only after the downloads.
        for name, (pattern, form) in _FORMS.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, str(value), re.ASCII):
                raise CleanmixError(f"Slurm's {name} is {value!r}. It must be {form}.")
        for option in [self.options] if isinstance(self.options, str) else self.options:
            match = re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", option)
            if isinstance(self.options, str) or not match or not option.isprintable():
                raise CleanmixError(
                    f"The sbatch option {option!r} cannot be used. "
                    "Give a list of options, each written as --name or --name=value."
                )
            if match[1] in _OURS:
                raise CleanmixError(f"cleanmix sets sbatch's --{match[1]} itself. Leave it out.")
        if (other := _memory_option(self)) and self.memory != Slurm.memory:
            raise CleanmixError(f"Slurm takes either --memory or {other}. Leave one of them out.")


def _memory_option(options: Slurm) -> str | None:
    """--mem-per-cpu or --mem-per-gpu, either of which sbatch refuses beside --mem."""
    return next((each for each in options.options if each.startswith("--mem-per-")), None)


class SlurmWorkers:
    is_cluster = True

    def __init__(self, count: int | None, logs: Path, options: Slurm) -> None:
        self.count = min(count or _DEFAULT_JOBS, _MOST_JOBS)
        self._logs = logs
        self._options = options
        self._checked = False
        self._waiting: list[tuple[Task, Done]] = []

    def start(self) -> None:
        if not self._checked:
            _sbatch(self._options, "--test-only", "--wrap=true")  # would Slurm take such a job?
        self._checked = True

    def submit(self, tasks: Sequence[T], done: Callable[[T, Any], None]) -> None:
        self._waiting += [(task, done) for task in tasks]

    def wait(self) -> None:
        while self._waiting:
            self.start()
            work, self._waiting = self._waiting, []
            jobs = min(self.count, len(work))
            edges = [len(work) * rank // jobs for rank in range(jobs + 1)]
            self._launch([work[edges[rank] : edges[rank + 1]] for rank in range(jobs)])

    def close(self) -> None:
        self._waiting = []

    def _launch(self, shares: list[list[tuple[Task, Done]]]) -> None:
        folder = new_launch_folder(self._logs)
        with _claim(folder):
            try:
                script = _write_launch(folder, [[task for task, _ in share] for share in shares])
                array = _submit(script, len(shares), self._options)
                note(f"Slurm job {array}: {sum(map(len, shares)):,} tasks")
                jobs = [_Job(array, folder, *each) for each in enumerate(shares)]
                _follow(jobs, folder)
            except BaseException:
                _cancel(folder)
                raise
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class _JobState:
    name: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.name in _ENDED


# Slurm forgets a job some minutes after its end.
_FORGOTTEN = _JobState("COMPLETED", "")


class _Job:
    """One job of the array, and those of its tasks that have no result yet."""

    def __init__(self, array: str, folder: Path, rank: int, share: list[tuple[Task, Done]]) -> None:
        self.name = f"Slurm job {array}_{rank}"
        self.rank = rank
        self.left = dict(enumerate(share))
        self._folder = folder
        self._offset = 0
        self._ended_at: float | None = None
        self._doubted_at: float | None = None

    def collect(self) -> None:
        outcomes, self._offset = read_outcomes(results_file(self._folder, self.rank), self._offset)
        for outcome in outcomes:
            if outcome.number not in self.left:
                continue
            task, done = self.left.pop(outcome.number)
            if outcome.error is not None:
                log = _log_file(self._folder, self.rank)
                raise CleanmixError(
                    f"{outcome.error}\n{self.name} failed on {task.label}. Its log is {log}"
                )
            done(task, outcome.result)

    def busy(self, state: _JobState) -> bool:
        """Whether it has more to write. Raises if the tasks that are left will never be done."""
        if not self.left:
            return state.name == "RUNNING"
        if self._is_stuck(state):
            raise CleanmixError(
                f"{self.name} can never start: {one_line(state.reason)}. "
                "Change --partition, --time, --memory, --account, --qos or --sbatch to suit the "
                "cluster."
            )
        self._ended_at = (self._ended_at or time.monotonic()) if state.ended else None
        if self._ended_at is None:
            return True
        # A job that was pre-empted, or whose node failed, may be about to be queued again.
        may_return = state.name in ("COMPLETED", "PREEMPTED", "NODE_FAIL")
        if not may_return or time.monotonic() - self._ended_at > _LAG_SECONDS:
            raise CleanmixError(self._failure(state.name))
        return True

    def _is_stuck(self, state: _JobState) -> bool:
        reason, now = state.reason if state.name == "PENDING" else "", time.monotonic()
        self._doubted_at = (self._doubted_at or now) if _DOUBTFUL.search(reason) else None
        if self._doubted_at is None or now - self._doubted_at < _DOUBT_SECONDS:
            return bool(_HOPELESS.search(reason))
        self._doubted_at = now  # so that Slurm is not asked at every look
        return reason != "InvalidAccount" or _checks_accounts()

    def _failure(self, state: str) -> str:
        task, _ = next(iter(self.left.values()))
        log = _log_file(self._folder, self.rank)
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
        found = _job_states(folder)
        for job in jobs:
            job.collect()
        if found is None:
            if time.monotonic() - answered > _SILENT_SECONDS:
                raise CleanmixError("Slurm has not answered for ten minutes. Run again later.")
            continue
        answered = time.monotonic()
        jobs = [job for job in jobs if job.busy(found.get(job.rank, _FORGOTTEN))]
        if not told and answered - start > 5 and {s.name for s in found.values()} == {"PENDING"}:
            note(f"Waiting in Slurm's queue ({one_line(min(s.reason for s in found.values()))})")
            told = True


# The files of a launch.


def tasks_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.tasks"


def _log_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.log"


def results_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.results"


@dataclass(frozen=True)
class Outcome:
    number: int  # of the task, within its job
    result: Any = None
    error: str | None = None


def read_outcomes(path: Path, offset: int = 0) -> tuple[list[Outcome], int]:
    """The whole lines from `offset` on, and where they end. A line cut by a kill is passed over."""
    with path.open("rb") as file:
        file.seek(offset)
        *lines, rest = file.read().split(b"\n")
        end = file.tell() - len(rest)
    outcomes = []
    for line in lines:
        with suppress(ValueError, zlib.error):
            outcomes.append(pickle.loads(zlib.decompress(bytes.fromhex(line.decode()))))
    return outcomes, end


def append_outcome(path: Path, outcome: Outcome) -> None:
    # Closing is what shows the line to other machines on NFS. zlib is here for its checksum.
    with path.open("a") as file:
        file.write(f"\n{zlib.compress(pickle.dumps(outcome)).hex()}\n")


def _write_launch(folder: Path, shares: Sequence[Sequence[Task]]) -> Path:
    """Write each job's tasks, and return the script that every job runs."""
    for rank, share in enumerate(shares):
        tasks_file(folder, rank).write_bytes(pickle.dumps(share))
        # Made here, because NFS would remember for a minute that it had not been found.
        results_file(folder, rank).touch()
    # datatrove's executor reads this file and RUN_OFFSET to tell its rank.
    (folder / "ranks_to_run.json").write_text(str(list(range(len(shares)))))
    path = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
    settings = {**ONE_THREAD, "RUN_OFFSET": "0", "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    command = ["env", *(f"{name}={value}" for name, value in settings.items()), sys.executable]
    command += ["-P", "-m", "pipelines._runtime.slurm_job", str(folder), str(len(shares))]
    script = folder / "launch_script.slurm"
    script.write_bytes(os.fsencode(f"#!/bin/bash\nexec {shlex.join(command)}\n"))
    return script


# Slurm's commands.


def _job_name(folder: Path) -> str:
    """Jobs are found by a name of their own: it is known before sbatch answers, and not reused."""
    return f"cleanmix-{folder.name}"


def _submit(script: Path, jobs: int, options: Slurm) -> str:
    folder = script.parent
    if "\\" in str(folder):
        raise CleanmixError(f"Slurm cannot log to {folder}. Choose a --cache without a backslash.")
    answer = _sbatch(
        options,
        f"--array=0-{jobs - 1}",
        f"--job-name={_job_name(folder)}",
        f"--output={str(folder).replace('%', '%%')}/%a.log",
        "--open-mode=append",
        "--parsable",
        str(script),
    )
    return answer.strip().rpartition("\n")[2].partition(";")[0]


def _sbatch(options: Slurm, *arguments: str) -> str:
    if shutil.which("sbatch") is None:
        raise CleanmixError("sbatch was not found. Run this on a cluster, or use --executor local.")
    named = {
        "partition": options.partition,
        "account": options.account,
        "qos": options.qos,
        "time": options.time,
        "mem": None if _memory_option(options) else options.memory,
    }
    asked = [f"--{name}={value}" for name, value in named.items() if value is not None]
    fixed = ["--nodes=1", "--ntasks=1", "--export=ALL"]
    done = _call("sbatch", *fixed, *asked, *options.options, *arguments)
    if done.returncode:
        raise CleanmixError(
            f"Slurm refused the job ({' '.join([*asked, *options.options])}). "
            f"Change these options to suit the cluster.\n{plain(done.stderr.strip())}"
        )
    return done.stdout


def _job_states(folder: Path) -> dict[int, _JobState] | None:
    """The jobs that Slurm still knows of, by rank. None if it does not answer."""
    options = ("--noheader", "--array", "--all", "--states=all", "--format=%K|%T|%r")
    done = _call("squeue", f"--name={_job_name(folder)}", *options)
    if done.returncode:
        return None
    rows = (line.split("|", 2) for line in done.stdout.splitlines())
    return {int(row[0]): _JobState(*row[1:]) for row in rows if row[0].isdigit()}


def _checks_accounts() -> bool:
    """If it does not, no account is invalid, however long a busy queue keeps that reason."""
    settings = _call("scontrol", "show", "config").stdout
    return not re.search(r"^AccountingStorageEnforce *= *none$", settings, re.MULTILINE)


def _claim(folder: Path) -> BinaryIO:
    """While this file is open, the launch's jobs have a run that waits for them."""
    file = (folder / "claim.tmp").open("wb")
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(file, fcntl.LOCK_EX)
    (folder / "claim.tmp").rename(folder / _CLAIM)
    return file


def _cancel(folder: Path) -> None:
    """Returns when the jobs have ended, so that none writes after the run has stopped."""
    name = _job_name(folder)
    end = time.monotonic() + _CANCEL_SECONDS
    _call("scancel", f"--name={name}")
    while (found := _job_states(folder)) is not None and time.monotonic() < end:
        if all(state.ended for state in found.values()):
            (folder / _CLAIM).unlink(missing_ok=True)
            return
        time.sleep(0.2)
    warn(f"Slurm has not confirmed the end of this run's jobs. End them: scancel --name={name}")


def cancel_abandoned(logs: Path) -> None:
    """Cancel the jobs of a run that got SIGKILL, before they meet this run's."""
    for path in logs.glob(f"*/{_CLAIM}"):
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _cancel(path.parent)


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's default filters would hide our jobs from these two.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(
        command, env=kept, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
