"""Engines turn a batch of texts into ids: one for a tokenizer.json, one for a user's Python.

An engine's `encode` gives the ids of each text in turn, each followed by the id of `eos`.

A tokenizer.json is first sealed: each special token is renamed to a string that no document holds,
and keeps its id. No option of the library does as much, because a Unigram or word-level model finds
special tokens in its own vocabulary. To get one's id, the encoder writes its new name in the text.
"""

import functools
import itertools
import re
import reprlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral
from operator import methodcaller
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from decontam._arrays import from_texts
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._protocols import Tokenizer
from pipelines._runtime.tasks import environment
from pipelines._runtime.user_code import Code, blamed, load_code

MAX_JSON_BYTES = 2**28
HIDDEN = "\x01"  # starts the new name of each special token
NEW_NAME = re.compile(HIDDEN + r"[0-9a-f]{17,}\.")
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
# Llama 3's pattern is these two parts, with one for numbers between them.
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# tokenizers 1 has special code for that pattern, and wrongly uses it for these variants too.
_MISREAD = [{"Regex": WORDS + digits + REST} for digits in (r"\p{N}{1,2}", r"\p{N}+")]
_MEMBERS = ("vocab_size", "token_to_id", "encode_batch", "decode")
_THREAD_SETTING = threading.Lock()

Ids = NDArray[np.integer[Any]]
Marker = str | int | None  # a token, by its name or its id


def join_with_eos(each: Iterable[Ids], eos: int) -> Ids:
    end = np.array([eos])
    parts = [part for ids in each for part in (ids, end)]
    return np.concatenate(parts, dtype=np.uint32, casting="unsafe")


@dataclass(frozen=True)
class SealedJson:
    """A tokenizer.json as it was read and as it was sealed."""

    path: Path
    original: str
    tables: dict[str, Any]  # the sealed JSON
    vocab_size: int
    eos: int
    bos: int | None
    eos_text: str  # the new name of `eos`
    ids: dict[str, int]  # of the added tokens
    hidden: dict[str, str]  # the new name of each added token that no text can give
    unknown: int | None


class Library:
    """One tokenizer in version 0.x or 1.x of the tokenizers library, on the calling thread.

    Version 1 hands over arrays. Version 0.2x makes a Python int for each token and is many times
    slower.
    """

    def __init__(self, tables: dict[str, Any] | msgspec.Raw) -> None:
        import tokenizers

        json = msgspec.json.encode(tables).decode()
        self._tokenizer: Any = cast(Any, tokenizers.Tokenizer.from_str(json))
        self._compiled = hasattr(self._tokenizer, "compile")
        if self._compiled:
            self._tokenizer = self._tokenizer.compile()
        else:
            self._tokenizer.encode_special_tokens = True

    def encode(self, texts: list[str]) -> list[Ids]:
        with _one_thread():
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


@contextmanager
def _one_thread() -> Iterator[None]:
    """The setting is for the whole process, which may be a user's, so it is put back."""
    import tokenizers

    with _THREAD_SETTING:
        if not hasattr(tokenizers, "set_max_threads"):
            with environment({"TOKENIZERS_PARALLELISM": "false"}):
                yield
            return
        threads = tokenizers.get_max_threads()
        tokenizers.set_max_threads(1)
        try:
            yield
        finally:
            tokenizers.set_max_threads(threads)


class JsonEngine:
    """Loads the library only when it is needed, which beside gigatoken may be never."""

    def __init__(self, sealed: SealedJson) -> None:
        self._path, self._original, self._eos = sealed.path, sealed.original, sealed.eos
        self._json = msgspec.Raw(msgspec.json.encode(sealed.tables))  # far smaller than the tables
        self._added = sealed.tables["added_tokens"]
        self._encoder: Library | None = None

    def load(self) -> Library:
        """Refuses a file that the library does not take as it is written."""
        if self._encoder is None:
            library = self._open(self._json)
            for token in self._added:
                # The library renumbers added tokens that leave a gap, so either id could be meant.
                if (found := library.token_to_id(token["content"])) != token["id"]:
                    cause = f"the added token {token['id']} would load as {found}"
                    raise _unusable(self._path, cause)
            self._encoder = library
        return self._encoder

    def encode(self, text: pa.LargeStringArray) -> Ids:
        library = self.load()
        try:
            return join_with_eos(library.encode(text.to_pylist()), self._eos)
        except MemoryError:
            raise
        except Exception as error:  # 0.2x raises nothing narrower
            raise CleanmixError(f"{self._path} cannot encode a document: {error!s:.300}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return self._decoder.decode(ids)

    @functools.cached_property
    def _decoder(self) -> Library:
        tables = _bare(self._original)
        # A file may lack its decoder, and the library would then spell bytes as it stores them.
        steps = steps_in(tables.get("pre_tokenizer"))
        implied = [step for step in steps if step["type"] == "ByteLevel"]
        implied += [{"type": "ByteFallback"}] if tables["model"].get("byte_fallback") else []
        return self._open(tables | {"decoder": tables.get("decoder") or next(iter(implied), None)})

    def _open(self, tables: dict[str, Any] | msgspec.Raw) -> Library:
        try:
            return Library(tables)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            raise _unusable(self._path, error) from None


class PythonEngine:
    """Checks all that the user's tokenizer returns, at the cost of a pass over the ids."""

    def __init__(self, code: Code, folder: Path, eos: str, bos: str | None) -> None:
        self._code, self.name = code, f"The tokenizer {code.reference}"
        function = load_code(code)
        with blamed(code, self.name):
            self._tokenizer: Tokenizer = function(folder)
            missing = [each for each in _MEMBERS if not hasattr(self._tokenizer, each)]
            size = None if missing else self._tokenizer.vocab_size
        if missing:
            raise CleanmixError(
                f"{self.name} returned a {type(self._tokenizer).__name__}, which lacks "
                f"{', '.join(missing)}. See pipelines.Tokenizer."
            )
        if not isinstance(size, Integral) or not 0 < int(size) <= 2**32:
            raise self._wrong("vocab_size", size, "a whole number from 1 to 2**32")
        self.vocab_size = int(size)
        self.eos = self.id_of(eos)
        self.bos = None if bos is None else self.id_of(bos)

    def encode(self, text: pa.LargeStringArray) -> Ids:
        with blamed(self._code, self.name):
            batch: Any = self._tokenizer.encode_batch(text.to_pylist())
            rows = list(batch) if isinstance(batch, Iterable) else None
            # NumPy takes lists and arrays, but neither iterators nor bytes.
            rows = rows and [list(e) if isinstance(e, Iterator | bytes) else e for e in rows]
        if rows is None or len(rows) != len(text):
            raise self._wrong("encode_batch", batch, f"one list for each of {len(text):,} texts")
        return join_with_eos(map(self._checked, rows), self.eos)

    def decode(self, ids: Sequence[int]) -> str:
        with blamed(self._code, self.name):
            text: object = self._tokenizer.decode(ids)
        if not isinstance(text, str):
            raise self._wrong("decode", text, "a string")
        return text

    def is_special(self, token: str) -> bool:
        """Whether the token has an id of its own, which its spelling in a text does not give."""
        found = unknown = None
        with suppress(CleanmixError):
            found = self.id_of(token)
            # Some tokenizers answer every token that they lack with the unknown token's id.
            unknown = self.id_of("<no such token>")
        if found in (None, unknown):
            return False
        with suppress(CleanmixError):
            return found not in self.encode(from_texts([token]))[:-1]
        return True

    def id_of(self, token: str) -> int:
        with blamed(self._code, self.name):
            found = self._tokenizer.token_to_id(token)
        if not isinstance(found, Integral) or not 0 <= int(found) < self.vocab_size:
            raise self._wrong(f"token_to_id({token!r})", found, f"an id below {self.vocab_size:,}")
        return int(found)

    def _checked(self, row: object) -> Ids:
        try:
            ids = np.asarray(row)
        except ValueError:  # ragged
            ids = np.asarray(None)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise self._wrong("encode_batch", row, "a list of whole numbers for each text")
        if ids.size and not 0 <= ids.min() <= ids.max() < self.vocab_size:
            wrong = int(ids.min() if ids.min() < 0 else ids.max())
            raise self._wrong("encode_batch", wrong, f"ids from 0 to {self.vocab_size - 1:,}")
        return ids

    def _wrong(self, member: str, value: object, wanted: str) -> CleanmixError:
        return CleanmixError(
            f"{self.name}: {member} gave {reprlib.repr(value)}, but should give {wanted}."
        )


def read_sealed(
    path: Path, eos: Marker, bos: Marker, special: Sequence[str] | None = None
) -> SealedJson:
    """With no `eos`, a token is added to be that, so that a text may hold any of the file's own.

    `special` is for a source that has special tokens. Those that it lists are sealed too, even if
    the file does not call them special.
    """
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"it is over {MAX_JSON_BYTES >> 20} MiB")
        original = path.read_text(encoding="utf-8-sig")
        if original.startswith("version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, so run `git lfs pull`")
        return _seal(path, original, eos, bos, special)
    except CleanmixError:
        raise
    except OSError as error:
        raise CleanmixError(f"Cannot read {path}: {error.strerror}.") from None
    except KeyError as error:
        raise _unusable(path, f"it has no {error} key") from None
    except (ValueError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        raise _unusable(path, error) from None


def _unusable(path: Path, cause: object) -> CleanmixError:
    return CleanmixError(
        f"{path} is not a usable tokenizer.json: {cause!s:.300}. "
        "Give the file that the tokenizers library saves, in UTF-8."
    )


def _bare(original: str) -> dict[str, Any]:
    """The file's tables, without truncation, padding, added markers or dropout."""
    tables: dict[str, Any] = msgspec.json.decode(original)
    if tables["model"].get("dropout"):
        tables["model"]["dropout"] = None
    return tables | {"truncation": None, "padding": None, "post_processor": None}


def steps_in(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The steps of a pre-tokenizer, which may be a sequence of sequences."""
    if step and step.get("type") == "Sequence":
        return [inner for each in step["pretokenizers"] for inner in steps_in(each)]
    return [step] if step else []


def _seal(
    path: Path, original: str, eos: Marker, bos: Marker, asked: Sequence[str] | None
) -> SealedJson:
    tables = _bare(original)
    for step in steps_in(tables.get("pre_tokenizer")):
        if step.get("pattern") in _MISREAD:
            # In a group it means the same, and the library takes it as it is written.
            step["pattern"] = {"Regex": f"(?:{step['pattern']['Regex']})"}
    model, added = tables["model"], tables.get("added_tokens") or []
    vocab = model["vocab"]
    ids = dict(vocab) if isinstance(vocab, dict) else {v[0]: i for i, v in enumerate(vocab)}
    known = set(ids)
    for token in added:
        ids.setdefault(token["content"], token["id"])
    if eos is None:
        ids[eos := f"{HIDDEN}end"] = max(ids.values()) + 1
    listed = [token["content"] for token in added]
    markers = [_marker(path, "eos", eos, ids, listed)]
    markers += [] if bos is None else [_marker(path, "bos", bos, ids, listed)]
    special = {token["content"] for token in added if token["special"]}.union(markers)
    wanted = {each for each in asked or () if each in listed and not _is_a_byte_or_letter(each)}
    special |= wanted
    if merges := model.get("merges"):  # older versions write a merge as one string, with a space
        pairs = map(methodcaller("split", " "), merges) if isinstance(merges[0], str) else merges
        model["merges"] = list(map(tuple, pairs))
    ordinary = _needed_for_text(special & known, model.get("merges") or [])
    for marker in ordinary & wanted.union(markers):
        if marker not in listed or _is_a_byte_or_letter(marker):
            raise CleanmixError(
                f"{path}: {marker!r} is a token of ordinary text, so it cannot mark documents. "
                f"Choose a special token. {did_you_mean(marker, listed)}"
            )
        model["merges"] = [pair for pair in model["merges"] if marker not in (*pair, "".join(pair))]
    salt = xxhash.xxh3_64_hexdigest(original.encode())
    hidden = (special - ordinary).union(markers, wanted)
    names = {each: f"{HIDDEN}{salt}{ids[each]:x}." for each in hidden}
    unknown = model.get("unk_id", ids.get(model.get("unk_token")))
    _rename(model, names)
    # The library must find these by their new names, and strip the spaces beside them as before.
    findable = {
        each["content"]: {"lstrip": each["lstrip"], "rstrip": each["rstrip"], "special": False}
        for each in (added if asked is not None else ())
        if each["content"] not in markers
    }
    added = [each | {"id": ids[each["content"]]} for each in added if each["content"] not in names]
    added += [
        FLAGS | {"id": ids[old], "content": new} | findable.get(old, {"special": True})
        for old, new in names.items()
    ]
    tables["added_tokens"] = sorted(added, key=lambda token: token["id"])
    return SealedJson(
        path=path,
        original=original,
        tables=tables,
        vocab_size=max(ids.values()) + 1,
        eos=ids[markers[0]],
        bos=None if bos is None else ids[markers[1]],
        eos_text=names[markers[0]],
        ids={each: ids[each] for each in (*listed, *markers)},
        hidden=names,
        unknown=unknown,
    )


def _marker(path: Path, key: str, given: str | int, ids: dict[str, int], listed: list[str]) -> str:
    found = given if isinstance(given, str) else next((t for t in ids if ids[t] == given), None)
    if found is None or found not in ids:
        raise CleanmixError(
            f"tokenizer.{key}: {path} has no token {given!r}. {did_you_mean(str(given), listed)}"
        )
    return found


def _needed_for_text(special: set[str], merges: list[tuple[str, ...]]) -> set[str]:
    """Some files call digits, bytes or words special. Text needs those, so they stay."""
    merged = special.intersection(itertools.chain(map("".join, merges), *merges))
    return merged | set(filter(_is_a_byte_or_letter, special))


def _is_a_byte_or_letter(token: str) -> bool:
    return len(token) == 1 or bool(_BYTE_TOKEN.fullmatch(token))


def _rename(model: dict[str, Any], names: dict[str, str]) -> None:
    vocab = model["vocab"]
    if isinstance(vocab, list):
        model["vocab"] = [[names.get(piece, piece), score] for piece, score in vocab]
    else:
        vocab |= {new: vocab.pop(old) for old, new in names.items() if old in vocab}
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
