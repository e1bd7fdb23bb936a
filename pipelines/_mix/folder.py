"""A mix is built out of sight and then swapped in by renaming.

So a mix's folder is always whole, and a trainer that has the old one open keeps its bytes.
"""

import ctypes
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._folders import origin_file
from pipelines._runtime.cache import Cache
from pipelines._storage.files import Digests
from shards import ShardError
from shards._disk import whole, write_whole
from shards._manifest import (
    MANIFEST_FILE,
    RUNS,
    Manifest,
    Stored,
    read_manifest,
    run_folders,
    stored,
)
from shards._results import RESULTS_FILES, SET_ASIDE, move_results

BUILDING = ".building"
_OURS = re.compile(
    r"(validation/)?\d{5,}\.(bin|sources|masks|documents\.parquet)"
    r"|validation(/(documents|rows)\.parquet)?"
    r"|(manifest|findings|tokenizer|tokenizer_config)\.json|(hits|duplicates)\.parquet"
    r"|sources\.(toml|lock)|trained_on\.json|chat_template\.jinja"
    r"|sweep\.json|run-(\d+|also-\w+)(/(manifest|results-[\w-]+)\.json)?"
    r"|(validation/|run-[\w-]+/)?\.(DS_Store|nfs\w+|.+\.tmp)"
)


def built_in(folder: Path) -> Manifest | None:
    """Its manifest, if it has one that can be read."""
    try:
        return read_manifest(folder) if (folder / MANIFEST_FILE).exists() else None
    except ShardError:
        return None


def holds_intact(folder: Path, files: Iterable[Stored], digests: Digests) -> bool:
    """Reads only the files that were touched since their hashes were last taken."""
    try:
        return all(
            digests.digest((folder / each.name).absolute()) == each.checksum for each in files
        )
    except (OSError, CleanmixError):
        return False


def own_files(folder: Path) -> list[Path]:
    """The files of a build, found without its manifest, which may be damaged."""
    return [path for path, is_ours in _inside(folder) if is_ours and path.is_file()]


def foreign_file(folder: Path) -> Path | None:
    """Something of the user's that would be deleted with this mix's folder."""
    if folder.is_symlink() or folder.is_file():
        return folder
    # Other tools also write a manifest.json and numbered .bin files.
    was_built = origin_file(folder).exists() or any(folder.glob("*.documents.parquet"))
    return next((path for path, is_ours in _inside(folder) if not (was_built and is_ours)), None)


def require_ours(folder: Path) -> None:
    if (path := foreign_file(folder)) == folder:
        raise CleanmixError(
            f"{folder} is a link or a file, and building this mix would replace it. "
            "Move it away, or choose another --out."
        )
    if path:
        raise CleanmixError(
            f"{path} was not written by cleanmix, and building this mix would replace "
            f"{folder} with all in it. Move that away, or choose another --out."
        )


def _inside(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Each with whether a build has a file of that name."""
    for path in sorted(
        [*folder.glob("*"), *folder.glob("validation/*"), *folder.glob(f"{RUNS}/*")]
    ):
        yield path, bool(_OURS.fullmatch(path.relative_to(folder).as_posix()))


def run_ids(folder: Path) -> set[str]:
    """The build ids of its runs, if it is a sweep's."""
    return {run.build_id for run in map(built_in, run_folders(folder)) if run}


def remove(folder: Path, out: Path) -> None:
    """Every deletion of a build comes here, so that none takes a sweep's results with it."""
    for path in list(folder.rglob(RESULTS_FILES)):
        move_results(path, out / SET_ASIDE)
    shutil.rmtree(folder, ignore_errors=True)


def link_or_copy(old: Path, new: Path) -> None:
    new.parent.mkdir(parents=True, exist_ok=True)
    new.unlink(missing_ok=True)
    try:
        new.hardlink_to(old.resolve())
    except OSError:  # some file systems have no hard links
        with old.open("rb") as source, whole(new) as copy:
            shutil.copyfileobj(source, copy)


class Staging:
    """Keeps what an interrupted run wrote for the same layout, and deletes any other."""

    def __init__(self, target: Path, layout_key: str, digests: Digests) -> None:
        self.target, self.digests = target.absolute(), digests
        self._home = self.target.parent / BUILDING / target.name
        self.folder = self._home / layout_key / "mix"
        self.work = Cache(self._home / layout_key / "work")
        for other in self._home.glob("*"):
            if other.name != layout_key:
                remove(other, self.target.parent)
        self.folder.mkdir(parents=True, exist_ok=True)
        delete_temporary(self.folder)
        # A run that was killed just after its swap left the replaced build here.
        if (self.folder / MANIFEST_FILE).exists():
            remove(self.folder, self.target.parent)
            self.folder.mkdir()

    def require_room(self, size: int) -> None:
        if (free := shutil.disk_usage(self.folder).free) < size:
            raise CleanmixError(
                f"{self.target} needs {size / 1e6:,.1f} MB more, and its disk has "
                f"{free / 1e6:,.1f} MB free. Free some space or choose another --out, then run "
                "again: finished work is kept."
            )

    def write(self, files: Mapping[str, bytes]) -> list[Stored]:
        for name, content in files.items():
            write_whole(self.folder / name, content)
        return [stored(self.folder / name, self.folder) for name in sorted(files)]

    def link(self, files: Iterable[Stored], folder: Path) -> None:
        """Take over these files of another build."""
        for file in files:
            link_or_copy(folder / file.name, self.folder / file.name)

    def exchange(self) -> bool:
        """Swap it with the target in one step. False where that cannot be done, as on NFS."""
        rename = getattr(ctypes.CDLL(None), "renameat2", None)
        here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE
        one, other = os.fsencode(self.folder), os.fsencode(self.target)
        return bool(rename and not rename(here, one, here, other, exchange))

    def rename(self) -> None:
        if self.target.exists():
            self.target.rename(self._home / "replaced")
        self.folder.rename(self.target)


def delete_temporary(folder: Path) -> None:
    """Delete the files that a killed run had not yet renamed. Only for the holder of the lock."""
    for partial in folder.rglob(".*.tmp"):
        partial.unlink()


def discard_staging(target: Path) -> None:
    remove(target.parent / BUILDING / target.name, target.parent)
    with suppress(OSError):  # another mix is half built, or none ever was
        (target.parent / BUILDING).rmdir()
