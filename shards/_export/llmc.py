"""llm.c's train_gpt2.py reads its files in order, so it gets our rows, without their overlap.

Its C trainer and modded-nanogpt read the same format, in ways of their own.
"""

import glob
import shlex
from collections import Counter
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
_MODDED_CUTS = (896, 2048)  # in the first third of its run, and after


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
    yield _modded_note(job)


def _modded_note(job: Job) -> str:
    shape = job.datasets[0].shape
    if GPT2_EOS not in (shape.eos, shape.bos):
        return f"modded-nanogpt cannot read this export: it looks for documents at id {GPT2_EOS}."
    built: Counter[str] = Counter()
    used = {cut: Counter[str]() for cut in _MODDED_CUTS}
    for mix in (mix for group in job.groups for mix in group):
        names = [each.name for each in mix.manifest.sources]
        for tokens, sources in zip(mix.tokens, mix.sources, strict=True):
            for own, lengths, depths in _pieces(tokens, sources):
                built.update(_by_source(names, own, lengths))
                for cut, counts in used.items():
                    counts.update(_by_source(names, own, (cut - depths).clip(0, lengths)))
    figures = (f"At {cut:,} it {_loss(built, counts)}." for cut, counts in used.items())
    return (
        "modded-nanogpt cuts every document short, has its own batches, and needs two files or "
        f"more. {' '.join(figures)}"
    )


def _pieces(
    tokens: NDArray[Any], sources: NDArray[np.uint16]
) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """A file cut at each row and marker: each piece's source, its length, and how far it starts
    after the last marker. What comes before the first marker is never used."""
    seq_len, first_row, marker = tokens.shape[-1] - 1, 0, -max(_MODDED_CUTS)
    for rows in row_blocks(tokens):
        markers = np.flatnonzero(rows[:, :-1] == GPT2_EOS)
        size = len(rows) * seq_len
        starts = np.union1d(markers, np.arange(0, size, seq_len))
        known = np.append(marker, markers)
        depths = starts - known[known.searchsorted(starts, "right") - 1]
        yield sources.ravel()[first_row + starts // seq_len], np.diff(starts, append=size), depths
        first_row, marker = first_row + len(rows), int(known[-1]) - size


def _by_source(names: list[str], sources: NDArray[Any], tokens: NDArray[Any]) -> dict[str, int]:
    totals = np.bincount(sources, tokens, len(names))
    return dict(zip(names, map(int, totals), strict=True))


def _loss(built: Counter[str], used: Counter[str]) -> str:
    before = {name: count / built.total() for name, count in built.items()}
    after = {name: used[name] / max(used.total(), 1) for name in built}
    name = max(before, key=lambda each: abs(after[each] - before[each]))
    return (
        f"uses at most {used.total() / built.total():.0%} of the tokens, and {name} goes from "
        f"{before[name]:.1%} to {after[name]:.1%}"
    )


TRAINER = Trainer(_write, _settings, _notes, keeps_order=True, only_uint16=True)
