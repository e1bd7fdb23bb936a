"""The checks of `verify`, and what each says when it passes, fails or cannot be made."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

from decontam import DecontamError
from decontam._report.findings import Findings
from pipelines._built.changed_evals import changed_evals
from pipelines._built.contents import Chain, by_recipe
from pipelines._built.copies import (
    compared_by_tokens,
    served_duplicates,
    served_held_out_rows,
    served_twice,
)
from pipelines._built.shard_checks import (
    file_breaches,
    has_unlisted_source,
    run_breaches,
    share_breaches,
)
from pipelines._built.texts import Origin
from pipelines._errors import CleanmixError
from pipelines._findings.code_reads import changed_read, reads_file
from pipelines._findings.origin import stored_recipe
from pipelines._findings.stored import load_findings
from pipelines._folders import main_out, origin_file
from pipelines._lock.lock import pin_recipe
from pipelines._mix.recipe_copy import special_tokens
from pipelines._mix.rescan.judge import MOST_SHOWN, Case, Kind, Scanning, Verdict, judge_chain
from pipelines._mix.validation import ROWS_FILE
from pipelines._recipe.model import ALGORITHM
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.locate import TokenizerFiles, locate_tokenizer
from pipelines._workspace import Workspace
from shards import ShardError
from shards._manifest import read_manifest
from shards._open import OpenMix, open_chain
from shards._tokenizer import TOKENIZER_FILE

FindOrigin = Callable[[Findings], Origin | None]


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    breaches: tuple[str, ...] = ()  # the first few


def run_checks(
    chain: Chain,
    runs: Sequence[Path],
    workers: Workers,
    find_origin: FindOrigin | None,
    recipe: str | Path | None,
) -> Iterator[Check]:
    """Without `find_origin` no scan is made. `recipe` is where the recipe is, if it has moved.

    `runs` are those of a sweep, whose rows the chain's last mix stores.
    """
    folder, last = chain[-1]
    files = sum(len(each.stored) for _, each in chain)
    matching = f"{files:,} files match the manifests."
    yield (intact := _check("checksums", matching, file_breaches(chain, workers)))
    try:
        mixes = open_chain(folder)
    except ShardError:
        if intact.status == "passed":
            raise
        yield from _unopened("shares", "rows", "validation", "overlap")
        return
    own = [read_manifest(each) for each in runs] or [last]
    steps = sum(each.steps for _, each in chain[:-1]) + sum(each.steps for each in own)
    exact = f"Each of {steps:,} batches, and each running total, is within one row of its shares."
    yield _check("shares", exact, [*share_breaches(mixes), *run_breaches(mixes, runs)])
    yield from _code_check(folder, last.build_id, recipe)
    has_masks = any(each.has_masks for _, each in chain)
    # Packed rows are read by their traces, which may be among the damaged files.
    if any(map(has_unlisted_source, mixes)) or (has_masks and intact.status != "passed"):
        yield from _unopened("rows", "validation", "overlap")
        return

    scanning: Scanning | Check = Check("overlap", "skipped", "Not checked, as --skip asks.")
    if find_origin:
        scanning = _scanning(folder, find_origin, recipe)
    scanned = scanning if isinstance(scanning, Scanning) else None
    # Damaged files are no ground to judge by, and have failed the first check.
    findings = load_findings(folder) if intact.status == "passed" else None
    recipes = [(own, load_findings(own[-1][0])) for own in by_recipe(chain) if findings]
    compared = frozenset(name for own, found in recipes for name in compared_by_tokens(found, own))
    tokenizer = scanned.tokenizer if scanned else _own_tokenizer(folder)
    decodes_with = tokenizer if findings else None
    case = Case(secrets.token_hex(8), folder.absolute(), scanned, compared, decodes_with)
    verdict = judge_chain(case, workers)

    def judged(kind: Kind, passed: str) -> Check:
        return _check(kind, passed, verdict.faults[kind], verdict.counts[kind])

    yield judged("rows", "Each row goes on from its source's last, with ids in the vocabulary.")
    if has_masks:
        yield judged("masks", "Each row's edges and targets are those of its documents.")
    yield _validation_check(mixes, findings, case, verdict)
    if any(found.dedup for _, found in recipes):
        count = sum(each.duplicates for each in recipes[-1][1].sources.values())
        gone = f"None of the {count:,} removed duplicates is in training"
        gone += ", and no text is there twice in one epoch." if compared else "."
        gone += " Each recipe's steps were judged by its own groups." if recipes[1:] else ""
        yield _check("duplicates", gone, _duplicate_breaches(chain, mixes, recipes, verdict))
    yield _overlap_check(scanning, findings, verdict)


def _overlap_check(
    scanning: Scanning | Check, findings: Findings | None, verdict: Verdict
) -> Check:
    if isinstance(scanning, Check):
        return scanning
    clean = f"{verdict.counts['documents']:,} decoded documents have no hit that drops one"
    if kept := verdict.counts["audit_only"]:
        clean += f", but for {kept:,} in audit_only sources"
    check = _check("overlap", f"{clean}.", verdict.faults["overlap"], verdict.counts["overlap"])
    said = _other_algorithm(findings) if findings and verdict.counts["own_evals"] else ""
    if findings and findings.earlier and check.breaches:
        since = sum(each.steps for each in findings.earlier)
        said += f"The steps before {since:,} are frozen, and were made by an earlier recipe. "
    if later := ", ".join(scanning.later):
        said += f"The recipe added or changed {later} after the build, so that was looked for too. "
    return replace(check, detail=said + check.detail)


def _duplicate_breaches(
    chain: Chain,
    mixes: Sequence[OpenMix],
    recipes: Sequence[tuple[Chain, Findings]],
    verdict: Verdict,
) -> Iterator[str]:
    left, stop = iter(mixes), 0
    for run, findings in recipes:
        own = list(islice(left, len(run)))
        steps = range(stop, stop := stop + sum(each.steps for each in own))
        if findings.dedup:
            yield from served_duplicates(findings, own)
            yield from served_twice(findings.dedup, verdict, chain, steps)


def _validation_check(
    mixes: Sequence[OpenMix], findings: Findings | None, case: Case, verdict: Verdict
) -> Check:
    last = mixes[-1].manifest
    if not (count := sum(each.documents for each in last.validation)):
        return Check("validation", "passed", "There are no validation documents.")
    has_rows = findings and any(each.name == ROWS_FILE for each in last.files)
    rows = list(served_held_out_rows(mixes)) if has_rows else []
    passed = f"None of the {count:,} validation documents is in training"
    passed += ", nor a near copy of one" if case.decodes_with else ""
    passed += ", nor a document from one's row." if has_rows else "."
    breaches = [*verdict.faults["validation"], *rows]
    check = _check("validation", passed, breaches, verdict.counts["validation"] + len(rows))
    cause = _other_algorithm(findings) if findings and breaches else ""
    return replace(check, detail=cause + check.detail)


def _own_tokenizer(folder: Path) -> Path | None:
    """A mix's folder has no copy of one that is Python code."""
    return path if (path := folder.absolute() / TOKENIZER_FILE).exists() else None


def _unopened(*names: str) -> list[Check]:
    why = "Not checked, because the shards cannot be opened."
    return [Check(name, "skipped", why) for name in names]


def _code_check(folder: Path, build_id: str, recipe: str | Path | None) -> Iterator[Check]:
    """Only beside the recipe, and not for a kept build, which is known to be out of date."""
    is_kept = main_out(folder.parent) != folder.parent
    if is_kept or not (reads_file(folder, build_id).exists() and origin_file(folder).exists()):
        return
    if (built := stored_recipe(folder, recipe)).path.exists():
        change = changed_read(folder, build_id, built.folder)
        breaches = [f"It is out of date: {change}. Run the mix again."] if change else []
        yield _check("code", "Your code, and all that it reads, is as it was.", breaches)


def _other_algorithm(findings: Findings) -> str:
    """The likely cause, if an intact build fails against the eval sets that it was made with."""
    if findings.algorithm >= ALGORITHM:
        return ""
    return (
        f"This build was made under algorithm {findings.algorithm}, and is checked by algorithm "
        f"{ALGORITHM}, which is stricter. To mend it, run `datatrove lock --update algorithm`, and "
        "then the mix again. "
    )


def _check(name: str, passed: str, breaches: Iterable[str], count: int = 0) -> Check:
    """`count` is for when `breaches` are only the first few."""
    if not (found := tuple(breaches)):
        return Check(name, "passed", passed)
    count = count or len(found)
    cut = f" The first {MOST_SHOWN}:" if count > MOST_SHOWN else ""
    return Check(name, "failed", f"Breaches: {count:,}.{cut}", found[:MOST_SHOWN])


def _scanning(folder: Path, find_origin: FindOrigin, recipe: str | Path | None) -> Scanning | Check:
    """What the scan needs, or the outcome of a scan that is not made."""
    origin, cause = None, ""
    try:
        findings = load_findings(folder)
        later = changed_evals(folder, findings, recipe)
        if not findings.rules.drop and not later:
            return Check("overlap", "passed", "The recipe drops nothing, so none was looked for.")
        if origin := find_origin(findings):
            tokenizer = _tokenizer(origin)
            cause = "" if later else _other_algorithm(findings)
            return _scanning_from(origin, later, tokenizer)
    except (CleanmixError, DecontamError) as error:
        if origin is None or origin.recipe.path.exists():
            why = f"The shards could not be scanned. {error} {cause}"
            return Check("overlap", "failed", why.strip())
    return Check(
        "overlap",
        "skipped",
        "The shards were not scanned: a mix holds no eval text, and its recipe is not here. "
        "Pass --recipe. Or verify it where it was built and pass --skip overlap here, since the "
        "checksums then vouch for this copy.",
    )


def _tokenizer(origin: Origin) -> Path | TokenizerFiles:
    if not (spec := origin.workspace.tokenizer).python:
        return origin.folder.absolute() / TOKENIZER_FILE
    origin.python_encoder()  # refuses one that has changed
    return locate_tokenizer(spec, origin.recipe.folder, origin.workspace.hub)


def _scanning_from(
    origin: Origin, later: tuple[str, ...], tokenizer: Path | TokenizerFiles
) -> Scanning:
    if origin.findings.rules.drop and origin.recipe.decontam.rules != origin.findings.rules:
        raise CleanmixError(f"{origin.recipe.path} has other [decontam] rules than the mix had.")
    keys = [origin.index_key()] if origin.findings.rules.drop else []
    keys += [_later_index(origin, later)] if later else []
    # A source that a change has given up is judged as its last recipe had it.
    frozen = [origin.folder.resolve().with_name(each.mix) for each in origin.findings.earlier]
    every = [*map(load_findings, frozen), origin.findings]
    sources = {name: each for findings in every for name, each in findings.sources.items()}
    return Scanning(
        cache=origin.workspace.cache.folder.absolute(),
        index_keys=tuple(filter(None, keys)),
        later=later,
        tokenizer=tokenizer,
        audit_only=frozenset(name for name, each in sources.items() if each.audit_only),
        special=special_tokens(frozen, origin.recipe),
        kept=frozenset(v.source for at in frozen for v in read_manifest(at).validation),
    )


def _later_index(origin: Origin, names: Sequence[str]) -> str | None:
    """Under the recipe's present rules, since the build may have had none that drop."""
    now = pin_recipe(origin.recipe.path, origin.workspace.hub)
    own = {"evals": {name: now.evals[name] for name in names}}
    return Workspace(now.model_copy(update=own), origin.workspace.cache.folder).evals.build_index()
