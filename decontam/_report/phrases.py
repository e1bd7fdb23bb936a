"""The matched runs that occur most often, so that boilerplate shows itself. Sorts the hits."""

import numpy as np

from decontam._buffers import Ints
from decontam._report.hits import Hits, changes, distinct
from decontam._report.records import Phrase

# Of a text that recurs, the runs that match one item or another differ by a word or two. This
# many candidates are tried for each place, so that such variants do not fill the list.
_TRIES = 20


def top_phrases(hits: Hits, chosen: Ints, most: int) -> tuple[Phrase, ...]:
    """Among the hits `chosen`, in rising order: most documents first, then most items."""
    if not len(chosen):
        return ()
    chosen = chosen[np.argsort(hits.phrase[chosen], kind="stable")]
    opens = changes(hits.phrase[chosen])
    group, edges = np.cumsum(opens) - 1, np.append(np.flatnonzero(opens), len(chosen))
    documents = _distinct_in(group, hits.document[chosen])
    items = _distinct_in(group, hits.item[chosen] * len(hits.evals) + hits.eval[chosen])
    phrases, named = list[Phrase](), np.zeros(len(hits), np.bool_)
    for at in np.lexsort((chosen[opens], -items, -documents))[: most * _TRIES]:
        own = chosen[edges[at] : edges[at + 1]]
        if len(phrases) < most and named[hits.stretch[own]].mean() <= 0.5:
            named[hits.stretch[own]] = True
            phrases.append(_phrase(hits, own, int(documents[at]), int(items[at])))
    return tuple(phrases)


def _phrase(hits: Hits, own: Ints, documents: int, items: int) -> Phrase:
    return Phrase(
        id=f"{hits.phrase[own[0]]:016x}",
        words=int(hits.length[own[0]]),
        documents=documents,
        items=items,
        evals=tuple(hits.evals[each] for each in distinct(hits.eval[own])),
        example=hits.place(own[0]),
    )


def _distinct_in(group: Ints, values: Ints) -> Ints:
    span = int(values.max()) + 1
    return np.bincount(distinct(group * span + values) // span)
