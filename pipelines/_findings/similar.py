"""Run the `similar` rule over a seeded sample of each source, and tally the scores.

The sample is drawn from the scan's word counts, without reading text. Long documents are drawn in
excerpts, so that one book cannot use up the budget. With all of it cached, no model is loaded.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from decontam._items import probe_of
from decontam._report.findings import (
    BANDS,
    Examined,
    Reached,
    Settings,
    SimilarFindings,
    SimilarHit,
)
from decontam._similar import require_runtime
from pipelines._errors import CleanmixError
from pipelines._read.unit import Unit, document_numbers, scramble
from pipelines._recipe.model import Similar
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Workers, run_tasks
from pipelines._stages.basics import BASICS, pieces_of
from pipelines._stages.scan import DROPPED, HITS, Evals
from pipelines._stages.similar import SIMILAR, SIMILAR_VERSION, ItemsTask, SimilarStage
from pipelines._stages.stage import Table, variant_key
from pipelines._stages.tables import UnitTask, make_tables
from pipelines._storage.files import File
from pipelines._storage.hub import Hub
from pipelines._storage.listing import model_files
from pipelines._streams.fates import Fates
from pipelines._streams.read import Streams
from pipelines._streams.stream import Stream, account_of
from pipelines._workspace import Workspace

EXCERPT_WORDS = 2000
PORTION_WORDS = 25_000
_ITEMS_A_TASK = 250

# A unit's `document` is cut into `count` equal excerpts, of which this is `number`. `drawn` is the
# words of the sample up to its end, and `gone` says that an exact rule dropped the document.
# `offset` is where the document starts in its row, which is not 0 for a later piece.
EXCERPT = np.dtype(
    [
        *((name, np.int64) for name in ("document", "number", "count", "row", "words", "drawn")),
        ("offset", np.int64),
        ("gone", np.bool_),
        ("order", np.uint64),
    ]
)


@dataclass(frozen=True)
class Portion:
    """The excerpts of one unit that one task examines."""

    unit: Unit
    excerpts: NDArray[np.void]

    @property
    def words(self) -> int:
        return int(self.excerpts["words"].sum())

    def stage(self, base: SimilarStage) -> SimilarStage:
        return replace(
            base, excerpts=tuple(self.excerpts[["document", "number", "count"]].tolist())
        )

    def key(self, base: SimilarStage) -> str:
        return self.stage(base).entry_key(self.unit)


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

    def run(self, workers: Workers, streams: Streams) -> SimilarFindings:
        spec, cache, stage = self.spec, self.evals.cache, self.stage
        read = {name: each.stream for name, each in streams.validation.items()} | streams.sources
        samples = {name: _draw(read[name], spec.words) for name in sorted(read)}
        portions = {each.key(stage): each for sample in samples.values() for each in sample}
        if missing := {key: each for key, each in portions.items() if not cache.has(SIMILAR, key)}:
            self._examine(workers, missing)
        threshold, sources = float(spec.threshold), {}
        for name, sample in samples.items():
            found = [(each, cache.load(SIMILAR, each.key(stage))) for each in sample]
            sources[name] = _tally_source(found, list(self.evals.specs), threshold)
        settings = Settings(spec.repo, spec.revision or "", spec.file, threshold, spec.words)
        return SimilarFindings(settings, sources)

    def _examine(self, workers: Workers, portions: Mapping[str, Portion]) -> None:
        """`portions` are by their keys. A unit that has several is read only once."""
        stage, cache, own = self._with_items(workers), self.evals.cache, portions.values()
        counts, words = Counter(each.unit for each in own), sum(each.words for each in own)
        tasks = [UnitTask(p.unit, (p.stage(stage),), cache, counts[p.unit] > 1) for p in own]
        with cache.keeping(), progress("Words examined for similar passages", words) as bar:

            def ended(task: UnitTask) -> None:
                bar.advance(portions[task.entries[0][1]].words)

            make_tables(workers, self.evals.files, tasks, ended)

    def _with_items(self, workers: Workers) -> SimilarStage:
        """The stage, once the model is on disk and the items' vectors are in the cache."""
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


def similar_audit(workspace: Workspace) -> SimilarAudit | None:
    """None if the rule is off or has nothing to look for."""
    recipe = workspace.recipe
    is_on = "similar" in recipe.decontam.audit and recipe.evals
    return SimilarAudit(recipe.decontam.similar, workspace.evals, workspace.hub) if is_on else None


def _draw(stream: Stream, budget: int) -> list[Portion]:
    """At most `budget` words, spread evenly over the fewest windows that have so many."""
    words = np.cumsum([each.tally.words for each in stream.selections])
    start = replace(stream, selections=stream.selections[: words.searchsorted(budget) + 1])
    if not (units := start.units):
        return []
    size, seed = min(EXCERPT_WORDS, budget), stream.tables.catalog.seed
    each = [_excerpts(table, fates, seed, size) for table, fates in account_of(start)]
    excerpts = np.concatenate(each)
    order = np.argsort(excerpts["order"], kind="stable")
    excerpts["drawn"][order] = np.cumsum(excerpts["words"][order])
    order = order[excerpts["drawn"][order] <= budget]
    owners = np.repeat(np.arange(len(units)), [len(some) for some in each])[order]
    return [
        Portion(unit, some)
        for number, unit in enumerate(units)
        for some in _portions(excerpts[order[owners == number]])
    ]


def _excerpts(table: Table, fates: Fates, seed: int, size: int) -> NDArray[np.void]:
    unit, scanned, basics = table.unit, table[HITS], table[BASICS]
    counts = np.maximum(1, -(-scanned["words"] // size)) * fates.unfiltered
    document = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(document)) - (np.cumsum(counts) - counts)[document]
    words, count, rows = scanned["words"][document], counts[document], basics["rows"][document]
    salt = salt_of("similar", seed, unit.part, unit.file_number)
    made = np.zeros(len(document), EXCERPT)
    made["document"], made["number"], made["count"], made["row"] = document, number, count, rows
    made["words"] = words * (number + 1) // count - words * number // count
    made["gone"] = fates.of(DROPPED)[document]
    made["offset"] = basics["starts"][document] if "starts" in basics else 0
    rows = document_numbers(rows, pieces_of(basics)[document])
    made["order"] = scramble(scramble(rows, salt) + number.astype(np.uint64), salt)
    return made


def _portions(excerpts: NDArray[np.void]) -> Iterator[NDArray[np.void]]:
    """Cut in the order drawn, so that a larger budget finds the earlier portions in the cache."""
    numbers = np.cumsum(excerpts["words"]) // PORTION_WORDS
    return filter(len, np.split(excerpts, np.flatnonzero(np.diff(numbers)) + 1))


def _tally_source(
    found: Sequence[tuple[Portion, Entry]], evals: Sequence[str], threshold: float
) -> Examined:
    none = np.empty(0, np.int32)
    drawn = np.concatenate([none, *(p.excerpts["drawn"][e.arrays["text"]] for p, e in found)])
    sets, items, scores = (
        np.concatenate([none, *(entry.arrays[name] for _, entry in found)])
        for name in ("eval", "item", "score")
    )

    def reached(number: int, level: float) -> tuple[int, ...]:
        chosen = (sets == number) & (scores / 1000 >= level)
        order = np.argsort(drawn[chosen], kind="stable")
        _, firsts = np.unique(items[chosen][order], return_index=True)
        return tuple(drawn[chosen][order][np.sort(firsts)].tolist())

    documents = {
        (each.unit.part, each.unit.file_number, *place)
        for each, _ in found
        for place in each.excerpts[["row", "offset"]].tolist()
    }
    return Examined(
        documents=len(documents),
        words=sum(each.words for each, _ in found),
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
    hits = []
    for portion, entry in found:
        pairs, unit = entry.arrays, portion.unit
        close = pairs["score"] / 1000 >= threshold
        excerpts = portion.excerpts[pairs["text"][close]]
        places, fates = unit.row_map.places(excerpts["row"]), excerpts[["gone", "offset"]].tolist()
        columns = (pairs[key][close].tolist() for key in ("eval", "item", "start", "end", "score"))
        for (file, row), (gone, offset), number, item, start, end, score in zip(
            places, fates, *columns, strict=True
        ):
            pair = unit.part, file, row, evals[number], item
            hits.append((-score, pair, start + offset, end + offset, offset, gone))
    best: dict[object, SimilarHit] = {}
    for score, pair, start, end, offset, gone in sorted(hits):
        best.setdefault((pair, offset), SimilarHit(*pair, start, end, -score / 1000, gone))
    return tuple(best.values())
