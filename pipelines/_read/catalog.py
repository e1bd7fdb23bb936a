"""What one source is made of: its listed files, and the units that they are cut into.

Cutting a file into blocks may take a download and a pass over it. So it is done ahead of the
workers, in threads of the main process, and its result is cached.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from operator import attrgetter

from pipelines._errors import about, recorded_warnings, warn
from pipelines._read.blocks import cut
from pipelines._read.bundles import Bundle, bundled
from pipelines._read.downloads import comes_by_range, look_into
from pipelines._read.formats.parquet import Layout
from pipelines._read.formats.reader import READ_VERSION, Block, blocks_of
from pipelines._read.generators import Generated
from pipelines._read.prefetch import Files
from pipelines._read.unit import Edit, FileBlock, GeneratedBlock, Unit
from pipelines._recipe.model import Source
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.user_code import Code
from pipelines._storage.files import File, unchanged

BLOCKS = "blocks"  # in the cache
LEAST_SPREAD = 8  # by default, a part draws on at least so many files at a time

_in_turn = threading.Lock()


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
    _keys: dict[tuple[int, int, int], str] = field(default_factory=dict, init=False)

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
        """A hash of all that decides the documents. A single file's name is no part of it."""
        first, version = bundle.files[0], self.files.version
        # A file may be read alone too, for a quote.
        if (place := (bundle.part, bundle.number, len(bundle.files))) not in self._keys:
            identity = self.options[bundle.part].identity(first.name)
            key = key_of(READ_VERSION, version(first), *identity)
            if len(bundle.files) > 1:
                key = key_of(key, [(file.name, version(file)) for file in bundle.files])
            self._keys[place] = key
        return self._keys[place]

    def is_cut(self, bundle: Bundle) -> bool:
        """Whether its blocks are known without reading it."""
        is_hashed = all(f.checksum or self.files.digests.known(f.path) for f in bundle.files)
        return is_hashed and self.files.cache.has(BLOCKS, self.key(bundle))

    def start_cutting(self, bundles: Sequence[Bundle]) -> list[Future[object]]:
        """Cut them in the background, unless their cuts are cached."""
        return [
            self.files.start_once(each.files, self.options[each.part], partial(self._cut, each))
            for each in bundles
            if not self.is_cut(each)
        ]

    def blocks(self, bundle: Bundle) -> list[list[Block]]:
        """Of each file. Waits for the bundle to be cut, or gives the warnings of that again."""
        with about(f"sources.{self.name}"):
            for cutting in self.start_cutting([bundle]):
                cutting.result()
            header = self.files.cache.load(BLOCKS, self.key(bundle)).header
        for warning in header["warnings"]:
            warn(warning)
        return [[Block(*each) for each in own] for own in header["files"]]

    def units_of(self, bundle: Bundle) -> list[Unit]:
        """In the order of their rows. Waits as `blocks` does."""
        blocks = [
            FileBlock(file, self.files.stamp(file), block, self.options[bundle.part])
            for file, own in zip(bundle.files, self.blocks(bundle), strict=True)
            for block in own
        ]
        key, part, is_single = self.key(bundle), bundle.part, len(bundle.files) == 1

        def unit(whole: Block, run: Sequence[FileBlock]) -> Unit:
            own_key = self._edited_key(part, key_of(key, whole if is_single else whole.first_row))
            place = self.name, part, run[0].file.name, bundle.number, whole.first_row
            return Unit(own_key, *place, tuple(run), self.edits[part], whole.size, whole.rows)

        if is_single:
            return [unit(each.block, [each]) for each in blocks]
        # The blocks of small files are joined until they are as large as those of a large one.
        sizes = ((each.block.rows, each.block.size, stop) for stop, each in enumerate(blocks, 1))
        return [unit(whole, blocks[whole.start : whole.stop]) for whole in blocks_of(sizes)]

    def generated_unit(self, number: int) -> Unit:
        assert self.generated is not None
        key = self._edited_key(0, key_of(self.generated.digest, self.seed, number))
        name = f"{self.spec.generator}/{number}"
        content = GeneratedBlock(self.generated, self.seed, number)
        return Unit(key, self.name, 0, name, number, 0, content, self.edits[0])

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

    def _edited_key(self, part: int, key: str) -> str:
        """A unit's key, from that of its documents as they are read."""
        notes = [each.notes.key for each in self.code[part] if each.notes]
        return key_of(key, [edit.key for edit in self.edits[part]], notes)

    def _cut(self, bundle: Bundle) -> None:
        files, options, found = self.files, self.options[bundle.part], []
        # Small files are all Python's work, so threads would only get in each other's way.
        with _in_turn if len(bundle.files) > 1 else nullcontext():
            key = self.key(bundle)  # hashes local files
            if files.cache.has(BLOCKS, key):
                return
            with recorded_warnings(quietly=True) as warnings:
                for file in bundle.files:
                    with unchanged(file.path, files.stamp(file)):
                        use = partial(cut, name=file.name, options=options)
                        blocks = look_into(files.hub, file, options, use)
                    found.append([tuple(vars(block).values()) for block in blocks])
            files.cache.save(BLOCKS, key, {}, {"files": found, "warnings": warnings})
