"""What `decontam report`, `scan` and `show` share: options, and printing a report."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pipelines._cli import shell
from pipelines._errors import CleanmixError

if TYPE_CHECKING:
    from pipelines._commands.report import ReportResult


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


def count_of(words: str | None) -> int | None:
    if words is None:
        return None

    from pipelines._recipe.values import parse_count

    try:
        return parse_count(words)
    except ValueError as error:
        raise CleanmixError(f"--words: {error}.") from None


def show_report(result: "ReportResult", as_json: bool) -> None:
    import json

    # The file itself, as the result also quotes phrases, which must not be published by accident.
    shown = json.loads((result.folder / "report.json").read_bytes()) if as_json else result
    shell.show(shown, as_json)
