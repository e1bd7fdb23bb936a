"""A report's prose and tables as plain records, and users' text made safe to print.

A `str` is this project's own wording, and an `int` is a count. Anything that a user wrote goes in a
`Name`. The terminal, Markdown and the page all render these records. Imports nothing heavy.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# Separates a document from the text of its whole row, in which `scan --keep` finds hits too.
ROW_START = "\uffff"

# C0 and C1 controls, bidirectional controls, line and paragraph separators, lone surrogates.
_HIDDEN = "\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_HIDDEN}]")
_IN_LINE = re.compile(f"[\t\n{_HIDDEN}]")


def plain(text: str) -> str:
    """`text` with control and bidi characters spelled out. Newlines and tabs stay."""
    return _IN_TEXT.sub(_spell, text)


def passage(text: str) -> str:
    """As `plain`, for quoted text, where a line break of Windows is only a line break."""
    return plain(text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """As `plain`, for a name or a table cell: newlines and tabs are spelled out too."""
    return _IN_LINE.sub(_spell, text)


def _spell(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode("ascii")


@dataclass(frozen=True)
class Name:
    given: str

    def __str__(self) -> str:
        return one_line(self.given)


Line = str | int | Name | tuple["Line", ...]  # a tuple's parts are written one after another
Cells = tuple[Line, ...]  # a table's row


@dataclass(frozen=True)
class Bullets:
    lines: list[Line]


@dataclass(frozen=True)
class Grid:
    """`align` has an "l" or an "r" for each column."""

    head: Cells
    align: str
    rows: list[Cells]


Block = Line | Bullets | Grid  # a line alone is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def table(title: str, head: Cells, align: str, rows: list[Cells], *notes: Block) -> Section | None:
    """A section with a table and its notes. One that has no rows is left out of the report."""
    return Section(title, [Grid(head, align, rows), *notes]) if rows else None


def anchor(title: str) -> str:
    return "-".join(re.findall("[a-z]+", title.lower()))


def pieces(line: Line) -> Iterator[str | Name]:
    if isinstance(line, tuple):
        for part in line:
            yield from pieces(part)
    else:
        yield line if isinstance(line, str | Name) else f"{line:,}"


def flat(line: Line) -> str:
    return "".join(map(str, pieces(line)))


def joined(lines: Iterable[Line], between: str = ", ") -> Line:
    return tuple(part for line in lines for part in (between, line))[1:]


def listed(names: Iterable[str]) -> Line:
    return joined(map(Name, names))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def none_of(count: int, noun: str) -> str:
    """The subject of a sentence, whose verb is in the singular."""
    return f"None of the {count:,} {noun}s" if count > 1 else f"No {noun}"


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
