"""Two tables beside a mix's validation tokens, for `verify` and for a mix after frozen steps.

`documents` says where each document is from, and what its own text is. `rows` has those rows as
each source that the mix read would name them, so none of them may be in a trace.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa
import xxhash

from decontam._arrays import Ints
from decontam._report.findings import parquet_bytes
from pipelines._mix.trace import read_trace
from pipelines._read.documents import Documents
from pipelines._stages.own_text import OwnText, opening_of
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.validation import FileKey, ValidationDocument
from pipelines._streams.read import Streams
from shards._open import OpenMix

DOCUMENTS_FILE, ROWS_FILE = "validation/documents.parquet", "validation/rows.parquet"
ROWS = pa.schema(
    {"source": pa.string(), "part": pa.int32(), "file": pa.string(), "row": pa.int64()},
    {"format": "1"},
)
_MORE = {
    "piece": pa.int64(),
    "file_key": pa.struct(dict.fromkeys(FileKey._fields, pa.string())),
    "own": pa.large_string(),
}
_DOCUMENTS = pa.schema([*ROWS, *_MORE.items()], ROWS.metadata)

Decode = Callable[[str, Ids, Ints], pa.LargeStringArray]  # a source's documents between edges


def validation_files(streams: Streams) -> dict[str, bytes]:
    if not (documents := streams.held_out.documents):
        return {}
    rows = {(each.source, each.part, each.file, each.row) for each in documents if each.file}
    for unit in (unit for account in streams.accounts.values() for unit in account.fates):
        for number, held in streams.held_out.gates[0].rows_in(unit):
            rows |= {(unit.source, unit.part, unit.row_map.files[number], row) for row in held}
    tables = {
        DOCUMENTS_FILE: pa.Table.from_pylist([*map(vars, documents)], _DOCUMENTS),
        ROWS_FILE: pa.Table.from_struct_array(pa.array(sorted(rows), pa.struct(ROWS))).cast(ROWS),
    }
    return {name: parquet_bytes([table], table.schema) for name, table in tables.items()}


def read_validation(mix: OpenMix, decode: Decode) -> list[ValidationDocument]:
    """Their texts are decoded from the tokens."""
    path, found = mix.folder / DOCUMENTS_FILE, []
    rows = read_trace(path).to_pylist() if path.exists() else []
    listed = {source: list(own) for source, own in groupby(rows, itemgetter("source"))}
    for source, documents in mix.validation.items():
        texts = decode(source, documents.tokens, edges := documents.edges)
        if len(own := listed.get(source, [])) != len(texts):  # as in an earlier release's mix
            own = [{"source": source, "own": text, "file_key": None} for text in _own(texts)]
        ids_of_each = np.split(documents.tokens, edges[1:-1])
        for row, text, ids in zip(own, texts.to_pylist(), ids_of_each, strict=True):
            row["file_key"] = row["file_key"] and FileKey(**row["file_key"])
            tokens = xxhash.xxh3_64_intdigest(ids.data)
            found.append(ValidationDocument(**row, text=text, tokens=tokens))
    return found


def _own(texts: pa.LargeStringArray) -> list[str]:
    """As far as the texts alone show it."""
    documents, own = Documents(texts, np.arange(len(texts)), 0, 0, 0), OwnText()
    opening = opening_of(own.of(documents))
    return list(replace(own, opening=opening).of(documents).to_pylist())
