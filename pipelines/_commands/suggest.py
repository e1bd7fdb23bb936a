"""`datatrove suggest`: from the results of a sweep's runs to a `shares` line. Needs no recipe."""

import math
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import one_line
from pipelines._built.svg import chart_path
from pipelines._commands.terminal import cell, new_table, percent, to_paste, toml_table
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._folders import mix_folder
from pipelines._mix.sizing.shares import percentages
from pipelines._sweeps.choice import FOLDS, CheckedFit, best_blend, checked_fit
from pipelines._sweeps.plots import evidence_chart
from pipelines._sweeps.regression import Floats
from pipelines._sweeps.results import RunResults, SweepResults, read_sweep
from pipelines._sweeps.table import read_table, table_of
from shards._disk import write_whole
from shards._manifest import MANIFEST_FILE, SWEEP_FILE

_FEWEST_RUNS = 8
_LEAST_SPEARMAN, _LEAST_R_SQUARED = 0.6, 0.3
_MOST_RESULTS_SHOWN = 20


@dataclass(frozen=True)
class Outlook:
    """One result, or the aim, as the fit predicts it."""

    now: float  # at the shares of `like`, or at the mean of a table's
    suggested: float


@dataclass(frozen=True)
class SuggestResult:
    """What `suggest` returns. `shares` and `also` are percentages, and other shares fractions."""

    like: str  # the mix that the shares are for; empty for a table
    runs: int
    left_out: str  # the runs that were not used, and why; empty if all were
    weights: dict[str, float]  # of each result in the aim
    spearman: float
    r_squared: float
    shares: dict[str, Decimal]
    shares_line: str
    now: dict[str, float]
    tried: dict[str, tuple[float, float]]  # each source's smallest and largest share
    aim: Outlook
    results: dict[str, Outlook]
    best_run: str
    best_measured: float
    also: dict[str, Decimal] | None  # shares outside what was tried, that the fit likes better
    also_line: str | None

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield cell(f"Fitted to {self.runs:,} runs. {self.left_out}".strip())
        yield Text(f"On runs that it had not seen: {_scores(self.spearman, self.r_squared)}.\n")
        start = "now" if self.like else "mean"
        sources = new_table("source", start, "suggested", "tried")
        for name, share in self.shares.items():
            tried = " to ".join(map(percent, self.tried[name]))
            sources.add_row(cell(name), percent(self.now[name]), percent(float(share) / 100), tried)
        yield sources
        yield Text()
        results = new_table("predicted", "weight", start, "suggested", "change")
        shown = self.results if len(self.results) <= _MOST_RESULTS_SHOWN else {}
        rows = [(cell(name), self.weights[name], each) for name, each in shown.items()]
        for title, weight, each in (*rows, (Text("the aim", "bold"), 1, self.aim)):
            figures = (
                f"{each.now:.4f}",
                f"{each.suggested:.4f}",
                f"{each.suggested - each.now:+.4f}",
            )
            results.add_row(title, percent(weight), *figures)
        yield results
        yield cell(f"The best run, {self.best_run}, measured {self.best_measured:.4f}.")
        if self.also_line:
            yield Text(
                "\nThe fit likes these better, outside what was tried. To try them, add them to "
                "the sweep's `also`, and leave the mix as it is: new shares there make new runs."
            )
            yield to_paste(self.also_line)
        yield Text(f"\nThe best blend of the runs{self.like and f', for [mixes.{self.like}]'}:")
        yield to_paste(self.shares_line)


@dataclass(frozen=True)
class RunsTable:
    """What `suggest` returns with `table`."""

    csv: str

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        yield to_paste(self.csv.removesuffix("\n"))


def suggest(
    sweep: str | Path,
    *,
    weights: Mapping[str, float] | None = None,
    chart: str | Path | None = None,
    table: bool = False,
    out: str | Path = "out",
) -> SuggestResult | RunsTable:
    """Suggest shares from the runs of `sweep`: a name under `out`, its folder, or a CSV file.

    The aim is the mean of the results, or the weighted mean of those in `weights`. `chart` names
    an SVG file for the evidence. With `table`, nothing is fitted, and the runs are given as CSV.
    """
    path = chart_path(chart)
    is_table = Path(sweep).suffix.lower() == ".csv" or Path(sweep).is_file()
    found = read_table(Path(sweep)) if is_table else read_sweep(_sweep_folder(sweep, out))
    if table:
        return RunsTable(table_of(found))
    runs, sources = [run for run in found.runs if run.results], list(found.centre)
    shares = np.array([[run.shares.get(name, 0) for name in sources] for run in runs])
    _require_enough(found, shares)
    aimed = _weights(runs, weights)
    losses, by = _losses(runs, aimed), np.array(list(aimed.values()))
    if not np.ptp(measured := losses @ by):
        raise CleanmixError(f"Every run has the same aim, {measured[0]:g}, so none is better.")
    fit = checked_fit(shares, losses, by)

    def aim(rows: Floats) -> Floats:
        return np.asarray(fit.model.predict(rows) @ by)

    centre = np.array([found.centre[name] for name in sources])
    largest = np.array([found.largest[name] for name in sources])
    is_trusted = fit.spearman >= _LEAST_SPEARMAN and fit.r_squared >= _LEAST_R_SQUARED
    best = best_blend(aim, shares, centre, largest) if is_trusted else None
    if path:
        write_whole(
            path, evidence_chart(sources, shares, measured, fit.predicted, aim, best).encode()
        )
    if not is_trusted:
        raise CleanmixError(_shortfall(found, fit, shares, measured))
    if best is None:
        raise CleanmixError("No blend of the runs is within max_epochs. Raise those, or the runs.")

    beyond = best_blend(aim, np.eye(len(sources))[shares.any(axis=0)], centre, largest)
    now, suggested = fit.model.predict([centre, best])
    # A gain that is small beside the fit's own error is not worth a run.
    error = np.abs(fit.predicted - measured).mean()
    is_better = beyond is not None and aim(beyond[None])[0] < suggested @ by - error / 4
    chosen = _percentages(found, best)
    also = _percentages(found, beyond) if beyond is not None and is_better else None
    return SuggestResult(
        like=found.like,
        runs=len(runs),
        left_out=_left_out(found),
        weights=aimed,
        spearman=fit.spearman,
        r_squared=float(fit.r_squared),
        shares=chosen,
        shares_line=f"shares = {toml_table(chosen)}",
        now=found.centre,
        tried={n: (min(own), max(own)) for n, own in zip(sources, shares.T.tolist(), strict=True)},
        aim=Outlook(float(now @ by), float(suggested @ by)),
        results=dict(zip(aimed, map(Outlook, now.tolist(), suggested.tolist()), strict=True)),
        best_run=runs[measured.argmin()].name,
        best_measured=float(measured.min()),
        also=also,
        also_line=f"also = [{toml_table(also)}]" if also else None,
    )


def _sweep_folder(sweep: str | Path, out: str | Path) -> Path:
    folders = Path(out, sweep), Path(sweep)
    built = next((each for each in folders if (each / MANIFEST_FILE).exists()), None)
    if not built or any((each / SWEEP_FILE).exists() for each in folders):
        return mix_folder(sweep, out, SWEEP_FILE, "sweep")
    if ((parent := Path(os.path.normpath(built / ".."))) / SWEEP_FILE).exists():
        raise CleanmixError(
            f"{built} is one run of a sweep, and `suggest` compares them all. Give the sweep:\n"
            f"datatrove suggest {shlex.quote(str(parent))}"
        )
    raise CleanmixError(
        f"{built} is a mix, and `suggest` needs the results of many runs. Give a CSV file of "
        f'them, or the name of a sweep that has like = "{built.resolve().name}", once it is run '
        "and trained on."
    )


def _left_out(sweep: SweepResults) -> str:
    counts = {
        "runs without results": sum(not run.results for run in sweep.runs),
        "results of other builds": sweep.others,
    }
    said = ", and ".join(f"{what} ({count:,})" for what, count in counts.items() if count)
    return said and f"Left out: {said}."


def _require_enough(sweep: SweepResults, shares: Floats) -> None:
    if (count := len(np.unique(shares, axis=0))) < _FEWEST_RUNS:
        remedy = "Train more, and store each one's results with `feed.record`." * bool(sweep.like)
        if sweep.others:
            remedy += " To use the other builds' results, undo the recipe's edit and run the sweep."
        said = f"Too few runs: {count} with different shares have results, and {_FEWEST_RUNS} must."
        raise CleanmixError(" ".join(filter(None, (said, _left_out(sweep), remedy))))


def _weights(runs: Sequence[RunResults], asked: Mapping[str, float] | None) -> dict[str, float]:
    """Those above 0, as fractions of their sum."""
    known = dict.fromkeys((name for run in runs for name in run.results), 1.0)
    for name, weight in (asked or {}).items():
        if name not in known:
            raise CleanmixError(f"No run has a result {name!r}. {did_you_mean(name, known)}")
        if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise CleanmixError(f"The weight of {name!r} is {weight!r}. Give a number, 0 or more.")
    if not (total := sum((asked or known).values())):
        raise CleanmixError("Every weight is 0. Give a weight to each result that counts.")
    return {name: weight / total for name, weight in (asked or known).items() if weight}


def _losses(runs: Sequence[RunResults], names: Mapping[str, float]) -> Floats:
    for run, name in ((run, name) for run in runs for name in names):
        if not math.isfinite(run.results.get(name, math.nan)):
            fault = f"is {run.results[name]} in" if name in run.results else "is missing from"
            raise CleanmixError(
                f"The result {name!r} {fault} {one_line(run.name)}. Supply it, or name the "
                "results that count with --weights."
            )
    return np.array([[run.results[name] for name in names] for run in runs])


def _scores(spearman: float, r_squared: float) -> str:
    return f"a Spearman of {spearman:.2f} and an R² of {r_squared:.2f}"


def _shortfall(sweep: SweepResults, fit: CheckedFit, shares: Floats, measured: Floats) -> str:
    error, varied = np.sqrt(((fit.predicted - measured) ** 2).mean()), np.ptp(shares, axis=0) > 0
    worst = one_line([run.name for run in sweep.runs if run.results][measured.argmax()])
    return (
        f"These {len(shares):,} runs over {varied.sum()} sources support no suggestion. On runs "
        f"that it had not seen, in {FOLDS} folds, the fit has "
        f"{_scores(fit.spearman, fit.r_squared)}, and it needs "
        f"{_scores(_LEAST_SPEARMAN, _LEAST_R_SQUARED)}. The runs' aims differ by "
        f"{measured.std():.2g}, and it misses them by {error:.2g}. The worst run is {worst}, at "
        f"{measured.max():.4g}. Check that none diverged, and that each result is with its own "
        "run. Then add runs, or make them longer, or aim at a less noisy result with --weights. "
        f"{_left_out(sweep)}"
    ).strip()


def _percentages(sweep: SweepResults, shares: Floats) -> dict[str, Decimal]:
    """A source that a cap holds back stays within it."""
    exact = dict(zip(sweep.centre, map(Fraction, shares.round(6)), strict=True))
    bounds = {name: Fraction(sweep.largest[name]) for name in exact}
    exact = {name: min(share, bounds[name]) * (share >= 5e-5) for name, share in exact.items()}
    return percentages(exact, bounds) or percentages(exact, dict.fromkeys(exact, Fraction(1)))
