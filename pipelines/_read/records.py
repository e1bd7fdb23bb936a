"""Parse the rows of a text format into dicts. A row that does not parse becomes a `Bad`."""

import csv
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from pipelines._buffers import from_bytes, is_utf8
from pipelines._read.limits import MAX_ROW_BYTES
from pipelines._read.spans import Spans
from pipelines._read.templates import Field
from pipelines._read.values import Bad, decode, kind_of, look_up

Record = dict[str, Any] | Bad


@dataclass
class Records:
    records: list[Record]
    count: int = field(init=False)

    def __post_init__(self) -> None:
        self.count = len(self.records)

    def column(self, field: Field) -> list[Any]:
        if not field.steps:
            try:
                return [record[field.column] for record in self.records]  # type: ignore[index]
            except (KeyError, TypeError):
                pass
        return [look_up(record, field) for record in self.records]


def parse_json(data: bytes, spans: Spans, columns: tuple[str, ...], by_line: bool) -> list[Record]:
    """Only `columns` become Python objects, except in a row that is odd in some way."""
    view = memoryview(data)
    rows = [view[start:stop] for start, stop in zip(spans.starts, spans.stops, strict=True)]
    # The quick decoder does not look into the fields that it skips.
    if not is_utf8(from_bytes([data if spans.used == len(data) else data[: spans.used]])):
        return [_parse_odd_json(bytes(row), by_line) for row in rows]
    parse = _decoder(columns).decode
    records = []
    for row in rows:
        try:
            records.append(parse(row))
        except (ValueError, RecursionError):
            records.append(_parse_odd_json(bytes(row), by_line))
    return records


@functools.cache
def _decoder(columns: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(TypedDict("Row", dict.fromkeys(columns, Any)))  # type: ignore[operator]


def _parse_odd_json(raw: bytes, by_line: bool) -> Record:
    """The json module takes the NaN and lone surrogates that it writes, and says what is wrong."""
    text = decode(raw, "the row")
    if isinstance(text, Bad):
        return text
    try:
        record = json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        cause = error.msg.removesuffix(" at")
        return Bad(f"not valid JSON: {cause} at character {error.pos:,}, near {near!r}.", by_line)
    except RecursionError:
        return Bad("its JSON is nested too deeply to read.", skippable=False)
    except ValueError:
        return Bad("it holds a number with too many digits to read.")
    if isinstance(record, dict):
        return record
    kind = "null" if record is None else kind_of(record)
    return Bad(f'the row is {kind}, not a JSON object such as {{"text": "..."}}.')


def parse_text(raw: bytes, column: str) -> Record:
    text = decode(raw, "the text")
    return text if isinstance(text, Bad) else {column: _with_newlines(text)}


def parse_cells(raw: bytes, delimiter: str) -> list[str] | Bad:
    """A space after the `delimiter` means that the spaces before a cell are no part of it."""
    text = decode(raw, "the row")
    if isinstance(text, Bad):
        return text
    mark, padded = delimiter[0], delimiter.endswith(" ")
    if '"' not in text and not padded:
        return text.split(delimiter)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    try:
        lines = [_with_newlines(text)]
        return next(csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=True))
    except csv.Error:
        return Bad(
            'a cell starts with " and does not end with it. '
            'Put such a cell in quotes, and write each " inside it twice.',
            skippable="\n" not in _with_newlines(text),
        )


def name_cells(cells: list[str] | Bad, header: Sequence[str]) -> Record:
    if isinstance(cells, Bad):
        return cells
    if len(cells) < len(header) or any(cells[len(header) :]):
        return Bad(
            f"the row has {len(cells)} cells and the header has {len(header)}. "
            "A cell that holds the delimiter or a line break needs quotes.",
            skippable=not any("\n" in cell for cell in cells),
        )
    return dict(zip(header, cells, strict=False))


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
