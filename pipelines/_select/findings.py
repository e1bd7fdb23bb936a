"""Collect the counts and hits of what was read into findings, from which any report is made."""

import unicodedata
from collections.abc import Mapping
from operator import attrgetter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._for_pipelines import (
    HITS as HITS_SCHEMA,
    EvalFindings,
    Findings,
    Ints,
    PinnedInput,
    SimilarFindings,
    SourceFindings,
    from_mask,
    from_names,
    from_numbers,
    to_numbers,
)
from pipelines._recipe.model import Recipe, Source
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import HELD_OUT, Sieve
from pipelines._select.supply import Intake
from pipelines._stages.scan import DROPPED, HITS, hits_table
from pipelines._units.unit import Unit, scramble


def gather_findings(
    recipe: Recipe,
    intakes: Mapping[str, Intake],
    evals: dict[str, EvalFindings],
    similar: SimilarFindings | None,
    *,
    build_id: str,
    mix: str | None = None,
    tokenizer: PinnedInput | None = None,
) -> Findings:
    """Without a `mix`, they are those of a scan."""
    names = sorted(intakes)
    tables = [table for name in names if (table := _hits(intakes[name])) is not None]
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
        hits=pa.concat_tables(tables) if tables else pa.Table.from_batches([], HITS_SCHEMA),
    )


def license_of(source: Source) -> str | None:
    return ", ".join(source.licenses) or None


def _source(intake: Intake) -> SourceFindings:
    catalog, tally = intake.supply.catalog, intake.tally
    spec = catalog.spec
    pins = [PinnedInput(p.repo, p.revision) for p in spec.parts if p.repo and p.revision]
    pins += [PinnedInput(file.name, catalog.files.version(file)) for file in intake.local_files]
    if catalog.generated:
        pins.append(PinnedInput(catalog.generated.name, catalog.generated.digest))
    return SourceFindings(
        rows=tally.rows,
        documents=tally.documents,
        kept=tally.kept,
        dropped=tally.removed[DROPPED],
        held_out=tally.removed[HELD_OUT],
        filtered=tally.lost["filtered"] + tally.filtered_by.total(),
        filtered_by=dict(tally.filtered_by),
        empty=tally.lost["empty"],
        skipped=tally.lost["skipped"],
        words=tally.words,
        complete=intake.complete,
        audit_only=spec.audit_only,
        license=license_of(spec),
        pins=tuple(dict.fromkeys(pins)),
    )


def _hits(intake: Intake) -> pa.Table | None:
    sieve, catalog = intake.supply.sieve, intake.supply.catalog
    units = sorted(intake.units, key=attrgetter("identity"))
    found = [each for unit in units if (each := _unit_hits(sieve, unit, catalog.seed))]
    if not found:
        return None
    hits = _in_order(pa.concat_tables(found))
    drawn = _words_before(intake, to_numbers(hits["draw"]))
    drawn += to_numbers(hits["word"]) + to_numbers(hits["length"])
    if catalog.spec.audit_only:
        never = from_mask(np.zeros(len(hits), np.bool_))
        hits = hits.drop_columns("dropped").append_column("dropped", never)
    hits = hits.append_column("drawn", from_numbers(drawn))
    return hits.select(HITS_SCHEMA.names).cast(HITS_SCHEMA)


def _in_order(hits: pa.Table) -> pa.Table:
    """By file and part. Those of one file are in order already."""
    import pyarrow.compute as pc

    keys = pa.table({"file": hits["file"].cast(pa.large_string()), "part": hits["part"]})
    return hits.take(pc.sort_indices(keys, [("file", "ascending"), ("part", "ascending")]))


def _unit_hits(sieve: Sieve, unit: Unit, seed: int) -> pa.Table | None:
    columns = sieve.columns(unit)
    if (hits := hits_table(columns[HITS])) is None:
        return None
    hits = hits.filter(from_mask(sieve.fates(columns).unfiltered[to_numbers(hits["document"])]))
    if not len(hits):
        return None
    rows, first = columns[HITS]["rows"][to_numbers(hits["document"])], np.zeros(len(hits), np.int64)
    homes = unit.homes
    files, own_rows = homes.of(rows)
    named, files = np.unique(files, return_inverse=True)
    added = {
        "source": from_names([unit.source], first),
        "part": from_numbers(first + unit.part),
        "file": from_names([homes.files[number] for number in named], files),
        "row": from_numbers(own_rows),
        "draw": from_numbers(_draws(unit, rows, seed)),
    }
    for name, column in added.items():
        hits = hits.append_column(name, column)
    return hits


def _draws(unit: Unit, rows: Ints, seed: int) -> NDArray[np.uint64]:
    """The seeded order of documents. The source's name is no part of it, so a copy draws alike."""
    return scramble(rows, salt_of("draw", seed, unit.part, unit.file_number))


def _words_before(intake: Intake, draws: NDArray[np.uint64]) -> Ints:
    """For each draw, the words in documents drawn earlier. Holds one unit at a time."""
    sieve, seed = intake.supply.sieve, intake.supply.catalog.seed
    marks, mark_of = np.unique(draws, return_inverse=True)
    between = np.zeros(len(marks) + 1, np.int64)
    for columns in map(sieve.columns, intake.units):
        own = _draws(columns.unit, columns[HITS]["rows"], seed)
        words = columns[HITS]["words"] * sieve.fates(columns).unfiltered
        np.add.at(between, np.searchsorted(marks, own, side="right"), words)
    return np.cumsum(between)[mark_of]
