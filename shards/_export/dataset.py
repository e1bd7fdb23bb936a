"""What a format is given to write: mixes of one shape, as views of their shards."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from shards._manifest import Manifest
from shards._open import OpenMix
from shards._streams import joined, source_rows


@dataclass(frozen=True)
class Dataset:
    mixes: tuple[OpenMix, ...]  # cut to the steps that are in the chain
    validation: tuple[NDArray[Any], ...]
    tokenizer: str  # what `AutoTokenizer.from_pretrained` would take
    advance: Callable[[int], None]

    @property
    def shape(self) -> Manifest:
        """For what the mixes have in common: rows, seq_len, dtype and the vocabulary."""
        return self.mixes[0].manifest

    @property
    def steps(self) -> int:
        return sum(mix.steps for mix in self.mixes)

    def shards(self) -> Iterator[NDArray[Any]]:
        for mix in self.mixes:
            for tokens in mix.tokens:
                yield tokens
                self.advance(tokens.nbytes)

    def streams(self) -> Iterator[Iterator[NDArray[Any]]]:
        """For each source, the spans of its stream. Each begins on the last token of the last."""
        for mix in self.mixes:
            for source in range(len(mix.manifest.sources)):
                yield self._spans(mix, source)

    def _spans(self, mix: OpenMix, source: int) -> Iterator[NDArray[Any]]:
        for tokens, sources in zip(mix.tokens, mix.sources, strict=True):
            for rows in source_rows(tokens, sources, source):
                yield joined(rows)
                self.advance(rows.nbytes)
