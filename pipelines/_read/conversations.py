"""Read a field of turns as a conversation.

Its document is marked text, as in `special.py`, whose tokens are labels such as "user: ". So the
scan and `[[dedup]]` read only what the turns say, and the steps of `prepare` work between the
labels. The turns themselves travel beside it, until a chat template renders them.
"""

import copy
import json
import re
from collections.abc import Callable, Collection, Container
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np
import pyarrow as pa

from decontam._arrays import Ints, Mask, from_bytes
from pipelines._read.documents import SYSTEM_ROLES, RowError
from pipelines._read.formats.reader import FileRows, values_of
from pipelines._read.formats.values import Bad, as_list, as_text, as_value, is_null
from pipelines._read.special import MARK
from pipelines._recipe.read_options import ReadOptions
from pipelines._recipe.templates import Field, parse_field

Turn = dict[str, Any]  # as transformers takes it. `content` is one text, or a tool's JSON

TOOLS = SYSTEM_ROLES[-1]  # the role of a first turn whose content is the list of tools
REASONING = ("reasoning_content", "thinking", "reasoning")  # a turn gets it under all these names

_LABELS = {"text": "\n\n{}: ", "reasoning": "\n\n{} thinks: ", "tool call": "\n\n{} calls "}
_LABELS["arguments"] = ": "
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_ESCAPE = re.compile(r"\\.")
_WHITE_SPACE = {r"\n": "\n", r"\r": "\r", r"\t": "\t"}
_OTHER_TEXTS = ("refusal", "functions", "function_calls")  # which some templates also render
# The keys by which trainers mark a turn, each with the value that asks for its loss.
_MARKS = {"weight": True, "train": True, "training": True, "loss": True, "masked": False}
_FLAGS = dict.fromkeys(("0", "0.0", "false"), False) | dict.fromkeys(("1", "1.0", "true"), True)
_TEXT_PARTS = ("text", "input_text", "output_text")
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
    field = options.text_fields[0]
    values = values_of(rows.column(field))
    beside = {each: values_of(rows.column(parse_field(each[1]))) for each in options.instructions}
    found = Conversations([[]] * rows.count, [b""] * rows.count, np.zeros(rows.count, np.bool_))
    for row in np.flatnonzero(wanted).tolist():
        turns = as_turns(values[row], field, is_columnar)
        for (key, name), column in beside.items():
            if column[row] and not is_null(column[row]) and turns and not isinstance(turns, Bad):
                told = _instructed(turns, key, parse_field(name), column[row], is_columnar)
                turns = told if told is turns or name in options.conversation else _lost(key, name)
        if isinstance(turns, Bad):
            bad.setdefault(row, turns)
            continue
        pieces = [piece for turn in turns for piece in sayings(turn)]
        try:
            encoded = [b"", *map(str.encode, pieces)]
        except UnicodeEncodeError as error:
            bad.setdefault(row, cast(Bad, as_text(error.object, field)))
            continue
        found.turns[row], found.filled[row] = turns, any(pieces[1::2])
        found.texts[row] = MARK.join(encoded).replace(b"\n\n", b"", 1)
    return found


def _instructed(
    turns: list[Turn], key: str, field: Field, value: Any, is_columnar: bool
) -> list[Turn] | Bad:
    """After a turn for the system prompt or the tools. The same list, if that would add nothing."""
    if key == "tools":
        tools = as_list(_as_json(value, is_columnar), field)
        if isinstance(tools, Bad):
            return tools
        return [{"role": TOOLS, "content": tools}, *turns] if tools else turns
    if isinstance(text := as_text(value, field), Bad):
        return text
    said = turns[0].get("content", "") if turns[0]["role"] in SYSTEM_ROLES else ""
    return turns if text.strip() in said else [{"role": "system", "content": text}, *turns]


def _lost(key: str, name: str) -> Bad:
    return Bad(
        f"the model would never see the field {name!r} beside the turns. To leave it out, put "
        f'`{key} = false` beside `messages`. To use it, put:\n{key} = "{name}"',
        skippable=False,
    )


def as_turns(value: Any, field: Field, is_columnar: bool = False) -> list[Turn] | Bad:
    if isinstance(listed := as_list(_parsed(value), field), Bad):
        return listed
    turns, has_added_nulls = [], is_columnar and not isinstance(value, str)
    for number, given in enumerate(listed):
        try:
            turns.append(_turn(given, has_added_nulls))
        except _UnfitError as error:
            faulty = as_value(given)
            return faulty if isinstance(faulty, Bad) else Bad(f"{field.then(number)} {error}")
    return turns


def is_trained(turn: Turn, roles: Container[str]) -> bool:
    """The turn's own mark outranks its role, as in axolotl."""
    return bool(turn.get("weight", turn["role"] in roles))


def meant_role(name: str, roles: Collection[str]) -> str | None:
    """The one of `roles` that `name` is a misspelling of, or ShareGPT's word for."""
    near = get_close_matches(_SHAREGPT_ROLES.get(name.lower(), name.lower()), roles, 1, 0.7)
    return near[0] if near and name not in _ROLES else None


def with_sayings(turn: Turn, change: Callable[[str, Any], Any]) -> Turn:
    """With each thing that the turn says changed. `change` is given its kind and its value."""
    turn = turn.copy()
    if "reasoning" in turn:
        turn |= dict.fromkeys(REASONING, change("reasoning", turn["reasoning"]))
    if "content" in turn:
        turn["content"] = change("text", turn["content"])
    for key in filter(turn.get, _OTHER_TEXTS):
        turn[key] = change("text", turn[key])
    if "tool_calls" in turn:
        turn["tool_calls"] = copy.deepcopy(turn["tool_calls"])
        for function in map(_function_of, turn["tool_calls"]):
            function["name"] = change("tool call", function["name"])
            if "arguments" in function:
                function["arguments"] = change("arguments", function["arguments"])
    return turn


def sayings(turn: Turn) -> list[str]:
    """A label and then a text, for each thing that the turn says."""
    said: list[str] = []

    def note(kind: str, value: Any) -> None:
        text = value if _is_prose(turn, kind, value) else _readable(value)
        said.extend((_LABELS[kind].format(turn["role"]), text))

    with_sayings(turn, note)
    return said


def edited_turns(turns: list[Turn], marked: bytes, row: int) -> list[Turn]:
    """With the texts that the steps of `prepare` have left in their document."""
    before, *pieces = map(bytes.decode, marked.split(MARK))
    texts = iter(pieces[1::2])

    def edited(turn: Turn, kind: str, value: Any) -> Any:
        text = next(texts)
        if _is_prose(turn, kind, value):
            return text
        if text == _readable(value):
            return value
        data = json.loads(text, strict=False)
        return _as_json_text(data) if isinstance(value, str) else data

    with suppress(StopIteration, ValueError):  # too few texts, or JSON that no longer parses
        turns = [with_sayings(turn, partial(edited, turn)) for turn in turns]
        if not before and next(texts, None) is None:
            return turns
    raise RowError(
        row,
        "a step of `prepare` changed more than what the turns say. It must keep every turn, put "
        "nothing before the first, and leave the JSON of tools and calls valid.",
    )


def _is_prose(turn: Turn, kind: str, value: Any) -> bool:
    """A call's arguments and a tool's result may be JSON in a text."""
    if not isinstance(value, str):
        return False
    if kind == "arguments":
        return not isinstance(_parsed(value), dict)
    has_escapes = turn["role"] == "tool" and "\\" in value
    return not has_escapes or _parsed(value) is value


def _readable(value: Any) -> str:
    """As JSON, but with real letters and line breaks. An escape would spoil a word in a scan."""
    if isinstance(value, str):  # string by string, since parsing would lose a key that is repeated
        text = _JSON_STRING.sub(lambda found: _as_json_text(json.loads(found[0])), value)
    else:
        text = json.dumps(value, ensure_ascii=False)
    return _ESCAPE.sub(lambda found: _WHITE_SPACE.get(found[0], found[0]), text)


def _as_json_text(value: Any) -> str:
    """Half a character stays an escape, as in a result that was cut short."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _turn(given: Any, is_columnar: bool) -> Turn:
    if not isinstance(given, dict):
        raise _UnfitError('is no turn. One looks like {"role": "user", "content": "..."}.')
    turn = {key: value for key, value in given.items() if not is_null(value)}
    roles = _ROLES if "role" in turn else _SHAREGPT_ROLES
    role = turn.get("role", turn.pop("from", None))
    content = turn.pop("content", turn.pop("value", None))
    if not isinstance(role, str) or not role.strip():
        raise _UnfitError(f"has no `role` or `from`. Its fields are: {', '.join(given)}.")
    turn["role"] = roles.get(role.strip().lower(), role)
    calls = turn.pop("tool_calls", None) or turn.pop("function_call", None)
    if role == "function_call":
        turn["role"], calls, content = "assistant", content, None
    if len(turn) > 1:  # most turns have only a role besides their content
        _read_weight(turn)
    if calls := calls and _calls(calls, is_columnar):
        turn["tool_calls"] = calls
    if thoughts := [_text(turn[key]) for key in REASONING if key in turn]:
        turn |= dict.fromkeys(REASONING, max(thoughts, key=len))
    if type(content) is str:
        turn["content"] = content
    elif turn["role"] == "tool" and _is_data(content):
        turn["content"] = _as_json(content, is_columnar)
        if isinstance(turn["content"], Bad):
            raise _UnfitError("has a result that is not JSON.")
    elif content is not None:
        turn["content"] = _text(content)
    elif not calls and given.keys().isdisjoint(("content", "value", *REASONING, *_OTHER_TEXTS)):
        raise _UnfitError(f"has no `content` or `value`. Its fields are: {', '.join(given)}.")
    elif not calls:
        turn["content"] = ""
    return turn


def _read_weight(turn: Turn) -> None:
    """Leaves a `weight` only on a turn that is marked. Of marks that disagree, "no" wins."""
    marks = {}
    for key, asks in _MARKS.items():
        if word := str(value := turn.pop(key, "")).strip().lower():
            if word not in _FLAGS:
                raise _UnfitError(f"has the {key} {value!r:.40}, and only 0 and 1 can be honoured.")
            marks[key] = _FLAGS[word] == asks
    # In OpenAI's format, an assistant's weight of 1 is the default, and so asks for nothing.
    if marks and (turn["role"], marks) != ("assistant", {"weight": True}):
        turn["weight"] = int(all(marks.values()))


def _is_data(content: Any) -> bool:
    """Whether a tool's result is JSON of its own, and not a list of parts."""
    if isinstance(content, list):
        return not (content and all(isinstance(part, dict) and "type" in part for part in content))
    return isinstance(content, dict)


def _text(content: Any) -> str:
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind, text = (part.get("type"), part.get("text")) if isinstance(part, dict) else ("", part)
        is_text = text is not None and (kind or "text") in _TEXT_PARTS
        if not is_text or isinstance(text := as_text(text, Field("content")), Bad):
            named = f" of the type {kind!r:.40}" if kind else ""
            raise _UnfitError(f"has a part{named} that is not text, and would be lost.")
        texts.append(text)
    return "".join(texts)


def _calls(given: Any, is_columnar: bool) -> list[dict[str, Any]]:
    own = _as_json(given, is_columnar) or []
    calls = own if isinstance(own, list) else [own]
    for function in map(_function_of, calls):
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise _UnfitError("has a tool call that is not an object with a `name`.")
    return calls


def _function_of(call: Any) -> Any:
    """A tool call's `name` and `arguments`, which may or may not lie under `function`."""
    return call.get("function", call) if isinstance(call, dict) else None


def _as_json(value: Any, is_columnar: bool) -> Any:
    """Parquet and Arrow give every object all the keys that any has, so their nulls are dropped."""
    return as_value(_parsed(_without_nulls(value) if is_columnar else value))


def _parsed(value: Any) -> Any:
    """A table's cell holds a list as JSON. Other text is left for the caller to refuse."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        return value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
