"""The program of one Slurm job: a rank of datatrove's executor that runs its share of the tasks.

Its arguments are the launch's folder and the number of jobs. A job that Slurm starts again skips
the tasks that already have a result.
"""

import pickle
import sys
from pathlib import Path

from datatrove.executor.slurm import SlurmPipelineExecutor
from datatrove.io import DataFolder, get_datafolder
from datatrove.pipeline.base import PipelineStep

from pipelines._runtime.slurm import (
    Outcome,
    append_outcome,
    read_outcomes,
    results_file,
    tasks_file,
)
from pipelines._runtime.tasks import Task, claiming_process


class ShareStep(PipelineStep):  # type: ignore[misc]
    type = "cleanmix"
    name = "tasks"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder

    def run(self, data: None, rank: int = 0, world_size: int = 1) -> None:
        tasks: list[Task] = pickle.loads(tasks_file(self.folder, rank).read_bytes())
        results = results_file(self.folder, rank)
        finished = {each.number for each in read_outcomes(results)[0] if each.error is None}
        for number, task in enumerate(tasks):
            if number in finished:
                continue
            print(f"Working on {task.label}")
            try:
                append_outcome(results, Outcome(number, task.run()))
            except Exception as error:
                known = isinstance(error, ValueError | OSError)
                append_outcome(results, Outcome(number, error=str(error) if known else repr(error)))
                raise


@claiming_process()
def main(folder: Path, jobs: int) -> None:
    # Given as text, a path that holds `::` or `[` would be read as an address or a pattern.
    logs = DataFolder(str(folder), fs=get_datafolder("/").fs)
    # The time and the partition are required, but only used to submit jobs.
    SlurmPipelineExecutor(
        [ShareStep(folder)], jobs, time="", partition="", logging_dir=logs, skip_completed=False
    ).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
