"""`datatrove inspect`: what a step holds and where it came from, or what a source would give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from decontam._report.text import counted, one_line, plain
from pipelines._built.step import Row, RowDocument, read_step
from pipelines._commands.terminal import cell, percent
from pipelines._errors import CleanmixError
from pipelines._extracts.preview import Document, preview
from pipelines._folders import mix_folder
from pipelines._recipe.chain import chain_of
from pipelines._workspace import open_workspace

_ROW_CHARACTERS = 160
_PREVIEW_CHARACTERS = 600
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
                yield from _document_lines(each, most)
            if row.padding:
                yield Text(f"  padding: {counted(row.padding, 'token')}", "dim")
        if most and any(len(each.text) > most for row in self.rows for each in row.documents):
            yield Text(f"\n{_CUT}")


@dataclass(frozen=True)
class SourceResult:
    """`read` rows were read to find the documents; `filtered`, `empty` and `skipped` gave none.

    `prepare` was tried on `tried` of the other rows, and `filtered_by` has what each step removed.
    """

    source: str
    documents: tuple[Document, ...]
    read: int
    filtered: int
    empty: int
    skipped: int
    full: bool
    tried: int = 0
    filtered_by: dict[str, int] = field(default_factory=dict)

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        most = None if self.full else _PREVIEW_CHARACTERS
        for each in self.documents:
            place = f"{_place(each)} ({counted(len(each.text), 'character')})"
            place += f", removed by {each.removed_by}" if each.removed_by else ""
            place += f": {each.reason}" if each.reason else ""
            yield Text(one_line(place), "bold cyan")
            yield Text(plain(_short(each.text, most)) + "\n")
        yield Text(
            f"{one_line(self.source)}, before decontamination. Rows read: {self.read:,} "
            f"(filtered {self.filtered:,}, empty {self.empty:,}, skipped {self.skipped:,})."
        )
        if self.tried:
            steps = self.filtered_by.items()
            shares = ", ".join(f"{n:,} ({percent(n / self.tried)}) by {step}" for step, n in steps)
            yield cell(f"Removed of the {self.tried:,} that were prepared: {shares or 'none'}.")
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
    removed: bool = False,
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    trust_code: bool = False,
) -> StepResult | SourceResult:
    """Decode and trace `step` of a built mix, counted as `Feed` counts, or only its `rows`, or
    those of `source`. Without a step, render documents of `source`, which needs no mix.
    `limit` is the most rows or documents to give: by default all rows, or 5 documents. `removed`
    gives the documents that the source's `prepare` removes, in place of those that it keeps.

    The result holds whole texts. `full` only says whether printing it cuts them short.
    """
    if limit is not None and limit < 1:
        raise CleanmixError(f"--limit should be at least 1, not {limit}.")
    if removed and (step is not None or source is None):
        raise CleanmixError("--removed goes with --source NAME, and without --step.")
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
        catalog, steps = workspace.catalog(source), workspace.steps(source)
        if removed and not any(own.edits or own.gates for own in steps):
            raise CleanmixError(f"sources.{source} has no `prepare`. Leave out --removed.")
        documents, seen = preview(catalog, steps, workspace.cache, limit or 5, removed=removed)
    counts = seen.rows, seen.lost["filtered"], seen.lost["empty"], seen.lost["skipped"]
    return SourceResult(source, documents, *counts, full, seen.tried, dict(seen.filtered_by))


def _document_lines(document: RowDocument, most: int | None) -> Iterator[RenderableType]:
    place = f"tokens {document.start}-{document.stop - 1}: {_place(document)}"
    place += f", epoch {document.epoch + 1}" if document.epoch else ""
    if document.cut:
        place += f", cut at a turn, which leaves out {counted(document.cut, 'token')}"
    yield Text(f"  {one_line(place)}", "cyan")
    lines = [Text(one_line(_short(document.text, most)))]
    for each in document.trained or ():
        is_all = (each.start, each.stop) == (document.start + 1, document.stop)
        said = "all but the first" if is_all else one_line(_short(each.text, most))
        lines.append(Text.assemble((f"trained on {each.start}-{each.stop - 1}: ", "green"), said))
    yield from (Padding(line, (0, 0, 0, 4), expand=False) for line in lines)


def _place(document: Document | RowDocument) -> str:
    piece = f", piece {document.piece}" if document.piece else ""
    return f"{document.file}, row {document.row}{piece}"


def _short(text: str, most: int | None) -> str:
    return text if most is None or len(text) <= most else f"{text[:most]}..."
