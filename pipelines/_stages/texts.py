"""A hash and the size of each document's text. They are the same under any tokenizer."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from pipelines._runtime.cache import Entry
from pipelines._stages.scan import ScanStage
from pipelines._stages.stage import Stage

if TYPE_CHECKING:
    from pipelines._units.documents import Documents

TEXTS = "texts"


class TextsStage(Stage):
    """Columns: `bytes`, and the two halves of a 128-bit hash, `hashes` and `checks`."""

    # Beside a scan it takes no time, so `plan` does not list it by itself.
    name, verb, key = TEXTS, ScanStage.verb, "1"

    def run(self, documents: Documents) -> Entry:
        text = documents.text
        _, offsets, data = text.buffers()
        edges = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
        view = memoryview(data or b"")
        digests = [xxhash.xxh3_128_digest(view[a:b]) for a, b in pairwise(edges.tolist())]
        halves = np.frombuffer(b"".join(digests), "<u8")
        return Entry({"bytes": np.diff(edges), "hashes": halves[::2], "checks": halves[1::2]}, {})
