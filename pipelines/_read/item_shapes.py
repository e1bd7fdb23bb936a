"""Shapes of an eval set that read without an error, yet would leave its items unprotected."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from decontam import Item
from decontam._report.text import counted
from pipelines._errors import CleanmixError
from pipelines._read.formats.opening import open_file
from pipelines._read.formats.reader import values_of
from pipelines._recipe.model import EvalSet
from pipelines._recipe.read_options import BARE_RECORD, ReadOptions, eval_fields
from pipelines._recipe.templates import EVERY, Field, Step, parse_records, parse_template, spell

# The names of lists whose elements are parts of one item.
_PARTS = re.compile("turn|message|conversation|dialog|chat|choice|option", re.IGNORECASE)
# Each branch starts with its first sign, which makes the search quick.
_GAP = re.compile(r"_(?:_+|(?<!\w_))(?!\w)|\[(?i:mask|blank)]|<(?i:mask|blank)>|@placeholder")


def require_unwrapped(
    path: Path, name: str, spec: EvalSet, options: ReadOptions, rows: int
) -> None:
    """Refuse a question that picks or joins things in a row of which each is an item."""
    outer = parse_records(options.records) if options.records else ()
    named = {each.path for each in eval_fields(spec)}
    asked = parse_template(spec.question).fields
    for field in asked:
        for at in _choosing_steps(field, asked, rows):
            steps = [step if isinstance(step, str) else EVERY for step in field.path[:at]]
            records, rest = spell([*outer, *steps, EVERY]), field.path[at + 1 :] or (BARE_RECORD,)
            inner = Field(str(rest[0]), rest[1:])
            taken = rows * sum(_but_for(each, at) == _but_for(field.path, at) for each in named)
            found = _count_texts(path, name, inner, replace(options, records=records))
            if found > taken:
                raise CleanmixError(
                    f'{name} has {found:,} questions in {records}, but "{{{field}}}" gives only '
                    f'{counted(rows, "item")}. To read them all, write "{{{inner}}}" in its '
                    "place, shorten any other fields likewise, and "
                    + options.advise("records", records)
                )


def _choosing_steps(field: Field, asked: Sequence[Field], rows: int) -> Iterator[int]:
    """The steps of the field that may choose among items, the innermost first."""
    # Where there are many rows, a passage beside the question or a chat's turn is no item.
    is_question = "question" in str(field) or {each.column for each in asked} == {field.column}
    is_question &= field.path[-1] != "content"
    for at, step in reversed([*enumerate(field.path)]):
        if rows > 1:
            chooses = is_question and isinstance(step, int)
        else:
            # An object may hold items too, each under its id, or as pandas numbers them.
            chooses = not isinstance(step, str) or step.isdigit() or at < len(field.steps)
        if chooses and not (at and _PARTS.search(str(field.path[at - 1]))):
            yield at


def _but_for(path: tuple[Step, ...], at: int) -> tuple[Step, ...]:
    return path[:at] + path[at + 1 :]


def _count_texts(path: Path, name: str, field: Field, options: ReadOptions) -> int:
    try:
        with open_file(path, name, [field], options) as reader:
            values = (each for rows in reader.preview() for each in values_of(rows.column(field)))
            return sum(isinstance(each, str) and bool(each.strip()) for each in values)
    except CleanmixError:
        return 0  # The file has no such records.


def with_blank(item: Item, stated: str | None) -> Item:
    """A copy of a question with a gap usually has the gap filled, and so other words."""
    if stated and stated in item.question:
        return replace(item, blank=stated)
    gap = _GAP.search(item.question) if any(item.endings) else None
    return replace(item, blank=gap[0]) if gap else item


def check_blank(stated: str, items: Sequence[Item]) -> None:
    lacking = [each.question for each in items if stated not in each.question]
    gaps = Counter(found[0] for found in map(_GAP.search, lacking) if found)
    gap, count = gaps.most_common(1)[0] if gaps else ("", 0)
    if not (filled := len(items) - len(lacking)) or count > filled:
        remedy = (
            f"The gap in {count:,} of them is {gap!r}, so write blank = {json.dumps(gap)}."
            if gap
            else "Give `blank` as the questions spell their gap, or leave it out if they have none."
        )
        raise CleanmixError(
            f"the blank {stated!r} is in {filled:,} of {len(items):,} questions, so the others "
            f"would not be found with their gaps filled. {remedy}"
        )
