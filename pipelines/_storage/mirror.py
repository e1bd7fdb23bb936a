"""Copy the folders of a chain to a dataset repository, so that no commit opens with wrong bytes.

The first commit deletes the manifest of each folder that will change. The next ones add the files
that the Hub lacks, and the last adds the manifests. What the Hub lists is the only record of
progress, so a push goes on from wherever another stopped.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._runtime.keys import hash_file
from pipelines._runtime.progress import progress
from pipelines._storage.files import Listed, has_checksum, require_unchanged, stamp_of
from pipelines._storage.remote import Remote
from pipelines._storage.upload import CARD, CardSection
from shards._manifest import MANIFEST_FILE, REMEDY, Stored

FILES_IN_COMMIT = 96  # the Hub advises fewer than 100
_HASHING_THREADS = 4
_NUMBERED = re.compile(r"(validation/)?\d{5,}\.[\w.]+")
_ALWAYS_THERE = "00000.documents.parquet"  # in the first commit of every mix


@dataclass(frozen=True)
class Folder:
    name: str  # in the repository
    path: Path
    files: tuple[Stored, ...]
    manifest: bytes


@dataclass(frozen=True)
class Mirrored:
    commit: str
    private: bool
    changed: bool
    sent: int  # bytes of the folders' files
    has_others: bool  # whether the repository has more folders than these


def mirror(
    repo: str,
    folders: Sequence[Folder],
    beside: Mapping[str, bytes],
    section: CardSection,
    private: bool,
) -> Mirrored:
    """`beside` are small files for the top of the repository, and `section` is for its card."""
    remote = Remote(repo, private, " To let anyone read the text of the shards, add --public.")
    start, before = remote.commit, remote.files()
    card = remote.read(CARD) if CARD in before else b""
    if section.start not in card:
        remote.refuse_to_replace(p for p in beside if p in before and remote.read(p) != beside[p])
    unknown = {each.name for each in folders if f"{each.name}/{_ALWAYS_THERE}" not in before}
    remote.refuse_to_replace(path for path in before if path.partition("/")[0] in unknown)

    local = {f"{f.name}/{s.name}": (f.path / s.name, s) for f in folders for s in f.files}
    stamps = {path: stamp_of(path) for path, _ in local.values()}
    lacking = _lacking(local, before)
    if outdated := _outdated(before, folders, lacking):
        remote.change(f"Remove what {folders[-1].name} will replace", deleted=outdated)
    sent = sum(lacking.values())
    with progress("Uploading", sent, "bytes") as bar:
        for folder in folders:
            own = sorted(name for name in lacking if name.startswith(f"{folder.name}/"))
            for first in range(0, len(own), FILES_IN_COMMIT):
                batch = {name: local[name][0] for name in own[first : first + FILES_IN_COMMIT]}
                remote.change(f"Add to {folder.name}", batch)
                bar.advance(sum(lacking[name] for name in batch))
    for path, stamp in stamps.items():
        require_unchanged(path, stamp)
    after = remote.files() if lacking else before
    _refuse_ignored(remote, [name for name in lacking if after.get(name) == before.get(name)])

    last = {f"{folder.name}/{MANIFEST_FILE}": folder.manifest for folder in folders}
    last |= {**beside, CARD: section.put_in(card)}
    remote.change(f"Complete {folders[-1].name}", last)
    _refuse_ignored(remote, last.keys() - remote.files().keys())
    others = {path.partition("/")[0] for path in before if "/" in path} - {f.name for f in folders}
    return Mirrored(remote.commit, remote.private, remote.commit != start, sent, bool(others))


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
    there: Collection[str], folders: Sequence[Folder], lacking: Collection[str]
) -> list[str]:
    """The manifests of the folders that will change, and the shards that a shorter mix lacks."""
    paths = []
    for folder in folders:
        inside = f"{folder.name}/"
        names = {path.removeprefix(inside) for path in there if path.startswith(inside)}
        gone = set(filter(_NUMBERED.fullmatch, names - {each.name for each in folder.files}))
        if gone or any(path.startswith(inside) for path in lacking):
            paths += [inside + each for each in gone | (names & {MANIFEST_FILE})]
    return sorted(paths)


def _refuse_ignored(remote: Remote, paths: Collection[str]) -> None:
    if paths:
        raise CleanmixError(
            f"{remote.name} does not hold {min(paths)} as it was sent, so the push is not "
            "complete. If a .gitignore there names that file, change it. Then push again."
        )
