"""`datatrove sample`: clean training text in a mix's shares by bytes. Needs no tokenizer."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.table import Table

from pipelines._commands.terminal import cell, new_table, percent, size
from pipelines._errors import CleanmixError, warn
from pipelines._extracts.sample import ASIDE_BYTES, Drawn, SampledSource, TextSample, draw_sample
from pipelines._folders import local_folder, require_new
from pipelines._mix.earlier import Builds
from pipelines._mix.past.history import History, past_before
from pipelines._recipe.chain import SizedMix, chain_of
from pipelines._recipe.load import require_evals
from pipelines._runtime.locks import alone_in
from pipelines._runtime.tasks import Workers, run_in_order
from pipelines._runtime.workers import open_workers
from pipelines._storage.globs import reaches
from pipelines._storage.trees import LocalTree
from pipelines._streams.fates import IN_BYTES
from pipelines._streams.past import Past
from pipelines._streams.read import streams_for
from pipelines._workspace import Workspace, open_workspace
from shards._disk import whole


@dataclass(frozen=True)
class SampleResult:
    """What `sample` returns."""

    file: Path
    sources: tuple[SampledSource, ...]

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield sample_table(self.sources)
        yield cell(f"Wrote {size(sum(each.bytes for each in self.sources))} to {self.file}.")


@dataclass(frozen=True)
class LinesTask(Drawn):
    def run(self) -> bytes:
        texts = self.read()[0].spelled().to_pylist()
        rows = ({"text": text, "source": self.unit.source} for text in texts)
        return msgspec.json.Encoder().encode_lines(rows)


def sample(
    mix: str,
    *,
    to: str | Path,
    bytes: int | str = "200MB",
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    workers: int | None = None,
    trust_code: bool = False,
) -> SampleResult:
    """Write about `bytes` of the text that `mix` may train on to the new JSON Lines file `to`."""
    file, wanted = local_folder(to, "--to"), parse_bytes(bytes)
    if file.suffix.lower() != ".jsonl":
        raise CleanmixError(f"--to {file}: a sample is plain JSON Lines. End its name in .jsonl.")
    require_writable(file.parent)
    require_new([file])
    workspace = open_workspace(recipe, out, cache, trust_code)
    require_unread([file], workspace)
    with whole(file) as sink, sampling(workspace, mix, wanted, Path(out), workers) as (pool, found):
        tasks = [LinesTask(**vars(each)) for each in found.drawn if len(each.taken)]
        run_in_order(pool, tasks, "Writing the sample", IN_BYTES, lambda _, own: sink.write(own))
        require_new([file])
    return SampleResult(file, found.sources)


@contextmanager
def sampling(
    workspace: Workspace, mix: str, wanted: int, out: Path, workers: int | None
) -> Iterator[tuple[Workers, TextSample]]:
    """Choose the documents, and keep the workers and the cache for reading them."""
    recipe = workspace.recipe
    chain = chain_of(recipe, mix)
    asked = {name: math.ceil(share * wanted) for name, share in chain[-1].shares.items() if share}
    require_evals(recipe)
    with (
        alone_in(out, workspace.cache.folder),
        workspace.working(),
        open_workers(workers, workspace.cache.folder / "logs") as pool,
    ):
        workspace.cache.delete_unfinished()
        pool.start()
        workspace.evals.findings()  # refuses an eval set whose items are mostly unchecked
        needs = {name: own + ASIDE_BYTES for name, own in asked.items()}
        past = _past_of(workspace, chain, out)
        (streams,) = streams_for(workspace, pool, [needs], IN_BYTES, past=past)
        found = draw_sample(streams, asked)
        for each in found.sources:
            if each.bytes < each.asked:
                warn(
                    f"{each.name} has only {each.bytes:,} bytes of clean text, and its share is "
                    f"{each.asked:,}. The sample has all of it, once."
                )
        yield pool, found


def _past_of(workspace: Workspace, chain: Sequence[SizedMix], out: Path) -> Past:
    """A frozen build's validation documents stand, though the recipe may now choose others."""
    builds, name = Builds(workspace, out, pilot=False), chain[-1].name
    if (hold := builds.frozen.holds.get(name)) and hold.manifest:
        return Past(validation=History.of(out / name, hold.manifest.steps).validation(workspace))
    return past_before(workspace, out, builds.after_frozen(chain))


def parse_bytes(given: int | str) -> int:
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,12})?) ?([KMGT]?)B?", str(given).strip().upper())
    count = Fraction(found[1]) * 1000 ** " KMGT".index(found[2] or " ") if found else Fraction(0)
    if not count or count.denominator > 1:
        raise CleanmixError(f"--bytes {given} is not a size. Give one such as 200MB or 2GB.")
    return int(count)


class _TreeWith(LocalTree):
    """The local files as they will be once `file` is written."""

    def __init__(self, workspace: Workspace, file: Path) -> None:
        super().__init__(workspace.recipe.folder, workspace.hub.folder)
        self._new = [path for path in (file, *file.parents) if not path.exists()]
        self._file = file

    def children(self, folder: str, *, deep: bool = False) -> Mapping[str, bool]:
        home = self._path(folder).resolve()
        new = {path.name: path != self._file for path in self._new if path.parent == home}
        return {**super().children(folder), **new}


def require_unread(files: Sequence[Path], workspace: Workspace) -> None:
    for file in files:
        tree = _TreeWith(workspace, file.resolve())
        for name, source in workspace.recipe.sources.items():
            patterns = (each for part in source.parts if not part.repo for each in part.files)
            if any(reaches(tree, pattern, file) for pattern in patterns):
                raise CleanmixError(
                    f"The `files` of sources.{name} would take in {file}, so the next run would "
                    "train on it too. Give a --to that they do not match."
                )


def require_writable(folder: Path) -> None:
    home = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not (home.is_dir() and os.access(home, os.W_OK | os.X_OK)):
        raise CleanmixError(f"{home} is no folder that you can write to. Give another --to.")


def sample_table(sources: Sequence[SampledSource], **more: Sequence[str]) -> Table:
    """With a further column for each keyword."""
    table = new_table("source", "documents", "text", "asked", "got", *more)
    asked, got = sum(each.asked for each in sources), sum(each.bytes for each in sources)
    for each, *cells in zip(sources, *more.values(), strict=True):
        shares = percent(each.asked / asked), percent(each.bytes / got)
        table.add_row(cell(each.name), f"{each.documents:,}", size(each.bytes), *shares, *cells)
    return table
