"""The Hub as seen through the cache: a listing, a file or a range is asked for once.

Everything is kept under its commit or its checksum, so no other version can stand in for it. A
whole file is put together from the ranges that are there and those that are not, and gets its name
only if its checksum is the listed one.
"""

import errno
import json
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import xxhash

from pipelines._errors import CleanmixError, require_utf8
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import holding
from pipelines._runtime.progress import Bar, note
from pipelines._storage.files import (
    File,
    Listed,
    OnDisk,
    RangeRefusedError,
    Repo,
    Stamp,
    has_checksum,
    is_commit,
    stamp_of,
)
from pipelines._storage.ranges import (
    MissingRangeError,
    Range,
    Ranges,
    bytes_in,
    joined,
    ranges_folder,
    requests_for,
)

if TYPE_CHECKING:
    from pipelines._storage.transfer import Transfers

T = TypeVar("T")

_LISTING_VERSION = 1
_MOST_HALVINGS = 14  # of a file's size, for the least that is fetched when a reader lacks bytes
_UNFINISHED = "start"  # in the folder of a file's ranges: the whole file, as far as it has come
_HEX = "[0-9a-f]"


class Hub:
    """Cheap to make, safe to share among threads, and safe beside other processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).absolute()
        require_utf8(self.folder.resolve().parent)
        self._stopped = threading.Event()
        self._checked: dict[Path, Stamp | None] = {}
        self._ranges: dict[File, Ranges] = {}
        self._refused: set[File] = set()  # whose server did not answer a range as asked
        self._transfers: Transfers | None = None
        self._lock = threading.Lock()
        self.bar: Bar | None = None  # of the bytes that arrive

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

    def fetch(self, file: File) -> Path:
        """The path of a sound copy. One in the cache is hashed once in each process."""
        if file.repo is None or self._is_sound(file):
            return file.path
        key = key_of(file.path.relative_to(self.folder).as_posix())
        with self._alone(key, f"{file.name} of {file.repo} ({file.size / 1e6:,.0f} MB)"):
            if not self._is_sound(file):
                file.path.unlink(missing_ok=True)
                self._download(file)
                self._checked[file.path] = stamp_of(file.path)
        return file.path

    def fetch_range(self, file: File, wanted: Range) -> None:
        """Have these bytes on disk. If the server will not give them alone, all come."""
        if file not in self._refused and not file.path.exists():
            try:
                gaps = self.ranges(file).gaps(wanted)
                for part in (part for gap in gaps for part in requests_for(gap)):
                    chunks: list[bytes] = []
                    self._copy(file, part, chunks.append)
                    with self._storing(f"a part of {file.name} of {file.repo}"):
                        self.ranges(file).add(part[0], b"".join(chunks))
                return
            except RangeRefusedError:
                if not self._refused:
                    note(f"The server gave no range of {file.name}, so it is downloaded whole.")
                self._refused.add(file)
        self.fetch(file)

    def read_by_range(self, file: File, use: Callable[[OnDisk], T]) -> T:
        """Call `use` again and again, each time with the bytes that it lacked, until it ends."""
        for halvings in range(_MOST_HALVINGS, 1, -1):
            try:
                return use(self.fetch(file) if file.path.exists() else file)
            except MissingRangeError as missing:
                # Each call gets twice as much, so that reading far into a file takes few.
                start, stop = missing.args
                stop = min(max(stop, start + (file.size >> halvings)), file.size)
                self.ranges(file).refresh()
                self.fetch_range(file, (start, stop))
        return use(self.fetch(file))

    def ranges(self, file: File) -> Ranges:
        with self._lock:
            if file not in self._ranges:
                self._ranges[file] = Ranges(file)
            return self._ranges[file]

    def lacking(self, file: File, wanted: Iterable[Range] | None = None) -> int:
        """The bytes of these ranges, or of the whole file, that are not on disk."""
        if file.repo is None or file.path.exists():
            return 0
        if wanted is None:
            begun = stamp_of(ranges_folder(file) / _UNFINISHED)
            wanted = [(begun[0] if begun else 0, file.size)]
        gaps = partial(self.ranges(file).gaps, checked=False)
        return bytes_in(gap for each in joined(wanted) for gap in gaps(each))

    def expect(self, size: int) -> None:
        """Add bytes that will be fetched to the bar."""
        with self._lock:
            if self.bar:
                self.bar.set_total(self.bar.total + size)

    def discard(self, file: File) -> None:
        """Delete a download, and its ranges. A local file is the user's, and stays."""
        if file.repo is not None:
            file.path.unlink(missing_ok=True)
            shutil.rmtree(ranges_folder(file), ignore_errors=True)
            self._ranges.pop(file, None)

    def stored(self, file: File | None = None) -> list[Path]:
        """Every download, finished or not, or all that is there of one file."""
        if file:
            found = [file.path, *ranges_folder(file).glob("*")]
        else:
            ours = f"partial/{_HEX * 32}/**/*", f"files/*/*/{_HEX * 20}*/**/*"
            found = [path for pattern in ours for path in self.folder.glob(pattern)]
        return sorted(path for path in found if path.is_file())

    def stop(self) -> None:
        """Make every transfer and wait in other threads end with an error, now and from now on."""
        self._stopped.set()

    def _is_sound(self, file: File) -> bool:
        if stamp := stamp_of(file.path):
            with suppress(CleanmixError):  # another run may delete it meanwhile
                if self._checked.get(file.path) == stamp or has_checksum(file.path, file):
                    self._checked[file.path] = stamp
                    return True
        return False

    def _download(self, file: File) -> None:
        ranges, path = self.ranges(file), ranges_folder(file) / _UNFINISHED
        ranges.refresh()
        if shutil.disk_usage(self.folder).free < (size := self.lacking(file)):
            raise OSError(errno.ENOSPC, "No space left on device")
        self.expect(size)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._complete(file, path, ranges)
        if not has_checksum(path, file):
            path.unlink()
            self._complete(file, path, None)
            if not has_checksum(path, file):
                path.unlink()
                raise CleanmixError(
                    f"{file.name} of {file.repo} arrived damaged twice: its checksum is not the "
                    f"listed {file.checksum}. Nothing was kept. Run again; if it recurs, suspect "
                    "a proxy or mirror."
                )
        if not ranges.agree_with(path):
            raise CleanmixError(
                f"Ranges of {file.name} of {file.repo} that were fetched earlier are not the "
                f"file's, and may have been read. Delete {self.folder.parent} and run again; "
                "if it recurs, suspect a proxy or mirror."
            )
        path.replace(file.path)
        ranges.delete(ranges.saved)
        with suppress(OSError):  # a range may be on its way
            ranges.folder.rmdir()

    def _complete(self, file: File, path: Path, ranges: Ranges | None) -> None:
        """Add the rest of the file to its start, and fetch none of the `ranges` again."""
        with path.open("ab") as out:
            rest = out.tell(), file.size
            try:
                for segment, saved in ranges.segments(rest) if ranges else [(rest, None)]:
                    if ranges and saved:
                        out.write(ranges.read(segment, saved))
                    else:
                        self._copy(file, segment, out.write)
            except RangeRefusedError:
                self._copy(file, (out.tell(), file.size), out.write, ranged=False)

    def _copy(
        self, file: File, wanted: Range, write: Callable[[bytes], object], *, ranged: bool = True
    ) -> None:
        from pipelines._storage.transfer import Transfers  # loads huggingface_hub

        def counted(chunk: bytes) -> None:
            write(chunk)
            with self._lock:
                if self.bar:
                    self.bar.total = max(self.bar.total, self.bar.done + len(chunk))
                    self.bar.advance(len(chunk))

        with self._lock:
            self._transfers = self._transfers or Transfers(self._stopped)
        self._transfers.copy(file, wanted, counted, ranged=ranged)

    @contextmanager
    def _alone(self, key: str, what: str) -> Iterator[None]:
        """Write to the cache while no other thread or process writes the same thing."""
        with self._storing(what), holding(self.folder / "locks" / key):
            yield

    @contextmanager
    def _storing(self, what: str) -> Iterator[None]:
        try:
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
