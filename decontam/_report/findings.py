"""What a run or a scan stores, and all that a report is made from. Holds no eval or corpus text.

Two files: `findings.json` for the counts and pins, and `hits.parquet`, which is read whole.
"""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from decontam._errors import DecontamError
from decontam._report.files import parquet_bytes
from decontam._rules import Rules
from decontam._similar.findings import SimilarFindings

FORMAT = 1
FINDINGS_FILE = "findings.json"
HITS_FILE = "hits.parquet"

HITS = pa.schema(
    [
        ("source", pa.string()),
        ("part", pa.int64()),
        ("file", pa.string()),
        ("row", pa.int64()),
        ("eval", pa.string()),
        ("item", pa.int64()),
        ("rule", pa.string()),
        ("start", pa.int64()),
        ("end", pa.int64()),
        ("coverage", pa.float64()),
        ("dropped", pa.bool_()),
        ("length", pa.int64()),
        ("phrase", pa.uint64()),
        # Words of the source, its documents taken in the seeded order, up to the end of this run:
        # the hit is inside a budget of W words when drawn <= W.
        ("drawn", pa.int64()),
    ]
)


@dataclass(frozen=True)
class PinnedInput:
    """A repository and its commit, a local file and its hash, or a generator and its code hash."""

    name: str
    version: str


@dataclass(frozen=True)
class EvalFindings:
    items: int
    unchecked: tuple[int, ...]
    pins: tuple[PinnedInput, ...]


@dataclass(frozen=True)
class SourceFindings:
    """rows = documents + filtered + empty + skipped; documents = kept + dropped + held_out.

    `filtered_by` has the part of `filtered` that each named gate or step removed.
    """

    rows: int
    documents: int
    kept: int
    dropped: int
    held_out: int
    filtered: int
    empty: int
    skipped: int
    words: int
    complete: bool
    audit_only: bool
    license: str | None
    pins: tuple[PinnedInput, ...]
    filtered_by: dict[str, int] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class _Summary:
    scope: Literal["run", "scan"]
    mix: str | None
    build_id: str
    seed: int
    rules: Rules
    control: str | None
    unicode_version: str
    tokenizer: PinnedInput | None
    evals: dict[str, EvalFindings]
    sources: dict[str, SourceFindings]
    similar: SimilarFindings | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Findings(_Summary):
    hits: pa.Table


@dataclass(frozen=True)
class _Header:
    format: int
    hits_checksum: str = ""


def findings_files(findings: Findings) -> dict[str, bytes]:
    """The two files by name, in the order to write them."""
    hits = parquet_bytes(findings.hits.select(HITS.names).cast(HITS))
    header = {"format": FORMAT, "hits_checksum": xxhash.xxh3_128_hexdigest(hits)}
    summary = msgspec.json.encode(header | _summary_fields(findings))
    return {HITS_FILE: hits, FINDINGS_FILE: summary + b"\n"}


def load_findings(folder: Path) -> Findings:
    path = folder / FINDINGS_FILE
    remedy = "Run `datatrove run` or `decontam scan` again."
    try:
        content = path.read_bytes()
        header = msgspec.json.decode(content, type=_Header)
        if header.format > FORMAT:
            raise DecontamError(
                f"{path} has format {header.format}, and this cleanmix reads up to {FORMAT}. "
                "Upgrade cleanmix."
            )
        summary = msgspec.json.decode(content, type=_Summary)
        hits = (folder / HITS_FILE).read_bytes()
    except FileNotFoundError as error:
        raise DecontamError(f"{error.filename} is missing. {remedy}") from None
    except msgspec.DecodeError as error:
        raise DecontamError(f"{path} is damaged: {error}. {remedy}") from None
    if xxhash.xxh3_128_hexdigest(hits) != header.hits_checksum:
        raise DecontamError(f"{folder / HITS_FILE} is not the file that {path} names. {remedy}")
    table = pq.ParquetFile(pa.BufferReader(hits)).read()
    return Findings(**_summary_fields(summary), hits=table)  # type: ignore[arg-type]


def findings_checksum(folder: Path) -> str | None:
    """Stands for both files. A build id does not: equal shards can come with other hits."""
    path = folder / FINDINGS_FILE
    return xxhash.xxh3_128_hexdigest(path.read_bytes()) if path.exists() else None


def _summary_fields(summary: _Summary) -> dict[str, object]:
    return {each.name: getattr(summary, each.name) for each in fields(_Summary)}
