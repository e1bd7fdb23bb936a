"""Folders that `save_to_disk` wrote. Their own list of files is followed, because `map` leaves
other Arrow files beside the data.
"""

import json
from contextlib import suppress
from typing import Any

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._storage.hub import Hub
from pipelines._storage.trees import Tree


def saved_files(tree: Tree, folder: str, split: str | None, hub: Hub) -> list[str] | None:
    """None for any other folder, and for a single dataset if `split` is set, since it has none."""
    if "dataset_dict.json" in tree.children(folder):
        splits = _read(tree, f"{folder}dataset_dict.json", "splits", hub)["splits"]
        if split is None and len(splits) != 1:
            raise CleanmixError(
                f'{folder} has several splits. Choose one, as in split = "train". '
                f"{did_you_mean('', splits)}"
            )
        if split is not None and split not in splits:
            raise CleanmixError(f"{folder} has no split {split!r}. {did_you_mean(split, splits)}")
        folder += f"{split or splits[0]}/"
    elif split or not _is_saved(tree, folder):
        return None
    state = _read(tree, f"{folder}state.json", "_data_files", hub)
    if state.get("_indices_data_files"):
        raise CleanmixError(
            f"{folder} picks its rows through an index, as old versions of datasets saved them. "
            "Load it and call save_to_disk again."
        )
    return [_existing(tree, folder + each["filename"]) for each in state["_data_files"]]


def is_bookkeeping(tree: Tree, name: str) -> bool:
    """Whether a glob has reached into a saved dataset, and found something other than its rows."""
    folder, slash, last = name.rpartition("/")
    return (last == "state.json" or last.startswith("cache-")) and _is_saved(tree, folder + slash)


def _is_saved(tree: Tree, folder: str) -> bool:
    return {"state.json", "dataset_info.json"} <= tree.children(folder).keys()


def _existing(tree: Tree, name: str) -> str:
    folder, slash, last = name.rpartition("/")
    if last not in tree.children(folder + slash):
        raise CleanmixError(f"{name} is missing from a saved dataset. Copy or save it again.")
    return name


def _read(tree: Tree, name: str, key: str, hub: Hub) -> Any:
    """A JSON object that has a list under this key."""
    path = hub.fetch(tree.file(_existing(tree, name)))
    with suppress(ValueError, TypeError, KeyError, OSError):
        if isinstance((found := json.loads(path.read_bytes()))[key], list):
            return found
    raise CleanmixError(f"{name} is not as save_to_disk writes it. Copy or save it again.")
