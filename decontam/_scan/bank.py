"""All items as word ids.

Each form of an item is stored as consecutive pieces: its question, then each of its endings. So a
question is held once, however many choices follow it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from decontam._arrays import marked, packed, spread_out
from decontam._errors import DecontamError
from decontam._items import Item
from decontam._rules import CHARACTER_WEIGHT, SHORT_SOLUTION
from decontam._scan import limits, lookup
from decontam._scan.forms import Form, forms_of, listings
from decontam._scan.lookup import bucket
from decontam._words.fold import ZERO_END, Folding, padded
from decontam._words.native import (
    Array,
    Bits,
    Bytes,
    Frozen,
    Int32s,
    Int64s,
    UInt32s,
    frozen,
    i64,
    inlined,
    kernel,
    u64,
)
from decontam._words.numbers import number_ends, sign_code, signs_before
from decontam._words.split import (
    CHARACTER,
    NUMBER,
    ODD,
    Reading,
    Words,
    classify,
    last_bytes,
    read,
    word_start,
)

NUMBER_ID = 0  # of the word "0"
UNKNOWN = -1


class Vocabulary(NamedTuple):
    """The items' distinct words. Two have the same id only if they have the same bytes."""

    multiplier: Bits
    slots: Frozen[Int32s]  # ids, with open addressing
    text: Frozen[Bytes]
    ends: Frozen[UInt32s]  # of each id's word


class _Growing(NamedTuple):
    """A vocabulary's arrays, to write to."""

    slots: Int32s
    text: Bytes
    ends: UInt32s


class Bank(NamedTuple):
    vocabulary: Vocabulary
    numbers: Frozen[Bytes]  # for each id, whether its word is a number
    ids: Frozen[Int32s]
    signs: Frozen[Int32s]  # for each of them, as `signs_before` gives
    pieces: Frozen[Int64s]  # piece p is ids[pieces[p]:pieces[p + 1]]
    questions: Frozen[Int64s]  # each form's first piece, then the number of the forms' pieces
    forms: Frozen[Int64s]  # each item's first form, then the number of forms


@dataclass(frozen=True)
class ItemStrings:
    """What building the rules' tables needs to know. It is not kept in the index."""

    bank: Bank
    reading: Reading
    classes: Array  # of each word
    weights: Array  # of each piece. JSON's escapes do not make one longer
    # These six have a value for each string, which is a question with one of its endings.
    item: Array
    question: Array  # a piece
    ending: Array  # a piece
    right: Array  # whether the ending counts as the answer
    solved: Array  # whether the ending is a worked solution
    in_json: Array  # whether the string has JSON's escapes
    # For each listing of a short question's choices: its form and its piece.
    listed_form: Array
    listing: Array


def build_strings(
    evals: Mapping[str, Sequence[Item]], folding: Folding, short_below: int
) -> ItemStrings:
    """Questions of fewer words than `short_below` get listings of their choices."""
    forms = forms_of(chain(*evals.values()))
    try:
        listed = _listed(forms, folding, short_below)
        pieces = (piece for form in forms for piece in (form.question, *form.endings))
        reading = _read(chain(pieces, (text for _, text in listed)), folding)
    except UnicodeEncodeError as error:
        raise _surrogate_error(evals, error.object) from None
    words = reading.words
    vocabulary, ids = build_vocabulary(words.text, words.ends)
    classes = classify(words, reading.traits)
    numbers = np.zeros(len(vocabulary.ends), np.uint8)
    numbers[ids[classes == NUMBER]] = 1

    shapes = [(f.item, len(f.endings), f.original, f.has_choices) for f in forms]
    items, endings, originals, has_choices = np.array(shapes).T
    questions = np.r_[0, np.cumsum(endings + 1)]
    firsts = np.searchsorted(items, np.arange(items[-1] + 2))
    form = np.repeat(np.arange(len(forms)), endings)
    ending = spread_out(questions[:-1] + 1, endings)
    signs = _signs(reading, questions[form], ending)
    bank = Bank(vocabulary, *map(frozen, (numbers, ids, signs, words.bounds, questions, firsts)))

    right = [at + 1 + n for at, f in zip(questions.tolist(), forms, strict=False) for n in f.right]
    weights = weights_of(classes, words.bounds[: questions[-1] + 1])
    weights = np.minimum(weights, weights[spread_out(questions[originals], endings + 1)])
    return ItemStrings(
        bank,
        reading,
        classes,
        weights,
        item=items[form],
        question=questions[form],
        ending=ending,
        right=marked(np.array(right), questions[-1])[ending],
        solved=(has_choices[form] == 0) & (weights[ending] >= SHORT_SOLUTION),
        in_json=originals[form] != form,
        listed_form=np.array([place for place, _ in listed], np.int64),
        listing=questions[-1] + np.arange(len(listed)),
    )


def unchecked_items(strings: ItemStrings, matchable: Iterable[Array]) -> Array:
    """For each item, whether a copy of its question and its right answer would go unnoticed.

    `matchable` lists the questions that a rule finds alone, and the endings that it finds with
    their question. Where no answer is marked, any may be the right one, so all must be found.
    """
    question, pieces = strings.question, len(strings.bank.pieces)
    is_found = marked(np.concatenate([question[:0], *matchable]), pieces)
    answers = strings.right & (strings.weights[strings.ending] > 0)
    found = answers & is_found[strings.ending] & ~strings.solved
    is_found |= marked(question[found], pieces) & ~marked(question[answers & ~found], pieces)
    checked = strings.item[is_found[question] & ~strings.in_json]
    return ~marked(checked, len(strings.bank.forms) - 1)


def weights_of(classes: Array, bounds: Array) -> Array:
    """The length of each of these runs of words, as the rules' limits count it."""
    characters = np.diff(np.searchsorted(np.flatnonzero(classes == CHARACTER), bounds))
    return np.asarray(np.diff(bounds) - (1 - CHARACTER_WEIGHT) * characters)


def _read(texts: Iterable[str], folding: Folding) -> Reading:
    encoded = [text.encode() for text in texts]
    limits.check_index_size(sum(map(len, encoded)), limits.MAX_ITEM_BYTES, "bytes")
    reading = read(folding, padded(*packed(encoded)))
    limits.check_index_size(len(reading.words.ends), limits.MAX_ITEM_WORDS, "words")
    return reading


def _signs(reading: Reading, question: Array, ending: Array) -> Array:
    """Listings get none, since any sign may part two choices. An ending follows its question."""
    numbers, ends = number_ends(reading, np.arange(ending[-1] + 1))
    signs, (data, edges) = signs_before(reading, numbers, ends), reading.documents
    pieces = reading.words.bounds
    last, first = pieces[question + 1] - 1, pieces[ending]
    is_number = marked(numbers, len(signs) + 1)
    joins = is_number[last] & is_number[first]
    joins &= (last >= pieces[question]) & (first < pieces[ending + 1])
    tails = np.c_[ends[numbers.searchsorted(last[joins])], edges[question[joins] + 1]].tolist()
    heads = np.c_[edges[ending[joins]], ends[numbers.searchsorted(first[joins])]].tolist()
    signs[first[joins]] = [
        sign_code(bytes(data[slice(*tail)]) + bytes(data[slice(*head)]))
        for tail, head in zip(tails, heads, strict=True)
    ]
    return signs


def _listed(forms: Sequence[Form], folding: Folding, below: int) -> list[tuple[int, str]]:
    places = [place for place, form in enumerate(forms) if form.has_choices]
    sizes = np.diff(_read((forms[place].question for place in places), folding).words.bounds)
    short = (places[at] for at in np.flatnonzero(sizes < below))
    return [(place, text) for place in short for text in listings(forms[place].endings)]


def _surrogate_error(evals: Mapping[str, Sequence[Item]], piece: str) -> DecontamError:
    name, number = next(
        (name, number)
        for name, items in evals.items()
        for number, item in enumerate(items)
        if piece in (item.question, *item.endings)
    )
    return DecontamError(f"Item {number} of the eval set {name!r} has a lone surrogate. Remove it.")


def build_vocabulary(text: Array, ends: Array) -> tuple[Vocabulary, Array]:
    """The vocabulary of these words and of "0", and the id of each."""
    ends = np.concatenate([[np.uint32(ZERO_END)], ends])
    ids = _numbered(text, ends)[1]
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=np.int32(-1)))
    # The first table was sized for the case that all words differ. A second one, of the distinct
    # words alone, is small enough to stay in the processor's cache.
    return _numbered(text, ends[firsts])[0], ids[1:]


def _numbered(text: Array, ends: Array) -> tuple[Vocabulary, Array]:
    slots = np.full(2 * len(ends), UNKNOWN, np.int32)
    # Unlike `zeros_like`, `zeros` takes no memory for the part that stays unused.
    spare = (np.zeros(len(each), each.dtype) for each in (text, ends))
    writable = _Growing(slots, *spare)
    known = Vocabulary(lookup.MULTIPLIER, *map(frozen, writable))
    ids = np.empty(len(ends), np.int32)
    size = _number(known, writable, text, ends, ids)
    return known._replace(text=known.text[:size]), ids


@inlined
def word_hash(text: Array, end: int) -> Bits:
    """A hash of the whole word. Stored `phrase` ids are made from it, so it must not change."""
    total = u64(0)
    while True:
        piece = last_bytes(text, end)
        total = (total ^ piece) * ODD
        total ^= total >> u64(32)
        if not piece >> u64(56):
            return total
        end -= 8


@inlined
def _slot(known: Vocabulary, text: Array, end: int) -> int:
    """The slot that holds the word, or the free one where it belongs."""
    slot = bucket(word_hash(text, end) * known.multiplier, len(known.slots))
    while known.slots[slot] != UNKNOWN:
        ours, theirs = end, i64(known.ends[known.slots[slot]])
        while last_bytes(text, ours) == last_bytes(known.text, theirs):
            if not last_bytes(text, ours) >> u64(56):
                return slot
            ours, theirs = ours - 8, theirs - 8
        slot = slot + 1 if slot + 1 < len(known.slots) else 0
    return slot


@inlined
def word_id(known: Vocabulary, text: Array, ends: Array, word: int) -> int:
    return i64(known.slots[_slot(known, text, i64(ends[word]))])


@inlined
def same_words(
    known: Vocabulary, ids: Array, place: int, words: Words, start: int, size: int
) -> bool:
    """Whether the ids from `place` and the text from `start` agree for `size` words."""
    word = 0
    while word < size and ids[place + word] == word_id(known, words.text, words.ends, start + word):
        word += 1
    return word == size


@kernel
def _number(known: Vocabulary, writable: _Growing, text: Bytes, ends: UInt32s, ids: Int32s) -> int:
    """Give each word its id, adding new words to the vocabulary. Returns the size of its text.

    `known` and `writable` view the same memory. Lookups use the read-only view, as the scan does,
    so that Numba compiles them only once.
    """
    count, out = 0, 8
    for word in range(len(ids)):
        end = i64(ends[word])
        slot = _slot(known, text, end)
        if known.slots[slot] == UNKNOWN:
            for at in range(word_start(text, end) - 1, end):
                writable.text[out] = text[at]
                out += 1
            writable.slots[slot], writable.ends[count] = count, out
            count += 1
        ids[word] = known.slots[slot]
    return out
