"""Whether the disks can hold a run, judged before any source is read."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from pipelines._commands.terminal import size
from pipelines._errors import CleanmixError
from pipelines._findings.shared_rows import shared_rows
from pipelines._mix.demand import demands_of, needs_of
from pipelines._mix.details import details_of
from pipelines._mix.folder import BUILDING, built_in
from pipelines._recipe.chain import SizedMix
from pipelines._runtime.keys import as_json
from pipelines._stages.tokens import IDS
from pipelines._workspace import Workspace
from shards._kept import kept_folders
from shards._rows import row_width

_WIDEST_TOKEN = 4  # bytes


def require_room(workspace: Workspace, chains: Sequence[Sequence[SizedMix]], out: Path) -> None:
    """Refuse a run that cannot fit. Only the bytes that are sure to be written count."""
    mixes = {mix.name: mix for chain in chains for mix in chain}
    new = {name for name, mix in mixes.items() if not _may_be_built(mix, out)}
    stored = {name: mix.steps * mix.rows * row_width(mix.seq_len) for name, mix in mixes.items()}
    cache, most = workspace.cache.folder, _WIDEST_TOKEN * sum(stored.values())
    # Most runs fit under any tokenizer, and need not wait for it to load.
    if not new or not any(overfull([(out, most), (cache, most)])):
        return
    width = np.dtype(workspace.tokens.encoder.dtype).itemsize
    shards = sum(max(stored[name] * width - _bytes_in(out / BUILDING / name), 0) for name in new)
    unbuilt = (chain for chain in chains if any(mix.name in new for mix in chain))
    tokens = max(_fewest_tokens(workspace, chain) for chain in unbuilt)
    uncached = max(tokens * width - _bytes_in(cache / IDS), 0)
    for lack in overfull([(out, shards), (cache, uncached)]):
        raise CleanmixError(
            f"The run needs at least {lack}. Free some space, shorten the mix, "
            "or put --out and --cache on a larger disk."
        )


def overfull(needs: Iterable[tuple[Path, int]]) -> Iterator[str]:
    """The end of a sentence for each disk that cannot take these folders' new bytes."""
    folders, totals = dict[int, Path](), Counter[Path]()
    for folder, need in needs:
        existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        totals[folders.setdefault(existing.stat().st_dev, existing)] += need
    for folder, need in totals.items():
        if (free := shutil.disk_usage(folder).free) < need:
            yield f"{size(need)} on the disk of {folder}, which has {size(free)} free"


def _may_be_built(mix: SizedMix, out: Path) -> bool:
    """Whether a build has this length and these shares, so that its shards may serve again."""
    builds = filter(None, (built_in(home / mix.name) for home in (out, *kept_folders(out))))
    return any(details_of(each).inputs.get(f"mixes.{mix.name}") == as_json(mix) for each in builds)


def _fewest_tokens(workspace: Workspace, chain: Sequence[SizedMix]) -> int:
    """That the cache holds by the end of the run. A source that repeats is cached only once."""
    needs, sources = needs_of(demands_of(chain)), workspace.recipe.sources
    once = [int(need / max(sources[name].max_epochs, Decimal(1))) for name, need in needs.items()]
    share_entries = any(shared_rows([workspace.catalog(name) for name in needs]))
    return max(once) if share_entries else sum(once)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))
