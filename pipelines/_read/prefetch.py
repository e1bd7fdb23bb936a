"""The files of a whole recipe: their listings, their hashes, and the threads that cut them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pipelines._read.downloads import Downloads
from pipelines._read.neighbours import PartFiles
from pipelines._read.unit import FileBlock
from pipelines._recipe.model import Location, Part, Recipe
from pipelines._recipe.read_options import ReadOptions
from pipelines._runtime.cache import Cache
from pipelines._runtime.progress import progress
from pipelines._runtime.threads import Threads
from pipelines._storage.files import Digests, File, Stamp, require_unchanged
from pipelines._storage.hub import Hub
from pipelines._storage.listing import list_files
from pipelines._storage.trees import LocalTree

_THREADS = 8


class Files:
    def __init__(self, recipe: Recipe, hub: Hub, cache: Cache) -> None:
        self.digests, self.downloads = Digests(cache), Downloads(hub)
        self._folder, self.hub, self.cache = recipe.folder, hub, cache
        self._end_marker = recipe.tokenizer.eos if recipe.tokenizer else None
        self._local = LocalTree(recipe.folder, hub.folder)
        self._listed: dict[str, list[File]] = {}
        self._started: dict[Path, dict[object, Future[object]]] = {}  # by the first file
        self._threads = Threads(_THREADS)

    def listed(self, location: Location, label: str) -> list[File]:
        if label not in self._listed:
            self._listed[label] = list_files(
                location, self._folder, self.hub, label, self._local, self.options(location)
            )
        return self._listed[label]

    def options(self, location: Location) -> ReadOptions:
        return ReadOptions.of(location, self._end_marker)

    def part_options(self, part: Part) -> ReadOptions:
        """With the part's other files, which tell a misspelt field from one that a file lacks."""
        options = self.options(part)
        return replace(options, neighbours=PartFiles(part, options, self._folder, self.hub.folder))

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

    def start_once(
        self, files: Sequence[File], options: ReadOptions, job: Callable[[], object]
    ) -> Future[object]:
        """Sources that read the same files in the same way share the job."""
        futures = self._started.setdefault(files[0].path, {})
        asked = repr(options), *(file.name for file in files[1:])
        if asked not in futures:
            futures[asked] = self._threads.submit(job)
        return futures[asked]

    def fetch(self, file: File) -> Path:
        return self.hub.fetch(file)

    def discard(self, file: File, needed: Sequence[FileBlock]) -> None:
        """As `Downloads.discard`, unless the file is being cut for another source."""
        if all(future.done() for future in self._started.get(file.path, {}).values()):
            self.downloads.discard(file, needed)

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Show the downloads' progress, and end them with the block."""
        try:
            with progress("Downloading", unit="bytes") as self.hub.bar:
                yield
        finally:
            self.stop()

    def stop(self) -> None:
        self._threads.drop_waiting()
        self.downloads.drop_waiting()
        self.hub.stop()
