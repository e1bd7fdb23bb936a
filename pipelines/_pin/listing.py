"""The files that a recipe's globs name, here or at a commit on the Hub.

A Hub folder costs one request for each 1,000 entries the first time, and none after that.
"""

import re
from pathlib import Path

from pipelines._errors import CleanmixError, warn
from pipelines._pin import globs
from pipelines._pin.hub import Hub
from pipelines._pin.records import File, Repo
from pipelines._pin.saved import is_aside, saved_files
from pipelines._pin.trees import HubTree, LocalTree, Tree
from pipelines._read.formats import check_name, find_format
from pipelines._recipe.model import Location, Part

# Files that lie among data and describe it. Only their full name takes them in.
_NOT_DATA = re.compile(
    r"readme(\.\w+)?|licen[cs]e(\.\w+)?|dataset_(infos?|dict)\.json|_success|_(common_)?metadata"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_HELD_OUT = re.compile(r"(?<![a-z])(test|validation|valid|val|dev|eval)(?![a-z])", re.IGNORECASE)


def list_files(
    location: Location, folder: Path, hub: Hub, label: str, local: Tree | None = None
) -> list[File]:
    """Each file once: globs in their order, and sorted by name within a glob.

    `local` is a tree of `folder` that remembers what earlier calls listed.
    """
    try:
        return _list(location, local or LocalTree(folder, hub.folder), hub, label)
    except CleanmixError as error:
        raise CleanmixError(f"{label}: {error}") from None


def model_files(repo: str, revision: str, hub: Hub) -> list[File]:
    model = Repo("model", repo, revision)
    entries = hub.entries(model, "", deep=True)
    return [hub.file(model, entry) for entry in sorted(entries) if entry[2]]


def refuse_script(tree: Tree, repo: Repo) -> None:
    """Raise if the repository is a loading script with no data beside it."""
    top = tree.children("")
    scripts = sorted(name for name in top if name.endswith(".py"))
    if scripts and not any(map(find_format, _data(tree, globs.match(tree, "**")))):
        raise CleanmixError(
            f"{repo} has a loading script ({scripts[0]}) and no data files, and scripts are never "
            'run. Try revision = "refs/convert/parquet", which is the Hub\'s own conversion, '
            "or name a copy that has data files."
        )


def _list(location: Location, local: Tree, hub: Hub, label: str) -> list[File]:
    repo = Repo("dataset", location.repo, location.revision or "main") if location.repo else None
    tree: Tree = HubTree(repo, hub) if repo else local
    assert location.files, "pinning turns `config` and `split` into globs"
    names: dict[object, str] = {}
    for pattern in location.files:
        found = _expand(tree, pattern, location.split, repo, hub)
        if isinstance(location, Part):
            _warn_of_held_out(found, pattern, repo, label)
        for name in found:
            check_name(name)
            names.setdefault(tree.identity(name), name)
    return [tree.file(name) for name in names.values()]


def _expand(tree: Tree, pattern: str, split: str | None, repo: Repo | None, hub: Hub) -> list[str]:
    if "://" in pattern or (repo and (pattern.startswith("/") or ".." in pattern.split("/"))):
        raise CleanmixError(
            f"{pattern!r} is not a path in a repository or on this machine. For the Hub, write "
            'repo = "owner/name", and in `files` the path from its root, such as "data/*.parquet".'
        )
    names = []
    for name in globs.match(tree, pattern):
        saved = saved_files(tree, name, split, hub) if name.endswith("/") else None
        if saved is not None:
            names += saved
        elif split:
            raise CleanmixError(
                f"{name} is not a DatasetDict written by save_to_disk, so it has no splits. "
                "Remove `split`, and name the split's files."
            )
        elif name.endswith("/"):
            names += _data(tree, globs.below(tree, name))
        else:
            names += _data(tree, [name]) if globs.has_wildcard(pattern) else [name]
    if repo and not any(map(find_format, names)):
        refuse_script(tree, repo)
    if not names:
        raise CleanmixError(
            f"no data file of {tree} matches {pattern!r}. {globs.what_is_there(tree, pattern)}"
        )
    return names


def _data(tree: Tree, names: list[str]) -> list[str]:
    return [
        n for n in names if not (_NOT_DATA.fullmatch(n.rpartition("/")[2]) or is_aside(tree, n))
    ]


def _warn_of_held_out(names: list[str], pattern: str, repo: Repo | None, label: str) -> None:
    # What a user spells out of a local path says nothing: any folder may be called "dev".
    held = [n for n in names if _HELD_OUT.search(n if repo else globs.unspelled(n, pattern))]
    if held:
        more = f" and {len(held) - 1:,} more" if len(held) > 1 else ""
        warn(
            f"{label}: {pattern!r} takes in what looks like a test or validation split: "
            f"{held[0]}{more}. Narrow `files`, unless you mean to train on it."
        )
