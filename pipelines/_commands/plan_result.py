"""What `datatrove plan` returns, and how that is printed."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import plain
from pipelines._commands.terminal import (
    cell,
    files_drawn,
    new_table,
    percent,
    short,
    size,
    to_paste,
)

_MOST_REASONS = 6
# A line to paste follows a line break, or is a key of the recipe after a colon.
_BEFORE_A_LINE = re.compile(r"\n|(?<=:) (?=\w+ = \[.*\]$)")


@dataclass(frozen=True)
class SourcePlan:
    """One source of a plan. Sizes are in bytes."""

    name: str
    tokens: int  # needed by the whole chain
    supply: int | None  # None for a generator
    exact: bool  # whether `supply` was counted, not estimated
    epochs: float | None
    max_epochs: float
    # The shares of what the run will read that are in the cache.
    scanned: float
    tokenized: float
    download: int
    cache_size: int
    license: str | None
    cached: dict[str, float]  # that share for every stage, by what its work is called
    filtered_by: dict[str, float]  # the share of a sample that each of its own steps removed
    largest_share: float = 1.0  # that its epoch cap allows in the last mix
    dropped: tuple[float, float] | None = None  # shares of the documents and words scanned so far


@dataclass(frozen=True)
class MixPlan:
    """One mix of a plan. `size` is its shards' bytes."""

    name: str
    steps: int
    tokens: dict[str, int]
    size: int
    reasons: tuple[str, ...]  # why it will be built; none if it is up to date
    licenses: dict[str, list[str]]  # the sources under each
    files: dict[str, tuple[int, int]]  # by source: how many it will likely draw on, of how many
    is_estimated: bool = False  # its length, with `tokens = "max"`
    runs: int = 0  # for a sweep. `steps` are then each run's, and `tokens` those that it stores


@dataclass(frozen=True)
class PlanResult:
    """What `plan` returns."""

    mixes: tuple[MixPlan, ...]
    sources: tuple[SourcePlan, ...]
    evals: dict[str, int]  # items in each
    evals_line: str  # those counts, with the items that are unchecked
    disk: int
    warnings: tuple[str, ...]
    # With `fit`: shares for the last mix that pass no epoch cap, and those as a line of TOML.
    shares: dict[str, Decimal] | None = None
    shares_line: str | None = None
    # The steps that are served of each frozen mix which an earlier recipe built.
    frozen: dict[str, int] = field(default_factory=dict)

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield _table(self.sources)
        if any(each.supply is not None and not each.exact for each in self.sources):
            yield Text("~ Estimated.", "dim")
        for each in self.sources:
            if shares := [f"{percent(n)} by {step}" for step, n in each.filtered_by.items()]:
                yield cell(f"Removed from a sample of {each.name}: {', '.join(shares)}.")
            if each.dropped:
                said = "{} of the documents, {} of the words".format(*map(percent, each.dropped))
                yield cell(f"Dropped from {each.name} so far: {said}.")
        yield Text()
        for name, steps in self.frozen.items():
            yield Text.assemble(
                (name, "bold"), f": frozen. {steps:,} steps are taken as they stand."
            )
        for mix in self.mixes:
            tokens = short(sum(mix.tokens.values()))
            length = f"{'~' * mix.is_estimated}{mix.steps:,} steps"
            shape = f"{mix.runs:,} runs of {length}, which share" if mix.runs else f"{length},"
            yield Text.assemble((mix.name, "bold"), f": {shape} {tokens} tokens, {size(mix.size)}")
            yield cell(f"  {_outlook(mix.reasons)}")
            if mix.files:
                yield cell(f"  {files_drawn(mix.files)}")
            licenses = (f"{name} ({', '.join(own)})" for name, own in mix.licenses.items())
            yield cell(f"  Licences: {'; '.join(licenses)}")
        yield cell(self.evals_line)
        download, disk = size(sum(each.download for each in self.sources)), size(self.disk)
        yield Text(f"To download: {download}. New on disk, with cache and shards: {disk}.")
        for warning in self.warnings:
            said, *lines = _BEFORE_A_LINE.split(plain(warning))
            yield Text.assemble(("warning: ", "yellow"), said)
            yield from map(to_paste, lines)
        if self.shares_line:
            yield Text()
            yield cell(f"With these shares, {self.mixes[-1].name} passes no epoch cap:")
            yield to_paste(self.shares_line)


def _outlook(reasons: tuple[str, ...]) -> str:
    more = f", and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return f"Will run: {', '.join(reasons[:_MOST_REASONS])}{more}." if reasons else "Up to date."


def _table(sources: tuple[SourcePlan, ...]) -> RenderableType:
    figures = "needs", "supply", "epochs/cap", "max\nshare", "download", "cache"
    table = new_table("source", *figures, "to do", texts=(0, 7))
    table.columns[0].min_width = min(max(len(each.name) for each in sources), 20)
    for each in sources:
        about = "" if each.exact else "~"
        over = each.epochs is not None and each.epochs > each.max_epochs
        epochs = "-" if each.epochs is None else f"{about}{each.epochs:,.2f}/{each.max_epochs:g}"
        table.add_row(
            cell(each.name),
            short(each.tokens),
            "endless" if each.supply is None else f"{about}{short(each.supply)}",
            Text(epochs, "red" if over else ""),
            _largest(each),
            size(each.download),
            size(each.cache_size),
            _work(each),
        )
    return table


def _largest(source: SourcePlan) -> str:
    """Rounded down, so that the figure itself is within the cap."""
    if source.largest_share == 1:
        return "100%"
    return f"{'' if source.exact else '~'}{math.floor(source.largest_share * 10**4) / 100:.2f}%"


def _work(source: SourcePlan) -> str:
    left = {verb: 1 - share for verb, share in source.cached.items() if share < 1}
    steps = (verb if n == 1 else f"{verb} {max(n, 0.01):.0%}" for verb, n in left.items())
    return ", ".join(steps) or "cached"
