"""Decode one step, and trace each row to its documents. Needs the mix's folders and no more.

Finding where each source stands reads two bytes for every earlier row of the mix.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decontam._arrays import Mask
from pipelines._built.shard_checks import rows_in
from pipelines._built.texts import open_origin
from pipelines._errors import CleanmixError, did_you_mean
from pipelines._findings.stored import load_findings
from pipelines._mix.trace import read_trace, trace_name
from pipelines._stages.tokens.encoder import Encoder, open_json
from shards._manifest import REMEDY, fault_of
from shards._masks import unpack_masks
from shards._open import OpenMix, open_chain
from shards._rows import span_length
from shards._tokenizer import TOKENIZER_FILE


@dataclass(frozen=True)
class Trained:
    """The row's tokens [start, stop), which are all targets."""

    start: int
    stop: int
    text: str


@dataclass(frozen=True)
class RowDocument:
    """The part of a document that lies in a row, at the row's tokens [start, stop)."""

    part: int
    file: str
    row: int  # the file's record, from 0
    epoch: int
    start: int
    stop: int
    offset: int  # the document's tokens that came before this row
    text: str
    piece: int = 0  # its number within the file's record, if that was split
    # Only in a packed source: what is trained on, and the tokens cut off a conversation's end.
    trained: tuple[Trained, ...] | None = None
    cut: int = 0


@dataclass(frozen=True)
class Row:
    number: int  # in the global batch
    source: str
    documents: tuple[RowDocument, ...]
    padding: int = 0  # the tokens after them


def read_step(
    folder: Path,
    step: int,
    rows: Sequence[int] | None,
    source: str | None,
    cache: str | Path | None,
    trust_code: bool,
) -> tuple[str, tuple[Row, ...]]:
    """The step's mix, and those of its rows that are among `rows` and of `source`."""
    mix, shard, within = _find(open_chain(folder), step)
    home, manifest, labels = mix.folder, mix.manifest, mix.sources[shard][within]
    names = [each.name for each in manifest.sources]
    if source is not None and source not in names:
        raise CleanmixError(
            f"{manifest.name} has no source {source!r}. {did_you_mean(source, names)}"
        )
    if wrong := [row for row in rows or () if not 0 <= row < manifest.rows]:
        raise CleanmixError(f"There is no row {wrong[0]}: the rows are 0 to {manifest.rows - 1}.")
    wanted = [
        row
        for row, label in enumerate(labels.tolist())
        if source in (None, names[label]) and (not rows or row in rows)
    ]
    # A sweep's run has each row in a step of its store.
    steps = [(mix, shard, within, {row: row for row in wanted})]
    if store := mix.store:
        steps = [(*_find([store], mix.places[shard][within, row]), {0: row}) for row in wanted]
    for number in {number for _, number, *_ in steps}:
        _require_intact(mix, number)
    if (home / TOKENIZER_FILE).exists():
        encoder = open_json(home / TOKENIZER_FILE, manifest.eos, manifest.bos)
    else:
        encoder = open_origin(home, load_findings(home), cache, trust_code).python_encoder()
    found = (row for each in steps for row in _rows(*each, encoder))
    return manifest.name, tuple(sorted(found, key=lambda row: row.number))


def _rows(
    mix: OpenMix, shard: int, within: int, numbers: Mapping[int, int], encoder: Encoder
) -> Iterator[Row]:
    """`numbers` has the wanted rows of a stored step, each with its number in the served batch."""
    manifest, labels = mix.manifest, mix.sources[shard][within]
    earlier = rows_in([*mix.sources[:shard], mix.sources[shard][:within]], len(manifest.sources))
    for label in set(labels[list(numbers)].tolist()):
        share, places = manifest.sources[label], np.flatnonzero(labels == label).tolist()
        start = share.cursor + int(earlier[label]) * manifest.seq_len
        stop = start + span_length(len(places), manifest.seq_len)
        wanted = [("source", "=", share.name), ("start", "<", stop), ("stop", ">", start)]
        traced = read_trace(mix.folder / trace_name(shard), wanted).to_pylist()
        for rank, place in enumerate(places):
            if place not in numbers:
                continue
            tokens, position = mix.tokens[shard][within, place], start + rank * manifest.seq_len
            if share.packed:
                trained = unpack_masks(mix.masks[shard][within, place], len(tokens))[0]
                documents = tuple(_packed(tokens, trained, position, traced, encoder))
            else:
                documents = tuple(_documents(tokens, position, traced, encoder))
            yield Row(numbers[place], share.name, documents, len(tokens) - documents[-1].stop)


def _find(chain: Sequence[OpenMix], step: int) -> tuple[OpenMix, int, int]:
    """The mix, its shard, and the step within that."""
    left = step
    for mix in chain:
        for shard, labels in enumerate(mix.served().sources):
            if 0 <= left < len(labels):
                return mix, shard, left
            left -= len(labels)
    raise CleanmixError(
        f"There is no step {step:,}. {chain[-1].manifest.name} has the steps 0 to "
        f"{step - left - 1:,}, counted from the first mix of its chain."
    )


def _require_intact(mix: OpenMix, shard: int) -> None:
    """A damaged shard is one cause of a loss spike, and would otherwise be blamed on a document."""
    names = trace_name(shard), TOKENIZER_FILE
    beside = (each for each in mix.manifest.files if each.name in names)
    for file in (*mix.manifest.shards[shard].files, *beside):
        if fault := fault_of(mix.folder, file):
            raise CleanmixError(f"{fault} {REMEDY}")


def _packed(
    tokens: NDArray[Any],
    trained: Mask,
    position: int,
    traced: list[dict[str, Any]],
    encoder: Encoder,
) -> Iterator[RowDocument]:
    own = [each for each in traced if 0 <= each["start"] - position < len(tokens) - 1]
    spans = np.flatnonzero(np.diff(trained, prepend=False, append=False)).reshape(-1, 2).tolist()
    for each, found in zip(own, _documents(tokens, position, own, encoder), strict=True):
        inside = (span for span in spans if found.start <= span[0] < found.stop)
        texts = (Trained(start, stop, encoder.decode(tokens[start:stop])) for start, stop in inside)
        yield replace(found, trained=tuple(texts), cut=each["cut"])


def _documents(
    tokens: NDArray[Any], position: int, traced: list[dict[str, Any]], encoder: Encoder
) -> Iterator[RowDocument]:
    for each in traced:
        start, stop = max(each["start"] - position, 0), min(each["stop"] - position, len(tokens))
        if start < stop:
            origin = each["part"], each["file"], each["row"], each["epoch"]
            offset = (each.get("offset") or 0) + position + start - each["start"]
            text = encoder.decode(tokens[start:stop])
            yield RowDocument(*origin, start, stop, offset, text, each["piece"])
