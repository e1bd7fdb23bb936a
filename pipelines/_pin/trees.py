"""A local folder and a Hub repository behind one interface, so that a glob means one thing."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pipelines._errors import CleanmixError
from pipelines._pin.hub import Entry, Hub
from pipelines._pin.records import File, Repo


class Tree(Protocol):
    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        """Each name in a folder, and whether it is a folder. A missing folder has none.

        `folder` is empty or ends with a slash. `deep` says that the folders in it come next.
        """

    def file(self, name: str) -> File: ...

    def identity(self, name: str) -> object:
        """Equal for two names of the same file."""


class LocalTree:
    def __init__(self, root: Path, downloads: Path) -> None:
        self._root = Path(root).absolute()
        self._downloads = downloads
        self._children: dict[str, dict[str, bool]] = {}

    def __str__(self) -> str:
        return str(self._root)

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        if folder not in self._children:
            try:
                with os.scandir(self._path(folder)) as entries:
                    found = {each.name: each.is_dir() for each in entries if self._is_data(each)}
            except (FileNotFoundError, NotADirectoryError):
                found = {}
            except OSError as error:
                raise CleanmixError(f"cannot list {error.filename}: {error.strerror}.") from None
            self._children[folder] = found
        return self._children[folder]

    def file(self, name: str) -> File:
        path = self._path(name)
        if not path.is_file():
            raise CleanmixError(f"{name} is a broken link, a pipe or a device, not a file.")
        return File(name, path.stat().st_size, path)

    def identity(self, name: str) -> object:
        return os.path.realpath(self._path(name))

    def _path(self, name: str) -> Path:
        return self._root / (Path(name).expanduser() if name.startswith("~/") else name)

    def _is_data(self, entry: os.DirEntry[str]) -> bool:
        """False for our own downloads and output, and for a link that leads back up the tree."""
        if not entry.is_dir():
            return True
        path = Path(entry.path)
        if entry.is_symlink():
            way = Path(os.path.normpath(path)).parents
            if any(folder.resolve().is_relative_to(path.resolve()) for folder in way):
                return False
        return path != self._downloads and not _is_output(path)


def _is_output(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(folder / name)

    return has("hits.parquet") and (has("findings.json") or has("report.json"))


class HubTree:
    """Lists a folder only when asked, and all below it in one go when that is coming."""

    def __init__(self, repo: Repo, hub: Hub) -> None:
        self._repo = repo
        self._hub = hub
        self._children: dict[str, dict[str, bool]] = {}
        self._deep: set[str] = set()
        self._files: dict[str, Entry] = {}

    def __str__(self) -> str:
        return str(self._repo)

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        if folder not in (self._deep if deep else self._children):
            found: dict[str, dict[str, bool]] = {folder: {}}
            for entry in self._hub.entries(self._repo, folder.rstrip("/"), deep=deep):
                name, _, checksum = entry
                parent, slash, last = name.rpartition("/")
                if deep or parent + slash == folder:
                    found.setdefault(parent + slash, {})[last] = not checksum
                    self._files[name] = entry
            self._children.update(found)
            self._deep.update(found if deep else ())
        return self._children[folder]

    def file(self, name: str) -> File:
        return self._hub.file(self._repo, self._files[name])

    def identity(self, name: str) -> object:
        return name
