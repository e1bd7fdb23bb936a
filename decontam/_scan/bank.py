"""All items as word ids.

Each form of an item is stored as consecutive pieces: its question, then each of its endings. So a
question is held once, however many choices follow it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from decontam._arrays import packed
from decontam._errors import DecontamError
from decontam._items import Item
from decontam._scan import limits, lookup
from decontam._scan.forms import Form, forms_of, listings
from decontam._scan.lookup import bucket
from decontam._words.fold import ZERO_END, Folding, fold, padded
from decontam._words.native import Array, Bits, frozen, i64, inlined, kernel, u64
from decontam._words.split import (
    NUMBER,
    ODD,
    Words,
    classify,
    last_bytes,
    split,
    word_start,
)

NUMBER_ID = 0  # of the word "0"
UNKNOWN = -1


class Vocabulary(NamedTuple):
    """The items' distinct words. Two have the same id only if they have the same bytes."""

    multiplier: Bits
    slots: Array  # ids, with open addressing
    text: Array
    ends: Array  # of each id's word


class Bank(NamedTuple):
    vocabulary: Vocabulary
    numbers: Array  # for each id, whether its word is a number
    ids: Array
    pieces: Array  # piece p is ids[pieces[p]:pieces[p + 1]]
    questions: Array  # each form's first piece, then the number of the forms' pieces
    forms: Array  # each item's first form, then the number of forms


@dataclass(frozen=True)
class ItemStrings:
    """What building the rules' tables needs to know. It is not kept in the index."""

    bank: Bank
    words: Words
    classes: Array  # of each word
    original: Array  # for each piece, the same piece without JSON's escapes
    # These five have a value for each string, which is a question with one of its endings.
    item: Array
    question: Array  # a piece
    ending: Array  # a piece
    right: Array  # whether the ending counts as the answer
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
        words = _split(chain(pieces, (text for _, text in listed)), folding)
    except UnicodeEncodeError as error:
        raise _surrogate_error(evals, error.object) from None
    vocabulary, ids = build_vocabulary(words.text, words.ends)
    classes = classify(words, folding.tables.traits)
    numbers = np.zeros(len(vocabulary.ends), np.uint8)
    numbers[ids[classes == NUMBER]] = 1

    items, endings, originals = np.array([(f.item, len(f.endings), f.original) for f in forms]).T
    questions = np.r_[0, np.cumsum(endings + 1)]
    firsts = np.searchsorted(items, np.arange(items[-1] + 2))
    bank = Bank(vocabulary, *map(frozen, (numbers, ids, words.bounds, questions, firsts)))

    form = np.repeat(np.arange(len(forms)), endings)
    ending = spread_out(questions[:-1] + 1, endings)
    right = np.zeros(questions[-1], np.bool_)
    right[
        [at + 1 + n for at, f in zip(questions.tolist(), forms, strict=False) for n in f.right]
    ] = True
    return ItemStrings(
        bank,
        words,
        classes,
        original=spread_out(questions[originals], endings + 1),
        item=items[form],
        question=questions[form],
        ending=ending,
        right=right[ending],
        in_json=originals[form] != form,
        listed_form=np.array([place for place, _ in listed], np.int64),
        listing=questions[-1] + np.arange(len(listed)),
    )


def _split(texts: Iterable[str], folding: Folding) -> Words:
    encoded = [text.encode() for text in texts]
    limits.check_index_size(sum(map(len, encoded)), limits.MAX_ITEM_BYTES, "bytes")
    words = split(fold(folding, padded(*packed(encoded))))
    limits.check_index_size(int(words.bounds[-1]), limits.MAX_ITEM_WORDS, "words")
    return words


def _listed(forms: Sequence[Form], folding: Folding, below: int) -> list[tuple[int, str]]:
    places = [place for place, form in enumerate(forms) if form.has_choices]
    sizes = np.diff(_split((forms[place].question for place in places), folding).bounds)
    short = (places[at] for at in np.flatnonzero(sizes < below))
    return [(place, text) for place in short for text in listings(forms[place].endings)]


def spread_out(starts: Array, sizes: Array) -> Array:
    """`range(start, start + size)` for each pair, joined."""
    shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    shifts += np.arange(len(shifts))
    return shifts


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
    writable = Vocabulary(lookup.MULTIPLIER, slots, *spare)
    known = Vocabulary(lookup.MULTIPLIER, *map(frozen, writable[1:]))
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
def same_words(bank: Bank, place: int, words: Words, start: int, size: int) -> bool:
    """Whether the bank from `place` and the text from `start` agree for `size` words."""
    word = 0
    while word < size and bank.ids[place + word] == word_id(
        bank.vocabulary, words.text, words.ends, start + word
    ):
        word += 1
    return word == size


@kernel
def _number(known: Vocabulary, writable: Vocabulary, text: Array, ends: Array, ids: Array) -> int:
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
