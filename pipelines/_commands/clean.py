"""`datatrove clean`: free the cache that the recipe no longer uses. Built mixes are left alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rich.console import RenderableType

from pipelines._built.reports import sweep_report
from pipelines._commands.tables import cell, new_table, size
from pipelines._mix.folder import BUILDING
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import alone_in
from pipelines._select.estimate import SAMPLES
from pipelines._select.similar import SIMILAR, live_similar
from pipelines._stages.scan import INDEX, index_key
from pipelines._stages.stage import HITS, TOKENS, Stages
from pipelines._stages.tokens.locate import tokenizer_identity
from pipelines._storage.listing import model_files
from pipelines._units.order import Units, block_key
from pipelines._units.prefetch import BLOCKS, reading_key, reading_of
from pipelines._workspace import Workspace, open_workspace, working

_GENERATED_AT_ONCE = 256


@dataclass(frozen=True)
class Usage:
    kind: str
    kept: int  # bytes
    freed: int


@dataclass(frozen=True)
class CleanResult:
    cache: Path
    dry_run: bool
    kinds: tuple[Usage, ...]
    freed: int

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        table = new_table("kind", "in use", "unused")
        for each in self.kinds:
            table.add_row(each.kind, size(each.kept), size(each.freed))
        yield table
        yield cell(
            f"{'Would free' if self.dry_run else 'Freed'} {size(self.freed)} in {self.cache}."
        )


def clean(
    *,
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    dry_run: bool = False,
    trust_code: bool = False,
) -> CleanResult:
    """Delete what `recipe` cannot use from the cache, even if another recipe could."""
    workspace = open_workspace(recipe, out, cache, trust_code)
    kinds = []
    with alone_in(Path(out), workspace.cache.folder), working(workspace):
        if not dry_run:
            sweep_report(Path(out))
            sweep_report(Path(out) / "pilot")
        live = {*_live_entries(workspace), *_live_downloads(workspace)}
        for kind, paths in _stored(workspace, Path(out)).items():
            sizes = {path: path.stat().st_size for path in paths}
            unused = sizes.keys() - live
            freed = sum(sizes[path] for path in unused)
            kinds += [Usage(kind, sum(sizes.values()) - freed, freed)] if sizes else []
            for path in () if dry_run else unused:
                path.unlink()
    return CleanResult(workspace.cache.folder, dry_run, tuple(kinds), sum(k.freed for k in kinds))


def _stored(workspace: Workspace, out: Path) -> dict[str, list[Path]]:
    cache = workspace.cache
    staged = [*out.glob(f"{BUILDING}/*"), *out.glob(f"pilot/{BUILDING}/*")]
    abandoned = [each for each in staged if each.name not in workspace.recipe.mixes]
    return {
        "downloads": workspace.hub.stored(),
        **{kind: cache.entries(kind) for kind in (TOKENS, HITS, INDEX, BLOCKS, SAMPLES, SIMILAR)},
        "unfinished": cache.unfinished()
        + [path for each in abandoned for path in each.rglob("*") if path.is_file()],
    }


def _live_entries(workspace: Workspace) -> Iterator[Path]:
    recipe, cache, files = workspace.recipe, workspace.cache, workspace.files
    identity = recipe.tokenizer and tokenizer_identity(workspace.tokenizer(), recipe.folder)
    stages = Stages(cache, index_key(workspace), key_of(identity))
    similar = live_similar(workspace)

    def results(unit_key: str) -> list[Path]:
        return similar(unit_key) + [
            cache.path(kind, stages.key_for(kind, unit_key)) for kind in (HITS, TOKENS, SAMPLES)
        ]

    if stages.index_key:
        yield cache.path(INDEX, stages.index_key)
    for name, source in recipe.sources.items():
        for number, part in enumerate(source.parts):
            for file in workspace.part_files(name, number):
                key = reading_key(file, files.version(file), reading_of(part))
                yield cache.path(BLOCKS, key)
                for block in files.cached_blocks(file, reading_of(part)) or ():
                    yield from results(block_key(key, block))
        generated = iter(Units(workspace, name) if source.generator else ())
        while found := [
            p for u in islice(generated, _GENERATED_AT_ONCE) for p in results(u.key) if p.exists()
        ]:
            yield from found


def _live_downloads(workspace: Workspace) -> Iterator[Path]:
    recipe = workspace.recipe
    for name, source in recipe.sources.items():
        for number in range(len(source.parts)):
            yield from (file.path for file in workspace.part_files(name, number))
    for name in recipe.evals:
        yield from (file.path for file in workspace.eval_files(name))
    for model in (
        recipe.tokenizer,
        recipe.decontam.similar if "similar" in recipe.decontam.audit else None,
    ):
        if model and model.repo and model.revision:
            yield from (
                file.path for file in model_files(model.repo, model.revision, workspace.hub)
            )
