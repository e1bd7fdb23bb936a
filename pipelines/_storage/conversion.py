"""The Hub's own conversion of a dataset to Parquet, on the revision `refs/convert/parquet`.

It has no card, only files named {config}/{split}/0000.parquet. A split of more than 10,000 files
lies in {split}-part0 and so on, and one that the Hub cut short in partial-{split}.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from pipelines._errors import CleanmixError
from pipelines._storage.globs import files_line, shorten
from pipelines._storage.trees import Tree

_FILE = re.compile(
    r"(?P<config>[^/]+)/(?P<partial>partial-)?(?P<split>[\w.]+)(-part(?P<part>\d+))?"
    r"/\d{4}\.parquet"
)


def converted_splits(names: Sequence[str]) -> dict[str, dict[str, list[str]]]:
    """The files of each config's splits, in order. Empty unless all the names are laid out so."""
    files = [found for name in names if (found := _FILE.fullmatch(name))]
    configs: dict[str, dict[str, list[str]]] = {}
    if len(files) == len(names):
        for file in sorted(files, key=lambda file: (int(file["part"] or 0), file[0])):
            configs.setdefault(file["config"], {}).setdefault(file["split"], []).append(file[0])
    return configs


def refuse_partial(tree: Tree, names: Sequence[str]) -> None:
    """For files that the recipe reaches without spelling out "partial"."""
    files = (_FILE.fullmatch(name) for name in names)
    if cut := next((file for file in files if file and file["partial"]), None):
        # A glob for each folder, so that the word is spelled out.
        folders = groupby(names, lambda name: name.rpartition("/")[0])
        patterns = [glob for _, own in folders for glob in shorten(tree, list(own))]
        raise CleanmixError(
            f"{tree} has only the start of the split {cut['split']!r}, because the Hub stops "
            "converting at about 5 GB. For all of it, name the dataset's own files, or a whole "
            f"copy. To take that start, write {files_line(patterns)}, with no `config` or `split`."
        )
