"""Give full coverage to the matches in a document that holds the item's whole question.

A question may be shorter than a rule's N, or lie far from the run that matched, so it is looked
for anew. That reads a document that has such matches once for each length of their questions.
"""

from typing import NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._scan.bank import Bank, ItemStrings, Vocabulary, same_words
from decontam._words.native import (
    Array,
    Flags,
    Frozen,
    Int32s,
    Int64s,
    Matrix,
    bisect,
    frozen,
    i64,
    kernel,
)
from decontam._words.split import Words, run_hash, run_hashes

_DOCUMENT, _SIZE, _START = range(3)


class Questions(NamedTuple):
    hashes: Array  # for each form
    shortest: Array  # for each item, the words of its shortest question


def build_questions(strings: ItemStrings) -> Questions:
    bank = strings.bank
    start, size = _place(bank, np.arange(len(bank.questions) - 1))
    hashes = run_hashes(strings.reading.words.sums, start, size).view(np.int64)
    return Questions(frozen(hashes), frozen(np.minimum.reduceat(size, bank.forms[:-1])))


def cover_whole_questions(
    matches: Array, questions: Questions, bank: Bank, words: Words, masked: bool
) -> None:
    """`words` are not masked, even if the matches are those of a masked rule."""
    # An unmasked match is the longest shared run, so a longer question cannot be in the document.
    possible = masked or questions.shortest[matches["item"]] <= matches["length"]
    partial = np.flatnonzero(possible & (matches["coverage"] < 1))
    if not len(partial):
        return
    first = bank.forms[matches["item"][partial]]
    counts = bank.forms[matches["item"][partial] + 1] - first
    match, form = np.repeat(partial, counts), spread_out(first, counts)
    document, hashes = matches["document"][match], questions.hashes[form]
    start, size = _place(bank, form)
    order = np.lexsort((hashes, size, document))
    held = np.zeros(len(order), np.bool_)
    _find(
        bank.vocabulary, bank.ids, words, np.c_[document, size, start][order], hashes[order], held
    )
    matches["coverage"][match[order[held & (size[order] > 0)]]] = 1.0


def _place(bank: Bank, forms: Array) -> tuple[Array, Array]:
    """Where these forms' questions start in the bank, and their sizes."""
    start = bank.pieces[bank.questions[forms]]
    return start, bank.pieces[bank.questions[forms] + 1] - start


@kernel
def _find(
    known: Vocabulary,
    ids: Frozen[Int32s],
    words: Words,
    wanted: Matrix[Int64s],
    hashes: Int64s,
    held: Flags,
) -> None:
    """`wanted` is sorted by document, size and hash."""
    first = last = 0
    while first < len(wanted):
        document, size = wanted[first, _DOCUMENT], wanted[first, _SIZE]
        while (
            last < len(wanted)
            and wanted[last, _DOCUMENT] == document
            and wanted[last, _SIZE] == size
        ):
            last += 1
        for start in range(words.bounds[document], words.bounds[document + 1] - size + 1):
            key = i64(run_hash(words.sums, start, size))
            row = bisect(hashes, first, last, key)
            while row < last and hashes[row] == key:
                if not held[row]:
                    held[row] = same_words(known, ids, wanted[row, _START], words, start, size)
                row += 1
        first = last
