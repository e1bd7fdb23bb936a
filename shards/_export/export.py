"""Check a chain's shards, and write them for a trainer: all of the export, or none of it.

Reads each shard twice, once for its checksum, and holds a few MB.
"""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import xxhash

from shards._errors import ShardError
from shards._export.dataset import Dataset
from shards._export.trainers import TRAINERS
from shards._files import whole
from shards._manifest import REMEDY
from shards._open import OpenMix, open_chain

_FORMAT = 1
_RECORD = "export.json"
_STAGING = ".export.tmp"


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
        with whole(staging / _RECORD) as file:
            record = msgspec.json.encode({"format": _FORMAT, **msgspec.to_builtins(export)})
            file.write(msgspec.json.format(record) + b"\n")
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
