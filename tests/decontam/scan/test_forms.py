"""Leaks as they appear in text: with listed choices, a filled blank or JSON's escapes."""

import json
import pickle

import pytest

from decontam import DecontamError, Index, Item, Rules
from decontam._scan.index import index_arrays, index_from_arrays
from support.hard_text import case, check_case


def run(first, count):
    return " ".join(f"w{number}" for number in range(first, first + count))


def hits(item, text, algorithm=2, **rules):
    return check_case({"quiz": [item]}, Rules(**rules), [text], algorithm=algorithm)


def is_dropped(item, text, algorithm=2, **rules):
    return any(hit["dropped"] for hit in hits(item, text, algorithm, **rules))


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
    assert not is_dropped(item, text, algorithm=1, **rules)
    [hit] = hits(item, text, **rules)
    assert (hit["rule"], text[hit["start"] : hit["end"]]) == ("short", listing(item, label))


def test_listed_choices_need_the_question_every_choice_and_six_words_without_the_labels():
    text = listing(PILOTS, "\n{letter}. ")
    assert not hits(PILOTS, text.replace("harbour", "river"), audit=[])
    assert not hits(PILOTS, text.replace("w305", "other"), audit=[])
    for question, is_enough in [("Which", False), ("Which one", True)]:
        item = Item(question, ["red", "green", "blue", "grey"], 0)
        assert is_dropped(item, listing(item, " {letter}. ")) == is_enough
        assert Index({"quiz": [item]}).unchecked["quiz"] == (() if is_enough else (0,))


def test_empty_choices_that_fill_a_table_need_no_label():
    padded = Item(PILOTS.question, [*PILOTS.choices, "", " "], 3)
    assert is_dropped(padded, listing(PILOTS, "\n{letter}. "))


@pytest.mark.parametrize("algorithm", [1, 2])
@pytest.mark.parametrize("size", [4, 9])
def test_a_sentence_with_its_first_blank_filled_stands_as_a_question(algorithm, size):
    sentence = f"{run(0, size)} _ {run(50, size)} _"
    for choice in ("Nadia", "Ilse"):
        text = sentence.replace("_", choice, 1)
        assert not is_dropped(Item(sentence, ["Nadia", "Ilse"], 0), text, algorithm)
        found = hits(Item(sentence, ["Nadia", "Ilse"], 0, blank="_"), text, algorithm, audit=[])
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
    assert not is_dropped(Item(question), line, algorithm=1)
    [hit] = [hit for hit in hits(Item(question), line) if hit["dropped"]]
    assert hit["coverage"] == 1.0
    assert line[hit["start"] : hit["end"]] == json.dumps(question, ensure_ascii=ensure_ascii).strip(
        '"\\?'
    )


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
    for algorithm, text, coverage in [
        (1, run(0, 20), 0.25),
        (2, run(0, 20), 1),
        (2, run(1, 19), 19 / 80),
    ]:
        found = hits(item, text, algorithm, **rules)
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


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"algorithm": 3}, "from 1 to 2"),
        ({"algorithm": True}, "from 1 to 2"),
        ({"audit_only": "quiz"}, "list of names from: quiz"),
        ({"audit_only": ["qiuz"]}, "list of names from: quiz"),
    ],
)
def test_wrong_options_are_refused(given, message):
    with pytest.raises(DecontamError, match=message):
        Index({"quiz": [PILOTS]}, **given)


def test_algorithm_1_equals_its_reference_and_2_only_adds_to_it():
    added = 0
    for seed in range(3000, 3020):
        evals, rules, texts = case(seed)
        first = check_case(evals, rules, texts, algorithm=1)
        rows = Index(evals, rules).scan(texts).hits.to_pylist()
        second = {(h["document"], h["eval"], h["item"], h["rule"]): h for h in rows}
        for h in first:
            assert (
                second[h["document"], h["eval"], h["item"], h["rule"]]["coverage"] >= h["coverage"]
            )
        added += len(second) - len(first)
    assert added


def test_an_index_that_the_first_release_stored_gives_its_hits():
    index = Index({"quiz": [PILOTS, Item(run(0, 20), answer=run(500, 20))]}, algorithm=1)
    arrays = index_arrays(index)
    del arrays["bank.forms"]
    rules = {
        "drop": ["13-gram", "short"],
        "audit": ["10-gram"],
        "words": "unicode",
        "min_coverage": 0.0,
    }
    assert json.loads(arrays["header"].tobytes()) == [2, rules, {"quiz": 2}, {"quiz": []}]
    opened = index_from_arrays(arrays)
    scan = opened.scan([listing(PILOTS, " {letter} "), run(0, 20)])
    assert (opened.algorithm, scan.dropped.tolist()) == (1, [False, True])
    assert scan.hits["coverage"].to_pylist()[-2:] == [0.5, 0.5]
