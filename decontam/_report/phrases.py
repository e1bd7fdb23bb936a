"""The matched runs that occur most often, so that boilerplate shows itself. Sorts the hits."""

import numpy as np

from decontam._report.hits import Hits, Ints, changes, distinct
from decontam._report.records import Phrase


def top_phrases(hits: Hits, chosen: Ints, most: int) -> tuple[Phrase, ...]:
    """Among the hits `chosen`, in rising order: most documents first, then most items."""
    if not len(chosen):
        return ()
    chosen = chosen[np.argsort(hits.phrase[chosen], kind="stable")]
    opens = changes(hits.phrase[chosen])
    group, edges = np.cumsum(opens) - 1, np.append(np.flatnonzero(opens), len(chosen))
    documents = _distinct_in(group, hits.document[chosen])
    items = _distinct_in(group, hits.item[chosen] * len(hits.evals) + hits.eval[chosen])
    example = chosen[opens]
    return tuple(
        Phrase(
            id=f"{hits.phrase[example[at]]:016x}",
            words=int(hits.length[example[at]]),
            documents=int(documents[at]),
            items=int(items[at]),
            evals=tuple(
                hits.evals[each] for each in distinct(hits.eval[chosen[edges[at] : edges[at + 1]]])
            ),
            example=hits.place(example[at]),
        )
        for at in np.lexsort((example, -items, -documents))[:most]
    )


def _distinct_in(group: Ints, values: Ints) -> Ints:
    span = int(values.max()) + 1
    return np.bincount(distinct(group * span + values) // span)
