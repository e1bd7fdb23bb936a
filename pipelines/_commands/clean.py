"""`datatrove clean`: free the cache that the recipe no longer uses, or the kept builds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from rich.console import RenderableType

from pipelines._built.reports import delete_unfinished_report
from pipelines._commands.terminal import cell, new_table, size
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._findings.similar import similar_audit
from pipelines._folders import local_folder
from pipelines._mix.earlier import Kept, delete, disk_held, users_file
from pipelines._mix.folder import BUILDING
from pipelines._read.catalog import BLOCKS
from pipelines._read.unit import Unit
from pipelines._recipe.model import Recipe
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import alone_in
from pipelines._stages.stage import FAMILY_DIGITS, Stage
from pipelines._stages.tokens import TokensStage
from pipelines._stages.tokens.checks import MeasureStage
from pipelines._storage.listing import model_files
from pipelines._streams.estimate import SampleStage
from pipelines._streams.read import added_stages
from pipelines._workspace import Workspace, open_workspace
from shards._kept import EARLIER, kept_folders
from shards._results import RESULTS_FILES

_GENERATED_AT_ONCE = 256


@dataclass(frozen=True)
class Usage:
    """The bytes of one kind of file in the cache."""

    kind: str
    kept: int
    freed: int


@dataclass(frozen=True)
class CleanResult:
    """What `clean` returns."""

    cache: Path
    dry_run: bool
    kinds: tuple[Usage, ...]
    freed: int
    earlier: tuple[Kept, ...] = ()  # the folders of kept builds that went

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        table = new_table("kind", "in use", "unused")
        for each in self.kinds:
            table.add_row(each.kind, size(each.kept), size(each.freed))
        if self.kinds:
            yield table
        yield from (cell(f"{each.folder.name}: {', '.join(each.mixes)}") for each in self.earlier)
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
    earlier: bool | Sequence[str] = False,
) -> CleanResult:
    """Delete what `recipe` cannot use from the cache, even if another recipe could.

    `earlier` deletes the builds that runs have kept instead: all, or those with these IDs.
    """
    if earlier is not False:
        return _clean_earlier(local_folder(out, "--out"), earlier, dry_run)
    workspace = open_workspace(recipe, out, cache, trust_code)
    kinds = []
    with alone_in(Path(out), workspace.cache.folder), workspace.working():
        if not dry_run:
            delete_unfinished_report(Path(out))
            delete_unfinished_report(Path(out) / "pilot")
        wanted = {(kind, key[:FAMILY_DIGITS]) for kind, key in _wanted_entries(workspace)}
        entries = workspace.cache.entries(known={kind for kind, _ in wanted})
        live = set(_wanted_downloads(workspace))
        for kind, paths in entries.items():
            live |= {path for path in paths if (kind, path.name[:FAMILY_DIGITS]) in wanted}
        unfinished = workspace.cache.unfinished() + _abandoned(Path(out), workspace.recipe)
        stored = {"downloads": workspace.hub.stored(), **entries, "unfinished": unfinished}
        for kind, paths in stored.items():
            sizes = {path: path.stat().st_size for path in paths}
            unused = sizes.keys() - live
            freed = sum(sizes[path] for path in unused)
            kinds += [Usage(kind, sum(sizes.values()) - freed, freed)] if sizes else []
            for path in () if dry_run else unused:
                path.unlink()
    return CleanResult(workspace.cache.folder, dry_run, tuple(kinds), sum(k.freed for k in kinds))


def _clean_earlier(out: Path, ids: bool | Sequence[str], dry_run: bool) -> CleanResult:
    with alone_in(out):
        folders = {each.name: each for each in kept_folders(out)}
        ids = list(folders) if isinstance(ids, bool) else [ids] if isinstance(ids, str) else ids
        for name in ids:
            if name not in folders:
                raise CleanmixError(
                    f"{out / EARLIER} has no {name!r}. {did_you_mean(name, folders)}"
                )
            if path := users_file(folders[name]):
                raise CleanmixError(f"{path} was not written by cleanmix. Move it away first.")
        chosen = tuple(Kept.at(folder) for name, folder in folders.items() if name in ids)
        freed = disk_held(each.folder for each in chosen)
        for each in () if dry_run else chosen:
            delete(each.folder, out)
    return CleanResult(out / EARLIER, dry_run, (), freed, chosen)


def _abandoned(out: Path, recipe: Recipe) -> list[Path]:
    """The staged files of mixes that the recipe no longer has. The next run moves any results."""
    mixes = {*recipe.mixes, *recipe.sweeps}
    staged = [*out.glob(f"{BUILDING}/*"), *out.glob(f"pilot/{BUILDING}/*")]
    files = (path for each in staged if each.name not in mixes for path in each.rglob("*"))
    return [path for path in files if path.is_file() and not path.match(RESULTS_FILES)]


def _wanted_entries(workspace: Workspace) -> Iterator[tuple[str, str]]:
    """The kind and key of each entry that the recipe could use, whether it is there or not."""
    similar = similar_audit(workspace)
    shared: list[Stage] = [similar.stage] if similar else []
    if workspace.recipe.tokenizer:
        # The key of a Python tokenizer needs its files. Any other is not downloaded for this.
        by_name = TokensStage(key_of(workspace.tokenizer_identity))
        tokens = workspace.tokens if workspace.tokenizer.python else by_name
        shared += [tokens, SampleStage(tokens), MeasureStage(tokens)]
    for name in workspace.recipe.sources:
        catalog, stages = workspace.catalog(name), workspace.tables(name, *shared).stages
        stages += tuple(added_stages(workspace, name))
        yield from (entry for stage in stages for entry in stage.shared_entries())
        for part in range(len(catalog.spec.parts)):
            for bundle in catalog.bundles(part):
                yield BLOCKS, catalog.key(bundle)
                if catalog.is_cut(bundle):
                    yield from _entries_of(catalog.units_of(bundle), stages)
        # A generator has no end, so its blocks are tried until many in a row are not cached.
        for first in count(0, _GENERATED_AT_ONCE) if catalog.generated else ():
            units = map(catalog.generated_unit, range(first, first + _GENERATED_AT_ONCE))
            entries = _entries_of(units, stages)
            if not any(workspace.cache.path(*entry).exists() for entry in entries):
                break
            yield from entries


def _entries_of(units: Iterable[Unit], stages: Sequence[Stage]) -> list[tuple[str, str]]:
    return [entry for unit in units for stage in stages for entry in stage.entries(unit)]


def _wanted_downloads(workspace: Workspace) -> Iterator[Path]:
    recipe = workspace.recipe
    listings = [own for name in recipe.sources for own in workspace.catalog(name).listings()]
    listings += map(workspace.evals.listed, recipe.evals)
    for model in (recipe.tokenizer, recipe.decontam.similar if similar_audit(workspace) else None):
        if model and model.repo and model.revision:
            listings.append(model_files(model.repo, model.revision, workspace.hub))
    return (path for own in listings for file in own for path in workspace.hub.stored(file))
