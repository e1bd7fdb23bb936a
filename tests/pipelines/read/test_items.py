import re
import tomllib

import pytest

from decontam import Index, Item
from pipelines._errors import CleanmixError
from pipelines._read.items import read_items
from pipelines._recipe.model import EvalSet
from pipelines._recipe.presets import PRESETS
from support.saved import EVERY, TYPED, save

PAIR = {"choices": ["{a}", "{b}"], "answer": "{right}"}


def items_of(path, question="{q}", **keys):
    spec = EvalSet(**{"files": path.name, "question": question, **keys})
    return read_items("quiz", [(path, path.name)], spec)


def pairs(*answers):
    return [{"q": "Which?", "a": "sun", "b": "moon", "right": each} for each in answers]


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    "answers", [(1, 0, -1, None), ("1", " 0", "-1", ""), (1.0, 0.0, -1.0, None)]
)
def test_an_answer_is_an_index_or_unmarked(tmp_path, name, answers):
    found = items_of(save(tmp_path / name, pairs(*answers)), **PAIR)
    assert found == [Item("Which?", ("sun", "moon"), each) for each in (1, 0, None, None)]


@pytest.mark.parametrize(
    ("labels", "answer"),
    [
        (["A", "B", "C"], "B"),
        (["1", "2"], 2),
        (["{a}", "{b}"], "moon"),
        (["true", "false"], False),
        (["1", "-1"], -1),
    ],
)
def test_with_labels_an_answer_is_one_of_them(tmp_path, labels, answer):
    assert items_of(save(tmp_path / "a.jsonl", pairs(answer)), **PAIR, labels=labels)[0].answer == 1


@pytest.mark.parametrize("name", TYPED)
def test_choices_and_labels_from_list_columns(tmp_path, name):
    rows = [
        {"q": "One?", "c": {"text": ["x", "y", "z"], "label": ["A", "B", "C"]}, "key": "C"},
        {"q": "Two?", "c": {"text": ["x", None], "label": ["1", "2"]}, "key": "1"},
    ]
    found = items_of(
        save(tmp_path / name, rows), choices="{c.text}", labels="{c.label}", answer="{key}"
    )
    assert found == [Item("One?", ("x", "y", "z"), 2), Item("Two?", ("x", ""), 0)]


@pytest.mark.parametrize("name", TYPED)
def test_without_choices_an_answer_is_text(tmp_path, name):
    path = save(tmp_path / name, [{"q": "Sum?", "n": n} for n in (51.0, -1, 0.5, None)])
    assert [item.answer for item in items_of(path, answer="{n}")] == ["51", "-1", "0.5", None]


@pytest.mark.parametrize(
    ("answer", "labels"),
    [
        (2, ()),
        (-2, ()),
        ("B", ()),
        ("moon", ()),
        (True, ()),
        (0.5, ()),
        (1, ["A", "B"]),
        ("C", ["A", "B", "C"]),
        ("b", ["A", "B"]),
    ],
)
def test_an_answer_that_fits_no_choice_is_an_error(tmp_path, answer, labels):
    path = save(tmp_path / "a.jsonl", pairs(None, answer))
    with pytest.raises(CleanmixError, match=r"^evals.quiz: a.jsonl, row 1 .*fits none.*labels"):
        items_of(path, **PAIR, labels=labels)


def test_a_repeated_label_is_an_error_unless_its_choices_are_equal(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"q": "Q", "c": ["x", "y", "y"], "l": ["x", "y"], "k": "y"}])
    assert items_of(path, choices="{c}", labels="{c}", answer="{k}")[0].answer == 1
    with pytest.raises(CleanmixError, match="the label of 2 choices"):
        items_of(path, choices="{c}", labels=["y", "y", "z"], answer="{k}")
    with pytest.raises(CleanmixError, match="3 choices but 2 labels"):
        items_of(path, choices="{c}", labels="{l}", answer="{k}")


@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"question": "{Q}"}, "no column 'Q'. Did you mean 'q'"),
        ({"answer": "{key}"}, "no column 'key'. Available: q, c, turns"),
        ({"answer": "q"}, "names no field"),
        ({"choices": ["q", "c"]}, "without braces"),
        ({"choices": "{q}"}, "q is text, not a list"),
        ({"choices": "{c}"}, "c is an object, not a list. Its fields are: text"),
        ({"choices": "{turns}"}, r'turns\[\*\] is an object.*write "\{turns\[\*\].text\}"'),
        ({"choices": "{q} {c.text}"}, "Give one field that holds a list"),
        ({"answer": "It is {c.text}"}, "c.text is a list, not text"),
        ({"choices": "{turn[*].text}"}, "no column 'turn'"),
    ],
)
def test_a_wrong_field_is_named(tmp_path, name, keys, message):
    path = save(tmp_path / name, [{"q": "Q", "c": {"text": ["x"]}, "turns": [{"text": "x"}]}])
    with pytest.raises(CleanmixError, match=f"^evals.quiz: .*{message}"):
        items_of(path, **keys)


@pytest.mark.parametrize("name", TYPED)
def test_choices_and_labels_from_a_list_of_objects(tmp_path, name):
    def options(**texts):
        return [{"label": label, "text": text} for label, text in texts.items()]

    rows = [
        {"q": {"stem": "One?", "options": options(A="x", B=None, C="z")}, "key": "C"},
        {"q": {"stem": "Two?", "options": None}, "key": None},
    ]
    path, labels = save(tmp_path / name, rows), "{q.options[*].label}"
    found = items_of(
        path, "{q.stem}", choices="{q.options[*].text}.", labels=labels, answer="{key}"
    )
    assert found == [Item("One?", ("x.", "", "z."), 2), Item("Two?")]
    found = items_of(path, "{q.stem} {q.options[*].text}", choices=["{key}", labels])
    assert found == [Item("One? x\nOne? \nOne? z", ("C", "A", "B", "C")), Item("", ("",))]


@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize("answer", ["{texts}", "{texts[*]}"])
def test_each_of_several_right_answers_ends_a_string(tmp_path, name, answer):
    rows = [{"q": "Who?", "texts": texts} for texts in (["a", "b", "a"], ["a", " "], [], None)]
    found = items_of(save(tmp_path / name, rows), answer=answer)
    assert [item.strings for item in found] == [("Who? a", "Who? b"), ("Who? a",), *[("Who?",)] * 2]
    assert found[1].answer == "a"


def test_a_leak_is_found_with_any_of_several_right_choices(tmp_path):
    row = {"q": "Which lights the sky?", "c": ["the hot sun", "an old boot", "the full moon"]}
    path = save(tmp_path / "a.jsonl", [row | {"k": k} for k in ("B", ["C"], ["A", "C"])])
    keys = {"choices": "{c}", "labels": ["A", "B", "C"], "answer": "{k}"}
    found = items_of(path, **keys)
    assert [item.answer for item in found] == [1, 2, None]
    leaks = [f"{row['q']} {choice}" for choice in row["c"][::2]]
    assert Index({"quiz": found[2:]}).scan(leaks).dropped.all()
    with pytest.raises(CleanmixError, match="'D' fits none"):
        items_of(save(path, [row | {"k": ["A", "D"]}]), **keys)


def test_choices_may_be_fixed_words(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"q": "Is it?", "right": True}])
    found = items_of(path, choices=["no", "yes"], labels=["false", "true"], answer="{right}")
    assert found == [Item("Is it?", ("no", "yes"), 1)]


def test_items_are_numbered_through_the_files_in_sorted_order(tmp_path):
    late = save(tmp_path / "b.jsonl", [{"q": "third"}])
    early = save(tmp_path / "a.parquet", [{"q": "first"}, {"q": None}])
    spec = EvalSet(files="*", question="Q: {q}")
    found = read_items("quiz", [(late, late.name), (early, early.name)], spec)
    assert [item.question for item in found] == ["Q: first", "", "Q: third"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "has no rows"),
        (b"\n\n", "has no rows"),
        (b'{"q": ""}\n{"q": null}', "no row has any text"),
        (b'{"q": "a"}\n{"q": "\xff"}', "row 1 .*not valid UTF-8"),
        (b'{"q": "a"}\n{"q": "b', "row 1 .*not valid JSON"),
        (b'{"q": "a"}\n{"question": "b"}', "row 1 .*no column 'q'"),
    ],
)
def test_an_empty_or_damaged_eval_set_is_an_error(tmp_path, data, message):
    (tmp_path / "a.jsonl").write_bytes(data)
    with pytest.raises(CleanmixError, match=message) as caught:
        items_of(tmp_path / "a.jsonl")
    assert "skip" not in str(caught.value)


def test_plain_text_has_an_item_a_line(tmp_path):
    (tmp_path / "a.txt").write_text("One?\n\nTwo?\n")
    assert items_of(tmp_path / "a.txt", "{text}") == [Item("One?"), Item("Two?")]


def test_the_hellaswag_preset_removes_markers(tmp_path):
    row = {
        "ctx": "[header] How to nap [title] Lie down.",
        "endings": ["[step] Rest.", "Run."],
        "label": "0",
    }
    path = save(tmp_path / "a.parquet", [row])
    found = read_items("hellaswag", [(path, path.name)], EvalSet(**PRESETS["hellaswag"]))
    assert found == [Item("How to nap Lie down.", ("Rest.", "Run."), 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "file", "count"),
    [
        ("piqa", "piqa_validation", 1838),
        ("arc_easy", "arc_easy_validation", 570),
        ("arc_challenge", "arc_challenge_test", 1172),
        ("gsm8k", "gsm8k_test", 1319),
        ("asdiv", "asdiv", 2305),
        ("svamp", "svamp", 1000),
        ("mmlu", "mmlu_test", 14042),
    ],
)
def test_presets_read_the_real_sets(shared_data, preset, file, count):
    path = shared_data / "evals" / f"{file}.jsonl.gz"
    found = read_items(preset, [(path, path.name)], EvalSet(**PRESETS[preset]))
    assert len(found) == count
    assert all(item.question and item.answer is not None for item in found)


def advised(error):
    """The keys that a refusal gives."""
    lines = re.findall(r'\w+ = "[^"]*"', str(error.value))
    lines += [f"question = {each}" for each in re.findall(r'write ("{.*?")', str(error.value))]
    return tomllib.loads("\n".join(lines))


@pytest.mark.parametrize(
    ("gaps", "blank"),
    [(["_"] * 3, "[MASK]"), (["[MASK]"] * 3, "[mask]"), (["_"] * 3, "___"), (["_", "_", "@"], "@")],
)
def test_a_blank_that_the_questions_spell_otherwise_is_refused(tmp_path, gaps, blank):
    sentence = "The kettle would not fit since {} was far too wide"
    rows = [{"q": sentence.format(gap), "a": "the lid", "b": "it"} for gap in gaps]
    path, keys = save(tmp_path / "a.jsonl", rows), {"choices": ["{a}", "{b}"]}
    with pytest.raises(CleanmixError, match=r"^evals.quiz: the blank .* is in [01] of 3") as error:
        items_of(path, blank=blank, **keys)
    index = Index({"quiz": items_of(path, **keys | advised(error))})
    assert index.scan([sentence.format("the lid")]).dropped.all()


def test_a_blank_is_refused_if_no_question_has_a_gap_or_remove_takes_it(tmp_path):
    path = save(tmp_path / "a.jsonl", [pairs(0)[0] | {"q": "Which ## is it?"}])
    for keys in ({"blank": "_"}, {"blank": "##", "remove": ["##"]}):
        with pytest.raises(CleanmixError, match="or leave it out"):
            items_of(path, **PAIR, **keys)


@pytest.mark.filterwarnings("error")
def test_a_gap_is_filled_without_a_blank(tmp_path):
    questions = ["Pick _ now", "A____ too", "Take <Mask>", "Call my_name or name_", "Go # or _"]
    path = save(tmp_path / "a.jsonl", [pairs(0)[0] | {"q": each} for each in questions])
    assert [item.blank for item in items_of(path, **PAIR)] == ["_", "____", "<Mask>", None, "_"]
    assert {item.blank for item in items_of(path)} == {None}


ASKED = [f"Question {n}?" for n in range(4)]
OBJECTS = [{"q": each} for each in ASKED]


@pytest.mark.parametrize(
    ("name", "rows", "keys"),
    [
        ("a.jsonl", [{"data": OBJECTS}], {"question": "{data[0].q}"}),
        ("a.parquet", [{"data": OBJECTS}], {"question": "{data[-1].q}"}),
        ("a.jsonl", [{"data": OBJECTS}], {"question": "{data[*].q}"}),
        ("a.jsonl", [{"data": ASKED}], {"question": "{data[0]}"}),
        ("a.jsonl", [dict(zip("abcd", OBJECTS, strict=True))], {"question": "{a.q}"}),
        ("a.jsonl", [{"q": dict(zip("0123", ASKED, strict=True))}], {"question": "{q.0}"}),
        ("a.jsonl", [{"qas": OBJECTS[:1]}, {"qas": OBJECTS[1:]}], {"question": "{qas[0].q}"}),
        ("a.arrow", [{"all": ASKED[:2]}, {"all": ASKED[2:]}], {"question": "{all[0]}"}),
        (
            "a.jsonl",
            [{"data": [{"qas": OBJECTS[:2]}, {"qas": OBJECTS[2:]}]}],
            {"question": "{data[0].qas[0].q}"},
        ),
        (
            "a.jsonl",
            [{"data": [{"qas": OBJECTS[:2]}, {"qas": OBJECTS[2:]}]}],
            {"question": "{qas[0].q}", "records": "data[*]"},
        ),
    ],
)
def test_items_inside_a_row_are_refused_until_each_is_read(tmp_path, name, rows, keys):
    path = save(tmp_path / name, rows)
    with pytest.raises(CleanmixError, match=f"^evals.quiz: {name} has 4 questions") as error:
        items_of(path, **keys)
    assert items_of(path, **advised(error)) == [*map(Item, ASKED)]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("row", "question"),
    [
        ({"turns": ["Why?", "And then?"]}, "{turns[0]}"),
        ({"messages": [{"content": "Why?"}, {"content": "So."}]}, "{messages[0].content}"),
        ({"pair": ["Why?", "How?"]}, "{pair[0]} {pair[1]}"),
        ({"data": [{"q": "Why?"}]}, "{data[0].q}"),
        ({"q": {"stem": "Why?", "topic": "Causes"}, "id": "x"}, "{q.stem}"),
    ],
)
def test_the_parts_of_one_item_are_not_taken_for_items(tmp_path, row, question, count):
    assert len(items_of(save(tmp_path / "a.jsonl", [row] * count), question)) == count


def test_records_is_not_advised_for_rows_that_have_the_other_fields(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"q": "Which?", "options": [{"text": "sun"}]}])
    with pytest.raises(CleanmixError, match=r"no column 'choices'\. Available: q, options\.$"):
        items_of(path, choices="{choices}")
