"""The options of `decontam scan`, and its exit status for CI."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipelines._cli import cluster
from pipelines._cli.decontam_options import (
    EvidenceOption,
    Text,
    Texts,
    count_of,
    flag,
    option,
    show_report,
)
from pipelines._cli.shell import (
    CacheOption,
    JsonOption,
    OutOption,
    RecipeOption,
    TrustOption,
    WorkersOption,
)
from pipelines._errors import CleanmixError, warn
from pipelines._progress import note

if TYPE_CHECKING:
    from pipelines._commands.report import ReportResult

# Errors leave with 1 and wrong usage with 2, so that CI can tell an overlap from either.
OVERLAP_FOUND = 3

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def scan(
    files: Annotated[Texts, typer.Argument(help="Default: the recipe's sources.")] = None,
    evals: Annotated[
        Texts, option("NAME_OR_FILE", "A preset, such as piqa, or a file. Repeatable.", "--eval")
    ] = None,
    sources: Annotated[
        Texts, option("NAME", "Only this source of the recipe. Repeatable.", "--source")
    ] = None,
    text: Annotated[Text, option("TEMPLATE", "A document of FILES. Default: {text}.")] = None,
    question: Annotated[Text, option("TEMPLATE", "An eval file's question.")] = None,
    choices: Annotated[
        Texts,
        option("TEMPLATE", "A choice, repeatable, or one list column.", "--choice", "--choices"),
    ] = None,
    answer: Annotated[
        Text, option("TEMPLATE", "The right choice's index or label, or the answer's text.")
    ] = None,
    labels: Annotated[
        Texts,
        option("LABEL", "A choice's label, repeatable, or one list column.", "--label", "--labels"),
    ] = None,
    drop: Annotated[
        Texts, option("RULES", "Rules that drop, or none. Default: 13-gram,short.")
    ] = None,
    audit: Annotated[
        Texts, option("RULES", "Rules that only report, or none. Default: 10-gram.")
    ] = None,
    word_mode: Annotated[Text, option("MODE", "How text is split: unicode or simple.")] = None,
    min_coverage: Annotated[
        float | None, option("SHARE", "Drop only what holds this share of an item, 0 to 1.")
    ] = None,
    control: Annotated[
        Text, option("SOURCE", "The source or file to compare the others with.")
    ] = None,
    words: Annotated[
        Text, option("N", "Sample about N words of each source, such as 50M, and compare on N.")
    ] = None,
    keep: Annotated[
        Path | None, option("DIR", "Write copies without the dropped documents here.")
    ] = None,
    fail_on_overlap: Annotated[
        bool,
        flag("--fail-on-overlap", f"Exit with {OVERLAP_FOUND} if a drop rule finds a document."),
    ] = False,
    skip_bad_rows: Annotated[
        bool, flag("--skip-bad-rows", "Count damaged rows of FILES instead of stopping.")
    ] = False,
    evidence: EvidenceOption = False,
    recipe: RecipeOption = Path("sources.toml"),
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    workers: WorkersOption = None,
    executor: cluster.ExecutorOption = cluster.Executor.local,
    partition: cluster.PartitionOption = None,
    time: cluster.TimeOption = None,
    memory: cluster.MemoryOption = None,
    account: cluster.AccountOption = None,
    qos: cluster.QosOption = None,
    sbatch: cluster.SbatchOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Scan whole sources, or the files named, and write the report files."""
    import pipelines

    result = pipelines.scan(
        files or (),
        evals=evals or (),
        sources=sources or (),
        text=text and _unescaped(text),
        question=question and _unescaped(question),
        choices=[*map(_unescaped, choices or ())],
        answer=answer and _unescaped(answer),
        labels=labels,
        drop=_rules(drop),
        audit=_rules(audit),
        word_mode=word_mode,
        min_coverage=min_coverage,
        control=control,
        words=count_of(words),
        keep=keep,
        skip_bad_rows=skip_bad_rows,
        evidence=evidence,
        recipe=recipe,
        out=out,
        cache=cache,
        workers=workers,
        slurm=cluster.slurm_of(
            executor,
            sbatch,
            partition=partition,
            time=time,
            memory=memory,
            account=account,
            qos=qos,
        ),
        trust_code=trust_code,
    )
    show_report(result, as_json)
    if keep:
        note(f"The copies without the dropped documents are in {keep}.")
    if not choices and answer is None:
        _warn_of_bare_questions(result, evals or [])
    if fail_on_overlap:
        _fail_on_overlap(result)


def _unescaped(template: str) -> str:
    """A shell leaves the escapes of a template copied from a recipe as they are."""
    return re.sub(r"\\([nrt\\])", lambda found: _ESCAPES[found[1]], template)


def _rules(given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    rules = [rule.strip() for each in given for rule in each.split(",")]
    return [] if rules == ["none"] else rules


def _warn_of_bare_questions(result: "ReportResult", evals: list[str]) -> None:
    named = {Path(file).name for file in evals if Path(file).is_file()}
    for name, each in result.evals.items():
        if each.unchecked and any(Path(pin.name).name in named for pin in each.pins):
            warn(
                f"{name}: {each.unchecked:,} of {each.items:,} questions are too short to check "
                "alone. Add --answer, and --choices if there are any."
            )


def _fail_on_overlap(result: "ReportResult") -> None:
    if set(result.rules.names) <= {"similar"}:
        raise CleanmixError("--fail-on-overlap needs an N-gram rule or short, or it cannot fail.")
    flagged = sum(source.flagged for source in result.sources.values())
    # With no drop rule, the audit rules are all that the user can have meant.
    if flagged or (result.hits and not result.rules.drop):
        found = f"the drop rules find {flagged:,} of the documents" if flagged else "audit hits"
        typer.echo(f"overlap: {found}. `decontam show` prints the text.", err=True)
        raise typer.Exit(OVERLAP_FOUND)
    if not all(source.complete for source in result.sources.values()):
        warn("No overlap was found, but some sources were read only in part.")
