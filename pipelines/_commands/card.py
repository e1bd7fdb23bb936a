"""`datatrove card`: the data section of a model card. It quotes no eval set and no document."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from rich.console import RenderableType

from decontam._report.figures import count_overlap
from decontam._report.findings import Findings, PinnedInput
from decontam._report.hits import open_hits
from decontam._report.markdown import markdown_of, opening_blocks
from decontam._report.public_names import is_outside, public_names, renamed
from decontam._report.text import Block, Cells, Grid, Line, Name, counted, joined, listed
from pipelines._built.changed_evals import changed_evals
from pipelines._built.chart import shares_chart
from pipelines._built.contents import Chain, Phase, SourceUse, by_recipe, phases_of, sources_of
from pipelines._built.recipes import recipe_blocks
from pipelines._built.svg import chart_path
from pipelines._commands.terminal import percent, short, to_paste
from pipelines._errors import CleanmixError
from pipelines._findings.stored import open_findings
from pipelines._folders import mix_folder
from pipelines._mix.details import details_of
from pipelines._recipe.sharing import UNSTATED
from pipelines._storage.files import is_commit
from shards._disk import write_whole
from shards._manifest import SWEEP_FILE, read_chain

_MOST_FILES = 4


@dataclass(frozen=True)
class CardResult:
    """What `card` returns. Printed with rich, it is the Markdown."""

    markdown: str
    phases: tuple[Phase, ...]
    sources: tuple[SourceUse, ...]  # the largest first
    items_left: int  # protected items that still share words with a document that was kept
    chart: Path | None
    not_checked: tuple[str, ...]  # eval sets that are new or have changed since the build

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield to_paste(self.markdown.removesuffix("\n"))


def card(
    mix: str | Path, *, chart: str | Path | None = None, out: str | Path = "out"
) -> CardResult:
    """Describe `mix`, a name under `out` or a mix's folder, and the mixes before it.

    `chart` names an SVG file to draw the shares in. Needs neither the recipe nor the cache.
    """
    path = chart_path(chart)
    result = describe(open_mix(mix, out), path)
    if path:
        write_whole(path, chart_of(result))
    return result


def open_mix(mix: str | Path, out: str | Path) -> Chain:
    chain = read_chain(mix_folder(mix, out))
    if (chain[-1][0] / SWEEP_FILE).exists():
        raise CleanmixError(f"{chain[-1][0]} is a sweep. Only a mix has a card, and can be pushed.")
    return chain


def describe(chain: Chain, chart: Path | None) -> CardResult:
    """The card shows `chart`, which is left to the caller to write."""
    every = [open_findings(mixes[-1][0]) for mixes in by_recipe(chain)]
    last, phases = every[-1], phases_of(chain)
    changed = changed_evals(chain[-1][0], last)
    report = replace(count_overlap(last, open_hits(last)), not_checked=changed)
    left = sum(report.evals[name].left for name in report.protected)
    public = [renamed(each, public_names(each)) for each in every]
    # A source that a change has given up is described as its last recipe found it.
    found = {name: own for each in public for name, own in each.sources.items()}
    sources = sources_of(chain, phases, found)
    blocks: list[Block] = [
        "## Training data",
        _opening(phases, sources, details_of(chain[-1][1]).pilot),
        _phases(phases),
        "### Shares of each batch",
        *([_picture(chart)] if chart else []),
        *_shares(phases, sources),
        "### Sources",
        *_sources(sources),
        "### How the text was made",
        *recipe_blocks(chain, phases),
        "### What was removed",
        _removed(sources),
        *opening_blocks(renamed(report, public_names(last))),
        "The drop rules find shared words, and miss rewordings.",
        "### Pins",
        _pins(public, sources),
    ]
    return CardResult(markdown_of(blocks), phases, sources, left, chart, changed)


def chart_of(card: CardResult) -> bytes:
    return shares_chart(card.phases, [source.name for source in card.sources]).encode()


def _opening(phases: Sequence[Phase], sources: Sequence[SourceUse], pilot: bool) -> str:
    tokens, steps = sum(each.tokens for each in sources), sum(each.steps for each in phases)
    return (
        f"{'**This is a pilot**, with its steps scaled. ' if pilot else ''}"
        f"{tokens:,} tokens from {counted(len(sources), 'source')}, in {counted(steps, 'step')}, "
        "mixed by cleanmix."
    )


def _phases(phases: Sequence[Phase]) -> Grid:
    rows: list[Cells] = [
        (
            *(Name(each.name), each.first_step, each.steps, (each.rows, " × ", each.seq_len)),
            *(short(sum(each.tokens.values())), Name(each.build_id)),
        )
        for each in phases
    ]
    return Grid(("Phase", "From step", "Steps", "Batch", "Tokens", "Build"), "lrrrrl", rows)


def _picture(chart: Path) -> str:
    address = chart.name if is_outside(str(chart)) else chart.as_posix()
    return f"![Each source's share of a batch, over the steps]({quote(address)})"


def _shares(phases: Sequence[Phase], sources: Sequence[SourceUse]) -> Iterator[Block]:
    rows: list[Cells] = [
        (Name(source.name), *(_share(each.shares.get(source.name, 0)) for each in phases))
        for source in sources
    ]
    yield Grid(("Source", *(Name(each.name) for each in phases)), "l" + "r" * len(phases), rows)
    for each in phases:
        if each.ramp_steps and each.ramp_from != each.shares:
            over = counted(each.ramp_steps, "step")
            over += f", and ends after {each.steps:,}" if each.steps < each.ramp_steps else ""
            ramp = f" moves evenly from the shares of the phase before to these over {over}."
            yield Name(each.name), ramp


def _share(share: float) -> str:
    return f"{share * 100:.4g}%" if share else "–"


def _sources(sources: Sequence[SourceUse]) -> Iterator[Block]:
    total = sum(each.tokens for each in sources)
    rows: list[Cells] = [
        (
            Name(each.name),
            listed("local files" if is_outside(part) else part for part in each.parts)
            or "generated",
            Name(each.license) if each.license else UNSTATED,
            *(short(each.tokens), percent(each.tokens / total), _epochs(each)),
        )
        for each in sources
    ]
    yield Grid(("Source", "From", "Licence", "Tokens", "Of all", "Epochs"), "lllrrr", rows)
    if any(each.epochs is not None and not each.complete for each in sources):
        yield "≈ Estimated, because only as much was read as the mixes need."


def _epochs(source: SourceUse) -> str:
    if source.epochs is None:
        return "–"
    figure = f"{source.epochs:,.2f}" if source.epochs >= 0.01 else f"{source.epochs:.1g}"
    return figure if source.complete else f"≈{figure}"


def _removed(sources: Sequence[SourceUse]) -> Grid:
    rows: list[Cells] = []
    for each in sources:
        read = each.rows, f" (+{each.extra_pieces:,} by splitting)" if each.extra_pieces else ""
        other = joined((Name(reason), " ", count) for reason, count in each.removed.items())
        rows.append((Name(each.name), read, each.dropped, each.held_out, other or "–", each.kept))
    head = ("Source", "Rows read", "Benchmark overlap", "For validation", "Other", "Kept")
    return Grid(head, "lrrrlr", rows)


def _pins(every: Sequence[Findings], sources: Sequence[SourceUse]) -> Grid:
    """`every` has the findings of each recipe. What a later one no longer has says until when."""
    firsts = [sum(span.steps for span in each.earlier) for each in every[1:]]
    rows = dict.fromkeys(_pin_rows(every[-1], sources), "")
    for findings, until in reversed([*zip(every, firsts, strict=False)]):
        for row in _pin_rows(findings, sources):
            rows.setdefault(row, f", before step {until:,}")
    cells: list[Cells] = [((label, until), *pin) for (label, *pin), until in rows.items()]
    return Grid(("Input", "From", "Commit or hash"), "lll", cells)


def _pin_rows(findings: Findings, sources: Sequence[SourceUse]) -> Iterator[Cells]:
    read = (each.name for each in sources if each.name in findings.sources)
    inputs: list[tuple[Line, Sequence[PinnedInput]]] = [
        *((Name(name), findings.sources[name].pins) for name in read),
        *((("eval set ", Name(name)), each.pins) for name, each in findings.evals.items()),
        ("tokenizer", [findings.tokenizer] if findings.tokenizer else []),
    ]
    for label, pins in inputs:
        files = [pin for pin in pins if not is_commit(pin.version)]
        shown = [pin for pin in pins if is_commit(pin.version)] + files[:_MOST_FILES]
        yield from ((label, Name(pin.name), Name(pin.version)) for pin in shown)
        if len(files) > _MOST_FILES:
            yield label, f"{len(files) - _MOST_FILES:,} more, in findings.json", ""
