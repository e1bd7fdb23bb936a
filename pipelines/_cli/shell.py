"""What both command lines share: options, printing a result, and turning errors into messages.

An option is named as the argument of the public function that it is passed to. One that the user
leaves out is not passed, so each default stands in one place.
"""

import errno
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from decontam import DecontamError
from decontam._report.text import plain
from pipelines._errors import CleanmixError, CleanmixWarning
from pipelines._runtime.progress import end_bars, showing_progress
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.tasks import spare_pandas, tune_process

T = TypeVar("T")
Options = dict[str, Any]
_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_INTERRUPTED = 128 + signal.SIGINT
_PIPED_WIDTH = 200


class App(click.Group):
    """Every command also gets --json."""

    def __init__(self, help: str) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        super().__init__(help=help, context_settings=settings)
        click.version_option(package_name="cleanmix", message="cleanmix %(version)s")(self)

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        flag("--json as_json", "Print the result as JSON.")(cmd)
        super().add_command(cmd, name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # as they are used, and not by the alphabet

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would leave with 1, which here means an error
            sys.exit(_INTERRUPTED)


def option(names: str, metavar: str, help: str, **more: Any) -> _Decorator:
    """The last of `names` may be the function's name for it, as in "--eval evals"."""
    return click.option(*names.split(), metavar=metavar, help=help, **more)


def flag(names: str, help: str, **more: Any) -> _Decorator:
    return click.option(*names.split(), is_flag=True, help=help, **more)


def number(names: str, help: str, least: int | None = None, **more: Any) -> _Decorator:
    return option(names, "N", help, type=int if least is None else click.IntRange(least), **more)


def repeatable(names: str, metavar: str, help: str, **more: Any) -> _Decorator:
    return option(names, metavar, f"{help} Repeatable.", multiple=True, **more)


def shared(*options: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


path = partial(option, type=Path)

RECIPE = path("--recipe", "FILE", "The recipe. Default: sources.toml.")
MOVED_RECIPE = path("--recipe", "FILE", "Where the recipe is now. Default: where it was.")
OUT = path("--out", "DIR", "The output folder. Default: out.")
CACHE = path("--cache", "DIR", "The cache folder. Default: OUT/cache.")
TRUST_CODE = flag("--trust-code", "Allow the Python code that the recipe names.")
WORKERS = number("--workers", "Processes to use. Default: all cores.", least=1)

_EXECUTORS = click.Choice(["local", "slurm"], case_sensitive=False)
_SLURM_OPTIONS = ("partition", "time", "memory", "account", "qos", "sbatch")
EXECUTOR = shared(
    option("--executor", "local|slurm", "Where the work runs. Default: local.", type=_EXECUTORS),
    option("--partition", "NAME", "Slurm: the partition."),
    option("--time", "H:MM:SS", f"Slurm: time for each job. Default: {Slurm.time}."),
    option("--memory", "SIZE", f"Slurm: memory for each job. Default: {Slurm.memory}."),
    option("--account", "NAME", "Slurm: the account to charge."),
    option("--qos", "NAME", "Slurm: the quality of service."),
    repeatable("--sbatch", "OPTION", "Slurm: any other option, as in --sbatch=--constraint=avx2."),
)


def call(function: Callable[..., T], options: Options) -> T:
    spare_pandas()
    return function(**_given(options))


def answer(function: Callable[..., T], options: Options, **converted: Any) -> T:
    """As `call`, and print the result."""
    as_json = options.pop("as_json")
    show(result := call(function, options | converted), as_json)
    return result


def _given(options: Options) -> Options:
    """click gives None for an option that is left out, or () if it is repeatable."""
    return {name: value for name, value in options.items() if value not in (None, ())}


@contextmanager
def heavy_work(options: Options) -> Iterator[Slurm | None]:
    """Around a command that reads sources, before its modules are loaded.

    Takes those of `EXECUTOR` out of the options, and gives the function's `slurm` for them.
    """
    from pipelines._runtime.workers import head_start

    given, slurm = _given({name: options.pop(name) for name in _SLURM_OPTIONS}), None
    if options.pop("executor") == "slurm":
        slurm = Slurm(options=given.pop("sbatch", ()), **given)
    elif given:
        raise click.UsageError(f"--{next(iter(given))} needs --executor slurm.")
    with nullcontext() if slurm else head_start(options["workers"]):
        yield slurm


def show(result: object, as_json: bool) -> None:
    import msgspec  # here, so that --help does not wait for them
    from rich.console import Console

    end_bars()
    if as_json:
        print(json.dumps(msgspec.to_builtins(result, enc_hook=str), indent=2))
    else:
        fixed = sys.stdout.isatty() or "COLUMNS" in os.environ
        Console(highlight=False, width=None if fixed else _PIPED_WIDTH).print(result, crop=False)


def main(app: App) -> None:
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
        if stop.code == _INTERRUPTED:
            _leave("Stopped. Run the same command again to go on from here.", _INTERRUPTED)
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
