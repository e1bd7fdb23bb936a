"""Run the `similar` rule over a seeded sample of each source, and tally the scores.

The sample is drawn from the scan's word counts, without reading text. Long documents are drawn in
stretches, so that one book cannot use up the budget. With all of it cached, no model is loaded.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import BANDS, Examined, Reached, Settings, SimilarFindings, SimilarHit
from pipelines._errors import CleanmixError
from pipelines._recipe.model import Similar
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._select.fates import Sieve
from pipelines._select.supply import Intake
from pipelines._select.waves import in_file_order
from pipelines._stages.scan import DROPPED, HITS, Evals
from pipelines._stages.similar import SIMILAR, SIMILAR_VERSION, ItemsTask, SimilarStage
from pipelines._stages.stage import UnitTask, variant_key
from pipelines._storage.files import File
from pipelines._storage.hub import Hub
from pipelines._storage.listing import model_files
from pipelines._units.unit import Unit, scramble, told_apart

STRETCH_WORDS = 2000
PORTION_WORDS = 25_000
_ITEMS_A_TASK = 250

# A stretch is number `number` of the `count` equal ones in a unit's `document`. `drawn` is the
# words of the sample up to its end, and `gone` says that an exact rule dropped the document.
# `offset` is where the document starts in its row, which is not 0 for a later piece.
STRETCH = np.dtype(
    [
        *((name, np.int64) for name in ("document", "number", "count", "row", "words", "drawn")),
        ("offset", np.int64),
        ("gone", np.bool_),
        ("order", np.uint64),
    ]
)


@dataclass(frozen=True)
class Portion:
    """The stretches of one unit that one task examines."""

    unit: Unit
    stretches: NDArray[np.void]

    def stage(self, base: SimilarStage) -> SimilarStage:
        return replace(
            base, stretches=tuple(self.stretches[["document", "number", "count"]].tolist())
        )

    def key(self, base: SimilarStage) -> str:
        return self.stage(base).entry_key(self.unit.key)


@dataclass(frozen=True)
class SimilarAudit:
    spec: Similar
    evals: Evals
    hub: Hub

    @property
    def stage(self) -> SimilarStage:
        model = SIMILAR_VERSION, self.spec.repo, self.spec.revision, self.spec.file
        keys = tuple(key_of(model, self.evals.key(name)) for name in self.evals.specs)
        # Scores far below the threshold are kept too, so that moving it embeds nothing again.
        return SimilarStage(keys, int(1000 * min(BANDS[0], self.spec.threshold)), self.evals.cache)

    def check(self) -> None:
        """Fail before any heavy work if the rule could not run after it."""
        from decontam._for_pipelines import require_runtime

        require_runtime()
        self.model_files()

    def model_files(self) -> list[File]:
        """The model's graph, its tokenizer, and any weights that are stored beside the graph."""
        repo, graph = self.spec.repo, self.spec.file
        files = {file.name: file for file in model_files(repo, self.spec.revision or "", self.hub)}
        for name in (graph, "tokenizer.json"):
            if name not in files:
                graphs = ", ".join(each for each in files if each.endswith(".onnx")) or "none"
                raise CleanmixError(
                    f"decontam.similar: {repo} has no {name}. Set `repo` to a model with a "
                    f"tokenizer.json, and `file` to one of its ONNX files. This one has: {graphs}."
                )
        wanted = (graph, "tokenizer.json", f"{graph}_data", f"{graph}.data")
        return [files[name] for name in wanted if name in files]

    def run(self, workers: Workers, intakes: Mapping[str, Intake]) -> SimilarFindings:
        spec, cache, stage = self.spec, self.evals.cache, self.stage
        samples = {name: _draw(intakes[name], spec.words) for name in sorted(intakes)}
        portions = {each.key(stage): each for sample in samples.values() for each in sample}
        if missing := [each for key, each in portions.items() if not cache.has(SIMILAR, key)]:
            ready = self._with_items(workers)
            for each in missing:
                intakes[each.unit.source].supply.catalog.fetch(each.unit)
            tasks = [UnitTask(p.unit, (p.stage(ready),), cache, keeps_text=True) for p in missing]
            failures = run_tasks(
                workers,
                in_file_order(tasks),
                "Words examined for similar passages",
                lambda task: int(portions[task.entries[0][1]].stretches["words"].sum()),
            )
            if failure := next(filter(None, failures), None):
                raise failure
        threshold, sources = float(spec.threshold), {}
        for name, sample in samples.items():
            found = [(each, cache.load(SIMILAR, each.key(stage))) for each in sample]
            sources[name] = _tally_source(found, list(self.evals.specs), threshold)
        settings = Settings(spec.repo, spec.revision or "", spec.file, threshold, spec.words)
        return SimilarFindings(settings, sources)

    def _with_items(self, workers: Workers) -> SimilarStage:
        """The stage, once the model is on disk and the items' vectors are in the cache."""
        from decontam._for_pipelines import probe_of

        stage, cache, tasks, entries = self.stage, self.evals.cache, [], []
        model: tuple[Path, ...] = tuple(map(self.evals.files.fetch, self.model_files()))[:2]
        for (name, items), family in zip(self.evals.read().items(), stage.eval_keys, strict=True):
            keys = {n: variant_key(family, n) for n in range(0, len(items), _ITEMS_A_TASK)}
            entries.append(tuple(keys.values()))
            for first, key in keys.items():
                if not cache.has(SIMILAR, key):
                    probes = [probe_of(item) for item in items[first : first + _ITEMS_A_TASK]]
                    label = f"{name}: embedding items from {first:,}"
                    tasks.append(ItemsTask(label, key, cache, model, probes))
        run_tasks(workers, tasks, "Embedding items", lambda task: len(task.probes))
        return replace(stage, model=model, item_entries=tuple(entries))


def _draw(intake: Intake, budget: int) -> list[Portion]:
    """At most `budget` words, spread evenly over the fewest units that make a fair sample."""
    supply = intake.supply
    units = intake.first(budget, attrgetter("words")).units
    if not units:
        return []
    size = min(STRETCH_WORDS, budget)
    each = [_stretches(supply.sieve, unit, supply.catalog.seed, size) for unit in units]
    stretches = np.concatenate(each)
    order = np.argsort(stretches["order"], kind="stable")
    stretches["drawn"][order] = np.cumsum(stretches["words"][order])
    order = order[stretches["drawn"][order] <= budget]
    owners = np.repeat(np.arange(len(units)), [len(some) for some in each])[order]
    return [
        Portion(unit, some)
        for number, unit in enumerate(units)
        for some in _portions(stretches[order[owners == number]])
    ]


def _stretches(sieve: Sieve, unit: Unit, seed: int, size: int) -> NDArray[np.void]:
    columns = sieve.columns(unit)
    scanned, fates = columns[HITS], sieve.fates(columns)
    counts = np.maximum(1, -(-scanned["words"] // size)) * fates.unfiltered
    document = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(document)) - (np.cumsum(counts) - counts)[document]
    words, count, rows = scanned["words"][document], counts[document], scanned["rows"][document]
    salt = salt_of("similar", seed, unit.part, unit.file_number)
    made = np.zeros(len(document), STRETCH)
    made["document"], made["number"], made["count"], made["row"] = document, number, count, rows
    made["words"] = words * (number + 1) // count - words * number // count
    made["gone"] = fates.of(DROPPED)[document]
    if "pieces" in scanned:
        rows = told_apart(rows, scanned["pieces"][document])
        made["offset"] = scanned["starts"][document]
    made["order"] = scramble(scramble(rows, salt) + number.astype(np.uint64), salt)
    return made


def _portions(stretches: NDArray[np.void]) -> Iterator[NDArray[np.void]]:
    """Cut in the order drawn, so that a larger budget finds the earlier portions in the cache."""
    numbers = np.cumsum(stretches["words"]) // PORTION_WORDS
    return filter(len, np.split(stretches, np.flatnonzero(np.diff(numbers)) + 1))


def _tally_source(
    found: Sequence[tuple[Portion, Entry]], evals: Sequence[str], threshold: float
) -> Examined:
    drawn = _joined([each.stretches["drawn"][entry.arrays["text"]] for each, entry in found])
    sets, items, scores = (
        _joined([entry.arrays[name] for _, entry in found]) for name in ("eval", "item", "score")
    )

    def reached(number: int, level: float) -> tuple[int, ...]:
        chosen = (sets == number) & (scores / 1000 >= level)
        order = np.argsort(drawn[chosen], kind="stable")
        _, firsts = np.unique(items[chosen][order], return_index=True)
        return tuple(drawn[chosen][order][np.sort(firsts)].tolist())

    documents = {
        (each.unit.part, each.unit.file_number, *place)
        for each, _ in found
        for place in each.stretches[["row", "offset"]].tolist()
    }
    return Examined(
        documents=len(documents),
        words=sum(int(each.stretches["words"].sum()) for each, _ in found),
        passages=sum(entry.header["passages"] for _, entry in found),
        reached={
            name: Reached(reached(number, threshold), tuple(reached(number, b) for b in BANDS))
            for number, name in enumerate(evals)
        },
        hits=_closest(found, evals, threshold),
    )


def _closest(
    found: Sequence[tuple[Portion, Entry]], evals: Sequence[str], threshold: float
) -> tuple[SimilarHit, ...]:
    """One hit for each document and item: its best passage, the earliest on a tie."""
    hits: list[tuple[SimilarHit, int]] = []
    for portion, entry in found:
        pairs, unit = entry.arrays, portion.unit
        close = pairs["score"] / 1000 >= threshold
        found_in = portion.stretches[pairs["text"][close]]
        places = unit.homes.places(found_in["row"])
        stretches = zip(places, found_in[["gone", "offset"]].tolist(), strict=True)
        columns = (
            pairs[name][close].tolist() for name in ("eval", "item", "start", "end", "score")
        )
        for ((file, row), (gone, offset)), number, item, start, end, score in zip(
            stretches, *columns, strict=True
        ):
            what = unit.part, file, row, evals[number], item
            hit = SimilarHit(*what, start + offset, end + offset, score / 1000, gone)
            hits.append((hit, offset))
    hits.sort(key=lambda each: (-each[0].score, *_identity(each[0]), each[0].start, each[0].end))
    best: dict[object, SimilarHit] = {}
    for hit, offset in hits:
        best.setdefault((_identity(hit), offset), hit)
    return tuple(best.values())


def _identity(hit: SimilarHit) -> tuple[int, str, int, str, int]:
    return hit.part, hit.file, hit.row, hit.eval, hit.item


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int32), *arrays])
