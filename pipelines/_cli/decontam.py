"""The `decontam` command: scan for benchmark items, and report what overlaps."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from click import argument

import pipelines
from pipelines._cli import shell
from pipelines._cli.shell import (
    CACHE,
    EXECUTOR,
    MOVED_RECIPE,
    OUT,
    RECIPE,
    TRUST_CODE,
    WORKERS,
    answer,
    flag,
    number,
    option,
    path,
    repeatable,
    shared,
)
from pipelines._errors import CleanmixError
from pipelines._runtime.progress import note

app = shell.App("Find benchmark items in training text, and report what overlaps.")

# Errors leave with 1 and wrong usage with 2, so that CI can tell an overlap from either.
OVERLAP_FOUND = 3

_WITH_ESCAPES = ("text", "dedup_key", "question", "answer", "separator", "eval_separator")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\"}

_ABOUT_MIX = "MIX is a built mix. Default: the latest run or scan."
_EVIDENCE = flag("--evidence", "Quote items and documents in the report files.")
_TASKS = repeatable("--task tasks", "NAME", "Score only this task or group, or a glob.")


@app.command(epilog=_ABOUT_MIX)
@argument("mix", required=False)
@option("--control", "SOURCE", "The source to compare the others with.")
@option("--words", "N", "Compare with the control on at most N words, such as 50M.")
@path("--scores", "DIR", "Add the table of `rescore` for these logs.")
@path("--clean-sets", "DIR", "Write each eval set's untouched rows here.")
@option("--max-hits", "N", "Refuse more hits than this. Default: 8M.")
@shared(_TASKS, _EVIDENCE, MOVED_RECIPE, OUT, CACHE, TRUST_CODE)
def report(words: str | None, max_hits: str | None, as_json: bool, **options: Any) -> None:
    """Print the overlap of a run or a scan, and write the report files."""
    options |= {"words": _count(words, "--words"), "max_hits": _count(max_hits, "--max-hits")}
    _show_report(shell.call(pipelines.report, options), as_json)


@app.command(epilog=_ABOUT_MIX)
@argument("folder", type=Path)
@argument("mix", required=False)
@shared(_TASKS, MOVED_RECIPE, OUT, CACHE, TRUST_CODE)
def rescore(**options: Any) -> None:
    """Score lm-eval's --log_samples output on all, clean and touched items.

    FOLDER is lm-eval's --output_path, or one results file.
    """
    answer(pipelines.rescore, options)


@app.command()
@argument("files", nargs=-1)
@repeatable("--eval evals", "NAME_OR_FILE", "A preset, such as piqa, or a file.")
@repeatable("--source sources", "NAME", "Only this source of the recipe.")
@option("--text", "TEMPLATE", "A document of FILES. Default: {text}.")
@option("--format", "ENDING", "Read FILES as, say, jsonl.zst.")
@option("--columns", "A,B,...", "The columns of FILES with no header.")
@flag("--quotes/--no-quotes", "Whether quotes in FILES enclose cells.", default=None)
@option("--records", "PATH", "The rows of FILES, such as 'data[*]'.")
@option("--separator", "TEXT", "What parts documents in plain FILES.")
@option("--question", "TEMPLATE", "An eval file's question.")
@repeatable("--choice --choices choices", "TEMPLATE", "A choice, or one list column.")
@option("--answer", "TEMPLATE", "The right choice's index or label, or the answer's text.")
@repeatable("--label --labels labels", "LABEL", "A choice's label, or one list column.")
@option("--eval-format", "ENDING", "--format, for eval files.")
@option("--eval-columns", "A,B,...", "--columns, for eval files.")
@flag("--eval-quotes/--no-eval-quotes", "--quotes, for eval files.", default=None)
@option("--eval-records", "PATH", "--records, for eval files.")
@option("--eval-separator", "TEXT", "--separator, for eval files.")
@flag("--allow-unchecked", "Go on though most items are too short to be found.")
@repeatable("--drop", "RULES", "Rules that drop, or none. Default: 13-gram,short,altered.")
@repeatable("--audit", "RULES", "Rules that only report, or none. Default: 10-gram.")
@option("--word-mode", "MODE", "How text is split: unicode or simple.")
@option("--min-coverage", "0..1", "Drop only what holds this share of an item.", type=float)
@option("--control", "SOURCE", "The source or file to compare the others with.")
@option("--words", "N", "Sample about N words of each source, such as 50M, and compare on N.")
@option("--dedup", "RULE", "Also remove duplicates: exact or near. An earlier file keeps the copy.")
@option("--dedup-key", "TEMPLATE", "What --dedup compares of FILES.")
@path("--keep", "DIR", "Write copies without the dropped documents here.")
@flag("--fail-on-overlap strict", f"Exit with {OVERLAP_FOUND} if a drop rule finds a document.")
@flag("--skip-bad-rows", "Count damaged rows of FILES instead of stopping.")
@shared(_EVIDENCE, WORKERS, RECIPE, OUT, CACHE, TRUST_CODE, EXECUTOR)
def scan(as_json: bool, **options: Any) -> None:
    """Scan FILES, or else the recipe's sources, and write the report files."""
    options |= {name: _unescaped(options[name]) for name in _WITH_ESCAPES if options[name]}
    options |= {name: _rules(options[name]) for name in ("drop", "audit") if options[name]}
    options["choices"] = tuple(map(_unescaped, options["choices"]))
    with shell.heavy_work(options) as slurm:
        options |= {"words": _count(options["words"], "--words"), "slurm": slurm}
        result = shell.call(pipelines.scan, options)
    _show_report(result, as_json)
    if (keep := options["keep"]) and any(source.kept for source in result.sources.values()):
        note(f"The copies without the dropped documents are in {keep}.")
    elif keep:
        note(f"No document was kept, so none was copied to {keep}.")
    if options["strict"]:
        _fail_on_overlap(result)


@app.command(epilog=_ABOUT_MIX)
@argument("mix", required=False)
@option("--source", "NAME", "Only this source.")
@option("--file", "NAME", "Only this file, as the report names it.")
@number("--row", "Only this row of a file, from 0.", least=0)
@option("--eval", "NAME", "Only this eval set.")
@number("--item", "Only this item, from 0.", least=0)
@option("--rule", "NAME", "Only this rule.")
@option("--phrase", "ID", "Only this phrase of the report.")
@flag("--duplicates", "Print removed duplicates beside the copies that were kept.")
@number("--limit", "How many to print. Default: 5.", least=1)
@number("--context", "Characters on each side of a match. Default: 200.", least=0)
@shared(MOVED_RECIPE, OUT, CACHE, TRUST_CODE)
def show(**options: Any) -> None:
    """Print items beside the documents that hit them, with the match marked."""
    answer(pipelines.show, options)


@app.command()
def presets(**options: Any) -> None:
    """List the eval sets that need only a name."""
    answer(pipelines.presets, options)


@app.command()
@argument("repo")
@flag("--dry-run", "List what would go, and send nothing.")
@flag("--private", "Make a new repository private.")
@flag("--allow-evidence", "Upload a report that quotes benchmark and corpus text.")
@OUT
def publish(**options: Any) -> None:
    """Upload the report to REPO, a Hub dataset repository, in one commit."""
    answer(pipelines.publish, options)


def main() -> None:
    shell.main(app)


def _count(given: str | None, name: str) -> int | None:
    from pipelines._recipe.value_types import parse_count

    try:
        return None if given is None else parse_count(given)
    except ValueError as error:
        raise CleanmixError(f"{name}: {error}.") from None


def _show_report(result: "pipelines.ReportResult", as_json: bool) -> None:
    # Print report.json and not the result, whose quoted phrases must not be published by accident.
    shown = json.loads((result.folder / "report.json").read_bytes()) if as_json else result
    shell.show(shown, as_json)


def _unescaped(template: str) -> str:
    """A shell leaves the escapes of a template copied from a recipe as they are."""
    return re.sub(r"\\([nrt\\])", lambda found: _ESCAPES[found[1]], template)


def _rules(given: tuple[str, ...]) -> list[str]:
    rules = [rule.strip() for each in given for rule in each.split(",")]
    return [] if rules == ["none"] else rules


def _fail_on_overlap(result: "pipelines.ReportResult") -> None:
    from pipelines._commands.verdict import overlap_in

    if found := overlap_in(result):
        print(f"overlap: {found}. `decontam show` prints the text.", file=sys.stderr)
        sys.exit(OVERLAP_FOUND)
