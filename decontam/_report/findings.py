"""What a run or a scan stores, and all that a report is made from. Holds no eval or corpus text.

`findings.json` has the counts and pins, and `hits.parquet` stays compressed until a report asks for
its columns. With `[[dedup]]` there is `duplicates.parquet` too.
"""

import io
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from decontam._buffers import from_numbers
from decontam._errors import DecontamError
from decontam._rules import Rules

# The `similar` rule counts the items' best scores in the bands between these edges.
BANDS = (0.6, 0.7, 0.8, 0.9)

FORMAT = 1
FINDINGS_FILE = "findings.json"
HITS_FILE = "hits.parquet"
DUPLICATES_FILE = "duplicates.parquet"
HITS_AT_ONCE = 1 << 18
REPORTED_HITS = 8_000_000  # which keeps a report under 1.5 GB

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
        # Of a row that is split. `start` and `end` count through the whole row.
        ("piece", pa.int64()),
    ]
)

_PLACE = {"source": pa.string(), "part": pa.int64(), "file": pa.string()}
_PLACE |= {"row": pa.int64(), "piece": pa.int64()}
# Each removed document beside the copy that was kept, with the share of slots in which they agree.
DUPLICATES = pa.schema(
    _PLACE | {f"kept_{name}": kind for name, kind in _PLACE.items()} | {"agreement": pa.float64()},
    {"format": str(FORMAT)},
)

ItemFields = dict[str, str | tuple[str, ...]]


class SimilarHit(msgspec.Struct, frozen=True, array_like=True):
    """A document's closest passage to an item. `gone` says that an exact rule dropped it."""

    part: int
    file: str
    row: int
    eval: str
    item: int
    start: int
    end: int
    score: float
    gone: bool


@dataclass(frozen=True)
class Reached:
    """How many words into the sample each item first has a passage of a given score.

    Each list rises, so the count of items at any smaller budget can be looked up.
    """

    threshold: tuple[int, ...]
    bands: tuple[tuple[int, ...], ...]  # a list for each of BANDS


@dataclass(frozen=True)
class Examined:
    """A source's sample for `similar`. `passages` were embedded; `hits` come closest first."""

    documents: int
    words: int
    passages: int
    reached: dict[str, Reached]
    hits: tuple[SimilarHit, ...]


@dataclass(frozen=True)
class Settings:
    repo: str
    commit: str
    file: str
    threshold: float
    words: int


@dataclass(frozen=True)
class SimilarFindings:
    settings: Settings
    sources: dict[str, Examined]


@dataclass(frozen=True)
class PinnedInput:
    """A repository and its commit, a local file and its hash, or a generator and its code hash."""

    name: str
    version: str


@dataclass(frozen=True)
class EvalFindings:
    """`fields` are the recipe's keys that made items of the rows. Older findings have none."""

    items: int
    unchecked: tuple[int, ...]
    pins: tuple[PinnedInput, ...]
    fields: ItemFields = field(default_factory=dict, kw_only=True)
    audit_only: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class SourceFindings:
    """rows + extra_pieces = documents + filtered + empty + skipped.

    documents = kept + dropped + held_out + duplicates.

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
    extra_pieces: int = field(default=0, kw_only=True)
    dropped_words: int | None = field(default=None, kw_only=True)  # older findings have none
    duplicates: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class Repeats:
    """`counts[a][b]` documents of a have a text that b has too, or in a itself, that came before.

    They are counted before any is removed, and estimated from one text in `one_in`.
    """

    one_in: int
    counts: dict[str, dict[str, int]]


@dataclass(frozen=True)
class Group:
    """A `[[dedup]]` table. `keys` has the `dedup_key` of each source that has one."""

    sources: tuple[str, ...]
    rule: str
    keys: dict[str, str]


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
    # The oldest findings have none of these.
    algorithm: int = field(default=1, kw_only=True)
    cleanmix_version: str = field(default="0.1.0", kw_only=True)
    repeats: Repeats | None = field(default=None, kw_only=True)
    dedup: tuple[Group, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Findings(_Summary):
    """`hits` is a table of `HITS`, or the Parquet file of one."""

    hits: pa.Table | bytes
    duplicates: bytes | None = field(default=None, kw_only=True)  # a Parquet file of `DUPLICATES`
    cleanmix_version: str = field(default_factory=lambda: version("cleanmix"), kw_only=True)

    @property
    def hit_count(self) -> int:
        return int(
            _opened(self.hits).metadata.num_rows if isinstance(self.hits, bytes) else len(self.hits)
        )

    def hit_tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of the hits, a stretch of rows at a time."""
        stored = _opened(self.hits).schema if isinstance(self.hits, bytes) else self.hits.schema
        if "piece" in columns and "piece" not in stored.names:  # the oldest findings lack it
            for hits in self.hit_tables([*{*columns, "row"} - {"piece"}]):
                zeros = from_numbers(np.zeros(len(hits), np.int64))
                yield hits.append_column("piece", zeros).select(columns)
        elif isinstance(self.hits, bytes):
            batches = _opened(self.hits).iter_batches(
                HITS_AT_ONCE, columns=columns, use_threads=False
            )
            yield from (pa.Table.from_batches([batch]) for batch in batches)
        else:
            for first in range(0, len(self.hits), HITS_AT_ONCE):
                yield self.hits.select(columns).slice(first, HITS_AT_ONCE)


@dataclass(frozen=True)
class _Header:
    format: int
    checksum: str | None = None  # the oldest files have none
    hits_checksum: str = ""
    duplicates_checksum: str | None = None


def findings_files(findings: Findings) -> dict[str, bytes]:
    """The files by name, in the order to write them."""
    hits = parquet_bytes(findings.hit_tables(HITS.names), HITS)
    header = {"format": FORMAT, "hits_checksum": xxhash.xxh3_128_hexdigest(hits)}
    files = {HITS_FILE: hits}
    if findings.duplicates is not None:
        files[DUPLICATES_FILE] = findings.duplicates
        header["duplicates_checksum"] = xxhash.xxh3_128_hexdigest(findings.duplicates)
    summary = msgspec.json.encode(with_checksum(header | _summary_fields(findings)))
    return files | {FINDINGS_FILE: summary + b"\n"}


def load_findings(folder: Path, max_hits: int | None = None) -> Findings:
    path, remedy = folder / FINDINGS_FILE, "Run `datatrove run` or `decontam scan` again."
    with reading(path, FORMAT, remedy) as content:
        header = msgspec.json.decode(content, type=_Header)
        summary = msgspec.json.decode(content, type=_Summary)
        named = {HITS_FILE: header.hits_checksum, DUPLICATES_FILE: header.duplicates_checksum}
        files = {name: (folder / name).read_bytes() for name in named if named[name] is not None}
    for name, content in files.items():
        if xxhash.xxh3_128_hexdigest(content) != named[name]:
            raise DecontamError(f"{folder / name} is not the file that {path} names. {remedy}")
    tables = {"hits": files[HITS_FILE], "duplicates": files.get(DUPLICATES_FILE)}
    findings = Findings(**_summary_fields(summary), **tables)  # type: ignore[arg-type]
    if max_hits is not None and findings.hit_count > max_hits:
        raise DecontamError(
            f"{folder} has {findings.hit_count:,} hits, and a report takes up to {max_hits:,}. "
            "A million need as much as 170 MB. So many often come from a phrase that the items "
            "share, such as an instruction: list it under the eval set's `remove`, and run again. "
            f"If they are real, run `decontam report --max-hits {findings.hit_count}`."
        )
    return findings


def findings_checksum(folder: Path) -> str:
    """The hash of `findings.json` as it was written, even if it has been laid out anew since.

    It covers the hits too, which a build id does not: equal shards can come with other hits.
    """
    content = (folder / FINDINGS_FILE).read_bytes().removeprefix(BOM_UTF8)
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(msgspec.json.decode(content)) + b"\n")


def parquet_bytes(tables: Iterable[pa.Table], schema: pa.Schema) -> bytes:
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:
        for table in tables:
            # Page edges follow chunk edges, which follow how the work was divided.
            writer.write_table(table.cast(schema).combine_chunks())
    return sink.getvalue()


def duplicates_bytes(table: pa.Table) -> bytes:
    stretches = (table.slice(first, HITS_AT_ONCE) for first in range(0, len(table), HITS_AT_ONCE))
    return parquet_bytes(stretches, DUPLICATES)


def _opened(parquet: bytes) -> pq.ParquetFile:
    return pq.ParquetFile(pa.BufferReader(parquet))


def with_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"checksum": _checksum(msgspec.json.encode(fields))}


@contextmanager
def reading(path: Path, newest: int, remedy: str) -> Iterator[bytes]:
    """A stored JSON file's bytes, once its format and its checksum have been checked.

    A missing file or a decoding error inside the block becomes an error that ends with `remedy`.
    """
    try:
        content = path.read_bytes().removeprefix(BOM_UTF8)
        header = msgspec.json.decode(content, type=_Header)
        if header.format > newest:
            raise DecontamError(
                f"{path} has format {header.format}, and this cleanmix reads up to {newest}. "
                "Upgrade cleanmix."
            )
        if header.checksum not in (None, _checksum(content)):
            raise DecontamError(f"{path} is damaged: it changed after it was written. {remedy}")
        yield content
    except FileNotFoundError as error:
        raise DecontamError(f"{error.filename} is missing. {remedy}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DecontamError(f"{path} is damaged: {error}. {remedy}") from None


def _checksum(content: bytes) -> str:
    """A hash of the other keys' values, whatever their layout or order, and with 1.0 taken as 1."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    values = msgspec.json.Decoder(float_hook=number).decode(content)
    values.pop("checksum", None)
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(values, order="sorted"))


def _summary_fields(summary: _Summary) -> dict[str, object]:
    return {each.name: getattr(summary, each.name) for each in fields(_Summary)}
