"""The rows of plain text: the whole file, each line, or what lies between two separators."""

import re

from pipelines._recipe.stated import Stated
from pipelines._units.formats.dialect import (
    BLANK,
    BOM,
    Dialect,
    ParsedRow,
    Spans,
    Splitter,
    split_lines,
    split_whole,
    too_long,
    with_newlines,
)
from pipelines._units.formats.reader import MAX_DOCUMENT_BYTES, MAX_ROW_BYTES, UnreadableError, mib
from pipelines._units.formats.values import Bad, decode

_FEWEST_MARKERS = 3
# Joining files leaves their byte-order marks in the middle.
_BLANK_LINES = re.compile(rb"(?:[ \t]*+[\r\n]|%b)*+" % BOM)
_REST_OF_LINE = re.compile(rb"[ \t]*+")


def plain_dialect(head: bytes, start: int, columns: tuple[str, ...], stated: Stated) -> Dialect:
    names = tuple(name for name in ("text", "line") if name in columns)
    if len(names) != 1:
        raise UnreadableError(
            f"a plain text file has no column {' and '.join(map(repr, columns))}. "
            "Use either {text} for a document, or {line} for each line."
        )

    def parse(data: bytes, spans: Spans) -> list[ParsedRow]:
        texts = (decode(raw, "the text") for raw in spans.rows_of(data))
        return [t if isinstance(t, Bad) else {names[0]: with_newlines(t)} for t in texts]

    def doubt(data: bytes, spans: Spans) -> str | None:
        if not (marker := spelled_marker(data, stated)):
            return None
        return (
            f"has {marker} between what look like documents, which would be read as one. To part "
            f"them, {stated.advise('separator', marker)}"
            + (" Then write {text} for {line}." if names == ("line",) else "")
            + ("" if stated.is_eval else " If it is text, put special_in_fields = false instead.")
        )

    limit = MAX_ROW_BYTES
    if stated.separator and names == ("line",):
        raise UnreadableError("`separator` parts documents, not lines. Write {text} for {line}.")
    if stated.separator:
        split = _piece_splitter(stated.separator)
        refusal = too_long(f"Check that {stated.separator!r} is what parts the documents.")
    elif stated.is_eval or names == ("line",):
        split, refusal = split_lines, too_long("Split the line.")
    else:
        split, limit = split_whole, MAX_DOCUMENT_BYTES
        separator = stated.advise("separator", spelled_marker(head, stated) or "\n\n")
        refusal = (
            f"the file is one document, and is over the limit of {mib(limit)}. If each line is a "
            f'document, use the template "{{line}}". Else say what parts them: {separator}'
        )
    return Dialect(start, split, parse, refusal, limit, names, doubt=doubt)


def _piece_splitter(separator: str) -> Splitter:
    """Blank lines beside a separator belong to it, and a line end in it matches every kind."""
    lines = with_newlines(separator).encode().split(b"\n")
    pattern = re.compile(rb"(?>\r\n|\r|\n)".join(map(re.escape, lines)))

    def split(data: bytes, final: bool) -> Spans:
        # A separator at the very end may go on in the next bytes, as CR does in CRLF.
        found = [each.span() for each in pattern.finditer(data) if final or each.end() < len(data)]
        starts, stops, used = [], [], 0
        for stop, after in [*found, (len(data), len(data))] if final else found:
            if not BLANK.fullmatch(data, used, stop):
                last = stop
                while data[last - 1] in b" \t\r\n":
                    last -= 1
                starts.append(_BLANK_LINES.match(data, used).end())  # type: ignore[union-attr]
                stops.append(_REST_OF_LINE.match(data, last, stop).end())  # type: ignore[union-attr]
            used = after
        return Spans(starts, stops, used)

    return split


def spelled_marker(data: bytes, stated: Stated) -> str | None:
    """An end marker that has a line of its own, or that comes several times and is not quoted."""
    for marker in stated.end_markers:
        # Its own separator is no part of a file's text, whatever it looks like.
        if marker not in (stated.separator or "") and marker.encode() in data:
            raw = re.escape(marker.encode())
            is_alone = re.search(rb"(?<![^\r\n])[ \t]*+%b[ \t]*+(?![^\r\n])" % raw, data)
            if is_alone or len(re.findall(rb"%b(?![\"'`])" % raw, data)) >= _FEWEST_MARKERS:
                return marker
    return None
