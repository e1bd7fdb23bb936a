"""Keep a recipe and `sources.lock` in step, and give the recipe with its commits filled in.

The lock is sorted TOML, with a table for each recipe in the folder. It names commits and never a
source's files, so its size does not depend on the data's. A new pin costs one request for each
repository and revision. With nothing new to pin, this reads two small files.
"""

import fcntl
import os
import shlex
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import tomli_w

from decontam._report.text import one_line
from pipelines._errors import (
    CleanmixError,
    about,
    did_you_mean,
    require_readable,
    require_utf8,
    warn,
)
from pipelines._lock.card import require_stated
from pipelines._lock.splits import resolve_split
from pipelines._recipe.load import MAX_RECIPE_BYTES, parse_evals, parse_recipe, read_toml
from pipelines._recipe.model import ALGORITHM, Location, Recipe, Similar, TokenizerSpec
from pipelines._recipe.presets import PRESETS, with_overrides
from pipelines._runtime.progress import note
from pipelines._storage.files import CONVERSION, Repo, is_commit
from pipelines._storage.hub import Hub
from shards._disk import write_whole

FORMAT = 1
LOCK_FILE = "sources.lock"
_HEADING = "# Written by `datatrove lock`. Commit it beside the recipe, and do not edit it.\n"
_STAMPS = ("algorithm", "tokenizers")  # can be moved by name, like a pin
# What makes the bytes of each older algorithm.
_RELEASES = dict.fromkeys((1, 2), "cleanmix 0.2.0 (commit a2537e1)")
_MODELS = ("tokenizer", "decontam.similar")

_Table = Location | TokenizerSpec | Similar  # one that may name a repository
_Pinnable = TypeVar("_Pinnable", bound=_Table)


class LockedPin(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str  # the recipe's table: "sources.web", "evals.piqa", "tokenizer", "decontam.similar"
    repo: str
    revision: str
    commit: str
    config: str | None = None
    split: str | None = None
    files: tuple[str, ...] = ()  # the globs that `config` and `split` came to
    card: str = ""  # how the dataset's card has those files read, as JSON
    renamed_to: str | None = None  # what the Hub called the repository when it was pinned

    def __post_init__(self) -> None:
        if not is_commit(self.commit):
            raise ValueError(f"{self.commit!r} is not a commit")
        if is_commit(self.revision) and self.commit != self.revision:
            raise ValueError("the commit is not the one that the revision spells out")
        if bool(self.split) != bool(self.files):
            raise ValueError("`split` and `files` go together")

    @property
    def wanted(self) -> "_Wanted":
        return _Wanted.of(self.name, self)


class Locked(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One recipe's table in the lock: everything that the recipe itself does not fix."""

    algorithm: Annotated[int, msgspec.Meta(ge=1)]
    pins: tuple[LockedPin, ...] = ()
    presets: dict[str, dict[str, Any]] = {}
    # The library's major version. None under an older algorithm, whose release refuses the key.
    tokenizers: int | None = None
    frozen: dict[str, str] = {}  # the build id of each frozen mix that has been built

    def __post_init__(self) -> None:
        for name, preset in self.presets.items():
            if "repo" not in preset:
                raise ValueError(f"the preset {name} has no `repo`")


@dataclass(frozen=True)
class Locking:
    recipe: Recipe  # pinned
    before: Locked | None
    after: Locked
    written: bool


def check_stamps(path: Path, *, locked: bool) -> None:
    """Before a run touches anything: whether this installation makes the bytes that are locked."""
    lock = path.with_name(LOCK_FILE)
    recipes = _read_lock(lock)
    if (table := recipes.get(path.name)) is None:
        return
    flag = "" if path == Path("sources.toml") else f" --recipe {shlex.quote(str(path))}"
    if table.algorithm < ALGORITHM:
        newer = [name for name, each in recipes.items() if each.algorithm >= ALGORITHM]
        copy = f", on a copy of the lock without the tables of {', '.join(newer)}" if newer else ""
        raise CleanmixError(
            f"{lock} has algorithm {table.algorithm} for {path.name}, and this cleanmix builds by "
            f"algorithm {ALGORITHM}, which may give other batches. Nothing was changed.\n"
            f"For the same batches, run {_RELEASES[table.algorithm]}{copy}.\n"
            "Or move on, which keeps the builds that you have:\n"
            f"datatrove lock --update algorithm{flag}"
        )
    if table.tokenizers not in (None, installed := _tokenizers_major()):
        message = (
            f"{lock} has tokenizers {table.tokenizers}.x for {path.name}, but {installed}.x is "
            "installed, which gives a few rare characters other ids. "
            f"Use tokenizers {table.tokenizers}.x, or move on:\n"
            f"datatrove lock --update tokenizers{flag}"
        )
        if locked:
            raise CleanmixError(message)
        warn(message)


def pin_recipe(path: Path, hub: Hub, *, locked: bool = False) -> Recipe:
    """The recipe with a commit for every revision, and globs for every Hub split."""
    locking = lock_recipe(path, hub, locked=locked)
    if locking.written:
        note(f"Wrote {path.with_name(LOCK_FILE)}. Commit it beside the recipe.")
    return locking.recipe


def locked_recipe(path: Path) -> Recipe:
    """With the pins that the lock has. Asks and writes nothing."""
    table = _read_lock(path.with_name(LOCK_FILE)).get(path.name, Locked(ALGORITHM))
    return _with_pins(parse_recipe(read_toml(path), path, table.presets), table.pins)


def locked_evals(path: Path) -> Recipe:
    """The recipe's eval sets alone, with the pins that the lock has. Asks and writes nothing."""
    table = _read_lock(path.with_name(LOCK_FILE)).get(path.name, Locked(ALGORITHM))
    recipe = parse_evals(read_toml(path).get("evals", {}), path, table.presets)
    return _with_pins(recipe, table.pins)


def pin_unlocked(recipe: Recipe, hub: Hub) -> Recipe:
    return _with_pins(recipe, _resolve(_all_wanted(recipe), (), (), hub))


def lock_recipe(
    path: Path, hub: Hub, *, locked: bool = False, update: bool | Collection[str] = False
) -> Locking:
    """`update` moves everything, or the named tables, to what their revisions name today."""
    require_utf8(path.parent.resolve() / path.name)
    given, lock = read_toml(path), path.with_name(LOCK_FILE)
    with _holding(path.parent):
        recipes = _read_lock(lock)
        before = recipes.get(path.name)
        # This recipe's own table takes precedence over those of the other recipes in the folder.
        tables = sorted(recipes.values(), key=lambda table: table is not before)
        presets = {name: each for table in tables[::-1] for name, each in table.presets.items()}
        recipe = parse_recipe(given, path, presets)
        anew = _names_to_update(recipe, update)
        if stale := {name for name in presets if f"evals.{name}" in anew and name in PRESETS}:
            recipe = parse_recipe(given, path, {n: presets[n] for n in presets.keys() - stale})
        if before and before.algorithm < ALGORITHM:
            _refuse_new_presets(recipe, given, before)
        algorithm = before.algorithm if before and "algorithm" not in anew else ALGORITHM
        require_readable(lock, algorithm, ALGORITHM, "algorithm")
        tokenizers = before.tokenizers if before and "tokenizers" not in anew else None
        if tokenizers is None and algorithm == ALGORITHM:
            tokenizers = _tokenizers_major()
        if locked:
            _require_current(recipe, before, lock)
        writable = _is_writable(path.parent)
        if not writable:
            _require_fixed(recipe, before, anew)
        known = [pin for table in tables for pin in table.pins]
        # Splits are resolved again under a new algorithm, which may refuse what an older one took.
        splits = [pin for table in tables if table.algorithm == algorithm for pin in table.pins]
        pins = _resolve(_all_wanted(recipe), known, splits, hub, anew)
        ids = (before.frozen if before else {}).items()
        frozen = {name: each for name, each in ids if name in recipe.frozen}
        after = Locked(algorithm, pins, dict(sorted(recipe.presets.items())), tokenizers, frozen)
        if anew and before and after != before and not writable:
            raise CleanmixError(f"{lock} is in a read-only folder. Update a copy of the folder.")
        if written := writable and not locked and after != before:
            _write_lock(lock, recipes | {path.name: after})
    read_from = {"algorithm": algorithm, "given": given, "locked": msgspec.to_builtins(after)}
    return Locking(_with_pins(recipe, pins).model_copy(update=read_from), before, after, written)


def record_frozen(path: Path, build_ids: Mapping[str, str]) -> bool:
    """Add those that the lock lacks, and say whether it was written."""
    lock = path.with_name(LOCK_FILE)
    with _holding(path.parent):
        table = (recipes := _read_lock(lock)).get(path.name)
        if not table or table.algorithm < ALGORITHM or not _is_writable(path.parent):
            return False
        if (frozen := dict(sorted({**build_ids, **table.frozen}.items()))) != table.frozen:
            _write_lock(lock, recipes | {path.name: msgspec.structs.replace(table, frozen=frozen)})
        return frozen != table.frozen


def lock_text(recipes: Mapping[str, object]) -> bytes:
    """From each recipe's table, by its file name."""
    tables = {"format": FORMAT, "recipes": dict(sorted(recipes.items()))}
    return (_HEADING + tomli_w.dumps(msgspec.to_builtins(tables))).encode()


def _tokenizers_major() -> int:
    return int(version("tokenizers").partition(".")[0])


def _refuse_new_presets(recipe: Recipe, given: dict[str, Any], before: Locked) -> None:
    """A stored recipe's own eval set must not gain keys because it shares a preset's name."""
    for name in sorted(recipe.presets.keys() - before.presets.keys()):
        table = given["evals"][name]
        gained = with_overrides(recipe.presets[name], table).keys() - table.keys()
        if gained and "question" in table and table.keys() & {"files", "repo"}:
            raise CleanmixError(
                f"{recipe.path}: evals.{name} was locked as an eval set of your own, but would now "
                f"take {', '.join(sorted(gained))} from the preset of that name. "
                f"To keep it as it is, head its table with:\n[evals.my_{name}]"
            )


def _names_to_update(recipe: Recipe, update: bool | Collection[str]) -> set[str]:
    """A table may be named in full ("sources.web"), in short ("web") or by its repository."""
    owners = [(wanted.name, wanted.repo.name) for wanted in _all_wanted(recipe)]
    owners += [(f"evals.{name}", name) for name in recipe.presets]
    owners += [(stamp, stamp) for stamp in _STAMPS]
    if isinstance(update, bool):
        return {name for name, _ in owners if update}
    names = set()
    for asked in update:
        found = {name for name, repo in owners if asked in (name, _short(name), repo)}
        if not found:
            hint = did_you_mean(asked, dict.fromkeys(_short(name) for name, _ in owners))
            raise CleanmixError(f"{recipe.path} pins nothing named {asked!r}. {hint}")
        names |= {asked} if asked in _STAMPS else found
    return names


def _short(name: str) -> str:
    return name.partition(".")[2] or name


def _require_current(recipe: Recipe, before: Locked | None, lock: Path) -> None:
    remedy = "--locked forbids changing it. Run `datatrove lock`, and commit the lock."
    if before is None:
        what = f"has nothing for {recipe.path.name}" if lock.exists() else "is missing"
        raise CleanmixError(f"{lock} {what}, and {remedy}")
    held = {pin.wanted for pin in before.pins}
    names = {wanted.name for wanted in held.symmetric_difference(_all_wanted(recipe))}
    names |= {f"evals.{name}" for name in recipe.presets.keys() ^ before.presets.keys()}
    if names:
        outdated = one_line(", ".join(sorted(names)))
        raise CleanmixError(f"{lock} is out of date for {outdated}, and {remedy}")


def _require_fixed(recipe: Recipe, before: Locked | None, anew: set[str]) -> None:
    """Refuse a branch that cannot be locked, since a later run could find it at another commit."""
    pins = before.pins if before else ()
    held = {pin.wanted for pin in pins if pin.name not in anew}
    for wanted in _all_wanted(recipe):
        if wanted not in held and not is_commit(wanted.repo.revision):
            raise CleanmixError(
                f"{one_line(wanted.name)}: {wanted.repo} needs pinning, but {recipe.folder} is "
                "read-only. Copy the recipe, or give a commit as `revision`."
            )


class _Lock(msgspec.Struct, forbid_unknown_fields=True):
    format: Annotated[int, msgspec.Meta(ge=1)]
    recipes: dict[str, Locked]


def _read_lock(path: Path) -> dict[str, Locked]:
    """By the file name of each recipe. Empty if there is no lock."""
    remedy = "Restore it from version control, or delete it to pin everything anew."
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise CleanmixError(f"{path} is over {MAX_RECIPE_BYTES >> 20} MiB. {remedy}")
        text = path.read_text(encoding="utf-8-sig")
        if "\n<<<<<<< " in f"\n{text}":
            raise CleanmixError(f"{path} has a merge conflict. Keep one side of it.")
        tables = tomllib.loads(text)
        if isinstance(tables.get("format"), int):
            require_readable(path, tables["format"], FORMAT)
        return msgspec.convert(tables, _Lock).recipes
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise CleanmixError(f"{path} is damaged: {error}. {remedy}") from None


def _write_lock(path: Path, recipes: dict[str, Locked]) -> None:
    try:
        write_whole(path.resolve(), lock_text(recipes))
    except OSError as error:
        raise CleanmixError(f"Cannot write {path}: {error.strerror}.") from None


def _is_writable(folder: Path) -> bool:
    """Root may write anywhere, but a folder with no write bits is meant to stay as it is."""
    return bool(folder.stat().st_mode & 0o222) and os.access(folder, os.W_OK)


@contextmanager
def _holding(folder: Path) -> Iterator[None]:
    """Keep two recipes that are locked at once from writing over each other's table."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class _Wanted:
    """A table of the recipe that names a repository, and so needs a pin."""

    name: str
    repo: Repo
    config: str | None
    split: str | None

    @classmethod
    def of(cls, name: str, table: _Table | LockedPin) -> "_Wanted":
        assert table.repo
        repo = Repo("model" if name in _MODELS else "dataset", table.repo, table.revision or "main")
        return cls(name, repo, getattr(table, "config", None), getattr(table, "split", None))


def _all_wanted(recipe: Recipe) -> list[_Wanted]:
    found = {_Wanted.of(name, table) for name, table in _tables_of(recipe) if table.repo}
    return sorted(found, key=lambda w: (w.name, str(w.repo), w.config or "", w.split or ""))


def _tables_of(recipe: Recipe) -> Iterator[tuple[str, _Table]]:
    for name, source in recipe.sources.items():
        yield from ((f"sources.{name}", part) for part in source.parts)
    yield from ((f"evals.{name}", spec) for name, spec in recipe.evals.items())
    if recipe.tokenizer:
        yield "tokenizer", recipe.tokenizer
    if "similar" in recipe.decontam.audit:
        yield "decontam.similar", recipe.decontam.similar


def _resolve(
    all_wanted: Iterable[_Wanted],
    known: Sequence[LockedPin],
    splits: Sequence[LockedPin],
    hub: Hub,
    anew: Collection[str] = (),
) -> tuple[LockedPin, ...]:
    """Take each commit from a known pin. Ask the Hub if there is none, or `anew` has the name."""

    @cache
    def ask(repo: Repo) -> tuple[str, str | None]:
        commit, name = hub.find_commit(repo)
        return commit, None if name.casefold() == repo.name.casefold() else name

    pins = []
    for wanted in all_wanted:
        with about(wanted.name):
            near = None if wanted.name in anew else _nearest(wanted, known)
            commit, renamed_to = (near.commit, near.renamed_to) if near else ask(wanted.repo)
            found = _split(wanted, commit, splits, hub)
        repo, choice = wanted.repo, (wanted.config, wanted.split, *found)
        pins.append(LockedPin(wanted.name, repo.name, repo.revision, commit, *choice, renamed_to))
        _warn_if_fragile(pins[-1])
    return tuple(pins)


def _warn_if_fragile(pin: LockedPin) -> None:
    name = one_line(pin.name)
    if pin.renamed_to:
        warn(
            f"{name}: {pin.repo} has been renamed to {pin.renamed_to}. The old name works only "
            "while the Hub redirects it. For the same data, "
            f'write repo = "{pin.renamed_to}" and revision = "{pin.commit}".'
        )
    if pin.revision == CONVERSION:
        warn(
            f"{name}: the Hub rewrites the history of {pin.repo}@{pin.revision}, so the pinned "
            "commit can vanish. To build the same mix later, keep the cache, or name a copy."
        )


def _nearest(wanted: _Wanted, known: Sequence[LockedPin]) -> LockedPin | None:
    """A pin of the same revision under any name, so that renaming a source keeps its data."""
    same = [pin for pin in known if pin.wanted.repo == wanted.repo]
    return next((pin for pin in same if pin.name == wanted.name), same[0] if same else None)


def _with_pins(recipe: Recipe, pins: Iterable[LockedPin]) -> Recipe:
    by_wanted = {pin.wanted: pin for pin in pins}

    def pinned(name: str, table: _Pinnable) -> _Pinnable:
        if not table.repo or not (pin := by_wanted.get(_Wanted.of(name, table))):
            return table
        if isinstance(table, Location):
            with about(name):
                require_stated(table, pin.card, pin.files)
        globs = {"files": pin.files, "config": None, "split": None} if pin.files else {}
        return table.model_copy(update={"revision": pin.commit, **globs})  # type: ignore[return-value]

    sources = {
        name: source.model_copy(
            update={"parts": tuple(pinned(f"sources.{name}", part) for part in source.parts)}
        )
        for name, source in recipe.sources.items()
    }
    similar = pinned("decontam.similar", recipe.decontam.similar)
    return recipe.model_copy(
        update={
            "sources": sources,
            "evals": {name: pinned(f"evals.{name}", spec) for name, spec in recipe.evals.items()},
            "tokenizer": recipe.tokenizer and pinned("tokenizer", recipe.tokenizer),
            "decontam": recipe.decontam.model_copy(update={"similar": similar}),
        }
    )


def _split(
    wanted: _Wanted, commit: str, known: Sequence[LockedPin], hub: Hub
) -> tuple[tuple[str, ...], str]:
    """A pin's `files` and `card`."""
    if wanted.split is None:
        return (), ""
    # A source is refused a split that an eval set may have.
    is_source = wanted.name.startswith("sources.")
    asked = wanted.repo.name, commit, wanted.config, wanted.split, is_source
    for pin in known:
        if (pin.repo, pin.commit, pin.config, pin.split, pin.name.startswith("sources.")) == asked:
            return pin.files, pin.card
    repo = Repo("dataset", wanted.repo.name, commit)
    return resolve_split(repo, wanted.config, wanted.split, hub, is_source=is_source)
