"""The ways in which other filters have missed a leak, or dropped the wrong thing."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from decontam import DecontamError, Index, Item, Rules
from support.reference import words

QUESTION = (
    "The ferry's first officer fills five flasks of coffee before dawn and says \"it isn't "
    'enough" for the crew of nine, so how many more flasks should the cook fill today?'
)


def prose(seed, count):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefgh", k=rng.randint(2, 7))) for _ in range(count))


def test_one_item_of_each_set_among_clean_documents_drops_exactly_those():
    evals = {name: [Item(prose(f"{name}{n}", 25)) for n in range(20)] for name in "abc"}
    texts = [prose(n, 200) for n in range(103)]
    for place, name in zip((0, 50, 102), evals, strict=True):
        texts[place] += " " + evals[name][7].question
    assert Index(evals).scan(texts).dropped.nonzero()[0].tolist() == [0, 50, 102]


def test_an_empty_eval_set_is_an_error():
    with pytest.raises(DecontamError, match="'quiz' has no items"):
        Index({"exam": [Item(QUESTION)], "quiz": []})


@pytest.mark.parametrize(
    "changes",
    [
        {" ": "\n"},
        {" ": "\r\n"},
        {" ": "\t "},
        {" ": "\u00a0"},
        {"'": "’", '"': "”"},
        {"fi": "ﬁ", "ffe": "ﬀe", "fl": "ﬂ"},
        {"e": "\u200be", "o": "o\u00ad", "a": "\ufeffa\u2060"},
        {"f": "F", "e": "ｅ"},
    ],
)
def test_layout_hides_no_leak(changes):
    changed = QUESTION
    for old, new in changes.items():
        changed = changed.replace(old, new)
    for item, text in ((QUESTION, changed), (changed, QUESTION)):
        scan = Index({"quiz": [Item(item)]}).scan([text])
        assert scan.dropped[0]
        assert scan.hits["coverage"].to_pylist() == [1.0, 1.0]


def test_a_leak_in_a_long_paragraph_has_full_coverage():
    item = prose("item", 30)
    scan = Index({"quiz": [Item(item)]}).scan([f"{prose(1, 2500)} {item} {prose(2, 2470)}"])
    assert scan.words.tolist() == [5000]
    assert scan.hits.select(["word", "length", "coverage"]).to_pylist() == 2 * [
        {"word": 2500, "length": 30, "coverage": 1.0}
    ]


def test_items_across_every_block_edge_of_20_megabytes_are_found():
    size, step = 20 << 20, 1 << 15
    data = bytearray((prose(0, 5000).encode() * (size // 20_000))[:size])
    items, starts = [], []
    for edge in range(0, size + 1, step):
        items.append(prose(f"item{edge}", 13))
        starts.append(min(max(edge - 1 - len(items) % 37, 0), size - len(items[-1])))
        data[starts[-1] : starts[-1] + len(items[-1])] = items[-1].encode()
        for gap in {starts[-1] - 1, starts[-1] + len(items[-1])} - {-1, size}:
            data[gap] = ord(" ")
    index = Index({"quiz": [Item(item) for item in items]}, Rules(audit=[]))
    hits = index.scan(pa.array([data.decode()])).hits
    assert hits["start"].to_pylist() == starts
    assert (starts[0], hits["end"][-1].as_py()) == (0, size)


def test_stub_answers_drop_nothing_and_a_nine_word_question_is_caught():
    question = "Does the tide come in twice on every day?"
    items = [
        Item("Is it?", ["A.", "yes"]),
        Item("", answer="yes"),
        Item(question, ["A.", "yes"], 1),
    ]
    texts = ["A.", "yes", "Is it? A. yes", "A. yes " * 20, f"He asked: {question}"]
    assert Index({"quiz": items}).scan(texts).dropped.tolist() == [False] * 4 + [True]


def test_min_coverage_spares_boilerplate_and_without_it_the_top_phrase_shows_it():
    preamble = prose("preamble", 15)
    item = f"{preamble} {prose('rest', 45)}"
    texts = [f"{preamble} other {prose(n, 40)}" for n in range(199)] + [item]
    evals = {"quiz": [Item(item)]}
    assert Index(evals, Rules(min_coverage=0.5)).scan(texts).dropped.nonzero()[0].tolist() == [199]

    scan = Index(evals, Rules(audit=[])).scan(texts)
    assert scan.dropped.all()
    [(phrase, count)] = Counter(scan.hits["phrase"].to_pylist()).most_common(1)
    hit = next(hit for hit in scan.hits.to_pylist() if hit["phrase"] == phrase)
    assert (texts[hit["document"]][hit["start"] : hit["end"]], count) == (preamble, 199)


def test_a_shared_run_is_credited_to_each_eval_set_in_any_order():
    shared = prose("shared", 13)
    evals = {"zoo": [Item(f"{shared} left")], "ark": [Item("no"), Item(f"right {shared}")]}
    forward, backward = (
        Index(dict(order), Rules(audit=[])).scan([shared]).hits
        for order in (evals.items(), reversed(evals.items()))
    )
    assert forward == backward
    assert forward.select(["eval", "item"]).to_pydict() == {"eval": ["ark", "zoo"], "item": [1, 0]}


def test_offsets_recover_the_matched_text():
    leak = QUESTION.replace("fi", "ﬁ").replace("'", "’").removesuffix("?")
    text = f"😀 ΐ 中文 e\u0301 «{leak}» ½"
    [hit] = Index({"quiz": [Item(QUESTION)]}, Rules(audit=[])).scan([text]).hits.to_pylist()
    assert text[hit["start"] : hit["end"]] == leak
    assert words(text)[hit["word"] :][: hit["length"]] == words(QUESTION)
