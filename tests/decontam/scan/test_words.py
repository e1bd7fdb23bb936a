import random
import sys
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from decontam._arrays import packed
from decontam._rules import NUMBER_WORDS
from decontam._words.fold import build_folding, fold, locate, padded
from decontam._words.hashes import read
from decontam._words.split import word_ends
from decontam._words.utf8 import unlisted_characters
from support import reference
from support.hard_text import odd_text

MODES = pytest.mark.parametrize("mode", ["unicode", "simple"])


def words_and_spans(texts, mode):
    folding, documents = build_folding(mode), padded(*packed([text.encode() for text in texts]))
    folded = fold(folding, documents)
    (ends, bounds), spelled = word_ends(folded), folded.text.tobytes()
    edges = [(spelled.rindex(b"\0", 0, end) + 1, end) for end in ends.tolist()]
    places = np.array([(start, end - 1) for start, end in edges]).ravel()
    points = np.r_[0, np.cumsum(documents.data & 0xC0 != 0x80)]
    spans = points[locate(folding, documents, folded, places).reshape(-1, 4)[:, [0, 3]]]
    spans = (spans - points[documents.bounds[:-1]].repeat(np.diff(bounds))[:, None]).tolist()
    return [
        ([spelled[s:e].decode() for s, e in edges[a:b]], list(map(tuple, spans[a:b])))
        for a, b in pairwise(bounds)
    ]


def check(texts, mode):
    for text, found in zip(texts, words_and_spans(texts, mode), strict=True):
        assert found == (reference.words(text, mode), reference.spans(text, mode)), ascii(text)


@pytest.mark.parametrize(
    ("text", "mode", "words"),
    [
        ("Don’t STOP—well-known 3.14", "unicode", "dont stop well known 3 14"),
        ("Don’t STOP—well-known 3.14", "simple", "dont stopwellknown 314"),
        ("ﬁ\u00adne Straße Ｗｉ\u200bｄｅ x_y", "unicode", "fine strasse wide x y"),
        ("ﬁne Straße x_y", "simple", "ﬁne straße x_y"),
        ("cafe\u0301 \u1112\u1161\u11ab ｶﾞ", "unicode", "caf\u00e9 \ud55c \u30ac"),
        ("中文abc漢字 2020年", "unicode", "中 文 abc 漢 字 2020 年"),
        ("½ ㍿ ❤\ufe0f", "unicode", "1 2 株 式 会 社"),
        ("ΟΔΟΣ Σ ΑΣ.Α ΑΣ'", "simple", "οδος σ ασα ας"),
        ("ΟΔΟΣ οδος", "unicode", "οδοσ οδοσ"),
    ],
)
def test_a_text_gives_these_words(text, mode, words):
    assert words_and_spans([text], mode)[0][0] == words.split()


def test_offsets_are_code_points_of_the_text_as_it_was_given():
    [(words, spans)] = words_and_spans(["😀 'ﬁt' e\u0301\u0323, ½"], "unicode")
    assert words == ["fit", "\u1eb9\u0301", "1", "2"]
    assert spans == [(3, 5), (7, 10), (12, 13), (12, 13)]


@MODES
def test_each_assigned_character_folds_as_in_python(mode):
    everything = map(chr, range(sys.maxunicode + 1))
    assigned = [c for c in everything if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
    texts = [f"a{c}Σ {c}" for c in assigned]
    folded = fold(build_folding(mode), padded(*packed([text.encode() for text in texts])))
    found = folded.text.tobytes()[folded.bounds[0] :].decode().replace("\0", " ").split()
    assert found == reference.words(" ".join(texts), mode)


@MODES
def test_each_digit_and_number_word_makes_a_number(mode):
    digits = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isdecimal()]
    endings = [f"{lead}{digit}" for digit in digits for lead in ("", "x", "я", "한", "𐌰")]
    text = " ".join([*endings, *NUMBER_WORDS, "ones", "1st", "٣ب"])
    kept = read(build_folding(mode), padded(*packed([text.encode()]))).without_numbers
    assert kept.bounds.tolist() == [0, 3]


def test_each_decomposed_character_composes_again():
    everything = map(chr, range(0x30000))
    texts = [d for c in everything if (d := unicodedata.normalize("NFKD", c)) != c]
    check(texts, "unicode")


@MODES
def test_characters_that_normalise_together_fold_as_in_python(mode):
    rng = random.Random(0)
    check([odd_text(rng, rng.randrange(30)) for _ in range(3000)], mode)


@MODES
@settings(max_examples=60)
@given(st.lists(st.text(), max_size=4))
def test_any_text_folds_as_in_python(mode, texts):
    check(texts, mode)


@MODES
def test_a_cluster_folds_the_same_at_each_place_in_a_block(mode):
    clusters = ["e\u0301", "=\u0338", "ΑΣ", "\u1100\u1161\u11a8", "😀", "’s"]
    check([lead * n + c + "x" for c in clusters for lead in "aя漢" for n in range(70)], mode)


def test_a_mark_does_not_attach_to_the_document_before():
    check(["e", "\u0301", "", "\u1100", "\u1161"], "unicode")
    check(["Α", "Σ", "ΑΣ", "Α"], "simple")


def test_text_may_grow_elevenfold():
    check(["\ufdfa" * 3000, "㌖" * 3000], "unicode")


def test_a_million_marks_on_one_letter_are_put_in_order():
    [(words, spans)] = words_and_spans(["a" + "\u0301\u0323" * 500_000], "unicode")
    assert words == ["\u1ea1" + "\u0323" * 499_999 + "\u0301" * 500_000]
    assert spans == [(0, 1_000_001)]


def test_unlisted_characters_are_found_up_to_the_last_byte():
    rng, table = random.Random(0), np.zeros(sys.maxunicode + 1, np.uint8)
    table[[ord("é"), ord("漢")]] = 1
    for size in range(150):
        text = "".join(rng.choices("abcdefgé漢ß語😀", k=size))
        places, points = unlisted_characters(np.frombuffer(text.encode(), np.uint8), table)
        wanted = [at for at, each in enumerate(text) if each in "ß語😀"]
        assert places.tolist() == [len(text[:at].encode()) for at in wanted]
        assert points.tolist() == [ord(text[at]) for at in wanted]
