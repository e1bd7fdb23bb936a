"""A source's units in their seeded order, found one file at a time so that few are downloaded.

Files are taken in a hashed order, then each file's blocks likewise. The next unit comes from the
part of which the smallest share has been taken, so parts interleave in proportion to their size.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, pairwise

from pipelines._errors import about
from pipelines._runtime.keys import salt_of
from pipelines._storage.files import File
from pipelines._units.formats.reader import Block, Reading
from pipelines._units.unit import Catalog, FileBlock, Unit

MIN_UNITS = 8


class _Part:
    """How far one part has been taken."""

    def __init__(self, catalog: Catalog, number: int) -> None:
        self.number, self.reading = number, catalog.reading(number)
        is_listed = catalog.spec.parts[number].order == "listed"
        self._salt = None if is_listed else (catalog.seed, catalog.name, number)
        files = list(enumerate(catalog.listed(number)))
        if self._salt:
            files.sort(key=lambda each: salt_of(self._salt, each[1].name))
        self.files = deque(files)  # not opened yet
        self.blocks: deque[tuple[int, File, Block, int]] = deque()  # of the open file
        self.size = sum(file.size for _, file in files)
        self.taken = 0
        self.units = 0

    def open_next(self, blocks: list[Block]) -> File:
        number, file = self.files.popleft()
        if self._salt:
            blocks = sorted(blocks, key=lambda block: salt_of(self._salt, number, block.first_row))
        weights = [0, *accumulate(block.size or 1 for block in blocks)]
        edges = pairwise(file.size * weight // weights[-1] for weight in weights if blocks)
        self.blocks += (
            (number, file, b, to - at) for b, (at, to) in zip(blocks, edges, strict=True)
        )
        self.taken += 0 if blocks else file.size
        return file

    def rank(self) -> tuple[bool, Fraction]:
        return self.units > 0, Fraction(self.taken, self.size or 1)


class Units:
    def __init__(self, catalog: Catalog, only_part: int | None = None) -> None:
        self.catalog, self._files, spec = catalog, catalog.files, catalog.spec
        parts = range(len(spec.parts)) if only_part is None else [only_part]
        self._parts = [_Part(catalog, number) for number in parts]
        self._units: list[Unit] = []
        self._opened: list[tuple[int, File]] = []  # each with the number of units before it
        self._last: int | None = None
        self.size = None if catalog.generated else sum(part.size for part in self._parts)
        self.smallest_file = min((f.size for p in self._parts for _, f in p.files), default=0)
        self.is_local = not any(part.repo for part in spec.parts)
        self.least = max(MIN_UNITS, len(self._parts))  # the fewest units that make a fair sample

    def __iter__(self) -> Iterator[Unit]:
        number = 0
        while unit := self.get(number):
            yield unit
            number += 1

    def get(self, number: int) -> Unit | None:
        """Waits for the unit's file to be downloaded and cut, if that was never done."""
        self._extend(number, wait=True)
        return self._units[number] if number < len(self._units) else None

    def is_known(self, number: int) -> bool:
        """Whether `get` would answer at once."""
        return self._extend(number, wait=False)

    def is_whole(self, count: int) -> bool:
        """Whether the first `count` units are sure to be all, without opening another file."""
        return self._last == count

    def opened(self, count: int | None = None) -> list[File]:
        """The files that decide the first `count` units, or all units. Some may give none."""
        return [file for before, file in self._opened if count is None or before < count]

    def expect(self, reach: float) -> None:
        """Start on the files that the units up to `reach` will come from."""
        for file, reading in self.upcoming(reach):
            self._files.prepare(file, reading)

    def upcoming(self, reach: float) -> Iterator[tuple[File, Reading]]:
        """The files not opened yet that the units up to `reach` will come from."""
        for part in self._parts:
            wanted = min(reach / (self.size or 1), 1) * part.size
            covered = part.taken + sum(size for *_, size in part.blocks)
            for _, file in part.files:
                if covered > wanted:
                    break
                yield file, part.reading
                covered += file.size

    def needed_after(self, count: int) -> set[File]:
        """The opened files that have units beyond the first `count`."""
        later = (unit.content for unit in self._units[count:])
        files = {block.file for block in later if isinstance(block, FileBlock)}
        return files | {part.blocks[0][1] for part in self._parts if part.blocks}

    def _extend(self, number: int, wait: bool) -> bool:
        while number >= len(self._units):
            if self.catalog.generated:
                self._append(self.catalog.generated_unit(len(self._units)), 1)
                continue
            left = [part for part in self._parts if part.blocks or part.files]
            if not left:
                break
            part = min(left, key=_Part.rank)
            if part.blocks:
                self._take(part)
            elif not self._open(part, wait):
                return False
        return True

    def _open(self, part: _Part, wait: bool) -> bool:
        file = part.files[0][1]
        blocks = self._files.cached_blocks(file, part.reading)
        if blocks is None and not wait:
            return False
        if blocks is None:
            with about(f"sources.{self.catalog.name}"):
                blocks = self._files.prepare(file, part.reading).result()
        self._opened.append((len(self._units), part.open_next(blocks)))
        return True

    def _take(self, part: _Part) -> None:
        number, file, block, size = part.blocks.popleft()
        part.taken += size
        part.units += 1
        self._append(self.catalog.file_unit(part.number, number, file, block), size)
        if not any(p.blocks or any(f.size for _, f in p.files) for p in self._parts):
            self._last = len(self._units)

    def _append(self, unit: Unit, size: int) -> None:
        reach = size + (self._units[-1].reach if self._units else 0)
        self._units.append(replace(unit, size=size, reach=reach))
