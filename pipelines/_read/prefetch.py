"""List, hash and cut files ahead of the workers, in threads of the main process."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from pipelines._errors import recorded_warnings, warn
from pipelines._read.blocks import cut
from pipelines._read.downloads import Downloads, look_into
from pipelines._read.formats.reader import READ_VERSION, Block
from pipelines._read.neighbours import PartFiles
from pipelines._read.unit import FileBlock
from pipelines._recipe.model import Location, Part, Recipe
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.progress import progress
from pipelines._runtime.threads import Threads
from pipelines._storage.files import Digests, File, Stamp, require_unchanged, unchanged
from pipelines._storage.hub import Hub
from pipelines._storage.listing import list_files
from pipelines._storage.trees import LocalTree

BLOCKS = "blocks"
_THREADS = 8


class Files:
    def __init__(self, recipe: Recipe, hub: Hub, cache: Cache) -> None:
        self.digests, self.downloads = Digests(cache), Downloads(hub)
        self._folder, self._hub, self._cache = recipe.folder, hub, cache
        self._end_marker = recipe.tokenizer.eos if recipe.tokenizer else None
        self._local = LocalTree(recipe.folder, hub.folder)
        self._listed: dict[str, list[File]] = {}
        self._bundle_keys: dict[tuple[str, ...], str] = {}  # only local files are bundled
        self._prepared: dict[Path, dict[object, Future[object]]] = {}  # by the first file
        self._threads = Threads(_THREADS)
        self._in_turn = threading.Lock()

    def listed(self, location: Location, label: str) -> list[File]:
        if label not in self._listed:
            self._listed[label] = list_files(
                location, self._folder, self._hub, label, self._local, self.options(location)
            )
        return self._listed[label]

    def options(self, location: Location) -> ReadOptions:
        return ReadOptions.of(location, self._end_marker)

    def part_options(self, part: Part) -> ReadOptions:
        """With the part's other files, which tell a misspelt field from one that a file lacks."""
        options = self.options(part)
        return replace(options, neighbours=PartFiles(part, options, self._folder, self._hub.folder))

    def real_path(self, file: File) -> str:
        return self._local.identity(file.name)

    def version(self, file: File) -> str:
        """A hash of the file's bytes. The Hub lists it; a local file may have to be read."""
        return file.checksum or f"xxh3:{self.digests.digest(file.path)}"

    def confirmed_version(self, file: File) -> str:
        """As `version`, and raises if a local file has changed since it was hashed."""
        if stamp := self.stamp(file):
            require_unchanged(file.path, stamp)
        return self.version(file)

    def stamp(self, file: File) -> Stamp | None:
        return None if file.repo else self.digests.stamp(file.path)

    def bundle_key(self, files: Sequence[File], options: ReadOptions) -> str:
        """A hash of all that decides the documents. A single file's name is no part of it."""
        key = key_of(READ_VERSION, self.version(files[0]), *options.identity(files[0].name))
        if len(files) == 1:
            return key
        if (asked := (key, *[file.name for file in files])) not in self._bundle_keys:
            self._bundle_keys[asked] = key_of(key, [(f.name, self.version(f)) for f in files])
        return self._bundle_keys[asked]

    def is_cut(self, files: Sequence[File], options: ReadOptions) -> bool:
        """Whether the bundle's blocks are known without reading it."""
        is_hashed = all(file.checksum or self.digests.known(file.path) for file in files)
        return is_hashed and self._cache.has(BLOCKS, self.bundle_key(files, options))

    def blocks(self, files: Sequence[File], options: ReadOptions) -> list[list[Block]]:
        """Of each file. Downloads nothing that is cut already, and gives its warnings again."""
        if not self.is_cut(files, options):
            self.prepare(files, options).result()
        header = self._cache.load(BLOCKS, self.bundle_key(files, options)).header
        for warning in header["warnings"]:
            warn(warning)
        return [[Block(*each) for each in own] for own in header["files"]]

    def prepare(self, files: Sequence[File], options: ReadOptions) -> Future[object]:
        """Start to cut the bundle, and to download what that takes."""
        futures = self._prepared.setdefault(files[0].path, {})
        asked = repr(options), *(file.name for file in files[1:])
        if asked not in futures:
            futures[asked] = self._threads.submit(partial(self._cut, files, options))
        return futures[asked]

    def fetch(self, file: File) -> Path:
        return self._hub.fetch(file)

    def discard(self, file: File, needed: Sequence[FileBlock]) -> None:
        """As `Downloads.discard`, unless the file is being cut for another source."""
        if all(future.done() for future in self._prepared.get(file.path, {}).values()):
            self.downloads.discard(file, needed)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Show the downloads' progress, and end them with the block."""
        try:
            with progress("Downloading", unit="bytes") as self._hub.bar:
                yield
        finally:
            self.stop()

    def stop(self) -> None:
        self._threads.drop_waiting()
        self.downloads.drop_waiting()
        self._hub.stop()

    def _cut(self, files: Sequence[File], options: ReadOptions) -> None:
        # Small files are all Python's work, so threads would only get in each other's way.
        with self._in_turn if len(files) > 1 else nullcontext():
            for file in files:
                self.version(file)  # hashes a local file, by which its cached blocks are found
            if self.is_cut(files, options):
                return
            found = []
            with recorded_warnings(quietly=True) as warnings:
                for file in files:
                    with unchanged(file.path, self.stamp(file)):
                        use = partial(cut, name=file.name, options=options)
                        blocks = look_into(self._hub, file, options, use)
                    found.append([tuple(vars(block).values()) for block in blocks])
            header = {"files": found, "warnings": warnings}
            self._cache.save(BLOCKS, self.bundle_key(files, options), {}, header)
