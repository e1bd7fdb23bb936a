"""The Hub as seen through the cache: a listing or a file is asked for once, then read from disk.

Everything is kept under its commit or its checksum, so no other version can stand in for it.
"""

import errno
import json
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from pipelines._errors import CleanmixError
from pipelines._pin.download import Progress, download, is_intact
from pipelines._pin.records import File, Repo, is_commit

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
            from pipelines._pin import client

            return client.find_commit(repo, self._stopped)

        commit, name = self.remember(repo, ["commit"], ask) if is_commit(repo.revision) else ask()
        return commit, name

    def entries(self, repo: Repo, folder: str, *, deep: bool) -> list[Entry]:
        """What a folder holds; with `deep`, what the folders in it hold too."""

        def ask() -> list[Entry]:
            from pipelines._pin import client
            from pipelines._pin.failures import not_the_hubs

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
        from pipelines._pin.failures import gated

        raise CleanmixError(gated(repo))
    if not re.fullmatch(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}", checksum):
        raise CleanmixError(f"The listing of {repo} has no checksum for {name}. Check HF_ENDPOINT.")
    return name, record["size"], checksum
