import math
import random
import textwrap
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from decontam import Item
from decontam._items import probe_of
from decontam._similar import Lexicon, split_sentences, terms_of
from support.embedding import WORDS, prose

ITEM = (
    "A baker fills 14 trays with six rolls each. She sells half of the rolls before noon. "
    "How many rolls are left for the afternoon?"
)
COPY = (
    "Each of 14 trays is filled by a baker with 6 rolls. Before noon, half the rolls get sold. "
    "What number of rolls remains in the afternoon?"
)
BEFORE = "The river 🌊 floods the valley every spring. Farmers there moved uphill long ago."
AFTER = "Copper conducts heat better than steel. Cooks have known this for centuries."


def passages(probes, *texts):
    found = Lexicon(probes).passages(split_sentences(texts))
    return [texts[text][start:end] for text, start, end in found]


@pytest.mark.parametrize("gap", ["\n", "\r\n\r\n", " ", "\t", "\u2028"])
def test_a_passage_is_the_reworded_item_and_none_of_the_page_around_it(gap):
    assert passages([ITEM], gap.join([BEFORE, COPY, AFTER])) == [COPY]


@pytest.mark.parametrize("width", [60, 72, 80, 100])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_wrapping_a_page_does_not_move_the_passage(width, newline):
    page = newline.join(textwrap.wrap(f"{BEFORE} {COPY} {AFTER}", width))
    assert [each.split() for each in passages([ITEM], page)] == [COPY.split()]


def test_text_on_other_subjects_is_not_embedded():
    assert passages([ITEM], BEFORE, AFTER, "", " \n", "...") == []


def test_a_passage_never_joins_two_documents():
    first, second = COPY.split(" Before")
    assert all(
        each in first or each in "Before" + second
        for each in passages([ITEM], first, "Before" + second)
    )
    assert passages([ITEM], COPY, COPY) == [COPY, COPY]


def test_an_item_is_found_in_text_without_full_stops():
    bare = (
        " ".join([BEFORE, AFTER] * 5 + [COPY] + [AFTER, BEFORE] * 5)
        .replace(".", "")
        .replace("?", "")
    )
    (found,) = passages([ITEM], bare)
    assert "half the rolls" in found
    assert len(found) < 2 * len(COPY)


def test_an_eval_set_of_common_words_alone_has_no_passages():
    assert passages(["What is it?", ""], "What is it? It is what it is.") == []


def test_case_ligatures_invisible_characters_and_number_forms_give_the_same_terms():
    assert terms_of("The ﬁve ＢＯＸ\u200bES cost 1,000") == terms_of("5 boxes cost 1000")
    assert terms_of("水会结冰") == ["水", "会", "结", "冰"]


@given(st.text(st.sampled_from("ab A1.?。\n\r \t😀"), max_size=60), st.sampled_from([1, 40]))
def test_sentences_are_in_order_trimmed_and_hold_every_letter(piece, repeats):
    text = piece * repeats
    sentences = split_sentences([text])
    spans = list(zip(sentences.start.tolist(), sentences.end.tolist(), strict=True))
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert all(0 < end - start <= 400 for start, end in spans)
    assert all(text[start:end] == text[start:end].strip() for start, end in spans)
    assert sum(c.isalnum() for a, b in spans for c in text[a:b]) == sum(map(str.isalnum, text))


def plain_passages(probes, text):
    """The first stage, from sets of terms."""
    items, cut = [set(terms_of(probe)) for probe in probes], split_sentences([text])
    counts, opens = Counter(term for item in items for term in item), [*cut.opens, True]

    def weight(terms):
        return sum(math.log1p(len(items) / max(1, counts[term])) for term in terms)

    runs = []
    for first in range(len(cut.start)):
        for last in range(first, len(cut.start)):
            run = text[cut.start[first] : cut.end[last]]
            if last > first and len(run) > 3 * max(map(len, probes)):
                break
            for probe, item in zip(probes, items, strict=True):
                terms = set(terms_of(run))
                cosine = weight(terms & item) / math.sqrt(weight(terms) * weight(item))
                if cosine >= 0.25 and len(run) >= len(probe) / 2:
                    rank = cosine * min(1, len(run) / (1.3 * len(probe))) ** 0.5
                    rank *= 1.25 if opens[first] and opens[last + 1] else 1
                    runs.append((-round(rank, 6), first, last))
    chosen = []
    for _, first, last in sorted(runs):
        if all(last < a or first > b for a, b in chosen):
            chosen.append((first, last))
    return [text[cut.start[a] : cut.end[b]] for a, b in sorted(chosen)]


@pytest.mark.parametrize("seed", range(20))
def test_passages_equal_those_of_a_plain_reference(seed):
    chance = random.Random(seed)
    probes = [prose(chance, chance.randint(1, 3), 8) for _ in range(6)]
    pool = [*probes, *(prose(chance, 2, 8) for _ in range(6))]
    lines = [
        [w if chance.random() < 0.7 else chance.choice(WORDS) for w in p.split()] for p in pool
    ]
    text = "".join(" ".join(line) + chance.choice(" \n") for line in chance.sample(lines, 10))
    expected = plain_passages(probes, text)
    assert expected
    assert passages(probes, text) == expected


@pytest.mark.parametrize(
    ("item", "probe"),
    [
        (Item(ITEM, answer="42 rolls"), ITEM),
        (Item("To dry\nherbs,", ("hang them", "soak them"), 0), "To dry herbs, hang them"),
        (Item("To dry herbs,", ("hang them", "soak them")), "To dry herbs, hang them soak them"),
        (Item("Who wrote Emma?", answer="Austen"), "Who wrote Emma? Austen"),
        (Item("Who wrote Emma?"), "Who wrote Emma?"),
    ],
)
def test_only_a_short_question_is_compared_with_its_answer(item, probe):
    assert probe_of(item) == probe
