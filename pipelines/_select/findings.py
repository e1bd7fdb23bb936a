"""Collect the counts and hits of what was read into findings, from which any report is made."""

import unicodedata
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._for_pipelines import (
    HITS as HITS_SCHEMA,
    Findings,
    PinnedInput,
    SourceFindings,
    from_mask,
    from_names,
    from_numbers,
    to_numbers,
)
from pipelines._runtime.keys import salt_of
from pipelines._select.fates import Read
from pipelines._select.similar import find_similar
from pipelines._select.waves import Waves
from pipelines._stages.scan import eval_findings
from pipelines._stages.stage import HITS, hits_table
from pipelines._storage.files import File
from pipelines._units.unit import Unit, scramble
from pipelines._workspace import Workspace


def gather_findings(
    waves: Waves,
    reads: Mapping[str, Read],
    *,
    scope: Literal["run", "scan"],
    mix: str | None,
    build_id: str,
    tokenizer: PinnedInput | None,
) -> Findings:
    workspace, recipe = waves.workspace, waves.workspace.recipe
    tables = [t for name in sorted(reads) if (t := _hits(reads[name], recipe.seed)) is not None]
    return Findings(
        scope=scope,
        mix=mix,
        build_id=build_id,
        seed=recipe.seed,
        rules=recipe.decontam.rules,
        control=recipe.decontam.control,
        unicode_version=unicodedata.unidata_version,
        tokenizer=tokenizer,
        evals=eval_findings(workspace),
        sources={name: _source(workspace, reads[name]) for name in sorted(reads)},
        similar=find_similar(workspace, waves.workers, dict(sorted(reads.items()))),
        hits=pa.concat_tables(tables) if tables else pa.Table.from_batches([], HITS_SCHEMA),
    )


def local_files(read: Read) -> list[File]:
    opened = read.supply.units.opened(None if read.complete else read.count)
    return sorted(
        {file for file in opened if file.repo is None and file.size}, key=lambda file: file.name
    )


def _source(workspace: Workspace, read: Read) -> SourceFindings:
    spec, tally, generated = (
        workspace.source(read.supply.name),
        read.tally,
        read.supply.units.generated,
    )
    pins = [
        PinnedInput(part.repo, part.revision) for part in spec.parts if part.repo and part.revision
    ]
    pins += [PinnedInput(file.name, workspace.files.version(file)) for file in local_files(read)]
    pins += [PinnedInput(spec.generator, generated.digest)] if spec.generator and generated else []
    counts = {name: count for name, count in tally._asdict().items() if name != "tokens"}
    return SourceFindings(
        rows=tally.rows,
        documents=tally.documents,
        **counts,
        complete=read.complete,
        audit_only=spec.audit_only,
        license=", ".join(spec.licenses) or None,
        pins=tuple(dict.fromkeys(pins)),
    )


def _hits(read: Read, seed: int) -> pa.Table | None:
    # Each unit's hits are in order already, so this puts all of them in order.
    units = sorted(read.units, key=lambda unit: (unit.file, unit.part, unit.first_row))
    found = [each for unit in units if (each := _unit_hits(read, unit, seed)) is not None]
    if not found:
        return None
    hits = pa.concat_tables(found)
    drawn = _words_before(read, to_numbers(hits["draw"]), seed)
    drawn += to_numbers(hits["word"]) + to_numbers(hits["length"])
    if read.supply.sieve.audit_only:
        never = from_mask(np.zeros(len(hits), np.bool_))
        hits = hits.drop_columns("dropped").append_column("dropped", never)
    return (
        hits.append_column("drawn", from_numbers(drawn)).select(HITS_SCHEMA.names).cast(HITS_SCHEMA)
    )


def _unit_hits(read: Read, unit: Unit, seed: int) -> pa.Table | None:
    entry = read.supply.sieve.stages.load(HITS, unit)
    hits = hits_table(entry)
    if hits is None:
        return None
    rows, first = entry.arrays["rows"][to_numbers(hits["document"])], np.zeros(len(hits), np.int64)
    added = {
        "source": from_names([read.supply.name], first),
        "part": from_numbers(first + unit.part),
        "file": from_names([unit.file], first),
        "row": from_numbers(rows),
        "draw": from_numbers(_draws(unit, rows, seed)),
    }
    for name, column in added.items():
        hits = hits.append_column(name, column)
    return hits


def _draws(unit: Unit, rows: NDArray[np.int64], seed: int) -> NDArray[np.uint64]:
    """The seeded order of documents. The source's name is no part of it, so a copy draws alike."""
    return scramble(rows, salt_of("draw", seed, unit.part, unit.file_number))


def _words_before(read: Read, draws: NDArray[np.uint64], seed: int) -> NDArray[np.int64]:
    """For each draw, the words in documents drawn earlier. Holds one unit at a time."""
    marks, mark_of = np.unique(draws, return_inverse=True)
    between = np.zeros(len(marks) + 1, np.int64)
    for unit in read.units:
        arrays = read.supply.sieve.stages.load(HITS, unit).arrays
        places = np.searchsorted(marks, _draws(unit, arrays["rows"], seed), side="right")
        np.add.at(between, places, arrays["words"])
    return np.cumsum(between)[mark_of]
