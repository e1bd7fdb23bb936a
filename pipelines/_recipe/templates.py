"""Parse templates such as "Q: {turns[0].text}". A template only looks fields up.

str.format is not used: it reads attributes and honours widths, and recipes get shared.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from types import EllipsisType
from typing import Final

from pipelines._errors import CleanmixError

MAX_STEPS = 32

EVERY: Final = ...  # the step `[*]`
Step = str | int | EllipsisType

_NAME = r"""[^\s.\[\]{}:!"](?:[^.\[\]{}:!"\n]*[^\s.\[\]{}:!"])?"""
_STEP = re.compile(rf"""\.({_NAME})|\[(\*|-?[0-9]{{1,9}})\]|\["([^"{{}}]*)"\]""")
_PIECE = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")
# How jq, Python and JSONPath may spell `[*]`.
_OTHER_EVERY = re.compile(r"\.?\[:?\]|\.\*(?=[.\[]|$)")
_SYSTEM_FIELD = re.compile(r"(?i)(.*\.)?system([_ ]?(prompt|message|instructions?))?")
_SHOWN = 80


@dataclass(frozen=True)
class Field:
    """The way from a row to one value: a column, then keys and list positions.

    With `[*]` for a position, it leads to one value for each element of that list.
    """

    column: str
    steps: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return spell(self.path)

    @functools.cached_property
    def path(self) -> tuple[Step, ...]:
        return (self.column, *self.steps)

    @functools.cached_property
    def lists(self) -> tuple["Field", ...]:
        """The lists that it runs through with `[*]`, the outermost first."""
        return tuple(self.before(at) for at, step in enumerate(self.steps) if step is EVERY)

    def then(self, *steps: Step) -> "Field":
        return Field(self.column, (*self.steps, *steps))

    def before(self, step: int) -> "Field":
        return Field(self.column, self.steps[:step])


# Every row has this field: the text of all its columns, which `scan --keep` must look through.
WHOLE_ROW = Field("(whole row)")


@dataclass(frozen=True)
class Template:
    pieces: tuple[str | Field, ...]

    @functools.cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(dict.fromkeys(piece for piece in self.pieces if isinstance(piece, Field)))

    @functools.cached_property
    def lists(self) -> tuple[Field, ...]:
        """The lists that its fields run through. Each lies in an element of the one before."""
        return max((field.lists for field in self.fields), key=len, default=())

    @property
    def system_fields(self) -> tuple[str, ...]:
        """A template for each field that is named as a system prompt."""
        names = (str(field) for field in self.fields if not field.lists)
        return tuple(f"{{{name}}}" for name in names if _SYSTEM_FIELD.fullmatch(name))

    def spells(self, text: str) -> bool:
        """Whether the text stands in the template itself, between its fields."""
        return text in "".join(each if isinstance(each, str) else "\0" for each in self.pieces)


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
            pieces.append(_field(piece[1:-1]) if piece[0] == "{" else piece)
    template = Template(tuple(pieces))
    for field in template.fields:
        for own, other in zip(field.lists, template.lists, strict=False):
            if own != other:
                raise CleanmixError(
                    f"The template {text[:_SHOWN]!r} has [*] on two different lists, {other} and "
                    f"{own}, whose elements cannot be paired. Keep to one list in a template."
                )
    return template


def needs_field(text: str) -> None:
    """Refuse a template that would give every row the same text."""
    if not parse_template(text).fields:
        raise CleanmixError(
            f"The template {text[:_SHOWN]!r} names no field, so every row would give the same "
            f"text. Put a column's name in braces, as in {'{' + text[:_SHOWN] + '}'!r}."
        )


def parse_field(text: str) -> Field:
    """A key of `where`, or one of a step's `columns`: what stands between a template's braces."""
    if braced := re.fullmatch(r"\{([^{}]+)\}", text):
        raise CleanmixError(f"Only a template needs braces. Write {braced[1][:_SHOWN]!r}.")
    return _field(text)


def parse_records(text: str) -> tuple[Step, ...]:
    """The way from a stored row to the rows inside it."""
    steps = _steps(text)
    if steps and steps == _to_elements(steps):
        return steps
    meant = _steps(_OTHER_EVERY.sub("[*]", text.strip("{}").removeprefix("$").removeprefix(".")))
    raise CleanmixError(
        f"{text[:_SHOWN]!r} should lead to every element of a list, as in "
        f'"{spell(_to_elements(meant or ("examples",)))}".'
    )


def _to_elements(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    every = tuple(EVERY if isinstance(step, int) else step for step in steps)
    return every if every[-1] is EVERY else (*every, EVERY)


def _field(text: str) -> Field:
    steps = _steps(text)
    if not steps or not isinstance(steps[0], str):
        raise CleanmixError(
            f"{'{' + text[:_SHOWN] + '}'!r} is not a field. A template only looks fields up, as in "
            '{text}, {turns[*].text} or {["odd.name"]}. Write {{ and }} for braces themselves.'
        )
    return Field(steps[0], steps[1:])


def _steps(text: str) -> tuple[Step, ...]:
    """Empty if the text is anything but steps."""
    rest = text.strip()
    rest = rest if rest.startswith("[") else f".{rest}"
    steps: list[Step] = []
    at = 0
    while len(steps) <= MAX_STEPS and (match := _STEP.match(rest, at)):
        name, position, quoted = match.groups()
        steps.append(EVERY if position == "*" else int(position) if position else name or quoted)
        at = match.end()
    if len(steps) > MAX_STEPS:
        raise CleanmixError(f"The field {text[:_SHOWN]!r} is more than {MAX_STEPS} levels deep.")
    return tuple(steps) if at == len(rest) else ()


def spell(steps: Iterable[Step]) -> str:
    return "".join(map(_spell, steps)).removeprefix(".")


def _spell(step: Step) -> str:
    if not isinstance(step, str):
        return "[*]" if step is EVERY else f"[{step}]"
    return f".{step}" if re.fullmatch(_NAME, step) else f'["{step}"]'
