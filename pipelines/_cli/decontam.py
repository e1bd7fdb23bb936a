"""The `decontam` command: scan for benchmark items, and report what overlaps."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

import pipelines
from pipelines._cli import shell
from pipelines._cli.shell import CacheOption, JsonOption, OutOption, TrustOption
from pipelines._errors import CleanmixError
from pipelines._runtime.progress import note

app = shell.new_app("Find benchmark items in training text, and report what overlaps.")

# Errors leave with 1 and wrong usage with 2, so that CI can tell an overlap from either.
OVERLAP_FOUND = 3

_WITH_ESCAPES = ("text", "dedup_key", "question", "answer", "separator", "eval_separator")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}


def option(metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Text = str | None
Texts = list[str] | None
Number = int | None
MixArgument = Annotated[Text, typer.Argument(help="A built mix. Default: the latest run or scan.")]
ControlOption = Annotated[Text, option("SOURCE", "The source to compare the others with.")]
EvidenceOption = Annotated[
    bool, flag("--evidence", "Quote items and documents in the report files.")
]
TasksOption = Annotated[
    Texts, option("NAME", "Score only this task or group, or a glob. Repeatable.", "--task")
]


@app.command()
def report(
    mix: MixArgument = None,
    control: ControlOption = None,
    words: Annotated[
        Text, option("N", "Compare with the control on at most N words, such as 50M.")
    ] = None,
    evidence: EvidenceOption = False,
    scores: Annotated[
        Path | None, option("FOLDER", "Add the table of `rescore` for these logs.")
    ] = None,
    tasks: TasksOption = None,
    clean_sets: Annotated[
        Path | None, option("DIR", "Write each eval set's untouched rows here.")
    ] = None,
    max_hits: Annotated[Text, option("N", "Refuse more hits than this. Default: 8M.")] = None,
    recipe: shell.MovedRecipeOption = None,
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print the overlap of a run or a scan, and write the report files."""
    given = locals() | {"words": _count_of(words), "max_hits": _count_of(max_hits, "--max-hits")}
    given = {name: value for name, value in given.items() if value is not None}
    _show_report(shell.call(pipelines.report, given), as_json)


@app.command()
def rescore(
    folder: Annotated[Path, typer.Argument(help="lm-eval's --output_path, or one results file.")],
    mix: MixArgument = None,
    tasks: TasksOption = None,
    recipe: shell.MovedRecipeOption = None,
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score lm-eval's --log_samples output on all, clean and touched items."""
    shell.answer(pipelines.rescore, locals(), tasks=tasks or ())


@app.command()
def scan(
    files: Annotated[Texts, typer.Argument(help="Default: the recipe's sources.")] = None,
    evals: Annotated[
        Texts, option("NAME_OR_FILE", "A preset, such as piqa, or a file. Repeatable.", "--eval")
    ] = None,
    sources: Annotated[
        Texts, option("NAME", "Only this source of the recipe. Repeatable.", "--source")
    ] = None,
    text: Annotated[Text, option("TEMPLATE", "A document of FILES. Default: {text}.")] = None,
    format: Annotated[Text, option("ENDING", "Read FILES as, say, jsonl.zst.")] = None,
    columns: Annotated[Text, option("A,B,...", "The columns of FILES with no header.")] = None,
    quotes: Annotated[
        bool | None, flag("--quotes/--no-quotes", "Whether quotes in FILES enclose cells.")
    ] = None,
    records: Annotated[Text, option("PATH", "The rows of FILES, such as 'data[*]'.")] = None,
    separator: Annotated[Text, option("TEXT", "What parts documents in plain FILES.")] = None,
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
    eval_format: Annotated[Text, option("ENDING", "--format, for eval files.")] = None,
    eval_columns: Annotated[Text, option("A,B,...", "--columns, for eval files.")] = None,
    eval_quotes: Annotated[
        bool | None, flag("--eval-quotes/--no-eval-quotes", "--quotes, for eval files.")
    ] = None,
    eval_records: Annotated[Text, option("PATH", "--records, for eval files.")] = None,
    eval_separator: Annotated[Text, option("TEXT", "--separator, for eval files.")] = None,
    allow_unchecked: Annotated[
        bool, flag("--allow-unchecked", "Go on though most items are too short to be found.")
    ] = False,
    drop: Annotated[
        Texts, option("RULES", "Rules that drop, or none. Default: 13-gram,short,altered.")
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
    dedup: Annotated[
        Text,
        option("RULE", "Also remove duplicates: exact or near. An earlier file keeps the copy."),
    ] = None,
    dedup_key: Annotated[Text, option("TEMPLATE", "What --dedup compares of FILES.")] = None,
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
    recipe: shell.RecipeOption = Path("sources.toml"),
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    workers: shell.WorkersOption = None,
    executor: shell.ExecutorOption = shell.Executor.local,
    partition: shell.PartitionOption = None,
    time: shell.TimeOption = None,
    memory: shell.MemoryOption = None,
    account: shell.AccountOption = None,
    qos: shell.QosOption = None,
    sbatch: shell.SbatchOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Scan whole sources, or the files named, and write the report files."""
    given = {name: value for name, value in locals().items() if value is not None}
    with shell.heavy_work(workers, executor):
        result = shell.call(
            pipelines.scan,
            given,
            **{name: _unescaped(given[name]) for name in _WITH_ESCAPES if name in given},
            choices=[*map(_unescaped, choices or ())],
            drop=_rules(drop),
            audit=_rules(audit),
            words=_count_of(words),
            strict=fail_on_overlap,
        )
    _show_report(result, as_json)
    if keep and any(source.kept for source in result.sources.values()):
        note(f"The copies without the dropped documents are in {keep}.")
    elif keep:
        note(f"No document was kept, so none was copied to {keep}.")
    if fail_on_overlap:
        _fail_on_overlap(result)


@app.command()
def show(
    mix: MixArgument = None,
    source: Annotated[Text, option("NAME", "Only this source.")] = None,
    file: Annotated[Text, option("NAME", "Only this file, as the report names it.")] = None,
    row: Annotated[Number, option("N", "Only this row of a file, from 0.", min=0)] = None,
    eval: Annotated[Text, option("NAME", "Only this eval set.")] = None,
    item: Annotated[Number, option("N", "Only this item, from 0.", min=0)] = None,
    rule: Annotated[Text, option("NAME", "Only this rule.")] = None,
    phrase: Annotated[Text, option("ID", "Only this phrase of the report.")] = None,
    duplicates: Annotated[
        bool, flag("--duplicates", "Print removed duplicates beside the copies that were kept.")
    ] = False,
    limit: Annotated[int, option("N", "How many to print.", min=1)] = 5,
    context: Annotated[int, option("N", "Characters on each side of a match.", min=0)] = 200,
    recipe: shell.MovedRecipeOption = None,
    out: OutOption = Path("out"),
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print items beside the documents that hit them, with the match marked."""
    shell.answer(pipelines.show, locals())


@app.command()
def presets(as_json: JsonOption = False) -> None:
    """List the eval sets that need only a name."""
    shell.answer(pipelines.presets, locals())


@app.command()
def publish(
    repo: Annotated[str, typer.Argument(help="A Hub dataset repository, as owner/name.")],
    dry_run: Annotated[bool, flag("--dry-run", "List what would go, and send nothing.")] = False,
    private: Annotated[bool, flag("--private", "Make a new repository private.")] = False,
    allow_evidence: Annotated[
        bool, flag("--allow-evidence", "Upload a report that quotes benchmark and corpus text.")
    ] = False,
    out: OutOption = Path("out"),
    as_json: JsonOption = False,
) -> None:
    """Upload the report to a Hub dataset repository, in one commit."""
    shell.answer(pipelines.publish, locals())


def main() -> None:
    shell.main(app)


def _count_of(given: str | None, name: str = "--words") -> int | None:
    if given is None:
        return None

    from pipelines._recipe.value_types import parse_count

    try:
        return parse_count(given)
    except ValueError as error:
        raise CleanmixError(f"{name}: {error}.") from None


def _show_report(result: "pipelines.ReportResult", as_json: bool) -> None:
    # Print report.json and not the result, whose quoted phrases must not be published by accident.
    shown = json.loads((result.folder / "report.json").read_bytes()) if as_json else result
    shell.show(shown, as_json)


def _unescaped(template: str) -> str:
    """A shell leaves the escapes of a template copied from a recipe as they are."""
    return re.sub(r"\\([nrt\\])", lambda found: _ESCAPES[found[1]], template)


def _rules(given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    rules = [rule.strip() for each in given for rule in each.split(",")]
    return [] if rules == ["none"] else rules


def _fail_on_overlap(result: "pipelines.ReportResult") -> None:
    from pipelines._commands.verdict import overlap_in

    if found := overlap_in(result):
        typer.echo(f"overlap: {found}. `decontam show` prints the text.", err=True)
        raise typer.Exit(OVERLAP_FOUND)
