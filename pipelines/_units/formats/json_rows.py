"""The rows of JSON: its lines, the objects of its array, or the elements that `records` names."""

import functools
import json
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, TypedDict

import msgspec
import numpy as np

from decontam._for_pipelines import Ints, from_bytes, is_utf8
from pipelines._recipe.stated import BARE_RECORD, Stated
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Step, parse_records
from pipelines._units.formats.dialect import (
    BOM,
    Dialect,
    ParsedRow,
    Spans,
    Splitter,
    split_lines,
    split_whole,
    too_long,
)
from pipelines._units.formats.json_records import find_records, value_of
from pipelines._units.formats.reader import MAX_ROW_VALUES, UnreadableError
from pipelines._units.formats.values import Bad, decode, kind_of

# Each position found takes eight bytes, so a long row is searched in pieces of this size.
_WINDOW = 1 << 18
_ARRAY = re.compile(rb"\s*+\[")
# The first line stops, outside a string, where its object must go on.
_SPREAD_OBJECT = re.compile(
    rb'\s*+\{(?:[^"\r\n]|"(?:[^"\\\r\n]|\\.)*+")*?(?<=[\[{,:])(?<!\},)[ \t]*+[\r\n]'
)
_BETWEEN_OBJECTS = re.compile(rb"(?:[\s,]|%b)*+" % BOM)
_UNWRAP = (
    "Write one JSON object for each document, each on a line of its own, "
    "as `jq -c '.data[]'` does for the elements of data."
)
_CROWDED = f"the row has more than {MAX_ROW_VALUES:,} values, the limit. {_UNWRAP}"


def json_dialect(head: bytes, start: int, columns: tuple[str, ...], stated: Stated) -> Dialect:
    array = _ARRAY.match(head, start)
    steps = parse_records(stated.records) if stated.records else ()
    split: Splitter = _split_objects
    closing = b""
    if array and steps[:1] == (EVERY,):
        split = split_whole
    elif array:
        start, closing = array.end(), b"]"
    elif not steps and not _SPREAD_OBJECT.match(head, start):
        split = split_lines
    by_line = split is split_lines

    def parse(data: bytes, spans: Spans) -> list[ParsedRow]:
        view = memoryview(data)
        rows = [view[at:to] for at, to in zip(spans.starts, spans.stops, strict=True)]
        # The quick decoder does not look into the fields that it skips.
        if not is_utf8(from_bytes([data if spans.used == len(data) else data[: spans.used]])):
            return [_parse_odd(bytes(row), by_line) for row in _objects(rows, steps)]
        return _parse(_objects(rows, steps), columns, by_line)

    if steps:
        split = functools.partial(_split_records, split, steps)
    return Dialect(start, split, parse, too_long(_UNWRAP), closing=closing)


def _outside_strings(data: bytes, marks: bytes) -> Iterator[tuple[Ints, Ints]]:
    """The places of these marks, and which each is, a window at a time."""
    raw = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    quoted = False
    for at in range(0, len(raw), _WINDOW):
        window = raw[at : at + _WINDOW]
        places = np.flatnonzero(functools.reduce(np.add, (window == m for m in b'"' + marks)))
        quotes = window[places] == ord('"')
        places = places[~quotes & (np.logical_xor.accumulate(quotes) == quoted)]
        quoted ^= bool(quotes.sum() % 2)
        yield at + places, window[places].astype(np.int64)


def _split_objects(data: bytes, final: bool) -> Spans:
    """The objects of a JSON array, or objects that each take several lines."""
    starts: list[int] = []
    stops: list[int] = []
    depth = 0
    for places, marks in _outside_strings(data, b"{}"):
        steps = np.where(marks == ord("{"), 1, -1)
        depths = depth + np.cumsum(steps)
        starts += places[(steps == 1) & (depths == 1)].tolist()
        stops += (1 + places[(steps == -1) & (depths == 0)]).tolist()
        depth += int(steps.sum())
    for row, (after, start) in enumerate(zip([0, *stops], starts, strict=False)):
        if not _BETWEEN_OBJECTS.fullmatch(data, after, start):
            return Spans(starts[:row], stops[:row], after, not_an_object(data[after:start]))
    return Spans(starts[: len(stops)], stops, stops[-1] if stops else 0)


def not_an_object(found: bytes) -> str:
    shown = found[:1000].strip(b", \t\r\n")[:40].decode(errors="replace")
    return f'found {shown!r} where a JSON object such as {{"text": "..."}} should start.'


def _split_records(split: Splitter, steps: tuple[Step, ...], data: bytes, final: bool) -> Spans:
    """A record can only be found from the start of its stored row, so no block stops inside one."""
    stored = split(data, final)
    starts: list[int] = []
    stops: list[int] = []
    edges: list[int] = []
    for at, raw in zip(stored.starts, stored.rows_of(data), strict=True):
        try:
            if _is_crowded(raw):
                raise UnreadableError(_CROWDED)
            found = find_records(raw, steps)
        except UnreadableError as error:
            return Spans(starts, stops, at, str(error), edges)
        starts += (at + start for start, _ in found)
        stops += (at + stop for _, stop in found)
        edges += [*[0] * (len(found) - 1), at + len(raw)] if found else []
    return Spans(starts, stops, stored.used, stored.trouble, edges)


def _objects(rows: list[memoryview], steps: tuple[Step, ...]) -> Iterable[bytes | memoryview]:
    if not steps:
        return rows
    named = b'{"%b": %%b}' % BARE_RECORD.encode()
    return (each if each[0] == ord("{") else named % each for each in map(value_of, rows))


def _parse(
    rows: Iterable[bytes | memoryview], columns: tuple[str, ...], by_line: bool
) -> list[ParsedRow]:
    """Only `columns` become Python objects, except in a row that is odd in some way."""
    parse = _decoder(columns).decode
    parsed: list[ParsedRow] = []
    for row in rows:
        try:
            crowded = len(row) > MAX_ROW_VALUES and _is_crowded(_in_use(row, columns))
            parsed.append(Bad(_CROWDED, skippable=False) if crowded else parse(row))
        except (ValueError, RecursionError):
            parsed.append(_parse_odd(bytes(row), by_line))
    return parsed


def _in_use(row: bytes | memoryview, columns: tuple[str, ...]) -> bytes:
    """The values of these columns, unparsed."""
    if WHOLE_ROW.column in columns:
        return bytes(row)
    names = {f"column{number}": name for number, name in enumerate(columns)}
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in names]
    found = msgspec.json.decode(row, type=msgspec.defstruct("Row", fields, rename=names))
    return b"".join(msgspec.structs.astuple(found))


def _is_crowded(raw: bytes) -> bool:
    """A value of two bytes takes 70 as a Python object, so values are counted before parsing."""
    if len(raw) <= MAX_ROW_VALUES:
        return False
    counts = accumulate(len(places) for places, _ in _outside_strings(raw, b",[{"))
    return any(count > MAX_ROW_VALUES for count in counts)


@functools.cache
def _decoder(columns: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    if WHOLE_ROW.column in columns:
        return msgspec.json.Decoder(dict)
    return msgspec.json.Decoder(TypedDict("Row", dict.fromkeys(columns, Any)))  # type: ignore[operator]


def _parse_odd(raw: bytes, by_line: bool) -> ParsedRow:
    """The json module takes the NaN and lone surrogates that it writes, and says what is wrong."""
    if _is_crowded(raw):
        return Bad(_CROWDED, skippable=False)
    text = decode(raw, "the row")
    if isinstance(text, Bad):
        return text
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        cause = error.msg.removesuffix(" at")
        return Bad(f"not valid JSON: {cause} at character {error.pos:,}, near {near!r}.", by_line)
    except RecursionError:
        return Bad("its JSON is nested too deeply to read.", skippable=False)
    except ValueError:
        return Bad("it holds a number with too many digits to read.")
    if isinstance(value, dict):
        return value
    kind = "null" if value is None else kind_of(value)
    return Bad(f'the row is {kind}, not a JSON object such as {{"text": "..."}}.')
