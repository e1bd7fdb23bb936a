"""The recipe over real corpora, with real leaks in `math`."""

import gzip
import json

import pytest

import pipelines
from support.projects import documents_of, files_of
from support.reference import grams

pytestmark = [pytest.mark.slow, pytest.mark.network]


def item_strings(folder):
    def rows(name):
        with gzip.open(folder / f"{name}.jsonl.gz") as file:
            return [json.loads(line) for line in file]

    for row in rows("arc_easy_test") + rows("arc_challenge_test"):
        yield from (f"{row['question']} {choice}" for choice in row["choices"]["text"])
    for row in rows("piqa_validation"):
        yield from (f"{row['goal']} {row[choice]}" for choice in ("sol1", "sol2"))
    yield from (row["question"] for row in rows("gsm8k_test"))
    yield from (f"{row['Body']} {row['Question']}" for row in rows("svamp"))


def test_the_shards_are_clean_and_the_same_with_one_and_two_workers(shared_data, tmp_path):
    for workers in (1, 2):
        out = tmp_path / str(workers)
        result = pipelines.run(
            "decay_mix", recipe=shared_data / "real.toml", out=out, workers=workers
        )
    for mix in ("stable_mix", "decay_mix"):
        assert files_of(tmp_path / "1" / mix) == files_of(tmp_path / "2" / mix)
    assert next(s for s in result.mixes[1].sources if s.name == "math").dropped > 1800
    runs = set().union(*(grams(text, 13) for text in item_strings(shared_data / "evals")))
    served = {text for own in documents_of(out / "decay_mix").values() for text in own}
    assert len(runs) > 100_000 and len(served) > 15_000
    assert [text for text in served if not runs.isdisjoint(grams(text, 13))] == []
