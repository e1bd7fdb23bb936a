"""`decontam report`: from stored findings to the report files. Scans nothing.

It needs the recipe and the data only for evidence, scores and clean sets, so it works on a moved
folder.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from decontam import DecontamError
from decontam._report.bundle import report_files
from decontam._report.evidence import phrase_text, read_excerpts
from decontam._report.figures import item_subsets
from decontam._report.findings import Findings
from decontam._report.hits import open_hits
from decontam._report.schema import Phrase, Report, exact_rules, other_files
from decontam._report.terminal import render_report, repeated_phrases
from decontam._report.text import one_line
from pipelines._built.changed_evals import changed_evals, refuse_changed_evals
from pipelines._built.reports import REPORT_FILE, save_report
from pipelines._built.texts import Origin, open_origin
from pipelines._commands.rescore import rescore
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._extracts.clean_copies import write_clean_sets
from pipelines._findings.origin import stored_recipe
from pipelines._findings.stored import findings_checksum, open_findings
from pipelines._folders import find_findings, local_folder

REPORTED_HITS = 8_000_000  # which keeps a report under 1.5 GB


@dataclass(frozen=True, kw_only=True)
class ReportResult(Report):
    """What `report.json` says, with its folder and the texts of the most repeated phrases."""

    folder: Path
    phrase_texts: dict[str, str]
    clean_sets: Path | None  # the folder, if they were written

    def __rich_console__(self, console: Console, *_: object) -> Iterator[RenderableType]:
        yield from render_report(self, self.phrase_texts, console.width)
        files = ", ".join((REPORT_FILE, *other_files(has_duplicates=bool(self.dedup))))
        yield Text(f"\nIn {one_line(str(self.folder))}: {files}")
        if self.clean_sets:
            rows = ", ".join(f"{name} ({each.clean:,})" for name, each in self.evals.items())
            yield Text(one_line(f"In {self.clean_sets}: the untouched rows of {rows}"))
        if self.evidence:
            yield Text("The report's files quote benchmark and corpus text.", style="bold yellow")


def report(
    mix: str | None = None,
    *,
    out: str | Path = "out",
    cache: str | Path | None = None,
    recipe: str | Path | None = None,
    control: str | None = None,
    words: int | None = None,
    evidence: bool = False,
    trust_code: bool = False,
    scores: str | Path | None = None,
    tasks: str | Sequence[str] = (),
    clean_sets: str | Path | None = None,
    max_hits: int = REPORTED_HITS,
) -> ReportResult:
    """Write OUT/report for a mix and the mixes before it, or for the latest run or scan.

    `control` replaces the recipe's, and `words` is the most words of each source to compare with
    it. With `evidence` the files quote items and documents; without, they hold no text of either.
    `recipe` says where the recipe is now, if it has moved. `scores` and `tasks` add the table of
    `rescore`. `clean_sets` is a folder for each eval set's untouched rows. More than `max_hits`
    hits are refused, since memory grows with them.
    """
    if tasks and scores is None:
        raise CleanmixError("--task chooses among the logs of --scores. Add --scores FOLDER.")
    folder = find_findings(Path(out), mix)
    findings, to = open_findings(folder), Path(out) / "report"
    if findings.hit_count > max_hits:
        raise DecontamError(
            f"{folder} has {findings.hit_count:,} hits, and a report takes up to {max_hits:,}. "
            "A million need as much as 170 MB. So many often come from a phrase that the items "
            "share, such as an instruction: list it under the eval set's `remove`, and run again. "
            f"If they are real, run `decontam report --max-hits {findings.hit_count}`."
        )
    if words is not None and (control or findings.control) is None:
        raise CleanmixError(
            "--words is the budget for comparing sources with a control, and the recipe names "
            f"none. Add --control with one of: {', '.join(findings.sources)}."
        )
    if control is not None:
        if control not in findings.sources:
            hint = did_you_mean(control, findings.sources)
            raise CleanmixError(f"--control: no source {control!r} was read. {hint}")
        findings = replace(findings, control=control)

    origin = partial(open_origin, folder, findings, cache, trust_code, recipe)
    scored = None
    if scores is not None:
        scored = rescore(
            scores, mix, tasks=tasks, out=out, cache=cache, recipe=recipe, trust_code=trust_code
        )
    written, summary, files = report_files(
        _with_fields(findings, folder),
        words=words,
        texts=origin() if evidence else None,
        scores=scored,
        not_checked=changed_evals(folder, findings, recipe),
    )
    sets = None if clean_sets is None else local_folder(clean_sets, "--clean-sets").expanduser()
    if sets:
        refuse_changed_evals(folder, findings, recipe)
        _write_clean_sets(origin(), sets)
    # By `made_from`, `publish` knows a report of an earlier build.
    save_report(summary | {"made_from": findings_checksum(folder)}, files, to)
    named = _phrase_texts(repeated_phrases(written), origin)
    return ReportResult(**vars(written), folder=to, phrase_texts=named, clean_sets=sets)


def _write_clean_sets(origin: Origin, to: Path) -> None:
    findings = origin.findings
    if not findings.evals or not exact_rules(findings.rules):
        raise CleanmixError(
            "--clean-sets needs an eval set and a rule that looks for shared words, and "
            f"{origin.folder} was made without. Add them, and run or scan again."
        )
    origin.items()  # refuses an eval set whose rows are no longer those that were checked
    subsets = item_subsets(findings, open_hits(findings))
    write_clean_sets(origin.workspace.evals, {n: each.touched for n, each in subsets.items()}, to)


def _with_fields(findings: Findings, folder: Path) -> Findings:
    """The oldest builds have the eval sets' fields only in the stored recipe, which may be gone."""
    try:
        specs = stored_recipe(folder).evals
    except CleanmixError:
        return findings
    evals = dict(findings.evals)
    for name in evals.keys() & specs:
        evals[name] = replace(evals[name], fields=evals[name].fields or specs[name].item_fields)
    return replace(findings, evals=evals)


def _phrase_texts(phrases: Sequence[Phrase], origin: Callable[[], Origin]) -> dict[str, str]:
    """Nothing if the recipe or the data is gone or would have to be downloaded."""
    if all(phrase.text is not None for phrase in phrases):
        return {phrase.id: phrase.text or "" for phrase in phrases}
    try:
        read = partial(origin().documents, download=False)
        excerpts = read_excerpts((phrase.example for phrase in phrases), read)
    except (CleanmixError, DecontamError, OSError):
        return {}
    return {phrase.id: phrase_text(excerpts[phrase.example]) for phrase in phrases}
