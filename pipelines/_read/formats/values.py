"""One value of a row: how it is found among Python values, and how it reads as text.

Every format hands its numbers and booleans to these functions, so they mean the same in all.
A fault is returned as a `Bad` and not raised, so that the other rows can still be read.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from decontam._arrays import Ints
from pipelines._errors import did_you_mean
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Field

_MOST_ADVISED = 3
_KINDS = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_NUMBER = re.compile(
    r"[-+]?(?:([0-9]{1,99})|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|nan|inf|infinity)"
)


@dataclass(frozen=True, slots=True)
class Bad:
    """Why a row cannot be used, as a sentence that follows the file and the row."""

    reason: str
    # False if the fault may have swallowed other rows, or might not occur on another machine.
    skippable: bool = True


@dataclass(frozen=True, slots=True)
class Absent:
    """A field that this row lacks: its first `depth` steps lead to `parent`, and no further."""

    depth: int
    parent: Any

    def explain(self, field: Field) -> str:
        step = field.path[self.depth]
        if not isinstance(step, str):
            return f"{field.before(self.depth - 1)} is too short in every row to hold {field}."
        hint = did_you_mean(step, (name[:40] for name in self.parent if name))
        if self.depth:
            return f"{field.before(self.depth - 1)} has no field {step!r}. {hint}"
        if step in ("text", "question"):  # the defaults, which the user may not know of
            hint += f' Name yours with {step} = "{{name}}" in a recipe, or --{step} "{{name}}".'
        return f"there is no column {step!r}. {hint}"


ParsedRow = dict[str, Any] | Bad


class ParsedRows:
    def __init__(self, rows: list[ParsedRow]) -> None:
        self.rows, self.count = rows, len(rows)

    def column(self, field: Field) -> list[Any]:
        if field == WHOLE_ROW:
            return list(map(all_text, self.rows))
        if not field.steps:
            with suppress(KeyError, TypeError):  # Nearly always, every row has the column.
                return [row[field.column] for row in self.rows]  # type: ignore[index]
        values: list[Any] = self.rows
        depth = 0
        for each in field.lists:
            lists = (_follow(value, each, depth) for value in values)
            values = [element for own in lists if isinstance(own, list) for element in own]
            depth = len(each.path) + 1
        return [_follow(value, field, depth) for value in values]

    def sizes(self, field: Field) -> tuple[Ints, dict[int, Bad]]:
        lists = [as_list(value, field) for value in self.column(field)]
        sizes = np.array([0 if isinstance(each, Bad) else len(each) for each in lists], np.int64)
        return sizes, {at: each for at, each in enumerate(lists) if isinstance(each, Bad)}


def _follow(value: Any, field: Field, start: int) -> Any:
    for depth, step in enumerate(field.path[start:], start):
        if value is None or isinstance(value, Bad):
            break
        if not isinstance(value, dict if isinstance(step, str) else list):
            return Bad(wrong_step(field, depth, kind_of(value)))
        try:
            value = value[step]  # type: ignore[index]
        except LookupError:
            return Absent(depth, value)
    return value


def wrong_step(field: Field, depth: int, kind: str) -> str:
    parent = field.before(depth - 1)
    every = parent.then(EVERY, *field.path[depth:])
    hint = f' To join its elements, write "{{{every}}}".' if kind == "a list" else ""
    return f"{parent} is {kind}, so it holds no {field.before(depth)}.{hint}"


def kind_of(value: Any) -> str:
    return _KINDS[type(value)]


def is_null(value: Any) -> bool:
    # pandas writes a missing value as NaN.
    return value is None or isinstance(value, Absent) or value != value


def is_missing_column(value: Any) -> bool:
    return isinstance(value, Absent) and not value.depth


def as_text(value: Any, field: Field) -> str | Bad:
    if isinstance(value, str):
        if value.isascii() or not (found := _SURROGATE.search(value)):
            return value
        return Bad(
            f"{field} holds a lone surrogate, \\u{ord(found[0]):04x}, at character "
            f"{found.start():,}. That is half a character, or a byte that is not UTF-8."
        )
    if isinstance(value, Bad):
        return value
    if is_null(value):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        # A column that mixes 3 and 3.5 holds 3.0 once it is stored with types.
        return str(int(value) if abs(value) < 1e16 and value == int(value) else value)
    if field.steps[-2:] == (EVERY, "content"):  # no template reads both parts and plain text
        return Bad(f"{field} is {kind_of(value)}. {conversation_advice(field.lists[-1])}")
    aim = "join its elements" if isinstance(value, list) else "read its fields"
    return Bad(f"{field} is {kind_of(value)}, not text. To {aim}, {template_advice(value, field)}")


def all_text(row: Any) -> str | Bad:
    """The value of WHOLE_ROW: a line for each text and number in the row, at any depth."""
    if isinstance(row, Bad):
        return row
    lines, pending = [], [row]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            for key, each in reversed(value.items()):
                # A plain name is left out, as it would part a question from its answer.
                pending += [each] if key.isidentifier() else [each, key]
        elif isinstance(value, list | tuple):
            # Numbers in a list are token ids or an embedding.
            pending += (each for each in reversed(value) if not isinstance(each, int | float))
        elif isinstance(value, bytes):
            pending.append(value.decode(errors="ignore"))
        elif isinstance(value, str | int | float) and value != "":
            lines.append(str(value))
    return "\n".join(lines).encode(errors="ignore").decode()


def as_value(value: Any) -> Any:
    """For a user's code: as JSON would give it, with None for any missing value."""
    if isinstance(value, list | dict):
        return _first_bad(value) or value
    return None if is_null(value) else value


def _first_bad(value: Any) -> Bad | None:
    if isinstance(value, list | dict):
        inner = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_first_bad, inner)), None)
    return value if isinstance(value, Bad) else None


def template_advice(value: Any, field: Field) -> str:
    """For a list or an object. It singles out no element, as the others would be lost."""
    while isinstance(value, list):
        field, value = field.then(EVERY), next((each for each in value if each is not None), None)
    if not isinstance(value, dict):
        return f'write "{{{field}}}".'
    plain = [name for name, each in value.items() if not isinstance(each, list | dict)]
    names = plain if 0 < len(plain) <= _MOST_ADVISED else ["NAME"]
    template = " ".join(f"{{{field.then(name)}}}" for name in names)
    return f'write "{template}". {did_you_mean("", value)}'


def conversation_advice(turns: Field) -> str:
    return f'To read {turns} as a conversation, put this in place of `text`: messages = "{turns}".'


def as_list(value: Any, field: Field) -> list[Any] | Bad:
    if isinstance(value, list | Bad):
        return value
    if is_null(value):
        return []
    inside = f" Its fields are: {', '.join(value)}." if isinstance(value, dict) else ""
    return Bad(f"{field} is {kind_of(value)}, not a list.{inside}")


def decode(raw: bytes, what: str) -> str | Bad:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        return Bad(
            f"{what} is not valid UTF-8: byte 0x{raw[error.start]:02x} at offset {error.start:,}. "
            "The file is damaged, or saved in another encoding."
        )


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_number(text: str) -> int | float | None:
    number = _NUMBER.fullmatch(text.strip().lower())
    return None if number is None else int(number[0]) if number[1] else float(number[0])
