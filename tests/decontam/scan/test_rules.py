import pytest

from decontam import DecontamError, Index, Item, Rules


def run(first, count):
    return " ".join(f"w{number}" for number in range(first, first + count))


def hits(item, text, **rules):
    return Index({"quiz": [item]}, Rules(**rules)).scan([text]).hits.to_pylist()


def is_short_hit(item, text, **rules):
    return any(hit["rule"] == "short" for hit in hits(item, text, **rules))


def test_ten_words_are_reported_and_thirteen_drop():
    item = Item(run(0, 20))
    assert [(h["rule"], h["dropped"]) for h in hits(item, run(2, 12))] == [("10-gram", False)]
    found = [(h["rule"], h["dropped"], h["coverage"]) for h in hits(item, run(2, 13))]
    assert found == [("10-gram", False, 0.65), ("13-gram", True, 0.65)]


def test_a_run_may_go_from_the_question_into_any_choice_but_not_between_choices():
    item = Item(run(0, 14), [run(100, 7), run(200, 7)], 0)
    assert hits(item, f"{run(8, 6)} {run(200, 7)}", audit=[])
    assert not hits(item, f"{run(100, 7)} {run(200, 7)}")


def test_the_offsets_are_of_the_longest_run_and_the_earliest_of_equals():
    text = f"{run(0, 13)} x {run(40, 15)} x {run(20, 15)} x {run(40, 15)}"
    [hit] = hits(Item(run(0, 60)), text, audit=[])
    assert (hit["start"], hit["word"], hit["length"]) == (text.index("w40"), 14, 15)
    assert text[hit["start"] : hit["end"]] == run(40, 15)
    assert hit["coverage"] == (13 + 15 + 15) / 60


def test_coverage_takes_the_best_choice():
    item = Item(run(0, 15), [run(100, 45), run(200, 5)], 0)
    assert hits(item, run(1, 14), audit=[])[0]["coverage"] == 0.7


def test_a_run_does_not_go_from_one_document_into_the_next():
    index = Index({"quiz": [Item(run(0, 16)), Item(run(50, 4), answer=run(60, 3))]})
    assert not index.scan([run(0, 7), run(7, 9), run(50, 4), run(60, 3)]).hits


def test_a_phrase_is_the_same_however_it_is_spelled_and_in_any_index():
    def phrase(item, text):
        return hits(item, text)[0]["phrase"]

    plain = phrase(Item(run(0, 20)), run(0, 13))
    assert plain == phrase(Item(run(0, 14)), "So: " + run(0, 13).upper().replace(" ", ",\n"))
    assert plain != phrase(Item(run(0, 20)), run(1, 13))
    assert plain == 8839307636058652683  # stored in hits.parquet


@pytest.mark.parametrize(("size", "hit"), [(7, False), (8, True), (12, True), (13, False)])
def test_a_short_question_hits_alone_from_eight_words(size, hit):
    assert is_short_hit(Item(run(0, size), answer="never"), run(0, size)) == hit


@pytest.mark.parametrize(("between", "hit"), [(0, True), (29, True), (30, False)])
def test_the_answer_must_start_within_thirty_words(between, hit):
    text = f"{run(0, 2)} {'x ' * between}{run(9, 40)}"
    assert is_short_hit(Item(run(0, 2), answer=run(9, 40)), text) == hit


def test_a_short_hit_spans_the_question_and_its_answer():
    text = "Quiz. Who painted the Night Watch? It was Rembrandt, in 1642."
    [hit] = hits(Item("Who painted The Night Watch?", answer="Rembrandt"), text)
    assert text[hit["start"] : hit["end"]] == "Who painted the Night Watch? It was Rembrandt"
    assert hit["coverage"] == 1.0


def test_only_the_right_answer_counts_unless_none_is_marked():
    text = f"{run(0, 5)} no"
    found = [is_short_hit(Item(run(0, 5), ["yes", "no"], marked), text) for marked in (0, 1, None)]
    assert found == [False, True, True]


def test_short_reaches_up_to_the_smallest_n_that_drops():
    item = Item(run(0, 15))
    assert is_short_hit(item, run(0, 15), drop=["20-gram", "8-gram-masked", "short"])
    assert not is_short_hit(item, run(0, 15), drop=["20-gram", "15-gram", "short"])


def test_a_character_counts_as_half_a_word_for_short():
    text = "请问世界上最高的山是哪一座？答：珠穆朗玛峰。"
    assert not is_short_hit(Item("世界上最高的山是哪一座"), text)
    assert not is_short_hit(Item("山是哪一座", answer="珠穆朗玛峰"), text)
    assert is_short_hit(Item("最高的山是哪一座", answer="珠穆朗玛峰"), text)


def test_masking_finds_changed_numbers_but_needs_half_to_be_words():
    rules = {"drop": ["8-gram-masked"], "audit": ["8-gram"]}
    [hit] = hits(Item("add 1 and 2 and 3 and 4"), "Add 50 and ٦ and 700 and 8.", **rules)
    assert (hit["rule"], hit["start"], hit["end"]) == ("8-gram-masked", 0, 26)
    assert not hits(Item("add 1 and 2 and 3 4 5"), "add 5 and 6 and 7 8 9", **rules)
    assert not hits(Item("add 1 and 2 and 3 and 4"), "add 1 and 2 and 3rd and 4", **rules)


def test_items_that_no_drop_rule_finds_with_their_right_answer_are_unchecked():
    items = [Item(run(0, 13)), Item(run(0, 7)), Item(run(0, 4), answer="a"), Item("?", answer="a")]
    items += [Item(run(0, 5), answer="a"), Item(run(0, 2), ["a", run(9, 11)], 1)]
    items += [Item(run(0, 2), ["a", run(9, 11)], marked) for marked in (0, None)]
    assert Index({"quiz": items}).unchecked == {"quiz": (1, 2, 3, 6, 7)}
    grams = Index({"quiz": items}, Rules(["13-gram"], ["short"]))
    assert grams.unchecked["quiz"] == (1, 2, 3, 4, 6, 7)
    assert Index({"quiz": items}, Rules([])).unchecked["quiz"] == tuple(range(8))


def test_an_index_with_no_exact_rule_still_counts_words():
    scan = Index({"quiz": [Item("")]}, Rules([], ["similar"])).scan(["one two", ""])
    assert (scan.words.tolist(), len(scan.hits)) == ([2, 0], 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"drop": ["4-gram"]}, "from 5 to 64"),
        ({"audit": ["65-gram-masked"]}, "from 5 to 64"),
        ({"drop": ["13gram"]}, "unknown rule '13gram'"),
        ({"drop": "short"}, "Give a list"),
        ({"drop": ["10-gram"]}, "listed twice"),
        ({"drop": ["similar"]}, "Move it to audit"),
        ({"words": "ascii"}, "unicode, simple"),
        ({"min_coverage": 50}, "from 0 to 1"),
        ({"min_coverage": float("nan")}, "from 0 to 1"),
    ],
)
def test_wrong_rules_are_refused(given, message):
    with pytest.raises(DecontamError, match=message):
        Rules(**given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((None,), "must be text"),
        (("q", "ab"), "list of texts"),
        (("q", ["a", "b"], 2), "index from 0 to 1"),
        (("q", ["a", "b"], "a"), "fits no choice"),
        (("q", [], 3), "as a string"),
    ],
)
def test_wrong_items_are_refused(given, message):
    with pytest.raises(DecontamError, match=message):
        Item(*given)
