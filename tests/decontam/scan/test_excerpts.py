"""Reading only the lines near markup must give the hits of reading all of a document again."""

import pytest

from decontam import Index, Item, Rules
from decontam._scan.batches import versions
from decontam._scan.index import scan_within
from support.hard_text import check_case, long_case

PROSE = "A line of it with nothing in it.\n" * 200
WORDS = [f"{a}{b}m" for a in "abcdefghijklmnopqrst" for b in "abcdefghijklmnopqrst"]


def hits_amid_prose(item, rule, text):
    """Wherever the stretches are cut."""
    texts = [PROSE[shift:] + text + "\n" + PROSE for shift in range(0, 1800, 300)]
    return len(check_case({"quiz": [item]}, Rules([rule], []), texts)) / len(texts)


def test_a_long_document_with_a_stray_tag_is_read_again_only_near_it():
    text = PROSE + "a<b>b\n" + PROSE
    written, *again = versions([text, "No markup."], 64, set())
    assert written.documents.bounds[-1] > len(text)
    assert [each.is_excerpt for each in again] == [True, True]
    assert all(0 < each.documents.bounds[-1] < len(text) / 5 for each in again)


def test_a_match_across_the_join_of_an_excerpt_is_no_hit_and_is_not_counted():
    first, last, filler = " ".join(WORDS[:7]), " ".join(WORDS[7:13]), "of it " * 60 + "." * 140
    lines = [
        f"<p>{filler}",
        f"{filler} {first}",
        *[filler] * 30,
        f"{last} {filler}",
        f"{filler}<p>",
    ]
    text = "\n".join(lines)
    _, excerpt = versions([text], 64, set())
    assert f"{first}\n{last}".encode() in excerpt.documents.data.tobytes()
    index = Index({"quiz": [Item(f"{first} {last} {n}") for n in range(5)]})
    assert not len(scan_within(index, [text], 4).hits)


@pytest.mark.slow
def test_long_hard_cases_equal_the_reference():
    assert sum(len(check_case(*long_case(seed))) for seed in range(180, 188)) > 30


@pytest.mark.parametrize("place", [0, -1])
def test_a_tag_at_one_end_of_a_long_answer_hides_nothing(place):
    copied = [*WORDS]
    copied[place] = "<b>".join(copied[place])
    text = "Which ones? " + " \n".join(copied)
    assert hits_amid_prose(Item("Which ones?", [" ".join(WORDS), "None"], 0), "short", text) == 1


def test_many_number_words_inside_an_altered_question_hide_nothing():
    text = (" seven \n" * 200).join([*WORDS[:5], "<b>".join(WORDS[5]), *WORDS[6:10]])
    assert hits_amid_prose(Item(" ".join(WORDS[:10])), "altered", text) == 1


def test_a_run_whose_first_place_is_in_a_tag_counts_where_it_comes_next():
    run, item = " ".join(WORDS[:8]), Item(" ".join(WORDS[:20]))
    altered = " ".join([run, "other", *WORDS[9:15], "other", *WORDS[16:20]])
    assert hits_amid_prose(item, "altered", f'<a title="{run}">\n{PROSE}{altered}') == 1


@pytest.mark.parametrize(
    "markup",
    [
        f"&lt;a\n{PROSE}>",
        f"<a\n{PROSE}&gt;",
        f"<a\n{PROSE}<b>\n{PROSE}>",
        f"<a\n{PROSE}>",
        "](" + "of it " * 500 + "&#47;)",
        "\\n",
    ],
    ids=range(6),
)
def test_markup_that_rests_on_distant_text_hides_nothing(markup):
    opening = "&quot;" + "of it " * 500
    text = f"{opening}{' '.join(WORDS[:7])} {markup}{' '.join(WORDS[7:14])}"
    assert hits_amid_prose(Item(" ".join(WORDS[:14])), "13-gram", text) == 1
