"""What both command lines share: options, printing a result, and turning errors into messages."""

import errno
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer
from typer import BadParameter, Option

from decontam import DecontamError
from decontam._report.text import plain
from pipelines._errors import CleanmixError, CleanmixWarning
from pipelines._runtime.progress import end_bars, showing_progress
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.tasks import spare_pandas, tune_process

RecipeOption = Annotated[Path, Option("--recipe", help="The recipe file.")]
MovedRecipeOption = Annotated[
    Path | None, Option("--recipe", help="Where the recipe is now.", show_default="where it was")
]
OutOption = Annotated[Path, Option("--out", help="The output folder.")]
CacheOption = Annotated[
    Path | None, Option("--cache", help="The cache folder.", show_default="OUT/cache")
]
WorkersOption = Annotated[
    int | None, Option("--workers", min=1, help="Processes to use.", show_default="all cores")
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
TrustOption = Annotated[
    bool, Option("--trust-code", help="Allow the Python code that the recipe names.")
]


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

T = TypeVar("T")

_SLURM_OPTIONS = ("executor", "partition", "time", "memory", "account", "qos", "sbatch")
_NOT_ARGUMENTS = ("as_json", "fail_on_overlap", "names")
_PIPED_WIDTH = 200


def new_app(help: str) -> typer.Typer:
    app = typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def _options(
        version: Annotated[
            bool, Option("--version", callback=_print_version, help="Show the version.")
        ] = False,
    ) -> None:
        pass

    return app


def call(function: Callable[..., T], options: dict[str, Any], **converted: Any) -> T:
    """Call a public function with a command's options, which are named as its arguments are."""
    given = {name: value for name, value in options.items() if name not in _NOT_ARGUMENTS}
    if "executor" in given:
        given["slurm"] = _slurm_of(**{name: given.pop(name, None) for name in _SLURM_OPTIONS})
    spare_pandas()
    return function(**given | converted)


def answer(function: Callable[..., T], options: dict[str, Any], **converted: Any) -> T:
    """As `call`, and print the result."""
    show(result := call(function, options, **converted), options["as_json"])
    return result


@contextmanager
def heavy_work(workers: int | None, executor: Executor) -> Iterator[None]:
    """Around a command that reads sources, before its modules are loaded."""
    from pipelines._runtime.workers import head_start

    with head_start(workers) if executor is Executor.local else nullcontext():
        yield


def _slurm_of(executor: Executor, sbatch: list[str] | None, **options: str | None) -> Slurm | None:
    given = {name: value for name, value in options.items() if value is not None}
    if executor is Executor.slurm:
        return Slurm(**given, options=tuple(sbatch or ()))
    if given or sbatch:
        raise BadParameter(f"--{next(iter(given), 'sbatch')} needs --executor slurm.")
    return None


def show(result: object, as_json: bool) -> None:
    import msgspec  # here, so that --help does not wait for them
    from rich.console import Console

    end_bars()
    if as_json:
        print(json.dumps(msgspec.to_builtins(result, enc_hook=str), indent=2))
    else:
        fixed = sys.stdout.isatty() or "COLUMNS" in os.environ
        Console(highlight=False, width=None if fixed else _PIPED_WIDTH).print(result, crop=False)


def main(app: typer.Typer) -> None:
    # numpy would otherwise start a thread for each core, in every process, and use none of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    tune_process()
    # Threads that hash files and hand out tasks need the interpreter often, and only for a moment.
    sys.setswitchinterval(0.0005)
    warnings.showwarning = _print_warning
    try:
        with showing_progress():
            app()
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            _leave("Stopped. Run the same command again to go on from here.", 128 + signal.SIGINT)
        raise
    except ValueError as error:
        from shards import ShardError  # loads numpy, which --help should not wait for

        if not isinstance(error, CleanmixError | DecontamError | ShardError):
            raise
        _leave(f"error: {error}")
    except MemoryError:
        _leave("error: out of memory. Use fewer --workers, or a larger machine.")
    except OSError as error:
        _leave(f"error: {_explain(error)}")


def _explain(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{place}{os.strerror(error.errno)}. Free some space on the disk, or choose another "
            "--out or --cache, then run again: finished work is kept."
        )
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"{place}a file stands where a folder is needed. Choose another path."
    return f"{place}{error.strerror or error}"


def _leave(message: str, status: int = 1) -> NoReturn:
    print(plain(message), file=sys.stderr)
    sys.exit(status)


def _print_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    kind = "warning" if issubclass(category, CleanmixWarning) else category.__name__
    with suppress(OSError):
        print(f"{kind}: {plain(str(message))}", file=sys.stderr)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cleanmix {version('cleanmix')}")
        raise typer.Exit
