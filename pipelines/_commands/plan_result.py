"""What `plan` returns, and how it is shown. Sizes are in bytes."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import RenderableType
from rich.text import Text

from pipelines._commands.tables import cell, new_table, short, size

_MOST_REASONS = 6


@dataclass(frozen=True)
class SourcePlan:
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


@dataclass(frozen=True)
class MixPlan:
    name: str
    steps: int
    tokens: dict[str, int]
    size: int
    reasons: tuple[str, ...]  # why it will be built; none if it is up to date
    licenses: dict[str, list[str]]  # the sources under each


@dataclass(frozen=True)
class PlanResult:
    mixes: tuple[MixPlan, ...]
    sources: tuple[SourcePlan, ...]
    evals: dict[str, int]  # items in each
    disk: int
    warnings: tuple[str, ...]

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield _table(self.sources)
        if any(each.supply is not None and not each.exact for each in self.sources):
            yield Text("~ Estimated.", "dim")
        yield Text()
        for mix in self.mixes:
            shape = (
                f"{mix.steps:,} steps, {short(sum(mix.tokens.values()))} tokens, {size(mix.size)}"
            )
            yield Text.assemble((mix.name, "bold"), f": {shape}")
            yield cell(f"  {_state(mix.reasons)}")
            yield cell(
                "  Licences: " + "; ".join(f"{k} ({', '.join(v)})" for k, v in mix.licenses.items())
            )
        evals = ", ".join(f"{name} ({items:,})" for name, items in self.evals.items())
        yield cell(f"Eval items: {evals or 'none'}")
        download = sum(each.download for each in self.sources)
        yield Text(
            f"To download: {size(download)}. New on disk, with cache and shards: {size(self.disk)}."
        )
        for warning in self.warnings:
            yield Text.assemble(("warning: ", "yellow"), cell(warning))


def _state(reasons: tuple[str, ...]) -> str:
    more = f", and {len(reasons) - _MOST_REASONS:,} more" if len(reasons) > _MOST_REASONS else ""
    return f"Will run: {', '.join(reasons[:_MOST_REASONS])}{more}." if reasons else "Up to date."


def _table(sources: tuple[SourcePlan, ...]) -> RenderableType:
    table = new_table(
        "source", "needs", "supply", "epochs/cap", "download", "cache", "to do", texts=(0, 6)
    )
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
            size(each.download),
            size(each.cache_size),
            _work(each),
        )
    return table


def _work(source: SourcePlan) -> str:
    left = {"scan": 1 - source.scanned, "tokenize": 1 - source.tokenized}
    steps = [
        verb if share == 1 else f"{verb} {max(share, 0.01):.0%}"
        for verb, share in left.items()
        if share
    ]
    return ", ".join(steps) or "cached"
