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
    """Columns: `bytes`, and the two halves of a 128-bit hash, `hashes` and `checks`."""

    # Beside a scan it takes no time, so `plan` does not list it by itself.
    name, verb, key = TEXTS, ScanStage.verb, "1"

    def run(self, documents: Documents) -> Entry:
        return Entry({"bytes": np.diff(_edges(documents.text)), **hashes_of(documents.text)}, {})


def hashes_of(texts: pa.LargeStringArray) -> dict[str, NDArray[Any]]:
    view, spans = memoryview(texts.buffers()[2] or b""), pairwise(_edges(texts).tolist())
    digests = [xxhash.xxh3_128_digest(view[start:stop]) for start, stop in spans]
    halves = np.frombuffer(b"".join(digests), "<u8")
    return {"hashes": halves[::2], "checks": halves[1::2]}


def _edges(texts: pa.LargeStringArray) -> NDArray[np.int64]:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
