"""The rule on real documents."""

import json
import random
from contextlib import closing
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomli_w

import pipelines
from decontam._arrays import from_texts
from decontam._minhash import sign
from decontam._near import index_of, near_copies
from pipelines._streams import seen
from support.minhash import jaccard, near_pairs
from support.reference import words

pytestmark = pytest.mark.slow


def scanned(folder, sources, rule):
    # A `dedup_key` needs a group in the recipe. The scan's own rule then takes its place.
    tables = {"sources": sources, "dedup": [{"sources": [*sources], "rule": "exact"}]}
    (folder / "sources.toml").write_text(tomli_w.dumps(tables))
    result = pipelines.scan(
        recipe=folder / "sources.toml", out=folder / "out", dedup=rule, workers=1
    )
    return [each.duplicates for each in result.sources.values()]


def test_known_values(shared_data, tmp_path):
    def source(name, **keys):
        return {name: {"files": str(shared_data / "corpora" / f"{name}.jsonl.zst"), **keys}}

    adapters = source("math_llm_adapters", text="{instruction}\n{output}")
    both = adapters | source("wikipedia_en")
    assert scanned(tmp_path, both, "exact") == [9, 0]
    assert scanned(tmp_path, both, "near") == [83, 0]
    keyed = source("math_gsm8k_socratic", text="{question}\n{answer}", dedup_key="{question}")
    keyed |= {"math_llm_adapters": adapters["math_llm_adapters"] | {"dedup_key": "{instruction}"}}
    scanned(tmp_path, keyed, "exact")
    kept = pq.read_table(tmp_path / "out/report/duplicates.parquet")["kept_source"].to_pylist()
    assert kept.count("math_gsm8k_socratic") == 1055


@pytest.fixture(scope="module")
def articles(shared_data):
    with pa.input_stream(str(shared_data / "corpora/wikipedia_en.jsonl.zst")) as file:
        texts = (json.loads(line)["text"][:4000] for line in file.read().splitlines())
    return [*islice((own for own in map(words, texts) if len(own) > 400), 1000)]


# With so many runs of five words, of which the last few are replaced, two texts are that similar.
@pytest.mark.parametrize(
    ("similarity", "runs", "replaced"),
    [
        *[(0.9, 19, 1), (0.9, 380, 20), (0.8, 9, 1), (0.8, 18, 2), (0.8, 360, 40)],
        *[(0.6, 8, 2), (0.6, 24, 6), (0.6, 360, 90)],
    ],
)
def test_planted_copies(articles, tmp_path, similarity, runs, replaced):
    pairs = [
        (
            " ".join(own[: runs + 4]),
            " ".join([*own[: runs + 4 - replaced], *(f"w{n}x{k}" for k in range(replaced))]),
        )
        for n, own in enumerate(articles)
    ]
    pairs = [pair for pair in pairs if abs(jaccard(*pair) - similarity) < 0.005]
    records = np.zeros(2 * len(pairs), seen.NEAR)
    records["text"][:, 0] = range(len(records))
    records["slots"], records["signed"] = sign([pair[side] for side in (0, 1) for pair in pairs])
    with closing(seen.Seen(seen.NEAR, tmp_path)) as known:
        known.add(records[: len(pairs)], judged=False)
        share = (known.add(records[len(pairs) :])[1] > 0).mean()
    assert len(pairs) > 300
    assert {0.9: share >= 0.99, 0.8: share >= 0.9, 0.6: share <= 0.01}[similarity]


@pytest.mark.parametrize(
    "corpus", ["dclm_web", "code_python_stdlib", "wikipedia_zh", "russian_literature"]
)
def test_sampling_misses_no_near_copy_of_a_validation_document(shared_data, corpus):
    with pa.input_stream(str(shared_data / f"corpora/{corpus}.jsonl.zst")) as file:
        lines = file.read().split(b"\n")[:100]
    rng, held, copies = random.Random(0), [], []
    for text in (json.loads(line)["text"] for line in lines):
        held.append(text := text[: rng.choice([300, 800, 3000])])
        for _ in range(2):
            edited = text
            for _ in range(rng.randint(1, 1 + len(text) // 150)):
                at = rng.choice([0, len(edited), rng.randint(0, len(edited))])
                edited = f"{edited[:at]} new{at} words {edited[at + rng.randint(0, 20) :]}"
            copies.append(edited)
    held_out = from_texts(held)
    found = near_copies(index_of(held_out, held_out), from_texts(copies))
    wanted = [*near_pairs(copies, held, held)]
    assert [*zip(*found, strict=True)] == wanted and 50 < len(wanted) < 200
