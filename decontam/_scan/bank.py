"""All items as word ids. An item is a run of pieces: its question, then each of its endings.

A question is held once, however many choices follow it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from decontam._buffers import packed
from decontam._errors import DecontamError
from decontam._items import Item
from decontam._scan import limits
from decontam._scan.vocabulary import Vocabulary, build_vocabulary
from decontam._words.fold import Folding, fold, padded
from decontam._words.native import Array, frozen
from decontam._words.split import NUMBER, Words, classify, split


class Bank(NamedTuple):
    vocabulary: Vocabulary
    numbers: Array  # for each id, whether its word is a number
    ids: Array
    pieces: Array  # piece p is ids[pieces[p]:pieces[p + 1]]
    questions: Array  # each item's first piece, then the number of pieces


@dataclass(frozen=True)
class ItemStrings:
    """What building the rules' tables needs to know. It is not kept in the index."""

    bank: Bank
    words: Words
    classes: Array  # of each word
    # For each string: its item, the pieces that are its question and its ending, and whether that
    # ending is the right answer or no answer is marked.
    item: Array
    question: Array
    ending: Array
    right: Array


def build_strings(evals: Mapping[str, Sequence[Item]], folding: Folding) -> ItemStrings:
    items = [item for each in evals.values() for item in each]
    try:
        encoded = [piece.encode() for item in items for piece in (item.question, *item.endings)]
    except UnicodeEncodeError as error:
        raise _surrogate_error(evals, error.object) from None
    limits.check_index_size(sum(map(len, encoded)), limits.MAX_ITEM_BYTES, "bytes")
    words = split(fold(folding, padded(*packed(encoded))))
    limits.check_index_size(int(words.bounds[-1]), limits.MAX_ITEM_WORDS, "words")
    vocabulary, ids = build_vocabulary(words.text, words.ends)

    endings = np.array([len(item.endings) for item in items])
    answers = np.array([item.answer if isinstance(item.answer, int) else -1 for item in items])
    questions = np.r_[0, np.cumsum(endings + 1)]
    classes = classify(words, folding.tables.traits)
    numbers = np.zeros(len(vocabulary.ends), np.uint8)
    numbers[ids[classes == NUMBER]] = 1
    bank = Bank(vocabulary, *map(frozen, (numbers, ids, words.bounds, questions)))
    owner = np.repeat(np.arange(len(items)), endings)
    ending = spread_out(questions[:-1] + 1, endings)
    right = (answers[owner] < 0) | (answers[owner] == ending - questions[owner] - 1)
    return ItemStrings(bank, words, classes, owner, questions[owner], ending, right)


def spread_out(starts: Array, sizes: Array) -> Array:
    """`range(start, start + size)` for each pair, joined."""
    shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return np.asarray(shifts + np.arange(len(shifts)))


def _surrogate_error(evals: Mapping[str, Sequence[Item]], piece: str) -> DecontamError:
    name, number = next(
        (name, number)
        for name, items in evals.items()
        for number, item in enumerate(items)
        if piece in (item.question, *item.endings)
    )
    return DecontamError(f"Item {number} of the eval set {name!r} has a lone surrogate. Remove it.")
