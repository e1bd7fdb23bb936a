"""Notes which files a user's code reads, so that its results last only as long as those do.

Any worker may find the code reading one more file, so a cache key cannot list them beforehand.
Instead the key has the name of a file of notes, to which each worker adds what it saw before it
stores a result. A command goes on with notes that still hold, or else starts new ones.
"""

import json
import os
import sys
import time
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._runtime.keys import hash_file, key_of
from pipelines._runtime.locks import holding
from shards._disk import write_whole

Read = tuple[str, str]  # a file's name, or a folder's with a slash, and a hash of what it held

WRITTEN = "written"  # in place of the hash
LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# Taken before any user's code can change it.
LIBRARY_PATH = [f"{Path(e).absolute()}/" for e in sys.path if Path(e).name in LIBRARY_FOLDERS]
_INSTALLED = "installed:"


@dataclass(frozen=True)
class Notes:
    file: Path
    home: Path  # the recipe's folder. Names are relative to it, so that a project can move.
    cache: Path

    @classmethod
    def open(cls, digest: str, home: Path, cache: Path) -> "Notes":
        """The newest notes on the code of this digest that still hold, or else new ones."""
        home, cache = home.resolve(), cache.resolve()
        for file in sorted((cache / "reads" / digest).glob("[0-9]*"), reverse=True):
            with suppress(ValueError):  # damaged
                if not first_change((notes := cls(file, home, cache)).load(), home):
                    return notes
        write_whole(file := cache / "reads" / digest / str(time.time_ns()), b"")
        return cls(file, home, cache)

    @property
    def key(self) -> str:
        return self.file.name

    def load(self) -> set[Read]:
        return {(name, held) for name, held in map(json.loads, self.file.read_bytes().splitlines())}

    def add(self, reads: Set[Read]) -> None:
        # A recursive glob also lists the cache and the output folder, which every run changes.
        out = self.cache.parent
        is_out = (out / ".lock").exists() and not self.home.is_relative_to(out)
        named = {
            (name.removeprefix(f"{self.home}/") or "./", held)
            for name, held in reads
            if not (name.endswith("/") and name.startswith(f"{out if is_out else self.cache}/"))
        }
        with holding(self.file), self.file.open("a") as file:
            file.writelines(f"{json.dumps(each)}\n" for each in sorted(named - self.load()))
            file.flush()
            os.fsync(file.fileno())  # no result may outlive its notes


def first_change(reads: Set[Read], home: Path) -> str | None:
    """A file that the code itself writes, such as a log or a download, is no input."""
    inputs = ((name, held) for name, held in sorted(reads) if (name, WRITTEN) not in reads)
    changed = (name for name, held in inputs if contents(name, home) != held)
    return next(changed, "").removeprefix(_INSTALLED) or None


def name_of(path: str) -> str:
    """A library's file is named by its place in `LIBRARY_PATH`, so it is found in any venv."""
    inside = (_INSTALLED + path.removeprefix(e) for e in LIBRARY_PATH if path.startswith(e))
    return next(inside, path)


def contents(name: str, home: Path = Path()) -> str:
    paths = [home / name]
    if name.startswith(_INSTALLED):
        paths = [Path(folder, name.removeprefix(_INSTALLED)) for folder in LIBRARY_PATH]
    with suppress(OSError, CleanmixError):
        for path in filter(os.path.exists, paths):
            if name.endswith("/"):
                names = (each.name for each in path.iterdir())
                return key_of(sorted(n for n in names if not n.startswith((".", "__pycache__"))))
            return hash_file(path) if path.is_file() else "no file"
    return "absent"
