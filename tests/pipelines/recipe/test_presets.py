import json

import pyarrow as pa
import pytest
from click.testing import CliRunner

from decontam import Index, Rules
from pipelines._cli.decontam import app
from pipelines._filter import read_eval_sets
from pipelines._recipe.load import parse_evals
from pipelines._recipe.presets import PRESETS
from support.benchmark_rows import NAMES, items_of, rows_of

# The number of items, and the right answer of a row as the harness's task defines it.
EXPECTED = {
    "boolq": (3270, lambda row: "yes" if row["label"] else "no"),
    "commonsense_qa": (1221, lambda row: row["choices"]["text"]["ABCDE".index(row["answerKey"])]),
    "hellaswag": (10042, None),
    "humaneval": (164, lambda row: row["canonical_solution"]),
    "lambada_openai": (5153, lambda row: ""),
    "math500": (500, lambda row: row["solution"]),
    "mbpp": (500, lambda row: row["code"]),
    "nq_open": (3610, lambda row: row["answer"][0]),
    "openbookqa": (500, lambda row: row["choices"]["text"]["ABCD".index(row["answerKey"])]),
    "sciq": (1000, lambda row: row["correct_answer"].strip()),
    "social_iqa": (1954, lambda row: row["answer" + "ABC"[int(row["label"]) - 1]]),
    "triviaqa": (7993, lambda row: row["answer"]["aliases"][0]),
    "winogrande": (1267, lambda row: row["option" + row["answer"]]),
}


def test_the_command_lists_every_preset():
    listed = CliRunner().invoke(app, ["presets"]).output
    assert set(PRESETS) <= {line.split()[0] for line in listed.splitlines() if line.strip()}
    assert json.loads(CliRunner().invoke(app, ["presets", "--json"]).output)["presets"] == PRESETS


def test_every_preset_fills_in_what_a_table_of_its_name_leaves_out(tmp_path):
    tables = {name: {"files": "q.jsonl", "question": "{q}"} for name in PRESETS}
    evals = parse_evals(tables, tmp_path / "sources.toml").evals
    assert {(each.repo, each.question) for each in evals.values()} == {(None, "{q}")}
    assert all(evals[name].answer == PRESETS[name].get("answer") for name in PRESETS)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("rows"), {name: rows_of(name) for name in NAMES}
    return rows, {name: items_of(name, rows[name], folder) for name in NAMES}


def caught(items, texts):
    hits = Index({"set": items}).scan(texts).hits.to_pylist()
    return len({hit["item"] for hit in hits if hit["dropped"] and hit["item"] == hit["document"]})


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_preset_reads_the_real_rows_and_leaves_quoted_passages_out(real, name):
    rows, items, (count, answer_of) = real[0][name], real[1][name], EXPECTED[name]
    assert len(items) == count
    for row, item in zip(rows, items, strict=True):
        right = item.endings[item.answer if isinstance(item.answer, int) else 0]
        assert item.question.strip() and (not answer_of or right.strip() == answer_of(row).strip())
        quoted = row.get("passage") or row.get("support") or ""
        assert len(quoted) <= len(item.question) or quoted not in " ".join(item.strings)


@pytest.mark.slow
@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_every_humaneval_item_is_dropped_as_its_json_line(real, ensure_ascii):
    rows, items = real[0]["humaneval"], real[1]["humaneval"]
    for keys in (["prompt"], ["task_id", "prompt", "canonical_solution", "test"]):
        lines = [json.dumps({k: row[k] for k in keys}, ensure_ascii=ensure_ascii) for row in rows]
        assert caught(items, lines) == 164


@pytest.mark.slow
def test_every_winogrande_sentence_is_dropped_with_its_blank_filled(real):
    rows, items = real[0]["winogrande"], real[1]["winogrande"]
    texts = [row["sentence"].replace("_", row["option" + row["answer"]]) for row in rows]
    assert caught(items, texts) == 1267


@pytest.mark.slow
def test_under_every_preset_short_hits_one_wikipedia_article_which_holds_the_answer(
    real, shared_data
):
    stems = ("arc_easy_test", "arc_challenge_test", "piqa_validation", "mmlu_test", "gsm8k_test")
    files = {stem.rpartition("_")[0]: stem for stem in stems} | {"asdiv": "asdiv", "svamp": "svamp"}
    more = {name: {"files": shared_data / f"evals/{stem}.jsonl.gz"} for name, stem in files.items()}
    with pa.input_stream(str(shared_data / "corpora/wikipedia_en.jsonl.zst")) as file:
        articles = [json.loads(row) for row in file.read().split(b"\n") if row]
    index = Index(real[1] | read_eval_sets(more), Rules(["short"], []))
    hits = index.scan([each["text"] for each in articles]).hits.to_pylist()
    found = [(hit["eval"], articles[hit["document"]]["title"]) for hit in hits]
    assert found == [("triviaqa", "Charles Dickens")]
