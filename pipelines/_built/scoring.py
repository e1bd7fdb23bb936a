"""Join a harness's samples to the eval items by their text, and score each task on the subsets.

Positions would not do: the harness numbers each MMLU subject from 0, and may filter a split. A
sample is an item if it holds the item's question and every choice, each as a whole value of its row
or as the eval set's template renders that row. So the two files need not name their columns alike.
"""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from decontam import Item
from decontam._report.figures import CONFIDENCE, Subsets
from decontam._report.schema import LeftOut, Score, Scores
from decontam._report.scores import Standing, score_of
from decontam._report.text import counted
from pipelines._built.harness import HarnessRun, Results, read_samples
from pipelines._errors import CleanmixError
from pipelines._read.formats.values import ParsedRows, as_text
from pipelines._read.render import fill
from pipelines._recipe.model import EvalSet
from pipelines._recipe.templates import Field, Template, parse_template

_Metric = tuple[str, str]  # and its filter


@dataclass(frozen=True)
class _Known:
    choices: frozenset[str]
    answer: str | None
    standing: Standing


@dataclass(frozen=True)
class EvalLookup:
    """An eval set's items by their questions."""

    templates: tuple[Template, ...]
    markers: tuple[str, ...]
    by_question: dict[str, list[_Known]]

    @classmethod
    def of(cls, spec: EvalSet, items: Sequence[Item], subsets: Subsets) -> "EvalLookup":
        by_question = defaultdict(list)
        for number, item in enumerate(items):
            question, choices = _key(item.question), frozenset(map(_key, item.choices)) - {""}
            answer = _key(item.answer) if isinstance(item.answer, str) else None
            if question or choices:
                by_question[question].append(_Known(choices, answer, _standing(subsets, number)))
        given = (spec.question, spec.choices, spec.answer or ())
        templates = [each for own in given for each in ([own] if isinstance(own, str) else own)]
        return cls(tuple(map(parse_template, templates)), spec.remove, dict(by_question))

    def standings(self, docs: list[Any], values: Sequence[Mapping[str, str]]) -> Iterator[Standing]:
        """`values` has each row's texts, each with its key."""
        columns = [_rendered(each, docs) for each in self.templates if each.fields]
        fixed = ["".join(map(str, each.pieces)) for each in self.templates if not each.fields]
        for own, *rendered in zip(values, *columns, strict=True):
            yield self._standing(own, [*chain(fixed, *rendered)])

    def _standing(self, values: Mapping[str, str], rendered: Sequence[str]) -> Standing:
        keys = {"", *values.values(), *map(_key, rendered)}
        for text in (*values, *rendered) if self.markers else ():
            for marker in self.markers:
                text = text.replace(marker, " ")
            keys.add(_key(text))
        fits = [
            each for key in keys for each in self.by_question.get(key, ()) if each.choices <= keys
        ]
        # Of items with one question, those that agree with the sample in the most.
        return max(
            ((len(each.choices), each.answer in keys, each.standing) for each in fits),
            default=(0, False, Standing.UNMATCHED),
        )[2]


@dataclass
class _Column:
    """One metric's samples."""

    values: list[Any] = field(default_factory=list)
    standings: list[Standing] = field(default_factory=list)
    evals: set[str] = field(default_factory=set)


def score_runs(runs: Sequence[HarnessRun], lookups: Mapping[str, EvalLookup]) -> Scores:
    """Groups come first, and each task and group is checked against the harness's own figure."""
    groups: list[Score | LeftOut] = []
    tasks, strangers = [], []
    for run in runs:
        read = {task: _read(file, task, run.results, lookups) for task, file in run.files.items()}
        strangers += [task for task, own in read.items() if not any(c.evals for c in own.values())]
        for name, members in run.groups.items():
            groups += _scores(name, _pooled(name, [read[t] for t in members], run), run.results)
        tasks += [each for task in read for each in _scores(task, read[task], run.results)]
    if strangers:
        more = f" and {len(strangers) - 5:,} more" if len(strangers) > 5 else ""
        raise CleanmixError(
            f"No sample of {', '.join(strangers[:5])}{more} matches an item of the eval sets that "
            f"were checked ({', '.join(lookups) or 'none'}). Check the data against that benchmark "
            "and split, or choose the other tasks with --task."
        )
    found = sorted(groups, key=lambda each: each.task) + sorted(tasks, key=lambda each: each.task)
    rows = tuple(each for each in found if isinstance(each, Score))
    left_out = tuple(each for each in found if isinstance(each, LeftOut))
    if not rows:
        first = left_out[0]
        raise CleanmixError(
            f"No metric can be rescored. {first.task} {first.metric}: {first.reason} "
            "Name logs with a metric such as acc or exact_match."
        )
    versions = sorted({run.results.lm_eval_version or "" for run in runs} - {""})
    return Scores(", ".join(versions) or None, CONFIDENCE, rows, left_out)


def _read(
    file: Path, task: str, results: Results, lookups: Mapping[str, EvalLookup]
) -> dict[_Metric, _Column]:
    columns: dict[_Metric, _Column] = defaultdict(_Column)
    samples = list(read_samples(file))
    docs = [sample.doc for sample in samples]
    values = [{text: _key(text) for text in _texts(doc)} for doc in docs]
    standings = {name: each.standings(docs, values) for name, each in lookups.items()}
    for sample in samples:
        found = {name: next(each) for name, each in standings.items()}
        for metric, value in sample.values.items():
            column = columns[metric, sample.filter]
            column.values.append(value)
            column.standings.append(max(found.values(), default=Standing.UNMATCHED))
            column.evals.update(name for name in found if found[name] is not Standing.UNMATCHED)
    scored = results.figures.get(task, {}).get("sample_len")
    for count in Counter(sample.filter for sample in samples).values() or [0]:
        if not count or scored not in (None, count):
            said = f", and the harness scored {scored}" if scored else ""
            raise CleanmixError(
                f"{file} has {counted(count, 'sample')}{said}. Copy the file again, or run that "
                "task again."
            )
    return columns


def _pooled(
    group: str, tasks: Sequence[dict[_Metric, _Column]], run: HarnessRun
) -> dict[_Metric, _Column]:
    """Only the metrics that the harness gives for the group."""
    pooled: dict[_Metric, _Column] = defaultdict(_Column)
    for metric, column in (each for task in tasks for each in task.items()):
        if run.results.figure(group, *metric) is not None:
            pooled[metric].values += column.values
            pooled[metric].standings += column.standings
            pooled[metric].evals |= column.evals
    return pooled


def _scores(
    name: str, columns: Mapping[_Metric, _Column], results: Results
) -> Iterator[Score | LeftOut]:
    for metric, column in columns.items():
        score = score_of(name, *metric, column.values, column.standings, (*sorted(column.evals),))
        own = results.figure(name, *metric)
        if score is None or score.all.score is None:
            yield LeftOut(name, *metric, "left out, as its samples do not each have a number.")
        elif isinstance(own, int | float) and not math.isclose(score.all.score, own, rel_tol=1e-6):
            figures = f"its samples give {score.all.score:.6g}, and the harness gives {own:.6g}"
            yield LeftOut(name, *metric, f"left out, as {figures}: it is not a mean over them.")
        else:
            yield score


def _standing(subsets: Subsets, item: int) -> Standing:
    if subsets.touched[item]:
        return Standing.LEFT if subsets.left[item] else Standing.GONE
    return Standing.UNCHECKED if subsets.unchecked[item] else Standing.CLEAN


def _key(text: str) -> str:
    """Layout and letter case do not count. Punctuation does: 2+2 is not 2-2."""
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def _texts(value: Any, in_list: bool = False) -> Iterator[str]:
    """A number counts only in a list, where it may be a choice. Alone it is a label or an id."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each, isinstance(value, list))
    elif (in_list or isinstance(value, str)) and isinstance(text := as_text(value, Field("")), str):
        yield text


def _rendered(template: Template, docs: list[Any]) -> Iterator[list[str]]:
    """For each row, each turn of the template and all as one. Nothing if it has other columns."""
    fits = np.array([all(each.column in doc for each in template.fields) for doc in docs], np.bool_)
    filling = fill(template, ParsedRows(docs), fits, {})
    texts = iter(filling.apart(fits).to_pylist())
    for count in (filling.turns * fits).tolist():
        turns = list(islice(texts, count))
        yield [*turns, "".join(turns)]
