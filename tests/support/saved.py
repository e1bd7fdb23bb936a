"""Save records in each input format with that format's usual writer, and read them back.

The tests of the formats reach the readers only through the functions here.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
from dataclasses import dataclass, field

import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines._read.blocks import copy_without, cut, read_block
from pipelines._recipe.model import Condition
from pipelines._recipe.read_options import ReadOptions

PACKERS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "lz4": lz4.frame.compress,
}
TYPED = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.json", "a.parquet", "a.arrow", "a.feather"]
EVERY = [*TYPED, "a.csv", "a.tsv"]


def json_lines(records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records).encode()


def save(path, records, **options):
    """`records` are dicts or a table. The name says the format."""
    endings = path.name.split(".")[1:]
    pack = PACKERS[endings.pop()] if endings[-1] in PACKERS else bytes
    path.write_bytes(pack(_encode(endings[-1], records, options)))
    return path


def _encode(ending, records, options):
    if ending == "jsonl":
        return json_lines(records)
    if ending == "json":
        return json.dumps(records, indent=1).encode()
    if ending in ("csv", "tsv"):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0]), delimiter="," if ending == "csv" else "\t")
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue().encode()
    table = records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)
    sink = io.BytesIO()
    if ending == "parquet":
        pq.write_table(table, sink, **options)
    else:
        new = pa.ipc.new_stream if ending == "arrow" else pa.ipc.new_file
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table, max_chunksize=7)
    return sink.getvalue()


@dataclass
class Read:
    texts: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    filtered: int = 0
    empty: int = 0
    skipped: int = 0


def reading(text="{text}", where=None, skip=False, **options):
    conditions = {key: Condition.model_validate(value) for key, value in (where or {}).items()}
    return ReadOptions(text=text, where=conditions, skip_bad_rows=skip, **options)


def blocks(path, **keys):
    return cut(path, path.name, reading(**keys))


def texts_of(path, block):
    return read_block(path, path.name, block, reading()).text


def copied(path, dropped, to=None, **keys):
    to = to or path.parent / "clean" / path.name
    copy_without(path, path.name, reading(**keys), np.array(dropped, np.int64), to)
    return to


def read(path, text="{text}", where=None, skip=False, *, name=None, **options):
    """The whole file. Every block is held to its promises on the way."""
    how, total, row = reading(text, where, skip, **options), Read(), 0
    for block in cut(path, name or path.name, how):
        found = read_block(path, name or path.name, block, how)
        assert block.first_row == row
        assert block.rows == len(found.text) + found.filtered + found.empty + found.skipped
        assert found.text.type == pa.large_string()
        assert all(found.text.to_pylist())
        row += block.rows
        total.texts += found.text.to_pylist()
        total.rows += found.rows.tolist()
        total.filtered += found.filtered
        total.empty += found.empty
        total.skipped += found.skipped
    return total
