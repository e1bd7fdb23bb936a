"""Collect the counts and hits of what was read into findings, from which any report is made.

The hits are compressed as they come, so memory holds those of one unit at a time.
"""

import unicodedata
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._for_pipelines import (
    DUPLICATES,
    HITS as HITS_SCHEMA,
    HITS_AT_ONCE,
    EvalFindings,
    Findings,
    Group,
    Ints,
    PinnedInput,
    SimilarFindings,
    SourceFindings,
    distinct,
    duplicates_bytes,
    from_mask,
    from_names,
    from_numbers,
    parquet_bytes,
    to_numbers,
)
from pipelines._recipe.model import ALGORITHM, Dedup, Recipe, Source
from pipelines._runtime.keys import salt_of
from pipelines._select.duplicates import Covered
from pipelines._select.fates import DUPLICATE, HELD_OUT, Sieve
from pipelines._select.repeats import count_repeats
from pipelines._select.supply import Intake
from pipelines._stages.scan import DROPPED, HITS, hits_table
from pipelines._units.unit import Unit, scramble


def gather_findings(
    recipe: Recipe,
    covered: Covered,
    evals: dict[str, EvalFindings],
    similar: SimilarFindings | None,
    *,
    build_id: str,
    mix: str | None = None,
    tokenizer: PinnedInput | None = None,
) -> Findings:
    """Without a `mix`, they are those of a scan."""
    intakes, names = covered.intakes, sorted(covered.intakes)
    tables = (table for name in names for table in _hits(intakes[name]))
    groups = [_group(each, recipe, names) for each in recipe.dedup if {*each.sources} & {*names}]
    return Findings(
        scope="scan" if mix is None else "run",
        mix=mix,
        build_id=build_id,
        seed=recipe.seed,
        rules=recipe.decontam.rules,
        control=recipe.decontam.control,
        unicode_version=unicodedata.unidata_version,
        tokenizer=tokenizer,
        evals=evals,
        sources={name: _source(intakes[name]) for name in names},
        similar=similar,
        algorithm=ALGORITHM,
        hits=parquet_bytes(tables, HITS_SCHEMA),
        repeats=count_repeats(intakes),
        dedup=tuple(groups),
        duplicates=_duplicates(covered.duplicates) if groups else None,
    )


def license_of(source: Source) -> str | None:
    return ", ".join(source.licenses) or None


def _duplicates(found: Sequence[pa.Table]) -> bytes:
    none = pa.Table.from_batches([], DUPLICATES)
    return duplicates_bytes(pa.concat_tables(found) if found else none)


def _group(group: Dedup, recipe: Recipe, read: Collection[str]) -> Group:
    """The key of a source that was not read is no input of the mix, and so is left out."""
    keys = {name: recipe.sources[name].dedup_key for name in group.sources if name in read}
    return Group(group.sources, group.rule, {name: key for name, key in keys.items() if key})


def pins_of(intake: Intake) -> tuple[PinnedInput, ...]:
    catalog = intake.supply.catalog
    pins = [PinnedInput(p.repo, p.revision) for p in catalog.spec.parts if p.repo and p.revision]
    pins += [PinnedInput(file.name, catalog.files.version(file)) for file in intake.local_files]
    pins += [pin for own in catalog.steps for pin in own.pins]
    if catalog.generated:
        pins.append(PinnedInput(catalog.generated.name, catalog.generated.digest))
    return tuple(dict.fromkeys(pins))


def _source(intake: Intake) -> SourceFindings:
    spec, tally = intake.supply.catalog.spec, intake.tally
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
        complete=intake.complete,
        audit_only=spec.audit_only,
        license=license_of(spec),
        pins=pins_of(intake),
    )


def _hits(intake: Intake) -> Iterator[pa.Table]:
    """By file, part and row, except that a bundle's files stay together."""
    sieve, catalog = intake.supply.sieve, intake.supply.catalog
    draws = {
        unit.identity: _draws(unit, rows, catalog.seed)
        for unit in intake.units
        if len(rows := _rows_with_hits(sieve, unit))
    }
    if not draws:
        return
    marks = np.unique(np.concatenate([*draws.values()]))
    before = _words_before(intake, marks)
    units = (unit for unit in intake.units if unit.identity in draws)
    for unit in sorted(units, key=attrgetter("file", "part", "first_row")):
        for hits, rows in _unit_hits(sieve, unit):
            drawn = before[marks.searchsorted(_draws(unit, rows, catalog.seed))]
            drawn += to_numbers(hits["word"]) + to_numbers(hits["length"])
            added = _places(unit, rows) | {"drawn": from_numbers(drawn)}
            if catalog.spec.audit_only:
                added["dropped"] = from_mask(np.zeros(len(hits), np.bool_))
            yield pa.table({n: added[n] if n in added else hits[n] for n in HITS_SCHEMA.names})


def _rows_with_hits(sieve: Sieve, unit: Unit) -> Ints:
    return np.concatenate(
        [np.zeros(0, np.int64), *(distinct(rows) for _, rows in _unit_hits(sieve, unit))]
    )


def _unit_hits(sieve: Sieve, unit: Unit) -> Iterator[tuple[pa.Table, Ints]]:
    """The hits of the documents that no filter took, a stretch at a time, with each one's row."""
    columns = sieve.columns(unit)
    if (stored := hits_table(columns[HITS])) is None:
        return
    unfiltered = sieve.fates(columns).unfiltered
    for first in range(0, len(stored), HITS_AT_ONCE):
        hits = stored.slice(first, HITS_AT_ONCE)
        if len(hits := hits.filter(from_mask(unfiltered[to_numbers(hits["document"])]))):
            own = to_numbers(hits["document"])
            pieces = columns[HITS]["pieces"][own] if "pieces" in columns[HITS] else own * 0
            yield hits.append_column("piece", from_numbers(pieces)), columns[HITS]["rows"][own]


def _places(unit: Unit, rows: Ints) -> dict[str, pa.Array]:
    homes, first = unit.homes, np.zeros(len(rows), np.int64)
    files, own_rows = homes.of(rows)
    named, files = np.unique(files, return_inverse=True)
    return {
        "source": from_names([unit.source], first),
        "part": from_numbers(first + unit.part),
        "file": from_names([homes.files[number] for number in named], files),
        "row": from_numbers(own_rows),
    }


def _draws(unit: Unit, rows: Ints, seed: int) -> NDArray[np.uint64]:
    """The seeded order of documents. The source's name is no part of it, so a copy draws alike."""
    return scramble(rows, salt_of("draw", seed, unit.part, unit.file_number))


def _words_before(intake: Intake, marks: NDArray[np.uint64]) -> Ints:
    """For each of these rising draws, the words in documents drawn earlier."""
    sieve, seed = intake.supply.sieve, intake.supply.catalog.seed
    between = np.zeros(len(marks) + 1, np.int64)
    for columns in map(sieve.columns, intake.units):
        own = _draws(columns.unit, columns[HITS]["rows"], seed)
        words = columns[HITS]["words"] * sieve.fates(columns).unfiltered
        np.add.at(between, np.searchsorted(marks, own, side="right"), words)
    return np.cumsum(between)[:-1]
