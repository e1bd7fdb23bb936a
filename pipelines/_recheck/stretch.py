"""Join each source's rows into documents again, for one stretch of steps of one shard.

The documents that cross a stretch's edges go back to the caller, who has the neighbours.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines._recheck.judge import Case, Fault, Judge, Verdict
from shards._manifest import DTYPES, SOURCE_DTYPE, Shard
from shards._open import map_stored
from shards._streams import follows_end, joined

SEAM = "does not begin with the last token of the source's row before it"


@dataclass(frozen=True)
class Edges:
    start: int  # in the source's stream
    head: NDArray[Any]  # from the first token up to the first document that starts after it
    tail: NDArray[Any]  # the last document, to the last token; empty if none starts here
    stop: int  # the position of the last token


@dataclass(frozen=True)
class Stretch:
    case: Case
    folder: Path
    shard: Shard
    shape: tuple[int, int]  # rows and seq_len
    steps: range  # within the shard
    first_step: int  # within the chain
    cursors: dict[str, int]  # where each of the mix's sources stands, in the manifest's order

    @property
    def label(self) -> str:
        return f"steps from {self.first_step:,} in {self.folder / self.shard.tokens.name}"

    def labels(self) -> NDArray[np.uint16]:
        labels = map_stored(self.folder, self.shard.sources, SOURCE_DTYPE)
        return labels[self.steps.start * self.shape[0] : self.steps.stop * self.shape[0]]

    def run(self) -> tuple[Verdict, dict[str, Edges]]:
        case, (rows, seq_len), labels = self.case, self.shape, self.labels()
        tokens = map_stored(self.folder, self.shard.tokens, DTYPES[case.dtype])
        tokens = tokens.reshape(-1, seq_len + 1)[self.steps.start * rows : self.steps.stop * rows]
        judge, edges = Judge(case), {}
        for number, (source, cursor) in enumerate(self.cursors.items()):
            if not len(own := tokens[labels == number]):
                continue
            for row in (np.flatnonzero(own[1:, 0] != own[:-1, -1]) + 1).tolist():
                judge.verdict.add(Fault(source, cursor + row * seq_len, "rows", SEAM))
            span = joined(own)
            starts = np.flatnonzero(follows_end(span, case.eos, case.bos)) + 1
            head, *documents = np.split(span, starts)
            tail = documents.pop() if documents else span[:0]
            for start, document in zip(starts.tolist(), documents, strict=False):
                judge.add(source, cursor + start, document)
            edges[source] = Edges(cursor, head.copy(), tail.copy(), cursor + len(span) - 1)
        return judge.finish(), edges
