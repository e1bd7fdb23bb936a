"""Inputs on which a quadratic step would not end, and the limits. Nothing here reads a clock."""

import random

import pytest

from decontam import DecontamError, Index, Item, Rules
from decontam._scan import limits
from decontam._scan.index import index_arrays

EVERY_KIND = Rules(["13-gram", "short"], ["10-gram", "8-gram-masked"])
PHRASE = "read the passage below and then choose the one answer that fits it best"


def test_a_word_repeated_a_million_times_hits_nothing_else():
    scan = Index({"quiz": [Item(PHRASE)]}, EVERY_KIND).scan(["the " * 1_000_000])
    assert (scan.words.tolist(), len(scan.hits)) == ([1_000_000], 0)


def test_a_repeated_word_against_items_that_repeat_it():
    items = [Item("la " * 200_000), Item("la la la", answer="la " * 50_000 + "no")]
    items += [Item("la " * 20 + f"x{number}") for number in range(2000)]
    hits = Index({"quiz": items}, EVERY_KIND).scan(["la " * 1_000_000]).hits
    assert set(hits["start"].to_pylist()) == {0}
    assert hits["length"].to_pylist() == [200_000] * 3 + [50_003] * 3 + [20] * 6000


def test_a_table_of_numbers_that_all_end_alike():
    numbers = [f"{digit}00000000" for digit in "123456789"]
    table = " ".join(random.Random(0).choices(numbers, k=300_000))
    question = " ".join([*numbers, *numbers])
    hits = Index({"quiz": [Item(question)]}).scan([f"{table} or {question}"]).hits
    assert hits["word"].to_pylist() == [300_001] * 2


def test_a_phrase_that_thousands_of_items_share_is_credited_to_each_once():
    items = [Item(f"{PHRASE} x{number}") for number in range(5000)]
    texts = [f"{PHRASE} stop. " * 50_000] + [PHRASE] * 9
    hits = Index({"quiz": items}).scan(texts).hits
    assert hits["item"].to_pylist() == [n for n in range(5000) for _ in range(2)] * 10


def test_a_short_question_that_thousands_of_items_share():
    question = "which of these is right"
    items = [Item(question, answer=f"x{number}") for number in range(5000)]
    items += [Item(question, answer="neither")] * 5000
    hits = Index({"quiz": items}).scan([f"{question} neither " * 50_000 + "x7"]).hits
    assert hits["item"].to_pylist() == [7, *range(5000, 10_000)]


def test_a_long_question_is_held_once_for_all_its_choices():
    question = " ".join(f"w{number}" for number in range(20_000))
    index = Index({"quiz": [Item(question, [f"c{number}" for number in range(2000)])]})
    assert len(index_arrays(index)["bank.ids"]) == 22_000
    assert index.scan([f"{question} c1999"]).hits["coverage"].to_pylist() == [1.0, 1.0]


def test_a_word_of_ten_megabytes():
    word = "x" * 10_000_000
    index = Index({"quiz": [Item(f"{word} {PHRASE}")]}, Rules(audit=[]))
    assert index.scan([f"{word} {PHRASE}", f"y{word} {PHRASE}"]).hits["word"].to_pylist() == [0, 1]


def test_a_document_of_50_megabytes():
    text = "Nothing to see in this café. " * 1_700_000 + PHRASE
    hits = Index({"quiz": [Item(PHRASE)]}).scan([text]).hits
    assert hits["start"].to_pylist() == [len(text) - len(PHRASE)] * 2


@pytest.mark.parametrize("question", [PHRASE, "one two three four five six seven eight"])
def test_too_many_hits_are_refused(monkeypatch, question):
    monkeypatch.setattr(limits, "MAX_HITS", 1000)
    index = Index({"quiz": [Item(question)] * 100}, Rules(audit=[]))
    texts = [question + " pad" * 20_000] * 11
    assert len(index.scan(texts[:10]).hits) == 1000
    with pytest.raises(DecontamError, match="more than 1,000 hits"):
        index.scan(texts)


def test_a_billion_hits_are_refused_without_finding_them_all(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HITS", 100_000)
    with pytest.raises(DecontamError, match="share a phrase"):
        Index({"quiz": [Item(PHRASE)] * 10_000}).scan([PHRASE] * 50_000)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_ITEM_BYTES", "need 71 bytes in the index, and the limit is 13"),
        ("MAX_ITEM_WORDS", "need 14 words in the index, and the limit is 13"),
        ("MAX_DOCUMENT_BYTES", "Document 1 has 71 bytes, and the limit is 13"),
    ],
)
def test_a_size_past_its_limit_is_refused(monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, 13)
    with pytest.raises(DecontamError, match=message):
        Index({"quiz": [Item(PHRASE)]}).scan(["", PHRASE])
