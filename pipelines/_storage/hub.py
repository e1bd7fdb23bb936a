"""The Hub as seen through the cache: a listing or a file is asked for once, then read from disk.

Everything is kept under its commit or its checksum, so no other version can stand in for it. A
download lands in a scratch folder, and gets its name only if its checksum is the listed one.
"""

import errno
import json
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from pipelines._errors import CleanmixError, require_utf8
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import holding, holding_if_free
from pipelines._storage.files import File, Listed, Repo, Stamp, has_checksum, is_commit, stamp_of

Progress = Callable[[int], None]  # called with the bytes of the file that are on disk so far

_LISTING_VERSION = 1
_WHOLE_TRIES = 2
_HEX = "[0-9a-f]"


class Hub:
    """Cheap to make, safe to share among threads, and safe beside other processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).absolute()
        require_utf8(self.folder.resolve().parent)
        self._stopped = threading.Event()
        self._checked: dict[Path, Stamp | None] = {}
        self._scratches: set[Path] = set()  # of the downloads under way

    def find_commit(self, repo: Repo) -> tuple[str, str]:
        """What the revision names now, and what the repository is called."""

        def ask() -> Any:
            return _client().find_commit(repo, self._stopped)

        commit, name = self.remember(repo, ["commit"], ask) if is_commit(repo.revision) else ask()
        return commit, name

    def entries(self, repo: Repo, folder: str, *, deep: bool) -> list[Listed]:
        """What a folder holds; with `deep`, what the folders in it hold too."""

        def ask() -> Any:
            return _client().list_folder(repo, folder, deep, self._stopped)

        return [Listed(*each) for each in self.remember(repo, ["entries", folder, deep], ask)]

    def remember(self, repo: Repo, question: list[object], ask: Callable[[], Any]) -> Any:
        """Ask once about a commit, and keep the answer, which is JSON, for good."""
        if not is_commit(repo.revision):
            raise CleanmixError(f"{repo} is not pinned to a commit. Run `datatrove lock`.")
        key = key_of(_LISTING_VERSION, repo.kind, repo.name, repo.revision, *question)
        path = self.folder / "listings" / key
        if (body := _read_listing(path)) is None:
            with self._alone(key, f"the listing of {repo}"):
                if (body := _read_listing(path)) is None:
                    body = json.dumps(ask()).encode()
                    path.parent.mkdir(exist_ok=True)
                    # Written in place: a reader that finds half of it waits for the lock.
                    path.write_bytes(xxhash.xxh3_128_hexdigest(body).encode() + b"\n" + body)
        return json.loads(body)

    def file(self, repo: Repo, listed: Listed) -> File:
        name, size, checksum = listed
        # A model's files must lie side by side, so they are kept by commit. A dataset's are kept
        # by checksum, so that a new commit downloads only what changed.
        version = repo.revision if repo.kind == "model" else checksum[-20:]
        home = f"files/{repo.kind}s/{repo.name.replace('/', '--')}/{version}"
        return File(name, size, self.folder / f"{home}/{name}", checksum, repo)

    def fetch(self, file: File, progress: Progress = lambda _: None) -> Path:
        """The path of a sound copy. One in the cache is hashed once in each process."""
        if file.repo is None or self._is_sound(file):
            return file.path
        key = key_of(file.path.relative_to(self.folder).as_posix())
        self._sweep()
        with self._alone(key, f"{file.name} of {file.repo} ({file.size / 1e6:,.0f} MB)"):
            if not self._is_sound(file):
                file.path.unlink(missing_ok=True)
                self._download(file, self.folder / "partial" / key, progress)
                self._checked[file.path] = stamp_of(file.path)
        return file.path

    def discard(self, file: File) -> None:
        """Delete a download. A local file is the user's, and stays."""
        if file.repo is not None:
            file.path.unlink(missing_ok=True)
            self._sweep()

    def stored(self) -> list[Path]:
        """Every download, finished or not."""
        ours = f"partial/{_HEX * 32}/**/*", f"files/*/*/{_HEX * 20}*/**/*"
        found = (path for pattern in ours for path in self.folder.glob(pattern))
        return sorted(path for path in found if path.is_file())

    def stop(self) -> None:
        """Make every transfer and wait in other threads end with an error, now and from now on."""
        self._stopped.set()
        # The process may exit before those threads can tidy up.
        for scratch in list(self._scratches):
            shutil.rmtree(scratch, ignore_errors=True)

    def _is_sound(self, file: File) -> bool:
        if stamp := stamp_of(file.path):
            with suppress(CleanmixError):  # another run may delete it meanwhile
                if self._checked.get(file.path) == stamp or has_checksum(file.path, file):
                    self._checked[file.path] = stamp
                    return True
        return False

    def _download(self, file: File, scratch: Path, progress: Progress) -> None:
        assert file.repo is not None
        self._scratches.add(scratch)
        try:
            for _ in range(_WHOLE_TRIES):
                shutil.rmtree(scratch, ignore_errors=True)
                if shutil.disk_usage(self.folder).free < file.size:
                    raise OSError(errno.ENOSPC, "No space left on device")
                path = _client().download(file.repo, file.name, scratch, self._stopped, progress)
                if has_checksum(path, file):
                    file.path.parent.mkdir(parents=True, exist_ok=True)
                    path.replace(file.path)
                    return
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            self._scratches.discard(scratch)
        raise CleanmixError(
            f"{file.name} of {file.repo} arrived damaged twice: its checksum is not the listed "
            f"{file.checksum}. Nothing was kept. Run again; if it recurs, suspect a proxy or "
            "mirror."
        )

    def _sweep(self) -> None:
        """Delete what killed runs left half downloaded. A download under way holds its lock."""
        for scratch in self.folder.glob(f"partial/{_HEX * 32}"):
            with suppress(OSError), holding_if_free(self.folder / "locks" / scratch.name) as free:
                if free:
                    shutil.rmtree(scratch, ignore_errors=True)

    @contextmanager
    def _alone(self, key: str, what: str) -> Iterator[None]:
        """Write to the cache while no other thread or process writes the same thing."""
        try:
            with holding(self.folder / "locks" / key):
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


def _client() -> ModuleType:
    from pipelines._storage import client  # loads huggingface_hub

    return client


def _read_listing(path: Path) -> bytes | None:
    """None if it is absent or damaged: a shortened listing would silently change the data."""
    try:
        checksum, _, body = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    return body if checksum == xxhash.xxh3_128_hexdigest(body).encode() else None
