"""From a built mix or a scan back to the texts behind it.

The pinned recipe is stored as it was, so later edits to `sources.toml` change nothing here.
Local files are read where they were, and each is first compared with its recorded hash.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from pydantic import ValidationError

from decontam import Item
from decontam._for_pipelines import Findings, PinnedInput, load_findings
from pipelines._built.find import findings_folder, latest_file, origin_file
from pipelines._errors import CleanmixError
from pipelines._recipe.model import Recipe, TokenizerSpec
from pipelines._runtime.keys import key_of
from pipelines._stages import scan as evals
from pipelines._stages.tokens.locate import locate_tokenizer, tokenizer_identity
from pipelines._units.prefetch import reading_of
from pipelines._units.unit import FileBlock, GeneratedBlock
from pipelines._workspace import Workspace, workspace_of
from shards._for_pipelines import read_manifest, write_whole

if TYPE_CHECKING:
    from decontam import Index
    from pipelines._stages.tokens.encoder import Encoder

FORMAT = 1
TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class _Stored:
    format: int
    # Each from the output folder, for a project that moves whole, then from the root.
    recipe: tuple[str, str]
    cache: tuple[str, str]
    tables: msgspec.Raw


def save_origin(workspace: Workspace, out: Path, names: Sequence[str]) -> None:
    """Note what these builds came from, and that the last of them is the latest."""
    recipe = workspace.recipe
    tables = recipe.model_dump(exclude={"path", "presets", "mixes"})
    encoded = msgspec.Raw(msgspec.json.Encoder(decimal_format="number").encode(tables))
    paths = recipe.folder.resolve() / recipe.path.name, workspace.cache.folder.resolve()
    recipe_at, cache_at = ((os.path.relpath(path, out.resolve()), str(path)) for path in paths)
    content = msgspec.json.encode(_Stored(FORMAT, recipe_at, cache_at, encoded))
    files = {origin_file(findings_folder(out, name)): content for name in names}
    for path, wanted in (files | {latest_file(out): names[-1].encode()}).items():
        if not path.exists() or path.read_bytes() != wanted:
            write_whole(path, wanted)


def open_origin(
    folder: Path,
    cache: str | Path | None = None,
    trust_code: bool = False,
    recipe: str | Path | None = None,
) -> Origin:
    """`recipe` says where the recipe has moved to, and so where its local files are."""
    path = origin_file(folder)
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        if stored.format > FORMAT:
            raise CleanmixError(f"{path} has format {stored.format}. Upgrade cleanmix to read it.")
        tables: dict[str, Any] = msgspec.json.Decoder(float_hook=Decimal).decode(stored.tables)
        tables["path"] = recipe or _found(path.parents[1], *stored.recipe)
        pinned = Recipe.model_validate(tables)
    except (FileNotFoundError, msgspec.DecodeError, ValidationError):
        raise CleanmixError(
            f"The texts behind {folder} cannot be found, because {path} is missing or damaged. "
            "Run `datatrove run` or `decontam scan` again where the recipe is."
        ) from None
    near, far = stored.cache
    kept = path.parents[1] / near if near == "cache" else _found(path.parents[1], near, far)
    workspace = workspace_of(pinned, Path(cache or kept), trust_code)
    return Origin(folder, workspace, load_findings(folder))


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

    @property
    def recipe(self) -> Recipe:
        return self.workspace.recipe

    def items(self) -> dict[str, list[Item]]:
        self._check_evals()
        return evals.read_evals(self.workspace)

    def index(self) -> Index:
        return evals.open_index(self.workspace.cache, self.index_key())

    def index_key(self) -> str:
        """The key of the build's index, which is in the workspace's cache after this."""
        self._check_evals()
        key = evals.build_index(self.workspace)
        if key is None:
            raise CleanmixError(f"{self.folder} was built with no eval set.")
        return key

    def encoder(self) -> Encoder:
        from pipelines._stages.tokens.encoder import open_encoder, open_json

        spec = self.workspace.tokenizer()
        if not spec.python:
            manifest = read_manifest(self.folder)
            return open_json(self.folder / TOKENIZER_FILE, manifest.eos, manifest.bos)
        if (
            tokenizer_pin(spec, tokenizer_identity(spec, self.recipe.folder))
            != self.findings.tokenizer
        ):
            raise self._changed("The tokenizer")
        return open_encoder(locate_tokenizer(spec, self.recipe.folder, self.workspace.hub))

    def documents(
        self, source: str, part: int, file: str, rows: Sequence[int], download: bool = True
    ) -> list[str]:
        """The texts of these rows, as the template renders them."""
        texts: dict[int, str] = {}
        for block in self._blocks(source, part, file, rows, download):
            documents = block.read()
            for place in np.flatnonzero(np.isin(documents.rows, rows)).tolist():
                texts[int(documents.rows[place])] = documents.text[place].as_py()
        if not texts.keys() >= set(rows):
            raise self._changed(f"{file} of the source {source}")
        return [texts[row] for row in rows]

    def _blocks(
        self, source: str, part: int, name: str, rows: Sequence[int], download: bool
    ) -> Sequence[FileBlock | GeneratedBlock]:
        files, pins = self.workspace.files, self.findings.sources[source].pins
        if generated := self.workspace.generator(source):
            if generated.digest != pins[-1].version:
                raise self._changed(f"The generator of {source}")
            return [GeneratedBlock(generated, self.recipe.seed, int(name.rpartition("/")[2]))]
        spec = self.workspace.source(source).parts[part]
        if (
            spec.repo
            and not download
            and not any(p.match(name) for p in self.workspace.hub.stored())
        ):
            raise CleanmixError(f"{name} of {spec.repo} is not in the cache.")
        file = next((f for f in self.workspace.part_files(source, part) if f.name == name), None)
        if file is None or not (file.repo or PinnedInput(name, files.version(file)) in pins):
            raise self._changed(f"{name} of the source {source}")
        reading, wanted = reading_of(spec), np.asarray(rows)
        return [
            FileBlock(file, files.stamp(file), block, reading)
            for block in files.prepare(file, reading).result()
            if ((wanted >= block.first_row) & (wanted < block.first_row + block.rows)).any()
        ]

    def _check_evals(self) -> None:
        for name, found in self.findings.evals.items():
            if name not in self.recipe.evals or evals.eval_pins(self.workspace, name) != found.pins:
                raise self._changed(f"The eval set {name}")

    def _changed(self, what: str) -> CleanmixError:
        return CleanmixError(
            f"{what} has changed since {self.folder} was built. "
            "Put it back, or run `datatrove run` or `decontam scan` again."
        )


def _found(out: Path, near: str, far: str) -> Path:
    path = (out / near).resolve()
    return Path(far) if not path.exists() and Path(far).parent.exists() else path
