"""Validation, duplicates and `verify` beside packing, conversations, a change and a sweep."""

import random

import pyarrow.parquet as pq
import pytest

import pipelines
from support.chats import with_chats
from support.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")]

PROBLEMS = 24


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(999)}" for _ in range(count))


def turns(system, question, answer):
    said = {"system": system, "user": question, "assistant": answer}
    return [{"role": role, "content": content} for role, content in said.items()]


@pytest.fixture(params=["chatml", "gemma"])
def project(project, request):
    """Each problem is row n of three sources, each of which spells it in its own way."""
    problems = [(words(f"q{n}", 9), words(f"a{n}", 9)) for n in range(PROBLEMS)]
    chats = [turns(words(n % 3, 20), *each) for n, each in enumerate(problems)]
    with_chats(project, chats, request.param, validation_documents=3)
    rows = [{"q": q, "a": a} for q, a in problems]
    project.source("packed", rows, text="Question: {q}\nAnswer: {a}", pack=True, max_epochs=999)
    project.source(
        "web", [f"{q} {a}!" for q, a in problems], validation_documents=2, max_epochs=999
    )
    project.source("old", [f"{q}\n{a}" for q, a in problems[:4]])
    project.mix("main", 24, {"chat": 2, "packed": 1, "web": 1})
    return project


def rows_in(folder, pattern):
    found = {}
    for path in folder.glob(pattern):
        for each in pq.read_table(path).to_pylist():
            found.setdefault(each["source"], set()).add(each["row"])
    return found


def held_and_served(project, mix):
    result = pipelines.verify(mix, out=project.out, workers=1)
    assert result.ok and result.complete, result.checks
    held = rows_in(project.out / mix, "validation/documents.parquet")
    return set().union(*held.values()), rows_in(project.out / mix, "*.documents.parquet")


def test_no_form_of_a_validation_document_is_trained_on(project):
    project.run()
    held, served = held_and_served(project, "main")
    assert served == dict.fromkeys(["chat", "packed", "web"], {*range(PROBLEMS)} - held)


def test_each_problem_is_kept_in_one_form_also_after_a_change(project):
    for name in ("packed", "web"):  # so that neither loses all its documents
        project.write(f"{name}/own.jsonl", [{"text": "own", "q": name, "a": ""}])
    project.tables["sources"]["web"]["validation_documents"] = 0
    project.tables["mixes"]["main"] |= {"frozen": True, "steps": 1}
    project.run()
    project.tables["dedup"] = [{"sources": ["chat", "packed"], "against": ["old"], "rule": "near"}]
    project.tables["sources"]["web"]["validation_documents"] = 2
    project.mix("rest", 24, {"chat": 2, "packed": 1, "web": 1}, after="main")
    project.run("rest")
    before, (held, served) = held_and_served(project, "main"), held_and_served(project, "rest")
    assert before[0] < held and not held & set().union(*before[1].values())
    assert served["chat"] | served["packed"] - {0} == {*range(4, PROBLEMS)} - held
    assert not served["chat"] & served["packed"]


def test_a_sweep_keeps_both_out_of_its_runs(project):
    project.tables["dedup"] = [{"sources": ["packed"], "against": ["old"], "rule": "near"}]
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 3, "steps": 24}}
    project.run("search")
    held, served = held_and_served(project, "search")
    assert served["packed"] == {*range(4, PROBLEMS)} - held and not served["chat"] & held
    assert pipelines.verify(project.out / "search/run-01", workers=1).ok


def test_conversations_that_only_their_template_makes_equal_pass_verify(tmp_path):
    chats = [turns("be brief", f"hello{space}", "hi") for space in ("", " ")]
    project = with_chats(Project(tmp_path), chats, "gemma")
    project.tables["dedup"] = [{"sources": ["chat"], "rule": "exact"}]
    project.run()
    assert held_and_served(project, "main") == (set(), {"chat": {0, 1}})
