"""One pass over a mix's traces, as far as its steps are served, to note each document."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from decontam._arrays import Ints, changes, to_ints
from pipelines._mix.past.served_files import ServedFiles
from pipelines._mix.trace import trace_batches, trace_name
from pipelines._recipe.model import Source
from pipelines._streams.served import Cut, Served, fingerprints_of
from pipelines._workspace import Workspace
from shards._open import OpenMix
from shards._rows import joined
from shards._runs import ShardArray


@dataclass(frozen=True)
class ShardTrace:
    """Some records of one source's documents in the steps that are served of one shard."""

    source: str
    records: pa.Table
    stop: int  # of its rows there, in the source's stream
    is_packed: bool
    tokens: ShardArray  # the shard's
    places: Ints  # the step and the row in the batch of each of its rows
    seq_len: int

    @property
    def start(self) -> int:
        return self.stop - len(self.places) * self.seq_len

    @property
    def last_token(self) -> int | None:
        """Which the next row starts with, unless its rows are packed."""
        return None if self.is_packed else int(self.tokens[(*self.places[-1], -1)])

    def ids(self, start: int, stop: int) -> NDArray[Any]:
        """Those between two places of the stream. If its rows are packed, within one row."""
        first, offset = divmod(start - self.start, self.seq_len)
        places = self.places[first : math.ceil((stop - 1 - self.start) / self.seq_len)]
        return joined(self.tokens[(*places.T,)])[offset : offset + stop - start]


def shard_traces(mix: OpenMix) -> Iterator[ShardTrace]:
    """Each source's come in the order in which they were served."""
    shares = {each.name: (number, each) for number, each in enumerate(mix.manifest.sources)}
    seq_len = mix.manifest.seq_len
    for shard, stops in enumerate(shard_stops(mix)):
        for batch in trace_batches(mix.folder / trace_name(shard)):
            for source in (name for name in batch["source"].unique().to_pylist() if name in stops):
                (number, share), stop = shares[source], stops[source]
                # A joined row's last token is at `stop`, where the next row starts with it again.
                is_served = pc.less(batch["start"], stop + (not share.packed))
                if records := batch.filter(pc.and_(pc.equal(batch["source"], source), is_served)):
                    tokens, places = mix.tokens[shard], np.argwhere(mix.sources[shard] == number)
                    yield ShardTrace(source, records, stop, share.packed, tokens, places, seq_len)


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
    # A record without these columns is of a whole document.
    offsets, lengths = _filled(own, "offset", 0 * starts), _filled(own, "length", stops - starts)
    taken = offsets + np.minimum(stops, trace.stop + 1) - starts
    tokens = np.minimum(stops, trace.stop) - np.maximum(starts, trace.start)
    is_whole = (offsets == 0) & (taken == lengths) & (starts >= trace.start)
    fingerprints = fingerprints_of(rows, pieces, lengths)

    order = np.lexsort((numbers := to_ints(names.indices), parts, epochs))
    firsts = np.flatnonzero(changes(epochs[order], parts[order], numbers[order]))
    for group in np.split(order, firsts)[1:]:
        name = names.dictionary[numbers[group[0]]].as_py()
        file = source, int(parts[group[0]]), name
        served.reach_epoch(int(epochs[group[0]]))
        for part in files.parts(*file):
            split = fingerprints[group] if _is_split(workspace.source(source), part) else None
            served.in_epoch[part, name].add(rows[group], split)
            served.tokens += int(tokens[group].sum())
            for at in group[~is_whole[group]].tolist():
                key = (part, name), int(fingerprints[at])
                if taken[at] < lengths[at]:
                    served.cuts[key] = Cut(int(rows[at]), int(taken[at]), not trace.is_packed)
                else:
                    served.cuts.pop(key, None)
        for at in group[is_whole[group]][: files.samples_wanted(file)].tolist():
            files.add_sample(file, int(rows[at]), trace.ids(int(starts[at]), int(stops[at])))


def _filled(records: pa.Table, column: str, otherwise: Ints) -> Ints:
    if column not in records.column_names:
        return otherwise
    return to_ints(pc.coalesce(records[column], pa.array(otherwise)))


def _is_split(source: Source, part: int) -> bool:
    steps = source.parts[part].prepare if source.parts else source.prepare
    return any(step.use == "split" for step in steps)
