"""Check a chain's shards, and write them in a trainer's format: all of the export, or none of it.

A trainer that reads in order gets our rows. One that shuffles or samples gets each source's rows
joined up again, so that its windows do not straddle unrelated rows. All formats are little-endian.
Reads each shard twice, once for its checksum, and holds a few MB.
"""

import contextlib
import json
import pickle
import shlex
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from shards._disk import whole, write_whole
from shards._errors import ShardError
from shards._manifest import REMEDY, Manifest
from shards._open import OpenMix, open_chain
from shards._rows import DTYPES, follows_end, joined, row_blocks, source_rows

_LLMC_MAGIC = 20240520
_MEGATRON_DTYPES = {"uint16": 8, "uint32": 4}  # 4 is int32: it has no uint32
_INDEX_BLOCK = 2**20
_GPT2_VOCABULARY = 50257

Blocks = Iterable[NDArray[Any]]

_FORMAT = 1
_RECORD = "export.json"
_STAGING = ".export.tmp"


@dataclass(frozen=True)
class Dataset:
    mixes: tuple[OpenMix, ...]  # cut to the steps that are in the chain
    validation: tuple[NDArray[Any], ...]
    tokenizer: str  # what `AutoTokenizer.from_pretrained` would take
    advance: Callable[[int], None]

    @property
    def shape(self) -> Manifest:
        """For what the mixes have in common: rows, seq_len, dtype and the vocabulary."""
        return self.mixes[0].manifest

    @property
    def steps(self) -> int:
        return sum(mix.steps for mix in self.mixes)

    def shards(self) -> Iterator[NDArray[Any]]:
        for mix in self.mixes:
            for tokens in mix.tokens:
                yield tokens
                self.advance(tokens.nbytes)

    def streams(self) -> Iterator[Iterator[NDArray[Any]]]:
        """For each source, the spans of its stream. Neighbouring spans share one token."""
        for mix in self.mixes:
            for source in range(len(mix.manifest.sources)):
                yield self._spans(mix, source)

    def _spans(self, mix: OpenMix, source: int) -> Iterator[NDArray[Any]]:
        for tokens, sources in zip(mix.tokens, mix.sources, strict=True):
            for rows in source_rows(tokens, sources, source):
                yield joined(rows)
                self.advance(rows.nbytes)


def _write_nanotron(data: Dataset, folder: Path) -> None:
    shape = data.shape
    for number, shard in enumerate(data.shards()):
        name = f"{number:06d}.ds"
        _write(folder / name, row_blocks(shard))
        _write(folder / f"{name}.index", _document_ends(shard, shape.eos, shape.bos))
        lines = f"{data.tokenizer}|{shard.itemsize}\n{shard.size}\n{shard.size / 1e6:.3g} MT"
        write_whole(folder / f"{name}.metadata", lines.encode(errors="surrogateescape"))


def _write_megatron(data: Dataset, folder: Path) -> None:
    _megatron_pair(data, folder, "train", data.streams())
    if data.validation:
        _megatron_pair(data, folder, "validation", ([each] for each in data.validation))


def _write_llmc(data: Dataset, folder: Path) -> None:
    for number, shard in enumerate(data.shards()):
        header = _llmc_header(shard[..., :-1].size + 1)
        inputs = [rows[:, :-1] for rows in row_blocks(shard)]
        _write(folder / f"train_{number:06d}.bin", [header, *inputs, shard[-1, -1, -1:]])
    if data.validation:
        header = _llmc_header(sum(map(len, data.validation)))
        _write(folder / "val_000000.bin", [header, *data.validation])


def _write_nanogpt(data: Dataset, folder: Path) -> None:
    spans = (span for stream in data.streams() for span in _without_overlap(stream))
    _write(folder / "train.bin", spans)
    if data.validation:
        _write(folder / "val.bin", data.validation)
    # Without this file its scripts assume GPT-2's tokenizer.
    if data.shape.vocab_size != _GPT2_VOCABULARY:
        meta = pickle.dumps({"vocab_size": data.shape.vocab_size}, protocol=4)
        write_whole(folder / "meta.pkl", meta)


def _write_olmo(data: Dataset, folder: Path) -> None:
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


@dataclass(frozen=True)
class Trainer:
    write: Callable[[Dataset, Path], None]
    settings: Callable[[Dataset, Path], list[str]]
    keeps_order: bool  # and with it each batch's shares, and the order of mixes
    only_uint16: bool
    notes: tuple[str, ...]


def _nanotron_settings(data: Dataset, folder: Path) -> list[str]:
    return [
        f"dataset_folder: {json.dumps(str(folder))}",
        "shuffle_files: false",
        f"sequence_length: {data.shape.seq_len}",
        f"train_steps: {data.steps}",
        f"# dp x micro_batch_size x batch_accumulation_per_replica = {data.shape.rows}",
    ]


def _megatron_settings(data: Dataset, folder: Path) -> list[str]:
    train, validation = (shlex.quote(str(folder / name)) for name in ("train", "validation"))
    return [
        f"--train-data-path {train}",
        f"--valid-data-path {validation}" if data.validation else "--eval-iters 0",
        f"--seq-length {data.shape.seq_len}",
        f"--global-batch-size {data.shape.rows}",
        f"--train-iters {data.steps}",
    ]


def _llmc_settings(data: Dataset, folder: Path) -> list[str]:
    validation = [f"--input_val_bin {shlex.quote(str(folder / 'val_*.bin'))}"]
    return [
        f"--input_bin {shlex.quote(str(folder / 'train_*.bin'))}",
        *(validation if data.validation else []),
        f"--sequence_length {data.shape.seq_len}",
        f"--total_batch_size {data.shape.rows * data.shape.seq_len}",
        f"--num_iterations {data.steps}",
        "--overfit_single_batch 0",
    ]


def _nanogpt_settings(data: Dataset, folder: Path) -> list[str]:
    missing = "# train.py needs a val.bin: set validation_documents for a source, and export again"
    return [
        f"dataset = {str(folder)!r}",
        f"block_size = {data.shape.seq_len}",
        f"max_iters = {data.steps}",
        f"# batch_size x gradient_accumulation_steps = {data.shape.rows}",
        *([] if data.validation else [missing]),
    ]


def _olmo_settings(data: Dataset, folder: Path) -> list[str]:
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
        _write_nanotron,
        _nanotron_settings,
        keeps_order=True,
        only_uint16=False,
        notes=(
            "Validation documents are left out, because datatrove's reader would take them for "
            "training data. Feed.validation() serves them.",
        ),
    ),
    "megatron": Trainer(
        _write_megatron,
        _megatron_settings,
        keeps_order=False,
        only_uint16=False,
        notes=(
            "GPTDataset shuffles documents and samples, so it is given documents.",
            _OTHER_MIXES,
        ),
    ),
    "llmc": Trainer(
        _write_llmc,
        _llmc_settings,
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
        _write_nanogpt,
        _nanogpt_settings,
        keeps_order=False,
        only_uint16=True,
        notes=(
            "nanoGPT samples at random offsets, so it sees some tokens twice and others never.",
            _OTHER_MIXES,
        ),
    ),
    "olmo": Trainer(
        _write_olmo,
        _olmo_settings,
        keeps_order=True,
        only_uint16=False,
        notes=(
            "The .npy files have no header, as OLMo expects: numpy.load cannot read them.",
            "The order survives only with shuffle=False. OLMo predicts seq_len - 1 tokens a row.",
        ),
    ),
}


@dataclass(frozen=True)
class Exported:
    folder: str
    mixes: tuple[str, ...]
    steps: int
    rows: int
    seq_len: int
    settings: tuple[str, ...]


@dataclass(frozen=True)
class Export:
    trainer: str
    build_id: str
    vocab_size: int
    eos: int
    keeps_batch_shares: bool
    keeps_mix_order: bool
    datasets: tuple[Exported, ...]
    notes: tuple[str, ...]


def export_chain(
    folder: Path,
    name: str,
    to: Path,
    tokenizer: str | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Export:
    """`tokenizer` is its name on the Hub; without one, the mix's own copy goes into the export.
    `advance` is told the bytes of rows as they are read."""
    trainer, chain, to = TRAINERS[name], open_chain(folder), to.absolute()
    last = chain[-1].manifest
    if trainer.only_uint16 and last.dtype != "uint16":
        others = ", ".join(key for key, each in TRAINERS.items() if not each.only_uint16)
        raise ShardError(
            f"The {name} format holds ids up to 65,535, and this vocabulary has "
            f"{last.vocab_size:,}. Use one of {others}, or shards.Feed."
        )
    if to.resolve().is_relative_to(folder.resolve()):
        raise ShardError(f"{to} is inside the mix, which a run replaces. Choose another folder.")
    mixes = tuple(each.served() for each in chain)
    shapes = {(each.manifest.rows, each.manifest.seq_len) for each in mixes}
    together = trainer.keeps_order and len(shapes) == 1
    groups = [mixes] if together else [(each,) for each in mixes]
    validation = tuple(each for each in chain[-1].validation.values() if len(each))

    with _staging(to) as staging:
        for mix in chain:
            _check(mix)
        if tokenizer is None:
            tokenizer = str(to / "tokenizer")
            _copy_tokenizer(folder, staging / "tokenizer")
        datasets = []
        for group in groups:
            data = Dataset(group, validation, tokenizer, advance)
            place = data.shape.name if len(groups) > 1 else ""
            trainer.write(data, staging / place)
            names, settings = (m.manifest.name for m in group), trainer.settings(data, to / place)
            shape = data.steps, data.shape.rows, data.shape.seq_len
            datasets.append(Exported(str(to / place), tuple(names), *shape, tuple(settings)))
        export = Export(
            trainer=name,
            build_id=last.build_id,
            vocab_size=last.vocab_size,
            eos=last.eos,
            keeps_batch_shares=trainer.keeps_order,
            keeps_mix_order=together,
            datasets=tuple(datasets),
            notes=trainer.notes,
        )
        record = msgspec.json.encode({"format": _FORMAT, **msgspec.to_builtins(export)})
        write_whole(staging / _RECORD, msgspec.json.format(record) + b"\n")
    return export


def _check(mix: OpenMix) -> None:
    manifest = mix.manifest
    files = [*(s.tokens for s in manifest.shards), *(s.sources for s in manifest.shards)]
    files += [each.tokens for each in manifest.validation]
    arrays = [*mix.tokens, *mix.sources, *mix.validation.values()]
    for file, content in zip(files, arrays, strict=True):
        if xxhash.xxh3_128_hexdigest(content.data) != file.checksum:
            raise ShardError(f"{file.name} of {manifest.name!r} fails its checksum. {REMEDY}")


def _copy_tokenizer(folder: Path, to: Path) -> None:
    if (folder / "tokenizer.json").exists():
        to.mkdir()
        shutil.copyfile(folder / "tokenizer.json", to / "tokenizer.json")
        config = '{"tokenizer_class": "PreTrainedTokenizerFast"}\n'
        (to / "tokenizer_config.json").write_text(config)


@contextlib.contextmanager
def _staging(to: Path) -> Iterator[Path]:
    """Inside `to`, which may be a mount point. Its entries move up at the end, the record last."""
    made = not to.exists()
    if not made and not to.is_dir():
        raise ShardError(f"{to} is a file. Give a new or empty folder.")
    if not made and (found := min(to.iterdir(), default=None)):
        raise ShardError(f"{to} already holds {found.name}. Give a new or empty folder.")
    staging = to / _STAGING
    staging.mkdir(parents=True)
    try:
        yield staging
        for entry in sorted(staging.iterdir(), key=lambda each: each.name == _RECORD):
            entry.rename(to / entry.name)
    finally:
        shutil.rmtree(staging)
        if made and not any(to.iterdir()):
            to.rmdir()
