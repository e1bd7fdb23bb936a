"""A suffix automaton (Blumer et al., 1985) of the parts of one document that may match an item.

Walking an item through it gives, at each word, the longest run that the document also holds and
where it first does. Building and walking are linear, however often either side repeats itself.
"""

from typing import Annotated, NamedTuple

import numpy as np

from decontam._scan.lookup import bucket
from decontam._words.native import Array, Int32s, Int64s, i64, inlined

ROOT, NONE = 0, -1
# A state stands for the runs of words that end at the same places in the document. `length` is that
# of its longest run. `link` is the state of the longest suffix that also ends somewhere else. `end`
# is where in the batch the runs first end.
_STATE = np.dtype([(name, np.int32) for name in ("length", "link", "end")])
_EDGE = np.dtype([(name, np.int32) for name in ("state", "word", "target", "next")])
_STATES, _EDGES, _SLOTS = range(3)


class Automaton(NamedTuple):
    multiplier: int
    states: Annotated[Array, _STATE]
    # Most states have only one edge, so state s keeps its first in row s, where it is found without
    # hashing. Any further edges are in the rows after those.
    edges: Annotated[Array, _EDGE]
    slots: Int32s  # a hash table of the further edges, with open addressing
    used: Int64s


def new_automaton(words: int, multiplier: int) -> Automaton:
    """Room for this many words. Only the pages that a document fills are ever touched."""
    states, edges = np.empty(2 * words + 1, _STATE), np.empty(3 * words + 1, _EDGE)
    slots, used = np.empty(2 * words, np.int32), np.zeros(3, np.int64)
    return Automaton(multiplier, states, edges, slots, used)


@inlined
def clear(automaton: Automaton, words: int) -> None:
    used = automaton.used
    used[_STATES], used[_EDGES], used[_SLOTS] = 0, len(automaton.states), 2 * words
    for slot in range(2 * words):
        automaton.slots[slot] = NONE
    _new_state(automaton, 0, NONE, 0)


@inlined
def _new_state(automaton: Automaton, length: int, link: int, end: int) -> int:
    number = automaton.used[_STATES]
    automaton.used[_STATES] = number + 1
    state, edge = automaton.states[number], automaton.edges[number]
    state.length, state.link, state.end = length, link, end
    edge.target = edge.next = NONE
    return i64(number)


@inlined
def _slot(automaton: Automaton, state: int, word: int) -> int:
    size = automaton.used[_SLOTS]
    slot = bucket((state * 0x1F3D5B79 + word) * automaton.multiplier, size)
    while True:
        edge = automaton.slots[slot]
        if edge == NONE:
            return slot
        if automaton.edges[edge].word == word and automaton.edges[edge].state == state:
            return slot
        slot = slot + 1 if slot + 1 < size else 0


@inlined
def _edge(automaton: Automaton, state: int, word: int) -> int:
    own = automaton.edges[state]
    if own.target != NONE and own.word == word:
        return state
    return NONE if own.next == NONE else i64(automaton.slots[_slot(automaton, state, word)])


@inlined
def _add_edge(automaton: Automaton, state: int, word: int, target: int) -> None:
    own = edge = automaton.edges[state]
    if own.target != NONE:
        number = automaton.slots[_slot(automaton, state, word)] = automaton.used[_EDGES]
        automaton.used[_EDGES] = number + 1
        edge = automaton.edges[number]
        edge.next, own.next = own.next, number
    edge.state, edge.word, edge.target = state, word, target


@inlined
def extend(automaton: Automaton, last: int, word: int, end: int) -> int:
    """Append a word to the text whose state is `last`, and return the state of the new text."""
    states, edges = automaton.states, automaton.edges
    new = _new_state(automaton, states[last].length + 1, ROOT, end)
    while True:
        edge = _edge(automaton, last, word)
        if edge != NONE:
            break
        _add_edge(automaton, last, word, new)
        if last == ROOT:
            return new
        last = i64(states[last].link)
    old = states[new].link = i64(edges[edge].target)
    length = states[last].length + 1
    if states[old].length == length:
        return new

    clone = _new_state(automaton, length, i64(states[old].link), i64(states[old].end))
    states[old].link = states[new].link = clone
    copied = old
    while copied != NONE:
        _add_edge(automaton, clone, i64(edges[copied].word), i64(edges[copied].target))
        copied = edges[copied].next
    while edges[edge].target == old:
        edges[edge].target = clone
        if last == ROOT:
            break
        last = i64(states[last].link)
        edge = _edge(automaton, last, word)
    return new


@inlined
def follow(automaton: Automaton, state: int, length: int, word: int) -> tuple[int, int]:
    """Add `word` to a matched run. Gives the state and length of the longest match that ends so."""
    while True:
        edge = _edge(automaton, state, word)
        if edge != NONE:
            return i64(automaton.edges[edge].target), length + 1
        if state == ROOT:
            return state, 0
        state = i64(automaton.states[state].link)
        length = automaton.states[state].length


@inlined
def shortened(states: Array, state: int, length: int) -> int:
    """The state of a matched run's last `length` words."""
    while states[states[state].link].length >= length:
        state = states[state].link
    return state
