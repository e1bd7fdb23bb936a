"""`streams_for`, through which every command reads its sources.

First the validation documents are chosen. Then, for one need after another, each source's windows
are read and selected, and their duplicates removed, until what is kept covers the need.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from pipelines._errors import CleanmixError
from pipelines._recipe.model import Dedup
from pipelines._runtime.progress import Bar, progress
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BasicsStage
from pipelines._stages.own_text import OpeningStage, OwnText
from pipelines._stages.scan import ScanStage
from pipelines._stages.signatures import SignaturesStage
from pipelines._stages.stage import Gate, Stage
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens.checks import check_text
from pipelines._stages.validation import NearStage, TextsStage
from pipelines._streams.duplicates import finding_duplicates
from pipelines._streams.fates import IN_DOCUMENTS, IN_TOKENS, Measure
from pipelines._streams.openings import signed
from pipelines._streams.order import first_units
from pipelines._streams.packing import PackedNeed
from pipelines._streams.past import Past
from pipelines._streams.stream import Account, Resumed, Stream, account_of
from pipelines._streams.validation import HeldOut, ValidationSet, index_key
from pipelines._streams.waves import Claim, SourceState, Waves
from pipelines._workspace import Workspace

Need = float | PackedNeed
Needs = Mapping[str, Need]  # how long each source's stream must be


@dataclass(frozen=True)
class Streams:
    """All that was read up to the end of one mix, or for a scan or a sample."""

    sources: dict[str, Stream]
    held_out: ValidationSet
    duplicates: tuple[pa.Table, ...]  # the removed documents, each beside the one that was kept
    against: dict[str, Account]  # read whole for `[[dedup]]`, and neither scanned nor tokenized

    @property
    def validation(self) -> dict[str, HeldOut]:
        return self.held_out.chosen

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
    past: Past = Past(),  # noqa: B008
    delete_downloads: bool = False,
) -> list[Streams]:
    """The streams after each of `needs` in turn, such as those of a chain's mixes.

    A later need never changes what an earlier one got. A source that runs out is short of its
    need. See `windows` for `spread` and `shuffled`. Without `holds_out`, no validation documents
    are chosen. A source that has some in the `past` gets no others, and streams `IN_TOKENS` go on
    from there. Text is tokenized only for such streams, or to know the documents of a `past`.
    """
    recipe, going_on = workspace.recipe, past.served if measure is IN_TOKENS else {}
    stages = [workspace.tokens] if measure is IN_TOKENS or past.served or past.validation else []
    most: dict[str, float] = dict.fromkeys(grouped := [*filter(recipe.group_of, going_on)], 0)
    for name, need in (each for own in needs for each in own.items()):
        most[name] = max(float(need), most.get(name, 0))
    asking = {name for name, each in recipe.sources.items() if each.validation_documents}
    choosing = sorted(asking - {each.source for each in past.validation}) if holds_out else []

    label = "Scanning and tokenizing units" if stages else "Scanning units"
    with workspace.cache.keeping(), progress(label) as bar:
        tables = _tables(workspace, [*choosing, *most, *(past.served if choosing else ())], stages)
        validation = past.hold_out(workspace, workers, tables, choosing, bar)
        tables = {name: validation.compared(tables[name]) for name in most}
        state, sources = partial(SourceState, spread=spread, shuffled=shuffled), []
        for name, need in most.items():
            served = going_on.get(name)
            gates: list[Gate] = [*validation.gates, *(served.gates if served else ())]
            sources.append(state(tables[name], need, gates, start=served.position if served else 0))
        waves = Waves(workers, sources, measure, bar, delete_downloads=delete_downloads)
        firsts = {name: waves.cover(name, 0) for name in most}
        used = [name for name in most if most[name]]
        if stages:  # early, since the first window may already show that the rest is in vain
            held_out = (each.stream for each in validation.chosen.values())
            _check_tokens(workspace, [*held_out, *(firsts[name] for name in used)])

        found, against = [], dict[str, Account]()
        with finding_duplicates(recipe, firsts, most, measure) as duplicates:
            # Documents are claimed in the order in which they outrank each other.
            for claims in duplicates.groups:
                group = claims.group
                for name in (name for name in group.sources if name in validation.chosen):
                    claims.keep(validation.chosen[name].by_unit())
                for name in (name for name in group.sources if name in tables):
                    claims.keep(past.held_out_rows(workers, tables[name], validation))
                for name in group.against:
                    whole = _read_whole(workspace, workers, name, group, bar, delete_downloads)
                    against[name] = account_of(whole)
                    claims.keep((table, np.flatnonzero(kept)) for table, kept in whole.kept())
            resumed = defaultdict[str, Resumed](Resumed)
            for name in duplicates.in_order([name for name in going_on if name in most]):
                served, read = going_on[name], (workers, tables[name])
                copies = duplicates.claim_served(name, served.documents(*read, validation.gates))
                gates = [*validation.gates, copies]
                resumed[name] = served.resumed(*read, gates, workspace.tokens.encoder.eos)

            # A source that only frozen steps drew on is there for the report to name.
            streams = {name: replace(firsts[name], resumed=resumed[name]) for name in grouped}
            for own in needs:
                for name in duplicates.in_order(own):
                    streams[name] = _cover(waves, name, own[name], duplicates.claim, resumed[name])
                so_far = {name: against[name] for name in recipe.against(streams)}
                found.append(Streams(dict(streams), validation, duplicates.removed, so_far))
    if stages:
        _check_tokens(workspace, [streams[name] for name in used])
    return found


def _cover(waves: Waves, name: str, need: Need, claim: Claim, resumed: Resumed) -> Stream:
    def covering(length: float) -> Stream:
        return replace(waves.cover(name, length, claim), resumed=resumed)

    stream = covering(float(need))
    if not isinstance(need, PackedNeed):
        return stream
    while not stream.complete:
        longer = covering(need.of(stream))
        if longer.selections[-1] is stream.selections[-1]:
            break
        stream = longer
    return replace(stream, seq_len=need.longest)


def added_stages(workspace: Workspace, source: str) -> Iterator[Stage]:
    """One of each kind that `streams_for` may add to the source's tables, for `clean`."""
    recipe, cache, own = workspace.recipe, workspace.cache, OwnText()
    groups = [group for group in recipe.dedup if source in group.sources + group.against]
    if groups:
        yield from (OpeningStage(own), SignaturesStage(None))
    if any(each.validation_documents for each in recipe.sources.values()):
        yield from (OpeningStage(own), TextsStage(own), NearStage(own, index_key([]), cache))
    if any(source in group.against for group in groups):
        yield ScanStage(None, cache)


def _tables(
    workspace: Workspace, names: Sequence[str], stages: Sequence[Stage]
) -> dict[str, SourceTables]:
    tables = {name: workspace.tables(name, *stages) for name in names}
    for catalog in (each.catalog for each in tables.values()):
        # Openings are found one after another, so the files for that should arrive together.
        for part in range(len(catalog.spec.parts)):
            catalog.start_cutting(catalog.bundles(part)[:1])
    return {name: signed(own, workspace.recipe.group_of(name)) for name, own in tables.items()}


def _read_whole(
    workspace: Workspace, workers: Workers, name: str, group: Dedup, bar: Bar, deletes: bool
) -> Stream:
    """Unscanned, so that a new eval set does not have it read again."""
    shared = BasicsStage(), ScanStage(None, workspace.cache)
    tables = signed(replace(workspace.tables(name), shared=shared), group)
    source = SourceState(tables, math.inf)
    waves = Waves(workers, [source], IN_DOCUMENTS, bar, delete_downloads=deletes)
    whole = waves.cover(name, math.inf)
    if not any(each.tally.kept for each in whole.selections):
        why = account_of(whole).tally.explain()
        raise CleanmixError(f"sources.{name} is in `against`, but has no document. {why}")
    return whole


def _check_tokens(workspace: Workspace, streams: Sequence[Stream]) -> None:
    """First by the units that `plan` judges, so that both give the same refusal."""
    for each in streams:
        for units in (first_units(each.tables.catalog), each.units):
            check_text(workspace.tokens, workspace.recipe, each.tables, units)
