"""Match a glob against a tree, looking only into the folders that it can reach.

`*`, `?` and `[a-z]` stay within one name, `**` is any number of folders, and none of them
matches a leading dot. A name that exists as written wins over reading it as a pattern.
"""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Collection, Iterator

from pipelines._errors import suggest
from pipelines._pin.trees import Tree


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


def unspelled(name: str, pattern: str) -> str:
    """The end of a matched name, from the first step that the pattern does not give in full."""
    steps = _names(pattern)
    first = next((at for at, step in enumerate(steps) if has_wildcard(step)), len(steps))
    return "/".join(_names(name)[first:])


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
    for reading in dict.fromkeys((pattern.replace("[", "[[]"), pattern)):
        matches = re.compile(fnmatch.translate(_composed(reading))).match
        if found := [name for name in visible if matches(_composed(name))]:
            return found
    return []


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter, where an editor joins the two."""
    return unicodedata.normalize("NFC", name)
