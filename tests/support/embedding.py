"""A real ONNX model small enough to write out here: each word is a seeded random vector.

A text's embedding is then its bag of words, so tests can say what a score must be.
"""

import itertools
import json
import random

import numpy as np

WORDS = ["".join(each) for each in itertools.product("bdfgklmnprstvz", "aeiou", "bdgklmnprt", "xq")]
TABLE = np.random.default_rng(0).standard_normal((len(WORDS) + 1, 128)).astype("<f4")
TABLE[-1] *= 0.001  # punctuation and unknown words say next to nothing


def model_files(table=TABLE):
    tokenizer = {
        "version": "1.0",
        "truncation": {
            "direction": "Right",
            "max_length": 4,
            "strategy": "LongestFirst",
            "stride": 0,
        },
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: number for number, word in enumerate([*WORDS, "[UNK]"])},
            "unk_token": "[UNK]",
        },
    }
    return {
        "onnx/model_quantized.onnx": _graph(table),
        "tokenizer.json": json.dumps(tokenizer).encode(),
    }


def prose(chance, sentences, words=10):
    return " ".join(
        " ".join(chance.sample(WORDS, words)).capitalize() + "." for _ in range(sentences)
    )


def reworded(text, seed=0):
    """The same words in another order within each sentence: a score of 1, and no long run."""
    chance, sentences = random.Random(seed), [each.split() for each in text.lower().split(".")[:-1]]
    return " ".join(" ".join(chance.sample(s, len(s))).capitalize() + "." for s in sentences)


def _graph(table):
    def value(name, kind):
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    node = _message((1, b"table"), (1, b"input_ids"), (2, b"states"), (4, b"Gather"))
    weights = _message(
        *((1, size) for size in table.shape), (2, 1), (8, b"table"), (9, table.tobytes())
    )
    ends = (11, value(b"input_ids", 7)), (12, value(b"states", 1))
    graph = _message((1, node), (2, b"bag"), (5, weights), *ends)
    return _message((1, 8), (7, graph), (8, _message((2, 13))))


def _message(*fields):
    """Protocol Buffers, with the field numbers of onnx.proto."""
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
