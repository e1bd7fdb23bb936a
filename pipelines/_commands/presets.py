"""`decontam presets`: the eval sets that need only a name."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from pipelines._commands.terminal import cell, new_table
from pipelines._recipe.presets import PRESETS


@dataclass(frozen=True)
class PresetsResult:
    """What `presets` returns: for each name, the keys of its `[evals.NAME]` table."""

    presets: dict[str, dict[str, Any]]

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        table = new_table("preset", "repository and files", "question", texts=(0, 1, 2))
        for name, keys in self.presets.items():
            files = [keys["files"]] if isinstance(keys["files"], str) else keys["files"]
            place = Text.assemble(keys["repo"], (f"\n{', '.join(files)}", "dim"))
            table.add_row(name, place, cell(keys["question"]))
        yield table
        yield Text("Use one as --eval NAME, or as [evals.NAME] in a recipe. --json has every key.")


def presets() -> PresetsResult:
    """List the built-in eval sets. Reads no recipe, and asks the Hub nothing."""
    return PresetsResult(copy.deepcopy(PRESETS))
