"""The `decontam` command line. Each command imports its function when run, so help is instant."""

from pathlib import Path
from typing import Annotated

import typer

from pipelines._cli import shell
from pipelines._cli.decontam_options import (
    ControlOption,
    EvidenceOption,
    MixArgument,
    Number,
    Text,
    count_of,
    flag,
    option,
    show_report,
)
from pipelines._cli.decontam_scan import scan
from pipelines._cli.shell import (
    CacheOption,
    JsonOption,
    MovedRecipeOption,
    OutOption,
    TrustOption,
)

app = shell.new_app("Find benchmark items in training text, and report what overlaps.")


@app.command()
def report(
    mix: MixArgument = None,
    control: ControlOption = None,
    words: Annotated[
        Text, option("N", "Compare with the control on at most N words, such as 50M.")
    ] = None,
    evidence: EvidenceOption = False,
    recipe: MovedRecipeOption = None,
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
        recipe=recipe,
        control=control,
        words=count_of(words),
        evidence=evidence,
        trust_code=trust_code,
    )
    show_report(result, as_json)


app.command()(scan)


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
    limit: Annotated[int, option("N", "How many to print.", min=1)] = 5,
    context: Annotated[int, option("N", "Characters on each side of a match.", min=0)] = 200,
    recipe: MovedRecipeOption = None,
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
        recipe=recipe,
        trust_code=trust_code,
    )
    shell.show(result, as_json)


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
    from pipelines._commands.publish import publish

    result = publish(repo, out=out, dry_run=dry_run, private=private, allow_evidence=allow_evidence)
    shell.show(result, as_json)


def main() -> None:
    shell.main(app)
