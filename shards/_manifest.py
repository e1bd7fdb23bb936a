"""manifest.json: what a mix folder holds, and which build of which mix comes before it.

It is written last, so a folder that has one is whole. Reading checks that it agrees with itself
and touches no other file.
"""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

import msgspec
import xxhash

from shards._disk import write_whole
from shards._errors import ShardError, refuse_newer
from shards._kept import places_near
from shards._masks import masks_shape
from shards._rows import DTYPES, SOURCE_DTYPE, row_bytes
from shards._validation import VALIDATION_PLANES

FORMAT = 2  # the newest
MANIFEST_FILE = "manifest.json"
SWEEP_FILE, RUNS = "sweep.json", "run-*"  # what a sweep's folder has beside its mix
RUN_NAME = r"run-(\d+|also-[0-9a-f]+)"
REMEDY = "Copy the folder again, or build it again with `datatrove run`."

_Positive = Annotated[int, msgspec.Meta(gt=0)]
_Count = Annotated[int, msgspec.Meta(ge=0)]
_Ratio = Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,4000}(/[1-9][0-9]{0,3999})?$")]


@dataclass(frozen=True)
class Stored:
    name: str  # relative to the mix's folder
    size: _Count
    checksum: str  # XXH3-128, in hex


@dataclass(frozen=True)
class Shard:
    tokens: Stored
    sources: Stored
    steps: _Positive
    masks: Stored | None = None

    @property
    def files(self) -> tuple[Stored, ...]:
        return tuple(filter(None, (self.tokens, self.sources, self.masks)))


@dataclass(frozen=True)
class Validation:
    """A source's held-out documents end to end. `rows` is how many whole rows they make."""

    source: str
    tokens: Stored
    documents: _Count
    rows: _Count
    text_bytes: _Count | None = None  # of the documents; older builds have none
    masks: Stored | None = None

    @property
    def files(self) -> tuple[Stored, ...]:
        return tuple(filter(None, (self.tokens, self.masks)))


@dataclass(frozen=True)
class Share:
    name: str
    share: _Ratio
    ramp_from: _Ratio
    rows: _Count  # in this mix
    cursor: _Count  # where in the source's token stream this mix starts
    packed: bool = False


@dataclass(frozen=True)
class Parent:
    name: str  # a folder beside this one
    build_id: str
    steps: _Positive  # how many of the parent's steps are served before this mix


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    build_id: str
    parent: Parent | None
    steps: _Positive
    rows: _Positive
    seq_len: _Positive
    dtype: str
    vocab_size: _Positive
    eos: _Count
    bos: _Count | None
    ramp_steps: _Count
    sources: tuple[Share, ...]
    shards: tuple[Shard, ...]
    validation: tuple[Validation, ...] = ()
    files: tuple[Stored, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)
    store: str | None = None  # for a sweep's run, the build that has its files. See `_runs.py`

    @property
    def format(self) -> int:
        """The oldest that holds it, so that an older reader refuses only what it would misread."""
        has_masks = self.has_masks or any(each.masks for each in self.validation)
        return 2 if has_masks or self.store else 1

    @property
    def shares(self) -> dict[str, float]:
        return {each.name: float(Fraction(each.share)) for each in self.sources}

    @property
    def has_masks(self) -> bool:
        """Whether its batches have."""
        return any(each.packed for each in self.sources)

    @property
    def stored(self) -> tuple[Stored, ...]:
        own = [each.files for each in self.shards] + [each.files for each in self.validation]
        return tuple(file for files in (*own, self.files) for file in files)


@dataclass(frozen=True)
class _Header:
    format: int
    checksum: str | None = None  # older builds have none


def batches_id_of(manifest: Manifest) -> str:
    """A build id of the batches alone, so that a saved state outlives any other change."""
    parent, shape = manifest.parent, (manifest.rows, manifest.seq_len, manifest.dtype)
    content = [
        manifest.name,
        parent and (parent.build_id, parent.steps),
        shape,
        [each.name for each in manifest.sources],
        [[file.checksum for file in each.files] for each in manifest.shards],
    ]
    return xxhash.xxh3_128_hexdigest(json.dumps(content).encode())[:16]


def stored(path: Path, folder: Path | None = None) -> Stored:
    """Reads the whole file. Its name is relative to `folder`, by default the one it is in."""
    with path.open("rb", buffering=0) as file:
        digest = hashlib.file_digest(file, xxhash.xxh3_128)
        size = file.tell()
    return Stored(path.relative_to(folder or path.parent).as_posix(), size, digest.hexdigest())


def fault_of(folder: Path, file: Stored) -> str | None:
    """What is wrong with the file, if anything. Reads all of it."""
    path = folder / file.name
    try:
        found = stored(path, folder)
    except FileNotFoundError:
        return f"{path} is missing."
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}."
    if found.size != file.size:
        return f"{path} has {found.size:,} bytes and not {file.size:,}."
    return None if found.checksum == file.checksum else f"{path} fails its checksum."


def write_manifest(manifest: Manifest, folder: Path) -> None:
    fields = {"format": manifest.format, **msgspec.to_builtins(manifest)}
    content = msgspec.json.encode(fields | {"checksum": json_checksum(msgspec.json.encode(fields))})
    write_whole(folder / MANIFEST_FILE, msgspec.json.format(content, indent=1) + b"\n")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_FILE
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        header = msgspec.json.decode(content, type=_Header)
        refuse_newer(path, header.format, FORMAT)
        manifest = msgspec.json.decode(content, type=Manifest)
        unchanged = header.checksum is None or json_checksum(content) == header.checksum
    except (FileNotFoundError, NotADirectoryError):
        raise ShardError(_not_a_mix(folder)) from None
    except OSError as error:
        raise ShardError(f"{path} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ShardError(f"{path} is damaged: {error}. {REMEDY}") from None
    if fault := next(_faults(manifest), None if unchanged else "it changed after it was written"):
        raise ShardError(f"{path} is damaged: {fault}. {REMEDY}")
    return manifest


def read_chain(folder: Path) -> list[tuple[Path, Manifest]]:
    """The mix in `folder` and those before it, first mix first. For a run, those of its store."""
    manifest = read_manifest(folder)
    try:
        return _chain(folder, manifest)
    except ShardError as error:
        if found := find_build(folder, manifest.build_id):
            raise ShardError(f"{error} Its build still opens in {found}.") from None
        raise


def find_build(folder: Path, build_id: str) -> Path | None:
    """Where this build opens: in `folder`, beside it, or among the builds that runs have kept."""
    searches = [(folder, "[!.]*")]
    searches += [(folder.resolve().parent, f"[!.]*/{RUNS}")] if folder.match(RUNS) else []
    others = (
        path.parent
        for near, pattern in searches
        for place in places_near(near)
        for path in place.glob(f"{pattern}/{MANIFEST_FILE}")
    )
    for each in itertools.chain([folder], others):
        with suppress(ShardError):
            if (manifest := read_manifest(each)).build_id == build_id:
                _chain(each, manifest)
                return each
    return None


def _chain(folder: Path, last: Manifest) -> list[tuple[Path, Manifest]]:
    chain = [_store_of(folder, last) if last.store else (folder, last)]
    while parent := chain[0][1].parent:
        later, child = chain[0]
        earlier = _beside(later, parent.name)
        if not (earlier / MANIFEST_FILE).exists():
            raise ShardError(
                f"{later} comes after the mix {parent.name!r}, but {earlier / MANIFEST_FILE} is "
                "missing. Keep the folders of a chain side by side, under their own names."
            )
        manifest = read_manifest(earlier)
        if manifest.build_id != parent.build_id:
            raise ShardError(
                f"{later} was built after build {parent.build_id} of {parent.name!r}, but "
                f"{earlier} holds build {manifest.build_id}. Run `datatrove run` on "
                f"{chain[-1][1].name!r} again, or copy both folders from the same run."
            )
        if (
            parent.steps > manifest.steps
            or _encoding(manifest) != _encoding(child)
            or any(manifest.build_id == each.build_id for _, each in chain)
        ):
            raise ShardError(f"{later / MANIFEST_FILE} does not fit its parent's. {REMEDY}")
        chain.insert(0, (earlier, manifest))
    return chain


def _store_of(folder: Path, run: Manifest) -> tuple[Path, Manifest]:
    is_plain = folder.name not in ("", "..") and not folder.is_symlink()
    sweep = folder.parent if is_plain else folder.resolve().parent
    store = read_manifest(sweep) if (sweep / MANIFEST_FILE).exists() else None
    if store is None or store.build_id != run.store:
        raise ShardError(
            f"{folder} is a run of a sweep, and its rows are not in {sweep}. Copy the sweep's "
            "whole folder, or build it again with `datatrove run`."
        )
    return sweep, store


def run_folders(sweep: Path) -> list[Path]:
    """In the order of their numbers. A user's copy under another name is none."""
    found = (each for each in sweep.glob(RUNS) if re.fullmatch(RUN_NAME, each.name))
    found = (each for each in found if (each / MANIFEST_FILE).exists())
    return sorted(found, key=lambda each: (len(each.name), each.name))


def refuse_sweep(folder: Path) -> None:
    """Its own mix only stores the rows of its runs, and is nothing to train on."""
    if (folder / SWEEP_FILE).exists():
        raise ShardError(f"{folder} is a sweep. Give one of its runs, such as {folder / 'run-00'}.")


def served_steps(chain: list[tuple[Path, Manifest]]) -> list[int]:
    """How many of each mix's steps are in the chain: fewer than all where the next branches."""
    return [each.parent.steps for _, each in chain if each.parent] + [chain[-1][1].steps]


def json_checksum(content: bytes) -> str:
    """A hash of the other keys' values, whatever their layout or order, and with 1.0 taken as 1."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    fields = msgspec.json.Decoder(float_hook=number).decode(content)
    fields.pop("checksum", None)
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(fields, order="sorted"))


def _beside(folder: Path, name: str) -> Path:
    """Beside the path as given, or else beside what it leads to, if it is a link or "."."""
    near = folder.parent / name
    if folder.name not in ("", "..") and (near.exists() or not folder.is_symlink()):
        return near
    return folder.resolve().parent / name


def _encoding(manifest: Manifest) -> tuple[object, ...]:
    """Without `vocab_size`: tokens added for one branch leave the parent's batches and id alone."""
    return manifest.dtype, manifest.eos, manifest.bos


def _not_a_mix(folder: Path) -> str:
    if folder.is_file():
        return f"{folder} is a file. Give the folder of a mix, such as out/stable_mix."
    for place in places_near(folder):
        if (place / folder.name / MANIFEST_FILE).exists():
            return f"{folder} holds no build now. Its last one is in {place / folder.name}."
    for place in (folder, folder.parent):
        found = sorted(str(each.parent) for each in place.glob(f"[!.]*/{MANIFEST_FILE}"))
        if found:
            return f"{folder} is not a built mix. Available: {', '.join(found[:20])}."
    return f"{folder} is not a built mix: it has no {MANIFEST_FILE}. Build it with `datatrove run`."


def _faults(manifest: Manifest) -> Iterator[str]:
    if manifest.dtype not in DTYPES:
        yield f"the dtype is {manifest.dtype!r:.40}"
    width = DTYPES[manifest.dtype].itemsize
    if sum(shard.steps for shard in manifest.shards) != (0 if manifest.store else manifest.steps):
        yield f"its shards do not add up to {manifest.steps:,} steps"
    for shard in manifest.shards:
        rows = shard.steps * manifest.rows
        sizes = [row_bytes(manifest.seq_len, manifest.dtype), SOURCE_DTYPE.itemsize]
        sizes += [math.prod(masks_shape(manifest.seq_len))] if manifest.has_masks else []
        if [file.size for file in shard.files] != [rows * size for size in sizes]:
            yield f"the size of {shard.tokens.name!r} is not that of {shard.steps:,} steps"
    for own in manifest.validation:
        if own.tokens.size % width:
            yield "a validation file does not hold whole tokens"
        if own.masks and own.masks.size != VALIDATION_PLANES * -(-own.tokens.size // width // 8):
            yield f"the size of {own.masks.name!r} is not that of its tokens"
    if len({each.name for each in manifest.sources}) != len(manifest.sources):
        yield "a source is listed twice"
    for key in ("share", "ramp_from"):
        if sum(Fraction(getattr(each, key)) for each in manifest.sources) != 1:
            yield f"the values of {key!r} do not add up to 1"
    for each in manifest.stored:
        if each.name.startswith("/") or ".." in each.name.split("/") or "\0" in each.name:
            yield f"the file {each.name!r} is outside the folder"
    if manifest.parent and not _is_one_name(manifest.parent.name):
        yield f"the parent {manifest.parent.name!r} is not a folder's name"


def _is_one_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name
