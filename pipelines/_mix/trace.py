"""Beside each shard, a table of its documents: each one's file, row and place in the stream."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from decontam._arrays import from_names
from pipelines._errors import CleanmixError
from pipelines._streams.shuffle import DocumentRun
from shards._disk import write_whole

FORMAT = 1
# The columns of a packed source's documents. A `Rest` in joined rows has the first two.
PACKED = ("offset", "length", "cut", "trained")
_RECORDS_AT_ONCE = 1 << 17
_ENDING = ".documents.parquet"


def trace_name(shard: int) -> str:
    return f"{shard:05d}{_ENDING}"


def is_trace(name: str) -> bool:
    return name.endswith(_ENDING)


def write_trace(path: Path, runs: Iterable[tuple[str, DocumentRun]]) -> None:
    runs = list(runs)
    has_pieces = any("pieces" in run.order.arrays for _, run in runs)
    table = pa.concat_tables(
        (_table(source, run, has_pieces) for source, run in runs), promote_options="default"
    )
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({"format": str(FORMAT)}),
        sink,
        compression="zstd",
        use_dictionary=["source", "part", "file", "epoch"],
        column_encoding=dict.fromkeys(("row", "start", "stop"), "DELTA_BINARY_PACKED"),
    )
    write_whole(path, memoryview(sink.getvalue()))


def read_trace(path: Path, filters: object = None) -> pa.Table:
    with _reading(path):
        return _with_pieces(pq.read_table(path, filters=filters))


def trace_batches(path: Path) -> Iterator[pa.Table]:
    """In order, some records at a time."""
    with _reading(path), pq.ParquetFile(path) as file:
        for batch in file.iter_batches(_RECORDS_AT_ONCE, use_threads=False):
            yield _with_pieces(pa.Table.from_batches([batch]))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException):
        raise CleanmixError(
            f"{path} is missing or damaged. `datatrove run` writes it again."
        ) from None


def _with_pieces(table: pa.Table) -> pa.Table:
    """`piece` is stored only if the shard has a later piece of some row."""
    if "piece" in table.column_names:
        return table
    return table.append_column("piece", pa.array(np.zeros(len(table), np.int64)))


def _table(source: str, run: DocumentRun, has_pieces: bool) -> pa.Table:
    header, units = run.order.header, run.column("units")
    files, file_of = np.unique(header["files"], return_inverse=True)
    same = np.zeros(len(units), np.int32)
    columns = {
        "source": from_names([source], same),
        "part": pa.array(np.array(header["parts"], np.int32)[units]),
        "file": from_names(files.tolist(), file_of[run.column("files")]),
        "row": pa.array(run.column("rows")),
        "epoch": pa.array(same + np.int32(header["epoch"])),
        "start": pa.array(run.starts),
        "stop": pa.array(run.stops),
    }
    if has_pieces:
        pieces = run.column("pieces") if "pieces" in run.order.arrays else same
        columns["piece"] = pa.array(pieces.astype(np.int64))
    columns |= {name: pa.array(run.column(name)) for name in PACKED if name in run.order.arrays}
    return pa.Table.from_arrays(list(columns.values()), names=list(columns))
