"""Read a field of turns as a conversation.

Its document is marked text, as in `special.py`, whose tokens are labels such as "user: ". So the
scan and `[[dedup]]` read only what the turns say, and the steps of `prepare` work between the
labels. The turns themselves travel beside it, until a chat template renders them.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, cast

import numpy as np
import pyarrow as pa

from decontam._arrays import Ints, Mask, from_bytes
from pipelines._read.documents import SYSTEM_ROLES, TURNS, Documents, RowError
from pipelines._read.formats.reader import FileRows, values_of
from pipelines._read.formats.values import Bad, as_list, as_text, as_value, is_null, kind_of
from pipelines._read.special import MARK
from pipelines._recipe.read_options import ReadOptions
from pipelines._recipe.templates import Field

Turn = dict[str, Any]  # as transformers takes it, with `content` as one text

TOOLS = SYSTEM_ROLES[-1]  # the role of a first turn whose content is the tools' JSON
REASONING = ("reasoning_content", "thinking", "reasoning")  # a turn gets it under all these names

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")}
_SHAREGPT_ROLES = _ROLES | {"human": "user", "observation": "tool", "function_response": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model"), "assistant")


class _UnfitError(Exception):
    """Says what is wrong with a field's value, in words that follow its name."""


@dataclass(frozen=True)
class Conversations:
    """Those of some rows. A row that is not wanted has no turns."""

    turns: list[list[Turn]]
    texts: list[bytes]
    filled: Mask  # which of them say anything

    @property
    def sizes(self) -> Ints:
        return np.fromiter(map(len, self.texts), np.int64, len(self.texts))

    def joined(self, kept: Mask) -> pa.LargeStringArray:
        return from_bytes(list(compress(self.texts, kept.tolist())))


def read_conversations(
    rows: FileRows, options: ReadOptions, is_columnar: bool, wanted: Mask, bad: dict[int, Bad]
) -> Conversations:
    """A `wanted` row that holds no conversation is added to `bad`."""
    field, *tools_field = options.text_fields
    values = values_of(rows.column(field))
    tools = values_of(rows.column(tools_field[0])) if tools_field else [None] * rows.count
    found = Conversations([[]] * rows.count, [b""] * rows.count, np.zeros(rows.count, np.bool_))
    for row in np.flatnonzero(wanted).tolist():
        turns = as_turns(values[row], field, is_columnar)
        if turns and tools[row] and not isinstance(turns, Bad):
            turns = _with_tools(turns, tools[row], tools_field[0], is_columnar)
        if isinstance(turns, Bad):
            bad.setdefault(row, turns)
            continue
        said = [each for turn in turns for each in sayings(turn)]
        pieces = [piece for saying in said for piece in saying]
        try:
            encoded = [b"", *map(str.encode, pieces)]
        except UnicodeEncodeError as error:
            bad.setdefault(row, cast(Bad, as_text(error.object, field)))
            continue
        found.turns[row], found.filled[row] = turns, any(pieces[1::2])
        found.texts[row] = MARK.join(encoded).replace(b"\n\n", b"", 1)
    return found


def as_turns(value: Any, field: Field, is_columnar: bool = False) -> list[Turn] | Bad:
    """Parquet and Arrow give every object all the keys that any has, so their nulls are dropped."""
    if isinstance(listed := as_list(_parsed(value), field), Bad):
        return listed
    turns = []
    for number, given in enumerate(listed):
        try:
            turns.append(_turn(given, is_columnar))
        except _UnfitError as error:
            faulty = as_value(given)
            return faulty if isinstance(faulty, Bad) else Bad(f"{field.then(number)} {error}")
    return turns


def sayings(turn: Turn) -> list[tuple[str, str]]:
    """Each thing that the turn says, after its label."""
    opening = f"\n\n{turn['role']}"
    said = [(f"{opening} thinks: ", turn["reasoning"])] if "reasoning" in turn else []
    if "content" in turn:
        said.append((f"{opening}: ", turn["content"]))
    for call in map(function_of, turn.get("tool_calls", ())):
        arguments = call.get("arguments", "")
        text = arguments if isinstance(arguments, str) else _dumped(arguments)
        said.append((f"{opening} calls {call['name']}: ", text))
    return said


def function_of(call: Any) -> Any:
    """A tool call's `name` and `arguments`, which may or may not lie under `function`."""
    return call.get("function", call) if isinstance(call, dict) else None


def with_function(call: dict[str, Any], **changes: Any) -> dict[str, Any]:
    changed: dict[str, Any] = function_of(call) | changes
    return call | {"function": changed} if "function" in call else changed


def edited_turns(documents: Documents) -> Iterator[list[Turn]]:
    """Each conversation's turns, with the texts that the steps of `prepare` left them."""
    all_turns = zip(documents.beside[TURNS], documents.exact.to_pylist(), strict=True)
    for row, (turns, marked) in zip(documents.rows.tolist(), all_turns, strict=True):
        before, *pieces = map(bytes.decode, marked.split(MARK))
        texts = iter(pieces[1::2])
        try:
            edited = [_with_texts(turn, texts) for turn in turns]
        except (StopIteration, ValueError):  # too few texts, or JSON that no longer parses
            edited = []
        if before or not edited or next(texts, None) is not None:
            raise RowError(
                row,
                "a step of `prepare` changed more than what the turns say. It must keep every "
                "turn, put nothing before the first, and leave the JSON of tools and calls valid.",
            )
        yield edited


def _with_texts(turn: Turn, texts: Iterator[str]) -> Turn:
    """The inverse of `sayings`."""
    turn = turn | dict.fromkeys(REASONING, next(texts)) if "reasoning" in turn else turn.copy()
    if "content" in turn:
        turn["content"] = json.loads(next(texts)) if turn["role"] == TOOLS else next(texts)
    if calls := turn.get("tool_calls"):
        turn["tool_calls"] = []
        for call, text in zip(calls, islice(texts, len(calls)), strict=True):
            if "arguments" in (function := function_of(call)):
                is_text = isinstance(function["arguments"], str)
                call = with_function(call, arguments=text if is_text else json.loads(text))
            turn["tool_calls"].append(call)
    return turn


def _turn(given: Any, is_columnar: bool) -> Turn:
    if not isinstance(given, dict):
        raise _UnfitError('is no turn. One looks like {"role": "user", "content": "..."}.')
    turn = {key: value for key, value in given.items() if value is not None}
    roles = _ROLES if "role" in turn else _SHAREGPT_ROLES
    role = turn.get("role", turn.pop("from", None))
    content = turn.pop("content", turn.pop("value", None))
    if not isinstance(role, str) or not role.strip():
        raise _UnfitError(f"has no `role` or `from`. Its fields are: {', '.join(given)}.")
    turn["role"] = roles.get(role.strip().lower(), role)
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    if role == "function_call":
        turn["role"], calls, content = "assistant", content, None
    if calls:
        turn["tool_calls"] = _calls(calls, is_columnar)
    if len(turn) > 1 and (thoughts := [turn.pop(key) for key in REASONING if key in turn]):
        turn |= dict.fromkeys(REASONING, _text(thoughts[0]))
    if content is not None:
        turn["content"] = content if type(content) is str else _text(content)
    elif not calls and given.keys().isdisjoint(("content", "value", *REASONING)):
        raise _UnfitError(f"has no `content` or `value`. Its fields are: {', '.join(given)}.")
    elif not calls:
        turn["content"] = ""
    return turn


def _text(content: Any) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        text = part.get("text") if isinstance(part, dict) else part
        if text is None or isinstance(text := as_text(text, Field("content")), Bad):
            kind = part.get("type") if isinstance(part, dict) else None
            named = f" of the type {kind!r:.40}" if kind else ""
            raise _UnfitError(f"has a part{named} that is not text, and would be lost.")
        texts.append(text)
    return "".join(texts)


def _calls(given: Any, is_columnar: bool) -> list[dict[str, Any]]:
    calls = as_value(_parsed(_without_nulls(given) if is_columnar else given))
    calls = calls if isinstance(calls, list) else [calls]
    for function in map(function_of, calls):
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise _UnfitError("has a tool call that is not an object with a `name`.")
    return list(calls)


def _with_tools(turns: list[Turn], given: Any, field: Field, is_columnar: bool) -> list[Turn] | Bad:
    tools = as_list(as_value(_parsed(_without_nulls(given) if is_columnar else given)), field)
    if isinstance(tools, Bad):
        return tools
    if odd := [each for each in tools if not isinstance(each, dict)]:
        return Bad(f"{field} has {'a null' if is_null(odd[0]) else kind_of(odd[0])} for a tool.")
    return [{"role": TOOLS, "content": _dumped(tools)}, *turns] if tools else turns


def _parsed(value: Any) -> Any:
    """A table's cell holds a list as JSON. Other text is left for the caller to refuse."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        return value


def _dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
