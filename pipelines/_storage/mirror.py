"""Copy the folders of a chain to a dataset repository, so that no commit opens with wrong bytes.

The first commit deletes the manifest of each folder that will change. The next ones add the files
that the Hub lacks, and the last adds the manifests. What the Hub lists is the only record of
progress, so a push goes on from wherever another stopped.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._runtime.keys import hash_file
from pipelines._runtime.progress import progress
from pipelines._storage.files import Listed, has_checksum, require_unchanged, stamp_of
from pipelines._storage.remote import Remote
from pipelines._storage.upload import CARD, CardSection
from shards._manifest import MANIFEST_FILE, REMEDY, Manifest, Stored

FILES_IN_COMMIT = 96  # the Hub advises fewer than 100
_HASHING_THREADS = 4
_ALWAYS_THERE = "00000.documents.parquet"  # in the first commit of every mix


def mirror(
    remote: Remote,
    chain: Sequence[tuple[Path, Manifest]],
    manifests: Mapping[str, bytes],
    beside: Mapping[str, bytes],
    section: CardSection,
) -> int:
    """Gives the bytes of the chain's files that were sent.

    `manifests` and `beside`, the small files for the top of the repository, are by their paths
    there. `section` is for its card.
    """
    before, card, mixes = remote.files(), remote.read(CARD), [mix.name for _, mix in chain]
    if section.start not in card:
        remote.refuse_to_replace(p for p in beside if p in before and remote.read(p) != beside[p])
    unknown = {mix for mix in mixes if f"{mix}/{_ALWAYS_THERE}" not in before}
    remote.refuse_to_replace(path for path in before if path.partition("/")[0] in unknown)

    local = {
        f"{mix.name}/{file.name}": (folder / file.name, file)
        for folder, mix in chain
        for file in mix.stored
    }
    stamps = {path: stamp_of(path) for path, _ in local.values()}
    lacking = _lacking(local, before)
    if outdated := sorted(path for mix in mixes for path in _outdated(mix, before, local, lacking)):
        remote.change(f"Remove what {mixes[-1]} will replace", deleted=outdated)
    with progress("Uploading", sum(lacking.values()), "bytes") as bar:
        for mix in mixes:
            own = sorted(name for name in lacking if name.startswith(f"{mix}/"))
            for first in range(0, len(own), FILES_IN_COMMIT):
                batch = {name: local[name][0] for name in own[first : first + FILES_IN_COMMIT]}
                remote.change(f"Add to {mix}", batch)
                bar.advance(sum(lacking[name] for name in batch))
    for path, stamp in stamps.items():
        require_unchanged(path, stamp)
    _refuse_ignored(remote, [p for p in lacking if remote.files().get(p) == before.get(p)])

    last = {**manifests, **beside, CARD: section.put_in(card)}
    remote.change(f"Complete {mixes[-1]}", last)
    _refuse_ignored(remote, last.keys() - remote.files().keys())
    return sum(lacking.values())


def _lacking(local: dict[str, tuple[Path, Stored]], there: dict[str, Listed]) -> dict[str, int]:
    """The size of each file that the Hub lacks. Refuses one that its manifest does not describe."""

    def is_there(name: str) -> bool:
        path, stored = local[name]
        if hash_file(path) != stored.checksum:
            raise CleanmixError(f"{path} is damaged, so nothing was sent. {REMEDY}")
        return name in there and has_checksum(path, there[name])

    sizes = {name: stored.size for name, (_, stored) in local.items()}
    with (
        ThreadPoolExecutor(_HASHING_THREADS) as pool,
        progress("Checking", sum(sizes.values()), "bytes") as bar,
    ):
        for name, is_sent in zip(local, pool.map(is_there, local), strict=True):
            bar.advance(sizes.pop(name) if is_sent else sizes[name])
    return sizes


def _outdated(
    mix: str, there: Collection[str], local: Collection[str], lacking: Collection[str]
) -> list[str]:
    """The shards that the mix no longer has, and its manifest if the folder will change."""
    numbered = re.compile(rf"{re.escape(mix)}/(validation/)?\d{{5,}}\.[\w.]+")
    gone = [path for path in there if numbered.fullmatch(path) and path not in local]
    will_change = gone or any(path.startswith(f"{mix}/") for path in lacking)
    manifest = f"{mix}/{MANIFEST_FILE}"
    return [*gone, manifest] if will_change and manifest in there else gone


def _refuse_ignored(remote: Remote, paths: Collection[str]) -> None:
    if paths:
        raise CleanmixError(
            f"{remote.name} does not hold {min(paths)} as it was sent, so the push is not "
            "complete. If a .gitignore there names that file, change it. Then push again."
        )
