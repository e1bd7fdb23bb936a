"""`streams_for`, through which every command reads its sources.

First the validation documents are chosen. Then, for one need after another, each source's windows
are read and selected, and their duplicates removed, until what is kept covers the need.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.checks import check_text
from pipelines._streams.duplicates import finding_duplicates
from pipelines._streams.fates import IN_TOKENS, Measure
from pipelines._streams.order import first_units
from pipelines._streams.packing import PackedNeed
from pipelines._streams.stream import Account, Stream, account_of
from pipelines._streams.validation import HeldOut, hold_out
from pipelines._streams.waves import Claim, SourceState, Waves
from pipelines._workspace import Workspace

Need = float | PackedNeed
Needs = Mapping[str, Need]  # how long each source's stream must be


@dataclass(frozen=True)
class Streams:
    """All that was read up to the end of one mix, or for a scan or a sample."""

    sources: dict[str, Stream]
    validation: dict[str, HeldOut]
    duplicates: tuple[pa.Table, ...]  # the removed documents, each beside the one that was kept

    @cached_property
    def accounts(self) -> dict[str, Account]:
        """By source, sorted, with the units that were read for its validation documents."""
        both = self.sources, {name: each.stream for name, each in self.validation.items()}
        names = sorted(self.sources | self.validation)
        return {name: account_of(*(own[name] for own in both if name in own)) for name in names}


def streams_for(
    workspace: Workspace,
    workers: Workers,
    needs: Sequence[Needs],
    measure: Measure,
    *,
    spread: bool = True,
    shuffled: bool = False,
    holds_out: bool = True,
    delete_downloads: bool = False,
) -> list[Streams]:
    """The streams after each of `needs` in turn, such as those of a chain's mixes.

    A later need never changes what an earlier one got. A source that runs out is short of its
    need. Text is tokenized only if `measure` is `IN_TOKENS`. See `windows` for `spread` and
    `shuffled`. Without `holds_out`, no validation documents are chosen.
    """
    recipe, stages = workspace.recipe, [workspace.tokens] if measure is IN_TOKENS else []
    most: dict[str, float] = {}
    for name, need in (each for own in needs for each in own.items()):
        most[name] = max(float(need), most.get(name, 0))
    validating = [name for name, each in recipe.sources.items() if each.validation_documents]
    with progress("Scanning and tokenizing units" if stages else "Scanning units") as bar:
        tables = [workspace.tables(name, *stages) for name in sorted(validating) if holds_out]
        validation, gates = hold_out(workers, tables, bar)
        sources = [
            SourceState(
                workspace.tables(name, *stages), need, gates, spread=spread, shuffled=shuffled
            )
            for name, need in most.items()
        ]
        waves = Waves(workers, sources, measure, bar, delete_downloads=delete_downloads)
        firsts = {name: waves.cover(name, 0) for name in most}
        used = [name for name in most if most[name]]
        if stages:  # early, since the first window may already show that the rest is in vain
            held_out = (each.stream for each in validation.values())
            _check_tokens(workspace, [*held_out, *(firsts[name] for name in used)])

        found, streams = [], dict[str, Stream]()
        with finding_duplicates(recipe.dedup, firsts, most, measure, validation) as duplicates:
            for own in needs:
                for name in duplicates.in_order(own):
                    streams[name] = _cover(waves, name, own[name], duplicates.claim)
                found.append(Streams(dict(streams), validation, duplicates.removed))
    if stages:
        _check_tokens(workspace, [streams[name] for name in used])
    return found


def _cover(waves: Waves, name: str, need: Need, claim: Claim) -> Stream:
    stream = waves.cover(name, float(need), claim)
    if not isinstance(need, PackedNeed):
        return stream
    while not stream.complete:
        if (longer := waves.cover(name, need.of(stream), claim)).selections[
            -1
        ] is stream.selections[-1]:
            break
        stream = longer
    return replace(stream, seq_len=need.longest)


def _check_tokens(workspace: Workspace, streams: Sequence[Stream]) -> None:
    """First by the units that `plan` judges, so that both give the same refusal."""
    for each in streams:
        for units in (first_units(each.tables.catalog), each.units):
            check_text(workspace.tokens, workspace.recipe, each.tables, units)
