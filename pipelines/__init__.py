"""From one recipe to pinned, decontaminated, exactly mixed token shards.

Each command of `datatrove` and `decontam` is a function here, with the same name and options.
"""

import importlib
from typing import TYPE_CHECKING

from pipelines._errors import CleanmixError, CleanmixWarning

if TYPE_CHECKING:
    from pipelines._commands.clean import clean
    from pipelines._commands.export import export
    from pipelines._commands.init import init
    from pipelines._commands.inspect import inspect
    from pipelines._commands.lock import lock
    from pipelines._commands.plan import plan
    from pipelines._commands.publish import publish
    from pipelines._commands.report import report
    from pipelines._commands.run import run
    from pipelines._commands.scan import scan
    from pipelines._commands.show import show
    from pipelines._commands.verify import verify
    from pipelines._filter import DecontamFilter
    from pipelines._protocols import Generator, Tokenizer
    from pipelines._runtime.slurm import Slurm

__all__ = [
    "CleanmixError",
    "CleanmixWarning",
    "DecontamFilter",
    "Generator",
    "Slurm",
    "Tokenizer",
    "clean",
    "export",
    "init",
    "inspect",
    "lock",
    "plan",
    "publish",
    "report",
    "run",
    "scan",
    "show",
    "verify",
]

# Each name is imported when first used, so that a command pays only for what it runs.
_MODULES = {
    "DecontamFilter": "_filter",
    "Generator": "_protocols",
    "Slurm": "_runtime.slurm",
    "Tokenizer": "_protocols",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
        module = _MODULES.get(name, f"_commands.{name}")
        return getattr(importlib.import_module(f"pipelines.{module}"), name)


def __dir__() -> list[str]:
    return list(__all__)
