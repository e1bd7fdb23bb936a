"""Give full coverage to the matches in a document that holds the item's whole question.

A question may be shorter than a rule's N, or lie far from the run that matched, so it is looked
for anew. That reads a document that has such matches once for each length of their questions.
"""

from typing import Annotated, NamedTuple

import numpy as np

from decontam._arrays import spread_out
from decontam._scan.bank import Bank, ItemStrings
from decontam._scan.vocabulary import Vocabulary, word_id
from decontam._words.hashes import Words, between, extended, run_hashes
from decontam._words.native import Array, Frozen, Int32s, Int64s, bisect, frozen, i64, kernel, u32

_WANTED = np.dtype([(name, np.int64) for name in ("document", "length", "place", "is_held")])


class Questions(NamedTuple):
    hashes: Array  # for each form
    shortest: Array  # for each item, the words of its shortest question


def build_questions(strings: ItemStrings) -> Questions:
    bank = strings.bank
    place, size = _place(bank, np.arange(len(bank.items)))
    hashes = run_hashes(strings.reading.words.hashes, place, size).astype(np.int64)
    return Questions(frozen(hashes), frozen(np.minimum.reduceat(size, bank.forms[:-1])))


def cover_whole_questions(
    matches: Array, questions: Questions, known: Vocabulary, bank: Bank, words: Words, masked: bool
) -> None:
    """`words` are not masked, even if the matches are those of a masked rule."""
    # An unmasked match is the longest shared run, so a longer question cannot be in the document.
    possible = masked or questions.shortest.take(matches["item"]) <= matches["length"]
    partial = np.flatnonzero(possible & (matches["coverage"] < 1))
    if not len(partial):
        return
    first = bank.forms[matches["item"][partial]]
    counts = bank.forms[matches["item"][partial] + 1] - first
    match, form = np.repeat(partial, counts), spread_out(first, counts)
    document, hashes = matches["document"][match], questions.hashes[form]
    place, size = _place(bank, form)
    order = np.lexsort((hashes, size, document))
    wanted = np.c_[document, size, place, 0 * size][order].view(_WANTED).ravel()
    _find(known, bank.ids, words, hashes[order], wanted)
    matches["coverage"][match[order[wanted["is_held"] * wanted["length"] > 0]]] = 1.0


def _place(bank: Bank, forms: Array) -> tuple[Array, Array]:
    """Where these forms' questions start in the bank, and their sizes."""
    start = bank.pieces[bank.questions[forms]]
    return start, bank.pieces[bank.questions[forms] + 1] - start


@kernel
def _find(
    known: Vocabulary,
    ids: Frozen[Int32s],
    words: Words,
    hashes: Int64s,
    wanted: Annotated[Array, _WANTED],
) -> None:
    """`wanted` is sorted by document, size and hash."""
    first = 0
    for last in range(1, len(wanted) + 1):
        document, size = wanted[first].document, wanted[first].length
        if last < len(wanted) and wanted[last].document == document and wanted[last].length == size:
            continue
        key, opening = u32(0), words.bounds[document]
        for word in range(opening, words.bounds[document + 1]):
            key, start = extended(key, words.hashes[word]), word + 1 - size
            if start > opening:
                key = between(words.hashes[start - 1], key, size)
            for row in range(bisect(hashes, first, last, i64(key)), last):
                if hashes[row] != key or start < opening:
                    break
                for at in range(0 if wanted[row].is_held else size):
                    if ids[wanted[row].place + at] != word_id(
                        known, words.text, words.ends, start + at
                    ):
                        break
                else:
                    wanted[row].is_held = True
        first = last
