"""Small local files are opened many at a time, because each unit has a cost however small it is.

Whether a file ends its bundle depends on its own name and size alone. So adding or editing a file
changes one bundle, and the cached work on the others is still used. Files on the Hub stay single:
each costs a request anyway, and a bundle would make a short mix download more.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import xxhash

from pipelines._storage.files import File

SMALL_BYTES = 1 << 20
# A bundle has about this many stored bytes on average, and an empty file counts as some too.
_MEAN_BYTES = 8 << 20
_BYTES_A_FILE = 4 << 10


@dataclass(frozen=True)
class Bundle:
    """One file, or several small ones."""

    part: int
    number: int  # the first file's place in its part's listing
    files: tuple[File, ...]
    size: int


def bundled(part: int, numbered: Iterable[tuple[int, File]]) -> Iterator[Bundle]:
    """Join the small files that follow each other. Shard bytes depend on this."""
    runs: list[tuple[int, list[File]]] = []
    is_open = False
    for number, file in numbered:
        is_small = file.size < SMALL_BYTES and file.repo is None
        if not (is_open and is_small):
            runs.append((number, []))
        runs[-1][1].append(file)
        draw = xxhash.xxh3_64_intdigest(file.name.encode()) % _MEAN_BYTES
        is_open = is_small and draw >= file.size + _BYTES_A_FILE
    return (Bundle(part, number, tuple(own), sum(f.size for f in own)) for number, own in runs)
