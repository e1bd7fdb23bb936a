"""The warnings about a chain's sources that a mix stores, to be given on every run and plan.

They must be the same whatever the cache holds and whatever is built after the mix. So they are
worked out from what it rests on, and are not simply those that were given while it was built.
"""

from collections.abc import Collection, Iterator, Mapping

from decontam._report.findings import Findings
from pipelines._errors import recorded_warnings
from pipelines._findings.repeats import repeat_warning
from pipelines._findings.shared_rows import shared_rows
from pipelines._recipe.model import Recipe
from pipelines._streams.stream import Account


def source_warnings(
    recipe: Recipe, trained: Collection[str], accounts: Mapping[str, Account], findings: Findings
) -> Iterator[str]:
    yield from shared_rows([accounts[name].tables.catalog for name in trained])
    for name in sorted(accounts):
        yield from _file_warnings(accounts[name])
    if repeated := repeat_warning(recipe, findings, trained):
        yield repeated


def _file_warnings(account: Account) -> list[str]:
    with recorded_warnings(quietly=True) as warnings:
        for bundle in account.opened:
            account.tables.catalog.blocks(bundle)
    return warnings
