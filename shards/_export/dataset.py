"""What each trainer's format is written from, and what it answers with."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shards._disk import whole
from shards._manifest import Manifest
from shards._masks import Masks
from shards._open import OpenMix
from shards._rows import block_rows, joined
from shards._validation import ValidationDocuments

Blocks = Iterable[NDArray[Any]]
TokenTexts = Callable[[], Sequence[str]]  # gives the text of each id

GPT2_VOCABULARY = 50257
GPT2_EOS = 50256
_MICRO_BATCH_TOKENS = 8192
_USUAL_INTERVAL = 2000


@dataclass(frozen=True)
class Job:
    """What the datasets of one export share."""

    groups: tuple[tuple[OpenMix, ...], ...]  # each dataset's mixes, cut to the steps in the chain
    held_out: tuple[ValidationDocuments, ...]
    texts: TokenTexts | None  # None if the mix has no tokenizer.json
    world_size: int
    to: Path
    advance: Callable[[int], None]

    @property
    def datasets(self) -> list["Dataset"]:
        return [Dataset(self, number) for number in range(len(self.groups))]

    @property
    def steps(self) -> int:
        return sum(each.steps for each in self.datasets)

    @property
    def validation(self) -> list[NDArray[Any]]:
        return [each.tokens for each in self.held_out]

    @property
    def has_masks(self) -> bool:
        return any(mix.manifest.has_masks for group in self.groups for mix in group)

    @property
    def validation_tokens(self) -> int:
        return sum(map(len, self.validation))


@dataclass(frozen=True)
class Dataset:
    """What a trainer is given for one run: mixes of one shape."""

    job: Job
    number: int

    @property
    def mixes(self) -> tuple[OpenMix, ...]:
        return self.job.groups[self.number]

    @property
    def shape(self) -> Manifest:
        """For what the mixes have in common: rows, seq_len, dtype and the vocabulary."""
        return self.mixes[0].manifest

    @property
    def place(self) -> str:
        """Its folder within the export."""
        return self.shape.name if len(self.job.groups) > 1 else ""

    @property
    def folder(self) -> Path:
        return self.job.to / self.place

    @property
    def steps(self) -> int:
        return sum(mix.steps for mix in self.mixes)

    @property
    def start(self) -> int:
        return sum(each.steps for each in self.job.datasets[: self.number])

    @property
    def stop(self) -> int:
        return self.start + self.steps

    @property
    def micro_batch(self) -> int:
        return micro_batch(self.shape.rows // self.job.world_size, self.shape.seq_len)

    @property
    def accumulation(self) -> int:
        return self.shape.rows // self.job.world_size // self.micro_batch

    def shards(self) -> Iterator[NDArray[Any]]:
        for mix in self.mixes:
            for tokens in mix.tokens:
                yield (own := tokens[:])
                self.job.advance(own.nbytes)

    def masks(self) -> Iterator[Masks | None]:
        """Those of each of `shards`."""
        for mix in self.mixes:
            yield from (each[:] for each in mix.masks) if mix.masks else [None] * len(mix.tokens)

    def streams(self) -> Iterator[Iterator[NDArray[Any]]]:
        """For each source, the spans of its stream. Neighbouring spans share one token."""
        for mix in self.mixes:
            for source in range(len(mix.manifest.sources)):
                yield self._spans(mix, source)

    def _spans(self, mix: OpenMix, source: int) -> Iterator[NDArray[Any]]:
        for tokens, sources in zip(mix.tokens, mix.sources, strict=True):
            steps, rows = np.nonzero(sources == source)
            most = block_rows(tokens[0, 0].nbytes)
            for part in (slice(first, first + most) for first in range(0, len(steps), most)):
                yield joined(own := tokens[steps[part], rows[part]])
                self.job.advance(own.nbytes)


@dataclass(frozen=True)
class Trainer:
    write: Callable[[Dataset, Path], None]
    settings: Callable[[Dataset], Iterable[str]]  # lines to paste as they are
    notes: Callable[[Job], Iterable[str]]
    keeps_order: bool  # and with it each batch's shares, and the order of mixes
    only_uint16: bool = False
    holds_masks: bool = False


def micro_batch(rows: int, seq_len: int) -> int:
    """The most rows that divide a rank's `rows` and that a small GPU is likely to hold."""
    most = max(1, _MICRO_BATCH_TOKENS // seq_len)
    return max(size for size in range(1, most + 1) if rows % size == 0)


def interval(steps: int) -> int:
    """How often to save or evaluate: near the usual, and a divisor, so that the end is met."""
    counts = (count for count in range(1, steps // 250 + 2) if steps % count == 0)
    return min(
        (steps // count for count in counts),
        key=lambda each: max(each / _USUAL_INTERVAL, _USUAL_INTERVAL / each),
    )


def write_blocks(path: Path, blocks: Blocks) -> None:
    with whole(path) as file:
        for block in blocks:
            file.write(np.ascontiguousarray(block).data)
