import pytest
from hypothesis import given, strategies as st

from pipelines._errors import CleanmixError
from pipelines._recipe.templates import (
    MAX_STEPS,
    Field,
    needs_field,
    parse_field,
    parse_records,
    parse_template,
)

NAMES = st.text(st.characters(exclude_characters='"{}'), max_size=6)
STEPS = NAMES | st.integers(-99, 99) | st.just(...)
FIELDS = st.builds(Field, NAMES, st.lists(STEPS, max_size=4).map(tuple))


def test_a_template_is_text_and_fields():
    assert parse_template('Q: { a b }{{{t[-1].x}}}{["x.y"][0]}').pieces == (
        "Q: ",
        Field("a b"),
        "{",
        Field("t", (-1, "x")),
        "}",
        Field("x.y", (0,)),
    )


@pytest.mark.parametrize(
    "text",
    ["{", "a}", "{}", "{a:>999}", "{a!r}", "{a.}", "{a[b]}", "{a[0}", "{[0]}", "{a{b}}", "{a[0]b}"],
)
def test_anything_but_a_lookup_is_refused(text):
    with pytest.raises(CleanmixError, match=r"unmatched|not a field"):
        parse_template(text)


def test_a_column_name_without_braces_is_refused():
    with pytest.raises(CleanmixError, match=r"names no field.*\{body\}"):
        needs_field("body")


def test_a_template_runs_through_one_list_or_lists_within_it():
    lists = parse_template("{a[*].x} {b} {a[*].y[*]}").lists
    assert [str(each) for each in lists] == ["a", "a[*].y"]
    for text in ("{a[*]} {b[*]}", "{a[*].x[*]} {a[*].y[*]}", "{a[0][*]} {a[*]}"):
        with pytest.raises(CleanmixError, match="two different lists"):
            parse_template(text)


@pytest.mark.parametrize(
    "given", ["data", "data[0]", "data[]", ".data[]", "data[:]", "data.*", "$.data", "{data[*]}"]
)
def test_the_advice_on_records_is_the_path_that_was_meant(given):
    with pytest.raises(CleanmixError, match=r'as in "data\[\*\]"'):
        parse_records(given)
    assert parse_records('["a[]"][*].b[*]') == ("a[]", ..., "b", ...)


def test_depth_is_limited():
    assert len(parse_field(".".join("a" * MAX_STEPS)).path) == MAX_STEPS
    with pytest.raises(CleanmixError, match="levels deep"):
        parse_field(".".join("a" * (MAX_STEPS + 1)))


@given(FIELDS)
def test_a_field_as_messages_spell_it_parses_to_itself(field):
    assert parse_template(f"{{{field}}}").pieces == (field,)


@given(st.text('{}[]."a0*- \n:!é', max_size=24))
def test_any_text_is_refused_or_survives_being_written_out(text):
    try:
        pieces = parse_template(text).pieces
    except CleanmixError:
        return
    spelled = "".join(
        f"{{{each}}}" if isinstance(each, Field) else each.replace("{", "{{").replace("}", "}}")
        for each in pieces
    )
    assert parse_template(spelled).pieces == pieces
