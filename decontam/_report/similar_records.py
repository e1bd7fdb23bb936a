"""What a report says under the `similar` rule, as the records that `report.json` is made of."""

from dataclasses import dataclass

from decontam._similar.findings import Settings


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
    """`band_edges` part the bands. The first also has the items with no passage at all."""

    note: str
    settings: Settings
    band_edges: tuple[float, ...]
    sources: dict[str, Sample]
