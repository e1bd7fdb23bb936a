"""Find the files that a frozen mix served among those of the present recipe.

A document is known by its file and row. Whatever would make a row number mean another document,
or a served document seem new, is refused here.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from pipelines._errors import CleanmixError, warn
from pipelines._findings.shared_rows import can_meet
from pipelines._mix.details import details_of
from pipelines._mix.recipe_copy import built_recipe
from pipelines._recipe.chain import SizedMix
from pipelines._recipe.model import Part, Recipe
from pipelines._recipe.read_options import ReadOptions
from pipelines._stages.tokens import TOKENS
from pipelines._storage.files import File
from pipelines._streams.served import by_file
from pipelines._streams.stream import Account
from pipelines._streams.validation import has_hash_in, row_layout
from pipelines._workspace import Workspace
from shards._manifest import Manifest

ServedFile = tuple[str, int, str]  # a source, the number of its part, and the file's name

# A file that is gone is known again by a few of its documents, at the same rows of another file.
_SAMPLES_A_FILE, _MOST_SAMPLES, _ENOUGH_MATCHES = 32, 100_000, 3


class ServedFiles:
    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        mix: Manifest,
        chain: Sequence[SizedMix],
        read: Collection[str],
    ) -> None:
        self._workspace, self._folder, self._mix = workspace, folder, mix
        self._local = details_of(mix).local_files
        self._read = read
        self._trained = sorted({source for each in chain for source in each.shares})
        self._first = chain[0].shares.keys()
        self._found: dict[ServedFile, list[int]] = {}
        self._moved: dict[ServedFile, list[tuple[str, int]]] = {}
        self._samples: dict[tuple[int, int], ServedFile] = {}  # by row, and the hash of the tokens
        self._sampled = Counter[ServedFile]()
        self._listings: dict[str, dict[str, list[tuple[int, File]]]] = {}
        self._hub_versions: dict[tuple[str, int], dict[str, str]] = {}

    def parts(self, source: str, part: int, name: str) -> list[int]:
        """The present parts of the source that have a file which it served."""
        if (file := (source, part, name)) not in self._found:
            self._require_same_source(*file)
            self._found[file] = self._parts(*file) if source in self._read else []
        return self._found[file]

    def moved_to(self, file: ServedFile) -> list[tuple[str, int]]:
        """The other sources, each with a part, that have taken over rows of the file."""
        if file not in self._moved:
            self._moved[file] = list(self._moved_to(*file))
        return self._moved[file]

    def samples_wanted(self, file: ServedFile) -> int:
        """How many more of its documents to remember, which is none unless it is gone."""
        source, is_full = file[0], len(self._samples) >= _MOST_SAMPLES
        # The files of a source that merely has no share now were not looked for.
        is_unread = source in self._workspace.recipe.sources and source not in self._read
        if self._found[file] or is_unread or is_full or self._then.sources[source].generator:
            return 0
        return _SAMPLES_A_FILE - self._sampled[file]

    def add_sample(self, file: ServedFile, row: int, ids: NDArray[Any]) -> None:
        self._samples[row, xxhash.xxh3_64_intdigest(ids.data)] = file
        self._sampled[file] += 1

    def require_same_names(self, accounts: Mapping[str, Account]) -> None:
        """Only once the sources are read, since their hashes and tokens are not known before."""
        gone = defaultdict[tuple[str, int], list[str]](list)
        for (source, part, name), parts in self._found.items():
            if not parts and self._then.sources[source].parts:
                gone[source, part].append(name)
        lost, known = dict[str, tuple[str, str]](), set[tuple[str, str]]()
        for (source, part), names in gone.items():
            with suppress(CleanmixError):  # the Hub may no longer have a source that was given up
                versions = self._versions(source, part)
                lost |= {versions[name]: (source, name) for name in names}
                known.update(versions.items())
        served = {(source, name) for (source, _, name), parts in self._found.items() if parts}
        for source, account in accounts.items() if gone else ():
            files = (file for bundle in account.opened for file in bundle.files)
            versions = {file.name: self._workspace.files.version(file) for file in files}
            new = {name: own for name, own in versions.items() if (name, own) not in known}
            for name, version in new.items():
                if version in lost:
                    raise self._returned(source, name, "bytes", *lost[version])
            for name, (was, _, old_name) in self._with_samples(account):
                if name in new and (source, name) not in served:
                    raise self._returned(source, name, "documents", was, old_name)

    def _with_samples(self, account: Account) -> Iterator[tuple[str, ServedFile]]:
        """The files that were read and hold the documents of one that is gone, each beside that."""
        hashes = np.unique(np.array([hashed for _, hashed in self._samples], np.uint64))
        matches = Counter[tuple[str, ServedFile]]()
        for table, _ in account if self._samples else ():
            likely, own = has_hash_in(table, hashes), table[TOKENS]["hashes"]
            for (_, name), documents, rows, _ in by_file(table) if likely.any() else ():
                for at in np.flatnonzero(likely[documents]).tolist():
                    if old := self._samples.get((int(rows[at]), int(own[documents][at]))):
                        matches[name, old] += 1
                        if matches[name, old] >= min(_ENOUGH_MATCHES, len(rows)):
                            yield name, old

    def _returned(self, source: str, name: str, what: str, was: str, old: str) -> CleanmixError:
        return CleanmixError(
            f"sources.{source}: {name} has the {what} that {self._mix.name} served as {old} of "
            f"{was}, so its documents would be served twice. Put {old} back instead, or leave "
            f"{name} out of `files`."
        )

    @cached_property
    def _then(self) -> Recipe:
        try:
            return built_recipe(self._folder)
        except CleanmixError:
            raise CleanmixError(
                f"An earlier release built {self._folder}, and the recipe for that is not here. "
                f"Bring .origin/{self._mix.name}.json from the output folder in which it was built."
            ) from None

    def _parts(self, source: str, part: int, name: str) -> list[int]:
        then, now = self._then.sources[source], self._workspace.source(source)
        if then.generator:  # it has no end, so nothing is lost if it now gives other texts
            return [0] if now.generator == then.generator else []
        old, same = then.parts[part], list(self._same_files(source, part, name, source))
        repos = [now.parts[number].repo for number, _ in self._listing(source).get(name, ())]
        if repos and not same and (old.repo in repos or all(p.repo != old.repo for p in now.parts)):
            pin = f', or set revision = "{old.revision}" again' if old.repo else ""
            raise self._refusal(source, name, "has changed", f"Put the file back{pin}")

        # Of several parts with this file, one that was another part before has other documents.
        others = [_unpinned(each) for each in then.parts if _unpinned(each) != _unpinned(old)]
        same = [number for number in same if _unpinned(now.parts[number]) not in others]
        same = [each for each in same if _template(now.parts[each]) == _template(old)] or same
        if any(_layout(now.parts[number], name) != _layout(old, name) for number in same):
            raise self._refusal(
                source, name, "is cut into rows in another way", "Read it as before"
            )
        return same

    def _moved_to(self, source: str, part: int, name: str) -> Iterator[tuple[str, int]]:
        """As when `where` now parts a source into bands. Sources that overlap count apart."""
        recipe, then = self._workspace.recipe, self._then.sources[source]
        others = (each for each in self._trained if each != source and name in self._listing(each))
        for other in others if then.parts else ():
            for number in self._same_files(source, part, name, other):
                old, new = then.parts[part], recipe.sources[other].parts[number]
                present = recipe.sources[source].parts if source in self._trained else ()
                if not can_meet(old, new) or any(can_meet(each, new) for each in present):
                    continue  # `shared_rows` warns of an overlap between present sources
                # The first mix's batches must not depend on a source that it does not read.
                is_safe = source in self._first and (
                    other in self._first or not recipe.group_of(other)
                )
                is_same = (_template(old), _layout(old, name)) == (
                    _template(new),
                    _layout(new, name),
                )
                if is_safe and is_same:
                    yield other, number
                else:
                    warn(
                        f"{self._mix.name} served rows of {source} that {other} may have too. A "
                        "text can then be seen through both, which max_epochs does not count."
                    )

    def _require_same_source(self, source: str, part: int, name: str) -> None:
        """Another source may share the file, but may not take the place of the one that had it."""
        then, now = self._then.sources, self._workspace.recipe.sources
        for other in (each for each in self._trained if each != source):
            if other in then and _places(then[other].parts) == _places(now[other].parts):
                continue
            if generator := then[source].generator:
                has_it, kept_it = now[other].generator == generator, source in now
            else:
                has_it = any(True for _ in self._same_files(source, part, name, other))
                kept_it = has_it and source in now and name in self._listing(source)
            if has_it and (
                not kept_it or (source not in self._trained and now[source] == now[other])
            ):
                raise CleanmixError(
                    f"{self._mix.name} served {name} as the source {source}. Under the new name "
                    f"{other}, its documents would be served twice. Call the source {source} "
                    f"again, or leave the file out of [sources.{other}]."
                )

    def _same_files(self, source: str, part: int, name: str, now: str) -> Iterator[int]:
        """The parts of the source `now` that have this file, with the bytes that were served."""
        old = self._then.sources[source].parts[part]
        pin, version = (old.repo, old.revision), self._workspace.files.version
        for number, file in self._listing(now).get(name, ()):
            is_pinned = file.repo and (file.repo.name, file.repo.revision) == pin
            if is_pinned or version(file) == self._versions(source, part).get(name):
                yield number

    def _listing(self, source: str) -> dict[str, list[tuple[int, File]]]:
        """The source's present files by name, each with its part."""
        if source not in self._listings:
            found = self._listings[source] = {}
            for part, listing in enumerate(self._workspace.catalog(source).listings()):
                for file in listing:
                    found.setdefault(file.name, []).append((part, file))
        return self._listings[source]

    def _versions(self, source: str, part: int) -> dict[str, str]:
        """The hashes that a part's files had, by name."""
        old, files = self._then.sources[source].parts[part], self._workspace.files
        if old.repo and (source, part) not in self._hub_versions:
            listed = files.listed(old, f"sources.{source}.parts[{part}] of {self._mix.name}")
            self._hub_versions[source, part] = {each.name: files.version(each) for each in listed}
        return self._hub_versions[source, part] if old.repo else self._local[source]

    def _refusal(self, source: str, name: str, what: str, undo: str) -> CleanmixError:
        return CleanmixError(
            f"sources.{source}: {name} {what} since {self._mix.name} served from it, so its row "
            f"numbers no longer tell which documents were trained on. {undo}. Or leave it out of "
            "`files`. New rows can go in a file of their own."
        )


def _unpinned(part: Part) -> Part:
    """Also without `quotes`, which an earlier release stored in another way."""
    return part.model_copy(update={"revision": None, "quotes": None})


def _template(part: Part) -> tuple[str, str | None]:
    return part.text, part.messages


def _layout(part: Part, name: str) -> tuple[str, str]:
    return row_layout(ReadOptions.of(part), name)


def _places(parts: Sequence[Part]) -> set[tuple[str | None, str]]:
    return {(part.repo, glob) for part in parts for glob in part.files}
