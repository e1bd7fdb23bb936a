"""A local folder and a Hub repository, as a glob sees them. Each folder is listed once.

`children(folder)` gives each name in a folder, and whether that is a folder too. `folder` is empty
or ends with a slash, and a missing one has no children. `deep` is a hint that the folders inside
it will be asked for next.
"""

import functools
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._storage.files import File, Listed, Repo
from pipelines._storage.hub import Hub


class LocalTree:
    def __init__(self, root: Path, downloads: Path) -> None:
        self._root = Path(root).absolute()
        self._downloads = downloads
        self._children: dict[str, dict[str, bool]] = {}
        # Resolving links is slow, and a folder may hold very many files.
        self._real_folder = functools.cache(lambda folder: str(self._path(folder).resolve()))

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
        with suppress(OSError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                return File(name, status.st_size, path)
        raise CleanmixError(f"{name} is a broken link, a pipe or a device, not a file.")

    def identity(self, name: str) -> str:
        """Equal for two names of the same file."""
        folder, slash, last = name.rpartition("/")
        path = f"{self._real_folder(folder + slash).rstrip('/')}/{last}"
        return os.path.realpath(path) if os.path.islink(path) else path  # noqa: PTH114

    def _path(self, name: str) -> Path:
        return self._root / (Path(name).expanduser() if name.startswith("~/") else name)

    def _is_data(self, entry: os.DirEntry[str]) -> bool:
        """False for our own downloads and output, and for a link that leads back up the tree."""
        if not entry.is_dir():
            return True
        path = Path(entry.path)
        if entry.is_symlink():
            above = Path(os.path.normpath(path)).parents
            if any(folder.resolve().is_relative_to(path.resolve()) for folder in above):
                return False
        is_output = os.path.lexists(path / "hits.parquet") and any(
            os.path.lexists(path / name) for name in ("findings.json", "report.json")
        )
        return path != self._downloads and not is_output


class HubTree:
    def __init__(self, repo: Repo, hub: Hub) -> None:
        self.repo = repo
        self._hub = hub
        self._children: dict[str, dict[str, bool]] = {}
        self._listed_deep: set[str] = set()
        self._files: dict[str, Listed] = {}

    def __str__(self) -> str:
        return str(self.repo)

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        if folder not in (self._listed_deep if deep else self._children):
            found: dict[str, dict[str, bool]] = {folder: {}}
            for listed in self._hub.entries(self.repo, folder.rstrip("/"), deep=deep):
                parent, slash, last = listed.name.rpartition("/")
                if deep or parent + slash == folder:
                    found.setdefault(parent + slash, {})[last] = not listed.checksum
                    self._files[listed.name] = listed
            self._children.update(found)
            self._listed_deep.update(found if deep else ())
        return self._children[folder]

    def file(self, name: str) -> File:
        return self._hub.file(self.repo, self._files[name])

    def identity(self, name: str) -> str:
        return name


Tree = LocalTree | HubTree
