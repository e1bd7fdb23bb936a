"""Fetch the bytes that units need from the Hub, ahead of the workers, in the main process.

Parquet comes by range: its footer, and the columns in use of the row groups in use. Other formats
come whole, and so does a Parquet file of which most is needed. The route changes no document.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

import msgspec
import pyarrow as pa

from pipelines._read.blocks import check_start
from pipelines._read.formats.opening import open_file
from pipelines._read.formats.parquet import Layout, ParquetFile
from pipelines._read.unit import FileBlock, Unit
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.threads import Threads
from pipelines._storage.files import File, OnDisk
from pipelines._storage.hub import Hub
from pipelines._storage.ranges import Range, bytes_in, requests_for

SMALLEST_BY_RANGE = 1 << 20  # a smaller file is not worth several requests
MOST_BY_RANGE = 2 / 3  # of a file. Past this all of it comes, and can then be checked
_RANGE_THREADS, _FILE_THREADS = 16, 8

T = TypeVar("T")


def comes_by_range(file: File, options: ReadOptions) -> bool:
    """Whether it is a Hub file that can be cut into units, and read, without having all of it."""
    is_parquet = options.format_of(file.name).layout == "parquet"
    return bool(file.repo) and is_parquet and not options.records and file.size >= SMALLEST_BY_RANGE


def look_into(hub: Hub, file: File, options: ReadOptions, use: Callable[[OnDisk], T]) -> T:
    """Call `use` with as much of the file as it reads."""
    return hub.read_by_range(file, use) if comes_by_range(file, options) else use(hub.fetch(file))


class Downloads:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._for_ranges, self._for_files = Threads(_RANGE_THREADS), Threads(_FILE_THREADS)
        self._opened: dict[File, dict[str, Future[object]]] = defaultdict(dict)
        self._on_the_way: dict[tuple[File, Range | None], Future[object]] = {}
        self._layouts: dict[tuple[File, object], Layout] = {}

    def start(self, units: Sequence[Unit]) -> list[list[Future[object]]]:
        """For each unit, what must end before a worker can read it. They are fetched in order."""
        # A unit from the Hub has one block.
        blocks = {n: each for n, unit in enumerate(units) for each in unit.blocks if each.file.repo}
        opened = {number: self._open(block) for number, block in blocks.items()}
        by_range = {
            number: block
            for number, block in blocks.items()
            if comes_by_range(block.file, block.options) and not opened[number].exception()
        }
        wanted = self._wanted(by_range.values())

        futures = [[opened[number]] if number in opened else [] for number in range(len(units))]
        for number, block in by_range.items():
            if wanted[block.file] is None:
                futures[number].append(self._fetch(block.file, None))
            else:
                parts = (part for each in self._ranges(block) for part in requests_for(each))
                futures[number] += (self._fetch(block.file, part) for part in parts)
        return futures

    def size(self, units: Iterable[Unit]) -> int:
        """The bytes that `start` would fetch."""
        wanted = self._wanted(each for unit in units for each in unit.blocks if each.file.repo)
        return sum(self._hub.lacking(file, ranges) for file, ranges in wanted.items())

    def likely_size(self, file: File, typical: Layout | None, units: Iterable[int]) -> float:
        """As `size`, for a file that is not cut yet. `units` are shares of its stored bytes."""
        whole = self._hub.lacking(file)
        if typical is None:
            return whole
        size, group = typical.footer[1], typical.largest_group
        share = min(sum(max(each, group) for each in units) / file.size, 1)
        in_use = share * bytes_in(each for own in typical.chunks for each in own)
        guess = (in_use + bytes_in([typical.footer])) * file.size / size
        return whole if guess > MOST_BY_RANGE * file.size else min(guess, whole)

    def layout(self, file: File, options: ReadOptions) -> Layout:
        """It is remembered for good, so that it is known when the footer has been deleted."""

        def read(path: OnDisk) -> object:
            with open_file(path, file.name, options.fields, options) as reader:
                assert isinstance(reader, ParquetFile)
                return msgspec.to_builtins(reader.layout(file.size))

        if (key := (file, options.fields)) not in self._layouts:
            assert file.repo is not None
            question = ["layout", pa.__version__, file.checksum, [*map(str, options.fields)]]
            ask = partial(self._hub.read_by_range, file, read)
            found = self._hub.remember(file.repo, question, ask)
            self._layouts[key] = msgspec.convert(found, Layout)
        return self._layouts[key]

    def discard(self, file: File, needed: Sequence[FileBlock]) -> None:
        """Delete all of a download that these blocks do not need."""
        if not needed:
            self._opened.pop(file, None)
            self._hub.discard(file)
        elif self._hub.ranges(file).saved and all(comes_by_range(file, b.options) for b in needed):
            self._hub.ranges(file).keep_only(self._with_footer(needed))

    def drop_waiting(self) -> None:
        self._for_ranges.drop_waiting()
        self._for_files.drop_waiting()

    def _open(self, block: FileBlock) -> Future[object]:
        """Have what every unit of the file needs: its footer, or else all of it."""
        file, options = block.file, block.options
        is_by_range = comes_by_range(file, options)

        def job() -> None:
            if is_by_range:
                self._hub.fetch_range(file, self.layout(file, options).footer)
            else:
                self._hub.fetch(file)
            if options.beside_fields:
                check = partial(check_start, name=file.name, options=options)
                look_into(self._hub, file, options, check)

        if (key := repr(options)) not in (own := self._opened[file]):
            own[key] = (self._for_ranges if is_by_range else self._for_files).submit(job)
        return own[key]

    def _fetch(self, file: File, part: Range | None) -> Future[object]:
        """None is the whole file. What is on its way already is not asked for again."""
        if future := self._on_the_way.get((file, part)):
            return future
        if part is None:
            future = self._for_files.submit(partial(self._hub.fetch, file))
        else:
            self._hub.expect(self._hub.lacking(file, [part]))
            future = self._for_ranges.submit(partial(self._hub.fetch_range, file, part))
        self._on_the_way[file, part] = future
        future.add_done_callback(lambda _: self._on_the_way.pop((file, part)))
        return future

    def _wanted(self, blocks: Iterable[FileBlock]) -> dict[File, list[Range] | None]:
        """The ranges of each file for these blocks, or None for the whole of it."""
        by_file: dict[File, list[FileBlock]] = defaultdict(list)
        for block in blocks:
            by_file[block.file].append(block)
        wanted: dict[File, list[Range] | None] = dict.fromkeys(by_file)
        for file, own in by_file.items():
            if not file.path.exists() and all(comes_by_range(file, each.options) for each in own):
                new = self._hub.lacking(file, ranges := self._with_footer(own))
                left = self._hub.lacking(file) - new
                if not new or left >= (1 - MOST_BY_RANGE) * file.size:
                    wanted[file] = ranges
        return wanted

    def _ranges(self, block: FileBlock) -> list[Range]:
        return self.layout(block.file, block.options).ranges(block.block)

    def _with_footer(self, blocks: Sequence[FileBlock]) -> list[Range]:
        footer = self.layout(blocks[0].file, blocks[0].options).footer
        return [footer, *(each for block in blocks for each in self._ranges(block))]
