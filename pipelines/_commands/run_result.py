"""What `run` returns, and the closing table that shows it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.text import Text

from pipelines._commands.tables import cell, new_table, percent
from pipelines._mix.summary import SourceSummary
from shards._manifest import Manifest


@dataclass(frozen=True)
class MixResult:
    name: str
    folder: Path
    build_id: str
    built: bool  # False if its shards were already right
    steps: int
    rows: int
    seq_len: int
    sources: tuple[SourceSummary, ...]


@dataclass(frozen=True)
class RunResult:
    mixes: tuple[MixResult, ...]
    # Units worked on in this run. The others came from the cache.
    scanned: int
    tokenized: int

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for mix in self.mixes:
            tokens = mix.steps * mix.rows * mix.seq_len
            shape = f"{mix.steps:,} steps of {mix.rows:,} × {mix.seq_len:,} = {tokens:,} tokens"
            state = "built in" if mix.built else "up to date in"
            yield Text.assemble((mix.name, "bold"), f": {shape}, {state} ", cell(mix.folder))
            yield _table(mix)
            yield Text()
        if any(s.epochs is not None and not s.complete for m in self.mixes for s in m.sources):
            yield Text("~ Estimated: only as much of the source was read as the mix needs.", "dim")
        out = self.mixes[-1].folder.parent
        flag = "" if out == Path("out") else f" --out {shlex.quote(str(out))}"
        yield cell(f"Next: decontam report{flag}")


def mix_result(manifest: Manifest, folder: Path, *, built: bool) -> MixResult:
    sources = msgspec.convert(manifest.details["summary"], tuple[SourceSummary, ...])
    shape = manifest.steps, manifest.rows, manifest.seq_len
    return MixResult(manifest.name, folder, manifest.build_id, built, *shape, sources)


def _table(mix: MixResult) -> RenderableType:
    table = new_table("source", "read", "dropped", "tokens", "asked", "got", "epochs", "left over")
    for source in mix.sources:
        about = "" if source.complete else "~"
        table.add_row(
            cell(source.name),
            *(f"{count:,}" for count in (source.documents, source.dropped, source.tokens)),
            percent(source.share_asked),
            percent(source.share_got),
            "-" if source.epochs is None else f"{about}{source.epochs:,.2f}",
            f"{source.remainder:,}",
        )
        for number, part in enumerate(source.parts if len(source.parts) > 1 else ()):
            table.add_row(f"  part {number}", "", "", f"{part.tokens:,}", style="dim")
    return table
