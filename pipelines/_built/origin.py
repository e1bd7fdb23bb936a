"""From a built mix or a scan back to the texts behind it.

The pinned recipe is stored as it was, so later edits to `sources.toml` change nothing here.
Local files are read where they were, and each is first compared with its recorded hash.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from pydantic import ValidationError

from decontam import Item
from decontam._for_pipelines import ROW_START, Findings, Ints, PinnedInput, one_line
from pipelines._built.code_reads import changed_read
from pipelines._built.find import findings_folder, latest_file, main_out, origin_file
from pipelines._errors import CleanmixError, require_readable, warn
from pipelines._recipe.model import ALGORITHM, Location, Recipe, TokenizerSpec
from pipelines._recipe.prepare import STORED
from pipelines._recipe.templates import WHOLE_ROW
from pipelines._runtime.keys import key_of
from pipelines._stages.tokens.encoder import Encoder
from pipelines._units.bundles import Bundle
from pipelines._units.formats.reader import Block
from pipelines._units.unit import Unit
from pipelines._workspace import Workspace
from shards._for_pipelines import write_whole

FORMAT = 1

_Files = TypeVar("_Files", bound=Location)


@dataclass(frozen=True)
class _Stored:
    format: int
    # Each as a path from the output folder, which survives a move of the whole project, and as an
    # absolute one, which survives a move of the output alone.
    recipe: tuple[str, str]
    cache: tuple[str, str]
    tables: msgspec.Raw


def save_origin(recipe: Recipe, cache: Path, out: Path, name: str) -> None:
    """Note what this build came from, and that it is the latest."""
    tables = recipe.model_dump(exclude={"path", "presets", "mixes"})
    encoded = msgspec.Raw(msgspec.json.Encoder(decimal_format="number").encode(tables))
    paths = recipe.folder.resolve() / recipe.path.name, cache.resolve()
    recipe_at, cache_at = ((os.path.relpath(path, out.resolve()), str(path)) for path in paths)
    content = msgspec.json.encode(_Stored(FORMAT, recipe_at, cache_at, encoded))
    files = {origin_file(findings_folder(out, name)): content, latest_file(out): name.encode()}
    for path, wanted in files.items():
        if not path.exists() or path.read_bytes() != wanted:
            write_whole(path, wanted)


def open_origin(
    folder: Path,
    findings: Findings,
    cache: str | Path | None = None,
    trust_code: bool = False,
    recipe: str | Path | None = None,
) -> Origin:
    """`recipe` says where the recipe has moved to, and so where its local files are."""
    pinned, kept = _read(folder, recipe)
    return Origin(folder, Workspace(pinned, Path(cache or kept), trust_code), findings)


def stored_recipe(folder: Path, moved_to: str | Path | None = None) -> Recipe:
    return _read(folder, moved_to)[0]


def _read(folder: Path, recipe: str | Path | None) -> tuple[Recipe, Path]:
    """The pinned recipe, and where its cache is."""
    path = origin_file(folder)
    out = main_out(path.parents[1])
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        require_readable(path, stored.format, FORMAT)
        tables: dict[str, Any] = msgspec.json.Decoder(float_hook=Decimal).decode(stored.tables)
        tables["path"] = recipe or _located(out, *stored.recipe)
        pinned = Recipe.model_validate(tables, context=STORED)
    except (FileNotFoundError, UnicodeDecodeError, msgspec.DecodeError, ValidationError):
        raise CleanmixError(
            f"The texts behind {folder} cannot be found, because {path} is missing or damaged. "
            "Run `datatrove run` or `decontam scan` again where the recipe is."
        ) from None
    relative, absolute = stored.cache
    return pinned, out / relative if relative == "cache" else _located(out, relative, absolute)


def comparable(recipe: Recipe) -> Recipe:
    """With `quotes` filled in. Earlier builds stored true where the recipe did not state it."""

    def filled(table: _Files) -> _Files:
        return table.model_copy(update={"quotes": table.quotes is not False})

    sources = {
        name: source.model_copy(update={"parts": tuple(map(filled, source.parts))})
        for name, source in recipe.sources.items()
    }
    evals = {name: filled(each) for name, each in recipe.evals.items()}
    return recipe.model_copy(update={"sources": sources, "evals": evals})


def tokenizer_pin(spec: TokenizerSpec, identity: object) -> PinnedInput:
    name = " + ".join(each for each in (spec.repo, spec.path, spec.python) if each)
    return PinnedInput(
        name, spec.revision if spec.revision and not spec.python else key_of(identity)
    )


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
                    f"The eval set {one_line(name)} now gives {len(items[name]):,} items, and gave "
                    f"{found.items:,} under algorithm {self.findings.algorithm}, which made "
                    f"{self.folder}. Run `datatrove run` or `decontam scan` again."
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
            homes = unit.homes
            files, own = homes.of(documents.rows)
            is_wanted = (np.array(homes.files) == file)[files] & np.isin(own, rows)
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
        catalog, pins = self.workspace.catalog(source), self.findings.sources[source].pins
        for pin in catalog.steps[part].pins:
            self._check_code(f"The step {pin.name} of {source}", pin.name, pin in pins)
        if catalog.generated:
            is_same = catalog.generated.digest == pins[-1].version
            self._check_code(f"The generator of {source}", catalog.generated.name, is_same)
            return [catalog.generated_unit(int(name.rpartition("/")[2]))]
        files, repo = catalog.files, catalog.spec.parts[part].repo
        if repo and not download and not any(p.match(name) for p in self.workspace.hub.stored()):
            raise CleanmixError(f"{name} of {repo} is not in the cache.")
        bundle = self._bundles(source, part).get(name)
        if bundle is None or not all(
            file.repo or not file.size or PinnedInput(file.name, files.version(file)) in pins
            for file in bundle.files
        ):
            raise self._changed(f"{name} of the source {source}")
        wanted = np.asarray(rows)
        units = [
            unit
            for unit in catalog.units_of(part, bundle)
            if any(each.file.name == name and _holds(each.block, wanted) for each in unit.blocks)
        ]
        for unit in units:
            catalog.fetch(unit)
        return units

    def _bundles(self, source: str, part: int) -> dict[str, Bundle]:
        """What must be read with each file. An edit may depend on the other documents of a unit."""
        if (source, part) not in self._by_file:
            catalog = self.workspace.catalog(source)
            alone = (Bundle(n, (f,), f.size) for n, f in enumerate(catalog.listed(part)))
            bundles = catalog.bundles(part) if catalog.steps[part].edits else alone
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


def _located(out: Path, relative: str, absolute: str) -> Path:
    path = (out / relative).resolve()
    return Path(absolute) if not path.exists() and Path(absolute).parent.exists() else path
