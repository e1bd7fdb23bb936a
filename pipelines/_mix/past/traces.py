"""One pass over a mix's traces, as far as its steps are served, to note each document."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import changes, to_ints
from pipelines._mix.past.served_files import ServedFiles
from pipelines._mix.trace import trace_batches, trace_name
from pipelines._recipe.model import Source
from pipelines._streams.served import Cut, Served, fingerprints_of
from pipelines._workspace import Workspace
from shards._open import OpenMix


@dataclass(frozen=True)
class ShardTrace:
    """Some records of one source's documents in the steps that are served of one shard."""

    source: str
    records: pa.Table
    start: int  # of its rows there, in the source's stream
    stop: int
    last_token: int | None  # None if its rows are packed


def shard_traces(mix: OpenMix) -> Iterator[ShardTrace]:
    """Each source's come in the order in which they were served."""
    shares = {each.name: (number, each) for number, each in enumerate(mix.manifest.sources)}
    for shard, stops in enumerate(shard_stops(mix)):
        for batch in trace_batches(mix.folder / trace_name(shard)):
            for source in (name for name in batch["source"].unique().to_pylist() if name in stops):
                (number, share), stop = shares[source], stops[source]
                # A joined row's last token is at `stop`, where the next row starts with it again.
                is_served = pc.less(batch["start"], stop + (not share.packed))
                if records := batch.filter(pc.and_(pc.equal(batch["source"], source), is_served)):
                    places = np.argwhere(mix.sources[shard] == number)
                    last = None if share.packed else int(mix.tokens[shard][(*places[-1], -1)])
                    start = stop - len(places) * mix.manifest.seq_len
                    yield ShardTrace(source, records, start, stop, last)


def shard_stops(mix: OpenMix) -> Iterator[dict[str, int]]:
    """For each shard: where the stream of each source that has a row in it then stands."""
    shares, seq_len = mix.manifest.sources, mix.manifest.seq_len
    cursors = np.array([each.cursor for each in shares])
    for labels in mix.sources:
        rows = np.bincount(labels.ravel(), minlength=len(shares))
        cursors += rows * seq_len
        yield {shares[number].name: int(cursors[number]) for number in np.flatnonzero(rows)}


def add_trace(workspace: Workspace, served: Served, trace: ShardTrace, files: ServedFiles) -> None:
    own, source = trace.records, trace.source
    served.reach(trace.stop, trace.last_token)
    names = own["file"].combine_chunks().dictionary_encode()
    parts, rows, epochs, pieces, starts, stops = (
        to_ints(own[name]) for name in ("part", "row", "epoch", "piece", "start", "stop")
    )
    if served.last_token is None:
        lengths, taken = to_ints(own["length"]), to_ints(own["offset"]) + stops - starts
    else:
        lengths, taken = stops - starts, np.minimum(stops, trace.stop + 1) - starts
    tokens = np.minimum(stops, trace.stop) - np.maximum(starts, trace.start)
    is_part, fingerprints = stops - starts < lengths, fingerprints_of(rows, pieces, lengths)

    order = np.lexsort((numbers := to_ints(names.indices), parts, epochs))
    firsts = np.flatnonzero(changes(epochs[order], parts[order], numbers[order]))
    for group in np.split(order, firsts)[1:]:
        name = names.dictionary[numbers[group[0]]].as_py()
        served.reach_epoch(int(epochs[group[0]]))
        for part in files.parts(source, int(parts[group[0]]), name):
            split = fingerprints[group] if _is_split(workspace.source(source), part) else None
            served.in_epoch[part, name].add(rows[group], split)
            served.tokens += int(tokens[group].sum())
            for at in group[is_part[group] | (taken[group] < lengths[group])].tolist():
                key = (part, name), int(fingerprints[at])
                if taken[at] < lengths[at]:
                    served.cuts[key] = Cut(int(rows[at]), int(taken[at]))
                else:
                    served.cuts.pop(key, None)


def _is_split(source: Source, part: int) -> bool:
    steps = source.parts[part].prepare if source.parts else source.prepare
    return any(step.use == "split" for step in steps)
