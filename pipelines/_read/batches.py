"""What Parquet and Arrow share: a cursor over record batches, and errors with a place."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pipelines._buffers import Ints
from pipelines._read.reader import UnreadableError, check_block_size


class Cursor:
    """Rows of a run of batches that can only be decoded in order."""

    def __init__(self, batches: Iterator[pa.RecordBatch], row: int) -> None:
        self.row = row
        self._batches = batches
        self._rest: pa.RecordBatch | None = None

    def take(self, start: int, stop: int, *, decoded: bool = False) -> list[pa.RecordBatch]:
        """The rows from `start` to `stop`. Those before are passed over, and not kept."""
        taken, size = [], 0
        while self.row < stop:
            batch = self._rest or next(self._batches, None)
            if batch is None:
                raise UnreadableError("these rows are gone. The file changed, or is damaged.")
            used = min(len(batch), stop - self.row)
            if self.row + used > start and used:
                skipped = max(start - self.row, 0)
                taken.append(batch.slice(skipped, used - skipped))
                size += taken[-1].nbytes if decoded else 0
                check_block_size(size)
            self._rest = batch.slice(used)
            self.row += used
        return taken


def kept_runs(batch: pa.RecordBatch, first_row: int, without: Ints) -> list[pa.RecordBatch]:
    """The batch less the sorted rows `without`, as slices, which every column type allows."""
    low, high = np.searchsorted(without, [first_row, first_row + len(batch)])
    edges = [-1, *(without[low:high] - first_row).tolist(), len(batch)]
    return [batch[before + 1 : stop] for before, stop in pairwise(edges) if stop > before + 1]


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn pyarrow's complaints about the data into ours."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise UnreadableError(
            f"this is not {kind}, or it is damaged or cut short ({cause}). Fetch the file again."
        ) from None
