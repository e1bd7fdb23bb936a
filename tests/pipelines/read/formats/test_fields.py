import datetime
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from pipelines import CleanmixError, CleanmixWarning
from support.saved import EVERY, TYPED, Read, read, save

NESTED = [
    {"text": "page", "meta": {"n": 1, "a.b": "dot"}, "turns": [{"text": "a"}, {"text": "b"}]},
    {"text": "page", "meta": None, "turns": []},
    {"text": "page", "meta": {"n": 3, "a.b": None}, "turns": None},
    {"text": "page", "meta": {"n": 4, "a.b": ""}, "turns": [{"text": "c"}]},
    {"text": "page", "meta": {"n": None, "a.b": ""}, "turns": [None, {"text": "d"}]},
]
SCORED = [
    {"text": "a", "kind": "web", "score": 3, "ok": True},
    {"text": "b", "kind": "book", "score": 2.5, "ok": False},
    {"text": "", "kind": "web", "score": 4, "ok": True},
    {"text": "d", "kind": None, "score": None, "ok": None},
    {"text": "e", "kind": "code", "score": 1, "ok": True},
]


@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{turns[0].text}", Read(["a", "c"], [0, 3], empty=3)),
        ("{turns[1].text}", Read(["b", "d"], [0, 4], empty=3)),
        ("{turns[-1].text}", Read(["b", "c", "d"], [0, 3, 4], empty=2)),
        ("{turns[*].text}", Read(["a\nb", "c", "\nd"], [0, 3, 4], empty=2)),
        ("{meta.n}:{turns[*].text}", Read(["1:a\n1:b", "4:c", ":\n:d"], [0, 3, 4], empty=2)),
        ('{meta["a.b"]}', Read(["dot"], [0], empty=4)),
        ("{{{meta.n}}} {turns[0].text}", Read(["{1} a", "{3} ", "{4} c"], [0, 2, 3], empty=2)),
    ],
)
def test_nested_fields_read_the_same_from_every_format(tmp_path, name, template, expected):
    assert read(save(tmp_path / name, NESTED), template) == expected


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    "kind",
    [
        pa.large_list(pa.large_string()),
        pa.list_(pa.string(), 2),
        pa.list_(pa.string_view()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
    ],
    ids=str,
)
def test_every_kind_of_list(tmp_path, name, kind):
    path = save(tmp_path / name, pa.table({"x": pa.array([["a", "b"], ["c", None]] * 5, kind)}))
    assert read(path, "{x[0]}{x[-1]}").texts == ["ab", "c"] * 5
    assert read(path, "<{x[*]}>").texts == ["<a>\n<b>", "<c>\n<>"] * 5


def plainly(row):
    """What the template of the next test means."""
    turns = [
        (row["id"] or "", turn["who"] or "", word or "")
        for turn in filter(None, row["turns"] or [])
        for word in turn["words"] or []
    ]
    return "\n".join("{}/{}: {}".format(*each) for each in turns) if any(map(any, turns)) else ""


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize("seed", range(4))
def test_lists_within_lists_equal_a_plain_loop(tmp_path, small_blocks, name, seed):
    draw = random.Random(seed)

    def text():
        return draw.choice([None, "", "", "é", "some words"])

    def some(make):
        return draw.choice([None, *[[make() for _ in range(draw.randrange(4))]] * 5])

    def turn():
        return draw.choice([None, *[{"who": text(), "words": some(text)}] * 5])

    rows = [{"id": text(), "n": draw.randrange(4), "turns": some(turn)} for _ in range(80)]
    options = {"row_group_size": 9} if name == "a.parquet" else {}
    path = save(tmp_path / name, rows, **options)
    found = read(path, "{id}/{turns[*].who}: {turns[*].words[*]}", {"n": {"min": 1}})
    expected = {at: text for at, row in enumerate(rows) if row["n"] and (text := plainly(row))}
    assert dict(zip(found.rows, found.texts, strict=True)) == expected != {}


def test_a_fault_in_one_element_costs_its_row(tmp_path):
    rows = [{"x": ["a", "b"]}, {"x": ["c", ["d"]]}, {"x": "e"}, {}, {"x": ["f"]}]
    path = save(tmp_path / "a.jsonl", rows)
    with pytest.raises(CleanmixError, match=r"row 1 \(line 2\): x\[\*\] is a list"):
        read(path, "{x[*]}")
    assert read(path, "{x[*]}", skip=True) == Read(["a\nb", "f"], [0, 4], empty=1, skipped=2)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_map_is_read_like_an_object(tmp_path, name):
    maps = pa.array([[("en", "cat")], None, [("fr", "chat")]], pa.map_(pa.string(), pa.string()))
    path = save(tmp_path / name, pa.table({"word": maps, "text": ["a", "b", "c"]}))
    assert read(path, "{word.fr}") == Read(["chat"], [2], empty=2)
    assert read(path).texts == ["a", "b", "c"]
    with pytest.raises(CleanmixError, match=r"word has no field 'de'.*en, fr"):
        read(path, "{word.de}")


@pytest.mark.parametrize("name", TYPED)
def test_numbers_and_booleans_read_the_same_from_every_format(tmp_path, name):
    records = [
        {"x": x, "big": 2**60 + 1, "ok": x == 3}
        for x in (3, 51.0, 0.1, -2.5e-7, 1e22, float("nan"))
    ]
    assert read(save(tmp_path / name, records), "{x}").texts == [
        "3",
        "51",
        "0.1",
        "-2.5e-07",
        "1e+22",
    ]
    found = read(tmp_path / name, "{big} {ok}").texts
    assert found[:2] == ["1152921504606846977 true", "1152921504606846977 false"]


def test_narrow_floats_decimals_and_dates_read_as_they_were_written(tmp_path):
    columns = {
        "single": pa.array([0.7], pa.float32()),
        "price": pa.array([Decimal("1.50")]),
        "day": pa.array([datetime.date(2024, 2, 1)]),
    }
    path = save(tmp_path / "a.parquet", pa.table(columns))
    found = read(path, "{single} {price} {day}", {"single": {"min": 0.7}, "price": 1.5})
    assert found.texts == ["0.7 1.5 2024-02-01"]


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"kind": "web"}, Read(["a"], [0], filtered=3, empty=1)),
        ({"kind": ["book", "code"]}, Read(["b", "e"], [1, 4], filtered=3)),
        ({"score": {"min": 2.5, "max": 3}}, Read(["a", "b"], [0, 1], filtered=3)),
        ({"score": [1, 2.5]}, Read(["b", "e"], [1, 4], filtered=3)),
        ({"ok": True, "score": {"max": 3}}, Read(["a", "e"], [0, 4], filtered=3)),
        ({"kind": "none of them"}, Read(filtered=5)),
    ],
)
def test_where_selects_the_same_rows_from_every_format(tmp_path, name, where, expected):
    assert read(save(tmp_path / name, SCORED), where=where) == expected


@pytest.mark.parametrize("name", TYPED)
def test_where_reaches_nested_fields(tmp_path, name):
    assert read(save(tmp_path / name, NESTED), where={"meta.n": {"min": 3}}).rows == [2, 3]


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"score": "3"}, "score is a number .* compares it with text"),
        ({"kind": {"min": 1}}, r"kind is text \('web'\), but .* a number"),
        ({"ok": 1}, "ok is a boolean .* a number"),
        ({"score": True}, "score is a number .* a boolean"),
    ],
)
def test_where_never_compares_unlike_types(tmp_path, name, where, message, skip):
    with pytest.raises(CleanmixError, match=f"{name}, row 0.*: {message}"):
        read(save(tmp_path / name, SCORED), where=where, skip=skip)


@pytest.mark.parametrize("near", ["EN", " en", "ｅｎ", "en."])
def test_where_is_exact_but_warns_of_a_value_that_nearly_matches(tmp_path, near):
    path = save(tmp_path / "a.jsonl", [{"text": "a", "lang": lang} for lang in ("en", "de", near)])
    with pytest.warns(CleanmixWarning, match=f"lang = 'en'.*{near!r}"):
        assert read(path, where={"lang": "en"}) == Read(["a"], [0], filtered=2)


def test_a_csv_cell_that_is_no_number_is_not_compared_with_one(tmp_path):
    (tmp_path / "a.csv").write_text('text,score\na,3\nb,"2,5"\n')
    with pytest.raises(CleanmixError, match=r"row 1 \(line 3\): score is text \('2,5'\)"):
        read(tmp_path / "a.csv", where={"score": {"min": 3}})


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("name", EVERY)
def test_a_missing_column_is_named_with_those_available(tmp_path, name, skip):
    path = save(tmp_path / name, SCORED)
    ending = r"Available: text, kind, score, ok\."
    with pytest.raises(CleanmixError, match=f"{name}: .*'Text'. Did you mean 'text'. {ending}"):
        read(path, "{Text}", skip=skip)
    with pytest.raises(CleanmixError, match=f"{name}: there is no column 'lang'. {ending}"):
        read(path, where={"lang": "en"}, skip=skip)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("name", TYPED)
@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{turns}", r"turns is a list, not text.*\{turns\[\*\].text\}"),
        ("{meta}", r"meta is an object, not text.*\{meta.n\}.*Available: n, a.b"),
        ("{turns.text}", r"turns is a list, so it holds no turns.text"),
        ("{text[0]}", r"text is text, so it holds no text\[0\]"),
        ("{turns[0].txt}", r"turns\[0\] has no field 'txt'. Did you mean 'text'"),
        ("{turns[*].txt}", r"turns\[\*\] has no field 'txt'. Did you mean 'text'"),
        ("{turn[*].text}", r"there is no column 'turn'"),
        ("{text[*]}", r"text is text, "),
        ("{turns[2].text}", r"turns is too short in every row"),
    ],
)
def test_a_field_that_is_not_text_is_refused(tmp_path, name, template, message, skip):
    with pytest.raises(CleanmixError, match=f"{name}.*: {message}"):
        read(save(tmp_path / name, NESTED), template, skip=skip)


def test_a_few_rows_without_the_column_are_empty_and_many_are_bad(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"id": 1}] * 3 + [{"text": "late"}])
    assert read(path) == Read(["late"], [3], empty=3)
    save(path, [{"content": "lost"}] * 500 + [{"text": "late"}])
    with pytest.raises(CleanmixError, match=r"row 0 .* 499 more rows.*Available: content"):
        read(path)
    assert read(path, skip=True) == Read(["late"], [500], skipped=500)


def test_a_list_in_one_row_is_a_bad_row_unless_where_leaves_it_out(tmp_path):
    path = save(tmp_path / "a.jsonl", [{"text": "a", "n": 1}, {"text": ["b"], "n": 2}])
    with pytest.raises(CleanmixError, match=r"a.jsonl, row 1 \(line 2\): text is a list"):
        read(path)
    assert read(path, skip=True) == Read(["a"], [0], skipped=1)
    assert read(path, where={"n": 1}) == Read(["a"], [0], filtered=1)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_two_columns_of_one_name_are_refused(tmp_path, name):
    if name == "a.csv":
        (tmp_path / name).write_text("text,text\na,b\n")
    else:
        save(tmp_path / name, pa.table([["a"], ["b"]], names=["text", "text"]))
    with pytest.raises(CleanmixError, match="Rename one"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_conversations_are_advised_to_be_joined_and_a_wrapped_file_is_not(tmp_path, name):
    row = {"turns": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]}
    template = "{turns[*].from} {turns[*].value}"
    path = save(tmp_path / name, [row, row])
    with pytest.raises(CleanmixError) as refusal:
        read(path)
    assert f'To join all turns of a row, write "{template}"' in str(refusal.value)
    assert read(path, text=template).texts == ["human Hi\ngpt Hello"] * 2
    with pytest.raises(CleanmixError) as refusal:
        read(save(tmp_path / f"one-{name}", [row]))
    assert "To join" not in str(refusal.value)
