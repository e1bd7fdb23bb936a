"""Draw clean text from sources, so many bytes of each, and read it back.

The documents are those with the smallest hashes in the windows that were read, so they are as
fair a sample as those windows are. The next few are set aside, to measure a tokenizer on. If the
sample took them all, its own first few are set aside instead.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from decontam._arrays import Ints
from decontam._report.findings import PinnedInput
from pipelines._errors import CleanmixError
from pipelines._findings.gather import pins_of
from pipelines._read.documents import Documents
from pipelines._read.unit import Unit, scramble
from pipelines._runtime.keys import salt_of
from pipelines._stages.basics import BASICS
from pipelines._streams.read import Streams
from pipelines._streams.stream import Stream, account_of

ASIDE_BYTES = 10**6


@dataclass(frozen=True)
class SampledSource:
    """What one source gave to a sample. Sizes are bytes of text."""

    name: str
    asked: int
    bytes: int  # less than `asked` only if the source has no more
    documents: int
    pins: tuple[PinnedInput, ...]


@dataclass(frozen=True)
class Drawn:
    """Some of a unit's documents, by their numbers in it. Goes to the workers by pickle."""

    unit: Unit
    taken: Ints
    aside: Ints
    bytes: int  # of those taken

    @property
    def label(self) -> str:
        return f"sampling {self.unit.source}: {self.unit.file}"

    def read(self) -> tuple[Documents, Documents]:
        """Those that are taken, and those set aside."""
        documents = self.unit.read()
        return documents.take(self.taken), documents.take(self.aside)


@dataclass(frozen=True)
class TextSample:
    sources: tuple[SampledSource, ...]
    drawn: tuple[Drawn, ...]  # by source, then as they lie in the files

    @property
    def used_up(self) -> tuple[str, ...]:
        """The sources whose documents set aside are in the sample."""
        reused = (e.unit.source for e in self.drawn if np.isin(e.aside[:1], e.taken).any())
        return tuple(dict.fromkeys(reused))


def draw_sample(streams: Streams, asked: Mapping[str, int]) -> TextSample:
    """Each stream holds `ASIDE_BYTES` more than is asked of it, unless it is complete."""
    sources, drawn = [], []
    for name, wanted in asked.items():
        stream, account = streams.sources[name], account_of(streams.sources[name])
        if not account.tally.kept:
            raise CleanmixError(
                f"sources.{name} has a share, but no document to sample. {account.tally.explain()}"
            )
        # A compressed file can only be read forwards.
        own = sorted(_draw(stream, wanted), key=lambda each: each.unit.identity)
        size, documents = sum(each.bytes for each in own), sum(len(each.taken) for each in own)
        sources.append(SampledSource(name, wanted, size, documents, pins_of(account)))
        drawn += own
    return TextSample(tuple(sources), tuple(drawn))


def _draw(stream: Stream, wanted: int) -> Iterator[Drawn]:
    catalog, documents, ranks, sizes = stream.tables.catalog, [], [], []
    for table, is_kept in stream.kept():
        kept = np.flatnonzero(is_kept)
        salt = salt_of("sample", catalog.seed, catalog.name, *table.unit.identity)
        documents.append(kept)
        ranks.append(scramble(kept, salt))
        sizes.append(table[BASICS]["bytes"][kept])
    order = np.argsort(np.concatenate(ranks), kind="stable")
    ends = np.cumsum(np.concatenate(sizes)[order])
    # The document that reaches the wanted size is the last to be taken.
    count = min(int(ends.searchsorted(wanted)) + 1, len(ends))
    first_aside = count % len(ends)
    last_aside = ends.searchsorted((ends[count - 1] if first_aside else 0) + ASIDE_BYTES)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    by_unit = np.split(places, np.cumsum([len(each) for each in documents[:-1]], dtype=np.int64))
    for unit, kept, size, place in zip(stream.units, documents, sizes, by_unit, strict=True):
        is_taken, is_aside = place < count, (first_aside <= place) & (place <= last_aside)
        if is_taken.any() or is_aside.any():
            catalog.fetch(unit)
            yield Drawn(unit, kept[is_taken], kept[is_aside], int(size[is_taken].sum()))
