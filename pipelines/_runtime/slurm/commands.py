"""sbatch, squeue and scancel. Users' text reaches them as arguments, never through a shell."""

import fcntl
import os
import shutil
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from decontam._for_pipelines import plain
from pipelines._errors import CleanmixError, warn
from pipelines._runtime.slurm import Slurm

_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "SPECIAL_EXIT", "TIMEOUT"),
}
_CLAIM = "jobs.lock"
_CANCEL_SECONDS = 45  # Slurm gives a job 30 seconds between SIGTERM and SIGKILL


@dataclass(frozen=True)
class Status:
    state: str
    reason: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def job_name(folder: Path) -> str:
    """Jobs are found by a name of their own: it is known before sbatch answers, and not reused."""
    return f"cleanmix-{folder.name}"


def log_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.log"


def check(options: Slurm) -> None:
    """Ask whether Slurm would take such a job."""
    _sbatch(options, "--test-only", "--wrap=true")


def submit(script: Path, jobs: int, options: Slurm) -> str:
    folder = script.parent
    if "\\" in str(folder):
        raise CleanmixError(f"Slurm cannot log to {folder}. Choose a --cache without a backslash.")
    answer = _sbatch(
        options,
        f"--array=0-{jobs - 1}",
        f"--job-name={job_name(folder)}",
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
        "mem": options.memory,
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


def statuses(folder: Path) -> dict[int, Status] | None:
    """By rank; Slurm forgets a job some minutes after its end. None if it does not answer."""
    options = ("--noheader", "--array", "--all", "--states=all", "--format=%K|%T|%r")
    done = _call("squeue", f"--name={job_name(folder)}", *options)
    if done.returncode:
        return None
    rows = (line.split("|", 2) for line in done.stdout.splitlines())
    return {int(row[0]): Status(*row[1:]) for row in rows if row[0].isdigit()}


def claim(folder: Path) -> BinaryIO:
    """While this file is open, the launch's jobs have a run that waits for them."""
    file = (folder / "claim.tmp").open("wb")
    with suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(file, fcntl.LOCK_EX)
    (folder / "claim.tmp").rename(folder / _CLAIM)
    return file


def cancel(folder: Path) -> None:
    """Returns when the jobs have ended, so that none writes after the run has stopped."""
    name = job_name(folder)
    end = time.monotonic() + _CANCEL_SECONDS
    _call("scancel", f"--name={name}")
    while (found := statuses(folder)) is not None and time.monotonic() < end:
        if all(status.ended for status in found.values()):
            (folder / _CLAIM).unlink(missing_ok=True)
            return
        time.sleep(0.2)
    warn(f"Slurm has not confirmed the end of this run's jobs. End them: scancel --name={name}")


def cancel_abandoned(logs: Path) -> None:
    """Cancel the jobs of a run that got SIGKILL, before they meet this run's."""
    for path in logs.glob(f"*/{_CLAIM}"):
        with suppress(OSError), path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            cancel(path.parent)


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    # A user's default filters would hide our jobs from these two.
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    return subprocess.run(
        command, env=kept, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
