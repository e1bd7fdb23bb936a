"""transformers and `BpeTrainer` need the older tokenizers, so `.ci/run` runs this file apart."""

import json
import random

import numpy as np
import pytest

import pipelines
from pipelines._stages.tokens.giga import ALPHABET
from support.needs import needs
from support.projects import streams_of
from support.tokens import EOS, SPLITS, plain_ids, random_texts

pytestmark = pytest.mark.slow

SPECIAL = [EOS, "<|im_start|>", "<|len12|>", "<｜end▁of▁turn｜>"]


@pytest.fixture(autouse=True)
def transformers():
    needs(module="transformers")


def trained(project, mix="main", **options):
    shared = {"recipe": project.recipe, "out": project.out, "workers": 1, "bytes": options["bytes"]}
    pipelines.sample(mix, to=project.folder / "sample.jsonl", **shared)
    result = pipelines.tokenizer(mix, to=project.folder / "ours", **shared | options)
    with (project.folder / "sample.jsonl").open("rb") as file:
        return result, [json.loads(line)["text"] for line in file]


def peers(texts, vocab_size, pre_tokenizer):
    from tokenizers import Tokenizer, trainers

    model = {"type": "BPE", "vocab": {}, "merges": []}
    peer = Tokenizer.from_str(json.dumps({"model": model, "pre_tokenizer": pre_tokenizer}))
    options = {"special_tokens": [EOS], "initial_alphabet": ALPHABET, "show_progress": False}
    peer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=vocab_size, **options))
    return json.loads(peer.to_str())


def model_of(folder):
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    return model["vocab"], model["merges"]


@pytest.mark.parametrize(("digits", "split"), [(None, "gpt2"), (1, "digits"), (3, "llama3")])
@pytest.mark.parametrize("mark", ["", "\u0301"])
def test_the_vocabulary_and_the_merges_are_the_peers_on_hard_text(project, digits, split, mark):
    rows = random_texts(random.Random(0), 3000)
    project.source("web", [text.replace("ſ", "").replace("\u0301", mark) for text in rows])
    project.mix("main", 1, {"web": 1})
    result, texts = trained(project, vocab_size=1200, digits=digits, bytes=300_000)
    own = json.loads((result.folder / "tokenizer.json").read_text())["pre_tokenizer"]
    assert (own != SPLITS[split]) == bool(mark)
    peer = peers(texts, 1200, own)["model"]
    assert model_of(result.folder) == (peer["vocab"], peer["merges"])


@pytest.mark.parametrize(("digits", "split"), [(None, "gpt2"), (2, "digits")])
def test_real_text_gives_the_peers_merges_or_its_bytes_per_token(
    project, shared_data, digits, split
):
    names = ("wikitext2", "code_python_stdlib", "russian_literature")
    for name in names:
        project.tables["sources"][name] = {"files": f"{shared_data}/corpora/{name}.jsonl.zst"}
    project.mix("main", 1, dict(zip(names, (3, 1, 1), strict=True)))
    result, texts = trained(project, vocab_size=8000, digits=digits, bytes="1.5MB")
    peer = peers(texts, 7900 if digits else 8000, SPLITS[split])
    if not digits:
        assert model_of(result.folder) == (peer["model"]["vocab"], peer["model"]["merges"])
        return
    # The peer gets the pairs as pulvis-v2 did: added afterwards.
    from tokenizers import Tokenizer

    paired = Tokenizer.from_str(json.dumps(peer))
    paired.add_tokens([f"{number:02d}" for number in range(100)])
    theirs = sum(len(each.ids) for each in paired.encode_batch(texts))
    ours = sum(map(len, plain_ids(result.folder / "tokenizer.json", texts)))
    assert ours == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize("digits", [None, 1, 2, 3])
def test_transformers_loads_it_and_gives_the_ids_of_the_shards(project, digits):
    from transformers import AutoTokenizer

    rows = [
        f"{text.replace(EOS, '')} {n**3}"
        for n, text in enumerate(random_texts(random.Random(1), 400))
    ]
    project.source("web", rows)
    project.mix("main", 60, {"web": 1})
    result, _ = trained(project, vocab_size=600, digits=digits, special=SPECIAL, bytes=50_000)
    project.tables["tokenizer"]["path"] = "ours"
    project.run()
    stream = streams_of(project.out / "main")["web"]
    documents = [each[:-1].tolist() for each in np.split(stream, np.flatnonzero(stream == 0) + 1)]
    for folder in (result.folder, project.out / "main"):
        loaded = AutoTokenizer.from_pretrained(folder)
        assert (loaded.eos_token, loaded.eos_token_id, len(loaded)) == (EOS, 0, 600)
        assert loaded.all_special_tokens == SPECIAL
        assert loaded("".join(SPECIAL))["input_ids"] == [0, 1, 2, 3]
        assert loaded.decode([0, 1, 2, 3]) == "".join(SPECIAL)
        assert loaded.decode(loaded("a<|len12|>12")["input_ids"], skip_special_tokens=True) == "a12"
        ids = loaded(rows)["input_ids"]
        assert loaded.batch_decode(ids) == rows
        assert len(documents) > 30 and all(each in ids for each in documents[:-1])
