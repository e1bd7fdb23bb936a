"""Lead from bytes of a folded text back to code points of the documents.

Folding keeps no offsets, since few documents have a hit. Those that do are walked once more, as
far as their last hit.
"""

import numpy as np

from decontam._words.bits import BLOCK, lowest_bit
from decontam._words.clusters import fold_cluster
from decontam._words.fold import HARD, Documents, Folded, Folding, unplain_bytes, width_of
from decontam._words.native import Array, kernel
from decontam._words.tables import ATTACHES
from decontam._words.utf8 import basic_point, decode


def locate(folding: Folding, documents: Documents, folded: Folded, places: Array) -> Array:
    """For each of the rising `places`, the start and end of the cluster that was folded to it."""
    spans = np.empty((len(places), 2), np.int64)
    spare = np.empty_like(folded.text)
    _locate(folding, documents, folded, places.astype(np.int64), spare, spans)
    return spans


@kernel
def _locate(
    folding: Folding,
    documents: Documents,
    folded: Folded,
    places: Array,
    spare: Array,
    spans: Array,
) -> None:
    tables, quick = folding
    data, bounds = documents
    done, points = 0, folded.points
    for document in range(len(bounds) - 1):
        start = at = bounds[document]
        end, out, offset = bounds[document + 1], folded.bounds[document], 0
        while done < len(places) and places[done] < folded.bounds[document + 1]:
            # The last plain byte is left, because a mark may follow it.
            plain = min(lowest_bit(unplain_bytes(tables.simple, data, at)) - 1, places[done] - out)
            if plain > 0:
                at, out, offset = at + plain, out + plain, offset + plain
                if plain == BLOCK - 1:
                    continue
            first = offset
            width = width_of(quick[basic_point(data, at)])
            following = decode(data, at)[1]
            if width == HARD or tables.traits[decode(data, following)[0]] & ATTACHES:
                following, out = fold_cluster(tables, data, start, at, end, points, spare, out)
            else:
                out += width
            while at < following:
                offset += data[at] & 0xC0 != 0x80
                at += 1
            while done < len(places) and places[done] < out:
                spans[done, 0], spans[done, 1] = first, offset
                done += 1
