"""Give full coverage to the matches in a document that holds the item's whole question.

A question may be shorter than a rule's N, or lie far from the run that matched, so it is looked
for anew. That reads a document that has such matches once for each length of their questions.
"""

from typing import NamedTuple

import numpy as np

from decontam._scan.bank import Bank, ItemStrings, same_words, spread_out
from decontam._words.native import Array, bisect, frozen, i64, inlined, kernel
from decontam._words.split import Words, run_hash, run_hashes

_DOCUMENT, _SIZE, _START = range(3)


class Questions(NamedTuple):
    hashes: Array  # for each form
    shortest: Array  # for each item, the words of its shortest question


def build_questions(strings: ItemStrings) -> Questions:
    bank = strings.bank
    start, size = _place(bank, np.arange(len(bank.questions) - 1))
    hashes = run_hashes(strings.words.sums, start, size).view(np.int64)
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
    _find(bank, words, np.c_[document, size, start][order], hashes[order], held)
    matches["coverage"][match[order[held & (size[order] > 0)]]] = 1.0


def _place(bank: Bank, forms: Array) -> tuple[Array, Array]:
    """Where these forms' questions start in the bank, and their sizes."""
    start = bank.pieces[bank.questions[forms]]
    return start, bank.pieces[bank.questions[forms] + 1] - start


@kernel
def _find(bank: Bank, words: Words, wanted: Array, hashes: Array, held: Array) -> None:
    """`wanted` is sorted by document, size and hash."""
    first = 0
    while first < len(wanted):
        last = first + 1
        while (
            last < len(wanted)
            and wanted[last, _DOCUMENT] == wanted[first, _DOCUMENT]
            and wanted[last, _SIZE] == wanted[first, _SIZE]
        ):
            last += 1
        _find_of_one_size(bank, words, wanted[first:last], hashes[first:last], held[first:last])
        first = last


@inlined
def _find_of_one_size(bank: Bank, words: Words, wanted: Array, hashes: Array, held: Array) -> None:
    document, size, missing = wanted[0, _DOCUMENT], wanted[0, _SIZE], len(wanted)
    for start in range(words.bounds[document], words.bounds[document + 1] - size + 1):
        key = i64(run_hash(words.sums, start, size))
        row = bisect(hashes, 0, len(hashes), key)
        while row < len(hashes) and hashes[row] == key:
            if not held[row] and same_words(bank, wanted[row, _START], words, start, size):
                held[row] = True
                missing -= 1
            row += 1
        if not missing:
            break
