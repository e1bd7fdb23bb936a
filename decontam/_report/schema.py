"""What a report says, as the frozen records that `report.json` is made of."""

from dataclasses import dataclass, field
from itertools import product
from typing import Literal

from decontam._report.findings import (
    DUPLICATES_FILE,
    Group,
    ItemFields,
    PinnedInput,
    Settings,
    Setup,
    SourceFindings,
)
from decontam._report.text import Line, Name
from decontam._rules import Rules

REPORT_FORMAT = 1
ANY_RULE = "any rule"


@dataclass(frozen=True)
class Pair:
    """An item and its closest passage. The texts are None unless evidence was asked for."""

    item: int
    score: float
    part: int
    file: str
    row: int
    start: int
    end: int
    dropped: bool  # by an exact rule
    item_text: str | None = None
    passage_text: str | None = None


@dataclass(frozen=True)
class Spread:
    """Of the items: how many have a close passage, and how many best scores lie in each band."""

    items: int
    bands: tuple[int, ...]


@dataclass(frozen=True)
class Beside:
    """A source and the control, each in the first `words` words of its sample."""

    words: int
    source: Spread
    control: Spread


@dataclass(frozen=True)
class Resemblance:
    """Between a source's sample and an eval set. `items_left` are close to kept documents."""

    documents: int
    items: int
    item_share: float
    items_left: int
    bands: tuple[int, ...]
    control: Beside | None
    closest: tuple[Pair, ...]


@dataclass(frozen=True)
class Sample:
    """`share` is of the words that the exact rules read; `passages` were embedded."""

    documents: int
    words: int
    share: float
    complete: bool
    passages: int
    evals: dict[str, Resemblance]


@dataclass(frozen=True)
class SimilarReport:
    """`band_edges` separate the bands. The first also has the items with no passage at all."""

    note: str
    settings: Settings
    band_edges: tuple[float, ...]
    sources: dict[str, Sample]


@dataclass(frozen=True)
class Place:
    """A run of words: code-point offsets in a document as its template renders it."""

    source: str
    part: int
    file: str
    row: int
    start: int
    end: int


@dataclass(frozen=True)
class Phrase:
    """A matched run, wherever it occurs. `text` is None unless evidence was asked for."""

    id: str
    words: int
    documents: int
    items: int
    evals: tuple[str, ...]
    example: Place
    text: str | None = None


@dataclass(frozen=True)
class Coverage:
    """Of the touched items, each taken at the document that holds most of it."""

    median: float
    max: float
    items_half: int
    items_whole: int


@dataclass(frozen=True)
class Comparison:
    """The items touched in the first `words` words of a source and of the control.

    `difference`, `low` and `high` are shares of the eval set, the source's less the control's.
    """

    words: int
    items: int
    share: float
    control_items: int
    control_share: float
    difference: float
    low: float
    high: float
    verdict: Literal["more", "less", "no difference"]


@dataclass(frozen=True)
class Overlap:
    """Between a source and an eval set. `items_left` are touched by documents not dropped."""

    documents: int
    items: int
    item_share: float
    items_left: int
    dropped: int
    dropped_per_million: float
    coverage: Coverage
    phrases: tuple[Phrase, ...]
    control: Comparison | None


@dataclass(frozen=True)
class SourceReport(SourceFindings):
    """`flagged` documents are those that the drop rules would drop, in an audit_only source too."""

    flagged: int
    dropped_per_million: float
    overlap: dict[str, dict[str, Overlap]]
    any_rule: dict[str, Overlap]

    def under(self, eval_set: str, rule: str) -> Overlap:
        return self.any_rule[eval_set] if rule == ANY_RULE else self.overlap[eval_set][rule]


@dataclass(frozen=True)
class EvalReport:
    """items = touched + clean. `left` are still touched once dropped documents are gone."""

    items: int
    unchecked: int
    touched: int
    clean: int
    pins: tuple[PinnedInput, ...]
    left: int = 0
    fields: ItemFields = field(default_factory=dict)
    audit_only: bool = False


@dataclass(frozen=True)
class Control:
    """`words` is the budget that was asked for, if one was."""

    source: str
    words: int | None
    confidence: float


@dataclass(frozen=True)
class Gap:
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A score on some samples. With none it has no score, and with too few no interval."""

    samples: int
    score: float | None = None
    low: float | None = None
    high: float | None = None
    less_clean: Gap | None = None


@dataclass(frozen=True)
class Score:
    """One metric of a task or a group. In samples, all = clean + touched + unmatched.

    `left` is a part of `touched`, and `unchecked` of `clean`. `evals` are those that were matched.
    """

    task: str
    metric: str
    filter: str
    evals: tuple[str, ...]
    is_share: bool
    unmatched: int
    unchecked: int
    all: Estimate
    clean: Estimate
    touched: Estimate
    left: Estimate


@dataclass(frozen=True)
class LeftOut:
    """A metric that cannot be computed again from its samples."""

    task: str
    metric: str
    filter: str
    reason: str


@dataclass(frozen=True)
class Scores:
    harness_version: str | None
    confidence: float
    rows: tuple[Score, ...]
    left_out: tuple[LeftOut, ...]


@dataclass(frozen=True, kw_only=True)
class Report(Setup):
    format: int = REPORT_FORMAT
    audit_only: tuple[str, ...]
    evidence: bool = False
    control: Control | None
    hits: int
    evals: dict[str, EvalReport]
    sources: dict[str, SourceReport]
    phrases: tuple[Phrase, ...]
    similar: SimilarReport | None = None
    scores: Scores | None = None
    cleanmix_version: str
    scanned_with: str  # the version that made the findings
    not_checked: tuple[str, ...] = ()  # eval sets that are new or have changed since

    @property
    def protected(self) -> list[str]:
        return [name for name, each in self.evals.items() if not each.audit_only]

    @property
    def used(self) -> dict[str, SourceReport]:
        return {name: each for name, each in self.sources.items() if name not in self.unused}

    def label(self, eval_set: str) -> Line:
        """An eval set's name, as every table gives it."""
        return Name(eval_set), " (audit_only)" * self.evals[eval_set].audit_only

    def pairs(self) -> list[tuple[str, str]]:
        """Each source with each eval set. The protected sets come first."""
        return sorted(product(self.sources, self.evals), key=lambda p: self.evals[p[1]].audit_only)


@dataclass(frozen=True)
class StoredReport:
    """What must be known of a `report.json` before it is published."""

    evidence: bool = True
    mix: str | None = None
    made_from: str | None = None
    sources: dict[str, SourceFindings] = field(default_factory=dict)
    evals: dict[str, EvalReport] = field(default_factory=dict)
    tokenizer: PinnedInput | None = None
    dedup: tuple[Group, ...] = ()
    checksums: dict[str, str] = field(default_factory=dict)


def other_files(*, has_duplicates: bool) -> list[str]:
    """Those beside `report.json`."""
    always = ["report.md", "report.html", "hits.parquet", "clean.json"]
    return [*always, DUPLICATES_FILE] if has_duplicates else always


def exact_rules(rules: Rules) -> tuple[str, ...]:
    """The rules that the overlap figures count. `similar` is an estimate and is reported apart."""
    return tuple(rule for rule in rules.names if rule != "similar")
