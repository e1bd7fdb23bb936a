"""A pinned recipe with the cache and the Hub that serve it. Every command starts by opening one.

It turns the recipe's tables into the things that the layers below work with, such as a source's
catalog or its supply. Those layers are given these things, and never the workspace itself.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pipelines._built.find import cache_folder
from pipelines._errors import CleanmixError, escaping, suggest
from pipelines._lock.lock import pin_recipe
from pipelines._recipe.model import Recipe, Source, TokenizerSpec
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.user_code import Code
from pipelines._select.fates import Sieve
from pipelines._select.similar import SimilarAudit
from pipelines._select.supply import Supply
from pipelines._stages.scan import Evals, OverlapGate
from pipelines._stages.signatures import signing
from pipelines._stages.stage import Stage, Steps, steps_of
from pipelines._stages.texts import TextsStage
from pipelines._stages.tokens import TokensStage
from pipelines._stages.tokens.locate import locate_tokenizer, tokenizer_identity
from pipelines._storage.hub import Hub
from pipelines._units.generators import find_generator
from pipelines._units.order import Purpose, Units
from pipelines._units.prefetch import Files
from pipelines._units.unit import Catalog


class Workspace:
    def __init__(self, pinned: Recipe, cache: Path, trust_code: bool = False) -> None:
        self.recipe, self.cache, self.hub = pinned, Cache(cache), open_hub(cache)
        self.files = Files(pinned, self.hub, self.cache)
        self._trust_code = trust_code
        self._steps: dict[str, tuple[Steps, ...]] = {}
        self._catalogs: dict[str, Catalog] = {}

    def source(self, name: str) -> Source:
        if name not in self.recipe.sources:
            hint = suggest(name, self.recipe.sources)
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
            steps = self.steps(source)
            self._catalogs[source] = Catalog(
                source, spec, recipe.seed, self.files, generated, steps
            )
        return self._catalogs[source]

    def code(self, sources: Iterable[str], *, tokenizer: bool = True) -> list[Code]:
        """The user's code that a build of these sources runs."""
        catalogs = map(self.catalog, sources)
        found = [code for c in catalogs for part in range(len(c.steps)) for code in c.code(part)]
        files = self.tokens.files if tokenizer and self.tokenizer.python else None
        return [*found, files.code] if files and files.code else found

    def sieve(self, source: str, *stages: Stage) -> Sieve:
        """With the scan and the source's own steps. `stages` are run besides."""
        gates = () if self.source(source).audit_only else (OverlapGate(),)
        shared = self.evals.stage, TextsStage(), *signing(self.recipe, source), *stages
        return Sieve(self.cache, shared, gates, self.steps(source))

    def supply(self, source: str, purpose: Purpose, *stages: Stage) -> Supply:
        return Supply(Units(self.catalog(source), purpose), self.sieve(source, *stages))

    @cached_property
    def evals(self) -> Evals:
        return Evals.of(self.recipe, self.files, self.cache)

    @property
    def similar(self) -> SimilarAudit | None:
        """None if the rule is off or has nothing to look for."""
        is_on = "similar" in self.recipe.decontam.audit and self.recipe.evals
        return SimilarAudit(self.recipe.decontam.similar, self.evals, self.hub) if is_on else None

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
        return TokensStage(key, files)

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
