"""What each mix of a chain takes from each source's token stream. Needs no data."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipelines._errors import CleanmixError
from pipelines._recipe.chain import SizedMix
from pipelines._recipe.load import size_problems
from pipelines._streams.packing import Taken, taken_after
from shards import ShardError
from shards._rows import span_length
from shards._schedule import Schedule


@dataclass(frozen=True)
class Demand:
    mix: SizedMix
    schedule: Schedule
    cursors: dict[str, int]  # where each source of this mix or of an earlier one stands
    rows: dict[str, int]  # by source, in the order of the mix's shares
    before: dict[str, Taken]  # the earlier mixes' rows, which tell where a packed source stands

    def tokens(self, source: str) -> int:
        return self.rows[source] * self.mix.seq_len

    def need(self, source: str) -> int:
        """How long the stream must be. For a packed source, that is only a guess."""
        return self.cursors[source] + span_length(self.rows[source], self.mix.seq_len)

    def taken(self, source: str) -> Taken:
        """By the end of this mix."""
        return taken_after(self.before.get(source, ()), self.mix.seq_len, self.rows[source])

    def span(self, source: str) -> range:
        """The tokens of its stream that this mix takes, if any."""
        return range(self.cursors[source], self.need(source)) if source in self.rows else range(0)


def demands_of(chain: Sequence[SizedMix]) -> list[Demand]:
    demands: list[Demand] = []
    taken: dict[str, Taken] = {}
    cursors = dict(chain[0].branch.cursors) if chain[0].branch else {}
    for mix in chain:
        if problem := next(size_problems(mix), None):
            raise CleanmixError(problem)
        if demands:
            earlier = demands[-1]
            for source, rows in _rows(earlier.mix, earlier.schedule, mix.after_step).items():
                cursors[source] += rows * earlier.mix.seq_len
                taken[source] = taken_after(taken.get(source, ()), earlier.mix.seq_len, rows)
        ramp_from = list(mix.ramp_from.values()) if mix.ramp_steps else None
        try:
            schedule = Schedule(
                list(mix.shares.values()), mix.rows, mix.steps, ramp_from, mix.ramp_steps
            )
        except ShardError as error:
            raise CleanmixError(f"mixes.{mix.name}: {error}") from None
        cursors = dict.fromkeys(mix.shares, 0) | cursors
        totals = _rows(mix, schedule, mix.steps)
        demands.append(Demand(mix, schedule, dict(cursors), totals, dict(taken)))
    return demands


def needs_of(demands: Sequence[Demand]) -> dict[str, int]:
    """The longest stream that any of the mixes needs from each source."""
    needs: dict[str, int] = {}
    for demand in demands:
        for source in demand.rows:
            needs[source] = max(needs.get(source, 0), demand.need(source))
    return needs


def _rows(mix: SizedMix, schedule: Schedule, steps: int) -> dict[str, int]:
    return dict(zip(mix.shares, schedule.totals(steps).tolist(), strict=True))
