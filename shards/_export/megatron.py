"""Megatron-LM shuffles documents and samples, so it gets documents, one mix at a time."""

import shlex
import struct
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from shards._disk import whole
from shards._export.dataset import Blocks, Dataset, Job, Trainer, interval
from shards._rows import DTYPES, follows_end

_DTYPE_CODES = {"uint16": 8, "uint32": 4}  # 4 is int32: it has no uint32
_INDEX_BLOCK = 2**20


def _write(data: Dataset, folder: Path) -> None:
    _write_pair(data, folder, "train", data.streams())
    if data.job.validation:
        _write_pair(data, folder, "validation", ([each] for each in data.job.validation))


def _write_pair(data: Dataset, folder: Path, name: str, streams: Iterable[Blocks]) -> None:
    """Each document is one sequence. Their starts go to a temporary file until all are known."""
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
        _write_index(folder / f"{name}.idx", edges, shape.dtype)


def _write_index(path: Path, spool: IO[bytes], dtype: str) -> None:
    edges = np.memmap(spool, "<i8", "r")
    count = len(edges) - 1
    blocks = [(at, min(at + _INDEX_BLOCK, count)) for at in range(0, count, _INDEX_BLOCK)]
    with whole(path) as file:
        file.write(b"MMIDIDX\0\0")
        file.write(struct.pack("<QBQQ", 1, _DTYPE_CODES[dtype], count, count + 1))
        for start, stop in blocks:
            file.write(np.diff(edges[start : stop + 1]).astype("<i4").data)
        for start, stop in blocks:
            file.write((edges[start:stop] * DTYPES[dtype].itemsize).astype("<i8").data)
        for start, stop in blocks:
            file.write(np.arange(start, stop, dtype="<i8").data)
        file.write(struct.pack("<q", count))


def _settings(data: Dataset) -> Iterator[str]:
    job, shape = data.job, data.shape
    yield f"--train-data-path {shlex.quote(str(data.folder / 'train'))}"
    if job.validation:
        yield f"--valid-data-path {shlex.quote(str(data.folder / 'validation'))}"
    batches = -(-job.validation_tokens // (shape.rows * shape.seq_len))
    yield f"--eval-iters {batches}"
    yield "--tokenizer-type NullTokenizer"
    yield f"--vocab-size {shape.vocab_size}"
    yield f"--null-tokenizer-eod-id {shape.eos}"
    yield f"--seq-length {shape.seq_len}"
    yield f"--max-position-embeddings {max(each.shape.seq_len for each in job.datasets)}"
    yield f"--global-batch-size {shape.rows}"
    yield f"--micro-batch-size {data.micro_batch}"
    if _has_phases(job):
        # It saves and exits at each of these, and then starts the next data at its first sample.
        # With --train-iters, it fails to count a phase's samples.
        starts = ",".join(str(each.start) for each in job.datasets[1:])
        yield f"--phase-transition-iterations {starts}"
        yield f"--train-samples {job.steps * shape.rows}"
        every, checkpoints = interval(job.steps), "checkpoints"
    else:
        yield f"--train-iters {data.steps}"
        if data.number:
            yield f"--pretrained-checkpoint {_checkpoints(job.datasets[data.number - 1])}"
        every, checkpoints = interval(data.steps), _checkpoints(data)
    yield f"--eval-interval {every}"
    yield f"--save-interval {every}"
    yield f"--save {checkpoints}"
    yield f"--load {checkpoints}"


def _has_phases(job: Job) -> bool:
    """Megatron's phases must have one batch size."""
    return len(job.groups) > 1 and len({each.shape.rows for each in job.datasets}) == 1


def _checkpoints(data: Dataset) -> str:
    return shlex.quote(str(Path("checkpoints", data.place)))


def _notes(job: Job) -> Iterator[str]:
    yield (
        "GPTDataset shuffles each mix, and reads it once. To keep every batch as it was built, "
        "use shards.Feed."
    )
    if _has_phases(job):
        yield (
            "Run the mixes in turn, with the same other flags. Give the learning rate's schedule "
            "in samples, as with --lr-warmup-samples."
        )
    elif len(job.groups) > 1:
        sizes = " and ".join(dict.fromkeys(str(each.shape.rows) for each in job.datasets))
        yield (
            f"Megatron cannot go on to new data with another batch size, and these have {sizes} "
            "rows. So each mix starts from the weights of the one before, with a new optimizer "
            "and schedule."
        )


TRAINER = Trainer(_write, _settings, _notes, keeps_order=False)
