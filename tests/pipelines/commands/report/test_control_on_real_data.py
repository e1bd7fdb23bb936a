import io
import random

import pytest
import tomli_w
import zstandard

import pipelines

pytestmark = pytest.mark.slow

MATH = "Question: {instruction}\nAnswer: {output}"


@pytest.fixture(scope="module")
def scan(shared_data, tmp_path_factory):
    """Scans sources, the first as the control, against GSM8K, SVAMP and MMLU."""
    folder, evals = tmp_path_factory.mktemp("control"), shared_data / "evals"
    eval_sets = {
        "gsm8k": {"files": str(evals / "gsm8k_test.jsonl.gz")},
        "svamp": {"files": str(evals / "svamp.jsonl.gz")},
        "mmlu": {"files": str(evals / "mmlu_test.jsonl.gz")},
    }

    def scan(**sources):
        tables = {
            "sources": sources,
            "evals": eval_sets,
            "decontam": {"control": next(iter(sources))},
        }
        (folder / "sources.toml").write_text(tomli_w.dumps(tables))
        result = pipelines.scan(recipe=folder / "sources.toml", out=folder / "out", workers=1)
        compared = result.sources[list(sources)[1]].any_rule
        return {name: overlap.control for name, overlap in compared.items()}

    return scan


def test_a_fine_tuning_set_that_holds_test_problems_differs_from_wikipedia(scan, shared_data):
    compared = scan(
        wikipedia={"files": str(shared_data / "corpora/wikipedia_en.jsonl.zst")},
        math={"files": str(shared_data / "corpora/math_llm_adapters.jsonl.zst"), "text": MATH},
    )
    for name, items in (("gsm8k", 1000), ("svamp", 900)):
        assert (compared[name].verdict, compared[name].control_items) == ("more", 0)
        assert compared[name].items > items


@pytest.mark.parametrize(
    ("corpus", "text"), [("wikipedia_en", "{text}"), ("math_llm_adapters", MATH)]
)
def test_two_halves_of_one_source_show_no_difference(scan, shared_data, tmp_path, corpus, text):
    with zstandard.open(shared_data / f"corpora/{corpus}.jsonl.zst") as file:
        rows = list(io.BufferedReader(file))
    random.Random(0).shuffle(rows)
    for half in range(2):
        (tmp_path / f"{half}.jsonl").write_bytes(b"".join(rows[half::2]))
    first, second = ({"files": str(tmp_path / f"{half}.jsonl"), "text": text} for half in range(2))
    compared = scan(first=first, second=second).values()
    assert [each.verdict for each in compared] == ["no difference"] * 3
    assert max(min(each.items, each.control_items) for each in compared) > 5
