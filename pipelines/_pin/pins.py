"""What a recipe needs pinned, the commit for each, and the recipe with those commits in it.

A new pin costs one request for each repository and revision. A known one costs none.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pipelines._errors import CleanmixError, warn
from pipelines._pin.hub import Hub
from pipelines._pin.lockformat import Pin
from pipelines._pin.records import Repo
from pipelines._recipe.model import Location, Recipe, Similar, TokenizerSpec

_MODELS = ("tokenizer", "decontam.similar")

Table = TypeVar("Table", bound=Location | TokenizerSpec | Similar)


@dataclass(frozen=True)
class Need:
    name: str
    repo: Repo
    config: str | None
    split: str | None


def need_of(pin: Pin) -> Need:
    return _need(pin.name, pin.repo, pin.revision, pin.config, pin.split)


def needs_of(recipe: Recipe) -> list[Need]:
    needs = {need for name, table in tables_of(recipe) if (need := _need_in(name, table))}
    return sorted(needs, key=lambda n: (n.name, str(n.repo), n.config or "", n.split or ""))


def tables_of(recipe: Recipe) -> Iterator[tuple[str, Location | TokenizerSpec | Similar]]:
    for name, source in recipe.sources.items():
        yield from ((f"sources.{name}", part) for part in source.parts)
    yield from ((f"evals.{name}", spec) for name, spec in recipe.evals.items())
    if recipe.tokenizer:
        yield "tokenizer", recipe.tokenizer
    if "similar" in recipe.decontam.audit:
        yield "decontam.similar", recipe.decontam.similar


def resolve(
    needs: Iterable[Need], known: Sequence[Pin], hub: Hub, anew: Collection[str] = ()
) -> tuple[Pin, ...]:
    """Pin each need from the nearest known pin, or else, and if it is named in `anew`, the Hub."""
    asked: dict[Repo, str] = {}
    pins = []
    for need in needs:
        try:
            near = None if need.name in anew else nearest(need, known)
            if near is None and need.repo not in asked:
                asked[need.repo] = _ask(need, hub)
            commit = near.commit if near else asked[need.repo]
            files = _globs(need, commit, known, hub)
        except CleanmixError as error:
            raise CleanmixError(f"{need.name}: {error}") from None
        repo = need.repo
        pins.append(
            Pin(need.name, repo.name, repo.revision, commit, need.config, need.split, files)
        )
    return tuple(pins)


def nearest(need: Need, known: Sequence[Pin]) -> Pin | None:
    """Renaming a source or copying a recipe must not move it to other data."""
    same = [pin for pin in known if need_of(pin).repo == need.repo]
    return next((pin for pin in same if pin.name == need.name), same[0] if same else None)


def with_pins(recipe: Recipe, pins: Iterable[Pin]) -> Recipe:
    by_need = {need_of(pin): pin for pin in pins}

    def pinned(name: str, table: Table) -> Table:
        need = _need_in(name, table)
        if need not in by_need:
            return table
        pin = by_need[need]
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


def _need_in(name: str, table: Location | TokenizerSpec | Similar) -> Need | None:
    if table.repo is None:
        return None
    choice = (table.config, table.split) if isinstance(table, Location) else (None, None)
    return _need(name, table.repo, table.revision or "main", *choice)


def _need(name: str, repo: str, revision: str, config: str | None, split: str | None) -> Need:
    kind = "model" if name in _MODELS else "dataset"
    return Need(name, Repo(kind, repo, revision), config, split)  # type: ignore[arg-type]


def _ask(need: Need, hub: Hub) -> str:
    commit, present_name = hub.find_commit(need.repo)
    if present_name.casefold() != need.repo.name.casefold():
        warn(
            f"{need.name}: {need.repo.name} has been renamed to {present_name}. The old name works "
            f'only while the Hub redirects it. For the same data, write repo = "{present_name}" '
            f'and revision = "{commit}".'
        )
    return commit


def _globs(need: Need, commit: str, known: Sequence[Pin], hub: Hub) -> tuple[str, ...]:
    if need.split is None:
        return ()
    for pin in known:
        same_data = (pin.repo, pin.commit) == (need.repo.name, commit)
        if same_data and (pin.config, pin.split) == (need.config, need.split):
            return pin.files
    from pipelines._pin.splits import split_globs

    return split_globs(Repo("dataset", need.repo.name, commit), need.config, need.split, hub)
