"""`tokens = "max"`: the most steps that a mix can have before a source passes its epoch cap.

As in `fit.py`, only the sources that may run out are read to their ends, and the run then finds
that work in the cache.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pipelines._errors import CleanmixError
from pipelines._mix.demand import Demand, demands_of
from pipelines._mix.earlier import Builds
from pipelines._mix.epochs import most_tokens
from pipelines._mix.past.history import past_before
from pipelines._mix.sizing.fit import Caps
from pipelines._recipe.chain import SizedMix, chain_of, names_up_to
from pipelines._runtime.tasks import Workers
from shards._schedule import MAX_STEPS

_QUICK_TOKENS = 2 * 10**7  # a source of fewer is counted even for an estimate
_GROWTH = 1.25  # of the guess at a source that had more than it seemed to


def settle_lengths(builds: Builds, workers: Workers, names: Sequence[str], *, exact: bool) -> None:
    """In the workspace's recipe, give steps to each such mix that these mixes or sweeps rest on."""
    workspace, recipe = builds.workspace, builds.workspace.recipe.with_runs()
    likes = [each.like for name, each in workspace.recipe.sweeps.items() if name in names]
    wanted = dict.fromkeys(each for name in (*likes, *names) for each in names_up_to(recipe, name))
    for name in (each for each in wanted if recipe.mixes[each].tokens == "max"):
        steps = _steps(builds, workers, name, exact)
        workspace.recipe = workspace.recipe.with_steps(name, steps)
        for later in (each for each in wanted if recipe.mixes[each].after == name):
            if (after_step := recipe.mixes[later].after_step or 0) > steps:
                raise CleanmixError(
                    f"{later} starts after step {after_step:,} of {name}, whose sources are "
                    f"enough for {steps:,} steps. Lower its after_step."
                )


def _steps(builds: Builds, workers: Workers, name: str, exact: bool) -> int:
    """A build that is frozen or up to date gives them, so that no source is read."""
    if (hold := builds.frozen.holds.get(name)) and hold.manifest:
        return hold.manifest.steps
    chain = builds.after_frozen(chain_of(builds.workspace.recipe, name))
    if not builds.pilot and (built := builds.states(chain)[-1].manifest):
        as_built = [*chain[:-1], replace(chain[-1], steps=built.steps)]
        if not builds.states(as_built)[-1].reasons:
            return built.steps
    return _longest(builds, workers, chain, exact)


def _longest(builds: Builds, workers: Workers, chain: list[SizedMix], exact: bool) -> int:
    workspace, sources, mix = builds.workspace, builds.workspace.recipe.sources, chain[-1]
    if all(sources[name].generator for name, share in mix.shares.items() if share):
        raise CleanmixError(
            f'mixes.{mix.name}: tokens = "max" has no end, since all its sources are generators. '
            'Give a number, such as tokens = "1B".'
        )
    workspace.evals.build_index()
    past = past_before(workspace, builds.out, chain)
    caps = Caps(builds, workers, _demands(chain, mix.ramp_steps or 1), past)
    most = {s: most_tokens(sources[s], caps.likely[s]) for s in mix.shares if s in caps.likely}
    if not exact:
        caps.likely = {s: tokens for s, tokens in caps.likely.items() if tokens < _QUICK_TOKENS}
    while True:
        steps, before = _most_steps(chain, most), dict(most)
        caps.measure(too_long := _demands(chain, steps + 1))
        for name in most:
            if name in caps.most:
                most[name] = caps.most[name]
            elif name in caps.likely and (need := too_long[-1].need(name)) > most[name]:
                most[name] = math.ceil(need * _GROWTH)
        if most == before:
            return steps


def _most_steps(chain: list[SizedMix], most: Mapping[str, int]) -> int:
    """If even the fewest are too many it gives those, and the run then says what is lacking."""
    mix = chain[-1]
    rates = {name: mix.shares[name] * mix.rows for name in most if mix.shares[name]}
    enough = min((most[name] // mix.seq_len + 1) / rate for name, rate in rates.items())
    fewest, beyond = mix.ramp_steps or 1, min(math.ceil(enough) + mix.ramp_steps + 1, MAX_STEPS)

    def is_too_many(steps: int) -> bool:
        demand = _demands(chain, steps)[-1]
        return any(demand.rows[name] and demand.need(name) > most[name] for name in most)

    return fewest + bisect_left(range(fewest + 1, beyond), True, key=is_too_many)


def _demands(chain: list[SizedMix], steps: int) -> list[Demand]:
    return demands_of([*chain[:-1], replace(chain[-1], steps=steps)])
