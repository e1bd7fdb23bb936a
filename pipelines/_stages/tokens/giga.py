"""Encodes with gigatoken, about twice as fast, wherever its ids are those of tokenizers.

That has been shown for the shapes of byte-level BPE in `for_gigatoken`, and any other is left to
tokenizers. The two libraries also follow different versions of Unicode, so each character is tried
on both when it first appears, and a document that holds a disputed one goes to tokenizers.

Costs a second copy of the vocabulary, and a cache of words that is emptied every 128 MiB.
"""

import functools
import os
import platform
import string
import sys
import unicodedata
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from decontam._arrays import distinct
from decontam._words.utf8 import unlisted_characters
from pipelines._errors import CleanmixError
from pipelines._read.documents import bytes_of, edges_of
from pipelines._stages.tokens.engine import (
    FLAGS,
    HIDDEN,
    NEW_NAME,
    REST,
    WORDS,
    Ids,
    JsonEngine,
    Library,
    SealedJson,
    steps_in,
)
from pipelines._stages.tokens.memory import CAN_MEASURE, resident_bytes

Json = dict[str, Any]

LLAMA_3, QWEN_2 = WORDS + r"\p{N}{1,3}" + REST, WORDS + r"\p{N}" + REST
GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
_GPT_2 = _BYTES | {"use_regex": True}
_DIGITS = {"type": "Digits", "individual_digits": True}
_OTHER_MODELS = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")

# Byte-level vocabularies write printable bytes as themselves and number the others from 256.
_PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
ALPHABET = [chr(byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte)) for byte in range(256)]
# The bytes that UTF-8 has for letters, numbers and signs.
_TEXT_BYTES = (*range(0x21, 0x7F), *range(0x80, 0xC0), *range(0xC2, 0xF1))

_WORTH_LOADING = 2**20  # for fewer bytes of text, loading gigatoken takes longer than it saves
_MOST_GROWTH = 2**27
_PROBE = "a?\n.?\n1?\n'?a\n??a\n..?a ?\n"  # a character beside each kind of neighbour


def fastest_engine(sealed: SealedJson) -> JsonEngine:
    choice = os.environ.get("CLEANMIX_ENCODER") or "auto"
    if choice not in ("auto", "tokenizers"):
        raise CleanmixError(f"CLEANMIX_ENCODER is {choice!r}. Available: auto, tokenizers.")
    # Its ids were compared with those of tokenizers only on this platform and in this version.
    is_tried = (sys.platform, platform.machine()) == ("linux", "x86_64") and CAN_MEASURE
    is_wanted = choice == "auto" and is_tried and version("gigatoken") == "0.10.0"
    tables = for_gigatoken(sealed.tables, sealed.vocab_size) if is_wanted else None
    return GigaEngine(sealed, tables) if tables else JsonEngine(sealed)


class GigaEngine(JsonEngine):
    def __init__(self, sealed: SealedJson, tables: Json) -> None:
        super().__init__(sealed)
        self._giga_json = msgspec.json.encode(tables)
        self._characters = CharacterComparison(sealed.tables)
        self._eos_text, self._vocab_size = sealed.eos_text.encode(), sealed.vocab_size
        vocab = sealed.tables["model"]["vocab"]
        self.has_every_byte = all(ALPHABET[byte] in vocab for byte in _TEXT_BYTES)
        self._lacks_a_byte = not all(each in vocab for each in ALPHABET)
        self._tokenizer: Any = None
        self._bytes = self._growth = 0

    def encode(self, text: pa.LargeStringArray) -> Ids:
        self._bytes += text.nbytes
        if self._bytes < _WORTH_LOADING:
            return super().encode(text)
        data = bytes_of(text)
        documents = [data[start:stop] for start, stop in pairwise(edges_of(text).tolist())]
        # With the marker between them, documents take one call and each comes back with its `eos`.
        joined = self._eos_text.join([*documents, b""])
        disputed: set[int] = set()
        if len(places := self._characters.find_disputed(joined)):
            ends = np.cumsum([len(each) + len(self._eos_text) for each in documents])
            disputed.update(ends.searchsorted(places, "right").tolist())
            kept = (b"" if number in disputed else each for number, each in enumerate(documents))
            joined = self._eos_text.join([*kept, b""])
        ids = self.encode_joined(joined)
        if self._lacks_a_byte and ids.max() >= self._vocab_size:
            disputed.update(np.cumsum(ids == self._eos)[ids >= self._vocab_size].tolist())
        if not disputed:
            return ids
        again = sorted(disputed)
        right = super().encode(text.take(again))
        parts, mended = (np.split(e, np.flatnonzero(e == self._eos)[:-1] + 1) for e in (ids, right))
        for number, part in zip(again, mended, strict=True):
            parts[number] = part
        return np.concatenate(parts)

    def encode_joined(self, joined: bytes) -> Ids:
        if self._tokenizer is None or self._growth > _MOST_GROWTH:
            self._tokenizer, self._growth = None, 0  # frees the old one's cache of words first
            self._tokenizer = _load(self._giga_json)
        before = resident_bytes()
        ids: Ids = self._tokenizer.encode(joined)
        self._growth += resident_bytes() - before
        return ids


class CharacterComparison:
    """Remembers which characters both libraries take for the same kind: letter, digit or space."""

    def __init__(self, tables: dict[str, Any]) -> None:
        self._probe = probe_tokenizer(tables)
        self._is_agreed, self._tried = np.zeros(sys.maxunicode + 1, np.uint8), set[int]()

    def find_disputed(self, utf8: bytes) -> Ids:
        """The offset of each character on which they do not agree."""
        places, points = unlisted_characters(np.frombuffer(utf8, np.uint8), self._is_agreed)
        if new := sorted(set(distinct(points).tolist()) - self._tried):
            all_agree = self._agree("".join(map(chr, new)))
            self._is_agreed[new] = [all_agree or self._agree(chr(each)) for each in new]
            self._tried.update(new)
        return places.compress(self._is_agreed[points] == 0)

    def _agree(self, characters: str) -> bool:
        kinds = set(map(unicodedata.category, characters))
        if self._probe["normalizer"] and kinds & {"Mn", "Mc", "Me", "Cn"}:
            return False  # how a mark combines depends on its neighbours, which no probe can cover
        library, giga = self._both
        text = "".join(_PROBE.replace("?", each) for each in characters)
        return np.array_equal(library.encode([text])[0], giga.encode(text))

    @functools.cached_property
    def _both(self) -> tuple[Library, Any]:
        tables = for_gigatoken(self._probe, len(self._probe["model"]["vocab"]))
        return Library(self._probe), _load(msgspec.json.encode(tables))


def _load(json: bytes) -> Any:
    import gigatoken

    return gigatoken.Tokenizer.from_json(json).backend


def split_on(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def keeping_marks(pattern: str) -> str:
    """GPT-2's or Llama 3's pattern, with accents and vowel signs counted as letters."""
    return pattern.replace(r"\p{L}", r"\p{L}\p{M}").replace(r"\p{L}\p{M}+", r"[\p{L}\p{M}]+")


def for_gigatoken(tables: Json, vocab_size: int) -> Json | None:
    """A sealed tokenizer in the form to give to gigatoken, or None for a shape not compared.

    It needs a token for every byte, so those that are missing get ids from `vocab_size` up.
    """
    model, added = tables["model"], tables["added_tokens"]
    steps = _steps(tables.get("pre_tokenizer"))
    ordinary = [token for token in added if not _is_renamed(token)]
    if (
        not _is_plain_bpe(model)
        or tables.get("normalizer") not in (None, {"type": "NFC"})
        or not all(map(_is_plain_token, ordinary))
        or len({token["normalized"] for token in ordinary}) > 1
    ):
        return None
    missing = [each for each in ALPHABET if each not in model["vocab"]]
    vocab = model["vocab"] | {each: vocab_size + number for number, each in enumerate(missing)}
    tables = tables | {"model": model | {"vocab": vocab}}
    if steps == [_GPT_2]:
        return tables | {"pre_tokenizer": _GPT_2}
    if steps in ([split_on(LLAMA_3), _BYTES], [split_on(QWEN_2), _BYTES]):
        return tables | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    if steps == [_DIGITS, _GPT_2] and not ordinary:
        # gigatoken has no Digits step, but added tokens split the text in the same way.
        digits = [{"id": model["vocab"][each], "content": each} | FLAGS for each in string.digits]
        return tables | {"pre_tokenizer": _GPT_2, "added_tokens": added + digits}
    return None


def probe_tokenizer(tables: Json) -> Json:
    """A tiny tokenizer that splits as this one does, and whose ids show where it has split."""
    merges = [(ALPHABET[first], ALPHABET[lead]) for first in b"a.1 " for lead in range(0xC2, 0xF5)]
    merges += [(ALPHABET[last], "a") for last in range(0x80, 0xC0)]
    vocab = {token: number for number, token in enumerate(ALPHABET + [a + b for a, b in merges])}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": tables.get("normalizer"),
        "pre_tokenizer": tables["pre_tokenizer"],
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }


def _steps(pre_tokenizer: Json | None) -> list[Json]:
    """What a pre-tokenizer does, with defaults filled in and without what only moves offsets."""
    steps = [
        {key: step.get(key, True) for key in _BYTES} if step.get("type") == "ByteLevel" else step
        for step in steps_in(pre_tokenizer)
    ]
    # Without marks, these split text as the plain patterns do. Any mark is then found disputed.
    if steps[-2:] == [split_on(keeping_marks(GPT_2)), _BYTES]:
        return [*steps[:-2], _GPT_2]
    if steps == [split_on(keeping_marks(LLAMA_3)), _BYTES]:
        return [split_on(LLAMA_3), _BYTES]
    return steps


def _is_plain_bpe(model: Json) -> bool:
    return (
        "merges" in model
        # Of two equal merges, one library takes the first and the other the last.
        and len(set(model["merges"])) == len(model["merges"])
        and not any(map(model.get, _OTHER_MODELS))
        and all(character in model["vocab"] for character in string.digits)
    )


def _is_renamed(token: Json) -> bool:
    """Whether it is a sealed special token, which gigatoken finds as it finds `eos`."""
    return bool(NEW_NAME.fullmatch(token["content"])) and not (token["lstrip"] or token["rstrip"])


def _is_plain_token(token: Json) -> bool:
    flags = ("single_word", "lstrip", "rstrip", "special")
    text = token["content"]
    return text.isascii() and HIDDEN not in text and not any(map(token.get, flags))
