"""The steps that a `prepare` list may hold. `_stages/prepare` runs them.

A pattern is checked by the library that will run it, so that a mistake is found before any work.
"""

import json
import re
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    StrictStr,
    Tag,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from pipelines._errors import did_you_mean
from pipelines._recipe.value_types import (
    CodeReference,
    Count,
    Positive,
    RecipeTable,
    RowFields,
    Text,
    Texts,
    as_number,
)

# The context in which a build's own recipe is checked. It must open, whatever is refused today.
STORED = "stored"
_MOST_STEPS = 240  # a document's fate is one byte, which other gates need some values of
# A \b before or after such a letter, which may start or end one of a group's alternatives.
_LETTER = r"[^\W\x00-\x7f]"
_FOREIGN_EDGE = re.compile(rf"\\b(\((\?:)?([^()]*\|)?)?{_LETTER}|{_LETTER}((\|[^()]*)?\))?\\b")
# The start of a group, and the escapes and classes in which a bracket starts none.
_GROUPS = re.compile(r"\\.|\[(?:\\.|[^]])+]|\((?:\?P?<(?P<name>\w+)>|(?!\?))")


def _pattern(pattern: str, info: ValidationInfo) -> str:
    if info.context != STORED and _FOREIGN_EDGE.search(pattern):
        raise ValueError(
            "has \\b beside a letter outside ASCII, where RE2 finds no word's edge. Write "
            "(^|\\PL) before the word and (\\PL|$) after it"
        )
    if "\b" in pattern:
        raise ValueError(
            "has a backspace, which is what \\b means in double quotes. Use single quotes"
        )
    if "\\C" in re.findall(r"\\.", pattern):
        raise ValueError("has \\C, which can match half a character. Write a dot instead")
    if fault := _fault(pattern, ""):
        raise ValueError(
            f"is not an RE2 pattern: {fault}. RE2 has no look-ahead, look-behind or "
            "back-reference; for those, write a function"
        )
    return pattern


def _require_no_dollar_group(pattern: str, written: str) -> None:
    """Other tools name a group with $. A price looks the same, so only a real group counts."""
    opened = (each for each in _GROUPS.finditer(pattern) if each[0].startswith("("))
    numbers = {"&": 0, "0": 0}
    for number, group in enumerate(opened, 1):
        numbers |= dict.fromkeys(filter(None, [str(number), group["name"]]), number)
    for found in re.finditer(r"\\.|\$[{<]?(\d|&|\w+)[}>]?", written):
        if found[1] in numbers:
            number = numbers[found[1]]
            raise ValueError(
                f"`with` has {found[0]}, which would be put in as it stands. In single quotes, "
                f"write \\{number} for what group {number} matched, or \\$ for a dollar sign"
            )


def _fault(pattern: str, replacement: str) -> str | None:
    try:
        pc.replace_substring_regex(pa.array(["a"]), pattern, replacement)
    except pa.ArrowInvalid as error:
        return str(error).partition(": ")[2].rstrip(".")
    return None


class LengthStep(RecipeTable):
    use: Literal["length"]
    min: Count = 0
    max: Positive | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if not self.min and self.max is None:
            raise ValueError("needs `min` or `max`, in characters")
        if self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}), so nothing is kept")
        return self


class RejectStep(RecipeTable):
    use: Literal["reject"]
    pattern: Annotated[Text, AfterValidator(_pattern)]


class ReplaceStep(RecipeTable, serialize_by_alias=True):
    use: Literal["replace"]
    pattern: Annotated[Text, AfterValidator(_pattern)]
    replacement: StrictStr = Field(alias="with")

    @model_validator(mode="after")
    def _can_be_filled_in(self, info: ValidationInfo) -> Self:
        if fault := _fault(self.pattern, self.rewrite):
            raise ValueError(
                f"`with` cannot be filled in: {fault}. Write \\1 for the first group, and \\\\ for "
                'a backslash. A line break needs double quotes: "\\n"'
            )
        if info.context != STORED:
            _require_no_dollar_group(self.pattern, self.replacement)
        return self

    @property
    def rewrite(self) -> str:
        """For RE2, which has no \\$."""
        return re.sub(r"(\\\\)|\\(\$)", r"\1\2", self.replacement)


class SplitStep(RecipeTable):
    use: Literal["split"]
    chars: Positive


class CodeStep(RecipeTable):
    """A function, or a datatrove class, whose `arguments` are all the table's other keys."""

    use: CodeReference
    columns: RowFields = ()
    files: Texts = ()
    arguments: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        own = {key: given[key] for key in ("use", "columns", "files") if key in given}
        others = {key: value for key, value in given.items() if key not in own}
        return own | {"arguments": json.loads(json.dumps(others, default=as_number))}

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {"use": self.use, "columns": self.columns, "files": self.files, **self.arguments}


STEPS: dict[str, type[RecipeTable]] = {
    "length": LengthStep,
    "reject": RejectStep,
    "replace": ReplaceStep,
    "split": SplitStep,
}
PrepareStep = LengthStep | RejectStep | ReplaceStep | SplitStep | CodeStep


def _kind_of_step(step: Any) -> str:
    use = step["use"] if isinstance(step, dict) else step.use
    return use if use in STEPS else "code"


def _known_step(given: Any) -> Any:
    use = given.get("use") if isinstance(given, dict) else None
    if not isinstance(use, str):
        raise ValueError('should be a table with `use`, such as { use = "length", min = 200 }')
    if use not in STEPS and ":" not in use:
        if "." in use:
            raise ValueError(f'needs a colon before its name: "{":".join(use.rsplit(".", 1))}"')
        raise ValueError(f"there is no step {use!r}. {did_you_mean(use, [*STEPS, 'module:name'])}")
    return given


def _checked_list(steps: tuple[PrepareStep, ...], info: ValidationInfo) -> tuple[PrepareStep, ...]:
    if len(steps) > _MOST_STEPS and info.context != STORED:
        raise ValueError(f"has {len(steps):,} steps; the limit is {_MOST_STEPS}. Join some of them")
    if any(isinstance(step, SplitStep) for step in steps[:-1]):
        raise ValueError("has a step after `split`. Move `split` to the end")
    return steps


_Step = Annotated[
    Annotated[LengthStep, Tag("length")]
    | Annotated[RejectStep, Tag("reject")]
    | Annotated[ReplaceStep, Tag("replace")]
    | Annotated[SplitStep, Tag("split")]
    | Annotated[CodeStep, Tag("code")],
    Discriminator(_kind_of_step),
    BeforeValidator(_known_step),
]
PrepareSteps = Annotated[tuple[_Step, ...], AfterValidator(_checked_list)]
