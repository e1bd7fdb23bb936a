"""Parse templates such as "Q: {turns[0].text}". A template only looks fields up.

str.format is not used: it reads attributes and honours widths, and recipes get shared.
"""

import functools
import re
from dataclasses import dataclass

from pipelines._errors import CleanmixError

MAX_STEPS = 32

_NAME = r"""[^\s.\[\]{}:!"](?:[^.\[\]{}:!"\n]*[^\s.\[\]{}:!"])?"""
_STEP = re.compile(rf"""\.({_NAME})|\[(-?[0-9]{{1,9}})\]|\["([^"{{}}]*)"\]""")
_PIECE = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")
_SHOWN = 80


@dataclass(frozen=True)
class Field:
    """The way from a row to one value: a column, then keys and list positions."""

    column: str
    steps: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        return "".join(map(_spell, self.path)).removeprefix(".")

    @property
    def path(self) -> tuple[str | int, ...]:
        return (self.column, *self.steps)

    def before(self, step: int) -> "Field":
        return Field(self.column, self.steps[:step])


@dataclass(frozen=True)
class Template:
    pieces: tuple[str | Field, ...]

    @functools.cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(piece for piece in self.pieces if isinstance(piece, Field)))


@functools.lru_cache(maxsize=256)
def parse_template(text: str) -> Template:
    pieces: list[str | Field] = []
    for piece in _PIECE.findall(text):
        if piece in ("{", "}"):
            raise CleanmixError(
                f"The template {text[:_SHOWN]!r} has an unmatched {piece!r}. "
                f"Write {piece * 2} for the brace itself."
            )
        if piece in ("{{", "}}"):
            pieces.append(piece[0])
        else:
            pieces.append(parse_field(piece[1:-1]) if piece[0] == "{" else piece)
    return Template(tuple(pieces))


def needs_field(text: str) -> None:
    """Refuse a template that would give every row the same text."""
    if not parse_template(text).fields:
        raise CleanmixError(
            f"The template {text[:_SHOWN]!r} names no field, so every row would give the same "
            f"text. Put a column's name in braces, as in {'{' + text[:_SHOWN] + '}'!r}."
        )


def parse_field(text: str) -> Field:
    """What stands between a template's braces, or a key of `where`."""
    rest = text.strip()
    rest = rest if rest.startswith("[") else f".{rest}"
    steps: list[str | int] = []
    at = 0
    while len(steps) <= MAX_STEPS and (match := _STEP.match(rest, at)):
        name, position, quoted = match.groups()
        steps.append(int(position) if position else name or quoted)
        at = match.end()
    if len(steps) > MAX_STEPS:
        raise CleanmixError(f"The field {text[:_SHOWN]!r} is more than {MAX_STEPS} levels deep.")
    if at < len(rest) or not isinstance(steps[0], str):
        raise CleanmixError(
            f"{'{' + text[:_SHOWN] + '}'!r} is not a field. A template only looks fields up, as in "
            '{text}, {turns[0].text} or {["odd.name"]}. Write {{ and }} for braces themselves.'
        )
    return Field(steps[0], tuple(steps[1:]))


def _spell(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if re.fullmatch(_NAME, step) else f'["{step}"]'
