"""What `datatrove run` returns, and the closing table that it prints."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from pipelines._commands.terminal import cell, files_drawn, new_table, percent, size
from pipelines._mix.details import SourceSummary, details_of
from pipelines._mix.earlier import Kept
from pipelines._streams.fates import DUPLICATE, TOO_LONG
from pipelines._sweeps.design import Sweep
from shards._manifest import RUNS, Manifest


@dataclass(frozen=True)
class MixResult:
    """One mix of a run."""

    name: str
    folder: Path
    build_id: str
    built: bool  # False if its shards were already right
    steps: int
    rows: int
    seq_len: int
    sources: tuple[SourceSummary, ...]
    frozen: bool = False  # an earlier recipe built it, and it was taken as it stands

    @classmethod
    def of(cls, mix: Manifest, out: Path, built: bool) -> "MixResult":
        shape = mix.steps, mix.rows, mix.seq_len
        return cls(mix.name, out / mix.name, mix.build_id, built, *shape, details_of(mix).summary)


@dataclass(frozen=True)
class SweepResult(Sweep):
    """One sweep of a run."""

    folder: Path
    built: bool  # False if its rows were already stored
    runs: dict[str, dict[str, float]]  # the shares of each, by the name of its folder

    @classmethod
    def of(cls, sweep: Sweep, runs: Sequence[Manifest], out: Path, built: bool) -> "SweepResult":
        shares = {each.name: each.shares for each in runs}
        return cls(**vars(sweep), folder=out / sweep.name, built=built, runs=shares)

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        shape = f"{self.steps:,} steps of {self.rows:,} × {self.seq_len:,}"
        said = f": {len(self.runs):,} runs of {shape}, like {self.like}, in {self.folder}"
        yield Text.assemble((self.name, "bold"), cell(said))
        table = new_table("source", "supply", "stored", "run-00", "smallest", "largest", "allowed")
        for each in self.sources:
            tried, supply = [own[each.name] for own in self.runs.values()], each.supply
            table.add_row(
                cell(each.name),
                f"{'' if supply.exact else '~'}{supply.tokens:,}" if supply else "endless",
                f"{each.tokens:,}",
                *map(percent, (each.share, min(tried), max(tried), each.largest_share)),
            )
        yield table
        if not self.validation:
            yield Text("No source has validation_documents, so a trainer has no loss to record.")
        yield Text()


@dataclass(frozen=True)
class RunResult:
    """What `run` returns. Printed with rich, it is the closing table."""

    mixes: tuple[MixResult, ...]
    # Units worked on in this run. The others came from the cache.
    scanned: int
    tokenized: int
    stale: tuple[str, ...] = ()  # later mixes that must be run again, as this run replaced theirs
    kept: tuple[Kept, ...] = ()  # where the builds that this run replaced are
    kept_bytes: int = 0  # the disk that all kept builds hold, of earlier runs too
    eval_items: str = ""  # how many each eval set has, and how many of them are unchecked
    sweeps: tuple[SweepResult, ...] = ()

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for mix in self.mixes:
            tokens = mix.steps * mix.rows * mix.seq_len
            shape = f"{mix.steps:,} steps of {mix.rows:,} × {mix.seq_len:,} = {tokens:,} tokens"
            state = "built in" if mix.built else "frozen in" if mix.frozen else "up to date in"
            yield Text.assemble((mix.name, "bold"), f": {shape}, {state} ", cell(mix.folder))
            yield from _closing_table(mix.sources)
            yield Text()
        if any(s.epochs is not None and not s.complete for m in self.mixes for s in m.sources):
            yield Text("~ Estimated: only as much of the source was read as the mix needs.", "dim")
        yield from self.sweeps
        out = (self.mixes or self.sweeps)[-1].folder.parent
        flag = "" if out == Path("out") else f" --out {shlex.quote(str(out))}"
        yield cell(self.eval_items)
        for each in self.kept:
            yield cell(f"Kept as they were, in {each.folder}: {', '.join(each.mixes)}.")
        if self.stale:
            yield cell(f"Built after a replaced mix, so to be run again: {', '.join(self.stale)}.")
        if self.kept or self.kept_bytes:
            held = size(self.kept_bytes)
            yield cell(f"Kept builds hold {held}. To delete them: datatrove clean --earlier{flag}")
        for sweep in self.sweeps:
            suggest = f"datatrove suggest {shlex.quote(sweep.name)}{flag}"
            yield cell(f"Next: train on each of {sweep.folder / RUNS}, then {suggest}")
        if not self.sweeps:
            yield cell(f"Next: decontam report{flag}")


def _closing_table(sources: Sequence[SourceSummary]) -> Iterator[RenderableType]:
    table = new_table("source", "read", "dropped", "tokens", "asked", "got", "epochs", "left over")
    for source in sources:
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
    yield table
    if drawn := {each.name: (each.files, each.files_listed) for each in sources if each.files}:
        yield cell(files_drawn(drawn))
    if words := [
        f"{each.name} {each.dropped_words:,} ({percent(each.dropped_words / each.words)})"
        for each in sources
        if each.dropped_words
    ]:
        yield cell(f"Words dropped: {', '.join(words)}.")
    if pieces := [f"{each.name} {each.extra_pieces:,}" for each in sources if each.extra_pieces]:
        yield cell(f"Documents added by split: {', '.join(pieces)}.")
    if padded := [f"{s.name} {percent(s.padding)}" for s in sources if s.padding is not None]:
        yield cell(f"Padding: {', '.join(padded)}.")
    for source in sources:
        if source.cut or source.too_long:
            counts = f"{source.cut:,} cut at a turn, {source.too_long:,} filtered"
            yield cell(f"Conversations of {source.name} that are longer than a row: {counts}.")
        if removed := [
            f"{count:,} {'as' if step == DUPLICATE else 'by'} {step}"
            for step, count in source.removed.items()
            if count and step != TOO_LONG
        ]:
            yield cell(f"Also removed from {source.name}: {', '.join(removed)}.")
