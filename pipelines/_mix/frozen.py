"""`frozen = true`: refuse to change the batches that a running training depends on.

A frozen mix is served after the mixes that it was built on, so it holds those too, also when only
one of them is run. A change is known for sure only from the new shards, which are then thrown away.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError
from pipelines._mix.details import details_of
from pipelines._mix.folder import discard_staging
from pipelines._mix.freshness import MixState
from pipelines._recipe.chain import SizedMix
from pipelines._recipe.model import Recipe
from shards import ShardError
from shards._manifest import MANIFEST_FILE, Manifest, read_manifest


@dataclass(frozen=True)
class Hold:
    """A build that must stay as it is."""

    frozen: str  # the mix that says so: this one, or a later one
    build_id: str

    def refusal(self, state: MixState) -> CleanmixError:
        name, frozen = state.folder.name, self.frozen
        who = f"{frozen} is frozen" + ("" if name == frozen else f" and comes after {name}")
        return CleanmixError(
            f"{who}, but this run would change the batches in {state.folder}: "
            f"{', '.join(state.reasons)}. They were left as they are.\n"
            f'Undo that, and put the change in a new mix with after = "{frozen}". '
            f"Or build into another --out, or remove `frozen` from [mixes.{frozen}]."
        )


def holds_in(out: Path, recipe: Recipe) -> dict[str, Hold]:
    """By the name of each mix that is held."""
    holds: dict[str, Hold] = {}
    for name, mix in recipe.mixes.items():
        if mix.frozen and (out / name / MANIFEST_FILE).exists():
            for held, build_id in _builds(out, name):
                if held in holds and holds[held].build_id == build_id:
                    break  # and so are all before it
                holds[held] = Hold(name, build_id)
    return holds


def require_same_shapes(
    holds: Mapping[str, Hold], chain: Sequence[SizedMix], states: Sequence[MixState]
) -> None:
    """Refuse at once what can be told without reading any source."""
    for mix, state in zip(chain, states, strict=True):
        hold, old = holds.get(mix.name), state.manifest
        if hold and old and old.build_id == hold.build_id:
            was = old.steps, old.rows, old.seq_len, old.parent.steps if old.parent else 0
            if was != (mix.steps, mix.rows, mix.seq_len, mix.after_step):
                raise hold.refusal(state)


def require_same_batches(holds: Mapping[str, Hold], state: MixState, new: Manifest) -> None:
    if (hold := holds.get(new.name)) and new.build_id != hold.build_id:
        discard_staging(state.folder)
        raise hold.refusal(state)


def _builds(out: Path, frozen: str) -> Iterator[tuple[str, str]]:
    """The name and the build id of the frozen mix, and of each mix that it was built on."""
    try:
        manifest = read_manifest(out / frozen)
    except ShardError as error:
        raise CleanmixError(
            f"{frozen} is frozen, and a change to it could not be noticed: {error}\n"
            f"To build it again all the same, remove `frozen` from [mixes.{frozen}] for one run."
        ) from None
    if details_of(manifest).pilot:
        return
    yield frozen, manifest.build_id
    with suppress(ShardError):  # a parent that is gone must be built again as it was
        while parent := manifest.parent:
            yield parent.name, parent.build_id
            if (manifest := read_manifest(out / parent.name)).build_id != parent.build_id:
                return
