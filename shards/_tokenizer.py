"""Write a tokenizer into a folder, so that `AutoTokenizer` loads it with its markers."""

import codecs
import json
from pathlib import Path

from shards._disk import write_whole

TOKENIZER_FILE = "tokenizer.json"
_CONFIG_FILE = "tokenizer_config.json"
TOKENIZER_FILES = (TOKENIZER_FILE, _CONFIG_FILE)


def write_tokenizer(folder: Path, content: bytes, eos: int, bos: int | None) -> list[Path]:
    """`content` is a tokenizer.json, which does not say which of its tokens are the markers."""
    # The tokenizers library does not read past a byte-order mark.
    content = content.removeprefix(codecs.BOM_UTF8)
    tables = json.loads(content)
    vocab = tables["model"]["vocab"]
    if isinstance(vocab, dict):
        tokens = {number: token for token, number in vocab.items()}
    else:
        tokens = {number: token for number, (token, _) in enumerate(vocab)}
    added = tables.get("added_tokens") or ()
    tokens = {each["id"]: each["content"] for each in added} | tokens
    special = [each["id"] for each in added if each.get("special")]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": tokens[eos],
        "bos_token": None if bos is None else tokens[bos],
        "additional_special_tokens": [tokens[each] for each in special if each not in (eos, bos)],
        "clean_up_tokenization_spaces": False,
    }
    write_whole(folder / TOKENIZER_FILE, content)
    write_whole(folder / _CONFIG_FILE, json.dumps(config, indent=1).encode() + b"\n")
    return [folder / name for name in TOKENIZER_FILES]
