"""A unit is the piece of a source that one worker reads at a time, and a catalog makes them.

`Unit.read` is the one way to a source's text, so every command sees the same documents.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import Ints
from pipelines._errors import CleanmixError, about
from pipelines._recipe.model import Source
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.user_code import Code
from pipelines._storage.files import File, Stamp
from pipelines._units.bundles import Bundle, bundled
from pipelines._units.formats import reader
from pipelines._units.formats.reader import Block
from pipelines._units.generators import Generated
from pipelines._units.prefetch import Files, unchanged

if TYPE_CHECKING:
    from pipelines._stages.stage import Edit, Steps
    from pipelines._units.documents import Documents

SourceFile = tuple[str, int, str]  # a source, the number of one of its parts, and a file's name


@dataclass(frozen=True)
class FileBlock:
    file: File
    stamp: Stamp | None
    block: Block
    reading: ReadOptions

    def read(self) -> Documents:
        from pipelines._units.blocks import read_block

        with unchanged(self.file.path, self.stamp):
            return read_block(self.file.path, self.file.name, self.block, self.reading)


@dataclass(frozen=True)
class GeneratedBlock:
    generated: Generated
    seed: int
    number: int

    def read(self) -> Documents:
        import pyarrow.compute as pc

        from pipelines._units.documents import Documents

        texts = self.generated.block(self.seed, self.number)
        present = pc.indices_nonzero(pc.binary_length(texts))
        rows = np.from_dlpack(present).astype(np.int64)
        return Documents(texts.take(present), rows, 0, len(texts) - len(rows), 0)


@dataclass(frozen=True)
class Homes:
    """Where a unit's rows lie. The rows of a bundle are numbered through all its files."""

    files: tuple[str, ...]
    starts: tuple[int, ...]  # for each block, its first row in the unit's numbering
    first_rows: tuple[int, ...]  # and in its own file's

    def of(self, rows: Ints) -> tuple[Ints, Ints]:
        """For each of the unit's rows: its file, as a place in `files`, and its row there."""
        file = np.searchsorted(self.starts, rows, side="right") - 1
        return file, rows - np.subtract(self.starts, self.first_rows)[file]

    def places(self, rows: Ints) -> list[tuple[str, int]]:
        files, own = self.of(rows)
        return [(self.files[f], row) for f, row in zip(files.tolist(), own.tolist(), strict=True)]


@dataclass(frozen=True)
class Unit:
    """Plain data, safe to pickle."""

    key: str  # a hash of all that decides its documents
    source: str
    part: int
    file: str  # the first, if it has several
    file_number: int  # its bundle's, or a generator's block number
    first_row: int
    content: tuple[FileBlock, ...] | GeneratedBlock
    edits: tuple[Edit, ...]
    # Known before it is read. A generated block counts as one byte and no rows.
    text_bytes: int = 1
    rows: int = 0
    # The rest is set when the unit gets its place in the source's order.
    size: int = 1  # its share of its bundle's stored bytes; 1 for a generated block
    reach: int = 0  # the sizes of the source's units up to and including this one
    start: int = 0  # its interval on the source's line
    stop: int = 0

    @property
    def blocks(self) -> tuple[FileBlock, ...]:
        return self.content if isinstance(self.content, tuple) else ()

    @property
    def identity(self) -> tuple[int, int, int]:
        """Tells it from the source's other units, in whatever order they are taken."""
        return self.part, self.file_number, self.first_row

    @cached_property
    def homes(self) -> Homes:
        if not (blocks := self.blocks):
            return Homes((self.file,), (0,), (0,))
        starts = accumulate((each.block.rows for each in blocks[:-1]), initial=self.first_row)
        first_rows = tuple(each.block.first_row for each in blocks)
        return Homes(tuple(each.file.name for each in blocks), tuple(starts), first_rows)

    def read(self) -> Documents:
        return deque(self.versions(), maxlen=1).pop()

    def versions(self, unedited: Documents | None = None) -> Iterator[Documents]:
        """Its documents as they are read, or some of those, and then after each edit."""
        from pipelines._units.documents import RowError

        with about(f"sources.{self.source}"):
            yield (documents := unedited or self._unedited())
            for edit in self.edits:
                try:
                    yield (documents := edit.apply(documents))
                except RowError as error:
                    [(file, row)] = self.homes.places(np.array([error.row]))
                    raise CleanmixError(f"{file}, row {row}: {error}") from None

    def place(self, documents: Documents) -> str:
        """The file and the rows of some of its documents, for a message."""
        (file, first), (other, last) = self.homes.places(documents.rows[[0, -1]])
        if file != other:
            return f"{file}, or one of the small files that are read with it"
        return f"{file}, " + (f"row {first}" if first == last else f"rows {first} to {last}")

    def _unedited(self) -> Documents:
        from pipelines._units.documents import joined

        if isinstance(self.content, GeneratedBlock):
            return self.content.read()
        homes = self.homes
        shifts = np.subtract(homes.starts, homes.first_rows).tolist()
        return joined([each.read() for each in self.content], shifts)


@dataclass(frozen=True)
class Catalog:
    """What one source is made of. Its files are listed when they are first asked for."""

    name: str
    spec: Source
    seed: int
    files: Files
    generated: Generated | None
    steps: tuple[Steps, ...]  # for each part; a generator counts as one
    _bundles: dict[int, list[Bundle]] = field(default_factory=dict, init=False)

    def listed(self, part: int) -> list[File]:
        label = f"sources.{self.name}" + (f".parts[{part}]" if len(self.spec.parts) > 1 else "")
        return self.files.listed(self.spec.parts[part], label)

    def listings(self) -> list[list[File]]:
        return [self.listed(part) for part in range(len(self.spec.parts))]

    @property
    def file_count(self) -> int:
        return sum(map(len, self.listings()))

    def code(self, part: int) -> list[Code]:
        """The user's code that makes or edits the part's documents."""
        generator = self.generated and self.generated.code
        return [*filter(None, [generator]), *self.steps[part].code]

    def reading(self, part: int) -> ReadOptions:
        own = self.steps[part]
        templates, values = (tuple(sorted(set(each))) for each in (own.templates, own.values))
        options = self.files.reading(self.spec.parts[part])
        return replace(options, templates=templates, values=values)

    def order_salt(self, part: int) -> tuple[int, str, int] | None:
        """None for a part that is taken as listed."""
        return None if self.spec.parts[part].order == "listed" else (self.seed, self.name, part)

    def bundles(self, part: int) -> list[Bundle]:
        """The part's files in their seeded order. The start of a crawl would be a biased sample."""
        if part not in self._bundles:
            files = list(enumerate(self.listed(part)))
            if salt := self.order_salt(part):
                files.sort(key=lambda each: salt_of(salt, each[1].name))
            self._bundles[part] = list(bundled(files))
        return self._bundles[part]

    def units_of(self, part: int, bundle: Bundle) -> list[Unit]:
        """In the order of their rows. Waits for the bundle to be cut, if that was never done."""
        files, reading, units = self.files, self.reading(part), []
        key, first_row = files.bundle_key(bundle.files, reading), 0
        blocks = [
            FileBlock(file, files.stamp(file), block, reading)
            for file, own in zip(bundle.files, files.blocks(bundle.files, reading), strict=True)
            for block in own
        ]
        for run in _runs(blocks) if len(bundle.files) > 1 else zip(blocks):
            own_key = key_of(key, first_row if len(bundle.files) > 1 else run[0].block)
            unit = self._unit(own_key, part, run[0].file.name, bundle.number, first_row, run)
            text_bytes, rows = sum(e.block.size for e in run), sum(e.block.rows for e in run)
            units.append(replace(unit, text_bytes=text_bytes, rows=rows))
            first_row += rows
        return units

    def generated_unit(self, number: int) -> Unit:
        assert self.generated is not None
        key = key_of(self.generated.digest, self.seed, number)
        content = GeneratedBlock(self.generated, self.seed, number)
        return self._unit(key, 0, f"{self.spec.generator}/{number}", number, 0, content)

    def fetch(self, unit: Unit) -> None:
        """Have the unit's file on disk, so that a worker can read it."""
        with about(f"sources.{self.name}"):
            for download in self._downloads(unit):
                download.result()

    def is_fetched(self, unit: Unit) -> bool:
        """Whether `fetch` would return at once. If not, the download is under way."""
        return all(download.done() for download in self._downloads(unit))

    def _downloads(self, unit: Unit) -> list[Future[None]]:
        remote = (each for each in unit.blocks if each.file.repo)
        return [self.files.prepare((each.file,), each.reading) for each in remote]

    def _unit(
        self,
        key: str,
        part: int,
        file: str,
        number: int,
        first_row: int,
        content: tuple[FileBlock, ...] | GeneratedBlock,
    ) -> Unit:
        if edits := self.steps[part].edits:
            key = key_of(key, [edit.key for edit in edits])
        if notes := [each.notes.key for each in self.code(part) if each.notes]:
            key = key_of(key, notes)
        return Unit(key, self.name, part, file, number, first_row, content, edits)


def _runs(blocks: Sequence[FileBlock]) -> Iterator[tuple[FileBlock, ...]]:
    """The blocks of small files, joined until they are as large as those of a large one."""
    first = size = rows = 0
    for stop, each in enumerate(blocks, 1):
        size, rows = size + each.block.size, rows + each.block.rows
        if size >= reader.BLOCK_BYTES or rows >= reader.BLOCK_ROWS or stop == len(blocks):
            yield tuple(blocks[first:stop])
            first, size, rows = stop, 0, 0


def told_apart(rows: Ints, pieces: Ints) -> Ints:
    """A number for each document, which is its row unless it is a later piece of one."""
    return rows + (pieces << 36)


def scramble(values: NDArray[np.integer], salt: int) -> NDArray[np.uint64]:
    """A 64-bit hash of each value (SplitMix64), to order by. Shard bytes depend on it."""
    mixed: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64(salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
