"""The `decontam` command line. Each command imports its function when run, so help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipelines._cli import shell
from pipelines._cli.shell import (
    CacheOption,
    JsonOption,
    OutOption,
    RecipeOption,
    TrustOption,
    WorkersOption,
)
from pipelines._errors import CleanmixError, warn

if TYPE_CHECKING:
    from pipelines._commands.report import ReportResult

# Errors leave with 1 and wrong usage with 2, so that CI can tell an overlap from either.
OVERLAP_FOUND = 3

app = shell.new_app("Find benchmark items in training text, and report what overlaps.")


def _option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Text, Texts, Number = str | None, list[str] | None, int | None
MixArgument = Annotated[
    Text, typer.Argument(metavar="[MIX]", help="A built mix. Default: the latest run or scan.")
]
ControlOption = Annotated[Text, _option("SOURCE", "The source to compare the others with.")]
EvidenceOption = Annotated[
    bool, _flag("--evidence", "Quote items and documents in the report files.")
]


@app.command()
def report(
    mix: MixArgument = None,
    control: ControlOption = None,
    words: Annotated[
        Text, _option("N", "Compare with the control on at most N words, such as 50M.")
    ] = None,
    evidence: EvidenceOption = False,
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print the overlap of a run or a scan, and write the report files."""
    from pipelines._commands.report import report

    result = report(
        mix,
        out=out,
        cache=cache,
        control=control,
        words=_count(words),
        evidence=evidence,
        trust_code=trust_code,
    )
    _show_report(result, as_json)


@app.command()
def scan(
    files: Annotated[
        Texts, typer.Argument(metavar="[FILES]...", help="Default: the recipe's sources.")
    ] = None,
    evals: Annotated[
        Texts, _option("NAME_OR_FILE", "A preset, such as piqa, or a file. Repeatable.", "--eval")
    ] = None,
    sources: Annotated[
        Texts, _option("NAME", "Only this source of the recipe. Repeatable.", "--source")
    ] = None,
    text: Annotated[Text, _option("TEMPLATE", "A document of FILES. Default: {text}.")] = None,
    question: Annotated[Text, _option("TEMPLATE", "An eval file's question.")] = None,
    choices: Annotated[
        Texts,
        _option("TEMPLATE", "A choice, repeatable, or one list column.", "--choice", "--choices"),
    ] = None,
    answer: Annotated[
        Text, _option("TEMPLATE", "The right choice's index or label, or the answer's text.")
    ] = None,
    labels: Annotated[
        Texts,
        _option(
            "LABEL", "A choice's label, repeatable, or one list column.", "--label", "--labels"
        ),
    ] = None,
    drop: Annotated[
        Texts, _option("RULES", "Rules that drop, or none. Default: 13-gram,short.")
    ] = None,
    audit: Annotated[
        Texts, _option("RULES", "Rules that only report, or none. Default: 10-gram.")
    ] = None,
    word_mode: Annotated[Text, _option("MODE", "How text is split: unicode or simple.")] = None,
    min_coverage: Annotated[
        float | None, _option("SHARE", "Drop only what holds this share of an item, 0 to 1.")
    ] = None,
    control: Annotated[
        Text, _option("SOURCE", "The source or file to compare the others with.")
    ] = None,
    words: Annotated[
        Text, _option("N", "Sample about N words of each source, such as 50M, and compare on N.")
    ] = None,
    keep: Annotated[
        Path | None, _option("DIR", "Write copies without the dropped documents here.")
    ] = None,
    fail_on_overlap: Annotated[
        bool,
        _flag("--fail-on-overlap", f"Exit with {OVERLAP_FOUND} if a drop rule finds a document."),
    ] = False,
    skip_bad_rows: Annotated[
        bool, _flag("--skip-bad-rows", "Count damaged rows of FILES instead of stopping.")
    ] = False,
    evidence: EvidenceOption = False,
    recipe: RecipeOption = Path("sources.toml"),
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    workers: WorkersOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Scan whole sources, or the files named, and write the report files."""
    import pipelines

    result = pipelines.scan(
        files or (),
        evals=evals or (),
        sources=sources or (),
        text=text,
        question=question,
        choices=choices or (),
        answer=answer,
        labels=labels,
        drop=_rules(drop),
        audit=_rules(audit),
        word_mode=word_mode,
        min_coverage=min_coverage,
        control=control,
        words=_count(words),
        keep=keep,
        skip_bad_rows=skip_bad_rows,
        evidence=evidence,
        recipe=recipe,
        out=out,
        cache=cache,
        workers=workers,
        trust_code=trust_code,
    )
    _show_report(result, as_json)
    if fail_on_overlap:
        _fail_on_overlap(result)


@app.command()
def show(
    mix: MixArgument = None,
    source: Annotated[Text, _option("NAME", "Only this source.")] = None,
    file: Annotated[Text, _option("NAME", "Only this file, as the report names it.")] = None,
    row: Annotated[Number, _option("N", "Only this row of a file, from 0.", min=0)] = None,
    eval: Annotated[Text, _option("NAME", "Only this eval set.")] = None,
    item: Annotated[Number, _option("N", "Only this item, from 0.", min=0)] = None,
    rule: Annotated[Text, _option("NAME", "Only this rule.")] = None,
    phrase: Annotated[Text, _option("ID", "Only this phrase of the report.")] = None,
    limit: Annotated[int, _option("N", "How many to print.", min=1)] = 5,
    context: Annotated[int, _option("N", "Characters on each side of a match.", min=0)] = 200,
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print items beside the documents that hit them, with the match marked."""
    from pipelines._commands.show import show

    result = show(
        mix,
        source=source,
        file=file,
        row=row,
        eval=eval,
        item=item,
        rule=rule,
        phrase=phrase,
        limit=limit,
        context=context,
        out=out,
        cache=cache,
        trust_code=trust_code,
    )
    shell.show(result, as_json)


@app.command()
def publish(
    repo: Annotated[str, typer.Argument(help="A Hub dataset repository, as owner/name.")],
    dry_run: Annotated[bool, _flag("--dry-run", "List what would go, and send nothing.")] = False,
    private: Annotated[bool, _flag("--private", "Make a new repository private.")] = False,
    allow_evidence: Annotated[
        bool, _flag("--allow-evidence", "Upload a report that quotes benchmark and corpus text.")
    ] = False,
    out: OutOption = Path("out"),
    as_json: JsonOption = False,
) -> None:
    """Upload the report to a Hub dataset repository, in one commit."""
    from pipelines._commands.publish import publish

    result = publish(repo, out=out, dry_run=dry_run, private=private, allow_evidence=allow_evidence)
    shell.show(result, as_json)


def main() -> None:
    shell.main(app)


def _count(words: str | None) -> int | None:
    if words is None:
        return None
    from pipelines._recipe.values import parse_count

    try:
        return parse_count(words)
    except ValueError as error:
        raise CleanmixError(f"--words: {error}.") from None


def _rules(given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    rules = [rule.strip() for each in given for rule in each.split(",")]
    return [] if rules == ["none"] else rules


def _show_report(result: "ReportResult", as_json: bool) -> None:
    import json

    # The file itself, as the result also quotes phrases, which must not be published by accident.
    shown = json.loads((result.folder / "report.json").read_bytes()) if as_json else result
    shell.show(shown, as_json)


def _fail_on_overlap(result: "ReportResult") -> None:
    if not result.evals or not result.rules.names:
        raise CleanmixError("--fail-on-overlap needs an eval set and a rule, or it cannot fail.")
    flagged = sum(source.flagged for source in result.sources.values())
    # With no drop rule, the audit rules are all that the user can have meant.
    if flagged or (result.hits and not result.rules.drop):
        found = f"documents that a drop rule finds: {flagged:,}" if flagged else "an audit rule hit"
        typer.echo(f"overlap: {found}. `decontam show` prints the text.", err=True)
        raise typer.Exit(OVERLAP_FOUND)
    if not all(source.complete for source in result.sources.values()):
        warn("No overlap was found, but some sources were read only in part.")
