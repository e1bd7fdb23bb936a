"""What each trainer must be told, and what it keeps of a mix. Plain data and strings."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shards._export import layouts
from shards._export.dataset import Dataset


@dataclass(frozen=True)
class Trainer:
    write: Callable[[Dataset, Path], None]
    settings: Callable[[Dataset, Path], list[str]]
    keeps_order: bool  # and with it each batch's shares, and the order of mixes
    only_uint16: bool
    notes: tuple[str, ...]


def _nanotron(data: Dataset, folder: Path) -> list[str]:
    return [
        f"dataset_folder: {json.dumps(str(folder))}",
        "shuffle_files: false",
        f"sequence_length: {data.shape.seq_len}",
        f"train_steps: {data.steps}",
        f"# dp x micro_batch_size x batch_accumulation_per_replica = {data.shape.rows}",
    ]


def _megatron(data: Dataset, folder: Path) -> list[str]:
    train, validation = (shlex.quote(str(folder / name)) for name in ("train", "validation"))
    return [
        f"--train-data-path {train}",
        f"--valid-data-path {validation}" if data.validation else "--eval-iters 0",
        f"--seq-length {data.shape.seq_len}",
        f"--global-batch-size {data.shape.rows}",
        f"--train-iters {data.steps}",
    ]


def _llmc(data: Dataset, folder: Path) -> list[str]:
    validation = [f"--input_val_bin {shlex.quote(str(folder / 'val_*.bin'))}"]
    return [
        f"--input_bin {shlex.quote(str(folder / 'train_*.bin'))}",
        *(validation if data.validation else []),
        f"--sequence_length {data.shape.seq_len}",
        f"--total_batch_size {data.shape.rows * data.shape.seq_len}",
        f"--num_iterations {data.steps}",
        "--overfit_single_batch 0",
    ]


def _nanogpt(data: Dataset, folder: Path) -> list[str]:
    missing = "# train.py needs a val.bin: set validation_documents for a source, and export again"
    return [
        f"dataset = {str(folder)!r}",
        f"block_size = {data.shape.seq_len}",
        f"max_iters = {data.steps}",
        f"# batch_size x gradient_accumulation_steps = {data.shape.rows}",
        *([] if data.validation else [missing]),
    ]


def _olmo(data: Dataset, folder: Path) -> list[str]:
    shape = data.shape
    return [
        f"NumpyFSLDatasetConfig(paths=[{str(folder / 'part-*.npy')!r}], expand_glob=True,",
        f"    sequence_length={shape.seq_len}, dtype=NumpyDatasetDType.{shape.dtype}, ...)",
        "NumpyDataLoaderBase.wrap_numpy_dataset(dataset, shuffle=False,",
        f"    global_batch_size={shape.rows * shape.seq_len}, ...)",
    ]


_OTHER_MIXES = (
    "Each mix is a dataset of its own. When you go on to the next, make the trainer start at its "
    "first sample. To keep every batch as it was built, use shards.Feed."
)

TRAINERS = {
    "nanotron": Trainer(
        layouts.nanotron,
        _nanotron,
        keeps_order=True,
        only_uint16=False,
        notes=(
            "Validation documents are left out, because datatrove's reader would take them for "
            "training data. Feed.validation() serves them.",
        ),
    ),
    "megatron": Trainer(
        layouts.megatron,
        _megatron,
        keeps_order=False,
        only_uint16=False,
        notes=(
            "GPTDataset shuffles documents and samples, so it is given documents.",
            _OTHER_MIXES,
        ),
    ),
    "llmc": Trainer(
        layouts.llmc,
        _llmc,
        keeps_order=True,
        only_uint16=True,
        notes=(
            "The format has no overlap between rows, so a row's last target comes from the next.",
            "The settings are for train_gpt2.py, which reads in order; on several GPUs, its ranks "
            "above 0 skip their last micro-batch of each file. The C trainer shuffles, and "
            "modded-nanogpt cuts at id 50256: with those only the totals survive.",
        ),
    ),
    "nanogpt": Trainer(
        layouts.nanogpt,
        _nanogpt,
        keeps_order=False,
        only_uint16=True,
        notes=(
            "nanoGPT samples at random offsets, so it sees some tokens twice and others never.",
            _OTHER_MIXES,
        ),
    ),
    "olmo": Trainer(
        layouts.olmo,
        _olmo,
        keeps_order=True,
        only_uint16=False,
        notes=(
            "The .npy files have no header, as OLMo expects: numpy.load cannot read them.",
            "The order survives only with shuffle=False. OLMo predicts seq_len - 1 tokens a row.",
        ),
    ),
}
