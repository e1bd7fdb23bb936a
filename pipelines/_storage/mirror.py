"""Copy the folders of a chain to a dataset repository, so that no commit opens with wrong bytes.

The first commit deletes the manifest of each folder that will change. The next ones add the files
that the Hub lacks, and the last adds the manifests. What the Hub lists is the only record of
progress, so a push goes on from wherever another stopped. Each file is read once to hash it, and
once more if it is sent.
"""

import hashlib
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import xxhash
from huggingface_hub import CommitOperationAdd, CommitOperationDelete

from pipelines._errors import CleanmixError
from pipelines._runtime.progress import progress
from pipelines._storage import client
from pipelines._storage.files import Listed, Repo, Stamp, new_digest, require_unchanged, stamp_of
from pipelines._storage.upload import (
    CARD,
    CardSection,
    open_repository,
    read_card,
    refuse_taken,
    sending,
)
from shards._for_pipelines import MANIFEST_FILE, REMEDY, Stored

FILES_IN_COMMIT = 96  # the Hub advises fewer than 100
_PUBLIC = " To let anyone read the text that the shards hold, add --public."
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
    name: str,
    folders: Sequence[Folder],
    beside: Mapping[str, bytes],
    section: CardSection,
    private: bool,
) -> Mirrored:
    """`beside` are small files for the top of the repository, and `section` is for its card."""
    remote = _Remote(name, private)
    start, there = remote.commit, remote.listing()
    card = read_card(remote.repo) if CARD in there else b""
    _refuse_strangers(name, there, folders, {} if section.start in card else beside)
    local = _hashed(folders)
    wanted = {path: file for path, file in local.items() if not file.is_same(there.get(path))}
    if outdated := _outdated(there, folders, wanted):
        remote.change(f"Remove what {folders[-1].name} will replace", deleted=outdated)
    sent = sum(file.stored.size for file in wanted.values())
    with progress("Uploading", sent, "bytes") as bar:
        for folder in folders:
            own = sorted(path for path in wanted if path.startswith(f"{folder.name}/"))
            for first in range(0, len(own), FILES_IN_COMMIT):
                batch = {path: wanted[path] for path in own[first : first + FILES_IN_COMMIT]}
                for file in batch.values():
                    require_unchanged(file.path, file.stamp)
                remote.change(f"Add to {folder.name}", {p: f.path for p, f in batch.items()})
                bar.advance(sum(file.stored.size for file in batch.values()))
    _require_arrived(name, remote.listing() if wanted else there, local)
    last = {f"{folder.name}/{MANIFEST_FILE}": folder.manifest for folder in folders}
    last |= {**beside, CARD: section.put_in(card)}
    remote.change(f"Complete {folders[-1].name}", last)
    if ignored := sorted(last.keys() - remote.listing().keys()):
        raise CleanmixError(_not_kept(name, ignored[0]))
    others = {path.partition("/")[0] for path in there if "/" in path} - {f.name for f in folders}
    return Mirrored(remote.commit, remote.private, remote.commit != start, sent, bool(others))


class _Remote:
    """The repository at the last commit that this push has seen or made."""

    def __init__(self, name: str, private: bool) -> None:
        info = sending(name, lambda: open_repository(name, private, _PUBLIC))
        self.name, self.commit, self.private = name, str(info.sha), bool(info.private)

    @property
    def repo(self) -> Repo:
        return Repo("dataset", self.name, self.commit)

    def listing(self) -> dict[str, Listed]:
        found = client.list_folder(self.repo, "", True, threading.Event())
        return {each.name: each for each in found if each.checksum}

    def change(
        self, message: str, added: Mapping[str, Path | bytes] = {}, deleted: Sequence[str] = ()
    ) -> None:
        """The client leaves out what is there already, and makes no commit of nothing."""
        tries = count()

        def attempt() -> str:
            left = deleted
            # An earlier try may have gone through, and a second deletion is an error.
            if next(tries) and deleted:
                self.commit = str(open_repository(self.name, self.private, _PUBLIC).sha)
                left = sorted(self.listing().keys() & deleted)
            operations = [
                *(CommitOperationDelete(path) for path in left),
                *(CommitOperationAdd(path, content) for path, content in added.items()),
            ]
            return (
                client.api()
                .create_commit(
                    self.name,
                    operations,  # type: ignore[arg-type]
                    repo_type="dataset",
                    commit_message=message,
                    parent_commit=self.commit,  # so that two pushes cannot interleave
                )
                .oid
            )

        self.commit = sending(self.name, attempt)


@dataclass(frozen=True)
class _Local:
    path: Path
    stored: Stored
    stamp: Stamp
    sha256: str

    def is_same(self, listed: Listed | None) -> bool:
        if listed is None or listed.size != self.stored.size:
            return False
        if listed.checksum.startswith("git:"):  # only a small file is kept so
            return _is_listed(self.path.read_bytes(), listed)
        return listed.checksum == f"sha256:{self.sha256}"


def _is_listed(content: bytes, listed: Listed) -> bool:
    kind, _, expected = listed.checksum.partition(":")
    digest = new_digest(kind, len(content))
    digest.update(content)
    return bool(digest.hexdigest() == expected)


def _hashed(folders: Sequence[Folder]) -> dict[str, _Local]:
    """By path in the repository. Refuses a file that is not the one that its manifest names."""
    files = {
        f"{f.name}/{each.name}": (f.path / each.name, each) for f in folders for each in f.files
    }
    total, local = sum(stored.size for _, stored in files.values()), {}
    pool = ThreadPoolExecutor(_HASHING_THREADS)
    try:
        with progress("Checking", total, "bytes") as bar:
            for name, file in zip(
                files, pool.map(_hash, *zip(*files.values(), strict=True)), strict=True
            ):
                local[name] = file
                bar.advance(file.stored.size)
    finally:
        pool.shutdown(cancel_futures=True)
    return local


def _hash(path: Path, stored: Stored) -> _Local:
    stamp, ours, theirs = stamp_of(path), xxhash.xxh3_128(), hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(2**20):
            ours.update(chunk)
            theirs.update(chunk)
    if stamp is None or ours.hexdigest() != stored.checksum:
        raise CleanmixError(f"{path} is damaged, so nothing was sent. {REMEDY}")
    return _Local(path, stored, stamp, theirs.hexdigest())


def _refuse_strangers(
    name: str, there: Mapping[str, Listed], folders: Sequence[Folder], beside: Mapping[str, bytes]
) -> None:
    taken = [p for p, content in beside.items() if p in there and not _is_listed(content, there[p])]
    for folder in folders:
        if f"{folder.name}/{_ALWAYS_THERE}" not in there:
            taken += [path for path in there if path.partition("/")[0] == folder.name]
    refuse_taken(name, taken)


def _outdated(
    there: Mapping[str, Listed], folders: Sequence[Folder], wanted: Mapping[str, _Local]
) -> list[str]:
    """The manifests of the folders that will change, and the shards that a shorter mix lacks."""
    paths = []
    for folder in folders:
        inside = f"{folder.name}/"
        names = {path.removeprefix(inside) for path in there if path.startswith(inside)}
        gone = set(filter(_NUMBERED.fullmatch, names - {each.name for each in folder.files}))
        if gone or any(path.startswith(inside) for path in wanted):
            paths += [inside + each for each in gone | (names & {MANIFEST_FILE})]
    return sorted(paths)


def _require_arrived(name: str, there: Mapping[str, Listed], local: Mapping[str, _Local]) -> None:
    for path, file in local.items():
        require_unchanged(file.path, file.stamp)
        if not file.is_same(there.get(path)):
            raise CleanmixError(_not_kept(name, path))


def _not_kept(name: str, path: str) -> str:
    return (
        f"{name} does not hold {path} as it was sent, so the push is not complete. "
        "If a .gitignore there names that file, change it. Then push again."
    )
