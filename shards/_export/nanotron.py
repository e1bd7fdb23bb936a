"""nanotron reads datatrove's format in order, so it gets our rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._disk import write_whole
from shards._export.dataset import Dataset, Job, Trainer, write_blocks
from shards._rows import DTYPES, follows_end, row_blocks

_DETOUR = "not-s3"
_WHY_DETOUR = (
    f'nanotron asserts that a dataset\'s path holds "s3", so dataset_folder goes through {_DETOUR}.'
)


def _write(data: Dataset, folder: Path) -> None:
    shape = data.shape
    for number, shard in enumerate(data.shards()):
        file = f"{number:06d}.ds"
        write_blocks(folder / file, row_blocks(shard))
        write_blocks(folder / f"{file}.index", _document_ends(shard, shape.eos, shape.bos))
        # nanotron insists on the tokenizer that is named before a bar, and a path would not move
        # with the export. With no bar it goes by its settings.
        lines = f"local tokenizer\n{shard.size}\n{shard.size / 1e6:.3g} MT"
        write_whole(folder / f"{file}.metadata", lines.encode())
    # Some ways of copying drop an empty folder.
    write_whole(folder / _DETOUR / "README", f"{_WHY_DETOUR}\n".encode())


def _document_ends(shard: NDArray[Any], eos: int, bos: int | None) -> Iterator[NDArray[Any]]:
    """The end of a row ends a document too, since the next row is another's."""
    first = 0
    for rows in row_blocks(shard):
        ends = np.ones(rows.shape, np.bool_)
        ends[:, :-1] = follows_end(rows, eos, bos)
        yield (np.flatnonzero(ends) + first + 1).astype("<u8")
        first += rows.size


def _settings(data: Dataset) -> Iterator[str]:
    job, shape = data.job, data.shape
    tokenizer = _quoted(job.to / "tokenizer")
    yield f"# With parallelism.dp: {job.world_size} and vocab_size: {shape.vocab_size}"
    if data.number:
        yield f"# Set checkpoints.resume_checkpoint_path to the checkpoint of step {data.start}"
    yield "tokenizer:"
    yield f"  tokenizer_name_or_path: {tokenizer}"
    yield "tokens:"
    yield f"  sequence_length: {shape.seq_len}"
    yield f"  train_steps: {data.stop}"
    yield f"  micro_batch_size: {data.micro_batch}"
    yield f"  batch_accumulation_per_replica: {data.accumulation}"
    yield "data_stages:"
    # It trains on the last stage only, and wants those before it listed.
    for stage in job.datasets[: data.number + 1]:
        yield f"- name: {_quoted(stage.shape.name)}"
        yield f"  start_training_step: {stage.start + 1}"
        yield f"  sequence_length: {stage.shape.seq_len}"
        yield "  data:"
        yield "    seed: 0"
        yield "    dataset:"
        yield f"      dataset_folder: {_quoted(stage.folder / _DETOUR / '..')}"
        yield f"      tokenizer_name: {tokenizer}"
        yield f"      vocab_size: {shape.vocab_size}"
        yield f"      token_size_in_bytes: {DTYPES[shape.dtype].itemsize}"
        yield "      shuffle_files: false"
        yield "      use_old_brrr_dataloader: true"


def _quoted(text: str | Path) -> str:
    # YAML does not join the two escapes that JSON would write for a character beyond U+FFFF.
    return json.dumps(str(text), ensure_ascii=False)


def _notes(job: Job) -> Iterator[str]:
    yield _WHY_DETOUR
    yield (
        "Its newer loader fails with datatrove 0.10, and the old one gives no positions, so "
        "attention is not masked between documents."
    )
    if not job.texts:
        yield (
            "It needs a tokenizer that AutoTokenizer loads, and this mix has no tokenizer.json. "
            f"Save one of the same size in {job.to / 'tokenizer'}."
        )
    if job.validation:
        yield (
            "Validation documents are left out, because its reader would take them for training "
            "data. Feed.validation() serves them."
        )


TRAINER = Trainer(_write, _settings, _notes, keeps_order=True)
