"""One launch on Slurm: an array of jobs, each a datatrove rank that runs its share of the tasks.

A job appends a line to its results file as each task ends. Those lines are the progress, and
they alone say what is finished: a job that Slurm starts again skips the tasks that have one.
"""

import json
import os
import pickle
import shlex
import sys
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datatrove.executor.slurm import SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep

from pipelines._runtime.slurm import Slurm, commands as slurm_commands
from pipelines._runtime.step import data_folder
from pipelines._runtime.tasks import ONE_THREAD, Task


@dataclass(frozen=True)
class Outcome:
    number: int  # of the task, within its job
    result: Any = None
    error: str | None = None


def results_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.results"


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


def _append(path: Path, outcome: Outcome) -> None:
    # Closing is what shows the line to other machines on NFS. zlib is here for its checksum.
    with path.open("a") as file:
        file.write(f"\n{zlib.compress(pickle.dumps(outcome)).hex()}\n")


class ShareStep(PipelineStep):  # type: ignore[misc]
    type = "cleanmix"
    name = "tasks"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def run(self, data: None, rank: int = 0, world_size: int = 1) -> None:
        tasks: list[Task] = pickle.loads((self.folder / f"{rank}.tasks").read_bytes())
        results = results_file(self.folder, rank)
        finished = {each.number for each in read_outcomes(results)[0] if each.error is None}
        for number, task in enumerate(tasks):
            if number in finished:
                continue
            print(f"Working on {task.label}")
            try:
                _append(results, Outcome(number, task.run()))
            except Exception as error:
                known = isinstance(error, ValueError | OSError)
                _append(results, Outcome(number, error=str(error) if known else repr(error)))
                raise


class SlurmLaunch(SlurmPipelineExecutor):  # type: ignore[misc]
    """Inside a job this is datatrove's executor unchanged. Only the call to sbatch is ours.

    datatrove writes options and paths into a shell script unquoted, and leaves sbatch's reason
    for a refusal on the terminal.
    """

    def __init__(self, shares: Sequence[Sequence[Task]], folder: Path, options: Slurm) -> None:
        super().__init__(
            [ShareStep(folder)],
            tasks=len(shares),
            time=options.time,
            partition=options.partition,
            job_name=slurm_commands.job_name(folder),
            logging_dir=data_folder(folder),
            skip_completed=False,
        )
        self.folder = folder
        self.options = options
        for rank, share in enumerate(shares):
            (folder / f"{rank}.tasks").write_bytes(pickle.dumps(share))
            # Made here, because NFS would remember for a minute that it had not been found.
            results_file(folder, rank).touch()

    def launch_job(self) -> None:
        pickled, script = self.folder / "executor.pik", self.folder / "launch_script.slurm"
        pickled.write_bytes(pickle.dumps(self))
        (self.folder / "ranks_to_run.json").write_text(json.dumps(list(range(self.tasks))))
        start = [sys.executable, "-P", "-m", "datatrove.tools.launch_pickled_pipeline"]
        path = os.pathsep.join(str(Path(each).resolve()) for each in sys.path)
        settings = {**ONE_THREAD, "RUN_OFFSET": "0", "PYTHONPATH": path}
        command = shlex.join(["env", *(f"{k}={v}" for k, v in settings.items()), *start])
        line = f"exec {command} /dev/stdin < {shlex.quote(str(pickled))}"
        script.write_bytes(os.fsencode(self.get_launch_file_contents({}, line)))
        self.job_id = slurm_commands.submit(script, self.tasks, self.options)
