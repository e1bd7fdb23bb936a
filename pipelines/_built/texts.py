"""From a built mix or a scan back to the texts behind it.

Local files are read where they were, and each is first compared with its recorded hash.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from decontam import Item
from decontam._arrays import Ints
from decontam._report.findings import Findings, PinnedInput
from decontam._report.text import ROW_START, counted, one_line
from pipelines._errors import CleanmixError, warn
from pipelines._findings.code_reads import changed_read
from pipelines._findings.origin import read_origin, tokenizer_pin
from pipelines._read.bundles import Bundle
from pipelines._read.formats.reader import Block
from pipelines._read.unit import Unit
from pipelines._recipe.model import ALGORITHM, Recipe
from pipelines._recipe.templates import WHOLE_ROW
from pipelines._stages.tokens.encoder import Encoder
from pipelines._workspace import Workspace


def open_origin(
    folder: Path,
    findings: Findings,
    cache: str | Path | None = None,
    trust_code: bool = False,
    recipe: str | Path | None = None,
) -> Origin:
    """`recipe` says where the recipe has moved to, and so where its local files are."""
    pinned, kept = read_origin(folder, recipe)
    return Origin(folder, Workspace(pinned, Path(cache or kept), trust_code), findings)


@dataclass(frozen=True)
class Origin:
    folder: Path
    workspace: Workspace
    findings: Findings
    _by_file: dict[tuple[str, int], dict[str, Bundle]] = field(default_factory=dict, init=False)
    _checked: set[str] = field(default_factory=set, init=False)  # code whose files are unchanged

    @property
    def recipe(self) -> Recipe:
        return self.workspace.recipe

    def items(self) -> dict[str, list[Item]]:
        self._check_evals()
        items = self.workspace.evals.read()
        for name, found in self.findings.evals.items():
            if len(items[name]) != found.items:  # the stored numbers would point to other items
                raise CleanmixError(
                    f"The eval set {one_line(name)} now gives {counted(len(items[name]), 'item')}, "
                    f"and gave {found.items:,} under algorithm {self.findings.algorithm}, which "
                    f"made {self.folder}. Run `datatrove run` or `decontam scan` again."
                )
        return items

    def index_key(self) -> str | None:
        """The key of the build's index, which is in the workspace's cache after this."""
        self._check_evals()
        return self.workspace.evals.build_index()

    def python_encoder(self) -> Encoder:
        """A mix's folder has no copy of a tokenizer that is Python code."""
        spec = self.workspace.tokenizer
        assert spec.python
        pin = tokenizer_pin(spec, self.workspace.tokenizer_identity)
        self._check_code("The tokenizer", spec.python, pin == self.findings.tokenizer)
        return self.workspace.tokens.encoder

    def documents(
        self, source: str, part: int, file: str, rows: Sequence[int], download: bool = True
    ) -> list[str]:
        """The texts of these rows, as they were prepared. That of a split row is whole."""
        return list(map("".join, self.pieces(source, part, file, rows, download)))

    def pieces(
        self, source: str, part: int, file: str, rows: Sequence[int], download: bool = True
    ) -> list[list[str]]:
        """For each of these rows, the texts of its documents; after `scan --keep`, then its own."""
        texts: dict[int, list[str]] = {}
        for unit in self._units(source, part, file, rows, download):
            documents = unit.read()
            row_map = unit.row_map
            files, own = row_map.of(documents.rows)
            is_wanted = (np.array(row_map.files) == file)[files] & np.isin(own, rows)
            spelled = documents.take(np.flatnonzero(is_wanted)).spelled().to_pylist()
            for row, text in zip(own[is_wanted].tolist(), spelled, strict=True):
                texts.setdefault(row, []).append(text)
            whole_rows = compress(documents.beside.get(WHOLE_ROW.column, ()), is_wanted)
            for row, text in dict(zip(own[is_wanted].tolist(), whole_rows, strict=False)).items():
                texts[row].append(ROW_START + text)
        if not texts.keys() >= set(rows):
            raise self._changed(f"{file} of the source {source}")
        return [texts[row] for row in rows]

    def _units(
        self, source: str, part: int, name: str, rows: Sequence[int], download: bool
    ) -> list[Unit]:
        catalog, found = self.workspace.catalog(source), self.findings
        against = (group.against[source] for group in found.dedup if source in group.against)
        pins = next(against, None) or found.sources[source].pins
        for pin in self.workspace.steps(source)[part].pins:
            self._check_code(f"The step {pin.name} of {source}", pin.name, pin in pins)
        if catalog.generated:
            is_same = catalog.generated.digest == pins[-1].version
            self._check_code(f"The generator of {source}", catalog.generated.name, is_same)
            return [catalog.generated_unit(int(name.rpartition("/")[2]))]
        files, repo = catalog.files, catalog.spec.parts[part].repo
        bundle = self._bundles(source, part).get(name)
        if bundle is None or not all(
            file.repo or not file.size or PinnedInput(file.name, files.version(file)) in pins
            for file in bundle.files
        ):
            raise self._changed(f"{name} of the source {source}")
        absent = CleanmixError(f"{name} of {repo} is not in the cache.")
        stays_offline, wanted = repo and not download, np.asarray(rows)
        if stays_offline and not self.workspace.hub.stored(bundle.files[0]):
            raise absent
        units = [
            unit
            for unit in catalog.units_of(bundle)
            if any(each.file.name == name and _holds(each.block, wanted) for each in unit.blocks)
        ]
        if stays_offline and files.downloads.size(units):
            raise absent
        for unit in units:
            catalog.fetch(unit)
        return units

    def _bundles(self, source: str, part: int) -> dict[str, Bundle]:
        """What must be read with each file. An edit may depend on the other documents of a unit."""
        if (source, part) not in self._by_file:
            catalog = self.workspace.catalog(source)
            alone = (Bundle(part, n, (f,), f.size) for n, f in enumerate(catalog.listed(part)))
            bundles = catalog.bundles(part) if catalog.edits[part] else alone
            self._by_file[source, part] = {f.name: each for each in bundles for f in each.files}
        return self._by_file[source, part]

    def _check_code(self, what: str, reference: str, has_its_pin: bool) -> None:
        if reference in self._checked and has_its_pin:
            return
        if not has_its_pin and self.findings.algorithm < ALGORITHM:
            warn(
                f"{what} may have changed since {self.folder} was built. An older release made "
                "it, whose digest of code also covered files, and cannot be worked out again."
            )
        elif not has_its_pin:
            raise self._changed(what)
        build_id, home = self.findings.build_id, self.recipe.folder
        if change := changed_read(self.folder, build_id, home, [reference]):
            raise self._changed(f"{what} ({change})")
        self._checked.add(reference)

    def _check_evals(self) -> None:
        for name, found in self.findings.evals.items():
            if name not in self.recipe.evals or self.workspace.evals.pins(name) != found.pins:
                raise self._changed(f"The eval set {name}")

    def _changed(self, what: str) -> CleanmixError:
        return CleanmixError(
            f"{one_line(what)} has changed since {self.folder} was built. "
            "Put it back, or run `datatrove run` or `decontam scan` again."
        )


def _holds(block: Block, rows: Ints) -> bool:
    return bool(((rows >= block.first_row) & (rows < block.first_row + block.rows)).any())
