"""Fold one cluster: a character and those that attach to it. Linear, however many marks it has.

NFKC never reaches across clusters, so folding each in turn equals folding the whole text. Most
clusters are one character, which `fold` takes from a table that was filled from here.
"""

from decontam._words.native import Array, bisect, i64, inlined
from decontam._words.tables import (
    ALONE,
    ATTACHES,
    CAPITAL_SIGMA,
    CASE_IGNORABLE,
    CASED,
    CLASS_SHIFT,
    FINAL_SIGMA,
    JOINS,
    KIND,
    PARTS,
    POINT_BITS,
    ROW_SHIFT,
    SECOND,
    VANISHES,
    Tables,
)
from decontam._words.utf8 import decode, encode, step_back

NO_ROOM = -1
_MOST_POINTS = 18  # the most code points that one character decomposes to
_MOST_BYTES = 32  # the most bytes that writing one normalised character touches
_PAST_CLASSES = 256


@inlined
def fold_cluster(
    tables: Tables, data: Array, start: int, at: int, end: int, points: Array, text: Array, out: int
) -> tuple[int, int]:
    """Fold the cluster at `at` of the document `data[start:end]` into `text[out:]`.

    Returns where it ends in `data` and in `text`. The latter is NO_ROOM if `text` or the scratch
    array `points` is too small.
    """
    first, count = at, 0
    while at < end:
        point, following = decode(data, at)
        if count and not tables.traits[point] & ATTACHES:
            break
        if 2 * (count + _MOST_POINTS) > len(points):
            return at, NO_ROOM
        row = 2 * (i64(tables.traits[point]) >> ROW_SHIFT)
        points[count] = point
        count += row == 0
        for each in range(tables.rows[row], tables.rows[row + 1]):
            points[count] = tables.points[each]
            count += 1
        at = following
    if count > 1:
        _reorder(tables.traits, points, count)
        count = _compose(tables.traits, tables.compositions, points, count)
    sigma = tables.simple and points[0] == CAPITAL_SIGMA
    if sigma and _ends_word(tables.traits, data, start, first, at, end):
        points[0] = FINAL_SIGMA
    for place in range(count):
        if out + _MOST_BYTES > len(text):
            return at, NO_ROOM
        row = 2 * (i64(tables.traits[points[place]]) >> ROW_SHIFT)
        if row == 0:
            out = _write(tables.traits, points[place], text, out)
        for each in range(tables.rows[row + 1], tables.rows[row + 2]):
            out = _write(tables.traits, tables.points[each], text, out)
    return at, out


@inlined
def _write(traits: Array, point: int, text: Array, out: int) -> int:
    kind = traits[point] & KIND
    if kind == VANISHES:
        return out
    if kind != JOINS:
        text[out] = 0
        out += 1
    if kind != PARTS:
        out = encode(point, text, out)
        text[out] = 0
    return i64(out + (kind == ALONE))


@inlined
def _class(traits: Array, point: int) -> int:
    return i64(traits[point]) >> CLASS_SHIFT & 0xFF


@inlined
def _reorder(traits: Array, points: Array, count: int) -> None:
    """Sort each run of marks by class, stably, with one pass for each class that it holds."""
    first = 0
    while first < count:
        last = first
        while last < count and _class(traits, points[last]):
            points[count + last] = points[last]
            last += 1
        out, current = first, 0
        while out < last:
            following = _PAST_CLASSES
            for place in range(count + first, count + last):
                found = _class(traits, points[place])
                if found == current:
                    points[out] = points[place]
                    out += 1
                elif current < found < following:
                    following = found
            current = following
        first = last + 1


@inlined
def _compose(traits: Array, compositions: Array, points: Array, count: int) -> int:
    """Canonical composition, in place. Returns how many code points are left."""
    kept, starter, last_class = 0, -1, 0
    for place in range(count):
        point = points[place]
        own_class = _class(traits, point)
        if traits[point] & SECOND and starter >= 0 and last_class < own_class:
            pair = (i64(points[starter]) << POINT_BITS | point) << POINT_BITS
            composed = compositions[bisect(compositions, 0, len(compositions) - 1, pair)] ^ pair
            if composed >> POINT_BITS == 0:
                points[starter] = composed
                continue
        if own_class == 0:
            starter = kept
        last_class = own_class if own_class else -1
        points[kept] = point
        kept += 1
    return kept


@inlined
def _ends_word(traits: Array, data: Array, start: int, before: int, after: int, end: int) -> bool:
    """Whether a cased letter precedes `data[before:after]` and none follows."""
    earlier = later = CASE_IGNORABLE
    while before > start and earlier & CASE_IGNORABLE:
        before = step_back(data, before)
        earlier = traits[decode(data, before)[0]]
    while after < end and later & CASE_IGNORABLE:
        point, after = decode(data, after)
        later = traits[point]
    return earlier & CASED != 0 and later & CASED == 0
