"""Text to tokens: the stage is here, and the engines that it runs are beside it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Stage

if TYPE_CHECKING:
    from pipelines._stages.tokens.encoder import Encoder
    from pipelines._stages.tokens.locate import TokenizerFiles
    from pipelines._units.documents import Documents

TOKENS = "tokens"
_VERSION = 2


@dataclass(frozen=True)
class TokensStage(Stage):
    """Columns: `lengths`, and `hashes` of each document's ids. `tokens` has the ids, end to end.

    The header is what `measure` gives.
    """

    name, verb = TOKENS, "tokenize"

    tokenizer_key: str
    files: TokenizerFiles | None = None  # None for a command that only looks entries up

    @property
    def key(self) -> str:
        return key_of(_VERSION, self.tokenizer_key)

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
        from pipelines._stages.tokens.encoder import open_encoder

        assert self.files is not None
        return open_encoder(self.files)

    def encoder_for(self, special: tuple[str, ...]) -> Encoder:
        """For text with special tokens, of a source that lists these."""
        from pipelines._stages.tokens.encoder import open_encoder

        assert self.files is not None
        return open_encoder(self.files, special) if self.files.json else self.encoder

    def encoder_of(self, documents: Documents) -> Encoder:
        return self.encoder if documents.marked is None else self.encoder_for(documents.special)

    def run(self, documents: Documents) -> Entry:
        from pipelines._stages.tokens.measure import measure

        encoder = self.encoder_of(documents)
        if documents.marked is None:
            tokens, lengths = encoder.encode(documents.text)
        else:
            tokens, lengths = encoder.encode_marked(documents.marked)
        view, spans = tokens.data, pairwise([0, *np.cumsum(lengths).tolist()])
        digests = (xxhash.xxh3_64_intdigest(view[start:stop]) for start, stop in spans)
        hashes = np.fromiter(digests, np.uint64, len(lengths))
        columns = {"tokens": tokens, "lengths": lengths, "hashes": hashes}
        return Entry(columns, dict(measure(documents, encoder)), bulk="tokens")

    def warm_up(self) -> None:
        self.encoder.warm_up()
