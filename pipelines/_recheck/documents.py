"""Judge every document that a chain serves, on the workers, whatever rows and shards it spans."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines._progress import progress
from pipelines._recheck.judge import Case, Fault, Judge, Verdict, validation_documents
from pipelines._recheck.shares import rows_in
from pipelines._recheck.stretch import SEAM, Edges, Stretch
from pipelines._workers.tasks import Workers
from shards._open import OpenMix

STRETCH_TOKENS = 2**23


def stretches_of(
    case: Case, folders: Sequence[Path], chain: Sequence[OpenMix]
) -> Iterator[Stretch]:
    step, cursors = 0, Counter[str]()
    for folder, mix in zip(folders, chain, strict=True):
        own = mix.manifest
        names, shape = [each.name for each in own.sources], (own.rows, own.seq_len)
        most = max(1, STRETCH_TOKENS // (own.rows * own.seq_len))
        for shard, labels in zip(own.shards, mix.served().sources, strict=False):
            for first in range(0, len(labels), most):
                steps = range(first, min(first + most, len(labels)))
                before = {name: cursors[name] for name in names}
                yield Stretch(case, folder.absolute(), shard, shape, steps, step, before)
                tokens = rows_in([labels[first : first + most]], len(names)) * own.seq_len
                cursors.update(dict(zip(names, tokens.tolist(), strict=True)))
                step += len(steps)


def judge_all(
    case: Case, stretches: Sequence[Stretch], held_out: Sequence[str], workers: Workers
) -> Verdict:
    """`held_out` names the source of each of the case's validation files."""
    joiner = _Joiner(Judge(case))
    arrived: dict[int, tuple[Verdict, dict[str, Edges]]] = {}
    due = [each.first_step for each in reversed(stretches)]
    with progress("Reading steps", sum(len(each.steps) for each in stretches)) as bar:

        def done(stretch: Stretch, result: tuple[Verdict, dict[str, Edges]]) -> None:
            arrived[stretch.first_step] = result
            while due and due[-1] in arrived:
                joiner.add(*arrived.pop(due.pop()))
            bar.advance(len(stretch.steps))

        workers.submit(stretches, done)
        for source, file in zip(held_out, case.validation, strict=True):
            for document in validation_documents(case, file):
                joiner.judge.add(source, -1, document)
        workers.wait()
    return joiner.finish()


def describe(fault: Fault, stretches: Sequence[Stretch]) -> str:
    if fault.position < 0:
        return f"A validation document of {fault.source} {fault.what}."
    place = "the last target"
    for stretch in stretches:
        if (cursor := stretch.cursors.get(fault.source)) is not None and cursor <= fault.position:
            found = stretch
    rows, seq_len = found.shape
    own = np.flatnonzero(found.labels() == list(found.cursors).index(fault.source))
    for at in own[(fault.position - found.cursors[fault.source]) // seq_len :][:1].tolist():
        place = f"step {found.first_step + at // rows:,}, row {at % rows}"
    if fault.what == SEAM:
        return f"The row of {fault.source} at {place} {SEAM}."
    return f"The document of {fault.source} that starts at {place} {fault.what}."


class _Joiner:
    """Takes the stretches in order, and judges the documents that cross from one to the next."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self._open: dict[str, tuple[int, list[NDArray[Any]]]] = {}

    def add(self, verdict: Verdict, edges: dict[str, Edges]) -> None:
        self.judge.verdict.merge(verdict)
        for source, each in edges.items():
            start, pieces = self._open.setdefault(source, (each.start, [each.head[:1]]))
            if pieces[-1][-1] != each.head[0]:
                self.judge.verdict.add(Fault(source, each.start, "rows", SEAM))
            if len(each.head) > 1:
                pieces.append(each.head[1:])
            if len(each.tail):
                self.judge.add(source, start, np.concatenate(pieces))
                self._open[source] = each.stop + 1 - len(each.tail), [each.tail]

    def finish(self) -> Verdict:
        for source, (start, pieces) in self._open.items():
            self.judge.add(source, start, np.concatenate(pieces))
        return self.judge.finish()
