"""The `datatrove` command: from a recipe to shards."""

import sys
from contextlib import suppress
from typing import Any

from click import Choice, UsageError, argument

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

app = shell.App("Build pinned, decontaminated, exactly mixed token shards from sources.toml.")

_NOT_CHECKED = 3  # 1 is a breach or an error, and 2 is wrong usage

_SCALE = option("--scale", "FACTOR", "Multiply every mix's steps, for a pilot.", type=float)
_PILOT_OUT = path("--out", "DIR", "The output folder. Default: out, or out/pilot with --scale.")
_BYTES = option("--bytes", "SIZE", "Of text in the sample. Default: 200MB.")
_FORMATS = Choice(["nanotron", "megatron", "llmc", "nanogpt", "olmo", "parquet"], False)


@app.command()
@argument("template", required=False)
def init(**options: Any) -> None:
    """Write a recipe here. Overwrites nothing.

    TEMPLATE is starter, which is the default, mantis-50m or pulvis-v2.
    """
    answer(pipelines.init, options)


@app.command()
@argument("names", nargs=-1)
@flag("--update", "Move the pins named, or all, to their branches' heads.")
@shared(RECIPE, OUT, CACHE)
def lock(names: tuple[str, ...], update: bool, **options: Any) -> None:
    """Pin every Hub source, eval set and tokenizer in sources.lock.

    NAMES are the pins for --update to move, or `algorithm`.
    """
    if names and not update:
        raise UsageError("a name needs --update before it.")
    answer(pipelines.lock, options, update=names or update)


@app.command()
@argument("mix")
@flag("--fit", "Print shares that pass no epoch cap.")
@flag("--even", "Fit shares as equal as the caps allow.")
@shared(WORKERS, _SCALE, RECIPE, _PILOT_OUT, CACHE, TRUST_CODE)
def plan(**options: Any) -> None:
    """Show what a run of MIX would need, download and do."""
    answer(pipelines.plan, options)


@app.command()
@argument("mix", nargs=-1, required=True)
@flag("--locked", "Refuse a missing or outdated lock.")
@flag("--delete-downloads", "Delete raw files once they are processed.")
@shared(WORKERS, _SCALE, RECIPE, _PILOT_OUT, CACHE, TRUST_CODE, EXECUTOR)
def run(**options: Any) -> None:
    """Build each MIX and the mixes before it."""
    with shell.heavy_work(options) as slurm:
        answer(pipelines.run, options, slurm=slurm)


@app.command()
@argument("mix")
@path("--to", "FILE.jsonl", "A new file to write.", required=True)
@shared(_BYTES, WORKERS, RECIPE, OUT, CACHE, TRUST_CODE)
def sample(**options: Any) -> None:
    """Write clean training text, in MIX's shares by bytes."""
    answer(pipelines.sample, options)


@app.command()
@argument("mix")
@number("--vocab-size", "All tokens, bytes and special ones included.", required=True)
@path("--to", "DIR", "The folder to write to.", required=True)
@option("--digits", "1|2|3", "Cut numbers into so many digits, from the left.", type=int)
@repeatable(
    "--special",
    "TOKEN",
    "A special token. The first is id 0 and ends documents. Default: <|endoftext|>.",
)
@shared(_BYTES, WORKERS, RECIPE, OUT, CACHE, TRUST_CODE)
def tokenizer(**options: Any) -> None:
    """Train a byte-level BPE on a sample of MIX."""
    answer(pipelines.tokenizer, options)


@app.command()
@argument("sweep")
@option("--weights", "NAME=2,...", "Aim at this weighted mean of the results.")
@path("--chart", "FILE.svg", "Also draw the fit.")
@flag("--table", "Only print the runs, as CSV.")
@OUT
def suggest(weights: str | None, **options: Any) -> None:
    """Suggest shares from the results of a sweep's runs.

    SWEEP is a built sweep, or a CSV of runs.
    """
    answer(pipelines.suggest, options, weights=weights and _weights(weights))


def _weights(text: str) -> dict[str, float]:
    pairs = [each.rpartition("=") for each in text.split(",")]
    with suppress(ValueError):
        if len(found := {name.strip(): float(weight) for name, _, weight in pairs}) == len(pairs):
            return found
    raise UsageError("--weights names each result once, as in web=2,arc_error=1.")


@app.command()
@argument("mix", required=False)
@number("--step", "Decode this step's batch of MIX.")
@repeatable("--row rows", "N", "Only this row.", type=int)
@option("--source", "NAME", "Preview this source's documents.")
@number("--limit", "The most rows or documents to show.", least=1)
@flag("--full", "Do not shorten the texts.")
@flag("--removed", "Show what `prepare` removes.")
@shared(RECIPE, OUT, CACHE, TRUST_CODE)
def inspect(**options: Any) -> None:
    """Trace a batch to its files and rows, or preview a source."""
    answer(pipelines.inspect, options)


@app.command()
@argument("mix")
@option("--skip", "overlap", "Leave out the scan, as for a moved mix.", multiple=True)
@shared(WORKERS, MOVED_RECIPE, OUT, CACHE, TRUST_CODE)
def verify(**options: Any) -> None:
    """Check the checksums, recount the shares and scan the shards again."""
    result = answer(pipelines.verify, options)
    if not result.ok:
        sys.exit(1)
    if not result.complete and not options["skip"]:
        sys.exit(_NOT_CHECKED)


@app.command()
@argument("mix")
@option("--format", "NAME", f"One of {', '.join(_FORMATS.choices)}.", type=_FORMATS, required=True)
@path("--to", "DIR", "A new folder to write to.", required=True)
@number("--world-size", "The trainer's data-parallel ranks. Default: 1.", least=1)
@OUT
def export(**options: Any) -> None:
    """Write MIX in another trainer's format."""
    answer(pipelines.export, options)


@app.command()
@argument("mix")
@path("--chart", "FILE.svg", "Also draw the shares over the steps.")
@OUT
def card(**options: Any) -> None:
    """Print the data section of a model card, in Markdown."""
    answer(pipelines.card, options)


@app.command()
@argument("mix")
@argument("repo")
@flag("--dry-run", "Only list what would go.")
@flag("--public", "Allow a public repository.")
@flag("--private", "The default.", hidden=True)
@shared(MOVED_RECIPE, OUT)
def push(**options: Any) -> None:
    """Upload MIX and the mixes before it, with the recipe, the lock and a card.

    REPO is a Hub dataset repository, as owner/name.
    """
    answer(pipelines.push, options)


@app.command()
@argument("ids", nargs=-1)
@flag("--earlier", "Delete the kept builds named, or all, and not the cache.")
@flag("--dry-run", "Only show what would be freed.")
@shared(RECIPE, OUT, CACHE, TRUST_CODE)
def clean(ids: tuple[str, ...], earlier: bool, **options: Any) -> None:
    """Free the cache that the recipe no longer uses, or the builds that runs have replaced.

    IDS are folders of OUT/.earlier.
    """
    if ids and not earlier:
        raise UsageError("an ID needs --earlier before it.")
    answer(pipelines.clean, options, earlier=ids or earlier)


def main() -> None:
    shell.main(app)
