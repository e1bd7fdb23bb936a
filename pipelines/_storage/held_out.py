"""Keep test and validation splits out of a source, unless the recipe names them.

A file is of such a split if its path has a word such as "test", and the source also has the same
path with "train" for that word, shard numbers aside. The word alone only earns a warning.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pipelines._errors import CleanmixError, warn
from pipelines._storage.globs import files_line, shorten, some
from pipelines._storage.trees import Tree

_WORDS = "train|test|validation|valid|val|dev|evaluation|eval|holdout|heldout"
_SPLIT = re.compile(rf"(?<![a-z])({_WORDS})(?:ing|set|data)?(?![a-z])")
# What tells the shards of a split apart: numbers, a UUID or a hash, and the Hub's mark of a cut.
_SHARD = re.compile(
    r"[-_./]?([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}"
    r"|(part|shard|chunk)?[-_]?\d+([-_]?of[-_]?\d+)?)|partial-"
)


def refuse_unnamed(
    tree: Tree, matched: Mapping[str, Sequence[str]], split: str | None, label: str
) -> None:
    """`matched` has the files of each glob in `files`."""
    names = list(dict.fromkeys(name for found in matched.values() for name in found))
    unnamed = set(filter(_held_out_words, names))
    for pattern, found in matched.items():
        spelled = _held_out_words(f"{pattern} {split}")
        named = {name for name in unnamed.intersection(found) if _held_out_words(name) & spelled}
        if named:
            unnamed -= named.difference(_beside_train(found))
    if not unnamed:
        return
    if held := [name for name in _beside_train(names) if name in unnamed]:
        named_too = shorten(tree, held)
        if not all(map(_held_out_words, named_too)):
            named_too = held
        raise CleanmixError(
            f"`files` takes in a test or validation split: {some(held)}. To leave it out, write "
            f"{_without(tree, names, held)}. To take it too, name it: "
            f"{files_line([*matched, *named_too])}."
        )
    warn(
        f"{label}: `files` takes in what may be a test or validation split: "
        f"{some(sorted(unnamed))}. If it is, narrow `files`."
    )


def refuse_in_split(tree: Tree, names: list[str], split: str) -> None:
    """A card may put the files of several splits into one."""
    if not _held_out_words(split) and (held := _beside_train(names)):
        raise CleanmixError(
            f"the split {split!r} of {tree} takes in a test or validation split: {some(held)}. "
            f"To leave it out, write {_without(tree, names, held)} in place of `config` and "
            "`split`."
        )


def _without(tree: Tree, names: list[str], held: list[str]) -> str:
    left_out = set(held)
    return files_line(shorten(tree, [name for name in names if name not in left_out]))


def _held_out_words(text: str) -> set[str]:
    return set(_SPLIT.findall(text.lower())) - {"train"}


def _beside_train(names: Sequence[str]) -> list[str]:
    """Those whose path differs from another's only where that one says "train"."""
    shapes, words_of_shape = {}, defaultdict(set)
    for name in names:
        pieces = _SPLIT.split(name.lower())
        shape, words = tuple(_SHARD.sub("", each) for each in pieces[::2]), tuple(pieces[1::2])
        shapes[name] = shape, words
        words_of_shape[shape].add(words)
    return [
        name
        for name, (shape, words) in shapes.items()
        if any(_trains_instead(words, other) for other in words_of_shape[shape])
    ]


def _trains_instead(words: tuple[str, ...], other: tuple[str, ...]) -> bool:
    differing = {theirs for ours, theirs in zip(words, other, strict=True) if ours != theirs}
    return differing == {"train"}
