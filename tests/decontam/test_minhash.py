"""Signatures equal the plain reference, and see all of each word."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from decontam._minhash import sign
from decontam._scan import batches
from support.minhash import signature

WORDS = st.one_of(
    st.sampled_from(
        ["a", "It's", "12", "13", "exactly8", "internationalisation", "灯台", "Ｂ", "—"]
    ),
    st.text(max_size=20),
    st.text("ab1é -+*/<=!()[×−≤＋（，\n", max_size=80),
)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.lists(WORDS, max_size=14).map(" ".join), max_size=5))
def test_signatures_equal_the_reference(texts):
    slots, signed = sign(texts)
    found = [bytes(row) if has else None for row, has in zip(slots, signed, strict=True)]
    assert found == [*map(signature, texts)]


def test_batches_change_nothing(monkeypatch):
    texts = [f"text number {n} has {'a few more ' * (n % 4)}words" for n in range(50)]
    whole = sign(texts)
    monkeypatch.setattr(batches, "BATCH_BYTES", 70)
    assert np.array_equal(sign(texts)[0], whole[0])


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a+b", "a + b", True),
        ("a − b", "a - b", True),
        ("a ＋ b", "a + b", True),
        ("well-known (really)", "well known, really!", True),
        *((f"a {sign} b", "a + b", False) for sign in [*"-*/%&|^<>=×÷≤", "++", "+="]),
        ("a != b", "a = b", False),
        ("a-b", "a+b", False),
        ("-4", "4", False),
        ("(a + b) * c", "a + (b * c)", False),
    ],
)
def test_operators_count_but_not_their_spelling(one, other, same):
    first, second = sign([f"so we get {text} here" for text in (one, other)])[0]
    assert (first == second).all() if same else (first == second).sum() < 96


def test_case_and_punctuation_do_not_count_but_numbers_and_the_starts_of_long_words_do():
    plain = "we counted 12 hyperconnected towns"
    others = [
        "We counted: 12 HYPERCONNECTED towns!",
        *(plain.replace(*e) for e in [("12", "13"), ("hy", "su")]),
    ]
    first, *rest = sign([plain, *others])[0]
    assert [(first == each).sum() > 5 for each in rest] == [True, False, False]
    assert (first == rest[0]).all()
