"""The options that choose where the work runs."""

from enum import StrEnum
from typing import Annotated

from typer import BadParameter, Option

from pipelines._workers.slurm_options import Slurm


class Executor(StrEnum):
    local = "local"
    slurm = "slurm"


ExecutorOption = Annotated[Executor, Option(case_sensitive=False, help="Where the work runs.")]
PartitionOption = Annotated[str | None, Option(help="Slurm: the partition.")]
TimeOption = Annotated[
    str | None, Option(help="Slurm: time for each job.", show_default=Slurm.time)
]
MemoryOption = Annotated[
    str | None, Option(help="Slurm: memory for each job.", show_default=Slurm.memory)
]
AccountOption = Annotated[str | None, Option(help="Slurm: the account to charge.")]
QosOption = Annotated[str | None, Option(help="Slurm: the quality of service.")]
SbatchOption = Annotated[
    list[str] | None,
    Option(help="Slurm: any other option, as in --sbatch=--constraint=avx2. Repeatable."),
]


def slurm_of(executor: Executor, sbatch: list[str] | None, **options: str | None) -> Slurm | None:
    given = {name: value for name, value in options.items() if value is not None}
    if executor is Executor.slurm:
        return Slurm(**given, options=tuple(sbatch or ()))
    if given or sbatch:
        raise BadParameter(f"--{next(iter(given), 'sbatch')} needs --executor slurm.")
    return None
