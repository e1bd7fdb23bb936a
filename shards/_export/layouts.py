"""The bytes of each trainer's format, all little-endian, written a few MB at a time.

A trainer that reads in order gets our rows. One that shuffles or samples gets each source's rows
joined up again, so that its windows do not straddle unrelated rows.
"""

import pickle
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from shards._export.dataset import Dataset
from shards._files import whole
from shards._manifest import DTYPES
from shards._streams import follows_end, row_blocks

_LLMC_MAGIC = 20240520
_MEGATRON_DTYPES = {"uint16": 8, "uint32": 4}  # 4 is int32: it has no uint32
_INDEX_BLOCK = 2**20
_GPT2_VOCABULARY = 50257

Blocks = Iterable[NDArray[Any]]


def nanotron(data: Dataset, folder: Path) -> None:
    shape = data.shape
    for number, shard in enumerate(data.shards()):
        name = f"{number:06d}.ds"
        _write(folder / name, row_blocks(shard))
        _write(folder / f"{name}.index", _document_ends(shard, shape.eos, shape.bos))
        with whole(folder / f"{name}.metadata") as file:
            lines = f"{data.tokenizer}|{shard.itemsize}\n{shard.size}\n{shard.size / 1e6:.3g} MT"
            file.write(lines.encode(errors="surrogateescape"))


def megatron(data: Dataset, folder: Path) -> None:
    _megatron_pair(data, folder, "train", data.streams())
    if data.validation:
        _megatron_pair(data, folder, "validation", ([each] for each in data.validation))


def llmc(data: Dataset, folder: Path) -> None:
    for number, shard in enumerate(data.shards()):
        header = _llmc_header(shard[..., :-1].size + 1)
        inputs = [rows[:, :-1] for rows in row_blocks(shard)]
        _write(folder / f"train_{number:06d}.bin", [header, *inputs, shard[-1, -1, -1:]])
    if data.validation:
        header = _llmc_header(sum(map(len, data.validation)))
        _write(folder / "val_000000.bin", [header, *data.validation])


def nanogpt(data: Dataset, folder: Path) -> None:
    spans = (span for stream in data.streams() for span in _without_overlap(stream))
    _write(folder / "train.bin", spans)
    if data.validation:
        _write(folder / "val.bin", data.validation)
    # Without this file its scripts assume GPT-2's tokenizer.
    if data.shape.vocab_size != _GPT2_VOCABULARY:
        with whole(folder / "meta.pkl") as file:
            pickle.dump({"vocab_size": data.shape.vocab_size}, file, protocol=4)


def olmo(data: Dataset, folder: Path) -> None:
    for number, shard in enumerate(data.shards()):
        _write(folder / f"part-{number:06d}.npy", (rows[:, :-1] for rows in row_blocks(shard)))
    if data.validation:
        _write(folder / "validation" / "validation.npy", data.validation)


def _write(path: Path, blocks: Blocks) -> None:
    with whole(path) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)


def _without_overlap(spans: Blocks) -> Iterator[NDArray[Any]]:
    return (span[1:] if number else span for number, span in enumerate(spans))


def _document_ends(shard: NDArray[Any], eos: int, bos: int | None) -> Iterator[NDArray[Any]]:
    """The end of a row ends a document too, since the next row is another's."""
    first = 0
    for rows in row_blocks(shard):
        ends = np.ones(rows.shape, np.bool_)
        ends[:, :-1] = follows_end(rows, eos, bos)
        yield (np.flatnonzero(ends) + first + 1).astype("<u8")
        first += rows.size


def _llmc_header(tokens: int) -> NDArray[Any]:
    header = np.zeros(256, "<i4")
    header[:3] = _LLMC_MAGIC, 1, tokens
    return header


def _megatron_pair(data: Dataset, folder: Path, name: str, streams: Iterable[Blocks]) -> None:
    """Each document is one sequence. Where they start waits on disk until they are counted."""
    shape, written = data.shape, 0
    with whole(folder / f"{name}.bin") as file, tempfile.TemporaryFile(dir=folder) as edges:
        for stream in streams:
            for number, span in enumerate(stream):
                if number == 0:
                    edges.write(struct.pack("<q", written))
                    written += 1
                starts = np.flatnonzero(follows_end(span, shape.eos, shape.bos)) + written
                edges.write(starts.astype("<i8").data)
                file.write(span[1:].data if number else span.data)
                written += len(span) - 1
        edges.write(struct.pack("<q", written))
        edges.flush()
        _megatron_index(folder / f"{name}.idx", edges, shape.dtype)


def _megatron_index(path: Path, spool: IO[bytes], dtype: str) -> None:
    edges = np.memmap(spool, "<i8", "r")
    count = len(edges) - 1
    blocks = [(at, min(at + _INDEX_BLOCK, count)) for at in range(0, count, _INDEX_BLOCK)]
    with whole(path) as file:
        file.write(b"MMIDIDX\0\0")
        file.write(struct.pack("<QBQQ", 1, _MEGATRON_DTYPES[dtype], count, count + 1))
        for start, stop in blocks:
            file.write(np.diff(edges[start : stop + 1]).astype("<i4").data)
        for start, stop in blocks:
            file.write((edges[start:stop] * DTYPES[dtype].itemsize).astype("<i8").data)
        for start, stop in blocks:
            file.write(np.arange(start, stop, dtype="<i8").data)
        file.write(struct.pack("<q", count))
