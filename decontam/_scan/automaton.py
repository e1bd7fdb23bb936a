"""A suffix automaton (Blumer et al., 1985) of the parts of one document that may match an item.

Walking an item through it gives, at each word, the longest run that the document also holds and
where it first does. Building and walking are linear, however often either side repeats itself.
"""

from typing import NamedTuple

import numpy as np

from decontam._scan.lookup import bucket
from decontam._words.native import (
    Array,
    Bits,
    Int32s,
    Int64s,
    Matrix,
    i64,
    inlined,
    u64,
)

ROOT, NONE = 0, -1
# A state stands for the runs of words that end at the same places in the document. LENGTH is that
# of its longest run. LINK is the state of the longest suffix that also ends somewhere else. END is
# where in the batch the runs first end.
LENGTH, LINK, END = range(3)
_STATE, _ID, _TARGET, _NEXT = range(4)
_STATES, _EDGES, _SLOTS = range(3)


class Automaton(NamedTuple):
    multiplier: Bits
    states: Matrix[Int32s]
    # Most states have only one edge, so state s keeps its first in row s, where it is found without
    # hashing. Any further edges are in the rows after those.
    edges: Matrix[Int32s]
    slots: Int32s  # a hash table of the further edges, with open addressing
    used: Int64s


def new_automaton(words: int, multiplier: Bits) -> Automaton:
    """Room for this many words. Only the pages that a document fills are ever touched."""
    states = np.empty((2 * words + 1, 3), np.int32)
    edges = np.empty((3 * words + 1, 4), np.int32)
    return Automaton(
        multiplier, states, edges, np.empty(2 * words, np.int32), np.zeros(3, np.int64)
    )


@inlined
def clear(automaton: Automaton, words: int) -> None:
    used = automaton.used
    used[_STATES], used[_EDGES], used[_SLOTS] = 0, len(automaton.states), 2 * words
    for slot in range(2 * words):
        automaton.slots[slot] = NONE
    automaton.states[_new_state(automaton), LENGTH] = 0
    automaton.states[ROOT, LINK], automaton.states[ROOT, END] = NONE, 0


@inlined
def _new_state(automaton: Automaton) -> int:
    state = automaton.used[_STATES]
    automaton.used[_STATES] += 1
    automaton.edges[state, _TARGET] = automaton.edges[state, _NEXT] = NONE
    return i64(state)


@inlined
def _slot(automaton: Automaton, state: int, word: int) -> int:
    slots, edges, size = automaton.slots, automaton.edges, automaton.used[_SLOTS]
    slot = bucket(u64(state * 0x1F3D5B79 + word) * automaton.multiplier, size)
    while slots[slot] != NONE and (
        edges[slots[slot], _ID] != word or edges[slots[slot], _STATE] != state
    ):
        slot = slot + 1 if slot + 1 < size else 0
    return slot


@inlined
def _edge(automaton: Automaton, state: int, word: int) -> int:
    edges = automaton.edges
    if edges[state, _TARGET] != NONE and edges[state, _ID] == word:
        return state
    if edges[state, _NEXT] == NONE:
        return NONE
    return i64(automaton.slots[_slot(automaton, state, word)])


@inlined
def _add_edge(automaton: Automaton, state: int, word: int, target: int) -> None:
    edges, edge = automaton.edges, state
    if edges[state, _TARGET] != NONE:
        edge = automaton.slots[_slot(automaton, state, word)] = automaton.used[_EDGES]
        automaton.used[_EDGES] += 1
        edges[edge, _NEXT], edges[state, _NEXT] = edges[state, _NEXT], edge
    edges[edge, _STATE], edges[edge, _ID], edges[edge, _TARGET] = state, word, target


@inlined
def extend(automaton: Automaton, last: int, word: int, end: int) -> int:
    """Append a word to the text whose state is `last`, and return the state of the new text."""
    states, edges = automaton.states, automaton.edges
    new = _new_state(automaton)
    states[new, LENGTH], states[new, LINK], states[new, END] = states[last, LENGTH] + 1, ROOT, end
    edge = _edge(automaton, last, word)
    while edge == NONE:
        _add_edge(automaton, last, word, new)
        if last == ROOT:
            return new
        last = states[last, LINK]
        edge = _edge(automaton, last, word)
    old = states[new, LINK] = i64(edges[edge, _TARGET])
    if states[old, LENGTH] == states[last, LENGTH] + 1:
        return new

    clone = _new_state(automaton)
    states[clone, LENGTH] = states[last, LENGTH] + 1
    states[clone, LINK], states[clone, END] = states[old, LINK], states[old, END]
    states[old, LINK] = states[new, LINK] = clone
    copied = old
    while copied != NONE:
        _add_edge(automaton, clone, i64(edges[copied, _ID]), i64(edges[copied, _TARGET]))
        copied = edges[copied, _NEXT]
    while edges[edge, _TARGET] == old:
        edges[edge, _TARGET] = clone
        if last == ROOT:
            break
        last = states[last, LINK]
        edge = _edge(automaton, last, word)
    return new


@inlined
def follow(automaton: Automaton, state: int, length: int, word: int) -> tuple[int, int]:
    """Add `word` to a matched run. Gives the state and length of the longest match that ends so."""
    edge = _edge(automaton, state, word)
    while edge == NONE:
        if state == ROOT:
            return state, 0
        state = automaton.states[state, LINK]
        length, edge = automaton.states[state, LENGTH], _edge(automaton, state, word)
    return i64(automaton.edges[edge, _TARGET]), length + 1


@inlined
def shortened(states: Array, state: int, length: int) -> int:
    """The state of a matched run's last `length` words."""
    while states[states[state, LINK], LENGTH] >= length:
        state = states[state, LINK]
    return state
