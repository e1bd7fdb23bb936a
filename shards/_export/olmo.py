"""OLMo-core can read in order, so it gets our rows, dealt out as its ranks will take them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._export.dataset import Dataset, Job, Trainer, write_blocks
from shards._masks import Masks, unpack_masks
from shards._rows import block_rows


def _write(data: Dataset, folder: Path) -> None:
    job = data.job
    for number, (shard, masks) in enumerate(zip(data.shards(), data.masks(), strict=True)):
        write_blocks(folder / f"part-{number:06d}.npy", _dealt(shard, job.world_size))
        if job.has_masks:
            trained = _dealt(_trained(shard, masks), job.world_size)
            write_blocks(folder / f"mask-{number:06d}.npy", trained)
    if job.validation:
        write_blocks(folder / "validation" / "validation.npy", job.validation)
    if job.validation and job.has_masks:
        trained = (_trained(each.tokens, each.masks) for each in job.held_out)
        write_blocks(folder / "validation" / "mask.npy", trained)


def _trained(tokens: NDArray[Any], masks: Masks | None) -> NDArray[np.bool_]:
    if masks is None:
        return np.ones(tokens.shape, np.bool_)
    return unpack_masks(masks[..., :1, :], tokens.shape[-1])[0]


def _dealt(shard: NDArray[Any], ranks: int) -> Iterator[NDArray[Any]]:
    """A rank of OLMo's takes every n-th row, where ours takes a slice, which holds the shares."""
    rows, size = shard.reshape(-1, shard.shape[-1]), shard.shape[1]
    order = np.arange(size).reshape(ranks, -1).T.ravel()
    most = block_rows(rows[0].nbytes)
    for first in range(0, len(rows), most):
        steps, places = np.divmod(np.arange(first, min(first + most, len(rows))), size)
        yield rows[steps * size + order[places], :-1]


def _settings(data: Dataset) -> Iterator[str]:
    shape = data.shape
    yield "tokenizer = TokenizerConfig("
    yield f"    vocab_size={shape.vocab_size}, bos_token_id={shape.bos},"
    yield f"    eos_token_id={shape.eos}, pad_token_id={shape.eos},"
    yield ")"
    yield "dataset = NumpyFSLDatasetConfig("
    yield f"    paths=[{str(data.folder / 'part-*.npy')!r}], expand_glob=True,"
    if data.job.has_masks:
        yield f"    label_mask_paths=[{str(data.folder / 'mask-*.npy')!r}],"
    yield f"    sequence_length={shape.seq_len}, dtype=NumpyDatasetDType.{shape.dtype},"
    yield "    tokenizer=tokenizer, work_dir='dataset-cache',"
    yield ").build()"
    yield "data_loader = NumpyDataLoaderConfig("
    yield f"    global_batch_size={shape.rows * shape.seq_len}, seed=0"
    yield ").build(dataset, dp_process_group=train_module.dp_process_group)"
    yield "data_loader.shuffle = False  # the config has no such field"
    yield f"max_duration = Duration.steps({data.steps})  # for TrainerConfig"


def _notes(job: Job) -> Iterator[str]:
    yield "The .npy files have no header, as OLMo expects: numpy.load cannot read them."
    seq_len = job.datasets[0].shape.seq_len
    yield f"OLMo predicts all but the first token of a row: {seq_len - 1:,} of {seq_len:,}."
    if job.has_masks:
        yield "It does not know where packed documents start, so they attend to each other."
    if job.world_size > 1:
        yield f"Each rank has its shares only with {job.world_size} data-parallel ranks."
    else:
        yield (
            "A rank takes every n-th row, so with several ranks it does not get the batch's "
            "shares. Export with --world-size."
        )
    if len(job.groups) > 1:
        yield (
            "Each dataset is a run of its own. Start a later one with the checkpoint before it as "
            "load_path, and load_trainer_state=False."
        )


TRAINER = Trainer(_write, _settings, _notes, keeps_order=True, holds_masks=True)
