"""The warnings about a chain's sources that a mix stores, to be given on every run and plan.

They must be the same whatever the cache holds and whatever is built after the mix. So they are
worked out from what it rests on, and are not simply those that were given while it was built.
"""

from collections.abc import Collection, Iterator, Mapping

from decontam._for_pipelines import Findings
from pipelines._errors import recorded_warnings
from pipelines._recipe.model import Recipe
from pipelines._select.repeats import repeat_warning
from pipelines._select.shared_rows import shared_rows
from pipelines._select.supply import Intake


def source_warnings(
    recipe: Recipe, trained: Collection[str], intakes: Mapping[str, Intake], findings: Findings
) -> Iterator[str]:
    yield from shared_rows([intakes[name].supply.catalog for name in trained])
    for name in sorted(intakes):
        yield from _file_warnings(intakes[name])
    if repeated := repeat_warning(recipe, findings, trained):
        yield repeated


def _file_warnings(intake: Intake) -> list[str]:
    catalog = intake.supply.catalog
    files = set(intake.supply.units.opened(None if intake.last.is_last else intake.last.count))
    with recorded_warnings(quietly=True) as warnings:
        for part in range(len(catalog.spec.parts)):
            for bundle in catalog.bundles(part):
                if not files.isdisjoint(bundle.files):
                    catalog.files.blocks(bundle.files, catalog.reading(part))
    return warnings + (_file_warnings(intake.besides) if intake.besides else [])
