"""Copies with other numbers or names, in markup or answer first, and numbers that are no copy."""

import html
import json

import pytest

from decontam import Index, Item, Rules
from decontam._rules import NUMBER_WORDS
from support.hard_text import check_case

FERRY = (
    "Ilse rows 14 crates to the island in 3 trips, and then Ilse sells 5 crates at the pier "
    "for 120 coins each. How many crates does Ilse still have at dusk?"
)
TIDE = Item("What lifts a sailor's boat at the quay?", ["the wind", "rising tide", "a crane"], 1)


def hits(item, text, **rules):
    """Each as its rule and its text, once they are seen to equal the reference's."""
    found = check_case({"quiz": [item]}, Rules(**{"audit": [], **rules}), [text])
    return [(hit["rule"], text[hit["start"] : hit["end"]]) for hit in found]


@pytest.mark.parametrize(
    "changes",
    [
        {"14": "1,250", "5": "7.5", "120": "9"},
        {"14": "fourteen", " 5": " five", "120": "one hundred and twenty"},
        {"14": "١٤", " 5": " ٥", "120": "٩"},
        {"trips,": "trips,\n2", "the pier": "the\n3 pier", "crates does": "crates\n4 does"},
        {"Ilse": "Bram", "14": "8", "120": "60"},
        {"then Ilse": "then old Bram", "120": "60", "island": "dock"},
    ],
)
def test_an_altered_question_is_dropped_only_under_that_rule(changes):
    copy = FERRY
    for old, new in changes.items():
        copy = copy.replace(old, new)
    [(rule, text)] = hits(Item(FERRY), f"Try this one. {copy}")
    assert rule == "altered" and copy[10:-10] in text
    assert not hits(Item(FERRY), copy, drop=["13-gram", "short"])


def test_altered_needs_three_quarters_of_the_words_and_eight_in_a_row():
    words = [f"{a}{b}" for a in "abcd" for b in "vwxyz"]

    def is_hit(changed):
        copy = " ".join("other" if at in changed else word for at, word in enumerate(words))
        return bool(hits(Item(" ".join(words)), copy, drop=["altered"]))

    assert is_hit({8, 10, 12, 14, 16}) and not is_hit({8, 10, 12, 14, 16, 18})
    assert is_hit({6, 15}) and not is_hit({6, 14})


def test_every_number_word_is_left_out():
    text = FERRY.replace("14", " ".join(NUMBER_WORDS))
    [hit] = Index({"quiz": [Item(FERRY)]}, Rules(["altered"], [])).scan([text]).hits.to_pylist()
    assert hit["coverage"] == 1


def test_altered_adds_no_hit_to_one_that_drops_the_document():
    assert [rule for rule, _ in hits(Item(FERRY), FERRY)] == ["13-gram"]
    both = hits(Item(FERRY), FERRY, drop=["altered"], audit=["13-gram"])
    assert [rule for rule, _ in both] == ["13-gram", "altered"]


@pytest.mark.parametrize(
    "page",
    [
        "What lifts a sailor&#39;s boat at the&nbsp;quay?</p><ol><li>the wind<li>rising tide",
        "What lifts a <b>sailor</b>&amp;rsquo;s boat at the qu<wbr>ay",
        "What</span><span>lifts</span><span>a sailor's boat at the quay",
        "What lifts a sail-\r\n  or's boat at the qu\u00ad\nay",
        "What lifts a sail-\n\nor&amp;amp;#39;s boat at the quay",
        'What lifts a [sailor](https://a.org/Sailor "Sailor")\'s [boat](/b) at the quay',
        "What lifts a sai- lor's boat at the qu- ay",
        "What lifts a sail-<br>or's boat at the qu-<br/>\nay",
        "What &lt;b&gt;lifts&lt;/b&gt; a sailor&amp;#39;s boat at the qu&lt;wbr&gt;ay",
        "What&lt;/a&gt;lifts a &lt;i class=&quot;x&quot;&gt;sailor's boat at the quay",
        "&#87;hat lifts <!-- ad --> a sailor's <a href='/x?a=1&b=2'>boat</a> at the qua&#121;",
    ],
)
def test_markup_hides_no_leak_and_offsets_are_of_the_text_as_given(page):
    text = f"<h1>Café &amp; quiz</h1><p>{page}</p>"
    assert hits(TIDE, text) == [("short", page.partition("?</p>")[0])]
    assert not hits(TIDE, text, words="simple")


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: f"The tool said {json.dumps({'content': text})}",
        lambda text: json.dumps({"arguments": json.dumps({"content": text})}),
        lambda text: json.dumps({"source": [text]}, indent=1).replace("'", r"\u0027"),
        lambda text: json.dumps({"html": text.replace("he ", "he <br>")}).replace("<", r"\u003c"),
        lambda text: json.dumps({"page": text.replace("at ", "a-\nt ").replace("and", "a-\nnd")}),
        lambda text: repr([{"content": f'"{text}"'}]),
    ],
)
def test_the_escapes_of_a_string_hide_no_leak(spell):
    asked = "Answer this 🌊:\nWhat lifts a sailor's\xa0boat\r\nat the quay?"
    assert [rule for rule, _ in hits(TIDE, spell(asked))] == ["short"]
    altered = FERRY.replace(" 3 ", " 9 ").replace("120", "6").replace(" the ", "\nthe ")
    assert [rule for rule, _ in hits(Item(FERRY), spell(altered))] == ["altered"]


def test_tex_is_no_escape_and_a_call_is_no_link():
    item = Item(r"Is $a \times b \neq f[0](c)$ for all b?")
    text = item.question.replace("all", "<i>all</i>")
    assert hits(item, text) and hits(item, json.dumps({"content": f"Say:\n{text}"}))
    assert hits(item, text.replace("(c)", "(<b>c</b>)"))


def test_an_item_that_holds_markup_matches_as_written_and_escaped():
    item = Item("Does List<int> hold more than <b> does here?")
    assert hits(item, item.question) and hits(item, html.escape(item.question))


@pytest.mark.parametrize(("between", "is_hit"), [(0, True), (5, True), (6, False)])
def test_the_right_answer_may_come_just_before_its_question(between, is_hit):
    answer = " ".join(f"step{number}x" for number in range(40))
    item = Item("Mend a net", ["buy another", answer], 1)
    card = f"{answer} {'so ' * between}Mend a net"
    assert hits(item, f"Card. {card}.", drop=["short"]) == [("short", card)] * is_hit
    assert not hits(item, "Always buy another. Mend a net.")


def test_a_run_of_numbers_needs_its_signs():
    digits = [1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1, 1]
    grid, flat = str([digits[at : at + 4] for at in range(0, 16, 4)]), str(digits)
    item = Item(f"How many lakes lie in the map {grid} if a one is water?")
    assert not hits(item, f"mask = {flat}")
    assert hits(item, f"mask = {flat} or {grid.replace(' ', '')}") == [
        ("13-gram", grid.replace(" ", "")[2:-2])
    ]
    assert hits(item, f"the map {flat}")
    assert hits(item, f"mask = {flat}", words="simple")


def test_a_short_sum_needs_its_signs_however_they_are_written():
    item = Item("12 × 3 − 4 + 9 − 20 =", answer="21")
    assert not hits(item, "Rooms 12, 3, 4, 9, 20 and 21.")
    assert hits(item, "Rooms 12, 3, 4, 9, 20, 21. $12*3-4+9-20 = 21$") == [
        ("short", "12*3-4+9-20 = 21")
    ]
    listed = Item("6 − 8 =", ["-2", "2", "14", "48"], 0)
    assert hits(listed, "6 - 8 = ? (-2, 2, 14, 48)") and not hits(listed, "6, 8, 2, 2, 14, 48")


def test_a_short_problem_is_found_with_another_solution_or_else_is_unchecked():
    solution = "The powers of seven end in a cycle of four digits, so count along it."
    items = [Item(q, answer=solution) for q in ("Find the last digit of $7^5$.", "Compute $7^5$.")]
    index = Index({"quiz": items})
    assert index.scan([f"{item.question} Just multiply." for item in items]).dropped.tolist() == [
        True,
        False,
    ]
    assert index.unchecked == {"quiz": (1,)}


@pytest.mark.parametrize(
    "unit",
    ["<", "<a ", "<b>x</b>", "&amp", "&#1;", "&lt;b&gt;", "x-\n", " \n", "1, 0, ", "](/", r"\n"],
)
def test_a_long_page_of_markup_or_numbers_hides_nothing(unit):
    """A quadratic step would not end."""
    items = [Item(FERRY), Item("Sum " + "1 + 0 + " * 50), Item("1 0 1 0", answer="1 0")]
    text = unit * (2**18 // len(unit)) + f"<p> {FERRY.replace(' the ', ' <i>the</i> ')}"
    found = Index({"quiz": items}, Rules(audit=[])).scan([text]).hits
    assert found.select(["item", "coverage"]).to_pylist() == [{"item": 0, "coverage": 1}]
