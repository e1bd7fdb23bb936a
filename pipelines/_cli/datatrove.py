"""The `datatrove` command: from a recipe to shards."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import pipelines
from pipelines._cli import shell
from pipelines._cli.shell import CacheOption, JsonOption, OutOption, TrustOption, answer

app = shell.new_app("Build pinned, decontaminated, exactly mixed token shards from sources.toml.")

_RECIPE, _OUT = Path("sources.toml"), Path("out")
_NOT_CHECKED = 3  # 1 is a breach or an error, and 2 is wrong usage

MixArgument = Annotated[str, Argument(metavar="MIX", help="A mix of the recipe.")]
PilotOutOption = Annotated[
    Path | None,
    Option("--out", help="The output folder.", show_default="out, or out/pilot with --scale"),
]
BytesOption = Annotated[str, Option(metavar="SIZE", help="Of text in the sample.")]
ScaleOption = Annotated[float | None, Option(help="Multiply every mix's steps, for a pilot.")]


ExportFormat = StrEnum("ExportFormat", "nanotron megatron llmc nanogpt olmo parquet")


@app.command()
def init(
    template: Annotated[str, Argument(help="starter, mantis-50m or pulvis-v2.")] = "starter",
    as_json: JsonOption = False,
) -> None:
    """Write a recipe here. Overwrites nothing."""
    answer(pipelines.init, locals())


@app.command()
def lock(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Pins to move, or `algorithm`.")
    ] = None,
    update: Annotated[bool, Option("--update", help="Move pins to their branches' heads.")] = False,
    recipe: shell.RecipeOption = _RECIPE,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pin every Hub source, eval set and tokenizer in sources.lock."""
    if names and not update:
        raise typer.BadParameter("a name needs --update before it.")
    answer(pipelines.lock, locals(), update=names or update)


@app.command()
def plan(
    mix: MixArgument,
    fit: Annotated[bool, Option("--fit", help="Print shares that pass no epoch cap.")] = False,
    even: Annotated[bool, Option("--even", help="Fit shares as equal as the caps allow.")] = False,
    workers: shell.WorkersOption = None,
    scale: ScaleOption = None,
    recipe: shell.RecipeOption = _RECIPE,
    out: PilotOutOption = None,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show what a run would need, download and do."""
    answer(pipelines.plan, locals())


@app.command()
def run(
    mixes: Annotated[list[str], Argument(metavar="MIX...", help="Mixes of the recipe.")],
    workers: shell.WorkersOption = None,
    scale: ScaleOption = None,
    recipe: shell.RecipeOption = _RECIPE,
    out: PilotOutOption = None,
    cache: CacheOption = None,
    locked: Annotated[bool, Option("--locked", help="Refuse a missing or outdated lock.")] = False,
    delete_downloads: Annotated[
        bool, Option("--delete-downloads", help="Delete raw files once they are processed.")
    ] = False,
    trust_code: TrustOption = False,
    executor: shell.ExecutorOption = shell.Executor.local,
    partition: shell.PartitionOption = None,
    time: shell.TimeOption = None,
    memory: shell.MemoryOption = None,
    account: shell.AccountOption = None,
    qos: shell.QosOption = None,
    sbatch: shell.SbatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Build each MIX and the mixes before it."""
    with shell.heavy_work(workers, executor):
        answer(pipelines.run_many, locals())


@app.command()
def sample(
    mix: MixArgument,
    to: Annotated[Path, Option(metavar="FILE.jsonl", help="A new file to write.")],
    bytes: BytesOption = "200MB",
    workers: shell.WorkersOption = None,
    recipe: shell.RecipeOption = _RECIPE,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write clean training text, in MIX's shares by bytes."""
    answer(pipelines.sample, locals())


@app.command()
def tokenizer(
    mix: MixArgument,
    vocab_size: Annotated[int, Option(help="All tokens, bytes and special ones included.")],
    to: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    bytes: BytesOption = "200MB",
    digits: Annotated[
        int | None, Option(metavar="1|2|3", help="Cut numbers into so many digits, from the left.")
    ] = None,
    special: Annotated[
        list[str] | None,
        Option(
            metavar="TOKEN",
            help="A special token. Repeatable; the first is id 0 and ends documents.",
            show_default="<|endoftext|>",
        ),
    ] = None,
    workers: shell.WorkersOption = None,
    recipe: shell.RecipeOption = _RECIPE,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a byte-level BPE on a sample of MIX."""
    answer(pipelines.tokenizer, locals(), special=special or ())


@app.command()
def suggest(
    sweep: Annotated[str, Argument(metavar="SWEEP", help="A built sweep, or a CSV of runs.")],
    weights: Annotated[
        str | None, Option(metavar="NAME=2,...", help="Aim at this weighted mean of the results.")
    ] = None,
    chart: Annotated[Path | None, Option(metavar="FILE.svg", help="Also draw the fit.")] = None,
    table: Annotated[bool, Option("--table", help="Only print the runs, as CSV.")] = False,
    out: OutOption = _OUT,
    as_json: JsonOption = False,
) -> None:
    """Suggest shares from the results of a sweep's runs."""
    answer(pipelines.suggest, locals(), weights=weights and _weights(weights))


def _weights(text: str) -> dict[str, float]:
    pairs = [each.rpartition("=") for each in text.split(",")]
    with suppress(ValueError):
        if len(found := {name.strip(): float(number) for name, _, number in pairs}) == len(pairs):
            return found
    raise typer.BadParameter("--weights names each result once, as in web=2,arc_error=1.")


@app.command()
def inspect(
    mix: Annotated[str | None, Argument(metavar="[MIX]", help="A built mix.")] = None,
    step: Annotated[int | None, Option(help="Decode this step's batch.")] = None,
    rows: Annotated[list[int] | None, Option("--row", help="Only this row. Repeatable.")] = None,
    source: Annotated[str | None, Option(help="Preview this source's documents.")] = None,
    limit: Annotated[int | None, Option(min=1, help="The most rows or documents to show.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten the texts.")] = False,
    removed: Annotated[bool, Option("--removed", help="Show what `prepare` removes.")] = False,
    recipe: shell.RecipeOption = _RECIPE,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Trace a batch to its files and rows, or preview a source."""
    answer(pipelines.inspect, locals())


@app.command()
def verify(
    mix: MixArgument,
    recipe: shell.MovedRecipeOption = None,
    skip: Annotated[
        list[str] | None, Option(metavar="overlap", help="Leave out the scan, as for a moved mix.")
    ] = None,
    workers: shell.WorkersOption = None,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check the checksums, recount the shares and scan the shards again."""
    result = answer(pipelines.verify, locals(), skip=skip or ())
    if not result.ok:
        raise typer.Exit(1)
    if not result.complete and not skip:
        raise typer.Exit(_NOT_CHECKED)


@app.command()
def export(
    mix: MixArgument,
    format: Annotated[ExportFormat, Option(case_sensitive=False, help="The trainer's format.")],
    to: Annotated[Path, Option(help="A new folder to write to.")],
    world_size: Annotated[int, Option(min=1, help="The trainer's data-parallel ranks.")] = 1,
    out: OutOption = _OUT,
    as_json: JsonOption = False,
) -> None:
    """Write MIX in another trainer's format."""
    answer(pipelines.export, locals(), format=format.value)


@app.command()
def card(
    mix: MixArgument,
    chart: Annotated[
        Path | None, Option(metavar="FILE.svg", help="Also draw the shares over the steps.")
    ] = None,
    out: OutOption = _OUT,
    as_json: JsonOption = False,
) -> None:
    """Print the data section of a model card, in Markdown."""
    answer(pipelines.card, locals())


@app.command()
def push(
    mix: MixArgument,
    repo: Annotated[str, Argument(metavar="REPO", help="A Hub dataset repository: owner/name.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would go.")] = False,
    public: Annotated[bool, Option("--public", help="Allow a public repository.")] = False,
    private: Annotated[bool, Option("--private", help="The default.", hidden=True)] = False,
    recipe: shell.MovedRecipeOption = None,
    out: OutOption = _OUT,
    as_json: JsonOption = False,
) -> None:
    """Upload MIX and the mixes before it, with the recipe, the lock and a card."""
    answer(pipelines.push, locals())


@app.command()
def clean(
    names: Annotated[
        list[str] | None, Argument(metavar="[ID]...", help="Folders of OUT/.earlier.")
    ] = None,
    earlier: Annotated[
        bool, Option("--earlier", help="Delete the kept builds named, or all, and not the cache.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be freed.")] = False,
    recipe: shell.RecipeOption = _RECIPE,
    out: OutOption = _OUT,
    cache: CacheOption = None,
    trust_code: TrustOption = False,
    as_json: JsonOption = False,
) -> None:
    """Free the cache that the recipe no longer uses, or the builds that runs have replaced."""
    if names and not earlier:
        raise typer.BadParameter("an ID needs --earlier before it.")
    answer(pipelines.clean, locals(), earlier=names or earlier)


def main() -> None:
    shell.main(app)
