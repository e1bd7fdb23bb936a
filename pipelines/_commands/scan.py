"""`decontam scan`: look for eval items in whole sources or files. Needs no tokenizer or mix."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from decontam._for_pipelines import findings_files
from pipelines._built.find import SCAN, findings_folder
from pipelines._built.origin import save_origin
from pipelines._commands.report import ReportResult, report_on
from pipelines._errors import CleanmixError
from pipelines._lock.lock import pin_recipe, pin_unlocked
from pipelines._recipe.adhoc import Asked, scan_recipe
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import alone_in
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.workers import open_workers
from pipelines._select.fates import Read
from pipelines._select.findings import gather_findings
from pipelines._select.keeping import plan_copies, write_copies
from pipelines._select.similar import check_similar
from pipelines._select.waves import Waves
from pipelines._stages.scan import build_index
from pipelines._workspace import cache_folder, open_hub, working, workspace_of
from shards._for_pipelines import write_whole

Names = str | Path | Sequence[str | Path]


def scan(
    files: Names = (),
    *,
    evals: Names = (),
    sources: Names = (),
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    workers: int | None = None,
    slurm: Slurm | None = None,
    text: str | None = None,
    skip_bad_rows: bool = False,
    question: str | None = None,
    choices: str | Sequence[str] = (),
    answer: str | None = None,
    labels: str | Sequence[str] | None = None,
    drop: Sequence[str] | None = None,
    audit: Sequence[str] | None = None,
    word_mode: str | None = None,
    min_coverage: float | None = None,
    control: str | None = None,
    words: int | None = None,
    keep: str | Path | None = None,
    evidence: bool = False,
    trust_code: bool = False,
) -> ReportResult:
    """Scan `files`, each as a source, or else the recipe's sources, and write the report files.

    `evals` are presets, files or names in the recipe; by default, all of the recipe's. The
    templates and rules mean what they do in a recipe. `keep` is a folder for clean copies.
    With `words` and no `keep`, a large source is read only until it has given that many.
    """
    asked = Asked(
        _listed(files),
        _listed(sources),
        _listed(evals),
        _given(text=text, bad_rows="skip" if skip_bad_rows else None),
        _given(
            question=question,
            choices=_one_or_all(choices),
            answer=answer,
            labels=_one_or_all(labels),
        ),
        _given(drop=drop, audit=audit, words=word_mode, min_coverage=min_coverage, control=control),
    )
    out, cache = Path(out), cache_folder(out, cache)
    hub = open_hub(cache)
    pinned = pin_unlocked(scan_recipe(asked, Path(recipe), lambda path: pin_recipe(path, hub)), hub)
    workspace, folder = workspace_of(pinned, cache, trust_code), findings_folder(out, SCAN)
    copies = plan_copies(workspace, Path(keep), by_source=not asked.files) if keep else {}
    with (
        alone_in(out, cache),
        working(workspace),
        open_workers(workers, cache / "logs", slurm) as pool,
    ):
        workspace.cache.sweep()
        waves = Waves(workspace, pool, None, whole_waves=bool(slurm))
        reads = _read(waves, None if keep else words)
        build_id = _scan_id(waves, reads)
        findings = gather_findings(
            waves, reads, scope="scan", mix=None, build_id=build_id, tokenizer=None
        )
        if copies:
            write_copies(waves, copies, reads)
        for name, content in findings_files(findings).items():
            write_whole(folder / name, content)
        save_origin(workspace, out, [SCAN])
        return report_on(
            folder, out=out, cache=cache, words=words, evidence=evidence, trust_code=trust_code
        )


def _read(waves: Waves, words: int | None) -> dict[str, Read]:
    check_similar(waves.workspace)
    supplies = [waves.supply(name) for name in waves.workspace.recipe.sources]
    waves.start(waves.workspace.recipe.sources)
    build_index(waves.workspace)
    # A generator has no end, so without a budget it gives the smallest fair sample.
    needs = {each.name: words or (0 if each.units.generated else math.inf) for each in supplies}
    reads = waves.cover(needs, attrgetter("words"))
    for name, read in reads.items():
        if not read.tally.documents:
            raise CleanmixError(f"{name} gave no document to scan. {read.tally.fates()}")
    return reads


def _scan_id(waves: Waves, reads: Mapping[str, Read]) -> str:
    units = {name: [unit.key for unit in read.units] for name, read in reads.items()}
    return key_of(waves.stages.index_key, waves.workspace.recipe.seed, units)[:16]


def _listed(names: Names) -> list[str]:
    return list(dict.fromkeys(map(str, [names] if isinstance(names, str | Path) else names)))


def _one_or_all(templates: str | Sequence[str] | None) -> str | Sequence[str] | None:
    """A single template names a list column."""
    return templates[0] if templates and len(templates) == 1 else templates or None


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
