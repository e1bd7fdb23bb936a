"""Run the `similar` rule over a sample of each source, through the cache and the workers.

With the rule off, or all of it cached, neither the model nor ONNX Runtime is loaded.

Draw the seeded sample of a source that the `similar` rule examines. Reads counts, not text.

Long documents are drawn in stretches, so that one book cannot use up the budget.

Turn a source's cached scores into its findings under the `similar` rule. Costs a few sorts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._for_pipelines import (
    BANDS,
    Examined,
    Reached,
    Settings,
    SimilarFindings,
    SimilarHit,
    probe_of,
    require_runtime,
)
from pipelines._errors import CleanmixError
from pipelines._recipe.model import Recipe
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of, salt_of
from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Workers
from pipelines._select.fates import Read
from pipelines._stages.scan import eval_findings, eval_key, read_evals
from pipelines._stages.stage import HITS
from pipelines._storage.files import File
from pipelines._storage.listing import model_files
from pipelines._units.unit import Unit, scramble
from pipelines._workspace import Workspace

STRETCH_WORDS = 2000
PORTION_WORDS = 25_000

# A stretch is number `piece` of the `pieces` equal ones in a unit's `document`. `drawn` is the
# words of the sample up to its end.
STRETCH = np.dtype(
    [
        *((name, np.int64) for name in ("document", "piece", "pieces", "row", "words", "drawn")),
        ("gone", np.bool_),
        ("order", np.uint64),
    ]
)


@dataclass(frozen=True)
class Portion:
    """The stretches of one unit that one task examines."""

    unit: Unit
    stretches: NDArray[np.void]

    @property
    def places(self) -> list[tuple[int, int, int]]:
        places: list[tuple[int, int, int]] = self.stretches[
            ["document", "piece", "pieces"]
        ].tolist()
        return places


def draw(read: Read, seed: int, budget: int) -> list[Portion]:
    """At most `budget` words, spread evenly over the fewest units that make a fair sample."""
    units = read.units[: read.supply.prefix(budget, lambda tally: tally.words)]
    if not units:
        return []
    each = [_stretches(read, unit, seed, min(STRETCH_WORDS, budget)) for unit in units]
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


def _stretches(read: Read, unit: Unit, seed: int, size: int) -> NDArray[np.void]:
    sieve = read.supply.sieve
    scanned = sieve.stages.load(HITS, unit).arrays
    counts = np.maximum(1, -(-scanned["words"] // size))
    document = np.repeat(np.arange(len(counts)), counts)
    piece = np.arange(len(document)) - (np.cumsum(counts) - counts)[document]
    words, pieces, rows = scanned["words"][document], counts[document], scanned["rows"][document]
    salt = salt_of("similar", seed, unit.part, unit.file_number)
    made = np.zeros(len(document), STRETCH)
    made["document"], made["piece"], made["pieces"], made["row"] = document, piece, pieces, rows
    made["words"] = words * (piece + 1) // pieces - words * piece // pieces
    made["gone"] = sieve.masks(unit)[1][document]
    made["order"] = scramble(scramble(rows, salt) + piece.astype(np.uint64), salt)
    return made


def _portions(stretches: NDArray[np.void]) -> Iterator[NDArray[np.void]]:
    """Cut in the order drawn, so that a larger budget finds the earlier portions in the cache."""
    numbers = np.cumsum(stretches["words"]) // PORTION_WORDS
    return filter(len, np.split(stretches, np.flatnonzero(np.diff(numbers)) + 1))


def tally_source(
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
        (each.unit.part, each.unit.file, row)
        for each, _ in found
        for row in each.stretches["row"].tolist()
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
    hits = []
    for portion, entry in found:
        pairs, unit = entry.arrays, portion.unit
        close = pairs["score"] / 1000 >= threshold
        stretches = portion.stretches[["row", "gone"]][pairs["text"][close]].tolist()
        columns = (
            pairs[name][close].tolist() for name in ("eval", "item", "start", "end", "score")
        )
        for (row, gone), number, item, start, end, score in zip(stretches, *columns, strict=True):
            where = unit.part, unit.file, row
            hits.append(SimilarHit(*where, evals[number], item, start, end, score / 1000, gone))
    hits.sort(key=lambda hit: (-hit.score, *_identity(hit), hit.start, hit.end))
    best: dict[tuple[int, str, int, str, int], SimilarHit] = {}
    for hit in hits:
        best.setdefault(_identity(hit), hit)
    return tuple(best.values())


def _identity(hit: SimilarHit) -> tuple[int, str, int, str, int]:
    return hit.part, hit.file, hit.row, hit.eval, hit.item


def _joined(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.empty(0, np.int32), *arrays])


SIMILAR = "similar"

SIMILAR_VERSION = 1  # raise it when passages, probes or scores change
_ITEMS_A_TASK = 250
_FAMILY = 16  # hex digits


def similar_settings(recipe: Recipe) -> Settings | None:
    """None if the rule is off or has nothing to look for."""
    if "similar" not in recipe.decontam.audit or not recipe.evals:
        return None
    spec = recipe.decontam.similar
    return Settings(spec.repo, spec.revision or "", spec.file, float(spec.threshold), spec.words)


def check_similar(workspace: Workspace) -> None:
    """Fail before any heavy work if the rule could not run after it."""
    if similar_settings(workspace.recipe):
        require_runtime()
        similar_files(workspace)


def similar_files(workspace: Workspace) -> list[File]:
    """The model's graph, its tokenizer, and then any weights that are stored beside the graph."""
    if (settings := similar_settings(workspace.recipe)) is None:
        return []
    files = {file.name: file for file in model_files(settings.repo, settings.commit, workspace.hub)}
    for name in (settings.file, "tokenizer.json"):
        if name not in files:
            graphs = ", ".join(each for each in files if each.endswith(".onnx")) or "none"
            raise CleanmixError(
                f"decontam.similar: {settings.repo} has no {name}. Set `repo` to a model with a "
                f"tokenizer.json, and `file` to one of its ONNX files. This one has: {graphs}."
            )
    weights = (f"{settings.file}_data", f"{settings.file}.data")
    return [files[name] for name in (settings.file, "tokenizer.json", *weights) if name in files]


def find_similar(
    workspace: Workspace, workers: Workers, reads: Mapping[str, Read]
) -> SimilarFindings | None:
    if (settings := similar_settings(workspace.recipe)) is None:
        return None
    audit = _Audit(workspace, settings, reads)
    audit.fill_cache(workers)
    sources = {}
    for source, portions in audit.portions.items():
        found = [(each, workspace.cache.load(SIMILAR, key)) for key, each in portions]
        sources[source] = tally_source(found, list(audit.evals), settings.threshold)
    return SimilarFindings(settings, sources)


def live_similar(workspace: Workspace) -> Callable[[str], list[Path]]:
    """For `clean`: gives the stored entries that the recipe could use for the unit with a key.

    Those of any budget count, and the items' come with every unit that has one.
    """
    if (settings := similar_settings(workspace.recipe)) is None:
        return lambda _: []
    stored = defaultdict(list)
    for path in workspace.cache.folder.glob(f"{SIMILAR}/*/*"):
        stored[path.name[:_FAMILY]].append(path)
    evals, sought = _families(workspace, settings)
    items = [path for family in evals.values() for path in stored[family[:_FAMILY]]]

    def entries(unit_key: str) -> list[Path]:
        own = stored.get(key_of(sought, unit_key)[:_FAMILY], [])
        return own and own + items

    return entries


def _families(workspace: Workspace, settings: Settings) -> tuple[dict[str, str], str]:
    """A key for each eval set's vectors, and one for all that a portion is compared with."""
    model = SIMILAR_VERSION, settings.repo, settings.commit, settings.file
    names = sorted(workspace.recipe.evals)
    evals = {name: key_of(model, eval_key(workspace, name)) for name in names}
    return evals, key_of(list(evals.values()), _least(settings))


def _member(family: str, which: object) -> str:
    """A key that starts as its family's does, so that `clean` need not draw the sample."""
    return family[:_FAMILY] + key_of(family, which)[_FAMILY:]


def _least(settings: Settings) -> int:
    """Scores far below the threshold are kept too, so that moving it embeds nothing again."""
    return int(1000 * min(BANDS[0], settings.threshold))


class _Audit:
    """The work that some prefixes of sources call for, by cache key."""

    def __init__(self, workspace: Workspace, settings: Settings, reads: Mapping[str, Read]) -> None:
        self._workspace, self._cache, self._reads = workspace, workspace.cache, reads
        self._least = _least(settings)
        (families, sought), found = _families(workspace, settings), eval_findings(workspace)
        self.evals = {
            name: tuple(_member(family, n) for n in range(0, found[name].items, _ITEMS_A_TASK))
            for name, family in families.items()
        }
        self.portions: dict[str, list[tuple[str, Portion]]] = {
            source: [
                (_member(key_of(sought, each.unit.key), each.places), each)
                for each in draw(read, workspace.recipe.seed, settings.words)
            ]
            for source, read in reads.items()
        }

    def fill_cache(self, workers: Workers) -> None:
        missing = {
            key: (source, portion)
            for source, portions in self.portions.items()
            for key, portion in portions
            if not self._cache.has(SIMILAR, key)
        }
        if not missing:
            return
        workers.start(["pipelines._stages.similar"])
        from pipelines._stages.similar import PortionTask

        self._embed_items(workers)
        tasks, evals = [], tuple(self.evals.values())
        # In file order, because a compressed file can only be read forwards.
        for key, (source, portion) in sorted(missing.items(), key=lambda each: _place(*each[1])):
            unit = portion.unit
            self._reads[source].supply.units.fetch(unit)
            label = f"{source}: passages of {unit.file} from row {unit.first_row:,}"
            shared = self._cache, self._model, evals
            tasks.append(PortionTask(label, key, *shared, unit, portion.places, self._least))
        words = {key: int(each.stretches["words"].sum()) for key, (_, each) in missing.items()}
        self._run(workers, "Words examined for similar passages", tasks, words)

    def _embed_items(self, workers: Workers) -> None:
        from pipelines._stages.similar import ItemsTask

        missing = {
            key: (name, number * _ITEMS_A_TASK)
            for name, keys in self.evals.items()
            for number, key in enumerate(keys)
            if not self._cache.has(SIMILAR, key)
        }
        items, tasks = read_evals(self._workspace) if missing else {}, []
        for key, (name, first) in missing.items():
            probes = [probe_of(item) for item in items[name][first : first + _ITEMS_A_TASK]]
            label = f"{name}: embedding items from {first:,}"
            tasks.append(ItemsTask(label, key, self._cache, self._model, probes))
        self._run(workers, "Embedding items", tasks, {t.key: len(t.probes) for t in tasks})

    @cached_property
    def _model(self) -> tuple[Path, Path]:
        graph, tokenizer, *_ = map(self._workspace.files.fetch, similar_files(self._workspace))
        return graph, tokenizer

    def _run(
        self, workers: Workers, label: str, tasks: Sequence[Any], sizes: Mapping[str, int]
    ) -> None:
        def done(task: Any, _: None) -> None:
            self._cache.trust(SIMILAR, task.key)
            bar.advance(sizes[task.key])

        with progress(label, sum(sizes.values())) as bar:
            workers.submit(tasks, done)
            workers.wait()


def _place(source: str, portion: Portion) -> tuple[str, str, int]:
    return source, portion.unit.file, portion.unit.first_row
