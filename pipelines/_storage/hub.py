"""The Hub as seen through the cache: a listing or a file is asked for once, then read from disk.

Everything is kept under its commit or its checksum, so no other version can stand in for it.

Download one file, hashing it as it arrives, and give it its name only if the hash is right.

A cut transfer goes on from where it stopped, in this run or the next.
"""

import errno
import hashlib
import json
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from pipelines._errors import CleanmixError
from pipelines._storage.files import File, Repo, is_commit

Progress = Callable[[int], None]  # called with the bytes of the file that are on disk so far

_WHOLE_TRIES = 2


def is_intact(file: File) -> bool:
    """Whether the copy in the cache is the file that the Hub listed. Reads all of it."""
    try:
        return file.path.stat().st_size == file.size and _matches(file, _hash(file, file.path))
    except FileNotFoundError:
        return False


def download(file: File, partial: Path, stopped: threading.Event, progress: Progress) -> None:
    try:
        partial.touch()
        if shutil.disk_usage(partial.parent).free < file.size - partial.stat().st_size:
            raise OSError(errno.ENOSPC, "No space left on device")
        for _ in range(_WHOLE_TRIES):
            if _matches(file, _receive(file, partial, stopped, progress)):
                file.path.parent.mkdir(parents=True, exist_ok=True)
                partial.replace(file.path)
                return
            partial.write_bytes(b"")
    except OSError:
        partial.unlink(missing_ok=True)
        raise
    finally:
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()
    raise CleanmixError(
        f"{file.name} of {file.repo} arrived damaged twice: its checksum is not the listed "
        f"{file.checksum}. Nothing was kept. Run again; if it recurs, suspect a proxy or mirror."
    )


def _receive(
    file: File, partial: Path, stopped: threading.Event, progress: Progress
) -> "hashlib._Hash":
    from pipelines._storage import client

    repo = file.repo
    assert repo is not None
    digest, have = _hash(file, partial), partial.stat().st_size

    def attempt() -> bool:
        """True once the reply has ended by itself."""
        nonlocal digest, have
        before = have
        try:
            with client.open_file(repo, file.name, have) as (start, chunks):
                if start != have:
                    digest, have = _start_hash(file), 0
                with partial.open("ab" if have else "wb") as to:
                    for chunk in chunks:
                        if stopped.is_set():
                            raise CleanmixError(f"The download of {file.name} was stopped.")
                        to.write(chunk)
                        digest.update(chunk)
                        have += len(chunk)
                        progress(have)
                        if have > file.size:
                            break
        except client.BROKEN:
            # A try that gained ground is not counted, so a long download outlives many cuts.
            if have <= before:
                raise
            return False
        return True

    while have < file.size and not client.persist(attempt, repo, stopped, file.name):
        pass
    return digest


def _start_hash(file: File) -> "hashlib._Hash":
    if str(file.checksum).startswith("git:"):
        return hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    return hashlib.sha256()


def _hash(file: File, path: Path) -> "hashlib._Hash":
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: _start_hash(file))


def _matches(file: File, digest: "hashlib._Hash") -> bool:
    return digest.hexdigest() == str(file.checksum).partition(":")[2]


_LISTING_VERSION = 1

Entry = tuple[str, int, str]  # name, size and checksum; a folder has no checksum


class Hub:
    """Cheap to make, safe to share among threads, and safe beside other processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).absolute()
        self._stopped = threading.Event()
        self._checked: dict[Path, tuple[int, ...]] = {}

    def find_commit(self, repo: Repo) -> tuple[str, str]:
        """What the revision names now, and what the repository is called."""

        def ask() -> tuple[str, str]:
            from pipelines._storage import client

            return client.find_commit(repo, self._stopped)

        commit, name = self.remember(repo, ["commit"], ask) if is_commit(repo.revision) else ask()
        return commit, name

    def entries(self, repo: Repo, folder: str, *, deep: bool) -> list[Entry]:
        """What a folder holds; with `deep`, what the folders in it hold too."""

        def ask() -> list[Entry]:
            from pipelines._storage import client
            from pipelines._storage.client import not_the_hubs

            records = client.list_folder(repo, folder, deep, self._stopped)
            try:
                return [_entry(record, repo) for record in records]
            except (KeyError, TypeError):
                raise CleanmixError(not_the_hubs(repo)) from None

        listed = self.remember(repo, ["entries", folder, deep], ask)
        return [(name, size, checksum) for name, size, checksum in listed]

    def remember(self, repo: Repo, question: list[object], ask: Callable[[], Any]) -> Any:
        """Ask once about a commit, and keep the answer, which is JSON, for good."""
        if not is_commit(repo.revision):
            raise CleanmixError(f"{repo} is not pinned to a commit. Run `datatrove lock`.")
        key = _key(_LISTING_VERSION, repo.kind, repo.name, repo.revision, *question)
        path = self.folder / "listings" / key
        if (body := _read_listing(path)) is None:
            with self._alone(key, f"the listing of {repo}"):
                if (body := _read_listing(path)) is None:
                    body = json.dumps(ask()).encode()
                    path.parent.mkdir(exist_ok=True)
                    # Written in place: a reader that finds half of it waits for the lock.
                    path.write_bytes(xxhash.xxh3_128_hexdigest(body).encode() + b"\n" + body)
        return json.loads(body)

    def file(self, repo: Repo, entry: Entry) -> File:
        name, size, checksum = entry
        # A model's files must lie side by side. A dataset's outlive a change of commit.
        version = repo.revision if repo.kind == "model" else checksum[-20:]
        home = f"files/{repo.kind}s/{repo.name.replace('/', '--')}/{version}"
        return File(name, size, self.folder / f"{home}/{name}", checksum, repo)

    def fetch(self, file: File, progress: Progress = lambda _: None) -> Path:
        """The path of a sound copy. One in the cache is hashed once in each process."""
        if file.repo is None or self._is_sound(file):
            return file.path
        key = _key(file.path.relative_to(self.folder).as_posix())
        with self._alone(key, f"{file.name} of {file.repo} ({file.size / 1e6:,.0f} MB)"):
            if not self._is_sound(file):
                file.path.unlink(missing_ok=True)
                (self.folder / "partial").mkdir(exist_ok=True)
                download(file, self.folder / "partial" / key, self._stopped, progress)
                self._checked[file.path] = _stamp(file.path)
        return file.path

    def snapshot(self, files: Sequence[File]) -> Path:
        """Fetch some files of one model, and give the folder that has them under their names."""
        (root,) = {self.fetch(file).parents[file.name.count("/")] for file in files}
        return root

    def discard(self, file: File) -> None:
        """Delete a download. A local file is the user's, and stays."""
        if file.repo is not None:
            file.path.unlink(missing_ok=True)

    def stored(self) -> list[Path]:
        """Every download, finished or not."""
        digit = "[0-9a-f]"
        ours = f"partial/{digit * 32}", f"files/*/*/{digit * 20}*/**/*"
        found = (path for pattern in ours for path in self.folder.glob(pattern))
        return sorted(path for path in found if path.is_file())

    def stop(self) -> None:
        """Make every transfer and wait in other threads end with an error, now and from now on."""
        self._stopped.set()

    def _is_sound(self, file: File) -> bool:
        with suppress(FileNotFoundError):
            stamp = _stamp(file.path)
            if self._checked.get(file.path) == stamp or is_intact(file):
                self._checked[file.path] = stamp
                return True
        return False

    @contextmanager
    def _alone(self, key: str, what: str) -> Iterator[None]:
        """Write to the cache while no other thread or process writes the same thing."""
        from filelock import FileLock

        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "locks" / key):
                yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise CleanmixError(
                    f"The disk of {self.folder} is too full for {what}. Free some space, "
                    "move the cache with --cache, or run with --delete-downloads."
                ) from None
            raise CleanmixError(
                f"Cannot store {what} in {self.folder}: {error.strerror or error}. "
                "Choose another folder with --cache."
            ) from None


def _key(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read_listing(path: Path) -> bytes | None:
    """None if it is absent or damaged: a shortened listing would silently change the data."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return body if checksum == xxhash.xxh3_128_hexdigest(body).encode() else None


def _entry(record: dict[str, Any], repo: Repo) -> Entry:
    name = record["path"]
    if "\0" in name or {"", ".", ".."} & set(name.split("/")):
        raise CleanmixError(
            f"The listing of {repo} has the path {name!r}, which could leave the cache folder. "
            "Nothing was downloaded. Do not trust this repository or mirror."
        )
    if record["type"] != "file":
        return name, 0, ""
    lfs = record.get("lfs")
    checksum = f"sha256:{lfs['oid']}" if lfs else f"git:{record['oid']}"
    if "*" in checksum:  # how the Hub hides a checksum from those without access
        from pipelines._storage.client import gated

        raise CleanmixError(gated(repo))
    if not re.fullmatch(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}", checksum):
        raise CleanmixError(f"The listing of {repo} has no checksum for {name}. Check HF_ENDPOINT.")
    return name, record["size"], checksum
