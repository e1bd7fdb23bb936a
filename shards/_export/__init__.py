"""Check a chain's shards, and write them in a trainer's format: all of the export, or none of it.

A trainer that reads in order gets our rows. One that shuffles or samples gets each source's rows
joined up again, so that its windows do not straddle unrelated rows. All formats are little-endian.
Reads each shard twice, once for its checksum, and holds a few MB.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from shards._disk import JOURNAL, STAGING, whole_folder, write_whole
from shards._errors import ShardError
from shards._export import llmc, megatron, nanogpt, nanotron, olmo, parquet
from shards._export.dataset import Dataset, Job, TokenTexts
from shards._manifest import REMEDY, fault_of, refuse_sweep
from shards._open import OpenMix, open_chain
from shards._tokenizer import TOKENIZER_FILE, TOKENIZER_FILES, read_config, write_tokenizer

TRAINERS = {
    "nanotron": nanotron.TRAINER,
    "megatron": megatron.TRAINER,
    "llmc": llmc.TRAINER,
    "nanogpt": nanogpt.TRAINER,
    "olmo": olmo.TRAINER,
    "parquet": parquet.TRAINER,
}

_FORMAT = 1
_RECORD = "export.json"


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
    world_size: int = 1


def export_chain(
    folder: Path,
    name: str,
    to: Path,
    texts: TokenTexts | None = None,
    advance: Callable[[int], None] = lambda _: None,
    world_size: int = 1,
) -> Export:
    """`advance` is told the bytes of rows as they are read."""
    trainer, chain, to = TRAINERS[name], open_chain(folder), to.absolute()
    refuse_sweep(folder)
    folder, last = chain[-1].folder, chain[-1].manifest
    if not trainer.holds_masks and (masked := [e for e in chain if e.manifest.has_masks]):
        others = " or ".join(f"--format {key}" for key, e in TRAINERS.items() if e.holds_masks)
        raise ShardError(
            f"{masked[0].manifest.name!r} has packed rows, and the {name} format cannot say which "
            f"of their tokens are padding or not trained on. Use {others}, or shards.Feed."
        )
    if trainer.only_uint16 and last.dtype != "uint16":
        others = ", ".join(key for key, each in TRAINERS.items() if not each.only_uint16)
        raise ShardError(
            f"The {name} format holds ids up to 65,535, and this vocabulary has "
            f"{last.vocab_size:,}. Use one of {others}, or shards.Feed."
        )
    if to.resolve().is_relative_to(folder.resolve()):
        raise ShardError(f"{to} is inside the mix, which a run replaces. Choose another folder.")
    mixes = tuple(each.served() for each in chain)
    for each in mixes:
        if world_size < 1 or each.manifest.rows % world_size:
            raise ShardError(
                f"The {each.manifest.rows} rows of {each.manifest.name!r} do not split over "
                f"{world_size} ranks. Give a --world-size that divides {each.manifest.rows}."
            )
    shapes = {(each.manifest.rows, each.manifest.seq_len) for each in mixes}
    together = trainer.keeps_order and len(shapes) == 1
    groups = (mixes,) if together else tuple((each,) for each in mixes)
    validation = tuple(each for each in chain[-1].validation.values() if len(each.tokens))
    job = Job(groups, validation, texts, world_size, to, advance)

    with whole_folder(to, last=_RECORD) as staging:
        if found := {each.name for each in to.iterdir()} - {JOURNAL, STAGING}:
            raise ShardError(f"{to} already holds {min(found)}. Give a new or empty folder.")
        for mix in chain:
            _check(mix)
        # Also one from the Hub, where it may change, or have other markers and another template.
        if (folder / TOKENIZER_FILE).exists():
            content = (folder / TOKENIZER_FILE).read_bytes()
            write_tokenizer(staging / "tokenizer", content, last.eos, last.bos, read_config(folder))
        for data in job.datasets:
            trainer.write(data, staging / data.place)
        export = Export(
            trainer=name,
            build_id=last.build_id,
            vocab_size=last.vocab_size,
            eos=last.eos,
            keeps_batch_shares=trainer.keeps_order,
            keeps_mix_order=together,
            datasets=tuple(_exported(each, trainer.settings(each)) for each in job.datasets),
            notes=tuple(trainer.notes(job)),
            world_size=world_size,
        )
        record = msgspec.json.encode({"format": _FORMAT, **msgspec.to_builtins(export)})
        write_whole(staging / _RECORD, msgspec.json.format(record) + b"\n")
    return export


def _exported(data: Dataset, settings: Iterable[str]) -> Exported:
    names, shape = tuple(mix.manifest.name for mix in data.mixes), data.shape
    return Exported(str(data.folder), names, data.steps, shape.rows, shape.seq_len, tuple(settings))


def _check(mix: OpenMix) -> None:
    """Of the files beside the shards, only the tokenizer goes into an export."""
    manifest = mix.manifest
    unused = {file.name for file in manifest.files} - set(TOKENIZER_FILES)
    for file in (each for each in manifest.stored if each.name not in unused):
        if fault := fault_of(mix.folder, file):
            raise ShardError(f"{fault} {REMEDY}")
