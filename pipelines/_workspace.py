"""A pinned recipe with the cache and the Hub that serve it. Every command starts by opening one.

It turns the recipe's tables into the things that the layers below work with, such as a source's
catalog or its tables.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pipelines._errors import CleanmixError, did_you_mean, escaping
from pipelines._folders import cache_folder
from pipelines._lock.lock import pin_recipe
from pipelines._read.catalog import Catalog
from pipelines._read.generators import find_generator
from pipelines._read.prefetch import Files
from pipelines._recipe.model import Recipe, Source, TokenizerSpec
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.user_code import Code
from pipelines._stages.basics import BasicsStage
from pipelines._stages.scan import Evals
from pipelines._stages.stage import Stage, Steps, steps_of
from pipelines._stages.tables import SourceTables
from pipelines._stages.tokens import TokensStage
from pipelines._stages.tokens.chat_template import find_template
from pipelines._stages.tokens.locate import locate_tokenizer, tokenizer_identity
from pipelines._storage.hub import Hub


class Workspace:
    def __init__(self, pinned: Recipe, cache: Path, trust_code: bool = False) -> None:
        self.recipe, self.cache, self.hub = pinned, Cache(cache), open_hub(cache)
        self.files = Files(pinned, self.hub, self.cache)
        self._trust_code = trust_code
        self._steps: dict[str, tuple[Steps, ...]] = {}
        self._catalogs: dict[str, Catalog] = {}

    def with_sources(self, sources: dict[str, Source]) -> "Workspace":
        recipe = self.recipe.model_copy(update={"sources": sources})
        return Workspace(recipe, self.cache.folder, self._trust_code)

    def source(self, name: str) -> Source:
        if name not in self.recipe.sources:
            hint = did_you_mean(name, self.recipe.sources)
            raise CleanmixError(f"{self.recipe.path} has no source {name!r}. {hint}")
        return self.recipe.sources[name]

    def steps(self, source: str) -> tuple[Steps, ...]:
        """For each part. A generator counts as one."""
        if source not in self._steps:
            parts = self.source(source).parts or (None,)
            self._steps[source] = tuple(
                steps_of(
                    self.recipe,
                    source,
                    part,
                    self._trust_code,
                    lambda: self.tokens.special,
                    self.cache.folder,
                )
                for part in parts
            )
        return self._steps[source]

    def catalog(self, source: str) -> Catalog:
        if source not in self._catalogs:
            recipe, spec, generated = self.recipe, self.source(source), None
            if spec.generator:
                if ":" in spec.generator:
                    recipe.require_trust(spec.generator, self._trust_code)
                generated = find_generator(spec.generator, recipe.folder, self.cache.folder)
            steps, own_code = self.steps(source), generated.code if generated else None
            options = tuple(
                replace(
                    self.files.part_options(part),
                    templates=tuple(sorted(set(own.templates))),
                    values=tuple(sorted(set(own.values))),
                )
                for part, own in zip(spec.parts, steps, strict=False)
            )
            edits = tuple(own.edits for own in steps)
            code = tuple((own_code, *own.code) if own_code else own.code for own in steps)
            self._catalogs[source] = Catalog(
                source, spec, recipe.seed, self.files, generated, options, edits, code
            )
        return self._catalogs[source]

    def tables(self, source: str, *stages: Stage) -> SourceTables:
        """With the scan and the source's own stages. `stages` are run besides."""
        shared = BasicsStage(), self.evals.stage, *stages
        return SourceTables(self.catalog(source), shared, self.steps(source), self.cache)

    def code(self, sources: Iterable[str], *, tokenizer: bool = True) -> list[Code]:
        """The user's code that a build of these sources runs."""
        found = [code for name in sources for own in self.catalog(name).code for code in own]
        files = self.tokens.files if tokenizer and self.tokenizer.python else None
        return [*found, files.code] if files and files.code else found

    @cached_property
    def evals(self) -> Evals:
        return Evals.of(self.recipe, self.files, self.cache)

    @property
    def tokenizer(self) -> TokenizerSpec:
        if (spec := self.recipe.tokenizer) is None:
            raise CleanmixError(
                f"{self.recipe.path} needs a [tokenizer] table, such as "
                'repo = "openai-community/gpt2" and eos = "<|endoftext|>".'
            )
        if spec.python:
            self.recipe.require_trust(spec.python, self._trust_code)
        return spec

    @cached_property
    def tokenizer_identity(self) -> dict[str, Any]:
        return tokenizer_identity(self.tokenizer, self.recipe.folder)

    @cached_property
    def tokens(self) -> TokensStage:
        """Downloads the tokenizer, if it is on the Hub."""
        key = key_of(self.tokenizer_identity)
        files = locate_tokenizer(self.tokenizer, self.recipe.folder, self.hub)
        if files.code:
            code = files.code.with_notes(self.recipe.folder, self.cache.folder)
            key, files = key_of(key, code.notes and code.notes.key), replace(files, code=code)
        template = None
        if any(source.has_conversations for source in self.recipe.sources.values()):
            template = find_template(self.tokenizer, self.recipe.folder, files.folder, self.hub)
        return TokensStage(key, files, template)

    @contextmanager
    def working(self) -> Iterator["Workspace"]:
        """Allow downloads in the background, and end them however the block ends."""
        try:
            with self.files.in_background(), escaping([*self.recipe.sources, *self.recipe.evals]):
                yield self
        finally:
            with suppress(OSError):  # the hashes only save time, and an earlier error matters more
                self.files.digests.save()


def open_hub(cache: Path) -> Hub:
    return Hub(cache / "hub")


def open_workspace(
    recipe: str | Path,
    out: str | Path,
    cache: str | Path | None,
    trust_code: bool = False,
    locked: bool = False,
) -> Workspace:
    folder = cache_folder(out, cache)
    return Workspace(pin_recipe(Path(recipe), open_hub(folder), locked=locked), folder, trust_code)
