"""The files that a recipe's globs name, here or at a commit on the Hub.

A Hub folder costs one request for each 1,000 entries the first time, and none after that.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from pipelines._errors import CleanmixError, about, recorded_warnings, require_utf8, suggest, warn
from pipelines._recipe.file_types import find_format
from pipelines._recipe.model import Location, Part
from pipelines._recipe.stated import Stated
from pipelines._storage import globs, held_out
from pipelines._storage.conversion import refuse_partial
from pipelines._storage.files import File, Repo
from pipelines._storage.globs import HubTree, LocalTree, Tree, some
from pipelines._storage.hub import Hub

T = TypeVar("T")


# Files that lie among data and describe it. Wildcards pass over them.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e)(\.(?!jsonl?|parquet|arrow|[ct]sv)\w+)?|dataset_(infos?|dict)\.json"
    r"|_success|_(common_)?metadata|thumbs\.db|desktop\.ini|.*_\$folder\$",
    re.IGNORECASE,
)


def list_files(
    location: Location,
    folder: Path,
    hub: Hub,
    label: str,
    local: Tree | None = None,
    stated: Stated | None = None,
) -> list[File]:
    """As `find_files`, with warnings, and with `label` at the start of each message."""
    with about(label), recorded_warnings(quietly=True) as warnings:
        files = _find(location, stated or Stated.of(location), folder, hub, local)
    for warning in warnings:
        warn(f"{label}: {warning}")
    return files


def find_files(location: Location, stated: Stated, folder: Path, hub: Hub) -> list[File]:
    with recorded_warnings(quietly=True):
        return _find(location, stated, folder, hub, None)


def _find(
    location: Location, stated: Stated, folder: Path, hub: Hub, local: Tree | None
) -> list[File]:
    """Each file once: globs in their order, and sorted by name within a glob.

    `local` is a tree of `folder` that remembers what earlier calls listed.
    """
    repo = Repo("dataset", location.repo, location.revision or "main") if location.repo else None
    tree: Tree = HubTree(repo, hub) if repo else local or LocalTree(folder, hub.folder)
    assert location.files, "pinning turns `config` and `split` into globs"
    names: dict[object, str] = {}
    aside: dict[str, None] = {}  # data files that a wildcard reached, and should pass over
    spelled: set[str] = set()
    matched: dict[str, list[str]] = {}
    for pattern in location.files:
        reached = _expand(tree, pattern, location.split, repo, hub)
        private = {name for name in reached if globs.is_private(name, pattern)}
        spelled |= {*reached} - private
        data = [name for name in reached if name in private and stated.find_format(name)]
        hidden = [name for name in globs.hidden(tree, pattern) if find_format(name)]
        aside |= dict.fromkeys(_data(tree, [*data, *hidden]))
        found = [name for name in reached if name not in private]
        if repo and not any(map(stated.find_format, found)):
            refuse_script(tree, repo)
        if not found:
            there = _passed_over(data) if data else globs.what_is_there(tree, pattern)
            raise CleanmixError(f"no data file of {tree} matches {pattern!r}. {there}")
        matched[pattern] = found
        for name in found:
            require_utf8(name)
            stated.format_of(name)
            names.setdefault(tree.identity(name), name)
    if isinstance(location, Part):
        held_out.refuse_unnamed(tree, matched, location.split)
    if repo and not any("partial" in pattern for pattern in matched):
        refuse_partial(tree, [*names.values()])
    stated.check_use([*names.values()])
    if passed := [name for name in aside if name not in spelled]:
        warn(_passed_over(passed))
    return [tree.file(name) for name in names.values()]


def _passed_over(names: list[str]) -> str:
    return (
        f"Wildcards pass over names that start with _ or a dot, and so over {some(names)}. "
        "If that is data, spell out the start of its name in `files`."
    )


def model_files(repo: str, revision: str, hub: Hub) -> list[File]:
    model = Repo("model", repo, revision)
    listing = sorted(hub.entries(model, "", deep=True))
    return [hub.file(model, listed) for listed in listing if listed.checksum]


def refuse_script(tree: Tree, repo: Repo) -> None:
    """Raise if the repository is a loading script with no data beside it."""
    top = tree.children("")
    scripts = sorted(name for name in top if name.endswith(".py"))
    if scripts and not any(map(find_format, _data(tree, globs.match(tree, "**")))):
        raise CleanmixError(
            f"{repo} has a loading script ({scripts[0]}) and no data files, and scripts are never "
            "run. Name a copy that has data files. If the Hub converted this one while it still "
            'ran scripts, revision = "refs/convert/parquet" is such a copy.'
        )


def _expand(tree: Tree, pattern: str, split: str | None, repo: Repo | None, hub: Hub) -> list[str]:
    if "://" in pattern or (repo and (pattern.startswith("/") or ".." in pattern.split("/"))):
        raise CleanmixError(
            f"{pattern!r} is not a path in a repository or on this machine. For the Hub, write "
            'repo = "owner/name", and in `files` the path from its root, such as "data/*.parquet".'
        )
    names = []
    for name in globs.match(tree, pattern):
        saved = _saved_files(tree, name, split, hub) if name.endswith("/") else None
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
            names += (
                _data(tree, [name]) if globs.has_wildcard(pattern.rpartition("/")[2]) else [name]
            )
    return names


def _data(tree: Tree, names: list[str]) -> list[str]:
    return [
        n for n in names if not (_NOT_DATA.fullmatch(n.rpartition("/")[2]) or _is_aside(tree, n))
    ]


@dataclass(frozen=True)
class _Splits:
    splits: list[str]


@dataclass(frozen=True)
class _DataFile:
    filename: str


@dataclass(frozen=True)
class _State:
    _data_files: list[_DataFile]
    _indices_data_files: list[_DataFile] | None = None


def _saved_files(tree: Tree, folder: str, split: str | None, hub: Hub) -> list[str] | None:
    """The Arrow files of a folder that `save_to_disk` wrote, or None for any other folder.

    The folder's own list is followed, because `map` leaves other Arrow files beside the data.
    A single saved dataset has no splits, so it too gives None if `split` is set.
    """
    folder = folder.removeprefix("./")
    if "dataset_dict.json" in tree.children(folder):
        splits = _read(tree, f"{folder}dataset_dict.json", _Splits, hub).splits
        if split is None and len(splits) != 1:
            raise CleanmixError(
                f'{folder} has several splits. Choose one, as in split = "train". '
                f"{suggest('', splits)}"
            )
        if split is not None and split not in splits:
            raise CleanmixError(f"{folder} has no split {split!r}. {suggest(split, splits)}")
        return _data_files(tree, f"{folder}{split or splits[0]}/", hub)
    return _data_files(tree, folder, hub) if split is None and _is_saved(tree, folder) else None


def _is_aside(tree: Tree, name: str) -> bool:
    """Whether a glob has reached into a saved dataset, and found something other than its rows."""
    folder, slash, last = name.rpartition("/")
    return (last == "state.json" or last.startswith("cache-")) and _is_saved(tree, folder + slash)


def _is_saved(tree: Tree, folder: str) -> bool:
    return {"state.json", "dataset_info.json"} <= tree.children(folder).keys()


def _data_files(tree: Tree, folder: str, hub: Hub) -> list[str]:
    state = _read(tree, f"{folder}state.json", _State, hub)
    if state._indices_data_files:
        raise CleanmixError(
            f"{folder} picks its rows through an index, as old versions of datasets saved them. "
            "Load it and call save_to_disk again."
        )
    return [_present(tree, folder + each.filename) for each in state._data_files]


def _present(tree: Tree, name: str) -> str:
    folder, slash, last = name.rpartition("/")
    if last not in tree.children(folder + slash):
        raise CleanmixError(f"{name} is missing from a saved dataset. Copy or save it again.")
    return name


def _read(tree: Tree, name: str, shape: type[T], hub: Hub) -> T:
    path = hub.fetch(tree.file(_present(tree, name)))
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, OSError) as error:
        raise CleanmixError(f"{name} is not as save_to_disk writes it: {error}.") from None
