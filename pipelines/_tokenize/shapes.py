"""The shapes of tokenizer.json on which gigatoken has been shown to give the ids of tokenizers.

All are byte-level BPE. Anything that is not listed here is left to tokenizers.
"""

import string
from typing import Any

from pipelines._tokenize.layout import FLAGS, HIDDEN

Tables = dict[str, Any]

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3, QWEN_2 = _WORDS + r"\p{N}{1,3}" + _REST, _WORDS + r"\p{N}" + _REST

_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
_GPT_2 = _BYTES | {"use_regex": True}
_DIGITS = {"type": "Digits", "individual_digits": True}
_OTHER_MODELS = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")

# Byte-level vocabularies write printable bytes as themselves and number the others from 256.
_PRINTABLE = (*range(33, 127), *range(161, 173), *range(174, 256))
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
ALPHABET = [chr(byte if byte in _PRINTABLE else 256 + _OTHERS.index(byte)) for byte in range(256)]


def split_on(pattern: str) -> Tables:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def for_gigatoken(tables: Tables, vocab_size: int) -> Tables | None:
    """A sealed tokenizer in the form to give to gigatoken, or None if it is not to have it.

    It needs a token for every byte, so those that are missing get ids from `vocab_size` up.
    """
    model, added = tables["model"], tables["added_tokens"]
    steps = _steps(tables.get("pre_tokenizer") or {})
    live = [token for token in added if not (token["special"] and token["content"][0] == HIDDEN)]
    if (
        not _is_plain_bpe(model)
        or tables.get("normalizer") not in (None, {"type": "NFC"})
        or not all(map(_is_plain_token, live))
        or len({token["normalized"] for token in live}) > 1
    ):
        return None
    missing = [each for each in ALPHABET if each not in model["vocab"]]
    vocab = model["vocab"] | {each: vocab_size + number for number, each in enumerate(missing)}
    tables = tables | {"model": model | {"vocab": vocab}}
    if steps == [_GPT_2]:
        return tables | {"pre_tokenizer": _GPT_2}
    if steps in ([split_on(LLAMA_3), _BYTES], [split_on(QWEN_2), _BYTES]):
        return tables | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    if steps == [_DIGITS, _GPT_2] and not live:
        # It has no Digits step, but added tokens part the text in the same way.
        digits = [{"id": model["vocab"][each], "content": each} | FLAGS for each in string.digits]
        return tables | {"pre_tokenizer": _GPT_2, "added_tokens": added + digits}
    return None


def probe_tokenizer(tables: Tables) -> Tables:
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


def probe_text(characters: str) -> str:
    return "".join("a?\n.?\n1?\n'?a\n??a\n..?a ?\n".replace("?", each) for each in characters)


def _steps(step: Tables) -> list[Tables]:
    """What a pre-tokenizer does, with defaults filled in and without what only moves offsets."""
    if step.get("type") == "Sequence":
        return [inner for each in step["pretokenizers"] for inner in _steps(each)]
    if step.get("type") == "ByteLevel":
        return [{key: step.get(key, True) for key in _BYTES}]
    return [step]


def _is_plain_bpe(model: Tables) -> bool:
    return (
        "merges" in model
        # Of two equal merges, one library takes the first and the other the last.
        and len(set(model["merges"])) == len(model["merges"])
        and not any(map(model.get, _OTHER_MODELS))
        and all(character in model["vocab"] for character in string.digits)
    )


def _is_plain_token(token: Tables) -> bool:
    flags = ("single_word", "lstrip", "rstrip", "special")
    text = token["content"]
    return text.isascii() and HIDDEN not in text and not any(map(token.get, flags))
