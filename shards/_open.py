"""Map every file of a chain of mixes. Costs a few system calls a shard, and reads no token.

All are mapped at once so that a trainer keeps its bytes when the mix is rebuilt under it.
"""

import errno
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shards._disk import map_file
from shards._errors import ShardError
from shards._manifest import (
    REMEDY,
    Manifest,
    Stored,
    Validation,
    read_chain,
    read_manifest,
    served_steps,
)
from shards._masks import MASK_DTYPE, masks_shape
from shards._rows import DTYPES, SOURCE_DTYPE, row_width
from shards._runs import Gathered, ShardArray, places_in, run_id, sources_of_rows
from shards._validation import VALIDATION_PLANES, ValidationDocuments
from shards._write import shard_steps


@dataclass(frozen=True)
class OpenMix:
    folder: Path
    manifest: Manifest
    steps: int  # fewer than the manifest's if the next mix branches off
    tokens: Sequence[ShardArray]  # for each shard, [steps, rows, seq_len + 1]
    sources: list[NDArray[np.uint16]]  # for each shard, [steps, rows]
    masks: Sequence[ShardArray]  # for each shard, [steps, rows, ...], if the mix has any
    validation: dict[str, ValidationDocuments]
    # For a sweep's run: the mix that stores its rows, and which of that one's steps they are.
    store: "OpenMix | None" = None
    places: Sequence[NDArray[np.int64]] = ()  # for each shard, [steps, rows]

    def served(self) -> Self:
        """Without the steps past the branch."""
        if self.steps == self.manifest.steps:
            return self
        starts = accumulate(map(len, self.tokens), initial=0)
        left = [self.steps - start for start in starts if start < self.steps]
        return replace(
            self,
            tokens=[each[:most] for each, most in zip(self.tokens, left, strict=False)],
            sources=[each[:most] for each, most in zip(self.sources, left, strict=False)],
            masks=[each[:most] for each, most in zip(self.masks, left, strict=False)],
        )


def open_chain(folder: Path) -> list[OpenMix]:
    last, chain = read_manifest(folder), read_chain(folder)
    mixes = [
        _open_mix(*each, steps) for each, steps in zip(chain, served_steps(chain), strict=True)
    ]
    if (read_manifest(folder), read_chain(folder)) != (last, chain):
        raise ShardError(f"{folder} was rebuilt while it was being opened. Open it again.")
    return [*mixes[:-1], open_run(folder, last, mixes[-1])] if last.store else mixes


def _open_mix(folder: Path, manifest: Manifest, steps: int) -> OpenMix:
    dtype, rows, width = DTYPES[manifest.dtype], manifest.rows, row_width(manifest.seq_len)
    shards, shape = manifest.shards, (-1, rows, *masks_shape(manifest.seq_len))
    return OpenMix(
        folder,
        manifest,
        steps,
        tokens=[map_stored(folder, s.tokens, dtype).reshape(-1, rows, width) for s in shards],
        sources=[map_stored(folder, s.sources, SOURCE_DTYPE).reshape(-1, rows) for s in shards],
        masks=[map_stored(folder, s.masks, MASK_DTYPE).reshape(shape) for s in shards if s.masks],
        validation={v.source: _open_validation(folder, manifest, v) for v in manifest.validation},
    )


def open_run(folder: Path, run: Manifest, store: OpenMix) -> OpenMix:
    """It gets the store's folder and files, since those are what it reads."""
    sources, stored = sources_of_rows(run), store.manifest
    if run_id(run, sources) != run.build_id or run.store != stored.build_id:
        raise ShardError(f"{folder} does not give the batches that it was built with. {REMEDY}")
    most = shard_steps(run.rows, run.seq_len, run.dtype)
    cuts = range(most, run.steps, most)
    places = np.split(places_in(np.concatenate(store.sources).ravel(), sources), cuts)
    manifest = replace(run, shards=stored.shards, validation=stored.validation, files=stored.files)
    return replace(
        store,
        manifest=manifest,
        steps=run.steps,
        tokens=[Gathered(store.tokens, own) for own in places],
        sources=np.split(sources, cuts),
        masks=[Gathered(store.masks, own) for own in places if store.masks],
        store=store,
        places=places,
    )


def _open_validation(folder: Path, manifest: Manifest, files: Validation) -> ValidationDocuments:
    tokens, masks = map_stored(folder, files.tokens, DTYPES[manifest.dtype]), None
    if files.masks:
        masks = map_stored(folder, files.masks, MASK_DTYPE).reshape(VALIDATION_PLANES, -1)
    return ValidationDocuments(tokens, masks, manifest.eos, manifest.bos)


def map_stored(folder: Path, file: Stored, dtype: np.dtype[Any]) -> NDArray[Any]:
    path = folder / file.name
    try:
        content = map_file(path)
    except FileNotFoundError:
        raise ShardError(f"{path} is missing. {REMEDY}") from None
    except OSError as error:
        limits = " Raise `ulimit -v` or vm.max_map_count." if error.errno == errno.ENOMEM else ""
        raise ShardError(f"{path} cannot be mapped: {error.strerror}.{limits}") from None
    if len(content) != file.size:
        raise ShardError(f"{path} has {len(content):,} bytes and not {file.size:,}. {REMEDY}")
    return content.view(dtype)
