"""`decontam scan`: look for eval items in whole sources or files. Needs no tokenizer or mix."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from decontam._report.findings import DUPLICATES_FILE
from decontam._report.page import page_template
from pipelines._commands.report import ReportResult, report
from pipelines._commands.verdict import check_pass, overlap_in, require_able_to_fail
from pipelines._errors import CleanmixError
from pipelines._extracts.clean_copies import staged_copies, write_copies
from pipelines._findings.code_reads import save_reads
from pipelines._findings.gather import gather_findings, pins_of
from pipelines._findings.origin import save_origin
from pipelines._findings.similar import similar_audit
from pipelines._findings.stored import findings_files
from pipelines._folders import SCAN, cache_folder, findings_folder, latest_file, local_folder
from pipelines._lock.lock import pin_recipe, pin_unlocked
from pipelines._recipe.adhoc import Asked, scan_recipe
from pipelines._runtime.keys import key_of
from pipelines._runtime.locks import alone_in
from pipelines._runtime.slurm import Slurm
from pipelines._runtime.tasks import Workers
from pipelines._runtime.workers import open_workers
from pipelines._streams.fates import Tally
from pipelines._streams.order import open_local_files
from pipelines._streams.read import Streams, streams_for
from pipelines._workspace import Workspace, open_hub
from shards._disk import write_whole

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
    format: str | None = None,
    columns: str | Sequence[str] = (),
    quotes: bool | None = None,
    records: str | None = None,
    separator: str | None = None,
    question: str | None = None,
    choices: str | Sequence[str] = (),
    answer: str | None = None,
    labels: str | Sequence[str] | None = None,
    eval_format: str | None = None,
    eval_columns: str | Sequence[str] = (),
    eval_quotes: bool | None = None,
    eval_records: str | None = None,
    eval_separator: str | None = None,
    allow_unchecked: bool = False,
    drop: Sequence[str] | None = None,
    audit: Sequence[str] | None = None,
    word_mode: str | None = None,
    min_coverage: float | None = None,
    control: str | None = None,
    words: int | None = None,
    dedup: str | None = None,
    dedup_key: str | None = None,
    keep: str | Path | None = None,
    strict: bool = False,
    evidence: bool = False,
    trust_code: bool = False,
) -> ReportResult:
    """Scan `files`, each as a source, or else the recipe's sources, and write the report files.

    `evals` are presets, files or names in the recipe; by default, all of the recipe's. The
    templates and rules mean what they do in a recipe, and so do `format` to `separator`, which
    describe `files`, and with `eval_` the eval files. `keep` is a folder for clean copies, for
    which all the text of each row is scanned.
    With `words` and no `keep`, a large source is read only until it has given that many.
    `dedup`, "exact" or "near", removes duplicates among all that is scanned, and needs no `evals`.
    `strict` refuses a scan in which finding nothing would prove nothing.
    """
    asked = Asked(
        _listed(files),
        _listed(sources),
        _listed(evals),
        _given(text=text, dedup_key=dedup_key, bad_rows="skip" if skip_bad_rows else None)
        | _stated(format, columns, quotes, records, separator),
        _given(
            question=question,
            choices=_one_or_all(choices),
            answer=answer,
            labels=_one_or_all(labels),
        )
        | _stated(eval_format, eval_columns, eval_quotes, eval_records, eval_separator),
        _given(drop=drop, audit=audit, words=word_mode, min_coverage=min_coverage, control=control),
        dedup,
        allow_unchecked,
    )
    out, cache = Path(out), cache_folder(out, cache)
    hub = open_hub(cache)
    pinned = pin_unlocked(scan_recipe(asked, Path(recipe), lambda path: pin_recipe(path, hub)), hub)
    if strict:
        require_able_to_fail(pinned)
    to = local_folder(keep, "--keep") if keep else None
    pinned = pinned.model_copy(update={"scans_whole_rows": bool(to and pinned.evals)})
    workspace, folder = Workspace(pinned, cache, trust_code), findings_folder(out, SCAN)
    with ExitStack() as stack:
        stack.enter_context(alone_in(out, cache))
        copies = {}
        if to:
            catalogs = map(workspace.catalog, pinned.sources)
            stage, note = workspace.evals.stage, latest_file(out).with_name("copies")
            staged = staged_copies(catalogs, stage, to, note, by_source=not asked.files)
            copies = stack.enter_context(staged)
        stack.enter_context(workspace.working())
        pool = stack.enter_context(open_workers(workers, cache / "logs", slurm))
        workspace.cache.delete_unfinished()
        if similar := similar_audit(workspace):
            similar.check()
        with workspace.evals.indexing(pool):
            for name in pinned.sources:
                open_local_files(workspace.catalog(name), spread=True)
            page_template()  # slow to load, and needed at the end
        workspace.evals.findings()  # refuses an eval set whose items are mostly unchecked
        streams = _read(workspace, pool, None if keep else words)
        accounts = streams.accounts
        # Not the units' keys, which differ between caches where a source has a user's code.
        read = {n: (pinned.sources[n], pins_of(e), e.tally.words) for n, e in accounts.items()}
        looked_for = workspace.evals.stage.key, pinned.scans_whole_rows
        build_id = key_of(looked_for, pinned.seed, read, *pinned.dedup)[:16]
        findings = gather_findings(workspace, pool, streams, build_id=build_id)
        save_reads(folder, findings.build_id, workspace.code(pinned.sources, tokenizer=False))
        if copies:
            write_copies(pool, copies, accounts)
        (folder / DUPLICATES_FILE).unlink(missing_ok=True)
        for name, content in findings_files(findings).items():
            write_whole(folder / name, content)
        save_origin(pinned, cache, out, SCAN)
        budget = words if pinned.decontam.control else None
        result = report(
            out=out, cache=cache, words=budget, evidence=evidence, trust_code=trust_code
        )
    if strict and not overlap_in(result):
        check_pass(pinned, result, accounts)
    return result


def _read(workspace: Workspace, workers: Workers, words: int | None) -> Streams:
    # A generator has no end, so without a budget it gives the smallest fair sample.
    sources = workspace.recipe.sources.items()
    needs = {name: words or (1 if each.generator else math.inf) for name, each in sources}
    (streams,) = streams_for(workspace, workers, [needs], _words, holds_out=False)
    for name, account in streams.accounts.items():
        if not account.tally.documents:
            raise CleanmixError(f"{name} gave no document to scan. {account.tally.explain()}")
    return streams


def _words(tally: Tally) -> int:
    """A document counts as one at least, or a generator of symbols would never give enough."""
    return max(tally.words, tally.documents)


def _listed(names: Names) -> list[str]:
    return list(dict.fromkeys(map(str, [names] if isinstance(names, str | Path) else names)))


def _one_or_all(templates: str | Sequence[str] | None) -> str | Sequence[str] | None:
    """A single template names a list column."""
    return templates[0] if templates and len(templates) == 1 else templates or None


def _stated(
    format: str | None,
    columns: str | Sequence[str],
    quotes: bool | None,
    records: str | None,
    separator: str | None,
) -> dict[str, Any]:
    names = [each.strip() for each in columns.split(",")] if isinstance(columns, str) else columns
    given = _given(format=format, quotes=quotes, records=records, separator=separator)
    return given | _given(columns=names or None)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
