"""Run the `similar` rule over a sample of each source, through the cache and the workers.

With the rule off, or all of it cached, neither the model nor ONNX Runtime is loaded.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from decontam._similar.findings import BANDS, Settings, SimilarFindings
from decontam._similar.model import require_runtime
from decontam._similar.probes import probe_of
from pipelines._cache.keys import key_of
from pipelines._errors import CleanmixError
from pipelines._pin.listing import model_files
from pipelines._pin.records import File
from pipelines._progress import progress
from pipelines._recipe.model import Recipe
from pipelines._supply.evals import eval_findings, eval_key, read_evals
from pipelines._supply.similar_sample import Portion, draw
from pipelines._supply.similar_tally import tally_source
from pipelines._supply.tallies import Read
from pipelines._supply.workspace import Workspace
from pipelines._workers.tasks import Workers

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
        workers.start(["pipelines._supply.similar_tasks"])
        from pipelines._supply.similar_tasks import PortionTask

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
        from pipelines._supply.similar_tasks import ItemsTask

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
