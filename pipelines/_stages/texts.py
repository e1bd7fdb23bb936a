"""A hash and the size of each document's text. They are the same under any tokenizer."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pipelines._runtime.cache import Entry
from pipelines._stages.scan import ScanStage
from pipelines._stages.stage import Stage

if TYPE_CHECKING:
    from pipelines._units.documents import Documents

TEXTS = "texts"


class TextsStage(Stage):
    """Columns: `bytes`, and the two halves of a 128-bit hash, `hashes` and `checks`.

    If a row of the unit is split, also `wholes`: what `hashes` would have for each piece's row.
    """

    # Beside a scan it takes no time, so `plan` does not list it by itself.
    name, verb, key = TEXTS, ScanStage.verb, "1"

    def run(self, documents: Documents) -> Entry:
        from pipelines._units.documents import edges_of

        exact = documents.exact
        columns = {"bytes": np.diff(edges_of(documents.text)), **hashes_of(exact)}
        if documents.pieces is not None:
            _, firsts, row = np.unique(documents.rows, return_index=True, return_inverse=True)
            edges = pa.py_buffer(edges_of(exact)[np.append(firsts, len(exact))])
            rows = pa.Array.from_buffers(exact.type, len(firsts), [None, edges, exact.buffers()[2]])
            columns["wholes"] = hashes_of(rows)["hashes"][row]
        return Entry(columns, {})


def hashes_of(texts: pa.Array) -> dict[str, NDArray[Any]]:
    from pipelines._units.documents import bytes_of, edges_of

    view, spans = bytes_of(texts), pairwise(edges_of(texts).tolist())
    digests = [xxhash.xxh3_128_digest(view[start:stop]) for start, stop in spans]
    halves = np.frombuffer(b"".join(digests), "<u8")
    return {"hashes": halves[::2], "checks": halves[1::2]}
