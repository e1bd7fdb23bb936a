"""`datatrove lock`: pin what is not pinned, or move pins on request. Downloads no data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import one_line
from pipelines._folders import cache_folder
from pipelines._lock.lock import LOCK_FILE, Locked, LockedPin, lock_recipe, record_frozen
from pipelines._mix.frozen import frozen_ids
from pipelines._storage.files import is_commit
from pipelines._workspace import open_hub

Change = Literal["kept", "added", "moved", "removed"]


@dataclass(frozen=True)
class PinChange:
    name: str  # the recipe's table, such as "sources.web"
    repo: str
    revision: str
    change: Change
    commit: str
    was: str | None = None  # the commit that it moved from


@dataclass(frozen=True)
class LockResult:
    """What `lock` returns."""

    path: Path
    written: bool
    pins: tuple[PinChange, ...]
    notes: tuple[str, ...]  # what moved besides commits

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        lines = [*(_describe(pin) for pin in self.pins if pin.change != "kept"), *self.notes]
        if kept := sum(pin.change == "kept" for pin in self.pins):
            lines.append(f"Kept {kept} pin{'s' * (kept > 1)}.")
        if self.written:
            lines.append(f"Wrote {self.path}. Commit it beside the recipe.")
        else:
            lines.append(f"{self.path} was not changed.")
        yield from (Text(one_line(line)) for line in lines)


def lock(
    *,
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    update: bool | str | Sequence[str] = False,
) -> LockResult:
    """Pin every Hub source, eval set and tokenizer of the recipe in `sources.lock`.

    A pin stays where it is until `update` moves it to what its revision names today. True moves
    them all; a name moves those of one source, eval set or repository, or "tokenizer".
    "algorithm" and "tokenizers" move those stamps to what is installed, and move no pin.
    """
    path = Path(recipe)
    hub = open_hub(cache_folder(out, cache))
    locking = lock_recipe(path, hub, update=[update] if isinstance(update, str) else update)
    changes = _changes(locking.before.pins if locking.before else (), locking.after.pins)
    notes = tuple(_notes(locking.before or locking.after, locking.after))
    recorded = record_frozen(path, frozen_ids(Path(out), locking.recipe))
    return LockResult(path.with_name(LOCK_FILE), locking.written or recorded, changes, notes)


def _describe(pin: PinChange) -> str:
    repo = pin.repo if is_commit(pin.revision) else f"{pin.repo}@{pin.revision}"
    commits = " -> ".join(commit[:12] for commit in (pin.was, pin.commit) if commit)
    return f"{pin.change.capitalize()} {pin.name}: {repo} {commits}"


def _changes(before: Sequence[LockedPin], after: Sequence[LockedPin]) -> tuple[PinChange, ...]:
    # The parts of a source may take several splits of one commit, which is one line here.
    old, new = ({(p.name, p.repo, p.revision): p.commit for p in pins} for pins in (before, after))
    gone = {key: commit for key, commit in old.items() if key not in new}
    changes = []
    for key, commit in new.items():
        earlier = key if key in old else next((k for k in gone if k[:2] == key[:2]), key)
        gone.pop(earlier, None)
        was = old.get(earlier)
        change: Change = "added" if was is None else "kept" if was == commit else "moved"
        changes.append(PinChange(*key, change, commit, was if change == "moved" else None))
    return (*changes, *(PinChange(*key, "removed", commit) for key, commit in gone.items()))


def _notes(before: Locked, after: Locked) -> Iterator[str]:
    if before.algorithm != after.algorithm:
        yield f"The algorithm moved from {before.algorithm} to {after.algorithm}."
    if before.tokenizers not in (None, after.tokenizers):
        yield f"tokenizers moved from {before.tokenizers}.x to {after.tokenizers}.x."
    for name in sorted(before.presets.keys() & after.presets.keys()):
        old, new = before.presets[name], after.presets[name]
        if keys := sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key)):
            yield f"The preset {name} changed: {', '.join(keys)}."
