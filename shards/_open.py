"""Map every file of a chain of mixes. Costs a few system calls a shard, and reads no token.

All are mapped at once so that a trainer keeps its bytes when the mix is rebuilt under it.
"""

import errno
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shards._disk import map_file
from shards._errors import ShardError
from shards._manifest import REMEDY, Manifest, Stored, read_chain, served_steps
from shards._rows import DTYPES, SOURCE_DTYPE, row_width


@dataclass(frozen=True)
class OpenMix:
    folder: Path
    manifest: Manifest
    steps: int  # fewer than the manifest's if the next mix branches off
    tokens: list[NDArray[Any]]  # for each shard, [steps, rows, seq_len + 1]
    sources: list[NDArray[np.uint16]]  # for each shard, [steps, rows]
    validation: dict[str, NDArray[Any]]

    def served(self) -> Self:
        """Without the steps past the branch."""
        starts = accumulate(map(len, self.tokens), initial=0)
        left = [self.steps - start for start in starts if start < self.steps]
        return replace(
            self,
            tokens=[each[:most] for each, most in zip(self.tokens, left, strict=False)],
            sources=[each[:most] for each, most in zip(self.sources, left, strict=False)],
        )


def open_chain(folder: Path) -> list[OpenMix]:
    chain = read_chain(folder)
    mixes = [
        _open_mix(*each, steps) for each, steps in zip(chain, served_steps(chain), strict=True)
    ]
    if read_chain(folder) != chain:
        raise ShardError(f"{folder} was rebuilt while it was being opened. Open it again.")
    return mixes


def _open_mix(folder: Path, manifest: Manifest, steps: int) -> OpenMix:
    dtype, rows, width = DTYPES[manifest.dtype], manifest.rows, row_width(manifest.seq_len)
    shards = manifest.shards
    return OpenMix(
        folder,
        manifest,
        steps,
        tokens=[map_stored(folder, s.tokens, dtype).reshape(-1, rows, width) for s in shards],
        sources=[map_stored(folder, s.sources, SOURCE_DTYPE).reshape(-1, rows) for s in shards],
        validation={v.source: map_stored(folder, v.tokens, dtype) for v in manifest.validation},
    )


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
