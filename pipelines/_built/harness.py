"""Read what lm-evaluation-harness writes with `--log_samples`, a line at a time.

A run leaves `samples_TASK_TIME.jsonl` for each task, and `results_TIME.json` beside them.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from pipelines._errors import CleanmixError, did_you_mean

_TIME = r"\d{4}-\d\d-\d\dT[\d.-]+"
_SAMPLES = re.compile(rf"samples_(?P<task>.+)_(?P<time>{_TIME})\.jsonl")
_RESULTS = re.compile(rf".+_(?P<time>{_TIME})\.json")
_ONE_RUN = "Name one run's folder, or its results file."


@dataclass(frozen=True)
class LoggedSample:
    """A task's row under one filter, with its value for each metric."""

    doc: dict[str, Any]
    filter: str
    values: dict[str, Any]


class Results(msgspec.Struct, frozen=True):
    """The harness's own figures. They are empty if it left no results file."""

    figures: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict, name="results")
    group_subtasks: dict[str, list[str]] = msgspec.field(default_factory=dict)
    model_name: str | None = None
    lm_eval_version: str | None = None

    def tasks_of(self, name: str) -> list[str]:
        """A group's tasks, through any groups inside it."""
        members = [each for each in self.group_subtasks.get(name, ()) if each != name]
        return [task for each in members for task in self.tasks_of(each)] or [name]

    def figure(self, name: str, metric: str, filter: str) -> Any:
        return self.figures.get(name, {}).get(f"{metric},{filter}")


@dataclass(frozen=True)
class HarnessRun:
    results: Results
    files: dict[str, Path] = field(default_factory=dict)  # of samples, by task

    @property
    def groups(self) -> dict[str, list[str]]:
        """Those whose tasks are all among the files."""
        found = {name: self.results.tasks_of(name) for name in self.results.group_subtasks}
        return {n: own for n, own in found.items() if n not in own and self.files.keys() >= {*own}}


def find_runs(path: Path, wanted: Sequence[str]) -> list[HarnessRun]:
    """The runs at or under `path`, cut down to the tasks and groups that match a `wanted` glob."""
    by_time: dict[tuple[Path, str], dict[str, Path]] = {}
    for file, task, time in _sample_files(path):
        by_time.setdefault((file.parent, time), {})[task] = file
    if not by_time:
        raise CleanmixError(
            f"{path} holds no samples_TASK_TIME.jsonl. Run lm-eval with --log_samples and "
            "--output_path, and name that path."
        )
    runs = [HarnessRun(_read_results(*place), files) for place, files in by_time.items()]
    runs = _only(runs, wanted) if wanted else runs
    if len(models := {run.results.model_name for run in runs} - {None}) > 1:
        names = ", ".join(sorted(map(str, models)))
        raise CleanmixError(f"{path} holds the logs of several models: {names}. {_ONE_RUN}")
    seen: dict[str, Path] = {}
    for task, file in (each for run in runs for each in run.files.items()):
        if seen.setdefault(task, file) != file:
            raise CleanmixError(f"{task} was run twice: {seen[task]} and {file}. {_ONE_RUN}")
    return runs


def read_samples(file: Path) -> Iterator[LoggedSample]:
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.removeprefix(BOM_UTF8).strip():
                continue
            try:
                row = json.loads(line)  # not msgspec: the harness writes NaN and Infinity
                values = {metric: row[metric] for metric in row["metrics"]}
                sample = LoggedSample({**row["doc"]}, str(row["filter"]), values)
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                raise CleanmixError(
                    f"{file}, line {number:,}, is not a sample as lm-eval 0.4.13 logs it: {fault}. "
                    "Copy the file again, or run that task again."
                ) from None
            yield sample


def _sample_files(path: Path) -> Iterator[tuple[Path, str, str]]:
    if not path.exists():
        raise CleanmixError(
            f"{path} does not exist. Name the --output_path that lm-eval was given."
        )
    files = sorted(path.rglob("samples_*.jsonl")) if path.is_dir() else [path]
    if path.is_file() and (results := _RESULTS.fullmatch(path.name)):
        files = sorted(path.parent.glob(f"samples_*_{results['time']}.jsonl"))
    for file in files:
        if named := _SAMPLES.fullmatch(file.name):
            yield file, named["task"], named["time"]


def _read_results(folder: Path, time: str) -> Results:
    file = min(folder.glob(f"[!.]*_{time}.json"), default=None)
    try:
        return msgspec.convert(json.loads(file.read_bytes()), Results) if file else Results()
    except (ValueError, msgspec.ValidationError) as error:
        raise CleanmixError(
            f"{file} is damaged: {error}. Copy it again, or remove it: the samples are enough."
        ) from None


def _only(runs: list[HarnessRun], wanted: Sequence[str]) -> list[HarnessRun]:
    tasks: dict[str, list[str]] = {}
    for run in runs:
        tasks |= run.groups | {task: [task] for task in run.files}
    chosen = set()
    for pattern in wanted:
        if not (found := [name for name in tasks if fnmatchcase(name, pattern)]):
            raise CleanmixError(
                f"--task: the logs have no {pattern!r}. {did_you_mean(pattern, tasks)}"
            )
        chosen |= {task for name in found for task in tasks[name]}
    cut = (
        HarnessRun(run.results, {t: f for t, f in run.files.items() if t in chosen}) for run in runs
    )
    return [run for run in cut if run.files]
