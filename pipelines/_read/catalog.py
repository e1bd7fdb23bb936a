"""What one source is made of: its listed files, and the units that they are cut into."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from pipelines._errors import about
from pipelines._read.bundles import Bundle, bundled
from pipelines._read.downloads import comes_by_range
from pipelines._read.formats import reader
from pipelines._read.formats.parquet import Layout
from pipelines._read.formats.reader import Block
from pipelines._read.generators import Generated
from pipelines._read.prefetch import Files
from pipelines._read.unit import Edit, FileBlock, GeneratedBlock, Unit
from pipelines._recipe.model import Source
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.user_code import Code
from pipelines._storage.files import File

LEAST_SPREAD = 8  # by default, a part draws on at least so many files at a time


@dataclass(frozen=True)
class Catalog:
    """Its files are listed when they are first asked for."""

    name: str
    spec: Source
    seed: int
    files: Files
    generated: Generated | None
    # For each part. In the last two, a generator counts as one.
    options: tuple[ReadOptions, ...]
    edits: tuple[tuple[Edit, ...], ...]
    code: tuple[tuple[Code, ...], ...]  # the user's, which makes or edits the documents
    _bundles: dict[int, list[Bundle]] = field(default_factory=dict, init=False)

    def listed(self, part: int) -> list[File]:
        label = f"sources.{self.name}" + (f".parts[{part}]" if len(self.spec.parts) > 1 else "")
        return self.files.listed(self.spec.parts[part], label)

    def listings(self) -> list[list[File]]:
        return [self.listed(part) for part in range(len(self.spec.parts))]

    @property
    def file_count(self) -> int:
        return sum(map(len, self.listings()))

    @cached_property
    def size(self) -> int:
        """In stored bytes. 0 for a generator."""
        return sum(file.size for listing in self.listings() for file in listing)

    @property
    def is_local(self) -> bool:
        return not any(part.repo for part in self.spec.parts)

    def order_salt(self, part: int) -> tuple[int, str, int] | None:
        """None for a part that is taken as listed."""
        return None if self.spec.parts[part].order == "listed" else (self.seed, self.name, part)

    def bundles(self, part: int) -> list[Bundle]:
        """The part's files in their seeded order. The start of a crawl would be a biased sample."""
        if part not in self._bundles:
            files = list(enumerate(self.listed(part)))
            if salt := self.order_salt(part):
                files.sort(key=lambda each: salt_of(salt, each[1].name))
            self._bundles[part] = list(bundled(part, files))
        return self._bundles[part]

    def key(self, bundle: Bundle) -> str:
        return self.files.bundle_key(bundle.files, self.options[bundle.part])

    def is_cut(self, bundle: Bundle) -> bool:
        return self.files.is_cut(bundle.files, self.options[bundle.part])

    def start_cutting(self, bundles: Sequence[Bundle]) -> list[Future[object]]:
        """Cut them in the background, unless their cuts are cached."""
        uncut = (each for each in bundles if not self.is_cut(each))
        return [self.files.prepare(each.files, self.options[each.part]) for each in uncut]

    def blocks(self, bundle: Bundle) -> list[list[Block]]:
        """Of each file. Waits for the bundle to be cut, if that was never done."""
        with about(f"sources.{self.name}"):
            return self.files.blocks(bundle.files, self.options[bundle.part])

    def units_of(self, bundle: Bundle) -> list[Unit]:
        """In the order of their rows. Waits as `blocks` does."""
        blocks = [
            FileBlock(file, self.files.stamp(file), block, self.options[bundle.part])
            for file, own in zip(bundle.files, self.blocks(bundle), strict=True)
            for block in own
        ]
        key, first_row, units = self.key(bundle), 0, []
        for run in _joined(blocks) if len(bundle.files) > 1 else zip(blocks):
            own_key = key_of(key, first_row if len(bundle.files) > 1 else run[0].block)
            unit = self._unit(own_key, bundle.part, run[0].file.name, bundle.number, first_row, run)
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
        """Have the unit's bytes on disk, so that a worker can read it."""
        with about(f"sources.{self.name}"):
            for download in self.files.downloads.start([unit])[0]:
                download.result()

    def typical_layout(self, part: int) -> Layout | None:
        """What the part's files that come by range are taken to be like, if it has any.

        It is that of the largest of the first few, whatever is cached. So it may decide an order.
        """
        options, firsts = self.options[part], self.bundles(part)[:LEAST_SPREAD]
        files = [each.files[0] for each in firsts if comes_by_range(each.files[0], options)]
        with about(f"sources.{self.name}"):
            largest = max(files, key=attrgetter("size"), default=None)
            return self.files.downloads.layout(largest, options) if largest else None

    def _unit(
        self,
        key: str,
        part: int,
        file: str,
        number: int,
        first_row: int,
        content: tuple[FileBlock, ...] | GeneratedBlock,
    ) -> Unit:
        notes = [each.notes.key for each in self.code[part] if each.notes]
        key = key_of(key, [edit.key for edit in self.edits[part]], notes)
        return Unit(key, self.name, part, file, number, first_row, content, self.edits[part])


def _joined(blocks: Sequence[FileBlock]) -> Iterator[tuple[FileBlock, ...]]:
    """The blocks of small files, joined until they are as large as those of a large one."""
    first = size = rows = 0
    for stop, each in enumerate(blocks, 1):
        size, rows = size + each.block.size, rows + each.block.rows
        if size >= reader.BLOCK_BYTES or rows >= reader.BLOCK_ROWS or stop == len(blocks):
            yield tuple(blocks[first:stop])
            first, size, rows = stop, 0, 0
