"""All items as word ids.

Each form of an item is stored as consecutive pieces: its question, then each of its endings. So a
question is held once, however many choices follow it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from decontam._arrays import marked, spread_out
from decontam._items import Item
from decontam._rules import CHARACTER_WEIGHT, SHORT_SOLUTION
from decontam._scan import limits
from decontam._scan.forms import ANY, forms_of
from decontam._scan.vocabulary import Vocabulary, build_vocabulary
from decontam._words.fold import Folding, padded
from decontam._words.hashes import CHARACTER, NUMBER, Reading, classify, read
from decontam._words.native import Array, Bytes, Frozen, Int32s, Int64s, frozen
from decontam._words.signs import sign_code, signs_between, written_ends

BARE, NUMBERED, LETTERED = range(3)  # the ways to list choices


class Bank(NamedTuple):
    numbers: Frozen[Bytes]  # for each id, and last for UNKNOWN, whether its word is a number
    ids: Frozen[Int32s]
    signs: Frozen[Int64s]  # `place << 32 | sign_code` for each number after a number, sorted
    pieces: Frozen[Int64s]  # piece p is ids[pieces[p]:pieces[p + 1]]
    questions: Frozen[Int64s]  # each form's first piece, then the number of pieces
    items: Frozen[Int64s]  # of each form
    forms: Frozen[Int64s]  # each item's first form, then the number of forms


@dataclass(frozen=True)
class ItemStrings:
    """What building the rules' tables needs to know. It is not kept in the index."""

    vocabulary: Vocabulary
    bank: Bank
    texts: list[str]  # of the bank's pieces, and then of the labels
    labels: Array  # for each way to list choices and each choice, a piece
    reading: Reading  # of those texts
    # These two have a value for each word of the reading.
    ids: Array
    classes: Array
    weights: Array  # of each piece of the bank. JSON's escapes do not make one longer
    # These seven have a value for each string, which is a question with one of its endings.
    item: Array
    question: Array  # a piece
    ending: Array  # a piece
    endings: Array  # how many the question has
    right: Array  # whether the ending counts as the answer
    solved: Array  # whether the ending is a worked solution
    in_json: Array  # whether the string has JSON's escapes


def build_strings(evals: Mapping[str, Sequence[Item]], folding: Folding) -> ItemStrings:
    texts, rows = forms_of(evals)
    items, endings, answers, originals = np.array(rows).T
    questions = np.r_[0, np.cumsum(endings + 1)]
    form = np.repeat(np.arange(len(rows)), endings)
    question, ending = questions[form], spread_out(questions[:-1] + 1, endings)
    choices = range(endings.max())
    labels = len(texts) + np.arange(3 * len(choices)).reshape(3, -1)
    for names in ("", range(1, len(choices) + 1), ascii_uppercase):
        texts += [str(names[n]) if 0 < n < len(names) else "" for n in choices]

    reading = _read(texts, folding)
    words, pieces = reading.words, reading.words.bounds[: questions[-1] + 1]
    vocabulary, ids = build_vocabulary(words.text, words.ends)
    classes = classify(words, reading.traits)
    numbers = np.flatnonzero(classes == NUMBER)
    signs = _signs(reading, numbers, question, ending)
    is_number = marked(ids[numbers], len(vocabulary.ends) + 1).view(np.uint8)
    forms = items.searchsorted(np.arange(items[-1] + 2))
    bank = Bank(
        *map(frozen, (is_number, ids[: pieces[-1]], signs, pieces, questions, items, forms))
    )

    weights = weights_of(classes, pieces)
    weights = np.minimum(weights, weights[spread_out(questions[originals], endings + 1)])
    return ItemStrings(
        vocabulary,
        bank,
        texts,
        labels,
        reading,
        ids,
        classes,
        weights,
        item=items[form],
        question=question,
        ending=ending,
        endings=endings[form],
        right=(answers[form] == ANY) | (answers[form] == ending - question - 1),
        solved=(endings[form] == 1) & (weights[ending] >= SHORT_SOLUTION),
        in_json=originals[form] != form,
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


def _read(texts: list[str], folding: Folding) -> Reading:
    _, offsets, data = pa.array(texts, pa.large_string()).buffers()
    bounds = np.frombuffer(offsets, np.int64, len(texts) + 1)
    limits.check_index_size(int(bounds[-1]), limits.MAX_ITEM_BYTES, "bytes")
    reading = read(folding, padded(np.frombuffer(data or b"", np.uint8), bounds))
    limits.check_index_size(len(reading.words.ends), limits.MAX_ITEM_WORDS, "words")
    return reading


def _signs(reading: Reading, numbers: Array, question: Array, ending: Array) -> Array:
    """`Bank.signs`. An ending's first word follows its question's last."""
    ends, pieces = written_ends(reading, numbers), reading.words.bounds
    (after, codes), (data, edges) = signs_between(reading, numbers, ends), reading.documents
    is_inner = ~marked(pieces, pieces[-1] + 1)[after]
    last, first = pieces[question + 1] - 1, pieces[ending]
    is_number = marked(numbers, pieces[-1] + 1)
    joins = is_number[last] & is_number[first]
    joins &= (last >= pieces[question]) & (first < pieces[ending + 1])
    tails = np.c_[ends[numbers.searchsorted(last[joins])], edges[question[joins] + 1]].tolist()
    heads = np.c_[edges[ending[joins]], ends[numbers.searchsorted(first[joins])]].tolist()
    between = [
        sign_code(bytes(data[slice(*tail)]) + bytes(data[slice(*head)]))
        for tail, head in zip(tails, heads, strict=True)
    ]
    joining = first[joins] << 32 | np.array(between, np.int64)
    return np.sort(np.r_[(after << 32 | codes)[is_inner], joining, pieces[-1] << 32])
