"""The five checks of `verify`, and what each says when it passes, fails or cannot be made."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from decontam._errors import DecontamError
from decontam._report.findings import load_findings
from pipelines._errors import CleanmixError
from pipelines._recheck.documents import describe, judge_all, stretches_of
from pipelines._recheck.files import file_breaches
from pipelines._recheck.judge import MOST_SHOWN, Case, Kind, Scanning
from pipelines._recheck.shares import share_breaches
from pipelines._supply.origin import TOKENIZER_FILE, Origin
from pipelines._tokenize.files import TokenizerFiles, locate_tokenizer
from pipelines._workers.tasks import Workers
from shards._errors import ShardError
from shards._manifest import Manifest
from shards._open import open_chain


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    breaches: tuple[str, ...] = ()  # the first few


def run_checks(
    chain: Sequence[tuple[Path, Manifest]],
    workers: Workers,
    find_origin: Callable[[], Origin | None],
) -> Iterator[Check]:
    folder, last = chain[-1]
    files = sum(len(each.stored) for _, each in chain)
    matching = f"{files:,} files match the manifests."
    yield (intact := _check("checksums", matching, file_breaches(chain, workers)))
    try:
        mixes = open_chain(folder)
    except ShardError:
        if intact.status == "passed":
            raise
        for name in ("shares", "rows", "validation", "overlap"):
            yield Check(name, "skipped", "Not checked, because the shards cannot be opened.")
        return
    steps = sum(each.steps for _, each in chain)
    exact = f"Each of {steps:,} batches, and each running total, is within one row of its shares."
    yield _check("shares", exact, share_breaches(mixes))

    scanning = _scanning(folder, find_origin)
    case = Case(
        run=secrets.token_hex(8),
        folder=folder.absolute(),
        dtype=last.dtype,
        vocab_size=last.vocab_size,
        eos=last.eos,
        bos=last.bos,
        validation=tuple(each.tokens for each in last.validation),
        scanning=scanning if isinstance(scanning, Scanning) else None,
    )
    stretches = list(stretches_of(case, [path for path, _ in chain], mixes))
    verdict = judge_all(case, stretches, [each.source for each in last.validation], workers)

    def judged(kind: Kind, passed: str) -> Check:
        shown = (describe(each, stretches) for each in verdict.faults if each.kind == kind)
        return _check(kind, passed, shown, verdict.counts[kind])

    yield judged("rows", "Each row goes on from its source's last, with ids in the vocabulary.")
    held_out = sum(each.documents for each in last.validation)
    apart = f"None of the {held_out:,} validation documents is in training."
    yield judged("validation", apart if held_out else "There are no validation documents.")
    clean = f"{verdict.counts['documents']:,} decoded documents have no hit that drops one"
    if kept := verdict.counts["audit_only"]:
        clean += f", but for {kept:,} in audit_only sources"
    yield scanning if isinstance(scanning, Check) else judged("overlap", f"{clean}.")


def _check(name: str, passed: str, breaches: Iterable[str], count: int = 0) -> Check:
    found = list(breaches)
    if not found:
        return Check(name, "passed", passed)
    shown = tuple(found[:MOST_SHOWN])
    cut = f" The first {len(shown)}:" if max(count, len(found)) > len(shown) else ""
    return Check(name, "failed", f"Breaches: {max(count, len(found)):,}.{cut}", shown)


def _scanning(folder: Path, find_origin: Callable[[], Origin | None]) -> Scanning | Check:
    """What the scan needs, or the outcome of a scan that is not made."""
    origin = None
    try:
        if not load_findings(folder).rules.drop:
            return Check("overlap", "passed", "The recipe drops nothing, so none was looked for.")
        if origin := find_origin():
            return _scanning_from(origin)
    except (CleanmixError, DecontamError) as error:
        if origin is None or origin.recipe.path.exists():
            return Check("overlap", "failed", f"The shards could not be scanned. {error}")
    return Check(
        "overlap",
        "skipped",
        "The shards were not scanned: a mix holds no eval text, and its recipe is not here. "
        "Pass --recipe, or verify it where it was built; the checksums then vouch for this copy.",
    )


def _scanning_from(origin: Origin) -> Scanning:
    workspace, spec = origin.workspace, origin.workspace.tokenizer()
    if origin.recipe.decontam.rules != origin.findings.rules:
        raise CleanmixError(f"{origin.recipe.path} has other [decontam] rules than the mix had.")
    origin.encoder()  # refuses a tokenizer that has changed
    tokenizer: Path | TokenizerFiles = origin.folder.absolute() / TOKENIZER_FILE
    if spec.python:
        tokenizer = locate_tokenizer(spec, origin.recipe.folder, workspace.hub)
    audit_only = frozenset(name for name, s in origin.findings.sources.items() if s.audit_only)
    return Scanning(workspace.cache.folder.absolute(), origin.index_key(), tokenizer, audit_only)
