"""What turns a batch of texts into ids, and the one that uses the tokenizers library.

Version 1 of the library hands over arrays. Version 0.2x makes a Python int for each token and is
many times slower.

Reads a tokenizer.json and edits it so that it only turns text into ids. Costs one parse.

Libraries differ in how they keep special tokens out of text, and a Unigram or word-level model
finds them in its own vocabulary whatever it is told. So each is renamed to a string that no
document holds. Every id stays as it was.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from pipelines._errors import CleanmixError, suggest

MAX_JSON_BYTES = 2**28
HIDDEN = "\x01"  # starts each new name
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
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


def bare(original: str) -> dict[str, Any]:
    """The file's tables, without what cuts, pads, adds markers or draws on chance."""
    tables: dict[str, Any] = msgspec.json.decode(original)
    if tables["model"].get("dropout"):
        tables["model"]["dropout"] = None
    return tables | {"truncation": None, "padding": None, "post_processor": None}


def _seal(path: Path, original: str, eos: str | int, bos: str | int | None) -> Layout:
    tables = bare(original)
    model, added = tables["model"], tables.get("added_tokens") or []
    ids = _ids(model["vocab"], added)
    listed = [token["content"] for token in added]
    markers = [_marker(path, "eos", eos, ids, listed)]
    markers += [] if bos is None else [_marker(path, "bos", bos, ids, listed)]
    special = {token["content"] for token in added if token["special"]}.union(markers)
    if model.get("merges"):
        model["merges"] = _pairs(model["merges"])
    ordinary = _needed_for_text(special, model)
    for marker in ordinary.intersection(markers):
        if marker not in listed or len(marker) == 1 or _BYTE_TOKEN.fullmatch(marker):
            raise CleanmixError(
                f"{path}: {marker!r} is a token of ordinary text, so it cannot mark documents. "
                f"Choose a special token. {suggest(marker, listed)}"
            )
        model["merges"] = [pair for pair in model["merges"] if marker not in (*pair, "".join(pair))]
    salt = xxhash.xxh3_64_hexdigest(original.encode())
    names = {each: f"{HIDDEN}{salt}{ids[each]:x}." for each in (special - ordinary).union(markers)}
    _rename(model, names)
    added = [each | {"id": ids[each["content"]]} for each in added if each["content"] not in names]
    added += [FLAGS | {"id": ids[old], "content": names[old], "special": True} for old in names]
    tables["added_tokens"] = sorted(added, key=lambda token: token["id"])
    bos_id = None if bos is None else ids[markers[1]]
    size = max(ids.values()) + 1
    return Layout(path, original, tables, size, ids[markers[0]], bos_id, names[markers[0]])


def _ids(vocab: dict[str, int] | list[list[Any]], added: list[dict[str, Any]]) -> dict[str, int]:
    ids = dict(vocab) if isinstance(vocab, dict) else {v[0]: i for i, v in enumerate(vocab)}
    for token in added:
        ids.setdefault(token["content"], token["id"])
    return ids


def _marker(path: Path, key: str, given: str | int, ids: dict[str, int], listed: list[str]) -> str:
    found = given if isinstance(given, str) else next((t for t in ids if ids[t] == given), None)
    if found is None or found not in ids:
        raise CleanmixError(
            f"tokenizer.{key}: {path} has no token {given!r}. {suggest(str(given), listed)}"
        )
    return found


def _pairs(merges: list[Any]) -> list[tuple[str, ...]]:
    """Older versions write a merge as one string, with a space."""
    is_old = isinstance(merges[0], str)
    return list(map(tuple, map(str.split, merges, itertools.repeat(" ")) if is_old else merges))


def _needed_for_text(special: set[str], model: dict[str, Any]) -> set[str]:
    """Some tokenizers call digits, bytes or words special. The model must keep those."""
    vocab, merges = model["vocab"], model.get("merges") or []
    known = special.intersection(vocab if isinstance(vocab, dict) else (v[0] for v in vocab))
    merged = known.intersection(itertools.chain(map("".join, merges), *merges))
    return merged | {each for each in known if len(each) == 1 or _BYTE_TOKEN.fullmatch(each)}


def _rename(model: dict[str, Any], names: dict[str, str]) -> None:
    vocab = model["vocab"]
    if isinstance(vocab, list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in vocab]
    else:
        vocab |= {new: vocab.pop(old) for old, new in names.items() if old in vocab}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]


Ids = NDArray[np.integer[Any]]


class Engine(Protocol):
    def encode(self, text: pa.LargeStringArray) -> Ids:
        """The ids of each text, each followed by the id of `eos`."""

    def decode(self, ids: Sequence[int]) -> str: ...


def closed(each: Iterable[Ids], eos: int) -> Ids:
    """Join the ids of texts, with `eos` after each."""
    end = np.array([eos])
    parts = [part for ids in each for part in (ids, end)]
    return np.concatenate(parts, dtype=np.uint32, casting="unsafe")


class Library:
    """One tokenizer in either line of the library, on the calling thread."""

    def __init__(self, tables: dict[str, Any]) -> None:
        import tokenizers

        json = msgspec.json.encode(tables).decode()
        self._tokenizer: Any = cast(Any, tokenizers.Tokenizer.from_str(json))
        self._compiled = hasattr(self._tokenizer, "compile")
        if self._compiled:
            tokenizers.set_max_threads(1)
            self._tokenizer = self._tokenizer.compile()
        else:
            os.environ["TOKENIZERS_PARALLELISM"] = "false"
            self._tokenizer.encode_special_tokens = True

    def encode(self, texts: list[str]) -> list[Ids]:
        if not self._compiled:
            batch = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
            return [np.array(each.ids, np.uint32) for each in batch]
        batch = self._tokenizer.encode_batch(
            texts, add_special_tokens=False, encode_special_tokens=True
        )
        return [cast(Ids, np.from_dlpack(each.ids_dlpack)) for each in batch]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_to_id(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token)  # type: ignore[no-any-return]


class JsonEngine:
    def __init__(self, layout: Layout) -> None:
        self._path, self._original, self._eos = layout.path, layout.original, layout.eos
        self._encoder = self._open(layout.sealed)
        for token in layout.sealed["added_tokens"]:
            # The library renumbers added tokens that leave a gap, so either id could be meant.
            if (found := self._encoder.token_to_id(token["content"])) != token["id"]:
                raise unusable(self._path, f"the added token {token['id']} would load as {found}")

    def encode(self, text: pa.LargeStringArray) -> Ids:
        try:
            return closed(self._encoder.encode(text.to_pylist()), self._eos)
        except MemoryError:
            raise
        except Exception as error:  # 0.2x raises nothing narrower
            raise CleanmixError(f"{self._path} cannot encode a document: {error!s:.300}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    @functools.cached_property
    def _decoder(self) -> Library:
        return self._open(bare(self._original))

    def _open(self, tables: dict[str, Any]) -> Library:
        try:
            return Library(tables)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            raise unusable(self._path, error) from None
