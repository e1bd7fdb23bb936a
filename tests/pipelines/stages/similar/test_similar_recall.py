"""The default model and threshold on a seeded sample of real text."""

import json
import random
from itertools import islice

import pyarrow as pa
import pytest

import pipelines
from support.needs import needs
from support.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.network]


def column(path, name):
    with pa.input_stream(str(path)) as stream:
        return [json.loads(line)[name] for line in stream.read().split(b"\n") if line]


def test_reworded_gsm8k_is_found_and_its_training_set_is_not(tmp_path, shared_data):
    needs(module="onnxruntime")
    chance, project = random.Random(0), Project(tmp_path)
    copies = column(shared_data / "corpora/math_gsm8k_rephrased.jsonl.zst", "text")
    articles = islice(column(shared_data / "corpora/wikipedia_en.jsonl.zst", "text"), 100)
    paragraphs = [p for text in articles for p in text.split("\n") if 40 <= len(p.split()) <= 200]
    # The threshold was chosen on the even rows.
    items = chance.sample(range(1, len(copies), 2), 400)
    train = column(shared_data / "evals/gsm8k_train.jsonl.gz", "question")[1::2]
    pages = [
        "\n".join([chance.choice(paragraphs), copies[n], chance.choice(paragraphs)]) for n in items
    ]
    project.source("alone", [copies[n] for n in items])
    project.source("between", pages)
    project.source("train", chance.sample(train, 1500))
    project.tables["evals"] = {"gsm8k": {"files": str(shared_data / "evals/gsm8k_test.jsonl.gz")}}
    project.tables["decontam"] = {"audit": ["similar"]}

    samples = pipelines.scan(recipe=project.recipe, out=project.out, workers=1).similar.sources

    def found(source):
        shown = pipelines.show(out=project.out, rule="similar", source=source, limit=10**4)
        return sum(items[match.place.row] == match.item for match in shown.matches)

    assert all(sample.complete for sample in samples.values())
    assert found("alone") >= 0.93 * 400
    assert found("between") >= 0.90 * 400
    assert samples["train"].evals["gsm8k"].documents <= 0.01 * 1500
