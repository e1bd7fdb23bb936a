"""The checks of `verify`, and what each says when it passes, fails or cannot be made."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np

from decontam import DecontamError
from decontam._report.findings import Findings
from decontam._report.text import counted, none_of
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
from pipelines._mix.rescan.judge import (
    MOST_SHOWN,
    VALIDATION_STEP,
    Case,
    Fault,
    Kind,
    Scanning,
    Verdict,
    judge_chain,
)
from pipelines._mix.validation import ROWS_FILE
from pipelines._recipe.model import ALGORITHM
from pipelines._runtime.tasks import Workers
from pipelines._stages.tokens.locate import TokenizerFiles, locate_tokenizer
from pipelines._workspace import Workspace
from shards import ShardError
from shards._manifest import read_manifest, run_folders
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
    given: Path,
    chain: Chain,
    workers: Workers,
    find_origin: FindOrigin | None,
    recipe: str | Path | None,
) -> Iterator[Check]:
    """Without `find_origin` no scan is made. `recipe` is where the recipe is, if it has moved.

    If the folder that was `given` is a sweep or one of its runs, the chain's last mix stores the
    rows. They are judged there, once, and not in each run.
    """
    folder, last = chain[-1]
    runs = [given] if read_manifest(given).store else run_folders(given)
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
    exact = "Each batch, and each running total, is within one row of its shares"
    breaches = [*share_breaches(mixes), *run_breaches(mixes, runs)]
    yield _check("shares", f"{exact}, over {counted(steps, 'step')}.", breaches)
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
    # A mix's folder has no copy of a tokenizer that is Python code.
    copy = path if (path := folder.absolute() / TOKENIZER_FILE).exists() else None
    decodes_with = (scanned.tokenizer if scanned else copy) if findings else None
    case = Case(secrets.token_hex(8), folder.absolute(), scanned, compared, decodes_with)
    run = open_chain(given)[-1] if runs else None
    judged = _Judged(mixes, run, findings, judge_chain(case, workers))

    passed = "Each row goes on from its source's last, with ids in the vocabulary."
    yield judged.check("rows", passed)
    if has_masks:
        yield judged.check("masks", "Each row's edges and targets are those of its documents.")
    yield judged.validation(has_near=bool(decodes_with))
    if any(found.dedup for _, found in recipes):
        yield judged.duplicates(chain, recipes, has_compared=bool(compared))
    yield scanning if isinstance(scanning, Check) else judged.overlap(scanning)


@dataclass(frozen=True)
class _Judged:
    """The checks that rest on reading every document."""

    mixes: Sequence[OpenMix]
    swept: OpenMix | None  # the sweep or the run that was asked for
    findings: Findings | None
    verdict: Verdict

    def validation(self, *, has_near: bool) -> Check:
        last = self.mixes[-1].manifest
        if not (count := sum(each.documents for each in last.validation)):
            return Check("validation", "passed", "There are no validation documents.")
        has_rows = self.findings and any(each.name == ROWS_FILE for each in last.files)
        passed = f"{none_of(count, 'validation document')} is in training"
        passed += ", nor a near copy of one" if has_near else ""
        passed += ", nor a document from one's row." if has_rows else "."
        rows = list(served_held_out_rows(self.mixes)) if has_rows else []
        check = self.check("validation", passed, rows)
        cause = _other_algorithm(self.findings) if check.breaches else ""
        return replace(check, detail=cause + check.detail)

    def duplicates(
        self, chain: Chain, recipes: Sequence[tuple[Chain, Findings]], *, has_compared: bool
    ) -> Check:
        left, stop, breaches = iter(self.mixes), 0, list[Fault | str]()
        for mixes, findings in recipes:
            own = list(islice(left, len(mixes)))
            steps = range(stop, stop := stop + sum(each.steps for each in own))
            if findings.dedup:
                breaches += served_duplicates(findings, own)
                breaches += served_twice(findings.dedup, self.verdict, chain, steps)
        count = sum(each.duplicates for each in recipes[-1][1].sources.values())
        passed = f"{none_of(count, 'removed duplicate')} is in training"
        passed += ", and no text is there twice in one epoch." if has_compared else "."
        passed += " Each recipe's steps were judged by its own groups." if recipes[1:] else ""
        return self.check("duplicates", passed, breaches)

    def overlap(self, scanning: Scanning) -> Check:
        counts, findings = self.verdict.counts, self.findings
        clean = f"{counted(counts['documents'], 'decoded document')} had no hit that drops one"
        if kept := counts["audit_only"]:
            clean += f", but for {kept:,} in audit_only sources"
        check = self.check("overlap", f"{clean}.")
        said = _other_algorithm(findings) if counts["own_evals"] else ""
        if findings and findings.earlier and check.breaches:
            since = sum(each.steps for each in findings.earlier)
            said += f"The steps before {since:,} are frozen, and were made by an earlier recipe. "
        if later := ", ".join(scanning.later):
            said += f"The recipe added or changed {later} after the build; the scan covers that. "
        return replace(check, detail=said + check.detail)

    def check(self, kind: Kind, passed: str, more: Sequence[Fault | str] = ()) -> Check:
        first = [*self.verdict.faults[kind], *more][:MOST_SHOWN]
        breaches = [each if isinstance(each, str) else self._sentence(each) for each in first]
        return _check(kind, passed, breaches, self.verdict.counts[kind] + len(more))

    def _sentence(self, fault: Fault) -> str:
        if fault.step == VALIDATION_STEP:
            return f"A validation document of {fault.source} {fault.what}."
        subject = f"row of {fault.source}"
        if not fault.of_row:
            subject = f"document of {fault.source} that starts"
        return f"The {subject} at {self._place(fault.step, fault.row)} {fault.what}."

    def _place(self, step: int, row: int) -> str:
        """As `inspect` takes it. A run may serve a stored row again, and its first is named."""
        start = sum(each.steps for each in self.mixes[:-1])
        if self.swept is None or step < start:
            return f"step {step:,}, row {row}"
        stored = f"step {step:,} of the sweep's stored rows"
        if not self.swept.store:
            return stored
        served = np.argwhere(np.concatenate(self.swept.places) == step - start)
        if not len(served):
            return f"{stored}, which this run does not serve,"
        return f"step {start + served[0, 0]:,}, row {served[0, 1]}"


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


def _other_algorithm(findings: Findings | None) -> str:
    """The likely cause, if an intact build fails against the eval sets that it was made with."""
    if findings is None or findings.algorithm >= ALGORITHM:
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
        # Away from its recipe, the eval sets are expected to be missing. That is no failure.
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
