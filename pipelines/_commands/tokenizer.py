"""`datatrove tokenizer`: train a byte-level BPE on the text that `datatrove sample` gives."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from rich.console import RenderableType
from rich.text import Text

from pipelines._commands.sample import (
    parse_bytes,
    require_unread,
    require_writable,
    sample_table,
    sampling,
)
from pipelines._commands.terminal import cell, to_paste, toml_text
from pipelines._errors import CleanmixError, require_utf8
from pipelines._extracts.sample import Drawn, SampledSource, TextSample
from pipelines._folders import local_folder, require_new
from pipelines._read.special import Parted
from pipelines._recipe.model import ALGORITHM
from pipelines._runtime.progress import progress
from pipelines._runtime.tasks import Workers, run_in_order
from pipelines._stages.tokens.chat_template import CHATML, CHATML_TOKENS
from pipelines._stages.tokens.engine import Library
from pipelines._stages.tokens.giga import Json
from pipelines._streams.fates import IN_BYTES
from pipelines._vocabulary.design import Design
from pipelines._vocabulary.merges import learn_merges
from pipelines._vocabulary.words import CountedWords, WordSum, count_words, cuts_at_marks
from pipelines._workspace import open_workspace
from shards._disk import whole_folder, write_whole
from shards._tokenizer import TOKENIZER_FILES, write_tokenizer

NOTE_FILE = "trained_on.json"
_MEASURED_CHARACTERS = 2**16  # of each document, so that one book does not decide the figure


@dataclass(frozen=True)
class TokenizerResult:
    """What `tokenizer` returns."""

    folder: Path
    vocab_size: int
    sources: tuple[SampledSource, ...]
    bytes_per_token: dict[str, float]  # by source, on text outside the sample
    measured_inside: tuple[str, ...]  # the sources that have no such text
    lines: tuple[str, ...]  # for the recipe

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        rates = [
            f"{'*' if name in self.measured_inside else ''}{rate:.2f}"
            for name, rate in self.bytes_per_token.items()
        ]
        yield sample_table(self.sources, **{"bytes a token": rates})
        if self.measured_inside:
            yield Text("* Flattering: measured on the sample, which has all of the source.", "dim")
        yield cell(f"Wrote {self.vocab_size:,} tokens to {self.folder}. For the recipe:")
        yield Text()
        yield from map(to_paste, self.lines)


@dataclass(frozen=True)
class WordCounts:
    words: CountedWords
    special: list[str]  # those that the documents hold
    measured: dict[str, list[str]]  # by source, the texts to measure on


@dataclass(frozen=True)
class CountTask(Drawn):
    digits: int | None
    keeps_marks: bool

    def run(self) -> WordCounts:
        taken, aside = self.read()
        has_special = taken.marked is not None and not taken.train_on
        return WordCounts(
            count_words(taken.plain_texts(), self.digits, self.keeps_marks),
            Parted.of(taken.exact).distinct_tokens if has_special else [],
            {self.unit.source: [e[:_MEASURED_CHARACTERS] for e in aside.plain_texts().to_pylist()]},
        )


def tokenizer(
    mix: str,
    *,
    vocab_size: int,
    to: str | Path,
    bytes: int | str = "200MB",
    digits: int | None = None,
    special: str | Sequence[str] = (),
    recipe: str | Path = "sources.toml",
    out: str | Path = "out",
    cache: str | Path | None = None,
    workers: int | None = None,
    trust_code: bool = False,
) -> TokenizerResult:
    """Train a tokenizer of `vocab_size` tokens in all on a sample of `mix`, into the folder `to`.

    `digits` is the most digits in a token: 1, 2 or 3. The `special` tokens take the first ids, and
    the first of them ends documents; by default it is "<|endoftext|>". Those of the sources follow.
    """
    folder, wanted = local_folder(to, "--to"), parse_bytes(bytes)
    require_utf8(folder)
    require_writable(folder)
    design = Design.checked(vocab_size, digits, [special] if isinstance(special, str) else special)
    files = [folder / name for name in (*TOKENIZER_FILES, NOTE_FILE)]
    with whole_folder(folder) as staging:
        require_new(files)
        workspace = open_workspace(recipe, out, cache, trust_code)
        require_unread(files, workspace)
        parts = (part for source in workspace.recipe.sources.values() for part in source.parts)
        used = (CHATML_TOKENS if part.messages else part.special for part in parts)
        design = design.including([token for own in used for token in own])
        with sampling(workspace, mix, wanted, Path(out), workers) as (pool, found):
            counted = _count(pool, found, digits, keeps_marks=False)
            # GPT-2's and Llama 3's own patterns stay where they can, as libraries run them fastest.
            if keeps_marks := cuts_at_marks(counted.words):
                counted = _count(pool, found, digits, keeps_marks)
            pins = {name: workspace.evals.pins(name) for name in workspace.evals.specs}
        design = design.including(counted.special)
        tables = design.tables(_merges(counted.words, design, found), keeps_marks)
        rates = _bytes_per_token(tables, counted.measured)
        pinned, inside = workspace.recipe, found.used_up
        note = {"format": 1, "mix": mix, "bytes": wanted, **vars(design), "seed": pinned.seed}
        note |= {"algorithm": ALGORITHM, "drop": pinned.decontam.drop}
        note |= {"dedup": [group.model_dump() for group in pinned.dedup], "evals": pins}
        note |= {"sources": found.sources, "bytes_per_token": rates, "measured_inside": inside}
        chat = {"chat_template": CHATML} if set(CHATML_TOKENS) <= set(design.special) else {}
        write_tokenizer(staging, msgspec.json.encode(tables), eos=0, bos=None, more=chat)
        write_whole(staging / NOTE_FILE, msgspec.json.format(msgspec.json.encode(note)) + b"\n")
    path = folder if folder.is_absolute() else os.path.relpath(folder, workspace.recipe.folder)
    lines = "[tokenizer]", f"path = {toml_text(str(path))}", f"eos = {toml_text(design.special[0])}"
    return TokenizerResult(folder, vocab_size, found.sources, rates, inside, lines)


def _count(
    workers: Workers, found: TextSample, digits: int | None, keeps_marks: bool
) -> WordCounts:
    total, measured = WordSum(), {each.name: list[str]() for each in found.sources}
    tasks = [CountTask(**vars(e), digits=digits, keeps_marks=keeps_marks) for e in found.drawn]
    special = set[str]()

    def add(task: CountTask, own: WordCounts) -> None:
        total.add(own.words)
        special.update(own.special)
        measured[task.unit.source] += own.measured[task.unit.source]

    run_in_order(workers, tasks, "Counting words", IN_BYTES, add)
    return WordCounts(total.finish(), sorted(special), measured)


def _merges(words: CountedWords, design: Design, found: TextSample) -> list[tuple[int, int]]:
    merges = learn_merges(words, design.merges)
    if (missing := design.merges - len(merges)) > 0:
        size, asked = sum(map(IN_BYTES, found.sources)), sum(each.asked for each in found.sources)
        remedy = "or for more --bytes" if size >= asked else "or add data to the mix"
        raise CleanmixError(
            f"--vocab-size is {design.vocab_size:,}, but the sample's {size:,} bytes can fill only "
            f"{design.vocab_size - missing:,} tokens. Ask for fewer, {remedy}."
        )
    return merges


def _bytes_per_token(tables: Json, measured: dict[str, list[str]]) -> dict[str, float]:
    library, rates = Library(tables), {}
    with progress("Measuring sources", len(measured)) as bar:
        for name, texts in measured.items():
            tokens = sum(map(len, library.encode(texts)))
            rates[name] = sum(len(text.encode()) for text in texts) / max(tokens, 1)
            bar.advance()
    return rates
