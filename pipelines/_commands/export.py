"""`datatrove export`: write a mix and those before it in another trainer's format."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from decontam._report.text import one_line
from pipelines._commands.terminal import to_paste
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._folders import local_folder, mix_folder
from pipelines._runtime.progress import progress
from pipelines._stages.tokens.encoder import open_json
from shards._export import TRAINERS, Export, export_chain
from shards._manifest import Manifest
from shards._open import open_chain
from shards._rows import row_bytes
from shards._tokenizer import TOKENIZER_FILE


@dataclass(frozen=True)
class ExportResult(Export):
    """What `export` returns."""

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        for each in self.datasets:
            shape = f"{each.steps:,} steps of {each.rows:,} rows x {each.seq_len:,} tokens"
            yield Text(one_line(f"{', '.join(each.mixes)}: {shape}, in {each.folder}"), "bold")
            between = " \\\n" if each.settings[0].startswith("--") else "\n"
            yield to_paste(between.join(map(one_line, each.settings)))
            yield Text()
        yield Text(f"Vocabulary: {self.vocab_size:,} ids. End of document: {self.eos}.")
        ranks = f"{self.world_size} (--world-size)"
        yield Text(f"Data-parallel ranks that the settings are for: {ranks}.")
        shares = "kept" if self.keeps_batch_shares else "not kept; only each mix's totals are"
        order = "kept" if self.keeps_mix_order else "not kept; each mix is exported apart"
        yield Text(f"Shares in each batch: {shares}.\nOrder of mixes: {order}.")
        yield from (Text(one_line(note)) for note in self.notes)


def export(
    mix: str | Path, *, format: str, to: str | Path, out: str | Path = "out", world_size: int = 1
) -> ExportResult:
    """Write `mix`, a name under `out` or a mix's folder, into the new or empty folder `to`.

    `format` is nanotron, megatron, llmc, nanogpt, olmo or parquet. The settings, and the files of
    llmc and olmo, are made for `world_size` data-parallel ranks. Needs no recipe and no cache.
    """
    name = format.lower()
    if name not in TRAINERS:
        raise CleanmixError(f"There is no format {format!r}. {did_you_mean(format, TRAINERS)}")
    to = local_folder(to, "--to")
    folder = mix_folder(mix, out)
    chain = open_chain(folder)
    last, mixes = chain[-1], ((each.steps, each.manifest) for each in chain)
    size = sum(steps * each.rows * row_bytes(each.seq_len, each.dtype) for steps, each in mixes)
    tokenizer = last.folder / TOKENIZER_FILE
    texts = cache(partial(_token_texts, tokenizer, last.manifest)) if tokenizer.exists() else None
    with progress("Exporting", size, "bytes") as bar:
        done = export_chain(folder, name, to.expanduser(), texts, bar.advance, world_size)
    return ExportResult(**vars(done))


def _token_texts(path: Path, manifest: Manifest) -> list[str]:
    decode = open_json(path, manifest.eos, manifest.bos).decode
    # Some decoders strip the space from the front of a first token.
    before = decode([manifest.eos])
    return [decode([manifest.eos, n]).removeprefix(before) for n in range(manifest.vocab_size)]
