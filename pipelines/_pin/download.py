"""Download one file, hashing it as it arrives, and give it its name only if the hash is right.

A cut transfer goes on from where it stopped, in this run or the next.
"""

import errno
import hashlib
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._pin.records import File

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
    from pipelines._pin import client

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
