"""`datatrove init`: copies a template into a folder, all of it or none of it."""

import shlex
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from decontam._report.text import one_line
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._folders import require_new
from shards._disk import whole_folder, write_whole

_TEMPLATES = Path(__file__).parents[1] / "_templates"
_RECIPE = "sources.toml"


@dataclass(frozen=True)
class InitResult:
    """What `init` returns."""

    template: str
    files: tuple[Path, ...]
    next: tuple[str, ...]  # commands to try

    def __rich_console__(self, *_: object) -> Iterator[Text]:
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
        raise CleanmixError(f"There is no template {template!r}. {did_you_mean(template, known)}")
    home = _TEMPLATES / template
    found = (path.relative_to(home) for path in sorted(home.rglob("*")) if path.is_file())
    names = [
        each for each in found if each.suffix not in (".pyc", ".lock") and each.parts[0] != "out"
    ]
    files = tuple(folder / name for name in names)
    with whole_folder(folder, last=_RECIPE) as staging:
        require_new(files, "start in an empty folder")
        for name in names:
            write_whole(staging / name, (home / name).read_bytes())
    mix = list(tomllib.loads((home / _RECIPE).read_text("utf-8"))["mixes"])[-1]
    commands = [f"datatrove plan {mix}", f"datatrove run {mix}", "decontam report"]
    if folder.resolve() != Path.cwd():
        commands.insert(0, f"cd {shlex.quote(str(folder))}")
    return InitResult(template, files, tuple(commands))
