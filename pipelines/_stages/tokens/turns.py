"""Render a conversation by any chat template, and find where each turn lies in the text.

A conversation is rendered twice: as it is, and with a numbered fence on each side of every text
that a turn says. Without its fences the second must equal the first. The fences then show where
each text went, and that none was lost. What opens and ends a turn of each role is learned once,
from a few tiny conversations.
"""

import functools
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

import msgspec
import xxhash

from pipelines._read.conversations import TOOLS, Turn, is_trained, with_sayings
from pipelines._read.special import pattern_of
from pipelines._stages.tokens.chat_template import ChatTemplate
from pipelines._stages.tokens.sandbox import GENERATION, Sandbox, UnrenderedError

# Digits survive any filter that a template may apply, and no real text holds these.
_FENCE, BREAK = (str(xxhash.xxh3_64_intdigest(each)) for each in (b"fence", b"break"))
_OPENS, _CLOSES = -1, -2  # the numbers of the fences around `{% generation %}`
_GENERATION_FENCES = {name: f"{_FENCE}{-n}{_FENCE}" for n, name in enumerate(GENERATION, 1)}


class TrainedSpan(NamedTuple):
    """A turn's trained text, and where the template's text for that turn ends."""

    start: int
    stop: int
    end: int


@dataclass(frozen=True)
class _Frame:
    """The template's own text around a turn of one role. ChatML's is in the comments."""

    header: str | None = None  # "<|im_start|>user\n"; None if the template took no example
    marker: str = ""  # "<|im_end|>"
    rest: str = ""  # "\n"


class _Fenced(NamedTuple):
    """One text between two fences."""

    turn: int
    part: str  # for a message
    may_be_lost: bool


class _Stretch(NamedTuple):
    """Texts of one turn, with none of another turn between them."""

    start: int
    turn: int
    stop: int | None  # None if the turn says nothing


class Renderer:
    def __init__(self, template: ChatTemplate, special: Collection[str]) -> None:
        self.special = re.compile(f"({pattern_of(special)})")
        self._name, self._sandbox = template.name, Sandbox(template)
        # A template may cut a text at such a tag, so the fences lie between the tags.
        tags = self._sandbox.tags.difference(special)
        self._tags = re.compile(f"({pattern_of(tags)})") if tags else None
        self._special_in_json = re.compile(pattern_of(_json(each)[1:-1] for each in special))
        self._frame = functools.cache(self._learn_frame)

    def render(self, turns: list[Turn], train_on: Sequence[str]) -> tuple[str, list[TrainedSpan]]:
        """A special token that a turn spells has `BREAK` inside it, so that it is not found."""
        if self._special_in_json.search(_json(turns)):
            turns = _mapped(turns, self._broken, keys=self._broken)
        tools = None
        if turns[0]["role"] == TOOLS:
            tools, turns = turns[0]["content"], turns[1:]
            if not self._sandbox.takes_tools:
                raise self._loses("the tools")
        fenced: list[_Fenced] = []
        with_fences = [self._with_fences(turns, n, fenced) for n in range(len(turns))]
        try:
            text = self._sandbox.render(messages=turns, tools=tools)
            other = self._sandbox.render(messages=with_fences, tools=tools, **_GENERATION_FENCES)
        except UnrenderedError as error:
            calls = " It may not know tool calls." * any("tool_calls" in each for each in turns)
            raise UnrenderedError(f"{error}{calls}") from None
        pieces = other.split(_FENCE)
        if "".join(pieces[::2]) != text:
            raise UnrenderedError(
                f"the chat template {self._name} changes the turns' text in a way that cannot be "
                "followed, so it is not known which tokens to train on."
            )
        fences = list(zip(map(int, pieces[1::2]), accumulate(map(len, pieces[::2])), strict=False))
        found = self._spans(text, turns, self._stretches(turns, fenced, fences))
        roles = {*train_on, *(turn["role"] for turn in turns if turn.get("weight"))}
        if self._sandbox.has_generation and roles == {"assistant"}:
            spans = list(_generated(fences, [*(span.end for _, span in found), len(text)]))
            for turn, own in found:  # the template does not know of weights
                if turn["role"] == "assistant" and not is_trained(turn, train_on):
                    stop = len(text) if own is found[-1][1] else own.stop  # with a last `eos`
                    spans = [each for each in spans if each.stop <= own.start or stop <= each.start]
        else:
            spans = [span for turn, span in found if is_trained(turn, train_on)]
        if not (spans := [span for span in spans if span.start < span.stop]):
            raise UnrenderedError(f"the chat template {self._name} leaves nothing to train on.")
        return text, spans

    def wording(self) -> str:
        """A pattern for all that the template adds, such as roles and a default system prompt."""
        examples = "user assistant user", "system user assistant tool assistant"
        texts = {text for roles in examples for text in self._around(_examples(roles.split()))}
        # A decoder may put spaces beside special tokens.
        words = (self.special.sub(r" \1 ", text).split() for text in texts if text.strip())
        patterns = sorted((r"\s*".join(map(re.escape, e)) for e in words), key=len, reverse=True)
        return "|".join([*patterns, self.special.pattern])

    def _broken(self, text: str) -> str:
        return self.special.sub(lambda found: BREAK.join(found[0]), text)

    def _with_fences(self, turns: list[Turn], number: int, fenced: list[_Fenced]) -> Turn:
        turn = turns[number]
        # By design, many templates leave out what the model thought in earlier turns.
        is_earlier = turn["role"] == "assistant" and number < len(turns) - 1

        def fence(part: str, text: str) -> str:
            pieces = self._tags.split(text) if self._tags else [text]
            for at in range(0, len(pieces), 2):
                if core := pieces[at].strip():  # inside the white space, which may be trimmed
                    is_thought = part == "reasoning" or (part == "text" and at + 1 < len(pieces))
                    start, first = pieces[at].index(core[0]), 2 * len(fenced)
                    before, after = pieces[at][:start], pieces[at][start + len(core) :]
                    pieces[at] = _FENCE.join([before, str(first), core, str(first + 1), after])
                    fenced.append(_Fenced(number, part, is_earlier and is_thought))
            return "".join(pieces)

        return with_sayings(turn, lambda kind, said: _mapped(said, functools.partial(fence, kind)))

    def _stretches(
        self, turns: list[Turn], fenced: list[_Fenced], fences: list[tuple[int, int]]
    ) -> list[_Stretch]:
        """A turn may have several: Gemma 4 puts the results of its calls before its text."""
        places, texts, stretches = dict(reversed(fences)), [], list[_Stretch]()
        for number, (turn, part, may_be_lost) in enumerate(fenced):
            start, stop = places.get(2 * number), places.get(2 * number + 1)
            if start is not None and stop is not None:
                texts.append((start, turn, stop))
            elif not may_be_lost:
                raise self._loses(f"the {part} of turn {turn} ({turns[turn]['role']})")
        for start, turn, stop in sorted(texts):
            goes_on = stretches and stretches[-1].turn == turn
            stretches.append(_Stretch(stretches.pop().start if goes_on else start, turn, stop))
        return stretches

    def _spans(
        self, text: str, turns: list[Turn], stretches: list[_Stretch]
    ) -> list[tuple[Turn, TrainedSpan]]:
        """Each span with its turn, in the order of the text. A template may move a turn."""
        # A turn that says nothing is looked for just after the one before it.
        firsts = {each.turn: each.start for each in reversed(stretches)}
        starts = list(accumulate(range(len(turns)), lambda at, n: firsts.get(n, at), initial=0))
        silent = [_Stretch(starts[n], n, None) for n in range(len(turns)) if n not in firsts]
        limits = iter([*(each.start for each in stretches), len(text)])
        # The turn before stopped saying things at `said`, and the next text starts at `limit`.
        found, limit, said, end = list[tuple[Turn, TrainedSpan]](), next(limits), 0, 0
        for _, number, last in sorted(stretches + silent):
            frame, first = self._frame(turns[number]["role"]), limit
            if frame.header is None:
                start = None
            elif frame.header.strip():  # the turn before may have taken its end from this header
                start = _after(frame.header, text, said, first)
            else:
                start = end + len(frame.header) * text.startswith(frame.header, end, first)
            if last is not None:
                said, limit = last, next(limits)
            elif start is None:
                continue
            else:
                said = start
            start = max(first if start is None else start, found[-1][1].stop if found else 0)
            stop = self._stop(text, turns[number], said, limit)
            end = stop + len(frame.rest) * text.startswith(frame.rest, stop, limit)
            found.append((turns[number], TrainedSpan(start, stop, end)))
        return found

    def _stop(self, text: str, turn: Turn, start: int, limit: int) -> int:
        """Just after the turn's end marker, or for lack of that the next special token."""
        stop = _after(self._frame(turn["role"]).marker, text, start, limit)
        if stop is None and "tool_calls" in turn:
            stop = _after(self._call_marker, text, start, limit)
        if stop is None and (other := self.special.search(text, start, limit)):
            stop = other.end()
        return stop or start

    @functools.cached_property
    def _call_marker(self) -> str:
        """The last special token after a tool call."""
        call = {"id": "9 letters", "function": {"name": "f", "arguments": {"a": _FENCE}}}
        turns = [*_examples(["user"]), {"role": "assistant", "content": "", "tool_calls": [call]}]
        return "".join(self.special.findall("".join(self._around(turns)[-1:]))[-1:])

    def _learn_frame(self, role: str) -> _Frame:
        before = ["user"] if role == "assistant" else ["user", "assistant"]
        examples = before, [*before, role], [*before, role, before[-1]]
        earlier, last, inner = (self._around(_examples(roles)) for roles in examples)
        if not (earlier and last):
            return _Frame()
        # The header is what precedes the role's text wherever it stands, and in a prompt too.
        ways = [last[-2], *inner[-3:-2]]
        if role == "assistant" and (prompt := self._around(_examples(before), True)) != earlier:
            ways += prompt[-1:]
        between = self._common_start(ways)
        header = between.removeprefix(self._common_start([between, earlier[-1]]))
        # What follows only the last turn, such as an `eos`, is no part of the marker.
        ends = [each.end() for each in self.special.finditer(last[-1])] or [len(last[-1])]
        end = ends[-1] if inner and inner[-2].startswith(last[-1]) else ends[0]
        return _Frame(header, last[-1][:end], last[-1][end:])

    def _around(self, turns: list[Turn], prompt: bool = False) -> list[str]:
        """What the template puts before, between and after examples. Empty if it refuses them."""
        with suppress(UnrenderedError):
            texts = self._sandbox.render(messages=turns, add_generation_prompt=prompt).split(_FENCE)
            if len(texts) == len(turns) + 1:
                return texts
        return []

    def _common_start(self, texts: list[str]) -> str:
        """It never ends inside a special token or a tag."""
        sign = re.compile(rf"{self.special.pattern[1:-1]}|</?\w+>|.", re.DOTALL)
        signs = map(sign.findall, texts)
        same = takewhile(lambda each: len(set(each)) == 1, zip(*signs, strict=False))
        return "".join(each[0] for each in same)

    def _loses(self, what: str) -> UnrenderedError:
        return UnrenderedError(f"the chat template {self._name} would lose {what}.")


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _examples(roles: list[str]) -> list[Turn]:
    return [{"role": role, "content": _FENCE} for role in roles]


def _after(wanted: str, text: str, start: int, stop: int) -> int | None:
    at = text.find(wanted, start, stop)
    return at + len(wanted) if wanted and at >= 0 else None


def _generated(fences: list[tuple[int, int]], ends: list[int]) -> Iterator[TrainedSpan]:
    """The spans that the template itself marks. `ends` are those of the turns and the text."""
    starts, stops = ([at for number, at in fences if number == kind] for kind in (_OPENS, _CLOSES))
    for start, stop in zip(starts, stops, strict=False):
        yield TrainedSpan(start, stop, max(ends[bisect_right(ends, start, hi=len(ends) - 1)], stop))


def _mapped(value: Any, change: Callable[[str], str], keys: Callable[[str], str] = str) -> Any:
    """With each text in it changed, at any depth."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {keys(key): _mapped(each, change, keys) for key, each in value.items()}
    return [_mapped(each, change, keys) for each in value] if isinstance(value, list) else value
