"""Find the passages of some texts that are close to the items of eval sets.

The cost is that of embedding the passages which the first stage picks: a small share of ordinary
text, and nearly all of a text that is like the eval set. No eval set changes another's result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from decontam._similar.model import Model, Vectors, cosines
from decontam._similar.passages import Lexicon
from decontam._similar.sentences import split_sentences

# `score` is the cosine in thousandths; `eval` counts the eval sets as they were given.
PAIR = np.dtype([(name, np.int32) for name in ("text", "start", "end", "eval", "item", "score")])

_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Probes:
    """One eval set, ready to compare with."""

    lexicon: Lexicon
    vectors: Vectors


def compare(
    texts: Sequence[str],
    evals: Sequence[Probes],
    model: Model,
    least: int,
    limits: Sequence[int] | None = None,
) -> tuple[NDArray[np.void], int]:
    """The pairs that score `least` or more, and how many passages were embedded.

    With `limits`, a passage must start before its text's limit, and may end after it.
    """
    sentences = split_sentences(texts)
    picked = [probes.lexicon.passages(sentences) for probes in evals]
    if limits is not None:
        picked = [[span for span in each if span[1] < limits[span[0]]] for each in picked]
    places = {span: n for n, span in enumerate(sorted({span for each in picked for span in each}))}
    pairs = [np.empty(0, PAIR)]
    if not places:
        return pairs[0], 0
    vectors = model.embed([texts[text][start:end] for text, start, end in places])
    for number, (probes, spans) in enumerate(zip(evals, picked, strict=True)):
        for at in range(0, len(spans), _ROWS_AT_ONCE):
            some = spans[at : at + _ROWS_AT_ONCE]
            scores = cosines(vectors[[places[span] for span in some]], probes.vectors)
            rows, items = np.nonzero(scores >= least)
            found = np.empty(len(rows), PAIR)
            found["text"], found["start"], found["end"] = np.array(some)[rows].T
            found["eval"], found["item"], found["score"] = number, items, scores[rows, items]
            pairs.append(found)
    return np.concatenate(pairs), len(places)
