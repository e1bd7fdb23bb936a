"""What is read of a conversation's turns, as the scan and `inspect` see it."""

import json

import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import QUESTION
from support.saved import save

ASKED = {"role": "user", "content": "Look it up."}
ANSWER = {"role": "assistant", "content": "Done."}


def with_turns(project, *turns, **keys):
    """A conversation for each of the turns."""
    rows = [{"messages": [ASKED, turn, ANSWER]} for turn in turns]
    project.source("chat", rows, messages="messages", order="listed", **keys)
    return {"recipe": project.recipe, "out": project.out}


def shown(options):
    return [each.text for each in pipelines.inspect(source="chat", **options).documents]


def result(content):
    return {"role": "tool", "content": content}


def test_the_scan_reads_through_the_escapes_of_json_in_a_text(project):
    lines = json.dumps("\n".join(QUESTION.split()))
    spelled = "".join(f"\\u{ord(each):04X}" for each in QUESTION)
    twice = f'{{"page": {lines}, "page": ""}}'
    leaks = [result(each) for each in (f"[{lines}]", lines, f'{{"page": "{spelled}"}}', twice)]
    leaks.append({"role": "assistant", "tool_calls": [{"name": "f", "arguments": twice}]})
    options = with_turns(project, *leaks, result('["half \\ud83d\\n"]'))
    found = pipelines.scan(workers=1, **options).sources["chat"]
    assert (found.dropped, found.kept) == (len(leaks), 1)


def test_a_result_that_is_not_json_keeps_its_backslashes_and_an_empty_one_its_brackets(project):
    texts = shown(with_turns(project, result('print("a\\n")'), result([])))
    assert [text.split("\n\n")[1] for text in texts] == ['tool: print("a\\n")', "tool: []"]


@pytest.mark.parametrize("key", ["refusal", "function_calls", "functions"])
def test_text_under_another_key_of_a_turn_is_scanned(project, key):
    turns = ({"role": "assistant", "content": None, key: text} for text in (QUESTION, "", None))
    found = pipelines.scan(workers=1, **with_turns(project, *turns)).sources["chat"]
    assert (found.dropped, found.kept) == (1, 2)


@pytest.mark.parametrize("file", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize(
    ("key", "column", "value"),
    [
        ("system", "system", "Rhyme."),
        ("system", "system_prompt", "Hum."),
        ("tools", "tools", "[1]"),
    ],
)
def test_instructions_beside_the_turns_must_be_named_or_given_up(project, file, key, column, value):
    rows = [{"messages": [ASKED, ANSWER], column: each} for each in (None, "", value)]
    save(project.folder / file, rows)
    keys = {"files": file, "messages": "messages", "order": "listed", "bad_rows": "skip"}

    def read(**more):
        project.tables["sources"]["chat"] = keys | more
        return [value in text for text in shown({"recipe": project.recipe, "out": project.out})]

    with pytest.raises(CleanmixError, match=f'(?s)row 2.*{key} = false.*{key} = "{column}"'):
        read()
    assert read(**{key: column}) == [False, False, True]
    assert read(**{key: False}) == [False] * 3


def test_nulls_stay_in_turns_that_parquet_holds_as_json_text(project):
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"unit": None}}]}
    save(project.folder / "a.parquet", [{"messages": json.dumps([ASKED, call])}])
    project.tables["sources"]["chat"] = {"files": "a.parquet", "messages": "messages"}
    [text] = shown({"recipe": project.recipe, "out": project.out})
    assert text.endswith('f: {"unit": null}')


@pytest.mark.parametrize("weight", [0.5, 2, "low"])
def test_a_weight_that_a_mask_cannot_give_is_refused(project, weight):
    with pytest.raises(CleanmixError, match=r"messages\[1\] has the weight .*only 0 and 1"):
        shown(with_turns(project, ANSWER | {"weight": weight}))
