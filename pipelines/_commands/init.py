"""`datatrove init`: copies a template into a folder, all of it or none of it."""

import contextlib
import os
import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions
from rich.text import Text

from decontam._report.text import one_line
from pipelines._errors import CleanmixError, suggest

_TEMPLATES = Path(__file__).parents[1] / "_templates"
_RECIPE = "sources.toml"


@dataclass(frozen=True)
class InitResult:
    """What `init` returns."""

    template: str
    files: tuple[Path, ...]
    next: tuple[str, ...]  # commands to try

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        for heading, lines in (("Wrote", self.files), ("Next", self.next)):
            yield Text(f"{heading}:", style="bold")
            yield from (Text(f"  {one_line(str(line))}", overflow="fold") for line in lines)


def init(template: str = "starter", *, folder: str | Path = ".") -> InitResult:
    """Write `sources.toml`, and what it needs, into `folder`.

    The templates are "starter", "mantis-50m" and "pulvis-v2". If anything is in the way, nothing
    is written.
    """
    folder = Path(folder)
    known = sorted(recipe.parent.name for recipe in _TEMPLATES.glob(f"*/{_RECIPE}"))
    if template not in known:
        raise CleanmixError(f"There is no template {template!r}. {suggest(template, known)}")
    home = _TEMPLATES / template
    found = (path.relative_to(home) for path in sorted(home.rglob("*")) if path.is_file())
    names = [
        each for each in found if each.suffix not in (".pyc", ".lock") and each.parts[0] != "out"
    ]
    copies = {folder / name: (home / name).read_bytes() for name in names}
    if taken := _in_the_way(list(copies)):
        raise CleanmixError(
            f"Nothing was written, because this is in the way: {', '.join(map(str, taken))}. "
            "Move it, or start in an empty folder."
        )
    _write(copies)
    mix = list(tomllib.loads(copies[folder / _RECIPE].decode())["mixes"])[-1]
    commands = [f"datatrove plan {mix}", f"datatrove run {mix}", "decontam report"]
    if folder.resolve() != Path.cwd():
        commands.insert(0, f"cd {shlex.quote(str(folder))}")
    return InitResult(template, tuple(copies), tuple(commands))


def _in_the_way(files: list[Path]) -> list[Path]:
    parents = {parent for path in files for parent in path.parents if not os.path.isdir(parent)}  # noqa: PTH112
    return sorted(filter(os.path.lexists, {*files, *parents}))


def _write(copies: dict[Path, bytes]) -> None:
    with contextlib.ExitStack() as undo:
        try:
            for path, content in copies.items():
                for parent in reversed(path.parents):
                    if not parent.is_dir():
                        parent.mkdir()
                        undo.callback(parent.rmdir)
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(content)
        except OSError as error:
            raise CleanmixError(
                f"Cannot write {path}: {error.strerror}. Nothing was left behind."
            ) from None
        undo.pop_all()
