"""`decontam rescore`: a harness's scores on all, clean, touched and left items. Writes nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, RenderableType

from decontam._report.figures import item_subsets
from decontam._report.hits import open_hits
from decontam._report.schema import Scores
from decontam._report.terminal import render_scores
from pipelines._built.harness import find_runs
from pipelines._built.scoring import EvalLookup, score_runs
from pipelines._built.texts import open_origin
from pipelines._findings.stored import open_findings
from pipelines._folders import find_findings


@dataclass(frozen=True)
class RescoreResult(Scores):
    """A row for each task, metric and filter, as under `scores` in `report.json`."""

    def __rich_console__(self, console: Console, *_: object) -> Iterator[RenderableType]:
        yield from render_scores(self, console.width)


def rescore(
    folder: str | Path,
    mix: str | None = None,
    *,
    tasks: str | Sequence[str] = (),
    out: str | Path = "out",
    cache: str | Path | None = None,
    recipe: str | Path | None = None,
    trust_code: bool = False,
) -> RescoreResult:
    """Score lm-evaluation-harness's `--log_samples` output on the subsets of a run or a scan.

    `folder` is its `--output_path`, or one run's results file. `tasks` are names or globs of tasks
    and groups; by default, all. The eval sets are read again, so the recipe must be at hand.
    """
    runs = find_runs(Path(folder), [tasks] if isinstance(tasks, str) else tasks)
    built = find_findings(Path(out), mix)
    findings = open_findings(built)
    subsets = item_subsets(findings, open_hits(findings))
    origin = open_origin(built, findings, cache, trust_code, recipe)
    lookups = {
        name: EvalLookup.of(origin.recipe.evals[name], items, subsets[name])
        for name, items in origin.items().items()
    }
    return RescoreResult(**vars(score_runs(runs, lookups)))
