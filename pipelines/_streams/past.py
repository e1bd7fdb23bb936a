"""What a mix must take over from frozen steps: the documents that they served and held out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Ints, Mask
from pipelines._runtime.progress import Bar
from pipelines._runtime.tasks import Workers
from pipelines._stages.stage import Table
from pipelines._stages.tables import SourceTables
from pipelines._stages.validation import NEAR, ValidationDocument
from pipelines._streams.fates import HELD_OUT
from pipelines._streams.served import PartFile, RowSet, Served, ServedGate, by_file, tables_with
from pipelines._streams.validation import ValidationSet, has_hash_in, hold_out, text_hashes
from pipelines._workspace import Workspace


@dataclass(frozen=True)
class TrainedGate:
    """Rejects what cannot become a validation document, as it or a copy was trained on."""

    fate = HELD_OUT

    rows: Mapping[str, Sequence[RowSet]]  # by the name of a file, whichever source served it
    hashes: NDArray[np.uint64]  # sorted

    def rejects(self, table: Table) -> Mask:
        found = has_hash_in(table, self.hashes)
        for (_, name), documents, rows, _ in by_file(table):
            for each in self.rows.get(name, ()):
                found[documents] |= each.has_rows(rows)
        return found


@dataclass(frozen=True)
class Past:
    served: Mapping[str, Served] = field(default_factory=dict)  # by source
    validation: Sequence[ValidationDocument] = ()

    def hold_out(
        self,
        workspace: Workspace,
        workers: Workers,
        tables: Mapping[str, SourceTables],
        choosing: Sequence[str],
        bar: Bar,
    ) -> ValidationSet:
        """Keeps its validation documents, and chooses new ones that were never trained on.

        A near copy shows only once the choice is made, so that is made again without it.
        """
        starts = [tables[name] for name in choosing]
        if not (choosing and self.served):
            return hold_out(workspace, workers, starts, bar, self.validation)
        rows, hashes = defaultdict[str, list[RowSet]](list), [np.zeros(1, np.uint64)]
        for gate in (gate for each in self.served.values() for gate in each.gates):
            for (_, name), own in gate.files.items():
                rows[name].append(own)
        for table, trained in self._trained(workers, tables):
            hashes += (column[trained] for column in text_hashes(table))
        barred = TrainedGate(rows, np.unique(np.concatenate(hashes)))
        while True:
            validation = hold_out(workspace, workers, starts, bar, self.validation, [barred])
            compared = {name: validation.compared(each) for name, each in tables.items()}
            copied = {
                number
                for table, trained in self._trained(workers, compared)
                for number in table[NEAR]["of"][trained[table[NEAR]["documents"]]].tolist()
                if number >= len(self.validation)
            }
            if not copied:
                return validation
            for each in (validation.documents[number] for number in copied):
                rows[each.file].append(RowSet.of(np.array([each.row])))

    def held_out_rows(
        self, workers: Workers, tables: SourceTables, validation: ValidationSet
    ) -> Iterator[tuple[Table, Ints]]:
        """The source's documents that are from the rows of its kept validation documents."""
        catalog, files = tables.catalog, defaultdict[PartFile, RowSet](RowSet)
        for each in self.validation:
            for part in range(len(catalog.spec.parts)) if each.source == catalog.name else ():
                files[part, each.file].add(np.array([max(each.row, 0)]))
        for table in tables_with(workers, tables, files):
            is_held = ServedGate("", files).rejects(table) & validation.gates[0].rejects(table)
            yield table, np.flatnonzero(is_held)

    def _trained(
        self, workers: Workers, tables: Mapping[str, SourceTables]
    ) -> Iterator[tuple[Table, Mask]]:
        for name, served in self.served.items():
            for gate in served.gates:
                for table in tables_with(workers, tables[name], gate.files):
                    yield table, gate.rejects(table)
