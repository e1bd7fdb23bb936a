"""The rows of JSON: its lines, the objects of its array, or the elements that `records` names."""

import json
import re
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import msgspec

from decontam._arrays import from_bytes, is_utf8
from pipelines._errors import did_you_mean
from pipelines._read.formats import reader
from pipelines._read.formats.compression import CutShortError
from pipelines._read.formats.dialect import BOM, Chunk, Dialect, Spans, split_lines
from pipelines._read.formats.reader import UnreadableError
from pipelines._read.formats.values import Bad, ParsedRow, decode, kind_of
from pipelines._recipe.read_options import BARE_RECORD, ReadOptions, folder_fields
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Field, parse_records, spell

_ARRAY = re.compile(rb"\s*+\[")
# The first line stops, outside a string, where its object must go on.
_SPREAD_OBJECT = re.compile(
    rb'\s*+\{(?:[^"\r\n]|"(?:[^"\\\r\n]|\\.)*+")*?(?<=[\[{,:])(?<!\},)[ \t]*+[\r\n]'
)
_BETWEEN = b", \t\r\n" + BOM
_ROW_START = re.compile(f"[^{_BETWEEN.decode('latin-1')}]")
_UNFINISHED = re.compile(r"[\w.+\\-]*+")  # the start of a number, a word or an escape
_SKIMMER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)
_TOO_DEEP = "its JSON is nested too deeply to read."
_EXAMPLE = 'a JSON object such as {"text": "..."}'
_UNWRAP = "Write each document on a line of its own, as `jq -c '.data[]'` does with those of data."


class Json(Dialect):
    too_long = f"{Dialect.too_long} {_UNWRAP}"

    def __init__(
        self, head: bytes, start: int, columns: tuple[str, ...], name: str, options: ReadOptions
    ) -> None:
        self.start, self._options = start, options
        self._steps = parse_records(options.records) if options.records else ()
        array = _ARRAY.match(head, start)
        self._is_by_line = not (array or self._steps or _SPREAD_OBJECT.match(head, start))
        self._openings = "{[" if self._steps[:1] == (EVERY,) else "{"
        if array and "[" not in self._openings:
            self.start, self.closing = array.end(), b"]"
        # Only the columns in use become Python objects. A row that lacks one is parsed fully, so
        # that a message can name those that it has.
        optional = folder_fields(name, map(Field, columns))
        types = {each: NotRequired[Any] if Field(each) in optional else Any for each in columns}
        shape = dict if WHOLE_ROW.column in columns else TypedDict("Row", types)  # type: ignore[operator]
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(shape)

    def split(self, data: bytes, is_last: bool) -> Spans:
        if self._is_by_line:
            return split_lines(data, is_last)
        if crowded := _crowded(data):
            raise UnreadableError(crowded.reason)
        # In Latin-1 a character's place is a byte's.
        text, spans, stop = data.decode("latin-1"), [], 0
        try:
            while (found := _ROW_START.search(text, stop)) and found[0] in self._openings:
                stop = _SKIMMER.raw_decode(text, found.start())[1]
                spans.append((found.start(), stop))
        except RecursionError:
            fault = _TOO_DEEP
        except json.JSONDecodeError as error:
            goes_on = "Unterminated" in error.msg or _UNFINISHED.fullmatch(text, error.pos)
            fault = "" if goes_on else _invalid(error)
        else:
            fault = self._not_a_row(data[stop:])
        # The rows before a fault are given first, so that its message has the right row.
        if fault and not spans:
            raise UnreadableError(fault)
        return spans

    def check(self, chunk: Chunk) -> None:
        if chunk.is_last and not self._is_by_line and chunk.data.strip(_BETWEEN) != self.closing:
            raise CutShortError("the JSON is cut short, or a quote or a brace is never closed.")

    def parse(self, stored: list[bytes]) -> list[ParsedRow]:
        if self._steps:
            found = (parent[key] for raw in stored for parent, key in self._records(raw)[1])
            return [each if isinstance(each, dict) else {BARE_RECORD: each} for each in found]
        # msgspec does not check the bytes of the fields that it skips.
        is_sound = is_utf8(from_bytes([b"\n".join(stored)]))
        if not is_sound or max(map(len, stored), default=0) > reader.MAX_ROW_VALUES:
            return list(map(self._parse_fully, stored))
        rows: list[ParsedRow] = []
        for raw in stored:
            try:
                rows.append(self._decoder.decode(raw))
            except (ValueError, RecursionError):
                rows.append(self._parse_fully(raw))
        return rows

    def count(self, chunk: Chunk) -> list[int]:
        if not self._steps:
            return super().count(chunk)
        return [len(self._records(raw)[1]) for raw in chunk.stored_rows()]

    def without(self, stored: bytes, gone: Sequence[int]) -> bytes:
        if not self._steps:
            return b""
        whole, records = self._records(stored)
        for parent, key in (records[row] for row in reversed(gone)):
            del parent[key]
        return json.dumps(whole, ensure_ascii=False).encode(errors="backslashreplace")

    def _parse_fully(self, raw: bytes) -> ParsedRow:
        text = _crowded(raw) or decode(raw, "the row")
        row = text if isinstance(text, Bad) else _load(text, self._is_by_line)
        if isinstance(row, dict | Bad):
            return row
        return Bad(f"the row is {'null' if row is None else kind_of(row)}, not {_EXAMPLE}.")

    def _records(self, raw: bytes) -> tuple[Any, list[tuple[Any, Any]]]:
        """A stored row's value, and each of its records as a list or an object and a key in it."""
        whole = _load(raw.decode(errors="surrogateescape"), is_line=False)
        if isinstance(whole, Bad):
            raise UnreadableError(whole.reason)
        found: list[tuple[Any, Any]] = [([whole], 0)]
        for depth, step in enumerate(self._steps):
            place = spell(self._steps[:depth]) or "the outermost object"
            values = [parent[key] for parent, key in found if parent[key] is not None]
            for each in values:
                if not isinstance(each, dict | list if step is EVERY else dict):
                    hint = "Put [*] after it." if isinstance(each, list) else "Name a list."
                    raise UnreadableError(f"for `records`, {place} is {kind_of(each)}. {hint}")
            found = [(each, key) for each in values for key in _keys(each) if step in (EVERY, key)]
            if values and not found and isinstance(step, str):
                hint = did_you_mean(step, values[0])
                raise UnreadableError(f"`records` names {step!r}, which {place} lacks. {hint}")
        return whole, found

    def _not_a_row(self, rest: bytes) -> str:
        if (rest := rest.strip(_BETWEEN)) in (b"", self.closing):
            return ""
        fault = f"found {rest[:40].decode(errors='replace')!r} where {_EXAMPLE} should start."
        if self._steps or not self.closing:
            return fault
        advice = self._options.advise("records", "[*]")
        return f"{fault} For an array of texts, or several arrays, {advice}"


def _keys(value: list[Any] | dict[str, Any]) -> Sequence[int | str]:
    return list(value) if isinstance(value, dict) else range(len(value))


def _crowded(raw: bytes) -> Bad | None:
    """A value of two bytes takes 70 as a Python object, so values are counted before parsing."""
    most = reader.MAX_ROW_VALUES
    if len(raw) > most and sum(map(raw.count, b",[{")) > most:
        return Bad(f"the row has more than {most:,} commas and brackets, the limit. {_UNWRAP}")
    return None


def _load(text: str, is_line: bool) -> Any:
    """The json module takes the NaN and lone surrogates that it writes, and says what is wrong."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        return Bad(_invalid(error), skippable=is_line)
    except RecursionError:
        return Bad(_TOO_DEEP, skippable=False)
    except ValueError:
        return Bad("it holds a number with too many digits to read.", skippable=False)


def _invalid(error: json.JSONDecodeError) -> str:
    near = error.doc[max(error.pos - 20, 0) : error.pos + 20]
    return f"not valid JSON: {error.msg.removesuffix(' at')}, near {near!r}."
