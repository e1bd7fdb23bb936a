"""Documents' ids back to the text that the scan saw: no markers, and a space for a special token.

A byte-level token is the same bytes wherever it stands, so those are looked up in a table, several
times as fast as the library decodes. Any other kind of tokenizer decodes each document itself.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, from_bytes, from_texts, is_utf8
from pipelines._read.documents import edges_of
from pipelines._stages.tokens.chat_template import built_template
from pipelines._stages.tokens.encoder import Encoder
from pipelines._stages.tokens.engine import Ids
from pipelines._stages.tokens.giga import ALPHABET
from pipelines._stages.tokens.turns import Renderer

_BYTES = {ord(character): byte for byte, character in enumerate(ALPHABET)}
_LETTERS = frozenset(ALPHABET)


class Decoder:
    """For a source that lists these special tokens."""

    def __init__(self, encoder: Encoder, listed: Sequence[str] = ()) -> None:
        self._encoder, self._is_special = encoder, encoder.special_mask(listed)
        self._table = self._spellings()

    def texts(self, ids: Ids, edges: Ints) -> pa.LargeStringArray:
        """Of the documents that lie between the edges. Every id must be in the vocabulary."""
        if self._table is not None:
            tokens = self._table.take(pa.array(ids))
            buffers = [None, pa.py_buffer(edges_of(tokens)[edges]), tokens.buffers()[2]]
            texts = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers)
            if is_utf8(texts):
                return texts
        return from_texts(self.text(ids[start:stop]) for start, stop in pairwise(edges.tolist()))

    def text(self, ids: Ids) -> str:
        """Of one document, which may be cut short."""
        encoder = self._encoder
        ids = ids[1:] if encoder.bos is not None and ids[0] == encoder.bos else ids
        ids = ids[:-1] if len(ids) and ids[-1] == encoder.eos else ids
        edges = pairwise([-1, *np.flatnonzero(self._is_special[ids]).tolist(), len(ids)])
        return " ".join(encoder.decode(ids[before + 1 : stop]) for before, stop in edges)

    def _spellings(self) -> pa.LargeStringArray | None:
        """The bytes of each id, or None unless the tokenizer is byte-level."""
        encoder = self._encoder
        if encoder.sealed is None:
            return None
        tables = msgspec.json.decode(encoder.sealed.original)
        vocab, kind = tables["model"]["vocab"], (tables.get("decoder") or {}).get("type")
        if kind != "ByteLevel" or not isinstance(vocab, dict):
            return None
        spellings, by_library = [b""] * encoder.vocab_size, set(encoder.sealed.ids.values())
        for token, number in vocab.items():
            if _LETTERS.issuperset(token):
                spellings[number] = token.translate(_BYTES).encode("latin-1")
            else:
                by_library.add(number)
        for number in by_library:
            spellings[number] = self.text(np.array([number])).encode()
        return from_bytes(spellings)


class ChatDecoder(Decoder):
    """For the conversations of the mix in `folder`. A space stands for what its template adds."""

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        super().__init__(encoder)
        assert encoder.sealed
        self._wording = Renderer(built_template(folder), encoder.sealed.hidden).wording()

    def texts(self, ids: Ids, edges: Ints) -> pa.LargeStringArray:
        return pc.replace_substring_regex(super().texts(ids, edges), self._wording, " ")

    def text(self, ids: Ids) -> str:
        return self._encoder.decode(ids)
