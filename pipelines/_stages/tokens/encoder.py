"""Turns documents into one array of ids, with each marker once and nothing cut or padded.

Works on one thread, a megabyte at a time, so it holds little beyond its result. A long document
is encoded in pieces, since a library can take 100 times a text's size to encode it.
"""

import functools
import itertools
import re
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from decontam._for_pipelines import from_texts
from pipelines._errors import CleanmixError
from pipelines._runtime.keys import hash_file
from pipelines._stages.tokens.engine import Engine, Ids, PythonEngine, read_sealed
from pipelines._stages.tokens.giga import GigaEngine, fastest_engine
from pipelines._stages.tokens.locate import TokenizerFiles

_BATCH_BYTES = 2**20
PIECE = 2**18  # characters; part of what decides the ids
_CONTEXT = 256
_TRIES = 32
# Where a piece may end, in order of preference: after a word, after a Chinese or Japanese
# clause, after a number or a symbol.
_ENDS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (r"(?<=\w)(?= )", r"(?<=[\u3041-\u9fa5])(?=[，。、])", r"(?<=\S)(?=[\s,])")
)

Encode = Callable[[str], Ids]


@dataclass(frozen=True)
class Encoder:
    name: str
    engine: Engine
    vocab_size: int  # the largest id, plus one
    eos: int
    bos: int | None

    @property
    def dtype(self) -> Literal["uint16", "uint32"]:
        return "uint16" if self.vocab_size <= 2**16 else "uint32"

    def encode(self, text: pa.LargeStringArray) -> tuple[Ids, NDArray[np.int64]]:
        """The ids of all documents, markers included, and how many each document has."""
        tokens, lengths = [np.empty(0, self.dtype)], [np.empty(0, np.int64)]
        for batch, is_long in _batches(text):
            # A Python tokenizer may treat a document's start specially, so it gets all of it.
            in_pieces = is_long and not isinstance(self.engine, PythonEngine)
            ids = self._in_pieces(batch) if in_pieces else self.engine.encode(batch)
            ids = ids.astype(self.dtype, copy=False)
            ends = np.flatnonzero(ids == self.eos) + 1
            if len(ends) != len(batch) or (self.bos not in (None, self.eos) and self.bos in ids):
                raise self._stray_marker(batch)
            counts = np.diff(ends, prepend=0)
            tokens.append(ids if self.bos is None else np.insert(ids, ends - counts, self.bos))
            lengths.append(counts + (self.bos is not None))
        return np.concatenate(tokens), np.concatenate(lengths)

    def warm_up(self) -> None:
        """Load now what would otherwise be loaded for the first large batch."""
        if isinstance(self.engine, GigaEngine):
            self.engine.load()

    def decode(self, ids: Sequence[int] | Ids) -> str:
        """The text of any run of ids, with markers spelled out."""
        return self.engine.decode(np.asarray(ids, np.int64).tolist())

    def _in_pieces(self, document: pa.LargeStringArray) -> Ids:
        pieces = encode_in_pieces(document[0].as_py(), self._encode_one)
        return np.concatenate([*pieces, np.array([self.eos], self.dtype)])

    def _encode_one(self, text: str) -> Ids:
        return self.engine.encode(from_texts([text]))[:-1].astype(self.dtype)

    def _stray_marker(self, batch: pa.LargeStringArray) -> CleanmixError:
        markers = [self.eos, self.eos if self.bos is None else self.bos]
        texts = (
            each for each in batch.to_pylist() if np.isin(self._encode_one(each), markers).any()
        )
        return CleanmixError(
            f"{self.name} put the id of `eos` or `bos` inside the document "
            f"{reprlib.repr(next(texts, ''))}. A tokenizer must add no markers itself, keep "
            "spelled-out ones as text, and use another id for unknown characters."
        )


@functools.lru_cache(maxsize=4)
def open_encoder(files: TokenizerFiles) -> Encoder:
    for path, expected in files.hashes:
        if hash_file(path) != expected:
            raise CleanmixError(f"{path} changed during the run. Run again.")
    if files.code is None:
        assert files.json
        return open_json(files.json, files.eos, files.bos)
    engine = PythonEngine(files.code, files.folder, files.eos, files.bos)
    return Encoder(engine.name, engine, engine.vocab_size, engine.eos, engine.bos)


def open_json(path: Path, eos: int | str, bos: int | str | None) -> Encoder:
    sealed = read_sealed(path, eos, bos)
    return Encoder(str(path), fastest_engine(sealed), sealed.vocab_size, sealed.eos, sealed.bos)


def _batches(text: pa.LargeStringArray) -> Iterator[tuple[pa.LargeStringArray, bool]]:
    """Runs of documents, and whether the run is one that may be longer than a piece."""
    if not len(text):
        return
    if text.type != pa.large_string():
        raise TypeError(f"expected large_string, not {text.type}")
    offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1, text.offset * 8)
    longs = np.flatnonzero(np.diff(offsets) > PIECE).tolist()
    start = 0
    for long in [*longs, len(text)]:
        while start < long:
            stop = min(long, int(offsets.searchsorted(offsets[start] + _BATCH_BYTES)))
            yield text[start:stop], False
            start = stop
        if long < len(text):
            yield text[long : long + 1], True
        start = long + 1


def encode_in_pieces(text: str, encode: Encode) -> Iterator[Ids]:
    """The ids of the whole text, unless a piece has no good place and must be cut blindly.

    A good place is where a word ends and the tokenizer is seen to end a token. The next piece is
    encoded behind a little context whose ids are then dropped, so no space is added in front of it.
    """
    start = context = 0
    while start < len(text):
        stop, next_context = _cut(text, start, encode)
        known = len(encode(text[start - context : start])) if context else 0
        yield encode(text[start - context : stop])[known:]
        start, context = stop, next_context


def _cut(text: str, start: int, encode: Encode) -> tuple[int, int]:
    """Where the piece ends, and how much context the next one takes."""
    limit = start + PIECE
    if limit >= len(text):
        return len(text), 0
    for pattern in _ENDS:
        for end in itertools.islice(pattern.finditer(text, limit - PIECE // 2, limit), _TRIES):
            at = end.start()
            before = encode(text[at - _CONTEXT : at])
            across = encode(text[at - _CONTEXT : at + _CONTEXT])
            if np.array_equal(before, across[: len(before)]):
                return at, _CONTEXT
    return limit, 0
