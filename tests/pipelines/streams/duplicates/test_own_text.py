"""What counts when two documents are compared, and what does not."""

import random

import pyarrow.parquet as pq
import pytest

import pipelines

CHATML = "<|im_start|>{turns[*].role}\n{turns[*].content}<|im_end|>"


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(9999)}" for _ in range(count))


def removed(project, rule="near"):
    """Each duplicate's source and row, and the row that is kept."""
    project.tables["dedup"] = [{"sources": [*project.tables["sources"]], "rule": rule}]
    pipelines.scan(recipe=project.recipe, out=project.out, workers=1, trust_code=True)
    found = pq.read_table(project.out / "report/duplicates.parquet").to_pylist()
    return sorted((each["source"], each["row"], each["kept_row"]) for each in found)


def chat(system, question, answer):
    said = {"system": system, "user": question, "assistant": answer}
    turns = [{"role": role, "content": content} for role, content in said.items()]
    spelled = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in said.items())
    return {"system_prompt": system, "q": question, "a": answer, "turns": turns, "text": spelled}


@pytest.mark.parametrize(
    "keys",
    [
        {"text": CHATML, "special": ["<|im_start|>", "<|im_end|>"]},
        {"text": "{turns[*].role}: {turns[*].content}"},
        {"text": "### System:\n{turns[0].content}\n\n### User:\n{q}\n\n### Assistant:\n{a}"},
        {"text": "{system_prompt}\n{q}\n{a}"},
        {"text": "{text}"},
        {"text": f"{{q}}\n{words('middle', 99)}\n{{a}} {words('end', 99)}"},
        {"dedup_key": f"{{q}} {words('key', 200)} {{a}}"},
        {"messages": "turns"},
    ],
    ids=["tokens", "roles", "headings", "field", "stored", "fixed", "key", "messages"],
)
def test_neither_system_turns_nor_fixed_words_count(project, keys):
    """No prompt opens most of the rows. The last row repeats the second under another prompt."""
    prompts = ["Be brief.\n" + words(f"prompt {n}", 200) for n in range(3)]
    rows = [chat(prompts[n % 3], words(n, 6), words(-n, 7)) for n in range(1, 13)]
    project.source("chat", [*rows, chat(prompts[0], rows[1]["q"], rows[1]["a"].upper())], **keys)
    assert removed(project) == [("chat", 12, 1)]


@pytest.mark.parametrize("between", [" ", ""])
def test_an_opening_that_most_documents_share_does_not_count(project, between):
    """Most go on with the same word after it, but not all."""
    opening = words("opening", 200) if between else "灯台守は雨の夜に船を出した。" * 9
    rows = [f"{opening}{between}{'What' if n % 4 else 'How'} {words(n, 8)}" for n in range(12)]
    project.source("web", [*rows, f"{rows[4]}\n", rows[5].removeprefix(f"{opening}{between}What")])
    assert removed(project) == [("web", 12, 4), ("web", 13, 5)]


def test_a_few_documents_that_start_alike_are_copies(project):
    project.source(
        "web", [f"{words(0, 90)} Posted on {day}." for day in ("Monday", "Friday", "Sunday")]
    )
    assert removed(project) == [("web", 1, 0), ("web", 2, 0)]


def test_a_copy_is_found_under_another_template(project):
    rows = [{"q": words(n, 9), "a": words(-n, 9)} for n in range(1, 4)]
    project.source("plain", rows, text="{q}\n{a}")
    project.source("framed", rows[1:], text="Solve this problem.\nQuestion: {q}\nAnswer: {a}")
    assert removed(project) == [("framed", 0, 1), ("framed", 1, 2)]


@pytest.mark.parametrize("rule", ["exact", "near"])
def test_identical_text_is_a_duplicate_whatever_its_key_or_its_length(project, rule):
    rows = [("one", "same"), ("two", "same"), ("two", "other"), ("one", "third")]
    project.source("web", [{"q": q, "text": text} for q, text in rows], dedup_key="{q}")
    assert removed(project, rule) == [("web", 1, 0), ("web", 3, 0)]


def test_a_shared_first_piece_does_not_remove_a_row_with_its_own_key(project):
    rows = [{"q": q, "text": f"same start\n\n{text}"} for q, text in ("aa", "bb", "cb")]
    project.source("web", rows, dedup_key="{q}", prepare=[{"use": "split", "chars": 12}])
    assert removed(project, "exact") == [("web", 2, 1)] * 2


STEPS = """
import random

from datatrove.pipeline.formatters.base import BaseFormatter


class Numbering(BaseFormatter):
    count = 0

    def format(self, text):
        self.count += 1
        return text.replace("@", f"@{self.count}")


def vary(text, row):
    return f"{row.get('title', '')} {text} {random.random()}"


def shout(text, row):
    return text.upper()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "use", ["steps:Numbering", "steps:vary", "datatrove.pipeline.formatters:PIIFormatter"]
)
def test_identical_texts_are_duplicates_though_code_makes_them_differ(project, small_windows, use):
    (project.folder / "steps.py").write_text(STEPS)
    rows = [f"Write {n} times to ann@example.org." for n in (0, 0, 1, 2, 1, 0)]
    project.source("web", rows, files=2, order="listed", spread=1, prepare=[{"use": use}])
    assert removed(project, "exact") == [("web", 1, 0), ("web", 1, 2), ("web", 2, 0)]


@pytest.mark.slow
def test_what_a_function_makes_of_other_columns_or_another_function_is_no_duplicate(project):
    (project.folder / "steps.py").write_text(STEPS)
    rows = [{"title": title, "text": "same"} for title in "aba"]
    project.source("titled", rows, prepare=[{"use": "steps:vary", "columns": ["title"]}])
    project.source("loud", ["same", "Same"], prepare=[{"use": "steps:shout"}])
    assert removed(project, "exact") == [("loud", 1, 0), ("titled", 2, 0)]
