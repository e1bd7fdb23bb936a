"""The scan as a step for any datatrove pipeline.

The eval sets are read and indexed once, where the pipeline is put together. Each task gets a copy
of the index, about 30 MB for a million n-grams, and so needs neither their files nor the Hub.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from datatrove.data import Document
from datatrove.pipeline.filters.base_filter import BaseFilter
from datatrove.pipeline.writers.disk_base import DiskWriter

from decontam import DecontamError, Index, Item, Rules, Scan
from decontam._words.native import compile_kernels
from pipelines._errors import CleanmixError, did_you_mean, warn
from pipelines._lock.lock import pin_unlocked
from pipelines._recipe import model
from pipelines._recipe.adhoc import default_question, short_names
from pipelines._recipe.file_types import find_format
from pipelines._recipe.load import parse_evals
from pipelines._recipe.presets import PRESETS
from pipelines._stages.phrases import phrase_warnings
from pipelines._stages.unchecked import check_unchecked
from pipelines._workspace import Workspace, open_hub

# A preset, a file, the keys of a recipe's [evals.NAME] table, or the items themselves.
EvalSet = str | Path | Mapping[str, Any] | Sequence[Item]

_DEFAULT_RULES = Rules()
_KEPT_FIELDS = ["document", "eval", "item", "rule", "start", "end", "coverage", "dropped"]


class DecontamFilter(BaseFilter):  # type: ignore[misc]
    """Drops the documents that hit an eval item under a `drop` rule.

    `evals` is a list of presets and files, or a mapping from a name to a preset, a file, the keys
    of a recipe's `[evals.NAME]` table, or a list of `Item`. `cache` keeps downloads between runs.
    Under the default `drop`, a set of which most items are too short for it needs
    `allow_unchecked`.

    A dropped document gets its hits in `metadata["overlap"]`; a kept one is not changed. The stat
    `overlap/EVAL/RULE` counts the documents with such a hit, under `audit` rules too.
    """

    name = "🧪 Decontam"

    def __init__(
        self,
        evals: str | Path | Sequence[str | Path] | Mapping[str, EvalSet],
        rules: Rules = _DEFAULT_RULES,
        *,
        exclusion_writer: DiskWriter | None = None,
        batch_size: int = 500,
        cache: str | Path | None = None,
        allow_unchecked: bool = False,
    ) -> None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise CleanmixError(f"batch_size is {batch_size!r:.80}. Give a number from 1.")
        super().__init__(exclusion_writer, batch_size)
        if isinstance(rules, Rules) and "similar" in rules.names:
            raise CleanmixError("DecontamFilter lacks the rule 'similar'. Use `decontam scan`.")
        items, specs = _read(_by_name(evals), cache)
        spared = [name for name, spec in specs.items() if spec.audit_only]
        self.index = Index(items, rules, audit_only=spared)
        # By identity, because a stated `drop` is the user's choice even if it equals the default.
        if rules.drop is _DEFAULT_RULES.drop and not allow_unchecked:
            for name, unchecked in self.index.unchecked.items():
                flag = "allow_unchecked=True"
                check_unchecked(name, specs.get(name), len(items[name]), len(unchecked), flag)
        for warning in phrase_warnings({name: items[name] for name in specs}, specs, rules):
            warn(warning)
        compile_kernels()

    def filter(self, doc: Document) -> bool | tuple[bool, str]:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Document]) -> list[bool | tuple[bool, str]]:
        scan = self._scan(batch)
        hits = defaultdict(list)
        for hit in scan.hits.select(_KEPT_FIELDS).to_pylist():
            hits[hit.pop("document")].append(hit)
        for number, found in hits.items():
            for stat in dict.fromkeys(f"overlap/{hit['eval']}/{hit['rule']}" for hit in found):
                self.stat_update(stat)
            if scan.dropped[number]:
                batch[number].metadata["overlap"] = found
        return [(False, "contaminated") if dropped else True for dropped in scan.dropped]

    def _scan(self, batch: list[Document]) -> Scan:
        try:
            return self.index.scan([doc.text for doc in batch])
        except DecontamError as error:
            if len(batch) == 1:
                named = str(error).replace("Document 0", f"Document {batch[0].id!r}")
                raise DecontamError(named) from None
            for doc in batch:  # A place in the batch would mean nothing to the user.
                self._scan([doc])
            raise


def _by_name(
    evals: str | Path | Sequence[str | Path] | Mapping[str, EvalSet],
) -> dict[str, EvalSet]:
    if isinstance(evals, Mapping):
        return dict(evals)
    listed = [evals] if isinstance(evals, str | Path) else list(evals)
    if not all(isinstance(each, str | Path) for each in listed):
        raise CleanmixError('Items need the name of their eval set, as in {"quiz": items}.')
    return dict(zip(short_names([*map(str, listed)]), listed, strict=True))


def read_eval_sets(evals: Mapping[str, EvalSet]) -> dict[str, Sequence[Item]]:
    return _read(evals, None)[0]


def _read(
    evals: Mapping[str, EvalSet], cache: str | Path | None
) -> tuple[dict[str, Sequence[Item]], dict[str, model.EvalSet]]:
    """The items of every set, and the tables of those that are read from files."""
    items: dict[str, Sequence[Item]] = {}
    tables, presets = {}, dict(PRESETS)
    for name, given in evals.items():
        if isinstance(given, Mapping):
            tables[name] = {k: str(v) if isinstance(v, Path) else v for k, v in given.items()}
        elif isinstance(given, str | Path):
            tables[name], presets[name] = _table(given), {}
        else:
            items[name] = list(given) if isinstance(given, Iterable) else given
    if not tables:
        return items, {}
    recipe = parse_evals(tables, Path("DecontamFilter"), presets)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(cache or scratch)
        read = Workspace(pin_unlocked(recipe, open_hub(folder)), folder).evals.read()
    return {**items, **read}, recipe.evals


def _table(given: str | Path) -> dict[str, Any]:
    if isinstance(given, str) and given in PRESETS:
        return PRESETS[given]
    if not find_format(str(given)) and not Path(given).suffix:
        raise CleanmixError(
            f"{given} is no eval file and no preset. {did_you_mean(str(given), PRESETS)}"
        )
    return {"files": str(given), "question": default_question(str(given))}
