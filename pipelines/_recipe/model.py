"""The keys of a recipe, as frozen records. No value is coerced: "5" and true are not numbers.

Each table checks itself, and `load` checks them against each other.
"""

import json
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    Tag,
    model_serializer,
    model_validator,
)

from decontam import Rules
from pipelines._errors import CleanmixError, suggest
from pipelines._recipe.algorithm import ALGORITHMS, NEWEST, Algorithm
from pipelines._recipe.file_types import check_format
from pipelines._recipe.patterns import check_pattern, check_replacement
from pipelines._recipe.templates import needs_field, parse_field, parse_records, parse_template
from pipelines._runtime.keys import keyed

_MOST_DIGITS = 18
_MULTIPLES = {"": 1, "K": 10**3, "M": 10**6, "B": 10**9, "T": 10**12}


def parse_count(given: Any) -> int:
    """A whole number above 0, written as such or as "7.1B"."""
    found = re.fullmatch(r"(\d{1,18}(?:\.\d{1,12})?) ?([KMBT]?)", str(given).strip().upper())
    if isinstance(given, Decimal) and given.is_finite() and 0 < given < 10**_MOST_DIGITS:
        count = given
    elif found:
        count = Decimal(found[1]) * _MULTIPLES[found[2]]
    else:
        count = Decimal(0)
    if count <= 0 or count != count.to_integral_value():
        raise ValueError(f'{given} is not a count such as 500000, "300M" or "7.1B"')
    return int(count)


def _exact(given: Any) -> Decimal:
    if isinstance(given, bool) or not isinstance(given, int | float | Decimal):
        raise ValueError(f"should be a number, without quotes or a % sign, not {given!r}")
    number = Decimal(str(given))
    if not number.is_finite() or (number and abs(number.adjusted()) > _MOST_DIGITS):
        raise ValueError(f"should be a number of at most {_MOST_DIGITS} digits, not {given}")
    return number


def _number(given: Any) -> int | float:
    number = _exact(given)
    return given if isinstance(given, int) else float(number)


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _scalars(given: Any) -> list[Any]:
    values = [each if isinstance(each, str | int) else _number(each) for each in _listed(given)]
    if not values:
        raise ValueError("is an empty list, so no row can match")
    return values


def _template(text: str) -> str:
    parse_template(text)
    return _without_escapes(text)


def _without_escapes(text: str) -> str:
    # The letter would join the next word, and so hide a leak that starts there.
    if escape := re.search(r"\\[nrt](?![a-z])", text):
        raise ValueError(
            f"has a backslash and a letter, {escape[0]}, where white space is probably meant. "
            "Write it in double quotes, with one backslash"
        )
    return text


def _template_with_field(text: str) -> str:
    needs_field(text)
    return text


def _row_field(text: str) -> str:
    if lists := parse_field(text).lists:
        raise ValueError(f'takes one value a row. Name the whole list: "{lists[0]}"')
    return text


def _condition_field(text: str) -> str:
    if lists := parse_field(text).lists:
        raise ValueError(
            f"{text} has a value for each element of {lists[0]}, and `where` compares one value a "
            "row. To choose among the elements, make them the rows with `records`"
        )
    return text


def _records(text: str) -> str:
    parse_records(text)
    return text


def _columns(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("has a name twice. Give each column a name of its own")
    return names


def _repo(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII) or ".." in name:
        raise ValueError(f'{name!r} is not a Hub repository name such as "owner/name"')
    return name


def _code(reference: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", reference):
        raise ValueError(f'{reference!r} should have the form "module:name"')
    return reference


Text = Annotated[StrictStr, Field(min_length=1)]
Flag = StrictBool
Count = Annotated[StrictInt, Field(ge=0)]
Positive = Annotated[StrictInt, Field(gt=0)]
Exact = Annotated[Decimal, BeforeValidator(_exact)]
Number = Annotated[int | float, BeforeValidator(_number)]
Scalars = Annotated[tuple[bool | int | float | str, ...], BeforeValidator(_scalars)]
Globs = Annotated[tuple[Text, ...], BeforeValidator(_listed)]
TokenCount = Annotated[int, BeforeValidator(parse_count)]
TemplateText = Annotated[Text, AfterValidator(_template)]
FieldTemplate = Annotated[TemplateText, AfterValidator(_template_with_field)]
RowField = Annotated[Text, AfterValidator(_row_field)]
ConditionField = Annotated[Text, AfterValidator(_condition_field)]
RepoName = Annotated[Text, AfterValidator(_repo)]
CodeReference = Annotated[Text, AfterValidator(_code)]


@dataclass(frozen=True)
class Adds:
    """Marks a key of a source or a part as one that adds steps. See `_stages/stage.py`."""

    module: str


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


@keyed("values min max")
class Condition(Table):
    """What `where` asks of one field: to be one of `values`, or to lie within inclusive bounds."""

    values: Scalars | None = None
    min: Number | None = None
    max: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"values": given}

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("give a value, a list of values, or { min = ..., max = ... }")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min}) is above max ({self.max}), so no row can match")
        return self


@keyed("use min max")
class LengthStep(Table):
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


@keyed("use pattern")
class RejectStep(Table):
    use: Literal["reject"]
    pattern: Annotated[Text, AfterValidator(check_pattern)]


@keyed("use pattern replacement")
class ReplaceStep(Table):
    use: Literal["replace"]
    pattern: Annotated[Text, AfterValidator(check_pattern)]
    replacement: StrictStr = Field(alias="with")

    @model_validator(mode="after")
    def _can_be_filled_in(self) -> Self:
        check_replacement(self.pattern, self.replacement)
        return self

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {"use": self.use, "pattern": self.pattern, "with": self.replacement}


@keyed("use chars")
class SplitStep(Table):
    use: Literal["split"]
    chars: Positive


@keyed("use columns files arguments")
class CodeStep(Table):
    """A function, or a datatrove class, whose `arguments` are all the table's other keys."""

    use: CodeReference
    columns: Annotated[tuple[RowField, ...], BeforeValidator(_listed)] = ()
    files: Globs = ()
    arguments: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _gather_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        own = {key: given[key] for key in ("use", "columns", "files") if key in given}
        others = {key: value for key, value in given.items() if key not in own}
        return own | {"arguments": json.loads(json.dumps(others, default=_number))}

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {"use": self.use, "columns": self.columns, "files": self.files, **self.arguments}


STEPS: dict[str, type[Table]] = {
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
        raise ValueError(f"there is no step {use!r}. {suggest(use, [*STEPS, 'module:name'])}")
    return given


def _split_last(steps: tuple[PrepareStep, ...]) -> tuple[PrepareStep, ...]:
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
Prepare = Annotated[
    tuple[_Step, ...], AfterValidator(_split_last), Adds("pipelines._stages.prepare")
]


class Location(Table):
    """Where files are: in a Hub dataset, or without `repo` beside the recipe."""

    repo: RepoName | None = None
    revision: Text | None = None  # None with a repo means "main"
    files: Globs = ()
    config: Text | None = None
    split: Text | None = None
    license: Text | None = None
    # What the files are, where their names and their first rows do not say. See `stated.py`.
    format: Annotated[Text, AfterValidator(check_format)] | None = None
    columns: Annotated[tuple[Text, ...], AfterValidator(_columns)] = ()
    quotes: Flag = True
    records: Annotated[Text, AfterValidator(_records)] | None = None
    separator: Annotated[Text, AfterValidator(_without_escapes)] | None = None

    @model_validator(mode="after")
    def _is_findable(self) -> Self:
        if self.repo is None:
            if self.revision or self.config:
                raise ValueError("`revision` and `config` need a `repo`")
            if not self.files:
                raise ValueError('needs `files`, such as files = "data/*.parquet"')
        elif self.files and (self.config or self.split):
            raise ValueError("give either `files`, or `config` and `split`, but not both")
        elif not self.files and not self.split:
            raise ValueError("needs `files`, or a `split` (with `config` if the dataset has one)")
        return self


@keyed("repo revision files config split license text where order bad_rows")
class Part(Location):
    text: FieldTemplate = "{text}"
    where: dict[ConditionField, Condition] = Field(default_factory=dict)
    order: Literal["shuffled", "listed"] = "shuffled"
    bad_rows: Literal["stop", "skip"] = "stop"
    spread: Positive | None = None  # how many files are drawn on at a time
    special: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()
    prepare: Prepare = ()


@keyed("parts generator license max_epochs validation_documents audit_only")
class Source(Table):
    """Parts or a generator. `load` turns a source's own `files` into its only part."""

    parts: tuple[Part, ...] = ()
    generator: Text | None = None
    license: Text | None = None
    max_epochs: Annotated[Exact, Field(gt=0)] = Decimal(1)
    validation_documents: Count = 0
    audit_only: Flag = False
    # What `[[dedup]]` compares, if not the document.
    dedup_key: Annotated[FieldTemplate | None, Adds("pipelines._stages.signatures")] = None
    prepare: Prepare = ()  # a generator's. `load` gives that of any other source to its parts

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.parts) == bool(self.generator):
            raise ValueError("needs exactly one of `files` (or `repo`), `parts` and `generator`")
        if any(isinstance(step, CodeStep) and step.columns for step in self.prepare):
            raise ValueError("a generator has no columns. Take `columns` out of its `prepare`")
        return self

    @property
    def licenses(self) -> tuple[str, ...]:
        stated = [part.license or self.license for part in self.parts] or [self.license]
        return tuple(dict.fromkeys(each for each in stated if each))


@keyed("question choices answer labels remove")
class EvalSet(Location):
    question: FieldTemplate
    choices: TemplateText | tuple[TemplateText, ...] = ()  # one template names a list column
    answer: TemplateText | tuple[TemplateText, ...] | None = None
    labels: TemplateText | tuple[Text, ...] = ()  # one template names a list column
    remove: tuple[Text, ...] = ()  # markers that the benchmark added to its text
    blank: Text | None = None  # marks the gap in a question that each choice fills
    audit_only: Flag = False

    @model_validator(mode="after")
    def _keys_have_a_use(self) -> Self:
        if self.labels and not (self.choices and self.answer):
            raise ValueError("`labels` needs `choices` and `answer`")
        if self.blank and not (self.choices or self.answer):
            raise ValueError("`blank` needs `choices` or `answer`, to fill it with")
        return self

    @property
    def item_fields(self) -> dict[str, str | tuple[str, ...]]:
        """The keys that say what an item is made of, for a report to cite."""
        own = self.model_dump(exclude=set(Location.model_fields))
        return {
            key: value for key, value in own.items() if value and isinstance(value, str | tuple)
        }


class TokenizerSpec(Table):
    repo: RepoName | None = None
    revision: Text | None = None
    path: Text | None = None
    python: CodeReference | None = None
    eos: Text
    bos: Text | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.repo and self.path) or not (self.repo or self.path or self.python):
            raise ValueError('needs either a `repo` or a `path`, such as path = "tokenizer.json"')
        if self.revision and not self.repo:
            raise ValueError("`revision` needs a `repo`")
        return self


class Batch(Table):
    rows: Positive
    seq_len: Positive


@keyed("repo revision file threshold words")
class Similar(Table):
    """Settings of the `similar` audit rule."""

    repo: RepoName = "Xenova/all-MiniLM-L6-v2"
    revision: Text | None = None
    file: Text = "onnx/model_quantized.onnx"
    threshold: Annotated[Number, Field(ge=0.3, le=1)] = 0.81
    words: Positive = 2_000_000  # of each source


class Decontam(Table):
    drop: tuple[Text, ...] = ("13-gram", "short")
    audit: tuple[Text, ...] = ("10-gram",)
    words: Literal["unicode", "simple"] = "unicode"
    min_coverage: Annotated[Number, Field(ge=0, le=1)] = 0.0
    control: Text | None = None
    similar: Similar = Field(default_factory=Similar)

    @model_validator(mode="before")
    @classmethod
    def _defaults_give_way(cls, given: Any) -> Any:
        # Dropping on 10-grams must not clash with the default of auditing them.
        if isinstance(given, dict) and "audit" not in given:
            drop = given.get("drop", ())
            if isinstance(drop, list | tuple) and "10-gram" in drop:
                return {**given, "audit": ()}
        return given

    @model_validator(mode="after")
    def _rules_exist(self) -> Self:
        self.rules  # noqa: B018
        return self

    @property
    def rules(self) -> Rules:
        return Rules(self.drop, self.audit, self.words, float(self.min_coverage))


@keyed("sources rule")
class Dedup(Table):
    sources: Annotated[tuple[Text, ...], Field(min_length=1)]  # an earlier one keeps the copy
    rule: Literal["exact", "near"]


class Mix(Table):
    shares: dict[str, Annotated[Exact, Field(ge=0)]] | None = None  # None keeps those of `after`
    steps: Positive | None = None
    tokens: TokenCount | None = None
    rows: Positive | None = None
    seq_len: Positive | None = None
    after: Text | None = None
    after_step: Positive | None = None
    ramp_steps: Count = 0
    frozen: Flag = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.steps is None) == (self.tokens is None):
            raise ValueError('needs either `steps` or `tokens`, such as tokens = "7.1B"')
        if self.shares is None and self.after is None:
            raise ValueError("needs `shares`, or `after` to keep those of an earlier mix")
        if self.shares is not None and not any(self.shares.values()):
            raise ValueError("`shares` needs at least one source with a share above 0")
        if self.after is None and (self.after_step or self.ramp_steps):
            raise ValueError("`after_step` and `ramp_steps` need `after`, the earlier mix")
        return self


class Tables(Table):
    """What a user writes."""

    seed: Annotated[Count, Field(lt=2**63)] = 0
    tokenizer: TokenizerSpec | None = None
    batch: Batch | None = None
    sources: dict[Text, Source] = Field(default_factory=dict)
    evals: dict[Text, EvalSet] = Field(default_factory=dict)
    decontam: Decontam = Field(default_factory=Decontam)
    dedup: tuple[Dedup, ...] = ()
    mixes: dict[Text, Mix] = Field(default_factory=dict)


class Recipe(Tables):
    """What a user wrote, with where it was and what it was read with."""

    path: Path
    presets: dict[str, dict[str, Any]] = Field(default_factory=dict)  # those used, unmodified
    algorithm: int = NEWEST

    @property
    def traits(self) -> Algorithm:
        return ALGORITHMS[self.algorithm]

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def always_read(self) -> list[str]:
        """The sources that every mix reads, share or not: for validation, or as the control."""
        sources, control = self.sources.items(), self.decontam.control
        return [name for name, each in sources if each.validation_documents or name == control]

    def group_of(self, source: str) -> Dedup | None:
        return next((group for group in self.dedup if source in group.sources), None)

    def require_trust(self, code: str, trust_code: bool) -> None:
        if not trust_code:
            raise CleanmixError(
                f"{self.path} runs the Python code {code}. Read it, then pass --trust-code."
            )
