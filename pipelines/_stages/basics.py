"""What all later work needs to know of a unit: where each document is from, its size and hash.

None of it depends on an eval set or a tokenizer.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from decontam._arrays import Ints
from pipelines._read.documents import Documents, before_in_row, bytes_of, edges_of
from pipelines._runtime.cache import Arrays, Entry
from pipelines._stages.stage import Stage

BASICS = "basics"
# In `Documents.beside`: a hash of what a user's code was given. Code may give identical texts
# different results, as by replacing addresses in turn, and they are duplicates all the same.
GIVEN = "(given to code)"
_REMOVED = "removed by "


class BasicsStage(Stage):
    """Columns: `rows`, `bytes`, and the two halves of a 128-bit hash, `hashes` and `checks`.

    If a row of the unit is split, also `pieces`, `starts`, which is each piece's offset in its
    row, and that row's `row_hashes` and `row_checks`. If a user's code edits the text, also
    `given_hashes` and `given_checks`. The header counts the rows that gave no document.
    """

    # Beside a scan it takes no time, so `plan` does not list it by itself.
    name, verb, key = BASICS, "scan", "2"

    def run(self, documents: Documents) -> Entry:
        exact, rows = documents.exact, documents.rows
        columns = {"rows": rows, "bytes": np.diff(edges_of(documents.text)), **hashes_of(exact)}
        columns |= {_REMOVED + step: own for step, own in documents.removed.items()}
        if documents.pieces is not None:
            columns["pieces"] = documents.pieces
            columns["starts"] = before_in_row(documents.characters, rows)
            wholes, row = whole_rows(exact, rows)
            columns |= {f"row_{half}": own[row] for half, own in hashes_of(wholes).items()}
        if GIVEN in documents.beside:
            pieces = pieces_of(columns).astype(np.uint64)
            given = _halves(documents.beside[GIVEN])
            columns |= {f"given_{half}": own + pieces for half, own in given.items()}
        lost = {name: getattr(documents, name) for name in ("filtered", "empty", "skipped")}
        return Entry(columns, lost)


def hashes_of(texts: pa.Array) -> dict[str, NDArray[Any]]:
    view, spans = bytes_of(texts), pairwise(edges_of(texts).tolist())
    return _halves(xxhash.xxh3_128_digest(view[start:stop]) for start, stop in spans)


def _halves(digests: Iterable[bytes]) -> dict[str, NDArray[Any]]:
    halves = np.frombuffer(b"".join(digests), "<u8")
    return {"hashes": halves[::2], "checks": halves[1::2]}


def whole_rows(texts: pa.Array, rows: Ints) -> tuple[pa.Array, Ints]:
    """The pieces of each row joined again, and for each piece the number of its row among those."""
    _, firsts, numbers = np.unique(rows, return_index=True, return_inverse=True)
    edges = pa.py_buffer(edges_of(texts)[np.append(firsts, len(texts))])
    buffers = [None, edges, texts.buffers()[2]]
    return pa.Array.from_buffers(texts.type, len(firsts), buffers), numbers


def pieces_of(basics: Arrays) -> Ints:
    """Each document's number within its row."""
    return basics["pieces"] if "pieces" in basics else np.zeros_like(basics["rows"])


def removed_rows(basics: Arrays) -> dict[str, Ints]:
    """By the name of the edit that removed them."""
    names = (name for name in basics if name.startswith(_REMOVED))
    return {name.removeprefix(_REMOVED): basics[name] for name in names}
