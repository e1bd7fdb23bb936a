"""TRL and axolotl read tokenized Parquet in order, so they get our rows, with their masks."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shards._disk import whole
from shards._export.dataset import Dataset, Job, Trainer
from shards._feed import IGNORED
from shards._masks import Masks, joined_masks, unpack_masks
from shards._rows import row_blocks

_COLUMNS = ("input_ids", "labels", "seq_lengths", "attention_mask")  # the last is for axolotl
_SCHEMA = pa.schema(dict.fromkeys(_COLUMNS, pa.list_(pa.int32())))

_MaskedRows = tuple[NDArray[Any], Masks | None]


def _write(data: Dataset, folder: Path) -> None:
    for number, (tokens, masks) in enumerate(zip(data.shards(), data.masks(), strict=True)):
        _write_file(folder / f"train-{number:06d}.parquet", data, [(tokens, masks)])
    if validation := _validation(data):
        _write_file(folder / "validation.parquet", data, validation)


def _validation(data: Dataset) -> list[_MaskedRows]:
    found = (each.rows(data.shape.seq_len) for each in data.job.held_out)
    return [(tokens, masks) for tokens, masks in found if len(tokens)]


def _write_file(path: Path, data: Dataset, parts: Iterable[_MaskedRows]) -> None:
    eos, bos = data.shape.eos, data.shape.bos
    with whole(path) as file, pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
        for tokens, stored in parts:
            masks, first = None if stored is None else stored.reshape(-1, *stored.shape[-2:]), 0
            for rows in row_blocks(tokens):
                own = joined_masks(rows, eos, bos) if masks is None else masks[first:][: len(rows)]
                writer.write_table(_table(rows, own))
                first += len(rows)


def _table(rows: NDArray[Any], masks: Masks) -> pa.Table:
    trained, starts = unpack_masks(masks, rows.shape[1])
    ids, edges = rows.astype(np.int32).ravel(), np.arange(0, rows.size + 1, rows.shape[1])
    firsts = np.flatnonzero(starts)
    columns = (
        (edges, ids),
        (edges, np.where(trained.ravel(), ids, IGNORED)),
        (firsts.searchsorted(edges), np.diff(firsts, append=rows.size)),
        (edges, np.ones_like(ids)),
    )
    return pa.table([pa.ListArray.from_arrays(*each) for each in columns], schema=_SCHEMA)


def _settings(data: Dataset) -> Iterator[str]:
    job, train = data.job, glob.escape(str(data.folder)) + "/train-*.parquet"
    yield "from datasets import Dataset"
    yield "from transformers import AutoTokenizer"
    yield "from trl import SFTConfig, SFTTrainer"
    yield "args = SFTConfig("
    yield "    max_length=None, dataset_kwargs={'skip_prepare_dataset': True},"
    yield f"    train_sampling_strategy='sequential', max_steps={data.steps},"
    yield f"    per_device_train_batch_size={data.micro_batch},"
    yield f"    gradient_accumulation_steps={data.accumulation},"
    yield ")"
    yield "trainer = SFTTrainer("
    yield "    model, args,"
    yield f"    train_dataset=Dataset.from_parquet({train!r}),"
    if _validation(data):
        yield f"    eval_dataset=Dataset.from_parquet({train.replace('train-*', 'validation')!r}),"
    if job.texts:
        tokenizer = str(job.to / "tokenizer")
        yield f"    processing_class=AutoTokenizer.from_pretrained({tokenizer!r}),"
    yield ")"


def _notes(job: Job) -> Iterator[str]:
    yield (
        "A row has one token more than seq_len, for its last target. TRL keeps its documents "
        "apart, and trains on the first token of none."
    )
    yield (
        "For axolotl, give the files with an empty `type:`, and set shuffle_merged_datasets: "
        "false, curriculum_sampling: true and sample_packing: false. It does not read "
        "seq_lengths, so a row's documents attend to each other."
    )
    if len(job.groups) > 1:
        yield "Each dataset is a run of its own. Start a later one from the model before it."


TRAINER = Trainer(_write, _settings, _notes, keeps_order=True, holds_masks=True)
