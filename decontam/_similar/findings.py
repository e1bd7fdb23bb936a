"""What the `similar` rule stores in the findings. Holds no text, and imports nothing heavy."""

from dataclasses import dataclass

import msgspec

# The spread of best scores is counted between these.
BANDS = (0.6, 0.7, 0.8, 0.9)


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
    """For each item that has a passage of some score: after how many words of the sample.

    Each list rises, so the count of items at any smaller budget can be looked up.
    """

    threshold: tuple[int, ...]
    bands: tuple[tuple[int, ...], ...]  # a list for each of BANDS


@dataclass(frozen=True)
class Examined:
    """One source's sample. `passages` were embedded; `hits` come closest first."""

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
