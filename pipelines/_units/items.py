"""Read an eval set's items. No row is ever skipped, so an item's number is its row's.

The whole set is held in memory, as Python strings.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from decontam import Item
from pipelines._errors import CleanmixError, about
from pipelines._recipe.model import EvalSet
from pipelines._recipe.templates import Field, needs_field, parse_template
from pipelines._units.blocks import Probe, check_fields
from pipelines._units.formats.opening import open_file
from pipelines._units.formats.reader import MAX_EVAL_BYTES, MAX_EVAL_ITEMS, mib, values_of
from pipelines._units.formats.values import Absent, Bad, as_text, is_null, kind_of, read_number

Row = Mapping[Field, Any]


class _BadRowError(Exception):
    pass


def read_items(eval_name: str, files: Sequence[tuple[Path, str]], spec: EvalSet) -> list[Item]:
    items: list[Item] = []
    size = 0
    with about(f"evals.{eval_name}"):
        _check_templates(spec)
        for path, name in sorted(files, key=lambda file: file[1]):
            for item in _read_file(path, name, spec):
                items.append(item)
                size += len("".join(item.strings).encode())
                if size > MAX_EVAL_BYTES or len(items) > MAX_EVAL_ITEMS:
                    raise CleanmixError(
                        f"{name} takes the set past the limit of {MAX_EVAL_ITEMS:,} items or "
                        f"{mib(MAX_EVAL_BYTES)} of text. Is this a corpus, and not an eval set?"
                    )
        if not any(item.question.strip() for item in items):
            raise CleanmixError(
                f"no row has any text for {spec.question!r}, so nothing could be found."
            )
    return items


def _check_templates(spec: EvalSet) -> None:
    if spec.answer:
        needs_field(spec.answer)
    for key, given in (("choices", spec.choices), ("labels", spec.labels)):
        if isinstance(given, str) and not _is_one_field(given):
            raise CleanmixError(
                f'`{key}` is {given!r}. Give one field that holds a list, as in "{{{key}}}", '
                'or a list of templates, as in ["{a}", "{b}"].'
            )


def _is_one_field(template: str) -> bool:
    parsed = parse_template(template)
    return len(parsed.pieces) == len(parsed.fields) == 1


def _read_file(path: Path, name: str, spec: EvalSet) -> Iterator[Item]:
    templates = [spec.question, spec.answer or "", *_listed(spec.choices), *_listed(spec.labels)]
    fields = list(dict.fromkeys(f for each in templates for f in parse_template(each).fields))
    _check_braces(path, name, spec)
    count = 0
    with open_file(path, name, fields, by_line=True) as reader:
        check_fields(reader, [Probe(field, lambda value: value) for field in fields])
        for rows in reader.preview():
            for values in zip(*(values_of(rows.column(field)) for field in fields), strict=True):
                try:
                    yield _item(dict(zip(fields, values, strict=True)), spec)
                except _BadRowError as error:
                    raise CleanmixError(f"{reader.place(count)}: {error}") from None
                count += 1
    if not count:
        raise CleanmixError(f"{name} has no rows. An empty eval set would let every leak through.")


def _check_braces(path: Path, name: str, spec: EvalSet) -> None:
    """Choices may be fixed words, such as "no" and "yes", but not the bare names of columns."""
    if not spec.choices or any(parse_template(each).fields for each in _listed(spec.choices)):
        return
    fields = [Field(choice) for choice in spec.choices]
    try:
        with open_file(path, name, fields) as reader:
            check_fields(reader, [Probe(field, lambda value: value) for field in fields])
            has_rows = next(reader.preview(), None) is not None
    except CleanmixError:
        return
    if has_rows:
        raise CleanmixError(
            f"`choices` lists columns of {name} without braces, so they would be read as fixed "
            f'words. Write them as in "{{{fields[0]}}}".'
        )


def _listed(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _item(row: Row, spec: EvalSet) -> Item:
    asked = parse_template(spec.question).fields
    if all(isinstance(row[field], Absent) and not row[field].depth for field in asked):
        raise _BadRowError(row[asked[0]].explain(asked[0]))
    question = _without(spec.remove, _fill(spec.question, row))
    choices = _fill_list(spec.choices, row)
    answer = _fill(spec.answer, row) if spec.answer else ""
    if not spec.choices:
        return Item(question, answer=_without(spec.remove, answer) if answer.strip() else None)
    right = _right_choice(answer.strip(), choices, _fill_list(spec.labels, row), spec)
    return Item(question, tuple(_without(spec.remove, choice) for choice in choices), right)


def _fill(template: str, row: Row) -> str:
    """The template's text, or none if all of its fields are empty."""
    parsed = parse_template(template)
    if len(parsed.pieces) == 1 and parsed.fields:
        return _text(row[parsed.fields[0]], parsed.fields[0])
    texts = {field: _text(row[field], field) for field in parsed.fields}
    if texts and not any(texts.values()):
        return ""
    return "".join(texts[piece] if isinstance(piece, Field) else piece for piece in parsed.pieces)


def _fill_list(given: str | Sequence[str], row: Row) -> list[str]:
    if not isinstance(given, str):
        return [_fill(template, row) for template in given]
    (field,) = parse_template(given).fields
    value = row[field]
    if isinstance(value, list):
        if any(isinstance(each, list | dict) for each in value):
            inner = Field(field.column, (*field.steps, 0))
            raise _BadRowError(
                f"{field} is a list of lists or objects, not of texts. "
                f'Give a template for each, as in ["{{{inner}.text}}", ...].'
            )
        return [_text(each, field) for each in value]
    if isinstance(value, Bad):
        raise _BadRowError(value.reason)
    if is_null(value):
        return []
    inside = f" Its fields are: {', '.join(value)}." if isinstance(value, dict) else ""
    raise _BadRowError(
        f"{field} is {kind_of(value)}, not a list.{inside} Name a field that holds a list, "
        'or give a template for each element, as in ["{a}", "{b}"].'
    )


def _text(value: Any, field: Field) -> str:
    if isinstance(text := as_text(value, field), Bad):
        raise _BadRowError(text.reason)
    return text


def _right_choice(answer: str, choices: list[str], labels: list[str], spec: EvalSet) -> int | None:
    if not answer:
        return None
    if isinstance(spec.labels, str) and len(labels) != len(choices):
        raise _BadRowError(f"it has {len(choices)} choices but {len(labels)} labels.")
    labels = [label.strip() for label in labels[: len(choices)]]
    fits = [index for index, label in enumerate(labels) if label == answer]
    if len({choices[index].strip() for index in fits}) > 1:
        raise _BadRowError(f"the answer {answer!r:.60} is the label of {len(fits)} choices.")
    if fits:
        return fits[0]
    if (index := read_number(answer)) is not None:
        if index == -1 or is_null(index):
            return None
        if not spec.labels and index in range(len(choices)):
            return int(index)
    known = (
        f"The labels are {labels!r:.200}."
        if spec.labels
        else "Without `labels` it must be an index from 0. For letters, numbers from 1 or the "
        "choice's own text, list those in `labels`."
    )
    raise _BadRowError(
        f"the answer {answer!r:.60} fits none of the {len(choices)} choices. {known}"
    )


def _without(markers: Sequence[str], text: str) -> str:
    for marker in markers:
        if marker in text:
            text = " ".join(filter(None, (piece.strip(" ") for piece in text.split(marker))))
    return text
