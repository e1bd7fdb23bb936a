"""Shard bytes must not depend on which library made them."""

import json
import os
import platform
import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from decontam._arrays import from_texts
from pipelines import CleanmixError
from pipelines._stages.tokens import giga
from pipelines._stages.tokens.encoder import open_json
from pipelines._stages.tokens.engine import JsonEngine
from pipelines._stages.tokens.giga import ALPHABET, split_on
from support.projects import TOKENIZER, Project
from support.tokens import (
    EOS,
    SPLITS,
    added,
    encoded,
    plain_ids,
    random_bpe,
    random_texts,
    save,
    starter,
    unigram,
)

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="gigatoken is not used here"
)


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.delenv("CLEANMIX_ENCODER", raising=False)
    monkeypatch.setattr(giga, "_WORTH_LOADING", 0)


@pytest.fixture
def handed_back(monkeypatch):
    """The documents that went to tokenizers."""
    texts, encode = [], JsonEngine.encode
    monkeypatch.setattr(
        JsonEngine,
        "encode",
        lambda self, text: texts.extend(text.to_pylist()) or encode(self, text),
    )
    return texts


def open_fast(path, eos=EOS):
    encoder = open_json(path, eos, None)
    assert isinstance(encoder.engine, giga.GigaEngine)
    return encoder


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("seed", range(8))
def test_random_tokenizers_give_the_ids_of_tokenizers(tmp_path, handed_back, split, seed):
    rng = random.Random(f"{split} {seed}")
    tables = random_bpe(rng, split, without=b"\x1d\xc0" if seed & 1 else b"")
    model = tables["model"]
    model["ignore_merges"] = bool(seed & 2)
    tables["normalizer"] = {"type": "NFC"} if seed & 4 else None
    if seed % 3 == 0:
        rng.shuffle(model["merges"])
    if seed % 3 == 1 and split != "digits":
        first = len(model["vocab"]) + 1
        for number, content in enumerate(["  ", "   ", "\n\n", " a"], first):
            tables["added_tokens"].append(added(number, content, normalized=bool(seed & 4)))
    path = save(tmp_path, tables)
    texts = ["a\x1db", *random_texts(rng, 200)]
    assert [ids[:-1] for ids in encoded(open_fast(path), texts)] == plain_ids(path, texts)
    assert len(handed_back) < 80


def test_only_disputed_documents_go_back_to_tokenizers(handed_back):
    texts = ["½", "naïve 中文 😀", f"12 {EOS}", "x ½", "plain", "km²"]
    assert encoded(open_fast(TOKENIZER), texts) == [[*e, 0] for e in plain_ids(TOKENIZER, texts)]
    assert handed_back == ["½", "x ½", "km²"]


def test_a_rare_disputed_character_is_found_wherever_it_lies(handed_back):
    encoder, texts = open_fast(TOKENIZER), [f"{'a' * (200 + n)}½{'é' * (n % 3)}" for n in range(24)]
    for text in texts:
        encoded(encoder, ["plain é", text])
    assert handed_back == texts


def test_a_marker_that_is_only_in_the_model_works_too(tmp_path):
    encoder = open_fast(save(tmp_path, starter() | {"added_tokens": []}))
    assert encoded(encoder, ["a", EOS]) == [[*e, 0] for e in plain_ids(TOKENIZER, ["a", EOS])]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["gpt2", "llama3", "qwen2", "digits"])
def test_every_code_point_gives_the_ids_of_tokenizers(tmp_path, monkeypatch, split):
    """Each byte merges with each neighbour used here, so the ids show every split."""
    near = [ALPHABET[byte] for byte in b"s7-' "]
    merges = {(a, b): None for n in near for byte in ALPHABET for a, b in ((n, byte), (byte, n))}
    vocab = dict.fromkeys([EOS, *ALPHABET, *map("".join, merges)])
    model = {"type": "BPE", "vocab": {t: n for n, t in enumerate(vocab)}, "merges": list(merges)}
    tables = starter() | {"model": model, "pre_tokenizer": SPLITS[split]}
    path = save(tmp_path, tables | {"normalizer": {"type": "NFC"} if split == "qwen2" else None})
    # Planes 4 to 13 are empty and 15 and 16 are private, so a sample stands for them.
    points = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    points += range(0x34000, 0x110000, 1 if "CLEANMIX_EVERY_PLANE" in os.environ else 257)
    text = from_texts("s?s 7?7 -?- '?s ?".replace("?", chr(point)) for point in points)
    assert_same_without_gigatoken(monkeypatch, path, EOS, text)


def assert_same_without_gigatoken(monkeypatch, path, eos, text):
    fast = open_fast(path, eos).encode(text)
    monkeypatch.setenv("CLEANMIX_ENCODER", "tokenizers")
    slow = open_json(path, eos, None)
    assert type(slow.engine) is JsonEngine
    assert all(map(np.array_equal, fast, slow.encode(text)))


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    ("repo", "eos"),
    [
        ("openai-community/gpt2", EOS),
        ("FacebookAI/roberta-base", "</s>"),
        ("EleutherAI/pythia-70m", EOS),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", EOS),
    ],
)
def test_published_tokenizers_agree_on_real_text(monkeypatch, shared_data, repo, eos):
    from huggingface_hub import hf_hub_download

    texts = [f"a {eos} <s><mask> <|im_end|>\x04"]
    for corpus in sorted(shared_data.glob("corpora/*.jsonl.zst")):
        lines = pa.input_stream(corpus).read(4_000_000).split(b"\n")[:-1]
        texts += filter(None, (json.loads(line).get("text") for line in lines))
    path = Path(hf_hub_download(repo, "tokenizer.json"))
    assert_same_without_gigatoken(monkeypatch, path, eos, from_texts(texts))


def with_model(**keys):
    return starter() | {"model": starter()["model"] | keys}


def with_split(step):
    return starter() | {"pre_tokenizer": step}


@pytest.mark.parametrize(
    "tables",
    [
        unigram(added_tokens=[added(19, EOS, special=True)]),
        starter() | {"normalizer": {"type": "NFKC"}},
        with_model(merges=starter()["model"]["merges"] * 2),
        with_split(SPLITS["gpt2"] | {"add_prefix_space": True}),
        with_split(SPLITS["gpt2"] | {"use_regex": False}),
        with_split({"type": "Sequence", "pretokenizers": [split_on(r"\d{2}"), SPLITS["gpt2"]]}),
        with_split(SPLITS["gpt2"]) | {"added_tokens": [added(1024, "<mask>", lstrip=True)]},
    ],
)
def test_other_shapes_are_left_to_tokenizers(tmp_path, tables):
    assert type(open_json(save(tmp_path, tables), EOS, None).engine) is JsonEngine


def test_its_cache_of_words_is_emptied_as_memory_grows(monkeypatch):
    loads, load, memory = [], giga._load, iter(range(0, 2**40, 2**26))
    monkeypatch.setattr(giga, "_load", lambda tables: loads.append(1) or load(tables))
    monkeypatch.setattr(giga, "resident_bytes", lambda: next(memory))
    encoder = open_fast(TOKENIZER)
    assert len({str(encoded(encoder, ["a b"])) for _ in range(7)}) == 1
    assert len(loads) == 3


def test_a_misspelled_switch_is_refused(monkeypatch):
    monkeypatch.setenv("CLEANMIX_ENCODER", "tokenizer")
    with pytest.raises(CleanmixError, match="Available: auto, tokenizers"):
        open_json(TOKENIZER, EOS, None)


def test_shards_are_the_same_with_either(tmp_path, monkeypatch, handed_back):
    built, counts = [], []
    for choice in ("auto", "tokenizers"):
        monkeypatch.setenv("CLEANMIX_ENCODER", choice)
        project = Project(tmp_path / choice)
        project.source("web", random_texts(random.Random(0), 200))
        project.mix("main", 50, {"web": 1})
        project.run()
        built.append({name: data for name, data in project.files().items() if ".bin" in name})
        counts.append(len(handed_back))
    assert built[0] == built[1] != {}
    assert counts[0] < 100 < counts[1] - counts[0]
