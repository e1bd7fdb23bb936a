"""What a run or a scan stores, and all that a report is made from. Holds no eval or corpus text.

The hits stay compressed until a report asks for their columns.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from decontam._rules import Rules

# The `similar` rule counts the items' best scores in the bands between these edges.
BANDS = (0.6, 0.7, 0.8, 0.9)

DUPLICATES_FILE = "duplicates.parquet"
HITS_AT_ONCE = 1 << 18

# The columns of names. Spelling a name out for each hit would take longer than all the writing.
NAMED = ("source", "file", "eval", "rule")
_NAME = pa.dictionary(pa.int32(), pa.string())

_HIT = {
    "source": _NAME,
    "part": pa.int64(),
    "file": _NAME,
    "row": pa.int64(),
    "eval": _NAME,
    "item": pa.int64(),
    "rule": _NAME,
    "start": pa.int64(),
    "end": pa.int64(),
    "coverage": pa.float64(),
    "dropped": pa.bool_(),
    "length": pa.int64(),
    "phrase": pa.uint64(),
    # Words of the source, its documents taken in the seeded order, up to the end of this run:
    # the hit is inside a budget of W words when drawn <= W.
    "drawn": pa.int64(),
    # Of a row that is split. `start` and `end` count through the whole row.
    "piece": pa.int64(),
}
HITS = pa.schema(pa.field(name, kind, nullable=False) for name, kind in _HIT.items())

PLACE = {"source": pa.string(), "part": pa.int64(), "file": pa.string()}
PLACE |= {"row": pa.int64(), "piece": pa.int64()}
# Each removed document beside the copy that was kept, with the share of slots in which they agree.
DUPLICATES = pa.schema(
    PLACE | {f"kept_{name}": kind for name, kind in PLACE.items()} | {"agreement": pa.float64()},
    {"format": "1"},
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
    fields: ItemFields = field(default_factory=dict)
    audit_only: bool = False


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
    """A `[[dedup]]` table. `keys` has the `dedup_key` of each source that has one.

    The sources in `against` are not scanned, so their pins are here.
    """

    sources: tuple[str, ...]
    rule: str
    keys: dict[str, str]
    against: dict[str, tuple[PinnedInput, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Span:
    """The steps of a frozen mix that another recipe made.

    `evals` are the present eval sets that it dropped documents for, with the items they have now.
    `audit_only` are the sources from which it dropped none.
    """

    mix: str
    first_step: int
    steps: int
    rules: Rules
    evals: tuple[str, ...]
    algorithm: int
    audit_only: tuple[str, ...] = ()


@dataclass(frozen=True)
class Held:
    """An item that a source touched in an earlier `Span`, and the first such step if it is known.

    `leak` says that a present drop rule would drop the document for it.
    """

    eval: str
    item: int
    source: str
    step: int | None
    leak: bool


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a report repeats from the findings. Older findings lack the fields with defaults."""

    scope: Literal["run", "scan"]
    mix: str | None
    build_id: str
    seed: int
    rules: Rules
    unicode_version: str
    tokenizer: PinnedInput | None
    algorithm: int = 1
    repeats: Repeats | None = None
    dedup: tuple[Group, ...] = ()
    earlier: tuple[Span, ...] = ()
    held: tuple[Held, ...] = ()
    unused: tuple[str, ...] = ()  # sources that were read but are in no shard, such as a control


@dataclass(frozen=True, kw_only=True)
class Findings(Setup):
    control: str | None
    evals: dict[str, EvalFindings]
    sources: dict[str, SourceFindings]
    hits: bytes  # a Parquet file of `HITS`
    similar: SimilarFindings | None = None
    cleanmix_version: str = field(default_factory=lambda: version("cleanmix"))
    duplicates: bytes | None = None  # a Parquet file of `DUPLICATES`

    @property
    def hit_count(self) -> int:
        return int(pq.read_metadata(pa.BufferReader(self.hits)).num_rows)


def parquet_bytes(tables: Iterable[pa.Table], schema: pa.Schema) -> bytes:
    """Whoever reads the file finds plain strings in the columns of names."""
    sink = pa.BufferOutputStream()
    names = [each.name for each in schema if each.type in (_NAME, pa.string())]
    options = {"compression": "zstd", "use_dictionary": names, "write_statistics": False}
    options["store_schema"] = _NAME not in schema.types
    # One thread encodes a row group while this one makes the next.
    with pq.ParquetWriter(sink, schema, **options) as writer, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: None)
        for group in _row_groups(tables, schema):
            writing.result()
            writing = thread.submit(writer.write_table, group)
        writing.result()
    return bytes(sink.getvalue())


def _row_groups(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting = schema.empty_table()
    for table in tables:
        waiting = pa.concat_tables([waiting, table.cast(schema)])
        while len(waiting) > HITS_AT_ONCE:
            yield waiting[:HITS_AT_ONCE].combine_chunks()
            waiting = waiting[HITS_AT_ONCE:]
    yield waiting.combine_chunks()
