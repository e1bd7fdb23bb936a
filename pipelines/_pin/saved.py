"""The Arrow files of a folder that `save_to_disk` wrote. Reads two small JSON files.

The folder's own list is followed, because `map` leaves other Arrow files beside the data.
"""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from pipelines._errors import CleanmixError, suggest
from pipelines._pin.hub import Hub
from pipelines._pin.trees import Tree

T = TypeVar("T")


@dataclass(frozen=True)
class _Splits:
    splits: list[str]


@dataclass(frozen=True)
class _Listed:
    filename: str


@dataclass(frozen=True)
class _State:
    _data_files: list[_Listed]
    _indices_data_files: list[_Listed] | None = None


def saved_files(tree: Tree, folder: str, split: str | None, hub: Hub) -> list[str] | None:
    """None for any other folder, and for one that has no splits when `split` asks for one."""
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
        return _listed(tree, f"{folder}{split or splits[0]}/", hub)
    return _listed(tree, folder, hub) if split is None and _is_saved(tree, folder) else None


def is_aside(tree: Tree, name: str) -> bool:
    """Whether a glob has reached into a saved dataset, and found something other than its rows."""
    folder, slash, last = name.rpartition("/")
    return (last == "state.json" or last.startswith("cache-")) and _is_saved(tree, folder + slash)


def _is_saved(tree: Tree, folder: str) -> bool:
    return {"state.json", "dataset_info.json"} <= tree.children(folder).keys()


def _listed(tree: Tree, folder: str, hub: Hub) -> list[str]:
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
