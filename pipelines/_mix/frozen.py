"""`frozen = true`: a training rests on this build, so its batches and validation documents stay.

A frozen mix is served after the mixes that it was built on, so it holds those too. Once the recipe
no longer describes it, it is history: a run of a later mix takes it as it stands. A run of the mix
itself is refused if it gives other batches, which is known for sure only from the new shards.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._mix.details import details_of, frozen_before
from pipelines._mix.folder import built_in, discard_staging, holds_intact
from pipelines._mix.freshness import MixState
from pipelines._mix.past.history import History
from pipelines._recipe.chain import Branch, SizedMix, with_shares
from pipelines._recipe.model import Recipe
from pipelines._runtime.keys import key_of
from pipelines._workspace import Workspace
from shards import ShardError
from shards._manifest import MANIFEST_FILE, Manifest, find_build, read_chain, read_manifest

States = Callable[[Sequence[SizedMix]], list[MixState]]


@dataclass(frozen=True)
class Hold:
    """A build that must stay as it is."""

    frozen: str  # the mix that says so: this one, or a later one
    build_id: str
    manifest: Manifest | None  # None if its folder does not have it


class Frozen:
    """The builds that are held in one output folder. A pilot's has none."""

    def __init__(self, workspace: Workspace, out: Path, pilot: bool) -> None:
        self._recipe, self._digests, self._out = workspace.recipe, workspace.files.digests, out
        self.holds = {} if pilot else holds_in(out, workspace.recipe)

    def after(self, chain: Sequence[SizedMix], states: States) -> list[SizedMix]:
        """The mixes of the chain that the present recipe builds. All before them are history."""
        for number in reversed(range(len(chain))):
            if not (hold := self.holds.get(chain[number].name)) or not hold.manifest:
                continue
            later = len(chain) - number - 1
            as_built = self._cut(chain, frozen_before(hold.manifest)) or list(chain)
            if not later or _is_up_to_date(as_built[:-later], states):
                return as_built
            if cut := self._cut(chain, chain[number].name):
                return cut
        return list(chain)

    def require_sources(self, chain: Sequence[SizedMix]) -> None:
        """A frozen mix may name a source that is gone, as long as it need not be built."""
        sources = self._recipe.sources
        for mix in chain:
            for source in (name for name in mix.shares if name not in sources):
                if mix.name in self.holds:
                    raise self._refusal(mix.name, [f"sources.{source} is gone"])
                remedy = "Give it `shares` without" if mix.shares[source] else "A ramp needs"
                raise CleanmixError(
                    f"{self._recipe.path}: mixes.{mix.name}.shares: there is no source "
                    f"{source!r}. {did_you_mean(source, sources)} {remedy} that source."
                )

    def require_same_shape(self, mix: SizedMix, state: MixState) -> None:
        """Refuse at once what can be told without reading any source."""
        if (hold := self.holds.get(mix.name)) and (old := hold.manifest):
            was = old.steps, old.rows, old.seq_len, old.parent.steps if old.parent else 0
            if was != (mix.steps, mix.rows, mix.seq_len, mix.after_step):
                raise self._refusal(mix.name, state.reasons)
        elif state.manifest and not state.reasons:
            self.require_same_data(state, state.manifest)

    def require_same_data(self, state: MixState, new: Manifest) -> None:
        if not (hold := self.holds.get(new.name)):
            return
        # The build id is of the batches alone.
        has_same_batches = new.build_id == hold.build_id
        if not has_same_batches or _held_out(new) != _held_out(hold.manifest or new):
            discard_staging(state.folder)
            what = "validation documents" if has_same_batches else "batches"
            raise self._refusal(new.name, state.reasons, what)

    def _cut(self, chain: Sequence[SizedMix], name: str | None) -> list[SizedMix] | None:
        """The mixes after this one, if its build stands whole."""
        names = [mix.name for mix in chain]
        if name is None or name not in names[:-1] or not (built := self._standing(name)):
            return None
        first, *later = chain[names.index(name) + 1 :]
        stated = self._recipe.with_runs().mixes[first.name]
        steps = built.steps if stated.after_step is None else first.after_step
        if steps > built.steps:
            raise CleanmixError(
                f"mixes.{first.name}.after_step: {steps:,} is past the end of {name}, which is "
                f"frozen with {built.steps:,} steps."
            )
        cursors = History.of(self._out / name, steps).cursors()
        ramp_from = {each.name: Fraction(each.share) for each in built.sources}
        branch = Branch(name, built.build_id, key_of(built.files), cursors)
        first = replace(first, after_step=steps, ramp_from=ramp_from, branch=branch)
        return [with_shares(first, first.shares), *later]

    def _standing(self, name: str) -> Manifest | None:
        """The held build, if it and those before it are in their folders, with no damage."""
        with suppress(ShardError):
            if (hold := self.holds.get(name)) and hold.manifest:
                chain = read_chain(self._out / name)
                if all(holds_intact(at, mix.stored, self._digests) for at, mix in chain):
                    return hold.manifest
        return None

    def _refusal(self, name: str, reasons: Sequence[str], what: str = "batches") -> CleanmixError:
        hold, folder = self.holds[name], self._out / name
        who = f"{hold.frozen} is frozen" + (
            "" if name == hold.frozen else f" and comes after {name}"
        )
        thaw = f"If no training needs it, remove `frozen` from [mixes.{hold.frozen}]."
        if not (built := self._standing(name)):
            kept = find_build(folder, hold.build_id)
            where = f"from {kept}" if kept and kept != folder else "from where it was built"
            return CleanmixError(
                f"{who}, but its build {hold.build_id} is missing from {folder} or damaged, and "
                f"the recipe no longer gives those {what}.\nBring the folder {name} {where}. "
                + thaw
            )
        return CleanmixError(
            f"{who}, but this run would change the {what} in {folder}: {', '.join(reasons)}. "
            f"They were left as they are. {thaw}\n"
            "To go on with the change from some step, add this and run it instead:\n"
            f'[mixes."after_{hold.frozen}"]\nafter = "{hold.frozen}"\n'
            f"after_step = 1  # the steps of {hold.frozen} that have been trained on\n"
            f"steps = {built.steps}"
        )


def holds_in(out: Path, recipe: Recipe) -> dict[str, Hold]:
    """By the name of each mix that is held. The lock's build id counts, wherever the build is."""
    holds: dict[str, Hold] = {}
    for name in recipe.frozen:
        locked, manifest = recipe.locked.get("frozen", {}).get(name), _full_build(out, name)
        if manifest and locked in (None, manifest.build_id):
            for held, hold in _with_parents(out, name, manifest):
                if held in holds and holds[held].build_id == hold.build_id:
                    break  # and so are all before it
                holds[held] = hold
        elif locked:
            holds[name] = Hold(name, locked, None)
    return holds


def frozen_ids(out: Path, recipe: Recipe) -> dict[str, str]:
    """Of the frozen mixes that are built, and that the lock does not have yet."""
    names = (name for name in recipe.frozen if name not in recipe.locked.get("frozen", {}))
    return {name: built.build_id for name in names if (built := _full_build(out, name))}


def _held_out(mix: Manifest) -> dict[str, list[str]]:
    return {each.source: [file.checksum for file in each.files] for each in mix.validation}


def _is_up_to_date(chain: Sequence[SizedMix], states: States) -> bool:
    try:
        return not states(chain)[-1].reasons
    except CleanmixError:  # a source or a file that only these mixes read may be gone
        return False


def _full_build(out: Path, frozen: str) -> Manifest | None:
    if not (out / frozen / MANIFEST_FILE).exists():
        return None
    try:
        manifest = read_manifest(out / frozen)
    except ShardError as error:
        raise CleanmixError(
            f"{frozen} is frozen, and a change to it could not be noticed: {error}\n"
            f"To build it again all the same, remove `frozen` from [mixes.{frozen}] for one run."
        ) from None
    return None if details_of(manifest).pilot else manifest


def _with_parents(out: Path, frozen: str, built: Manifest) -> Iterator[tuple[str, Hold]]:
    yield frozen, Hold(frozen, built.build_id, built)
    manifest: Manifest | None = built
    while manifest and (parent := manifest.parent):
        there = built_in(out / parent.name)
        # A parent that is gone must be built again as it was.
        manifest = there if there and there.build_id == parent.build_id else None
        yield parent.name, Hold(frozen, parent.build_id, manifest)
