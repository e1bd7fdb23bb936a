"""How much a source can supply and what taking it would cost, from its listing and one file.

Where a run has left tokens in the cache, those are the sample and no file is read.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._for_pipelines import from_numbers
from pipelines._select.fates import Sieve
from pipelines._stages.stage import HITS, TOKENS, Stages
from pipelines._stages.tokens.encoder import Encoder
from pipelines._units.order import Units
from pipelines._units.unit import in_source
from pipelines._workspace import Workspace

SAMPLES = "samples"
_SAMPLE_DOCUMENTS = 128
_SAMPLE_CHARACTERS = 2000


@dataclass(frozen=True)
class Estimate:
    supply: int | None  # tokens; None for a generator, which has no end
    exact: bool  # the whole source is scanned and tokenized already
    tokenized: float  # the share of what the run will read that is in the cache
    scanned: float
    new_tokens: int
    download: int  # bytes


@dataclass
class _Cached:
    units: int = 0
    reach: int = 0
    tokens: int = 0
    documents: int = 0
    scanned: int = 0  # in the same measure as `reach`


def estimate(
    workspace: Workspace, stages: Stages, encoder: Encoder, source: str, need: int
) -> Estimate:
    units = Units(workspace, source)
    cached = _cached(
        units, Sieve(stages, workspace.source(source).audit_only, np.empty(0, np.uint64))
    )
    if cached.units >= units.least or (cached.units and units.is_whole(cached.units)):
        rate, unit_size = cached.tokens / max(cached.reach, 1), cached.reach / cached.units
        document_tokens = cached.tokens / max(cached.documents, 1)
    else:
        rate, unit_size, document_tokens = _sample(workspace, stages, encoder, source)
    reach = max(need / rate if rate else 0, units.least * unit_size, 1)
    reach = min(reach, units.size or reach)
    files = {file for file, _ in units.upcoming(reach)} if cached.reach < reach else set()
    if cached.scanned < min(cached.reach, reach):
        files |= set(units.opened())
    held_out = workspace.source(source).validation_documents * document_tokens
    validating = any(each.validation_documents for each in workspace.recipe.sources.values())
    return Estimate(
        supply=None if units.size is None else max(round(rate * units.size - held_out), 0),
        exact=units.is_whole(cached.units) and cached.scanned == cached.reach and not validating,
        tokenized=min(cached.reach / reach, 1),
        scanned=min(cached.scanned / reach, 1),
        new_tokens=round(max(reach - cached.reach, 0) * rate),
        download=sum(file.size for file in files if file.repo and not file.path.exists()),
    )


def _cached(units: Units, sieve: Sieve) -> _Cached:
    cached = _Cached()
    while units.is_known(cached.units) and (unit := units.get(cached.units)):
        missing = sieve.stages.missing(unit)
        if TOKENS in missing:
            break
        cached.units, cached.reach = cached.units + 1, unit.reach
        lengths = sieve.stages.load(TOKENS, unit).arrays["lengths"]
        if HITS not in missing:
            lengths = lengths[sieve.masks(unit)[0]]
            cached.scanned += unit.size
        cached.tokens += int(lengths.sum())
        cached.documents += len(lengths)
    return cached


def _sample(
    workspace: Workspace, stages: Stages, encoder: Encoder, source: str
) -> tuple[float, float, float]:
    """In the largest part's first unit: tokens a stored byte, its size, tokens a document."""
    parts = range(len(workspace.source(source).parts))
    sizes = [sum(file.size for file in workspace.part_files(source, part)) for part in parts]
    units = Units(workspace, source, only_part=sizes.index(max(sizes)) if sizes else None)
    unit = units.get(0)
    if unit is None:
        return 0, 0, 0
    key = stages.key(SAMPLES, unit)
    if not workspace.cache.has(SAMPLES, key):
        units.fetch(unit)
        with in_source(source):
            text = unit.read().text
        counts = {"tokens": _tokens_in(text, encoder), "documents": len(text)}
        workspace.cache.save(SAMPLES, key, {}, counts)
    counts = workspace.cache.load(SAMPLES, key).header
    tokens = counts["tokens"]
    return tokens / max(unit.size, 1), unit.size, tokens / max(counts["documents"], 1)


def _tokens_in(text: pa.LargeStringArray, encoder: Encoder) -> float:
    """Encodes a little from documents spread over the unit's bytes, and scales that up."""
    if not len(text):
        return 0
    ends = np.cumsum(np.from_dlpack(pc.binary_length(text)))
    picks = np.searchsorted(ends, np.linspace(1, ends[-1], _SAMPLE_DOCUMENTS))
    picks, weights = np.unique(picks, return_counts=True)
    pieces = pc.utf8_slice_codeunits(text.take(from_numbers(picks)), 0, _SAMPLE_CHARACTERS)
    markers = 1 + (encoder.bos is not None)
    rates = (encoder.encode(pieces)[1] - markers) / np.from_dlpack(pc.binary_length(pieces))
    return float(np.average(rates, weights=weights) * ends[-1] + markers * len(text))
