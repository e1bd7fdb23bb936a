"""Text to tokens: the stage is here, and the engines that it runs are beside it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from pipelines._runtime.cache import Entry
from pipelines._stages.stage import Stage

if TYPE_CHECKING:
    from pipelines._stages.tokens.encoder import Encoder
    from pipelines._stages.tokens.locate import TokenizerFiles
    from pipelines._units.documents import Documents

TOKENS = "tokens"


@dataclass(frozen=True)
class TokensStage(Stage):
    """Columns: `lengths`, and `hashes` of each document's ids. `tokens` has the ids, end to end."""

    name, verb = TOKENS, "tokenize"

    tokenizer_key: str
    files: TokenizerFiles | None = None  # None for a command that only looks entries up

    @property
    def key(self) -> str:
        return self.tokenizer_key

    @property
    def encoder(self) -> Encoder:
        from pipelines._stages.tokens.encoder import open_encoder

        assert self.files is not None
        return open_encoder(self.files)

    def encoder_for(self, special: tuple[str, ...]) -> Encoder:
        """For text with special tokens, of a source that lists these."""
        from pipelines._stages.tokens.encoder import open_encoder

        assert self.files is not None
        return open_encoder(self.files, special) if self.files.json else self.encoder

    def run(self, documents: Documents) -> Entry:
        if documents.marked is None:
            tokens, lengths = self.encoder.encode(documents.text)
        else:
            tokens, lengths = self.encoder_for(documents.special).encode_marked(documents.marked)
        view, spans = tokens.data, pairwise([0, *np.cumsum(lengths).tolist()])
        digests = (xxhash.xxh3_64_intdigest(view[start:stop]) for start, stop in spans)
        hashes = np.fromiter(digests, np.uint64, len(lengths))
        return Entry({"tokens": tokens, "lengths": lengths, "hashes": hashes}, {}, bulk="tokens")

    def warm_up(self) -> None:
        self.encoder.warm_up()
