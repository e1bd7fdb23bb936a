"""llm.c's train_gpt2.py reads its files in order, so it gets our rows, without their overlap.

Its C trainer and modded-nanogpt read the same format, in ways of their own.
"""

import glob
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._export.dataset import (
    GPT2_EOS,
    GPT2_VOCABULARY,
    Dataset,
    Job,
    Trainer,
    interval,
    write_blocks,
)
from shards._rows import row_blocks

_MAGIC = 20240520
_LONGEST_ROW = 1024


def _write(data: Dataset, folder: Path) -> None:
    # A rank leaves a file unless a pass of all ranks still fits after its own place in it. So
    # without this padding, which is never read, ranks above 0 lose their last micro-batch.
    unread = (data.job.world_size - 1) * data.micro_batch * data.shape.seq_len
    padding = np.full(unread, data.shape.eos, "<u2")
    for number, shard in enumerate(data.shards()):
        header = _header(shard[..., :-1].size + 1 + unread)
        inputs = [rows[:, :-1] for rows in row_blocks(shard)]
        blocks = [header, *inputs, shard[-1, -1, -1:], padding]
        write_blocks(folder / f"train_{number:06d}.bin", blocks)
    if data.job.validation:
        header = _header(data.job.validation_tokens)
        write_blocks(folder / "val_000000.bin", [header, *data.job.validation])


def _header(tokens: int) -> NDArray[Any]:
    header = np.zeros(256, "<i4")
    header[:3] = _MAGIC, 1, tokens
    return header


def _settings(data: Dataset) -> Iterator[str]:
    folder, shape = glob.escape(str(data.folder)), data.shape
    yield f"--input_bin {shlex.quote(f'{folder}/train_*.bin')}"
    if passes := _validation_passes(data):
        yield f"--input_val_bin {shlex.quote(f'{folder}/val_*.bin')}"
        yield f"--val_loss_every {interval(data.steps)}"
        yield f"--val_max_steps {passes}"
    # The default, gpt2, is OpenAI's trained weights.
    yield "--model d12"
    yield f"--sequence_length {shape.seq_len}"
    yield f"--batch_size {data.micro_batch}"
    yield f"--total_batch_size {shape.rows * shape.seq_len}"
    yield f"--num_iterations {data.steps}"
    yield "--overfit_single_batch 0"
    yield "--write_tensors 0"


def _validation_passes(data: Dataset) -> int:
    return max(data.job.validation_tokens - 1, 0) // _pass_tokens(data)


def _pass_tokens(data: Dataset) -> int:
    return data.job.world_size * data.micro_batch * data.shape.seq_len


def _notes(job: Job) -> Iterator[str]:
    datasets = job.datasets
    shape, longest = datasets[0].shape, max(each.shape.seq_len for each in datasets)
    yield "The settings are for train_gpt2.py. A row's last target comes from the next row."
    if longest > _LONGEST_ROW:
        yield (
            f"It will stop: it takes rows of up to {_LONGEST_ROW:,} tokens, and these have "
            f"{longest:,}. Raise its block_size and the assertion on T."
        )
    if shape.vocab_size > GPT2_VOCABULARY:
        yield (
            f"It will stop: its model has {GPT2_VOCABULARY:,} ids, and this vocabulary has "
            f"{shape.vocab_size:,}. Raise its vocab_size."
        )
    if job.world_size == 1:
        files = sum(len(mix.tokens) for each in datasets for mix in each.mixes)
        yield (
            "The order is kept on one rank only. On more, ranks above 0 lose a micro-batch of "
            f"each file ({files:,} here), and end on the first mix again. Export with --world-size."
        )
    else:
        yield (
            f"The order is kept only on {job.world_size} ranks and with this --batch_size, for "
            "which each file ends in padding that is never read."
        )
    if job.validation and not all(map(_validation_passes, datasets)):
        yield (
            f"The {job.validation_tokens:,} validation tokens are too few for it, as it needs "
            f"over {max(map(_pass_tokens, datasets)):,}. Raise validation_documents."
        )
    if len(datasets) > 1:
        yield (
            "It saves no checkpoint, so it cannot go on from one of these datasets to the next. "
            "Give the mixes one shape, or use shards.Feed."
        )
    yield "The C trainer shuffles files and batches, which mixes later mixes into earlier ones."
    if GPT2_EOS in (shape.eos, shape.bos):
        yield (
            "modded-nanogpt cuts every document short, at 896 tokens and later at 2,048, which "
            "changes the shares. It has its own batches, and needs two files or more."
        )
    else:
        yield f"modded-nanogpt cannot read this export: it looks for documents at id {GPT2_EOS}."


TRAINER = Trainer(_write, _settings, _notes, keeps_order=True, only_uint16=True)
