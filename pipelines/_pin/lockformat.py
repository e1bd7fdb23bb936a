"""`sources.lock` on disk: sorted TOML, with a table for each recipe in the folder.

It names commits and never a source's files, so its size does not depend on the data's.
"""

import fcntl
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pipelines._errors import CleanmixError
from pipelines._pin.records import is_commit
from pipelines._recipe.load import MAX_RECIPE_BYTES

FORMAT = 1
LOCK_FILE = "sources.lock"
_HEADING = "# Written by `datatrove lock`. Commit it beside the recipe, and do not edit it.\n"


class Pin(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str  # the recipe's table: "sources.web", "evals.piqa", "tokenizer", "decontam.similar"
    repo: str
    revision: str
    commit: str
    config: str | None = None
    split: str | None = None
    files: tuple[str, ...] = ()  # the globs that `config` and `split` came to

    def __post_init__(self) -> None:
        if not is_commit(self.commit):
            raise ValueError(f"{self.commit!r} is not a commit")
        if is_commit(self.revision) and self.commit != self.revision:
            raise ValueError("the commit is not the one that the revision spells out")
        if bool(self.split) != bool(self.files):
            raise ValueError("`split` and `files` go together")


class Locked(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """All that one recipe leaves open."""

    algorithm: Annotated[int, msgspec.Meta(ge=1)]
    pins: tuple[Pin, ...] = ()
    presets: dict[str, dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for name, preset in self.presets.items():
            if "repo" not in preset:
                raise ValueError(f"the preset {name} has no `repo`")


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    format: Annotated[int, msgspec.Meta(ge=1)]
    recipes: dict[str, Locked]


def read_lock(path: Path) -> dict[str, Locked]:
    """By the file name of each recipe. Empty if there is no lock."""
    remedy = "Restore it from version control, or delete it to pin everything anew."
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise CleanmixError(f"{path} is over {MAX_RECIPE_BYTES >> 20} MiB. {remedy}")
        text = path.read_text(encoding="utf-8-sig")
        if "\n<<<<<<< " in f"\n{text}":
            raise CleanmixError(f"{path} has a merge conflict. Keep one side of it.")
        tables = tomllib.loads(text)
        if isinstance(tables.get("format"), int) and tables["format"] > FORMAT:
            raise CleanmixError(
                f"{path} has format {tables['format']}, and this cleanmix reads up to {FORMAT}. "
                "Upgrade cleanmix."
            )
        return msgspec.convert(tables, _Lock).recipes
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise CleanmixError(f"{path} is damaged: {error}. {remedy}") from None


def write_lock(path: Path, recipes: dict[str, Locked]) -> None:
    import tomli_w

    from decontam._report.files import write_whole

    tables = msgspec.to_builtins(_Lock(FORMAT, dict(sorted(recipes.items()))))
    try:
        write_whole(path.resolve(), (_HEADING + tomli_w.dumps(tables)).encode())
    except OSError as error:
        raise CleanmixError(f"Cannot write {path}: {error.strerror}.") from None


def is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a folder with no write bits is meant to stay as it is."""
    return bool(folder.stat().st_mode & 0o222) and os.access(folder, os.W_OK)


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Keep two recipes that are locked at once from writing over each other's table."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
