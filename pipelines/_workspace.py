"""A pinned recipe with the cache and the Hub that serve it. Every command starts by opening one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pipelines._errors import CleanmixError, suggest
from pipelines._lock.lock import pin_recipe
from pipelines._recipe.model import Recipe, Source, TokenizerSpec
from pipelines._runtime.cache import Cache
from pipelines._storage.files import File
from pipelines._storage.hub import Hub
from pipelines._units.generators import Generated, find_generator
from pipelines._units.prefetch import Files


@dataclass(frozen=True)
class Workspace:
    recipe: Recipe
    cache: Cache
    hub: Hub
    files: Files
    trust_code: bool

    def source(self, name: str) -> Source:
        if name not in self.recipe.sources:
            hint = suggest(name, self.recipe.sources)
            raise CleanmixError(f"{self.recipe.path} has no source {name!r}. {hint}")
        return self.recipe.sources[name]

    def part_files(self, source: str, part: int) -> list[File]:
        parts = self.source(source).parts
        label = f"sources.{source}" + (f".parts[{part}]" if len(parts) > 1 else "")
        return self.files.listed(parts[part], label)

    def eval_files(self, name: str) -> list[File]:
        listed = self.files.listed(self.recipe.evals[name], f"evals.{name}")
        return sorted(listed, key=lambda file: file.name)

    def generator(self, source: str) -> Generated | None:
        name = self.source(source).generator
        if name and ":" in name:
            self._require_trust(name)
        return find_generator(name, self.recipe.folder) if name else None

    def tokenizer(self) -> TokenizerSpec:
        spec = self.recipe.tokenizer
        if spec is None:
            raise CleanmixError(
                f"{self.recipe.path} needs a [tokenizer] table, such as "
                'repo = "openai-community/gpt2" and eos = "<|endoftext|>".'
            )
        if spec.python:
            self._require_trust(spec.python)
        return spec

    def _require_trust(self, code: str) -> None:
        if not self.trust_code:
            raise CleanmixError(
                f"{self.recipe.path} runs the Python code {code}. Read it, then pass --trust-code."
            )


def cache_folder(out: str | Path, cache: str | Path | None) -> Path:
    if cache is not None:
        return Path(cache)
    shared = Path(out).parent / "cache"
    is_pilot = Path(out).name == "pilot" and (shared / ".lock").exists()
    return shared if is_pilot else Path(out) / "cache"


def open_hub(cache: Path) -> Hub:
    return Hub(cache / "hub")


def workspace_of(recipe: Recipe, cache: Path, trust_code: bool = False) -> Workspace:
    """For a recipe that is already pinned."""
    store, hub = Cache(cache), open_hub(cache)
    return Workspace(recipe, store, hub, Files(recipe.folder, hub, store), trust_code)


def open_workspace(
    recipe: str | Path,
    out: str | Path,
    cache: str | Path | None,
    trust_code: bool = False,
    locked: bool = False,
) -> Workspace:
    folder = cache_folder(out, cache)
    pinned = pin_recipe(Path(recipe), open_hub(folder), locked=locked)
    return workspace_of(pinned, folder, trust_code)


@contextmanager
def working(workspace: Workspace) -> Iterator[Workspace]:
    """Allow downloads in the background, and end them however the block ends."""
    try:
        with workspace.files.in_background():
            yield workspace
    finally:
        with suppress(OSError):  # the hashes only save time, and an earlier error matters more
            workspace.files.digests.save()
