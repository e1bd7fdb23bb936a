"""Count the documents that have the same text, within and between sources. Removes nothing.

Of many documents only those are counted whose hash lies under a bound. A text is then counted with
all its copies or not at all, so the counts only have to be scaled up.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from decontam._report.findings import Findings, Repeats
from pipelines._recipe.load import toml_lines
from pipelines._recipe.model import Recipe
from pipelines._stages.basics import BASICS
from pipelines._streams.stream import Account

MOST_COUNTED = 2**21
WARNED_SHARE = 0.01


def count_repeats(accounts: Mapping[str, Account]) -> Repeats:
    names, one_in = sorted(accounts), 1
    documents = sum(each.tally.documents for each in accounts.values())
    while documents > one_in * MOST_COUNTED:
        one_in *= 2
    found = [np.unique(_sample(accounts[name], one_in), return_counts=True) for name in names]
    counts = np.diag([int(copies.sum()) - len(copies) for _, copies in found])
    hashes, copies = (np.concatenate(column) for column in zip(*found, strict=True))
    order = np.argsort(hashes, kind="stable")
    sources = np.repeat(np.arange(len(names)), [len(own) for own, _ in found])[order]
    hashes, copies = hashes[order], copies[order]
    # A text's sources are neighbours now, so each pair of them is some distance apart.
    for apart in range(1, len(names)):
        if not len(first := np.flatnonzero(hashes[apart:] == hashes[:-apart])):
            break
        for one, other in ((first, first + apart), (first + apart, first)):
            np.add.at(counts, (sources[one], sources[other]), copies[one])
    rows = zip(names, (counts * one_in).tolist(), strict=True)
    return Repeats(
        one_in, {name: {b: n for b, n in zip(names, row, strict=True) if n} for name, row in rows}
    )


def _sample(account: Account, one_in: int) -> NDArray[np.uint64]:
    most, found = np.uint64((2**64 - 1) // one_in), []
    for table, fates in account:
        hashes = table[BASICS]["hashes"]
        found.append(hashes[(hashes <= most) & fates.unfiltered])
    return np.concatenate([np.empty(0, np.uint64), *found])


def repeat_warning(recipe: Recipe, findings: Findings, trained: Collection[str]) -> str | None:
    """If many documents are served more than once, with the lines that would remove them."""
    pairs = list(_heavy_pairs(recipe, findings, trained))
    if not pairs:
        return None
    said = (
        f"{share:.1%} of the documents read from {one} "
        + ("repeat another of its own" if one == other else f"are also in {other}")
        for share, one, other in sorted(pairs, reverse=True)[:3]
    )
    involved = {name for _, *names in pairs for name in names}
    replaced = [group for group in recipe.dedup if involved & {*group.sources}]
    sources = [name for group in replaced for name in group.sources]
    sources += (name for name in recipe.sources if name in involved and name not in sources)
    rule = "near" if any(group.rule == "near" for group in replaced) else "exact"
    against = dict.fromkeys(n for group in replaced for n in group.against if n not in sources)
    lines = toml_lines(sources=sources, against=[*against], rule=rule)
    how = "put this in place of their [[dedup]] tables" if replaced else "add this to the recipe"
    return (
        f"{'; '.join(said)}. Each copy is trained on, which max_epochs does not count. "
        f"To keep only the first, {how}:\n[[dedup]]\n{lines}"
    )


def _heavy_pairs(
    recipe: Recipe, findings: Findings, trained: Collection[str]
) -> Iterator[tuple[float, str, str]]:
    for one, row in findings.repeats.counts.items() if findings.repeats else ():
        documents = findings.sources[one].documents
        for other, count in row.items():
            is_handled = any(
                {one, other} <= {*group.sources, *group.against} and {one, other} & {*group.sources}
                for group in recipe.dedup
            )
            if {one, other} <= {*trained} and not is_handled and count > WARNED_SHARE * documents:
                yield min(count / documents, 1), one, other
