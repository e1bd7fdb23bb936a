"""Find the elements that `records` names inside one stored row of JSON, as spans of its bytes.

Spans let a clean copy keep every other byte. The json module passes over each value and so checks
it. It is given the bytes as Latin-1, in which a character's place is a byte's.
"""

import json
import re
from dataclasses import dataclass, field

from pipelines._errors import suggest
from pipelines._recipe.templates import EVERY, Step, spell
from pipelines._units.formats.reader import UnreadableError
from pipelines._units.formats.values import kind_of

_SPACE = r"[ \t\r\n]*+"
_NAME = rf'("(?:[^"\\]++|\\.)*+"){_SPACE}:{_SPACE}'
_KEY, _RAW_KEY = re.compile(_NAME), re.compile(_NAME.encode())
_GAP = re.compile(_SPACE)
_AFTER = {
    "[": re.compile(rf"{_SPACE}(?:(\])|,{_SPACE})"),
    "{": re.compile(rf"{_SPACE}(?:(\}})|,{_SPACE})"),
}
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


def find_records(raw: bytes, steps: tuple[Step, ...]) -> list[tuple[int, int]]:
    """`[*]` also takes the values of an object. The span of one then starts with its key."""
    walk = _Walk(raw.decode("latin-1"), steps)
    try:
        at = walk.past_space(0)
        while at < len(raw):
            at = walk.past_space(walk.follow(at, 0))
    except json.JSONDecodeError as error:
        near = raw[max(error.pos - 20, 0) : error.pos + 20].decode(errors="replace")
        raise UnreadableError(f"not valid JSON, or cut short, near {near!r}.") from None
    except RecursionError:
        raise UnreadableError("its JSON is nested too deeply to read.") from None
    if walk.lacking and not walk.found and not walk.arrived:
        raise UnreadableError(walk.lacking)
    return walk.found


def value_of(record: memoryview) -> memoryview:
    key = _RAW_KEY.match(record)
    return record[key.end() :] if key else record


@dataclass
class _Walk:
    text: str
    steps: tuple[Step, ...]
    found: list[tuple[int, int]] = field(default_factory=list)
    # Some elements may lack a key, but if all do it is misspelt.
    lacking: str | None = None
    arrived: bool = False

    def follow(self, at: int, depth: int) -> int:
        """Take the steps from `depth` on, in the value that starts `at`. Gives the value's end."""
        step, opening = self.steps[depth], self.text[at : at + 1]
        self.arrived |= depth == len(self.steps) - 1
        if opening != "{" and (opening, step) != ("[", EVERY):
            return self._nothing(at, depth)
        names, at = [], self.past_space(at + 1)
        after = _AFTER[opening].match(self.text, at)
        if after and not after[1]:
            raise json.JSONDecodeError("", self.text, at)
        while not (after and after[1]):
            start = at
            if opening == "{":
                key = self._expect(_KEY, at)
                names.append(json.loads(key[1].encode("latin-1").decode(errors="replace")))
                at = key.end()
            is_taken = step is EVERY or names[-1] == step
            if is_taken and depth + 1 < len(self.steps):
                at = self.follow(at, depth + 1)
            else:
                at = _DECODER.raw_decode(self.text, at)[1]
                self.found += [(start, at)] * is_taken
            at = (after := self._expect(_AFTER[opening], at)).end()
        if isinstance(step, str) and step not in names and not self.lacking:
            hint = suggest(step, names)
            self.lacking = f"`records` names {step!r}, which {self._place(depth)} lacks. {hint}"
        return after.end()

    def past_space(self, at: int) -> int:
        return self._expect(_GAP, at).end()

    def _nothing(self, at: int, depth: int) -> int:
        value, end = _DECODER.raw_decode(self.text, at)
        if value is not None:
            hint = " Put [*] after it." if isinstance(value, list) else " Name a list."
            raise UnreadableError(
                f"`records` reaches {self._place(depth)}, which is {kind_of(value)}.{hint}"
            )
        return end

    def _expect(self, pattern: re.Pattern[str], at: int) -> re.Match[str]:
        if match := pattern.match(self.text, at):
            return match
        raise json.JSONDecodeError("", self.text, at)

    def _place(self, depth: int) -> str:
        return spell(self.steps[:depth]) or "the outermost object"
