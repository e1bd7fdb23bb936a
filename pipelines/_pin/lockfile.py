"""Keep a recipe and its lock in step. With nothing new to pin, this reads two small files."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError, suggest
from pipelines._pin.hub import Hub
from pipelines._pin.lockformat import (
    LOCK_FILE,
    Locked,
    alone_in,
    is_writable,
    read_lock,
    write_lock,
)
from pipelines._pin.pins import need_of, needs_of, resolve, with_pins
from pipelines._pin.records import is_commit
from pipelines._progress import note
from pipelines._recipe.load import parse_recipe, read_toml
from pipelines._recipe.model import ALGORITHM, Recipe
from pipelines._recipe.presets import PRESETS


@dataclass(frozen=True)
class Locking:
    recipe: Recipe  # pinned
    before: Locked | None
    after: Locked
    written: bool


def pin_recipe(path: Path, hub: Hub, *, locked: bool = False) -> Recipe:
    """The recipe with a commit for every revision, and globs for every Hub split."""
    locking = lock_recipe(path, hub, locked=locked)
    if locking.written:
        note(f"Wrote {path.with_name(LOCK_FILE)}. Commit it beside the recipe.")
    return locking.recipe


def pin_unlocked(recipe: Recipe, hub: Hub) -> Recipe:
    return with_pins(recipe, resolve(needs_of(recipe), (), hub))


def lock_recipe(
    path: Path, hub: Hub, *, locked: bool = False, update: bool | Collection[str] = False
) -> Locking:
    """`update` moves everything, or the named tables, to what their revisions name today."""
    given, lock = read_toml(path), path.with_name(LOCK_FILE)
    with alone_in(path.parent):
        recipes = read_lock(lock)
        before = recipes.get(path.name)
        # This recipe's own table has the first word, then those of its neighbours.
        tables = sorted(recipes.values(), key=lambda table: table is not before)
        presets = {name: each for table in tables[::-1] for name, each in table.presets.items()}
        recipe = parse_recipe(given, path, presets)
        anew = _names_to_update(recipe, update)
        if stale := {name for name in presets if f"evals.{name}" in anew and name in PRESETS}:
            recipe = parse_recipe(given, path, {n: presets[n] for n in presets.keys() - stale})
        algorithm = _algorithm(tables, lock) if update is not True else ALGORITHM
        if locked:
            _require_current(recipe, before, lock)
        writable = is_writable(path.parent)
        if not writable:
            _require_fixed(recipe, before, anew)
        pins = resolve(needs_of(recipe), [pin for t in tables for pin in t.pins], hub, anew)
        after = Locked(algorithm, pins, dict(sorted(recipe.presets.items())))
        if written := writable and not locked and after != before:
            write_lock(lock, recipes | {path.name: after})
    pinned = with_pins(recipe, pins).model_copy(update={"algorithm": algorithm})
    return Locking(pinned, before, after, written)


def _algorithm(tables: list[Locked], lock: Path) -> int:
    algorithm = tables[0].algorithm if tables else ALGORITHM
    if algorithm > ALGORITHM:
        raise CleanmixError(
            f"{lock} needs algorithm {algorithm}, and this cleanmix has up to {ALGORITHM}. "
            "Upgrade cleanmix."
        )
    return algorithm


def _names_to_update(recipe: Recipe, update: bool | Collection[str]) -> set[str]:
    """A table answers to its full name, to its own name and to its repository's."""
    owners = [(need.name, need.repo.name) for need in needs_of(recipe)]
    owners += [(f"evals.{name}", name) for name in recipe.presets]
    if isinstance(update, bool):
        return {name for name, _ in owners if update}
    names = set()
    for asked in update:
        found = {name for name, repo in owners if asked in (name, _short(name), repo)}
        if not found:
            hint = suggest(asked, dict.fromkeys(_short(name) for name, _ in owners))
            raise CleanmixError(f"{recipe.path} pins nothing named {asked!r}. {hint}")
        names |= found
    return names


def _short(name: str) -> str:
    return name.partition(".")[2] or name


def _require_current(recipe: Recipe, before: Locked | None, lock: Path) -> None:
    remedy = "--locked forbids changing it. Run `datatrove lock`, and commit the lock."
    if before is None:
        what = f"has nothing for {recipe.path.name}" if lock.exists() else "is missing"
        raise CleanmixError(f"{lock} {what}, and {remedy}")
    names = {need.name for need in set(needs_of(recipe)) ^ set(map(need_of, before.pins))}
    names |= {f"evals.{name}" for name in recipe.presets.keys() ^ before.presets.keys()}
    if names:
        raise CleanmixError(f"{lock} is out of date for {', '.join(sorted(names))}, and {remedy}")


def _require_fixed(recipe: Recipe, before: Locked | None, anew: set[str]) -> None:
    """Where no lock can be written, nothing may be left that a later run would pin otherwise."""
    held = {need_of(pin) for pin in (before.pins if before else ()) if pin.name not in anew}
    for need in needs_of(recipe):
        if need not in held and not is_commit(need.repo.revision):
            raise CleanmixError(
                f"{need.name}: {need.repo} needs pinning, but {recipe.folder} is read-only, so "
                f"{LOCK_FILE} cannot be written. Copy the recipe, or give a commit as `revision`."
            )
