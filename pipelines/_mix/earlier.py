"""A run never deletes batches: a build that it replaces is kept under OUT/.earlier/ID.

Each of those folders is an output folder of its own, with every mix that its builds come after.
It appears whole, by one rename, before anything in OUT changes. So at whatever point a run is
killed, each build opens in OUT or in one of them. Its files are hard links where that is possible.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._findings.origin import save_origin
from pipelines._folders import SCAN, latest_file, origin_file
from pipelines._mix.details import details_of
from pipelines._mix.folder import (
    BUILDING,
    Staging,
    built_in,
    discard_staging,
    foreign_file,
    holds_intact,
    link_or_copy,
    own_files,
    remove,
    require_ours,
    run_ids,
)
from pipelines._mix.freshness import MixState, check_mixes
from pipelines._mix.frozen import Frozen
from pipelines._recipe.chain import SizedMix
from pipelines._runtime.progress import note
from pipelines._workspace import Workspace
from shards._disk import write_whole
from shards._kept import EARLIER, kept_folders
from shards._manifest import MANIFEST_FILE, SWEEP_FILE, Manifest, read_manifest, write_manifest

# A folder lies here while it is being filled or deleted. No mix's name starts with a dot.
_OUT_OF_SIGHT = Path(BUILDING, EARLIER)


@dataclass(frozen=True)
class Kept:
    """A folder of kept builds. Its name is its ID."""

    folder: Path
    mixes: tuple[str, ...]

    @classmethod
    def at(cls, folder: Path) -> "Kept":
        return cls(folder, tuple(each.name for each in _contents(folder)))


class Builds:
    """Puts builds into an output folder. Only for the run that holds the folder's lock."""

    def __init__(self, workspace: Workspace, out: Path, pilot: bool) -> None:
        self.workspace, self._digests, self.out = workspace, workspace.files.digests, out
        self.pilot, self.frozen = pilot, Frozen(workspace, out, pilot)
        self._up_to_date: dict[str, MixState] = {}
        self._noted: set[str] = set()  # the mixes whose origins this run has saved
        self.kept: list[Path] = []  # where the builds that this run replaced are
        self.stale: set[str] = set()  # the later mixes that went with them, and are not rebuilt

    def states(self, chain: Sequence[SizedMix]) -> list[MixState]:
        return check_mixes(self.workspace, chain, self.out, self.pilot, self._up_to_date)

    def after_frozen(self, chain: Sequence[SizedMix]) -> list[SizedMix]:
        """The chain without the frozen mixes that the recipe no longer describes."""
        self.frozen.require_sources(left := self.frozen.after(chain, self.states))
        return left

    def require_replaceable(self, chain: Sequence[SizedMix]) -> None:
        """Refuse what can be told from the folders alone."""
        for mix, state in zip(chain, self.states(chain), strict=True):
            self.frozen.require_same_shape(mix, state)
            if not state.reasons:
                continue
            require_ours(state.folder)
            if self.pilot and state.manifest and not details_of(state.manifest).pilot:
                raise CleanmixError(
                    f"{state.folder} holds a full build, which this pilot would replace. "
                    f"Pass --out {state.folder.with_name('pilot')}, which shares the cache."
                )

    def up_to_date(self, chain: Sequence[SizedMix]) -> Iterator[Manifest]:
        """The mixes that need no work. Each now counts as built from the present recipe."""
        for mix, state in zip(chain, self.states(chain), strict=True):
            if state.manifest and not state.reasons:
                if mix.name not in self._noted or mix is chain[-1]:  # the last becomes the latest
                    discard_staging(state.folder)
                    self._note_origin(mix.name)
                yield state.manifest

    def put(self, staging: Staging, new: Manifest) -> None:
        """Finish the staged build, and put it in the place of the one that is there."""
        name, old = new.name, built_in(staging.target)
        require_ours(staging.target)
        if is_other := not self._has_same_batches(old, new):
            self._set_aside(name)
            equal = set(old.stored if old else ()) & set(new.stored)
            intact = (each for each in equal if holds_intact(staging.target, [each], self._digests))
            staging.link(intact, staging.target)
        elif run_ids(staging.target):  # they go with the folder, and are written again after it
            self.keep(name)
        if name in self.workspace.recipe.sweeps:
            # It is filled in with the runs. Until then, it keeps `Feed` from serving the store.
            (staging.folder / SWEEP_FILE).touch()
        write_manifest(new, staging.folder)
        self._note_origin(name)
        if not staging.exchange():
            # It takes two renames instead, and between them the mix is not in `out`.
            if staging.target.exists() and not is_other:
                self.keep(name, self._resting_on(name))
            staging.rename()
        discard_staging(staging.target)
        self._mixes[name] = new
        self._up_to_date.clear()
        self.stale.discard(name)
        for file in new.stored:
            self._digests.remember(staging.target / file.name, file.checksum)

    def bring_back(self, chain: Sequence[SizedMix]) -> None:
        """Put back each kept build that the recipe has returned to."""
        states_in = cache(lambda out: check_mixes(self.workspace, chain, out, False))
        parent = chain[0].branch.build_id if chain[0].branch else None
        for number, state in enumerate(self.states(chain)):
            if state.manifest and not state.reasons:
                parent = state.manifest.build_id
                continue
            likely = (states_in(each)[number] for each in self._with_inputs_of(state, parent))
            if not (found := next((each for each in likely if not each.reasons), None)):
                return
            parent = (manifest := read_manifest(found.folder)).build_id
            self.frozen.require_same_data(state, manifest)
            staging = Staging(state.folder, details_of(manifest).layout, self._digests)
            staging.link(manifest.stored, found.folder)
            self.put(staging, manifest)
            note(f"Moved {manifest.name} back from {found.folder.parent}")

    def tidy(self) -> None:
        """Delete each kept folder whose builds are all in `out` again."""
        _delete_leftovers(self.out)
        for folder in kept_folders(self.out):
            if all(map(self._is_back, _contents(folder))) and not users_file(folder):
                delete(folder, self.out)

    @cached_property
    def _mixes(self) -> dict[str, Manifest]:
        """Those in `out` whose manifests can be read, by the names of their folders."""
        folders = sorted(path.parent for path in self.out.glob(f"[!.]*/{MANIFEST_FILE}"))
        return {folder.name: manifest for folder in folders if (manifest := built_in(folder))}

    def _note_origin(self, name: str) -> None:
        self._noted.add(name)
        save_origin(self.workspace.recipe, self.workspace.cache.folder, self.out, name)

    def _has_same_batches(self, old: Manifest | None, new: Manifest) -> bool:
        """Without a manifest, the shards that are there must be the new build's."""
        if old:
            return old.build_id == new.build_id
        folder = self.out / new.name
        names = {path.name for path in (*folder.glob("*.bin"), *folder.glob("*.sources"))}
        shards = [each for each in new.stored if each.name in names]
        return len(shards) == len(names) and holds_intact(folder, shards, self._digests)

    def _set_aside(self, name: str) -> None:
        """Keep the mix, and take out those that rest on it, since they would no longer open."""
        later = self._resting_on(name)
        self.keep(name, later)
        for each in reversed(later):
            folder, manifest = self.out / each, self._mixes.pop(each)
            # A user's own copy of a mix stays, and so does a folder with a file of theirs.
            if each == manifest.name and not foreign_file(folder):
                delete(folder, self.out)
                origin_file(folder).unlink(missing_ok=True)
            self.stale.add(each)

    def _resting_on(self, name: str) -> list[str]:
        """The mixes that come after this one, directly or not. A parent precedes its children."""
        found = [name]
        for earlier in found:
            later = (each for each in self._mixes if self._parent_of(each) == earlier)
            found += [each for each in later if each not in found]
        return found[1:]

    def _parent_of(self, name: str) -> str | None:
        """None also if that folder has been given another build since."""
        if name not in self._mixes or not (parent := self._mixes[name].parent):
            return None
        there = self._mixes.get(parent.name)
        return None if there and there.build_id != parent.build_id else parent.name

    def keep(self, name: str, later: Sequence[str] = ()) -> None:
        """With the mixes before it, and those named in `later`."""
        names = [name, *later]
        if all(each in self._mixes and details_of(self._mixes[each]).pilot for each in names):
            return
        while (parent := self._parent_of(names[0])) and parent not in names:
            names.insert(0, parent)
        names = [each for each in names if (self.out / each).exists()]
        holding = (each for each in kept_folders(self.out) if self._holds(each, names))
        self.kept.append(next(holding, None) or self._link_into_new_folder(name, names))

    def _holds(self, folder: Path, names: Sequence[str]) -> bool:
        mixes = [(folder / name, self._mixes.get(name)) for name in names]
        has_runs = all(run_ids(self.out / name) <= run_ids(folder / name) for name in names)
        # All manifests first, since the last test may have to read every shard.
        return (
            has_runs
            and all(built_in(path) == own for path, own in mixes)
            and all(own and holds_intact(path, own.stored, self._digests) for path, own in mixes)
        )

    def _link_into_new_folder(self, replaced: str, names: Sequence[str]) -> Path:
        _delete_leftovers(self.out)
        new = self.out / _OUT_OF_SIGHT
        for name in names:
            for file in own_files(self.out / name):
                # Linking changes a file's stamp, and the next run would read it again for that.
                digest = self._digests.known(file.absolute())
                link_or_copy(file, new / file.relative_to(self.out))
                if digest:
                    self._digests.remember(file.absolute(), digest)
            if (origin := origin_file(self.out / name)).exists():
                link_or_copy(origin, origin_file(new / name))
        write_whole(latest_file(new), names[-1].encode())
        build_id = self._mixes[replaced].build_id if replaced in self._mixes else "damaged"
        ids = (f"{build_id}-{number}" if number > 1 else build_id for number in count(1))
        folder = next(path for each in ids if not (path := self.out / EARLIER / each).exists())
        folder.parent.mkdir(exist_ok=True)
        return new.rename(folder)

    def _with_inputs_of(self, state: MixState, parent: str | None) -> Iterator[Path]:
        """The kept folders that have a build of this mix from the same inputs, on this build."""
        for folder in kept_folders(self.out):
            kept = built_in(folder / state.folder.name)
            if (
                kept
                and details_of(kept).inputs == state.inputs
                and (kept.parent and kept.parent.build_id) == parent
            ):
                yield folder

    def _is_back(self, kept: Path) -> bool:
        folder = self.out / kept.name
        old, now = built_in(kept), built_in(folder)
        if not (old and now) or old.build_id != now.build_id or details_of(now).pilot:
            return False
        return run_ids(kept) <= run_ids(folder) and holds_intact(folder, now.stored, self._digests)


def disk_held(folders: Iterable[Path]) -> int:
    """The bytes that deleting them would free. A file with a link elsewhere frees none."""
    files = (path.lstat() for each in folders for path in each.rglob("*") if path.is_file())
    links = Counter((each.st_ino, each.st_nlink, each.st_size) for each in files)
    return sum(size for (_, total, size), found in links.items() if found >= total)


def users_file(kept: Path) -> Path | None:
    """A file in a kept folder that cleanmix did not write, if there is one."""
    return next(filter(None, map(foreign_file, _contents(kept))), None)


def delete(folder: Path, out: Path) -> None:
    """By way of a rename, so that a kill leaves no part of it in sight."""
    _delete_leftovers(out)
    (out / BUILDING).mkdir(exist_ok=True)
    folder.rename(out / _OUT_OF_SIGHT)
    _delete_leftovers(out)


def _delete_leftovers(out: Path) -> None:
    remove(out / _OUT_OF_SIGHT, out)
    for name in (BUILDING, EARLIER):
        with suppress(OSError):  # it is in use, or was never made
            (out / name).rmdir()


def _contents(kept: Path) -> list[Path]:
    return sorted(path for path in kept.glob("[!.]*") if path.name != SCAN)
