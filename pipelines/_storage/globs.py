"""Globs that mean the same in a local folder and in a Hub repository.

`fnmatch` matches each step of a path, and `**` is any number of folders. The walk is ours because
`glob` leaves out an unreadable folder in silence and never ends on links that form a circle, and
fsspec's lists folders that the glob cannot reach, which on the Hub costs requests.
"""

import fnmatch
import json
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pipelines._storage.trees import LocalTree, Tree


def has_wildcard(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def match(tree: Tree, pattern: str, skipped: list[str] | None = None) -> list[str]:
    """Sorted names, those of folders with a closing slash.

    Wildcards in the last step match only files, unless the pattern ends with a slash. They skip
    names that start with a dot or "_", and add those to `skipped`.
    """
    folder, steps = _start(tree, pattern)
    found = _walk(tree, folder, steps, pattern.endswith("/"), [] if skipped is None else skipped)
    return sorted(set(found))


def reaches(tree: LocalTree, pattern: str, file: Path) -> bool:
    """Whether the pattern names this file, or a folder above it."""
    found = (match(tree, f"{n}**") if n.endswith("/") else [n] for n in match(tree, pattern))
    real = os.path.realpath(file)
    return any(tree.identity(name) == real for names in found for name in names)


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
    # Group the names by the first folder in which they differ, or else by what precedes a number.
    depth = os.path.commonprefix(names).count("/")  # noqa: RUF071
    groups = [list(group) for _, group in groupby(names, lambda name: _stem(name, depth))]
    return [glob for group in groups for glob in shorten(tree, group)] if groups[1:] else names


def _stem(name: str, depth: int) -> str:
    step, *below = name.split("/")[depth:]
    return f"{step}/" if below else re.split(r"\d", step)[0]


def _covering(steps: tuple[str, ...]) -> str:
    """One step of a glob that matches all of these."""
    if len(set(steps)) == 1:
        return steps[0]
    start = os.path.commonprefix(steps).rstrip("0123456789")  # noqa: RUF071
    end = os.path.commonprefix([step[::-1] for step in steps])[::-1]  # noqa: RUF071
    return f"{start}*{''.join(end.partition('.')[1:])}"


def _start(tree: Tree, pattern: str) -> tuple[str, list[str]]:
    """The deepest folder that the pattern spells out and that exists, and the steps left."""
    root = "/" if pattern.startswith("/") else ""
    steps = [step for step in pattern.split("/") if step not in ("", ".")]
    folders = steps if pattern.endswith("/") else steps[:-1]
    spelled = next((at for at, step in enumerate(folders) if has_wildcard(step)), len(folders))
    for depth in range(spelled, 0, -1):
        folder = root + "".join(f"{step}/" for step in steps[:depth])
        if tree.children(folder, deep=depth == spelled and _goes_deep(steps[depth:])):
            return folder, steps[depth:]
    return root, steps


def _goes_deep(steps: list[str]) -> bool:
    return not steps or "**" in steps or any(map(has_wildcard, steps[:-1]))


def _walk(
    tree: Tree, folder: str, steps: list[str], only_folders: bool, skipped: list[str]
) -> Iterator[str]:
    if not steps:
        yield folder or "./"
        return
    step, rest = steps[0], steps[1:]
    if step == "..":
        yield from _walk(tree, f"{folder}../", rest, only_folders, skipped)
        return
    children = tree.children(folder, deep=has_wildcard(step) and _goes_deep(steps))
    if step == "**":  # no folder at all, or any one and then `**` again
        yield from _walk(tree, folder, rest or ["*"], only_folders, skipped)
        step, rest = "*", steps
    for name in _select(children, step):
        is_skipped = name.startswith((".", "_")) and name[0] != step[0]
        if not children[name]:
            found = [] if rest or only_folders else [folder + name]
        elif is_skipped and name.startswith("."):  # such as .git, which is not worth a listing
            continue
        elif rest or only_folders or _composed(name) == _composed(step):
            found = list(_walk(tree, f"{folder}{name}/", rest, only_folders, skipped))
        else:
            continue
        if is_skipped:
            skipped += found
        else:
            yield from found


def _select(names: Collection[str], step: str) -> list[str]:
    """A name that exists as written wins over reading it as a pattern, brackets included."""
    if step in names:
        return [step]
    for reading in dict.fromkeys((step.replace("[", "[[]"), step)):
        matches = re.compile(fnmatch.translate(_composed(reading))).match
        if found := [name for name in names if matches(_composed(name))]:
            return found
    return []


def _composed(name: str) -> str:
    """macOS may store an accent apart from its letter, where an editor joins the two."""
    return unicodedata.normalize("NFC", name)
