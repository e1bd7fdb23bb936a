"""A task as a datatrove step, and the executor that runs one rank of a local launch.

Costs about a millisecond for each task.
"""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any

from datatrove.executor.local import LocalPipelineExecutor
from datatrove.io import DataFolder, get_datafolder
from datatrove.pipeline.base import PipelineStep
from datatrove.utils.logging import logger

from pipelines._runtime.tasks import Task
from pipelines._runtime.worker import Rank

# datatrove makes three log handlers for each task, and each one asks again where Python's
# libraries are. That would be a twentieth of the time that a unit takes.
with suppress(ImportError, AttributeError):
    from loguru._better_exceptions import ExceptionFormatter

    ExceptionFormatter._get_lib_dirs = staticmethod(  # type: ignore[method-assign]
        functools.cache(ExceptionFormatter._get_lib_dirs)
    )


class TaskStep(PipelineStep):  # type: ignore[misc]
    """Takes and yields no documents: a task keeps its text in Arrow buffers."""

    type = "cleanmix"

    def __init__(self, task: Task) -> None:
        self.name = task.label
        super().__init__()
        self.task = task
        self.result: Any = None

    def run(self, data: None, rank: int = 0, world_size: int = 1) -> None:
        self.result = self.task.run()


class LocalRank(LocalPipelineExecutor):  # type: ignore[misc]
    """datatrove's local executor without its pool, for the process that was given this rank."""

    def __init__(self, rank: Rank) -> None:
        super().__init__(
            [TaskStep(rank.task)],
            tasks=rank.tasks,
            local_tasks=1,
            local_rank_offset=rank.number,
            logging_dir=data_folder(rank.folder),
            skip_completed=False,
        )

    def run(self) -> Any:
        logger.disable("datatrove")
        try:
            self._run_for_rank(self.local_rank_offset)
        finally:
            logger.enable("datatrove")
        return self.pipeline[0].result


def data_folder(folder: Path) -> Any:
    """Given as text, a path that holds `::` or `[` would be read as an address or a pattern."""
    return DataFolder(str(folder), fs=get_datafolder("/").fs)
