"""Put a file in place whole or not at all, and give a table the same bytes every time."""

import os
import secrets
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def write_whole(path: Path, content: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def parquet_bytes(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    # Page edges follow chunk edges, which follow how the work was divided.
    pq.write_table(table.combine_chunks(), sink, compression="zstd")
    return memoryview(sink.getvalue())
