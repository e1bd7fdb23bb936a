"""From a `[sweeps]` table and its sources' supplies to its runs, and to the rows that they share.

The store holds what any run could take, so it stays the same when runs are added. A run that is a
hundredth of the full mix gets a hundredth of each source, and so repeats it just as often.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from pipelines._errors import CleanmixError
from pipelines._mix.demand import demands_of
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import epochs_needed
from pipelines._mix.sizing.shares import largest_share
from pipelines._recipe.chain import SizedMix, chain_of, exact_shares
from pipelines._recipe.model import Recipe, SweepSpec
from pipelines._runtime.keys import key_of
from pipelines._sweeps.draws import draw
from pipelines._sweeps.supplies import MOST_ERROR, Chains, Supply


@dataclass(frozen=True)
class SweepSource:
    name: str
    share: float  # in the mix that the sweep is like
    largest_share: float  # that its epoch cap allows there
    supply: Supply | None  # None for a generator
    tokens: int  # in the store


@dataclass(frozen=True)
class Sweep:
    """What sweep.json holds. `steps`, `rows` and `seq_len` are each run's."""

    name: str
    like: str
    steps: int
    rows: int
    seq_len: int
    sources: tuple[SweepSource, ...]
    validation: tuple[str, ...]  # the sources that have validation documents


@dataclass(frozen=True)
class SweepDesign:
    sweep: Sweep
    chains: Chains
    chain: list[SizedMix]  # its last mix is the store
    runs: dict[str, dict[str, Fraction]]  # the shares of each
    faults: list[str]  # the shares that were asked for and pass an epoch cap


def chains_of_sweep(builds: Builds, name: str) -> Chains:
    recipe = builds.workspace.recipe
    like = builds.after_frozen(chain_of(recipe, recipe.sweeps[name].like))
    run = builds.after_frozen(chain_of(recipe.with_runs(), name))
    if problem := next(_misfits(recipe.sweeps[name], like[-1], run[-1]), None):
        raise CleanmixError(f"{recipe.path}: sweeps.{name}: {problem}")
    return Chains(demands_of(like), demands_of(run))


def design_sweep(recipe: Recipe, chains: Chains, supplies: Mapping[str, Supply]) -> SweepDesign:
    full, run = chains.like[-1], chains.run[-1].mix
    name, spec, centre = run.name, recipe.sweeps[run.name], run.shares
    largest, faults = dict.fromkeys(centre, Fraction(1)), []
    stored = dict.fromkeys(centre, run.steps * run.rows)  # rows
    for source, supply in supplies.items():
        max_epochs, about = recipe.sources[source].max_epochs, "" if supply.exact else "about "
        if full.need(source) > supply.most * (1 if supply.exact else MOST_ERROR):
            faults.append(
                f"{name} is like {spec.like}, in which {source} needs {about}"
                f"{epochs_needed(full.need(source), max(supply.tokens, 1)):,.2f} epochs, and its "
                f"max_epochs is {float(max_epochs):g}. Raise that, or take "
                f"the shares that `datatrove plan {spec.like} --fit` gives."
            )
        at_full_scale = largest_share(chains.like, source, supply.most)
        in_run = largest_share(chains.run, source, supply.most_in_run)
        largest[source] = max(min(at_full_scale, in_run), centre[source])
        # A source that may not be repeated never is, whatever its estimate says.
        one_epoch = Fraction(supply.tokens, full.mix.tokens) if max_epochs > 1 else Fraction(1)
        stored[source] = math.ceil(min(largest[source], one_epoch) * stored[source])

    runs = {"run-00": centre}
    for number in range(1, spec.runs):
        runs[f"run-{number:02d}"] = draw(centre, largest, recipe.seed, number - 1)
    for number, written in enumerate(spec.also):
        shares = dict.fromkeys(centre, Fraction(0)) | exact_shares(written)
        if over := next((each for each in shares if shares[each] > largest[each]), None):
            faults.append(
                f"sweeps.{name}.also[{number}]: {over} has {float(shares[over]):.2%}, and in "
                f"{spec.like} its max_epochs allows {math.floor(largest[over] * 10**4) / 10**4:.2%}"
                ". Lower that share, or raise its max_epochs."
            )
        # Named by its shares, so that no other table and no further draw renames it.
        runs[f"run-also-{key_of(shares)[:6]}"] = shares

    rows = sum(stored.values())
    shares = {source: Fraction(own, rows) for source, own in stored.items()}
    store = replace(run, steps=rows, rows=1, shares=shares, ramp_from=shares)
    sources = tuple(
        SweepSource(s, float(centre[s]), float(largest[s]), supplies.get(s), own * run.seq_len)
        for s, own in stored.items()
    )
    validation = tuple(s for s, own in recipe.sources.items() if own.validation_documents)
    sweep = Sweep(name, spec.like, run.steps, run.rows, run.seq_len, sources, validation)
    before = (each.mix for each in chains.run[:-1])
    return SweepDesign(sweep, chains, [*before, store], runs, faults)


def _misfits(spec: SweepSpec, like: SizedMix, run: SizedMix) -> Iterator[str]:
    """Not checked with the recipe, since an old sweep must not stop a run of its edited mix."""
    if len(run.shares) < 2:
        yield f"{like.name} has one source, so there is nothing to vary."
    if run.tokens > like.tokens:
        yield (
            f"a run has {run.tokens:,} tokens, more than the {like.tokens:,} of {like.name}. "
            f"Shorten the runs, or give {like.name} its length at full scale."
        )
    for source in (each for shares in spec.also for each in exact_shares(shares)):
        if source not in run.shares:
            yield f"`also` has {source}, which has no share in {like.name}. Give it a small one."
