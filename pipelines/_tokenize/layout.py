"""Reads a tokenizer.json and edits it so that it only turns text into ids. Costs one parse.

Libraries differ in how they keep special tokens out of text, and a Unigram or word-level model
finds them in its own vocabulary whatever it is told. So each is renamed to a string that no
document holds. Every id stays as it was.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from pipelines._errors import CleanmixError, suggest

MAX_JSON_BYTES = 2**28
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Layout:
    path: Path
    original: str
    sealed: dict[str, Any]
    vocab_size: int
    eos: int
    bos: int | None
    eos_text: str  # as renamed


def read_layout(path: Path, eos: str | int, bos: str | int | None) -> Layout:
    """Markers are given by name or by id."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
        original = path.read_text(encoding="utf-8-sig")
        if original.startswith("version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, so run `git lfs pull`")
        return _seal(path, original, eos, bos)
    except CleanmixError:
        raise
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None
    except KeyError as error:
        raise unusable(path, f"it has no {error} key") from None
    except (ValueError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise unusable(path, error) from None


def unusable(path: Path, cause: object) -> CleanmixError:
    return CleanmixError(
        f"{path} is not a usable tokenizer.json: {cause!s:.300}. "
        "Give the file that the tokenizers library saves, in UTF-8."
    )


def _seal(path: Path, original: str, eos: str | int, bos: str | int | None) -> Layout:
    tables = msgspec.json.decode(original)
    model, added = tables["model"], tables.get("added_tokens") or []
    ids = _ids(model["vocab"], added)
    listed = [token["content"] for token in added]
    markers = [_marker(path, "eos", eos, ids, listed)]
    markers += [] if bos is None else [_marker(path, "bos", bos, ids, listed)]
    special = {token["content"] for token in added if token["special"]} | set(markers)
    in_model = special if isinstance(model["vocab"], list) else special & model["vocab"].keys()
    merges = [
        each.split(" ") if isinstance(each, str) else each for each in model.get("merges", ())
    ]
    merged = in_model.intersection(part for a, b in merges for part in (a, b, a + b))
    ordinary = merged | {each for each in in_model if len(each) == 1 or _BYTE_TOKEN.fullmatch(each)}
    for marker in ordinary.intersection(markers):
        if marker not in listed or len(marker) == 1:
            raise CleanmixError(
                f"{path}: {marker!r} is a token of ordinary text, so it cannot mark documents. "
                f"Choose a special token. {suggest(marker, listed)}"
            )
        model["merges"] = merges = [m for m in merges if marker not in (*m, "".join(m))]
    salt = xxhash.xxh3_64_hexdigest(original.encode())
    names = {each: f"\x01{salt}{ids[each]:x}\x02" for each in (special - ordinary).union(markers)}
    _rename(model, added, names)
    for token in added:
        token["id"] = ids[listed.pop(0)]
    if model.get("dropout"):
        model["dropout"] = None
    tables |= {"truncation": None, "padding": None, "post_processor": None, "added_tokens": added}
    bos_id = None if bos is None else ids[markers[1]]
    size = max(ids.values()) + 1
    return Layout(path, original, tables, size, ids[markers[0]], bos_id, names[markers[0]])


def _ids(vocab: dict[str, int] | list[list[Any]], added: list[dict[str, Any]]) -> dict[str, int]:
    ids = dict(vocab) if isinstance(vocab, dict) else {v[0]: i for i, v in enumerate(vocab)}
    for token in added:
        ids.setdefault(token["content"], token["id"])
    return ids


def _marker(path: Path, key: str, given: str | int, ids: dict[str, int], listed: list[str]) -> str:
    found = (
        next((name for name in ids if ids[name] == given), given) if type(given) is int else given
    )
    if found not in ids:
        raise CleanmixError(
            f"tokenizer.{key}: {path} has no token {given!r}. {suggest(str(given), listed)}"
        )
    return str(found)


def _rename(model: dict[str, Any], added: list[dict[str, Any]], names: dict[str, str]) -> None:
    vocab = model["vocab"]
    if isinstance(vocab, list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in vocab]
    else:
        vocab |= {new: vocab.pop(old) for old, new in names.items() if old in vocab}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    for token in added:
        if token["content"] in names:
            token |= dict.fromkeys(("lstrip", "rstrip", "single_word", "normalized"), False)
            token |= {"content": names[token["content"]], "special": True}
