"""Collect the counts and hits of what was read into findings, from which any report is made.

The hits are compressed as they come, so memory holds those of one unit at a time.
"""

import unicodedata
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask, distinct, from_names
from decontam._report.findings import (
    DUPLICATES,
    HITS as HITS_SCHEMA,
    Findings,
    Group,
    PinnedInput,
    SourceFindings,
    parquet_bytes,
)
from pipelines._findings.repeats import count_repeats
from pipelines._findings.similar import similar_audit
from pipelines._read.unit import Unit, scramble
from pipelines._recipe.model import ALGORITHM, Dedup, Recipe
from pipelines._runtime.keys import salt_of
from pipelines._runtime.tasks import Workers
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.scan import DROPPED, HITS, stored_hits
from pipelines._stages.stage import Table
from pipelines._streams.fates import DUPLICATE, HELD_OUT
from pipelines._streams.read import Streams
from pipelines._streams.stream import Account
from pipelines._workspace import Workspace


def gather_findings(
    workspace: Workspace,
    workers: Workers,
    streams: Streams,
    *,
    build_id: str,
    mix: str | None = None,
    tokenizer: PinnedInput | None = None,
) -> Findings:
    """Without a `mix`, they are those of a scan."""
    recipe, accounts, similar = workspace.recipe, streams.accounts, similar_audit(workspace)
    tables = (table for account in accounts.values() for table in _hits(account))
    groups = [
        _group(each, recipe, streams) for each in recipe.dedup if accounts.keys() & each.sources
    ]
    return Findings(
        scope="scan" if mix is None else "run",
        mix=mix,
        build_id=build_id,
        seed=recipe.seed,
        rules=recipe.decontam.rules,
        control=recipe.decontam.control,
        unicode_version=unicodedata.unidata_version,
        tokenizer=tokenizer,
        evals=workspace.evals.findings(),
        sources={name: _source(each) for name, each in accounts.items()},
        similar=similar.run(workers, streams) if similar else None,
        algorithm=ALGORITHM,
        hits=parquet_bytes(tables, HITS_SCHEMA),
        repeats=count_repeats(accounts),
        dedup=tuple(groups),
        duplicates=parquet_bytes(streams.duplicates, DUPLICATES) if groups else None,
    )


def _group(group: Dedup, recipe: Recipe, streams: Streams) -> Group:
    """A source that was not read is no input of the mix, so its key is left out."""
    against = {name: pins_of(own) for name, own in streams.against.items() if name in group.against}
    read = [*(name for name in group.sources if name in streams.accounts), *against]
    keys = {name: key for name in read if (key := recipe.sources[name].dedup_key)}
    return Group(group.sources, group.rule, keys, against)


def pins_of(account: Account) -> tuple[PinnedInput, ...]:
    catalog = account.tables.catalog
    pins = [PinnedInput(p.repo, p.revision) for p in catalog.spec.parts if p.repo and p.revision]
    pins += [PinnedInput(file.name, catalog.files.version(file)) for file in account.local_files]
    pins += [pin for own in account.tables.steps for pin in own.pins]
    if catalog.generated:
        pins.append(PinnedInput(catalog.generated.name, catalog.generated.digest))
    return tuple(dict.fromkeys(pins))


def _source(account: Account) -> SourceFindings:
    spec, tally = account.tables.catalog.spec, account.tally
    return SourceFindings(
        rows=tally.rows,
        documents=tally.documents,
        kept=tally.kept,
        dropped=tally.removed[DROPPED],
        held_out=tally.removed[HELD_OUT],
        duplicates=tally.removed[DUPLICATE],
        filtered=tally.lost["filtered"] + tally.filtered_by.total(),
        filtered_by=dict(tally.filtered_by),
        empty=tally.lost["empty"],
        skipped=tally.lost["skipped"],
        extra_pieces=tally.extra_pieces,
        words=tally.words,
        dropped_words=tally.dropped_words,
        complete=account.complete,
        audit_only=spec.audit_only,
        license=", ".join(spec.licenses) or None,
        pins=pins_of(account),
    )


def _hits(account: Account) -> Iterator[pa.Table]:
    """By file, part and row, except that a bundle's files stay together."""
    catalog = account.tables.catalog
    draws = {
        table.unit: _draws(table.unit, rows, catalog.seed)
        for table, fates in account
        if len(rows := table[BASICS]["rows"][table[HITS]["has_hits"] & fates.unfiltered])
    }
    if not draws:
        return
    marks = distinct(np.concatenate([*draws.values()]))
    before = _words_before(account, marks)
    for unit in sorted(draws, key=attrgetter("file", "part", "first_row")):
        table = account.tables.of(unit)
        is_listed = table[HITS]["has_hits"] & account.fates[unit].unfiltered
        places, numbers = _places(table, is_listed), np.cumsum(is_listed) - 1
        earlier = before[marks.searchsorted(draws[unit])]
        for stored in stored_hits(table):
            is_own = is_listed[np.asarray(stored["document"])]
            hits = stored if is_own.all() else stored.filter(pa.array(is_own))
            own = numbers[np.asarray(hits["document"])]
            added = {name: column.take(own) for name, column in places.items()}
            added["drawn"] = earlier[own] + np.asarray(hits["word"]) + np.asarray(hits["length"])
            if catalog.spec.audit_only:
                added["dropped"] = np.zeros(len(hits), np.bool_)
            yield pa.table({n: added[n] if n in added else hits[n] for n in HITS_SCHEMA.names})


def _places(table: Table, chosen: Mask) -> dict[str, Any]:
    """The columns that say where each of these documents is from."""
    unit, basics = table.unit, table[BASICS]
    files, rows = unit.row_map.of(basics["rows"][chosen])
    named, files = np.unique(files, return_inverse=True)  # the stored names are those with a hit
    return {
        "source": from_names([unit.source], np.zeros_like(rows)),
        "part": np.full_like(rows, unit.part),
        "file": from_names([unit.row_map.files[number] for number in named], files),
        "row": rows,
        "piece": pieces_of(basics)[chosen],
    }


def _draws(unit: Unit, rows: Ints, seed: int) -> NDArray[np.uint64]:
    """The seeded order of documents. The source's name is no part of it, so a copy draws alike."""
    return scramble(rows, salt_of("draw", seed, unit.part, unit.file_number))


def _words_before(account: Account, marks: NDArray[np.uint64]) -> Ints:
    """For each of these rising draws, the words in documents drawn earlier."""
    between = np.zeros(len(marks) + 1, np.int64)
    for table, fates in account:
        own = _draws(table.unit, table[BASICS]["rows"], account.tables.catalog.seed)
        words = table[HITS]["words"] * fates.unfiltered
        np.add.at(between, np.searchsorted(marks, own, side="right"), words)
    return np.cumsum(between)[:-1]
