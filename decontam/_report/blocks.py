"""A report's prose and tables as plain records, which Markdown and the page both render.

A `str` is this project's own wording. Anything that a user wrote goes in a `Name`.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from decontam._report.text import one_line


@dataclass(frozen=True)
class Name:
    given: str

    def __str__(self) -> str:
        return one_line(self.given)


Line = str | Name | tuple[str | Name, ...]


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: list[Line]


@dataclass(frozen=True)
class Grid:
    """`align` has an "l" or an "r" for each column."""

    head: tuple[str, ...]
    align: str
    rows: list[tuple[Line, ...]]


Block = Paragraph | Bullets | Grid


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def pieces(line: Line) -> tuple[str | Name, ...]:
    return line if isinstance(line, tuple) else (line,)


def flat(line: Line) -> str:
    return "".join(map(str, pieces(line)))


def listed(names: Iterable[str]) -> tuple[str | Name, ...]:
    return tuple(piece for name in names for piece in (", ", Name(name)))[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float) -> str:
    """Never rounds something to 0% or less than everything to 100%."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.01%" if share < 0.0001 else f"{min(share, 0.9999):.2%}"


def points(difference: float) -> str:
    return f"{difference * 100:+.2f}" if difference else "0"


def rate(per_million: float) -> str:
    return f"{per_million:,.0f}" if per_million >= 10 or not per_million else f"{per_million:.2g}"


def rounded(count: int) -> str:
    for unit, size in (("T", 10**12), ("B", 10**9), ("M", 10**6)):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return f"{count:,}"
