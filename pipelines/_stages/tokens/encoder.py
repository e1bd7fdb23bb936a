"""Turns documents into one array of ids, with each marker once and nothing cut or padded.

Works on one thread, a megabyte at a time, so it holds little beyond its result. A long document
is encoded in chunks, since a library can take 100 times a text's size to encode it.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from decontam._arrays import Ints, Mask, from_texts
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._read.documents import edges_of
from pipelines._read.special import Parted, pattern_of
from pipelines._runtime.keys import hash_file
from pipelines._stages.tokens.engine import (
    Ids,
    JsonEngine,
    Marker,
    PythonEngine,
    SealedJson,
    read_sealed,
)
from pipelines._stages.tokens.giga import GigaEngine, fastest_engine
from pipelines._stages.tokens.locate import TokenizerFiles

_BATCH_BYTES = 2**20
CHUNK = 2**18  # the most characters in a chunk. Changing it can change ids.
_CONTEXT = 256
_TRIES = 32
# Where a chunk may end, in order of preference: after a word, after a Chinese or Japanese
# clause, after a number or a symbol.
_ENDS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (r"(?<=\w)(?= )", r"(?<=[\u3041-\u9fa5])(?=[，。、])", r"(?<=\S)(?=[\s,])")
)

# How a template would spell a special token of a tokenizer that cannot list its own.
_LIKE_A_TOKEN = r"<[^<>\s]+>|\[[^\[\]\s]+\]"

Encode = Callable[[str], Ids]


@dataclass(frozen=True, eq=False)
class Encoder:
    name: str
    engine: JsonEngine | PythonEngine
    vocab_size: int  # the largest id, plus one
    eos: int
    bos: int | None
    sealed: SealedJson | None = field(default=None, repr=False)  # None for a Python tokenizer

    @property
    def unknown(self) -> int | None:
        """The id that stands for text which the vocabulary lacks."""
        return self.sealed.unknown if self.sealed else None

    @property
    def is_lossless(self) -> bool:
        """Whether its design shows that it keeps every visible character."""
        return isinstance(self.engine, GigaEngine) and self.engine.has_every_byte

    @property
    def dtype(self) -> Literal["uint16", "uint32"]:
        return "uint16" if self.vocab_size <= 2**16 else "uint32"

    def check(self) -> None:
        """Refuses a file that tokenizers does not take. It is slow, so workers do not repeat it."""
        if isinstance(self.engine, JsonEngine):
            self.engine.load()

    def encode(self, text: pa.LargeStringArray) -> tuple[Ids, Ints]:
        """The ids of all documents, markers included, and how many each document has."""
        parts = itertools.starmap(self._encode_batch, _batches(text))
        ids = np.concatenate([np.empty(0, self.dtype), *parts])
        ends = np.flatnonzero(ids == self.eos) + 1
        if len(ends) != len(text) or (self.bos not in (None, self.eos) and self.bos in ids):
            raise CleanmixError(
                f"{self.name} put the id of `eos` or `bos` inside a document. A tokenizer must "
                "add no markers itself, keep spelled-out ones as text, and use another id for "
                "unknown characters."
            )
        counts = np.diff(ends, prepend=0)
        if self.bos is None:
            return ids, counts
        return np.insert(ids, ends - counts, self.bos), counts + 1

    def encode_marked(self, marked: pa.LargeBinaryArray) -> tuple[Ids, Ints]:
        """As `encode`, for text with special tokens. Open the encoder with `special` for this."""
        parted = Parted.of(marked)
        ids = {token: self.special_id(token) for token in parted.distinct_tokens}
        if self.sealed:
            tokens, lengths = self.encode(parted.spelled([self.sealed.hidden[t] for t in ids]))
        else:
            tokens, lengths = self._encode_between(parted, ids)
        special = [each for each in ids.values() if each != self.unknown]
        expected = sum(ids[token] != self.unknown for token in parted.tokens.to_pylist())
        if (found := int(np.isin(tokens, special).sum())) != expected:
            raise CleanmixError(
                f"{self.name} gave {found:,} special tokens for a text that has {expected:,}. A "
                "tokenizer must keep spelled-out ones as text. If the text is very long and has no "
                "spaces, cut it with a `split` step."
            )
        return tokens, lengths

    def special_id(self, token: str) -> int:
        """The id of a token that a template or a function asks for."""
        if isinstance(self.engine, PythonEngine):
            found = self.engine.id_of(token)
        elif self.sealed and token in self.sealed.hidden:
            found = self.sealed.ids[token]
        elif self.sealed and token in self.sealed.ids:
            raise CleanmixError(
                f"{self.name} also gives {token!r} for ordinary text. If it is longer than one "
                "character, list it under the source's `special`, which keeps it out of text."
            )
        else:
            known = did_you_mean(token, self.sealed.ids if self.sealed else ())
            raise CleanmixError(f"{self.name} has no special token {token!r}. {known}")
        if found in (self.eos, self.bos):
            raise CleanmixError(
                f"{token!r} is the recipe's `eos` or `bos`, which marks only the edges of "
                "documents. Leave it out, or choose another marker under [tokenizer]."
            )
        return found

    def special_in(self, text: str) -> list[str]:
        """The special tokens that a text spells, `eos` and `bos` included."""
        found = dict.fromkeys(self._special_pattern.findall(text))
        engine = self.engine
        return list(filter(engine.is_special, found) if isinstance(engine, PythonEngine) else found)

    @functools.cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        return re.compile(pattern_of(self.sealed.hidden) if self.sealed else _LIKE_A_TOKEN)

    def special_mask(self, listed: Sequence[str]) -> Mask:
        """For each id, whether it is a special token in a source that lists these."""
        mask = np.zeros(self.vocab_size, np.bool_)
        if self.sealed:
            mask[[self.sealed.ids[token] for token in (*self.sealed.hidden, *listed)]] = True
        else:
            mask[list(map(self.special_id, listed))] = True
        mask[[each for each in (self.eos, self.bos, self.unknown) if each is not None]] = False
        return mask

    def decode(self, ids: Sequence[int] | Ids) -> str:
        """The text of any run of ids, with markers spelled out."""
        return self.engine.decode(np.asarray(ids, np.int64).tolist())

    def _encode_between(self, parted: Parted, ids: dict[str, int]) -> tuple[Ids, Ints]:
        """Encode each text between two special tokens alone, and put the token on its `eos`."""
        tokens, lengths = self.encode(parted.plain)
        owners, ends = parted.owners, np.cumsum(lengths)
        inner = ends[:-1][owners[:-1] == owners[1:]]
        tokens[inner - 1] = [ids[token] for token in parted.tokens.to_pylist()]
        lengths = np.bincount(owners, lengths, len(parted.counts)).astype(np.int64)
        if self.bos is None:
            return tokens, lengths
        return np.delete(tokens, inner), lengths - parted.counts

    def _encode_batch(self, batch: pa.LargeStringArray, is_long: bool) -> Ids:
        # A Python tokenizer may treat a document's start specially, so it gets all of it.
        if not is_long or isinstance(self.engine, PythonEngine):
            return self.engine.encode(batch).astype(self.dtype, copy=False)
        chunks = _encode_in_chunks(batch[0].as_py(), self._encode_one)
        return np.concatenate([*chunks, np.array([self.eos], self.dtype)])

    def _encode_one(self, text: str) -> Ids:
        return self.engine.encode(from_texts([text]))[:-1].astype(self.dtype)


@functools.lru_cache(maxsize=4)
def open_encoder(files: TokenizerFiles, special: tuple[str, ...] | None = None) -> Encoder:
    """`special` is what a source lists, or None for text without special tokens."""
    for path, expected in files.hashes:
        if hash_file(path) != expected:
            raise CleanmixError(f"{path} changed during the run. Run again.")
    if files.code is None:
        assert files.json
        return open_json(files.json, files.eos, files.bos, special)
    engine = PythonEngine(files.code, files.folder, files.eos, files.bos)
    return Encoder(engine.name, engine, engine.vocab_size, engine.eos, engine.bos)


def open_json(
    path: Path, eos: Marker, bos: Marker, special: Sequence[str] | None = None
) -> Encoder:
    sealed = read_sealed(path, eos, bos, special)
    engine = fastest_engine(sealed)
    sealed = replace(sealed, tables={})  # they are large, and only the engine needed them
    return Encoder(str(path), engine, sealed.vocab_size, sealed.eos, sealed.bos, sealed)


def _batches(text: pa.LargeStringArray) -> Iterator[tuple[pa.LargeStringArray, bool]]:
    """Each batch, and whether it is a single document that may be longer than a chunk."""
    offsets = edges_of(text)
    longs = np.flatnonzero(np.diff(offsets) > CHUNK).tolist()
    start = 0
    for long in [*longs, len(text)]:
        while start < long:
            stop = min(long, int(offsets.searchsorted(offsets[start] + _BATCH_BYTES)))
            yield text[start:stop], False
            start = stop
        if long < len(text):
            yield text[long : long + 1], True
        start = long + 1


def _encode_in_chunks(text: str, encode: Encode) -> Iterator[Ids]:
    """The same ids as for the whole text, unless a chunk has no safe end and is cut anywhere.

    An end is safe where a word ends and the tokenizer ends a token. Some tokenizers add a space at
    the start of a text, so the next chunk is encoded after a little context, whose ids are dropped.
    """
    start = context = 0
    while start < len(text):
        stop, next_context = _cut(text, start, encode)
        known = len(encode(text[start - context : start])) if context else 0
        yield encode(text[start - context : stop])[known:]
        start, context = stop, next_context


def _cut(text: str, start: int, encode: Encode) -> tuple[int, int]:
    """Where the chunk ends, and how much context the next one takes."""
    limit = start + CHUNK
    if limit >= len(text):
        return len(text), 0
    for pattern in _ENDS:
        for end in itertools.islice(pattern.finditer(text, limit - CHUNK // 2, limit), _TRIES):
            at = end.start()
            before = encode(text[at - _CONTEXT : at])
            across = encode(text[at - _CONTEXT : at + _CONTEXT])
            if np.array_equal(before, across[: len(before)]):
                return at, _CONTEXT
    return limit, 0
