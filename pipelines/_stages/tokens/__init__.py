"""Text to tokens: the stage is here, and the engines that it runs are beside it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from pipelines._read.documents import Documents
from pipelines._read.unit import Unit
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Stage, variant_key
from pipelines._stages.tokens.chat_template import ChatTemplate
from pipelines._stages.tokens.chats import ChatEncoder, open_chats
from pipelines._stages.tokens.encoder import Encoder, open_encoder
from pipelines._stages.tokens.giga import GigaEngine
from pipelines._stages.tokens.locate import TokenizerFiles
from pipelines._stages.tokens.measure import measure

TOKENS, IDS = "tokens", "ids"
_VERSION = 3


@dataclass(frozen=True)
class TokensStage(Stage):
    """Columns: `lengths`, and `hashes` of each document's ids. `ids` has those, end to end.

    Conversations also have `spans`, with three places in `ids` for each trained turn: its first
    trained token, the end of those, and the end of the turn. The header is what `measure` gives.
    """

    name, verb, bulk = TOKENS, "tokenize", IDS

    tokenizer_key: str
    files: TokenizerFiles | None = None  # None for a command that only looks entries up
    template: ChatTemplate | None = None  # None unless the recipe has conversations

    @property
    def key(self) -> str:
        return key_of(_VERSION, self.tokenizer_key)

    def entry_key(self, unit: Unit) -> str:
        """Other text is not tokenized again when the chat template changes."""
        key = super().entry_key(unit)
        return variant_key(key, self.template) if unit.has_conversations else key

    @property
    def chats(self) -> ChatEncoder:
        assert self.template is not None
        return open_chats(self.encoder, self.template)

    @property
    def markers(self) -> tuple[str, ...]:
        assert self.files is not None
        return tuple(filter(None, (self.files.eos, self.files.bos)))

    @property
    def special(self) -> tuple[str, ...]:
        """The other special tokens, as far as the tokenizer names them."""
        sealed = self.encoder.sealed
        return tuple(sorted(set(sealed.hidden if sealed else ()) - set(self.markers)))

    @property
    def encoder(self) -> Encoder:
        return self.encoder_for(None)

    def encoder_for(self, special: tuple[str, ...] | None) -> Encoder:
        """`special` is what a source lists, or None for text without special tokens."""
        assert self.files is not None
        return open_encoder(self.files, special if self.files.json else None)

    def encoder_of(self, documents: Documents) -> Encoder:
        is_plain = documents.marked is None or documents.train_on
        return self.encoder_for(None if is_plain else documents.special)

    def load(self) -> None:
        if self.files and self.files.json and isinstance(self.encoder.engine, GigaEngine):
            self.encoder.engine.encode_joined(b"")

    def run(self, documents: Documents) -> Entry:
        encoder, columns = self.encoder_of(documents), dict[str, Any]()
        if documents.train_on:
            tokens, lengths, columns["spans"] = self.chats.encode(documents)
        elif documents.marked is None:
            tokens, lengths = encoder.encode(documents.text)
        else:
            tokens, lengths = encoder.encode_marked(documents.marked)
        view, edges = tokens.data, pairwise([0, *np.cumsum(lengths).tolist()])
        digests = (xxhash.xxh3_64_intdigest(view[start:stop]) for start, stop in edges)
        hashes = np.fromiter(digests, np.uint64, len(lengths))
        columns |= {IDS: tokens, "lengths": lengths, "hashes": hashes}
        return Entry(columns, dict(measure(documents, encoder)))
