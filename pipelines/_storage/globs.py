"""Globs that mean the same in a local folder and in a Hub repository.

`*`, `?` and `[a-z]` stay within one name, `**` is any number of folders, and none of them
matches a leading dot. A name that exists as written wins over reading it as a pattern. Only the
folders that a glob can reach are listed.
"""

import fnmatch
import json
import os
import re
import stat
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Protocol

from pipelines._errors import CleanmixError, suggest
from pipelines._storage.files import File, Listed, Repo
from pipelines._storage.hub import Hub


class Tree(Protocol):
    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        """Each name in a folder, and whether it is a folder. A missing folder has none.

        `folder` is empty or ends with a slash. `deep` is a hint that the folders in it will be
        asked for too.
        """

    def file(self, name: str) -> File: ...

    def identity(self, name: str) -> object:
        """Equal for two names of the same file."""


class LocalTree:
    def __init__(self, root: Path, downloads: Path) -> None:
        self._root = Path(root).absolute()
        self._downloads = downloads
        self._real_folders: dict[str, str] = {}
        self._real_files: dict[str, str] = {}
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
        with suppress(OSError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                return File(name, status.st_size, path)
        raise CleanmixError(f"{name} is a broken link, a pipe or a device, not a file.")

    def identity(self, name: str) -> str:
        """The path without links. A folder's is worked out once, as it may hold very many files."""
        if name not in self._real_files:
            folder, slash, last = name.rpartition("/")
            if (folder := folder + slash) not in self._real_folders:
                self._real_folders[folder] = os.path.realpath(self._path(folder)).rstrip("/")
            path = f"{self._real_folders[folder]}/{last}"
            is_link = os.path.islink(path)  # noqa: PTH114
            self._real_files[name] = os.path.realpath(path) if is_link else path
        return self._real_files[name]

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


class HubTree:
    """Lists a folder only when asked. With `deep`, one listing covers the folders in it too."""

    def __init__(self, repo: Repo, hub: Hub) -> None:
        self._repo = repo
        self._hub = hub
        self._children: dict[str, dict[str, bool]] = {}
        self._deep: set[str] = set()
        self._files: dict[str, Listed] = {}

    def __str__(self) -> str:
        return str(self._repo)

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        if folder not in (self._deep if deep else self._children):
            found: dict[str, dict[str, bool]] = {folder: {}}
            for listed in self._hub.entries(self._repo, folder.rstrip("/"), deep=deep):
                parent, slash, last = listed.name.rpartition("/")
                if deep or parent + slash == folder:
                    found.setdefault(parent + slash, {})[last] = not listed.checksum
                    self._files[listed.name] = listed
            self._children.update(found)
            self._deep.update(found if deep else ())
        return self._children[folder]

    def file(self, name: str) -> File:
        return self._hub.file(self._repo, self._files[name])

    def identity(self, name: str) -> object:
        return name


def has_wildcard(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def match(tree: Tree, pattern: str) -> list[str]:
    """Sorted names, those of folders with a closing slash.

    Wildcards in the last name match only files, unless the pattern ends with a slash.
    """
    folder, names = _start(tree, pattern)
    return sorted(set(_walk(tree, folder, names, pattern.endswith("/"))))


def below(tree: Tree, folder: str) -> list[str]:
    """The sorted names of all files in a folder that `match` gave, at any depth."""
    return sorted(set(_walk(tree, folder.removeprefix("./"), ["**"], False)))


def reaches(tree: LocalTree, pattern: str, file: Path) -> bool:
    """Whether the pattern names this file, or a folder above it."""
    found = (below(tree, name) if name.endswith("/") else [name] for name in match(tree, pattern))
    real = os.path.realpath(file)
    return any(tree.identity(name) == real for names in found for name in names)


def is_private(name: str, pattern: str) -> bool:
    """Whether a wildcard has matched a name that starts with "_", as writers' own files do."""
    if "/_" not in f"/{name}":
        return False
    spelled = [step for step in _names(pattern) if step.startswith("_")]
    own = (step for step in _names(name) if step.startswith("_"))
    return not all(any(_select([step], each) for each in spelled) for step in own)


def hidden(tree: Tree, pattern: str) -> list[str]:
    """The files that a leading dot keeps from the pattern. Hidden folders are not entered."""
    last = pattern.rpartition("/")[2]
    if last.startswith("*"):
        dotted = "**/.*" if last == "**" else f".{last}"
        found = match(tree, pattern.removesuffix(last) + dotted)
    else:
        folders = (name.removeprefix("./") for name in match(tree, pattern) if name.endswith("/"))
        found = [name for each in folders for name in _walk(tree, each, ["**", ".*"], False)]
    # macOS leaves a "._" file beside each that it copies.
    return sorted(name for name in found if "/._" not in f"/{name}")


def what_is_there(tree: Tree, pattern: str) -> str:
    """For a pattern that matches nothing: the last folder that it reaches, and what that holds."""
    folder, names = _start(tree, pattern)
    while len(names) > 1 and names[0] != "**":
        children = tree.children(folder)
        inner = [name for name in _select(children, names[0]) if children[name]]
        if not inner:
            break
        folder, names = f"{folder}{min(inner)}/", names[1:]
    children = tree.children(folder)
    shown = sorted(name + "/" * children[name] for name in children if not name.startswith("."))
    where = os.path.expanduser(folder) or "./"  # noqa: PTH111
    if not shown:
        return f"{where} is empty or missing."
    return f"In {where}: {suggest(names[0] if names else '', shown)}"


def files_line(patterns: Sequence[str]) -> str:
    """The line of a recipe that gives these globs."""
    return f"files = {json.dumps(patterns if patterns[1:] else patterns[0], ensure_ascii=False)}"


def some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def shorten(tree: Tree, names: list[str]) -> list[str]:
    """A few globs that match exactly these names, in this order."""
    if len(names) == 1:
        return names
    steps = [name.split("/") for name in names]
    if len(set(map(len, steps))) == 1:
        glob = "/".join(map(_covering, zip(*steps, strict=True)))
        if match(tree, glob) == names:
            return [glob]
    # Part the names at the first folder in which they differ, or else at their first number.
    depth = os.path.commonprefix(names).count("/")  # noqa: RUF071
    runs = [list(run) for _, run in groupby(names, lambda name: _family(name, depth))]
    return names if len(runs) == 1 else [glob for run in runs for glob in shorten(tree, run)]


def _family(name: str, depth: int) -> str:
    step, *below = name.split("/")[depth:]
    return f"{step}/" if below else re.split(r"\d", step)[0]


def _covering(steps: tuple[str, ...]) -> str:
    if len(set(steps)) == 1:
        return steps[0]
    start = os.path.commonprefix(steps).rstrip("0123456789")  # noqa: RUF071
    end = os.path.commonprefix([step[::-1] for step in steps])[::-1]  # noqa: RUF071
    return f"{start}*{''.join(end.partition('.')[1:])}"


def _is_output(folder: Path) -> bool:
    def has(name: str) -> bool:
        return os.path.lexists(folder / name)

    return has("hits.parquet") and (has("findings.json") or has("report.json"))


def _names(pattern: str) -> list[str]:
    return [name for name in pattern.split("/") if name not in ("", ".")]


def _start(tree: Tree, pattern: str) -> tuple[str, list[str]]:
    """The deepest folder that the pattern spells out and that exists, and the names left."""
    root = "/" if pattern.startswith("/") else ""
    names = _names(pattern)
    fixed = 0
    while fixed < len(names) and not has_wildcard(names[fixed]):
        if fixed == len(names) - 1 and names[fixed] != ".." and not pattern.endswith("/"):
            break
        fixed += 1
    for depth in range(fixed, 0, -1):
        folder = root + "".join(f"{name}/" for name in names[:depth])
        if tree.children(folder, deep=depth == fixed and _goes_deep(names[depth:])):
            return folder, names[depth:]
    return root, names


def _goes_deep(names: list[str]) -> bool:
    return not names or "**" in names or any(map(has_wildcard, names[:-1]))


def _walk(tree: Tree, folder: str, names: list[str], folders: bool) -> Iterator[str]:
    if not names:
        yield folder or "./"
        return
    first, rest = names[0], names[1:]
    if first == "..":
        yield from _walk(tree, f"{folder}../", rest, folders)
        return
    children = tree.children(folder, deep=has_wildcard(first) and _goes_deep(names))
    if first == "**":
        yield from _walk(tree, folder, rest or ["*"], folders)
        for name in _select(children, "*"):
            if children[name]:
                yield from _walk(tree, f"{folder}{name}/", names, folders)
        return
    for name in _select(children, first):
        if not children[name]:
            if not rest and not folders:
                yield folder + name
        elif rest or folders or _composed(name) == _composed(first):
            yield from _walk(tree, f"{folder}{name}/", rest, folders)


def _select(names: Collection[str], pattern: str) -> list[str]:
    if pattern in names:
        return [pattern]
    visible = [name for name in names if pattern.startswith(".") or not name.startswith(".")]
    # Brackets are first taken as part of the name, and only then as a range.
    for reading in dict.fromkeys((pattern.replace("[", "[[]"), pattern)):
        matches = re.compile(fnmatch.translate(_composed(reading))).match
        if found := [name for name in visible if matches(_composed(name))]:
            return found
    return []


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter, where an editor joins the two."""
    return unicodedata.normalize("NFC", name)
