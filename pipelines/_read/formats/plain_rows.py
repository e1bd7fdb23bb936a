"""The rows of plain text: the whole file, each line, or what lies between two separators."""

import re

from pipelines._errors import CleanmixError
from pipelines._read.formats.dialect import BLANK, BOM, Chunk, Dialect, Spans, split_lines
from pipelines._read.formats.reader import MAX_DOCUMENT_BYTES, UnreadableError, mib
from pipelines._read.formats.values import Bad, ParsedRow, decode, with_newlines
from pipelines._recipe.read_options import ReadOptions

_FEWEST_MARKERS = 3
_LONG_DOCUMENT = 1 << 20
_BLANK_LINES = re.compile(rb"(?:[ \t]*+[\r\n]|%b)*+" % BOM)
_SPACES = re.compile(rb"[ \t]*+")


class PlainText(Dialect):
    def __init__(
        self, head: bytes, start: int, columns: tuple[str, ...], name: str, options: ReadOptions
    ) -> None:
        self.start, self._options, self._name, self._is_parted = start, options, name, False
        self.names = tuple(each for each in ("text", "line") if each in columns)
        if len(self.names) != 1:
            raise UnreadableError(
                f"a plain text file has no column {' and '.join(map(repr, columns))}. "
                "Use either {text} for a document, or {line} for each line."
            )
        if options.separator and self.names == ("line",):
            raise UnreadableError("`separator` parts documents. Write {text} for {line}.")
        self._is_by_line = options.is_eval or self.names == ("line",)
        lines = with_newlines(options.separator or "").encode().split(b"\n")
        self._separator = re.compile(rb"(?>\r\n|\r|\n)".join(map(re.escape, lines)))
        if not options.separator and not self._is_by_line:
            self.limit = MAX_DOCUMENT_BYTES
            self.too_long = (
                f"the file is one document, and is over the limit of {mib(self.limit)}. If each "
                'line is a document, use the template "{line}". Else say what parts them: '
            ) + options.advise("separator", "\n\n")

    def split(self, data: bytes, is_last: bool) -> Spans:
        if self._options.separator:
            return self._between_separators(data, is_last)
        if self._is_by_line:
            return split_lines(data, is_last)
        return [(0, len(data))] if is_last and data else []

    def parse(self, stored: list[bytes]) -> list[ParsedRow]:
        texts = (decode(raw, "the text") for raw in stored)
        return [t if isinstance(t, Bad) else {self.names[0]: with_newlines(t)} for t in texts]

    def check(self, chunk: Chunk) -> None:
        data, options, separator = chunk.data, self._options, self._options.separator or ""
        for marker in options.end_markers:
            if marker not in separator and _parts_documents(marker.encode(), data):
                raise CleanmixError(
                    f"{self._name} has {marker} between what look like documents, which would be "
                    f"read as one. To part them, {options.advise('separator', marker)}"
                    + (" Then write {text} for {line}." if self.names == ("line",) else "")
                    + ("" if options.is_eval else " If it is text, put special_in_fields = false.")
                )
        self._is_parted = self._is_parted or bool(self._separator.search(data))
        if chunk.is_last and not self._is_parted and len(data) > _LONG_DOCUMENT:
            raise UnreadableError(
                f"{separator!r} is nowhere in its {len(data):,} bytes. Correct `separator`. If the "
                "file is one document, put it in a part without that key."
            )

    def _between_separators(self, data: bytes, is_last: bool) -> Spans:
        """Blank lines beside a separator belong to it."""
        # A separator at the very end may go on in the next bytes, as CR does in CRLF.
        found = [m.span() for m in self._separator.finditer(data) if is_last or m.end() < len(data)]
        spans, at = [], 0
        for stop, after in [*found, (len(data), len(data))] if is_last else found:
            if not BLANK.fullmatch(data, at, stop):
                last = at + len(data[at:stop].rstrip(b" \t\r\n"))
                start, end = _BLANK_LINES.match(data, at), _SPACES.match(data, last, stop)
                assert start and end
                spans.append((start.end(), end.end()))
            at = after
        return spans


def _parts_documents(marker: bytes, data: bytes) -> bool:
    """Whether it has a line of its own, or comes several times without quotation marks."""
    if marker not in data:
        return False
    alone = rb"(?<![^\r\n])[ \t]*+%b[ \t]*+(?![^\r\n])" % re.escape(marker)
    unquoted = rb"%b(?![\"'`])" % re.escape(marker)
    return len(re.findall(unquoted, data)) >= _FEWEST_MARKERS or bool(re.search(alone, data))
