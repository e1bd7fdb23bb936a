"""A mix is built out of sight and then swapped in by renaming.

So a mix's folder is always whole, and a trainer that has the old one open keeps its bytes.
"""

import ctypes
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pipelines._built.find import origin_file
from pipelines._errors import CleanmixError
from pipelines._runtime.cache import Cache
from pipelines._storage.files import Digests
from shards._for_pipelines import MANIFEST_FILE, Stored

BUILDING = ".building"
_OURS = re.compile(
    r"(validation/)?\d{5,}\.(bin|sources|documents\.parquet)|validation"
    r"|(manifest|findings|tokenizer|tokenizer_config)\.json|(hits|duplicates)\.parquet"
    r"|(validation/)?\.(DS_Store|nfs\w+|.+\.tmp)"
)


def holds_intact(folder: Path, files: Iterable[Stored], digests: Digests) -> bool:
    """Reads only the files that were touched since their hashes were last taken."""
    try:
        return all(
            digests.digest((folder / each.name).absolute()) == each.checksum for each in files
        )
    except (OSError, CleanmixError):
        return False


def require_ours(folder: Path) -> None:
    """Refuse a folder whose replacement would delete something of the user's."""
    if folder.is_symlink() or folder.is_file():
        raise CleanmixError(
            f"{folder} is a link or a file, and building this mix would replace it. "
            "Move it away, or choose another --out."
        )
    # Other tools also write a manifest.json and numbered .bin files.
    was_built = origin_file(folder).exists() or any(folder.glob("*.documents.parquet"))
    for path in sorted([*folder.glob("*"), *folder.glob("validation/*")]):
        if not (was_built and _OURS.fullmatch(path.relative_to(folder).as_posix())):
            raise CleanmixError(
                f"{path} was not written by cleanmix, and building this mix would replace "
                f"{folder} with all in it. Move that away, or choose another --out."
            )


class Staging:
    """Keeps what an interrupted run wrote for the same layout, and deletes any other."""

    def __init__(self, target: Path, layout_key: str, digests: Digests) -> None:
        self.target, self.digests = target.absolute(), digests
        self._home = self.target.parent / BUILDING / target.name
        self.folder = self._home / layout_key / "mix"
        self.work = Cache(self._home / layout_key / "work")
        for other in self._home.glob("*"):
            if other.name != layout_key:
                shutil.rmtree(other, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        sweep_temporary(self.folder)
        # A run that was killed just after its swap left the replaced build here.
        if (self.folder / MANIFEST_FILE).exists():
            shutil.rmtree(self.folder)
            self.folder.mkdir()

    def require_room(self, size: int) -> None:
        if (free := shutil.disk_usage(self.folder).free) < size:
            raise CleanmixError(
                f"{self.target} needs {size / 1e6:,.1f} MB more, and its disk has "
                f"{free / 1e6:,.1f} MB free. Free some space or choose another --out, then run "
                "again: finished work is kept."
            )

    def link(self, files: Iterable[Stored]) -> None:
        """Take over files of the folder that is there now, without copying them if possible."""
        for file in files:
            old, new = self.target / file.name, self.folder / file.name
            new.parent.mkdir(exist_ok=True)
            new.unlink(missing_ok=True)
            try:
                new.hardlink_to(old)
            except OSError:  # some file systems have no hard links
                self.require_room(file.size)
                shutil.copyfile(old, new)

    def swap_in(self, files: Iterable[Stored]) -> None:
        require_ours(self.target)
        if not (self.target.exists() and _exchange(self.folder, self.target)):
            if self.target.exists():
                self.target.rename(self._home / f"replaced-{self.target.stat().st_ino}")
            self.folder.rename(self.target)
        discard_staging(self.target)
        for file in files:
            self.digests.remember(self.target / file.name, file.checksum)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step. False where the system cannot, as on NFS and macOS."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
    return bool(rename and not rename(here, os.fsencode(one), here, os.fsencode(other), exchange))


def sweep_temporary(folder: Path) -> None:
    """Delete the files that a killed run had not yet renamed. Only for the holder of the lock."""
    for partial in folder.rglob(".*.tmp"):
        partial.unlink()


def discard_staging(target: Path) -> None:
    shutil.rmtree(target.parent / BUILDING / target.name, ignore_errors=True)
    with suppress(OSError):  # another mix is half built, or none ever was
        (target.parent / BUILDING).rmdir()
