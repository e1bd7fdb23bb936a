"""Leaks as they appear in text: with listed choices, a filled blank or JSON's escapes."""

import json
import pickle

import pytest

from decontam import DecontamError, Index, Item, Rules
from support.hard_text import check_case


def run(first, count):
    return " ".join(f"w{number}" for number in range(first, first + count))


def hits(item, text, **rules):
    return check_case({"quiz": [item]}, Rules(**rules), [text])


def is_dropped(item, text, **rules):
    return any(hit["dropped"] for hit in hits(item, text, **rules))


PILOTS = Item("The harbour pilots", [run(100 * n, 10) for n in range(1, 5)], 3)
FERRY = Item(
    "渡船的特点是",
    [
        "窄而且慢夜里也不能够航行",
        "宽而且慢夜里也不能够航行",
        "宽而且快夜里也不能够航行",
        "轻快而且稳当",
    ],
    3,
)
CODE = 'def gap(levels):\n  """Return the widest\n  gap between two\n  tides, or\n  zero.\n  """\n'


def listing(item, label):
    labels = ({"letter": letter, "number": n} for n, letter in enumerate("ABCD", 1))
    return item.question + "".join(
        label.format(**at) + c for at, c in zip(labels, item.choices, strict=True)
    )


@pytest.mark.parametrize("item", [PILOTS, FERRY])
@pytest.mark.parametrize("label", ["\n{letter}. ", " ({letter}) ", "\n{number}) ", "\n- "])
def test_a_question_with_all_its_choices_is_dropped_however_far_the_right_one_is(item, label):
    text = f"Quiz. {listing(item, label)}. Done."
    rules = {"drop": ["21-gram", "short"], "audit": []}
    [hit] = hits(item, text, **rules)
    assert (hit["rule"], text[hit["start"] : hit["end"]]) == ("short", listing(item, label))


def test_listed_choices_need_the_question_every_choice_and_six_words_without_the_labels():
    text = listing(PILOTS, "\n{letter}. ")
    assert not hits(PILOTS, text.replace("harbour", "river"), audit=[])
    assert not hits(PILOTS, text.replace("w305", "other"), audit=[])
    for question, is_enough in [("Which", False), ("Which one", True)]:
        item = Item(question, ["red", "green", "blue", "grey"], 0)
        assert is_dropped(item, listing(item, " {letter}. ")) == is_enough
        # With only its right choice it would not be found.
        assert Index({"quiz": [item]}).unchecked["quiz"] == (0,)


def test_empty_choices_that_fill_a_table_need_no_label():
    padded = Item(PILOTS.question, [*PILOTS.choices, "", " "], 3)
    assert is_dropped(padded, listing(PILOTS, "\n{letter}. "))


@pytest.mark.parametrize("size", [4, 9])
def test_a_sentence_with_its_first_blank_filled_stands_as_a_question(size):
    sentence = f"{run(0, size)} _ {run(50, size)} _"
    for choice in ("Nadia", "Ilse"):
        text = sentence.replace("_", choice, 1)
        assert not is_dropped(Item(sentence, ["Nadia", "Ilse"], 0), text)
        found = hits(Item(sentence, ["Nadia", "Ilse"], 0, blank="_"), text, audit=[])
        assert [(hit["dropped"], hit["coverage"]) for hit in found] == [(True, 1.0)]


def test_an_item_without_its_blank_is_read_as_usual():
    for text in (run(0, 20), f"{run(0, 12)} yes"):
        assert hits(Item(run(0, 12), ["yes"], blank="_"), text) == hits(
            Item(run(0, 12), ["yes"]), text
        )
    with pytest.raises(DecontamError, match="blank is ''"):
        Item("a _ b", ["c"], blank="")


@pytest.mark.parametrize(
    ("question", "ensure_ascii"),
    [
        (CODE, True),
        (CODE.replace("two", "twö"), True),
        (CODE.replace("two", "twö"), False),
        ("冬に水車が止まったとき粉屋は最初にどこを調べますか", True),
        ("Why doesn’t the tide 🌊 come in twice on every day?", True),
    ],
)
def test_an_item_is_found_in_its_json_line(question, ensure_ascii):
    line = json.dumps({"id": "x", "prompt": question, "more": "y"}, ensure_ascii=ensure_ascii)
    assert {hit["coverage"] for hit in hits(Item(question), line) if hit["dropped"]} == {1.0}
    spelled = json.dumps(question, ensure_ascii=ensure_ascii)[1:-1]
    [hit] = [hit for hit in hits(Item(question), spelled) if hit["dropped"]]
    assert (hit["coverage"], spelled[hit["start"] : hit["end"]]) == (1.0, spelled.strip("\\?"))


def test_escapes_make_no_short_question_long_enough():
    common = Item("下列说法正确的是")
    assert not hits(common, json.dumps(common.question))
    assert Index({"quiz": [common, Item("a\n \n \n \n \n \n \n \n \n \n \n \n b")]}).unchecked == {
        "quiz": (0, 1)
    }


@pytest.mark.parametrize("rule", ["13-gram", "13-gram-masked"])
def test_a_whole_question_has_full_coverage_however_long_the_answer(rule):
    item, rules = (
        Item(run(0, 20), answer=run(100, 60)),
        {"drop": [rule], "audit": [], "min_coverage": 0.5},
    )
    for text, coverage in [(run(0, 20), 1), (run(1, 19), 19 / 80)]:
        found = hits(item, text, **rules)
        assert [(hit["coverage"], hit["dropped"]) for hit in found] == [(coverage, coverage == 1)]


def test_a_whole_question_raises_a_hit_that_lies_elsewhere_and_creates_none():
    item = Item(run(0, 4), answer=run(100, 36))
    far = f"{run(0, 4)} {'x ' * 40}"
    assert not hits(item, far)
    [hit] = hits(item, far + run(110, 13), audit=[])
    assert (hit["coverage"], hit["word"], hit["length"]) == (1.0, 44, 13)
    assert hits(Item("?", answer=run(100, 26)), run(100, 13), audit=[])[0]["coverage"] == 0.5


def test_an_audit_only_set_is_reported_and_drops_nothing():
    evals = {"test": [Item(run(0, 13))], "train": [Item(run(0, 13)), Item(run(50, 13))]}
    texts = [run(0, 13), run(50, 13)]
    found = check_case(evals, Rules(audit=[]), texts, audit_only=["train"])
    assert [(hit["eval"], hit["dropped"]) for hit in found] == [
        ("test", True),
        ("train", False),
        ("train", False),
    ]
    twin = pickle.loads(pickle.dumps(Index(evals, audit_only={"train"})))
    assert twin.scan(texts).dropped.tolist() == [True, False]


@pytest.mark.parametrize("names", ["quiz", ["qiuz"]])
def test_audit_only_takes_a_list_of_known_names(names):
    with pytest.raises(DecontamError, match="list of names from: quiz"):
        Index({"quiz": [PILOTS]}, audit_only=names)
