"""Small tokenizers of every kind, and the library's own answer to compare with."""

import json
import random

import numpy as np
import tokenizers

from decontam._arrays import from_texts
from pipelines._stages.tokens.engine import FLAGS
from pipelines._stages.tokens.giga import ALPHABET, LLAMA_3, QWEN_2, split_on
from support.projects import TOKENIZER

EOS = "<|endoftext|>"
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": True}


def _sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


SPLITS = {
    "gpt2": _BYTES,
    "gpt2 in a sequence": _sequence(_BYTES),
    "llama3": _sequence(split_on(LLAMA_3), _BYTES | {"use_regex": False}),
    "qwen2": _sequence(split_on(QWEN_2), _BYTES | {"use_regex": False}),
    "digits": _sequence({"type": "Digits", "individual_digits": True}, _BYTES),
}
BITS = [*"aab sS't1 2\n\r\t.,", "'re", "'LL", "  ", "\x1c", "\x0b", EOS]
BITS += ["é", "\xa0", "中", "，", "\x85", "ſ", "½", "e\u0301", "\ua7ce", "\U000323b0"]


def starter():
    return json.loads(TOKENIZER.read_text())


def added(number, content, **flags):
    return {"id": number, "content": content} | FLAGS | flags


def tables_of(model, special, **more):
    tokens = [added(number, content, special=True) for content, number in special.items()]
    return {"version": "1.0", "added_tokens": tokens, "model": model} | more


def random_bpe(rng, split, without=b""):
    """Its merges join any of BITS, so that its ids show nearly every place where text was split."""
    vocab = [each for byte, each in enumerate(ALPHABET) if byte not in without]
    parts = list(dict.fromkeys(ALPHABET[byte] for bit in BITS for byte in bit.encode()))
    merges = []
    while len(merges) < 400:
        pair = [rng.choice(parts[: rng.choice([8, 30, 999])]) for _ in range(2)]
        if pair not in merges:
            merges.append(pair)
            parts.append("".join(pair))
    vocab = list(dict.fromkeys(vocab + parts))
    rng.shuffle(vocab)
    model = {"type": "BPE", "vocab": {each: n for n, each in enumerate(vocab)}, "merges": merges}
    return tables_of(model, {EOS: len(vocab)}, pre_tokenizer=SPLITS[split])


def random_texts(rng, count):
    def text():
        bits = BITS[: rng.choice([3, 17, 23, 99])]
        return "".join(rng.choice(bits) * rng.choice([1, 1, 1, 2, 7, 40]) for _ in range(40))

    return [text()[: rng.randint(1, 300)] for _ in range(count)]


def unigram(**more):
    pieces = ["<unk>", "</s>", "<pad>", "▁", *"abcdeps<>/,", "▁a", "ab", "▁ab", "cd"]
    vocab = [[piece, -random.Random(piece).random()] for piece in pieces]
    model = {"type": "Unigram", "unk_id": 0, "vocab": vocab}
    special = {"<unk>": 0, "</s>": 1, "<pad>": 2}
    return tables_of(model, special, **{"pre_tokenizer": METASPACE, "decoder": METASPACE} | more)


def word_level(words, special):
    model = {"type": "WordLevel", "vocab": words, "unk_token": "<unk>"}
    return tables_of(model, special, pre_tokenizer={"type": "WhitespaceSplit"})


def save(folder, tables):
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(tables))
    return path


def plain_ids(path, texts):
    """Each text whole, by the library alone."""
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    options = {"add_special_tokens": False}
    if hasattr(tokenizer, "compile"):
        tokenizer, options["encode_special_tokens"] = tokenizer.compile(), True
    else:
        tokenizer.encode_special_tokens = True
    return [tokenizer.encode(text, **options).ids for text in texts]


def encoded(encoder, texts):
    tokens, lengths = encoder.encode(from_texts(texts))
    assert (tokens.dtype, lengths.dtype, lengths.sum()) == (encoder.dtype, np.int64, len(tokens))
    return [each.tolist() for each in np.split(tokens, np.cumsum(lengths))[:-1]]


BYTE_TOKENIZER = """\
class Bytes:
    vocab_size = 400

    def __init__(self, shift):
        self.shift = shift

    def token_to_id(self, token):
        return {"<|endoftext|>": 0, "<s>": 399}.get(token)

    def encode_batch(self, texts):
        return [[byte + self.shift for byte in text.encode()] for text in texts]

    def decode(self, ids):
        return bytes(each - self.shift for each in ids if 0 < each < 399).decode(errors="replace")


def load(folder):
    return Bytes(1)
"""
