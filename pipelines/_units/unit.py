"""A unit is the piece of a source that one worker reads at a time, and a catalog makes them.

`Unit.read` is the one way to a source's text, so every command sees the same documents.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pipelines._errors import about
from pipelines._recipe.model import Source
from pipelines._runtime.keys import key_of
from pipelines._storage.files import File, Stamp
from pipelines._units.formats.reader import Block, Reading
from pipelines._units.generators import Generated
from pipelines._units.prefetch import Files, reading_of, unchanged

if TYPE_CHECKING:
    from pipelines._stages.stage import Edit
    from pipelines._units.documents import Documents


@dataclass(frozen=True)
class FileBlock:
    file: File
    stamp: Stamp | None
    block: Block
    reading: Reading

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
class Unit:
    """Plain data, safe to pickle."""

    key: str  # a hash of all that decides its documents
    source: str
    part: int
    file: str
    file_number: int  # the file's place in its part's listing, or a generator's block number
    content: FileBlock | GeneratedBlock
    edits: tuple[Edit, ...]
    # These two are set when the unit gets its place in the source's order.
    size: int = 1  # its share of the file's stored bytes; 1 for a generated block
    reach: int = 0  # the sizes of the source's units up to and including this one

    @property
    def first_row(self) -> int:
        return self.content.block.first_row if isinstance(self.content, FileBlock) else 0

    def read(self) -> Documents:
        with about(f"sources.{self.source}"):
            documents = self.content.read()
            for edit in self.edits:
                documents = edit.apply(documents)
        return documents

    def place(self, documents: Documents) -> str:
        """The file and the rows of some of its documents, for a message."""
        first, last = documents.rows[[0, -1]].tolist()
        return f"{self.file}, " + (f"row {first}" if first == last else f"rows {first} to {last}")


@dataclass(frozen=True)
class Catalog:
    """What one source is made of. Its files are listed when they are first asked for."""

    name: str
    spec: Source
    seed: int
    files: Files
    generated: Generated | None
    edits: tuple[tuple[Edit, ...], ...]  # for each part; a generator counts as one

    def listed(self, part: int) -> list[File]:
        label = f"sources.{self.name}" + (f".parts[{part}]" if len(self.spec.parts) > 1 else "")
        return self.files.listed(self.spec.parts[part], label)

    def listings(self) -> list[list[File]]:
        return [self.listed(part) for part in range(len(self.spec.parts))]

    def reading(self, part: int) -> Reading:
        return reading_of(self.spec.parts[part])

    def file_unit(self, part: int, number: int, file: File, block: Block) -> Unit:
        reading = self.reading(part)
        key = key_of(self.files.blocks_key(file, reading), block)
        content = FileBlock(file, self.files.stamp(file), block, reading)
        return self._unit(key, part, file.name, number, content)

    def generated_unit(self, number: int) -> Unit:
        assert self.generated is not None
        key = key_of(self.generated.digest, self.seed, number)
        content = GeneratedBlock(self.generated, self.seed, number)
        return self._unit(key, 0, f"{self.spec.generator}/{number}", number, content)

    def fetch(self, unit: Unit) -> None:
        """Have the unit's file on disk, so that a worker can read it."""
        if isinstance(unit.content, FileBlock):
            with about(f"sources.{self.name}"):
                self.files.prepare(unit.content.file, unit.content.reading).result()

    def is_fetched(self, unit: Unit) -> bool:
        """Whether `fetch` would return at once. If not, the download is under way."""
        block = unit.content
        if isinstance(block, GeneratedBlock) or block.file.repo is None:
            return True
        return self.files.prepare(block.file, block.reading).done()

    def _unit(
        self, key: str, part: int, file: str, number: int, content: FileBlock | GeneratedBlock
    ) -> Unit:
        if edits := self.edits[part]:
            key = key_of(key, [edit.key for edit in edits])
        return Unit(key, self.name, part, file, number, content, edits)


def scramble(values: NDArray[np.integer], salt: int) -> NDArray[np.uint64]:
    """A 64-bit hash of each value (SplitMix64), to order by. Shard bytes depend on it."""
    mixed: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.uint64(salt)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
