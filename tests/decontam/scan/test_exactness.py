import numpy as np
import pyarrow as pa
import pytest

from decontam import Index, Item, Rules
from decontam._scan import batches, lookup
from decontam._scan.index import index_arrays
from support.hard_text import case, check_case
from support.reference import Reference


def test_hard_cases_equal_the_reference():
    hits = [hit for seed in range(100) for hit in check_case(*case(seed))]
    rules = {hit["rule"] for hit in hits}
    assert {"5-gram", "13-gram", "64-gram", "short", "altered", "13-gram-masked"} <= rules
    assert any(0 < hit["coverage"] < 1 for hit in hits)


@pytest.mark.slow
def test_hashes_cut_to_8_bits_change_no_result(monkeypatch):
    monkeypatch.setattr(lookup, "MULTIPLIER", 0x93 << 24)
    index = Index({"quiz": [Item(" ".join(f"w{n}" for n in range(3000)))]})
    assert len(np.unique(index_arrays(index)["grams0.windows.places.entries"] >> 32)) == 256
    assert sum(len(check_case(*case(seed))) for seed in range(1000, 1035)) > 300


def test_words_with_the_same_hash_are_told_apart():
    words = [f"{n}_same_ending" for n in range(20)]
    evals = {"quiz": [Item(" ".join(words)), Item(" ".join(words[:9]))]}
    texts = [" ".join(reversed(words)), " ".join(words)]
    assert [hit["document"] for hit in check_case(evals, Rules(words="simple"), texts)] == [1] * 3


@pytest.mark.parametrize("size", [1, 200])
def test_the_size_of_a_batch_changes_no_result(monkeypatch, size):
    monkeypatch.setattr(batches, "BATCH_BYTES", size)
    assert sum(len(check_case(*case(seed))) for seed in range(2000, 2030)) > 300


def test_the_text_after_a_batch_in_a_column_changes_no_result(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1)
    for seed in range(30):
        evals, rules, texts = case(seed)
        index = Index(evals, rules)
        assert index.scan(pa.array(texts)).hits == index.scan(texts).hits


@pytest.mark.parametrize("n", range(5, 65))
def test_n_words_hit_and_one_fewer_do_not_wherever_they_start(n):
    words = [f"w{number}" for number in range(70)]
    index = Index({"quiz": [Item(" ".join(words))]}, Rules([f"{n}-gram"], []))
    for size in (n, n - 1):
        texts = ["x " * lead + " ".join(words[3 : 3 + size]) for lead in range(64)]
        assert [bool(index.scan([text]).dropped[0]) for text in texts[:n]] == [size == n] * n


@pytest.mark.slow
def test_several_rules_in_one_pass_equal_each_alone():
    names = ["5-gram", "7-gram", "13-gram", "40-gram", "6-gram-masked", "9-gram-masked"]
    for seed in range(10):
        evals, _, texts = case(seed)
        together = Index(evals, Rules([], names)).scan(texts).hits.to_pylist()
        for name in names:
            alone = Reference(evals, Rules([], [name])).hits(texts)
            assert [h | {"phrase": 0} for h in together if h["rule"] == name] == [
                h | {"phrase": 0} for h in alone
            ]
