"""`verify`'s checks that no held-out row or removed duplicate is served, and no text twice.

The first two compare the traces with the build's lists. The last compares the tokens of each
source's first epoch. Near duplicates are not judged again: which of them the rule finds depends on
the order in which it meets them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from decontam._arrays import Ints, Mask, from_texts
from decontam._report.findings import Findings, Group
from pipelines._built.contents import Chain
from pipelines._mix.details import details_of
from pipelines._mix.past.traces import shard_traces
from pipelines._mix.rescan.judge import DOCUMENT, Fault, Verdict
from pipelines._mix.trace import is_trace, read_trace
from pipelines._mix.validation import ROWS, ROWS_FILE
from pipelines._stages.tokens.encoder import open_json
from shards._open import OpenMix
from shards._tokenizer import TOKENIZER_FILE

_HARD_TEXT = " Two  Spaces\r\né e\u0301 ﬁ \U00013000 " + "".join(map(chr, range(256)))


def compared_by_tokens(findings: Findings, chain: Chain) -> frozenset[str]:
    """The sources in which equal tokens prove a fault: none if the tokenizer loses anything.

    A chat template may lose something too, such as the spaces around a turn.
    """
    folder, manifest = chain[-1]
    names = {name for group in findings.dedup for name in group.sources if name not in group.keys}
    names -= {name for _, mix in chain for name in details_of(mix).conversations}
    if not names or not (folder / TOKENIZER_FILE).exists():
        return frozenset()
    encoder = open_json(folder / TOKENIZER_FILE, manifest.eos, None)
    ids = encoder.encode(from_texts([_HARD_TEXT]))[0]
    return frozenset(names if encoder.decode(ids[:-1]) == _HARD_TEXT else ())


def served_duplicates(findings: Findings, mixes: Sequence[OpenMix]) -> Iterator[str]:
    assert findings.duplicates is not None
    removed = pq.read_table(pa.BufferReader(findings.duplicates), columns=[*ROWS.names, "piece"])
    return _served(removed, mixes, "is a removed duplicate")


def served_held_out_rows(mixes: Sequence[OpenMix]) -> Iterator[str]:
    rows = pq.read_table(mixes[-1].folder / ROWS_FILE)
    return _served(rows, mixes, "is trained on, though that row is held out for validation")


def _served(places: pa.Table, mixes: Sequence[OpenMix], what: str) -> Iterator[str]:
    names = places.column_names
    traces = (each.records for mix in mixes for each in shard_traces(mix.served()))
    # A join reads all the places, so it takes at least as many records, to keep the time linear.
    for served in _joined((t.select(names).cast(places.schema) for t in traces), len(places)):
        for each in places.join(served, names, join_type="left semi").to_pylist():
            yield f"{each['file']}, row {each['row']} of {each['source']} {what}."


def _joined(tables: Iterable[pa.Table], least: int) -> Iterator[pa.Table]:
    waiting, rows = [], 0
    for table in tables:
        waiting.append(table)
        if (rows := rows + len(table)) >= least:
            yield pa.concat_tables(waiting)
            waiting, rows = [], 0
    if waiting:
        yield pa.concat_tables(waiting)


def served_twice(
    groups: Sequence[Group], verdict: Verdict, chain: Chain, steps: range
) -> Iterator[Fault]:
    """Among the documents that start in these steps of the chain."""
    ends = _ends_of_first_epochs(chain)
    for group in groups:
        firsts = [
            (name, own[(own["position"] < ends[name]) & _within(own["step"], steps)])
            for name in group.sources
            for own in verdict.documents[name]
        ]
        documents = np.concatenate([np.empty(0, DOCUMENT), *(own for _, own in firsts)])
        batches = np.repeat(np.arange(len(firsts)), [len(own) for _, own in firsts])
        _, earliest, same = np.unique(documents["hash"], return_index=True, return_inverse=True)
        for at in np.flatnonzero(earliest[same] != np.arange(len(documents))).tolist():
            source, other = firsts[batches[at]][0], firsts[batches[earliest[same[at]]]][0]
            step, row = documents[at]["step"], documents[at]["row"]
            yield Fault(source, step, row, f"has the same text as another of {other}")


def _within(values: Ints, span: range) -> Mask:
    return (span.start <= values) & (values < span.stop)


def _ends_of_first_epochs(chain: Chain) -> dict[str, float]:
    ends: dict[str, float] = defaultdict(lambda: math.inf)
    paths = (at / file.name for at, mix in chain for file in mix.files if is_trace(file.name))
    for trace in (read_trace(path, [("epoch", ">", 0)]) for path in paths):
        least = trace.unify_dictionaries().group_by("source").aggregate([("start", "min")])
        for each in least.to_pylist():
            ends[each["source"]] = min(each["start_min"], ends[each["source"]])
    return ends
