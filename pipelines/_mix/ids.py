"""Check the cached token ids that a mix is about to copy, and make the damaged ones again.

Choosing documents needs only their lengths and hashes, so nothing has read these ids before. The
workers read them, and only those of the units that the mix draws on.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pipelines._errors import CleanmixError
from pipelines._mix.stream import MixLayout
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._select.supply import Supply
from pipelines._select.validation import HeldOut
from pipelines._select.waves import in_file_order
from pipelines._stages.stage import UnitTask
from pipelines._stages.tokens import TOKENS, TokensStage
from pipelines._units.unit import Unit


@dataclass(frozen=True)
class CheckTask:
    remake: UnitTask

    @property
    def label(self) -> str:
        return f"checking the tokens of {self.remake.label}"

    @property
    def key(self) -> str:
        return self.remake.entries[0][1]

    def run(self) -> bool:
        return self.remake.cache.has_bulk(TOKENS, self.key)


def confirm_ids(
    workers: Workers, stage: TokensStage, layout: MixLayout, validation: Iterable[HeldOut]
) -> int:
    """Returns how many units had to be tokenized again."""
    checks: dict[str, tuple[CheckTask, Supply]] = {}
    for supply, unit in _drawn(layout, validation):
        check = CheckTask(UnitTask(unit, (stage,), supply.sieve.cache))
        if not supply.sieve.cache.is_trusted(TOKENS, check.key):
            checks[check.key] = check, supply
    verdicts = run_tasks(workers, [check for check, _ in checks.values()], "Checking tokens")
    damaged = {}
    for (check, supply), is_sound in zip(checks.values(), verdicts, strict=True):
        if not is_sound:
            supply.catalog.fetch(check.remake.unit)
            damaged[check.key] = check.remake.cache.bulk_checksum(TOKENS, check.key)
    remakes = in_file_order(checks[key][0].remake for key in damaged)
    for failure in filter(None, run_tasks(workers, remakes, "Tokenizing damaged units")):
        raise failure
    for key, (check, _) in checks.items():
        if key in damaged and check.remake.cache.bulk_checksum(TOKENS, key) != damaged[key]:
            raise CleanmixError(
                f"The cached tokens of {check.remake.label} were damaged, and the tokenizer now "
                "gives other ids for the same text. Run again to use the new ones."
            )
        check.remake.cache.trust(TOKENS, key)
    return len(damaged)


def _drawn(layout: MixLayout, validation: Iterable[HeldOut]) -> Iterator[tuple[Supply, Unit]]:
    for source, rows in layout.demand.rows.items():
        yield from ((layout.intakes[source].supply, unit) for unit in layout.units(source) if rows)
    for each in validation:
        yield from ((each.intake.supply, own.unit) for own, held in each.by_unit() if len(held))
