"""What a recipe's keys may hold. No value is coerced: "5" and true are not numbers."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
)

from pipelines._recipe.file_types import check_format
from pipelines._recipe.templates import needs_field, parse_field, parse_records, parse_template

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


def _mix_length(given: Any) -> int | str:
    return "max" if str(given).lower() == "max" else parse_count(given)


def _exact(given: Any) -> Decimal:
    if isinstance(given, bool) or not isinstance(given, int | float | Decimal):
        raise ValueError(f"should be a number, without quotes or a % sign, not {given!r}")
    number = Decimal(str(given))
    if not number.is_finite() or (number and abs(number.adjusted()) > _MOST_DIGITS):
        raise ValueError(f"should be a number of at most {_MOST_DIGITS} digits, not {given}")
    return number


def as_number(given: Any) -> int | float:
    number = _exact(given)
    return given if isinstance(given, int) else float(number)


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


def _scalars(given: Any) -> list[Any]:
    values = [each if isinstance(each, str | int) else as_number(each) for each in _listed(given)]
    if not values:
        raise ValueError("is an empty list, so no row can match")
    return values


def _passing(check: Callable[[Any], object]) -> AfterValidator:
    """Keeps the value as it is written, if `check` does not refuse it."""

    def validate(given: Any) -> Any:
        check(given)
        return given

    return AfterValidator(validate)


def _without_escapes(text: str) -> None:
    # The letter would join the next word, and so hide a leak that starts there.
    if escape := re.search(r"\\[nrt](?![a-z])", text):
        raise ValueError(
            f"has a backslash and a letter, {escape[0]}, where white space is probably meant. "
            "Write it in double quotes, with one backslash"
        )


def _row_field(text: str) -> None:
    if lists := parse_field(text).lists:
        raise ValueError(f'takes one value a row. Name the whole list: "{lists[0]}"')


def _condition_field(text: str) -> None:
    if lists := parse_field(text).lists:
        raise ValueError(
            f"{text} has a value for each element of {lists[0]}, and `where` compares one value a "
            "row. To choose among the elements, make them the rows with `records`"
        )


def _columns(names: tuple[str, ...]) -> None:
    if len(set(names)) < len(names):
        raise ValueError("has a name twice. Give each column a name of its own")


def _repo(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII) or ".." in name:
        raise ValueError(f'{name!r} is not a Hub repository name such as "owner/name"')


def _code(reference: str) -> None:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", reference):
        raise ValueError(f'{reference!r} should have the form "module:name"')


Text = Annotated[StrictStr, Field(min_length=1)]
Flag = StrictBool
Count = Annotated[StrictInt, Field(ge=0)]
Positive = Annotated[StrictInt, Field(gt=0)]
Exact = Annotated[Decimal, BeforeValidator(_exact)]
Number = Annotated[int | float, BeforeValidator(as_number)]
Scalars = Annotated[tuple[bool | int | float | str, ...], BeforeValidator(_scalars)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_listed)]  # one may stand alone
TokenCount = Annotated[int, BeforeValidator(parse_count)]
MixLength = Annotated[int | Literal["max"], BeforeValidator(_mix_length)]
TemplateText = Annotated[Text, _passing(parse_template), _passing(_without_escapes)]
FieldTemplate = Annotated[TemplateText, _passing(needs_field)]
RowField = Annotated[Text, _passing(_row_field)]
RowFields = Annotated[tuple[RowField, ...], BeforeValidator(_listed)]
ConditionField = Annotated[Text, _passing(_condition_field)]
RepoName = Annotated[Text, _passing(_repo)]
CodeReference = Annotated[Text, _passing(_code)]
FormatName = Annotated[Text, _passing(check_format)]
ColumnNames = Annotated[tuple[Text, ...], _passing(_columns)]
RecordsPath = Annotated[Text, _passing(parse_records)]
Separator = Annotated[Text, _passing(_without_escapes)]


class RecipeTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
