"""One pass over a mix's traces, as far as its steps are served, to note each document."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from decontam._arrays import Ints, changes, to_ints
from pipelines._mix.past.served_files import ServedFiles
from pipelines._mix.rows import SourceRows, served_in, with_spans
from pipelines._mix.trace import trace_batches
from pipelines._recipe.model import Source
from pipelines._streams.served import Cut, Served, fingerprints_of
from pipelines._workspace import Workspace
from shards._open import OpenMix
from shards._rows import joined


@dataclass(frozen=True)
class ShardTrace:
    """Some records of one source's documents in the steps that are served of one shard."""

    rows: SourceRows
    records: pa.Table


def shard_traces(mix: OpenMix) -> Iterator[ShardTrace]:
    """Each source's come in the order in which they were served."""
    for steps, spans in with_spans(served_in([mix])):
        for batch in trace_batches(steps.trace):
            for source in (name for name in batch["source"].unique().to_pylist() if name in spans):
                rows = SourceRows(steps, source, spans[source].start)
                # A joined row's last token is at `stop`, where the next row starts with it again.
                is_served = pc.less(batch["start"], rows.stop + (not rows.is_packed))
                if records := batch.filter(pc.and_(pc.equal(batch["source"], source), is_served)):
                    yield ShardTrace(rows, records)


def add_trace(
    workspace: Workspace, sources: defaultdict[str, Served], trace: ShardTrace, files: ServedFiles
) -> None:
    own, shard, source = trace.records, trace.rows, trace.rows.source
    served = sources[source]
    served.reach(shard.stop, None if shard.is_packed else int(shard.tokens(-1)[-1]))
    names = own["file"].combine_chunks().dictionary_encode()
    parts, rows, epochs, pieces, starts, stops = (
        to_ints(own[name]) for name in ("part", "row", "epoch", "piece", "start", "stop")
    )
    # A record without these columns is of a whole document.
    offsets, lengths = _filled(own, "offset", 0 * starts), _filled(own, "length", stops - starts)
    taken = offsets + np.minimum(stops, shard.stop + 1) - starts
    tokens = np.minimum(stops, shard.stop) - np.maximum(starts, shard.start)
    is_whole = (offsets == 0) & (taken == lengths) & (starts >= shard.start)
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
                    served.cuts[key] = Cut(int(rows[at]), int(taken[at]), not shard.is_packed)
                else:
                    served.cuts.pop(key, None)
        for other, part in files.moved_to(file):
            split = fingerprints[group] if _is_split(workspace.source(other), part) else None
            sources[other].in_epoch[part, name].add(rows[group], split)
        with_text = group[is_whole[group] & (lengths[group] > 1)]
        for at in with_text[: files.samples_wanted(file)].tolist():
            files.add_sample(file, int(rows[at]), _ids(shard, int(starts[at]), int(stops[at])))


def _ids(rows: SourceRows, start: int, stop: int) -> NDArray[Any]:
    """Those between two places of the stream. If the rows are packed, within one of them."""
    first, offset = divmod(start - rows.start, rows.seq_len)
    own = rows.tokens(slice(first, math.ceil((stop - 1 - rows.start) / rows.seq_len)))
    return joined(own)[offset : offset + stop - start]


def _filled(records: pa.Table, column: str, otherwise: Ints) -> Ints:
    if column not in records.column_names:
        return otherwise
    return to_ints(pc.coalesce(records[column], pa.array(otherwise)))


def _is_split(source: Source, part: int) -> bool:
    steps = source.parts[part].prepare if source.parts else source.prepare
    return any(step.use == "split" for step in steps)
