"""`length`, `reject` and `replace`, and what every command says of them."""

import json
import re

import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.printing import printed
from support.projects import QUESTION, load_recipe, texts

STEPS = [
    {"use": "reject", "pattern": "(?i)LOREM"},
    {"use": "length", "min": 30},
    {"use": "replace", "pattern": r"ap(p)le", "with": r"é\1"},
    {"use": "reject", "pattern": "ép ép"},
    {"use": "length", "max": 90},
]


def by_hand(text):
    """The prepared text, and the step of STEPS that removes it."""
    if "lorem" in text.lower():
        return text, "reject"
    if len(text) < 30:
        return text, "length"
    text = text.replace("apple", "ép")
    return text, "reject 2" if "ép ép" in text else "length 2" if len(text) > 90 else None


@pytest.fixture
def prepared(project):
    rows = [*texts("web", 200), "Lorem " + QUESTION, QUESTION]
    project.source("web", rows, files=2, prepare=list(STEPS), max_epochs=3, order="listed")
    project.mix("main", 40, {"web": 1})
    project.expected = [by_hand(text) for text in rows]
    steps = [step for _, step in project.expected]
    project.counts = {step: steps.count(step) for step in steps if step}
    assert len(project.counts) == 4
    return project


def test_steps_run_in_order_and_each_is_counted(prepared):
    shares = {step: count / 202 for step, count in prepared.counts.items()}
    sampled, result = prepared.plan(), prepared.run()
    assert sampled.sources[0].filtered_by == prepared.plan().sources[0].filtered_by == shares
    kept = {text for text, step in prepared.expected if not step} - {QUESTION}
    assert set(prepared.documents()["web"]) == kept
    report = printed(pipelines.report(out=prepared.out))
    found = json.loads((prepared.out / "report/report.json").read_text())["sources"]["web"]
    assert found["filtered_by"] == prepared.counts
    assert (found["rows"], found["filtered"]) == (202, sum(prepared.counts.values()))
    assert (found["kept"], found["dropped"], found["dropped_words"]) == (len(kept), 1, 16)
    for step, count in prepared.counts.items():
        assert f"{count} by {step}" in printed(result) and re.search(rf"{step} +{count}", report)
    assert f"Words dropped: web 16 ({16 / found['words']:.2%})" in printed(result)
    assert f"{16 / found['words']:.2%} of the words" in printed(prepared.plan())


def test_only_a_last_length_changes_without_tokenizing(prepared):
    steps = prepared.tables["sources"]["web"]["prepare"]
    prepared.run()
    steps[-1] = {"use": "length", "min": 40, "max": 100}
    again = prepared.run()
    assert (again.scanned, again.tokenized) == (0, 0)
    lengths = [len(text) for text in prepared.documents()["web"]]
    assert 40 <= min(lengths) < 90 < max(lengths) <= 100
    assert pipelines.clean(recipe=prepared.recipe, out=prepared.out).freed == 0
    steps[1] = {"use": "length", "min": 31}
    assert prepared.run().tokenized == 1


def test_inspect_shows_what_is_kept_and_what_each_step_removes(prepared):
    def inspect(**options):
        return pipelines.inspect(source="web", recipe=prepared.recipe, out=prepared.out, **options)

    everything = [*inspect(limit=999).documents, *inspect(limit=999, removed=True).documents]
    places = {(d.file, d.row): (d.text, d.removed_by) for d in everything}
    assert [places[place] for place in sorted(places)] == prepared.expected
    few = inspect(limit=4, removed=True)
    assert {each.removed_by for each in few.documents} == set(few.filtered_by)
    assert few.filtered_by == prepared.counts
    assert "web/001.jsonl, row 99 (91 characters), removed by reject\n" in printed(few)
    assert "Removed of the 202 that were prepared: 1 (0.50%) by reject, " in printed(few)
    del prepared.tables["sources"]["web"]["prepare"]
    with pytest.raises(CleanmixError, match="has no `prepare`"):
        inspect(removed=True)


def test_a_leak_that_a_step_creates_is_dropped_and_shown(project):
    step = {"use": "replace", "pattern": "#", "with": ""}
    project.source("web", [*texts("web", 50), "see " + "#".join(QUESTION), "##"], prepare=[step])
    project.mix("main", 2, {"web": 1})
    [source] = project.run().mixes[0].sources
    assert (source.dropped, source.removed) == (1, {"replace": 1})
    [match] = pipelines.show(out=project.out).matches
    assert (match.place.file, match.place.row) == ("web/000.jsonl", 50)
    assert (match.excerpt.before, match.excerpt.match) == ("see ", QUESTION)
    assert pipelines.verify("main", out=project.out).ok


def test_a_parts_own_steps_replace_its_sources_and_a_generator_takes_steps(project):
    upper = {"use": "replace", "pattern": "^[a-z]", "with": "X"}
    for name in "ab":
        project.write(f"{name}.jsonl", [name * 3])
    parts = [{"files": "a.jsonl"}, {"files": "b.jsonl", "prepare": [upper | {"with": "Y"}]}]
    project.tables["sources"] = {
        "two": {"parts": parts, "prepare": [upper]},
        "made": {"generator": "brackets", "prepare": [{"use": "length", "max": 80}]},
    }
    two, made = (
        pipelines.inspect(source=name, recipe=project.recipe, out=project.out).documents
        for name in ("two", "made")
    )
    assert [each.text for each in two] == ["Xaa", "Ybb"]
    assert len(made) == 5 and max(len(each.text) for each in made) <= 80


def test_a_clean_copy_has_no_row_that_a_step_removed(prepared):
    to = prepared.folder / "kept"
    with pytest.warns(CleanmixWarning, match="before you train on them"):
        pipelines.scan(recipe=prepared.recipe, out=prepared.out, keep=to, workers=1)
    lines = (line for path in sorted(to.rglob("*.jsonl")) for line in path.read_text().splitlines())
    kept = [each for each in prepared.expected[:200] if not each[1]]
    assert [by_hand(json.loads(line)["text"]) for line in lines] == kept


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            [{"use": "reject", "pattern": "a("}],
            r"prepare\[0\].pattern: is not an RE2 pattern: miss",
        ),
        ([{"use": "reject", "pattern": "(?<=a)b"}], "RE2 has no look-ahead"),
        ([{"use": "reject", "pattern": "\bword"}], "has a backspace"),
        ([{"use": "replace", "pattern": r"a\C", "with": ""}], "half a character"),
        ([{"use": "replace", "pattern": "(a)", "with": r"\2"}], "`with` cannot be filled in"),
        ([{"use": "replace", "pattern": "a"}], r"prepare\[0\]: needs `with`"),
        (
            [{"use": "replace", "pattern": "a", "wiht": ""}],
            "wiht: unknown key. Did you mean 'with'",
        ),
        ([{"use": "lenght", "min": 1}], "no step 'lenght'. Did you mean 'length'"),
        ([{"use": "length"}], "needs `min` or `max`"),
        ([{"use": "length", "min": 9, "max": 8}], "is above max"),
        ([{"use": "length", "min": "9"}], "min: should be a whole number"),
        ([{"use": "split", "chars": 9}, {"use": "length", "min": 1}], "Move `split` to the end"),
        ([{"use": "my code:fix"}], 'should have the form "module:name"'),
        ([{"use": "a.b.Filter"}], 'needs a colon before its name: "a.b:Filter"'),
        ([{"use": "a:fix", "columns": ["{url}"]}], "Only a template needs braces. Write 'url'"),
        ([{"use": "a:fix", "columns": ["turns[*].role"]}], 'Name the whole list: "turns"'),
        ([{"use": "replace", "pattern": "a", "with": r"\n"}], "line break needs double quotes"),
        ([{"use": "length", "min": 1}] * 241, "has 241 steps; the limit is 240"),
        (["length"], "should be a table with `use`"),
        ({"use": "length", "min": 1}, "prepare: should be a list"),
    ],
)
def test_a_bad_step_is_refused_when_the_recipe_is_loaded(project, steps, message):
    project.source("web", ["text"], prepare=steps)
    with pytest.raises(CleanmixError, match=message):
        load_recipe(project.recipe)


@pytest.mark.slow
def test_the_longest_list_still_gives_each_document_its_own_fate(project):
    steps = [{"use": "length", "min": 1}] * 239 + [{"use": "length", "min": 6}]
    rows = ["short", QUESTION, *texts("web", 4) * 2]
    project.source("web", rows, prepare=steps, validation_documents=1, max_epochs=9)
    project.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    project.mix("main", 1, {"web": 1})
    project.run()
    found = project.findings()["sources"]["web"]
    assert found["filtered_by"] == {"length 240": 1}
    assert [found[fate] for fate in ("dropped", "held_out", "duplicates", "kept")] == [1, 2, 3, 3]


def test_where_is_refused_a_value_for_each_element(project):
    project.source("web", ["text"], where={"turns[*].role": "user"})
    with pytest.raises(CleanmixError, match="`where` compares one value a row"):
        load_recipe(project.recipe)


@pytest.mark.parametrize("pattern", [r"\bспам\b", r"\b(?:spam|спам|ham)\b", r"(?i)\bcafé\b"])
def test_a_word_edge_that_could_not_be_found_is_refused(project, pattern):
    rows = ["спам тут", "un café", "антиспам cafés"]
    project.source("web", rows, prepare=[step := {"use": "reject", "pattern": pattern}])
    with pytest.raises(CleanmixError, match="beside a letter outside ASCII") as error:
        load_recipe(project.recipe)
    before, after = re.findall(r"\(\S+\|\S+\)", str(error.value).partition("Write")[2])
    step["pattern"] = pattern.replace(r"\b", before, 1).replace(r"\b", after) + r"|\bnaïve\b"
    found = pipelines.inspect(source="web", recipe=project.recipe, out=project.out)
    assert found.filtered_by == {"reject": 1}


def replaced(project, pattern, written):
    project.source(
        "web", ["pay 7"], prepare=[{"use": "replace", "pattern": pattern, "with": written}]
    )
    [document] = pipelines.inspect(source="web", recipe=project.recipe, out=project.out).documents
    return document.text


@pytest.mark.parametrize(
    ("spelled", "number"),
    [
        *((each, "2") for each in ("$2", "${2}", "$sum", "${sum}", "$<sum>")),
        *((each, "0") for each in ("$0", "$&")),
    ],
)
def test_a_group_named_with_a_dollar_is_refused_with_its_spelling(project, spelled, number):
    pattern = r"(y )(?P<sum>\d)"
    with pytest.raises(CleanmixError, match=rf"has {re.escape(spelled)},.* write \\{number} for"):
        replaced(project, pattern, rf"\1{spelled}")
    assert replaced(project, pattern, f"[\\{number}]") == {"2": "pa[7]", "0": "pa[y 7]"}[number]
    assert replaced(project, pattern, f"\\{spelled}") == f"pa{spelled}"


@pytest.mark.parametrize(
    ("written", "text"), [("$5", "$5"), (r"$\1", "$7"), (r"$$\1$$ $x", "$$7$$ $x"), (r"\\$", "\\$")]
)
def test_a_dollar_that_names_no_group_is_text(project, written, text):
    assert replaced(project, r"(\d)", written) == f"pay {text}"
