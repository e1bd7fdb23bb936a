"""Write a tokenizer into a folder, so that `AutoTokenizer` loads it with its markers."""

import codecs
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from shards._disk import write_whole
from shards._errors import ShardError
from shards._manifest import REMEDY

TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"
TOKENIZER_FILES = (TOKENIZER_FILE, CONFIG_FILE)


def write_tokenizer(
    folder: Path, content: bytes, eos: int, bos: int | None, more: Mapping[str, Any] = {}
) -> list[Path]:
    """`content` is a tokenizer.json, which does not say which of its tokens are the markers.

    `more` are other keys of the config, such as the chat template.
    """
    # The tokenizers library does not read past a byte-order mark.
    content = content.removeprefix(codecs.BOM_UTF8)
    tables = msgspec.json.decode(content)
    tokens, added = token_names(tables), tables.get("added_tokens") or ()
    special = [each["id"] for each in added if each.get("special")]
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": tokens[eos],
        "bos_token": None if bos is None else tokens[bos],
        "additional_special_tokens": [tokens[each] for each in special if each not in (eos, bos)],
        "clean_up_tokenization_spaces": False,
        **more,
    }
    write_whole(folder / TOKENIZER_FILE, content)
    write_whole(folder / CONFIG_FILE, json.dumps(config, indent=1).encode() + b"\n")
    return [folder / name for name in TOKENIZER_FILES]


def token_names(tables: dict[str, Any]) -> dict[int, str]:
    """By id, from the tables of a tokenizer.json."""
    added = {each["id"]: each["content"] for each in tables.get("added_tokens") or ()}
    if isinstance(vocab := tables["model"]["vocab"], dict):
        return added | {number: token for token, number in vocab.items()}
    return added | {number: token for number, (token, _) in enumerate(vocab)}


def read_config(folder: Path) -> dict[str, Any]:
    """That of a mix. Empty if it has none, as one with a tokenizer in Python."""
    try:
        return dict(json.loads((folder / CONFIG_FILE).read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise ShardError(f"{folder / CONFIG_FILE} is damaged: {error}. {REMEDY}") from None
