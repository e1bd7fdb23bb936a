"""Decoding by table gives what the library gives."""

import random

import numpy as np
import pytest

from decontam._arrays import from_texts
from pipelines._stages.tokens.decoder import Decoder
from pipelines._stages.tokens.encoder import Encoder, open_json
from support.tokens import EOS, SPLITS, added, random_bpe, random_texts, save, starter, unigram


def byte_level(folder, bos=None):
    tables = random_bpe(random.Random(0), "gpt2") | {"decoder": SPLITS["gpt2"]}
    size = len(tables["model"]["vocab"])
    tables["added_tokens"] += [added(size + 1, "<turn>", special=True), added(size + 2, "é 中")]
    return open_json(save(folder, tables), EOS, bos)


def edges_of(lengths):
    return np.concatenate([[0], np.cumsum(lengths)])


@pytest.mark.parametrize("bos", [None, EOS])
def test_byte_level_documents_come_back_without_a_call_of_the_library(tmp_path, monkeypatch, bos):
    texts, encoder = ["", "aé 中b", *random_texts(random.Random(1), 200)], byte_level(tmp_path, bos)
    (ids, lengths), decoder = encoder.encode(from_texts(texts)), Decoder(encoder)
    assert [decoder.text(own) for own in np.split(ids, np.cumsum(lengths)[:-1])] == texts
    monkeypatch.setattr(Encoder, "decode", None)
    assert decoder.texts(ids, edges_of(lengths)).to_pylist() == texts


def test_any_ids_decode_as_the_library_decodes_them(tmp_path):
    encoder, rng = byte_level(tmp_path), np.random.default_rng(0)
    decoder, others = Decoder(encoder), np.delete(np.arange(encoder.vocab_size), encoder.eos)
    for length in rng.integers(1, 4, 2000):
        ids = rng.choice(others, length).astype(encoder.dtype)
        assert decoder.texts(ids, np.array([0, length])).to_pylist() == [decoder.text(ids)]


def test_a_special_token_is_a_space(tmp_path):
    encoder = byte_level(tmp_path)
    (a, _), turn = encoder.encode(from_texts(["a"]))[0], encoder.special_id("<turn>")
    ids = np.array([a, turn, a, encoder.eos], encoder.dtype)
    assert Decoder(encoder).texts(ids, np.array([0, 4])).to_pylist() == ["a a"]


@pytest.mark.parametrize(("tables", "eos"), [(unigram(), "</s>"), (starter(), EOS)])
def test_each_kind_of_tokenizer_gives_its_texts_back(tmp_path, tables, eos):
    texts, encoder = ["ab cd", "a", "cd a, b"], open_json(save(tmp_path, tables), eos, None)
    ids, lengths = encoder.encode(from_texts(texts))
    assert Decoder(encoder).texts(ids, edges_of(lengths)).to_pylist() == texts
