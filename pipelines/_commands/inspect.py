"""`datatrove inspect`: what a step holds and where it came from, or what a source would give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from decontam._for_pipelines import one_line, plain
from pipelines._built.find import mix_folder
from pipelines._built.step import Row, read_step
from pipelines._errors import CleanmixError
from pipelines._recipe.chain import chain_of
from pipelines._units.order import Units
from pipelines._units.unit import Catalog
from pipelines._workspace import open_workspace

_ROW_CHARACTERS = 160
_PREVIEW_CHARACTERS = 600
_MOST_UNITS = 16  # so that a `where` that matches nothing does not download the whole source
_CUT = "Long texts are cut short. Pass --full to see them whole."


@dataclass(frozen=True)
class StepResult:
    """What `inspect` returns for a step."""

    mix: str  # the one that the step belongs to
    step: int
    rows: tuple[Row, ...]
    full: bool

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield Text(one_line(f"Step {self.step:,}, in {self.mix}. Rows shown: {len(self.rows):,}."))
        most = None if self.full else _ROW_CHARACTERS
        for row in self.rows:
            yield Text(f"\nrow {row.number}: {one_line(row.source)}", "bold")
            for each in row.documents:
                place = f"tokens {each.start}-{each.stop - 1}: {each.file}, row {each.row}"
                again = f", epoch {each.epoch + 1}" if each.epoch else ""
                yield Text(f"  {one_line(place)}{again}", "cyan")
                yield Padding(Text(one_line(_short(each.text, most))), (0, 0, 0, 4), expand=False)
        if most and any(len(each.text) > most for row in self.rows for each in row.documents):
            yield Text(f"\n{_CUT}")


@dataclass(frozen=True)
class Document:
    part: int
    file: str
    row: int
    text: str


@dataclass(frozen=True)
class SourceResult:
    """`read` rows were read to find the documents; `filtered`, `empty` and `skipped` gave none."""

    source: str
    documents: tuple[Document, ...]
    read: int
    filtered: int
    empty: int
    skipped: int
    full: bool

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        most = None if self.full else _PREVIEW_CHARACTERS
        for each in self.documents:
            place = f"{each.file}, row {each.row} ({len(each.text):,} characters)"
            yield Text(one_line(place), "bold cyan")
            yield Text(plain(_short(each.text, most)) + "\n")
        yield Text(
            f"{one_line(self.source)}, before decontamination. Rows read: {self.read:,} "
            f"(filtered {self.filtered:,}, empty {self.empty:,}, skipped {self.skipped:,})."
        )
        if most and any(len(each.text) > most for each in self.documents):
            yield Text(_CUT)


def inspect(
    mix: str | Path | None = None,
    *,
    step: int | None = None,
    source: str | None = None,
    rows: Sequence[int] | None = None,
    limit: int | None = None,
    full: bool = False,
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    trust_code: bool = False,
) -> StepResult | SourceResult:
    """Decode and trace `step` of a built mix, counted as `Feed` counts, or only its `rows`, or
    those of `source`. Without a step, render documents of `source`, which needs no mix.
    `limit` is the most rows or documents to give: by default all rows, or 5 documents.

    The result holds whole texts. `full` only says whether printing it cuts them short.
    """
    if limit is not None and limit < 1:
        raise CleanmixError(f"--limit should be at least 1, not {limit}.")
    if step is not None and mix is not None:
        name, found = read_step(mix_folder(mix, out), step, rows, source, cache, trust_code)
        return StepResult(name, step, found[:limit], full or bool(rows))
    if step is not None or source is None or rows:
        raise CleanmixError(
            "Give a mix and --step N to see a batch, or --source NAME to preview a source."
        )
    with open_workspace(recipe, out, cache, trust_code).working() as workspace:
        if mix is not None:
            chain_of(workspace.recipe, str(mix))
        return _preview(workspace.catalog(source), limit or 5, full)


def _preview(catalog: Catalog, limit: int, full: bool) -> SourceResult:
    """Reads a unit of every part, since each has its own template, and takes from them in turn."""
    parts = len(catalog.spec.parts)
    units, read, filtered, empty, skipped = Units(catalog), 0, 0, 0, 0
    by_part: dict[int, list[Document]] = {}
    for number, unit in enumerate(islice(units, _MOST_UNITS + parts), 1):
        catalog.fetch(unit)
        got = unit.read()
        filtered, empty, skipped = filtered + got.filtered, empty + got.empty, skipped + got.skipped
        read += len(got.text) + got.filtered + got.empty + got.skipped
        first = zip(unit.homes.places(got.rows[:limit]), got.text[:limit].to_pylist(), strict=True)
        by_part.setdefault(unit.part, []).extend(Document(unit.part, *at, e) for at, e in first)
        if number >= parts and sum(map(len, by_part.values())) >= limit:
            break
    turns = sorted((n, part) for part, own in by_part.items() for n in range(len(own)))
    documents = tuple(by_part[part][n] for n, part in turns[:limit])
    return SourceResult(catalog.name, documents, read, filtered, empty, skipped, full)


def _short(text: str, most: int | None) -> str:
    return text if most is None or len(text) <= most else f"{text[:most]}..."
