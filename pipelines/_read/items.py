"""Read an eval set's items. No row is ever skipped, so an item's number is its row's.

The whole set is held in memory, as Python strings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from decontam import Item
from pipelines._errors import CleanmixError, about, did_you_mean
from pipelines._read.fields import WithFolders, check_fields, has_field, probes_of
from pipelines._read.formats.opening import open_file
from pipelines._read.formats.reader import (
    MAX_EVAL_BYTES,
    MAX_EVAL_ITEMS,
    FileRows,
    check_block_size,
    mib,
    values_of,
)
from pipelines._read.formats.values import Absent, Bad, as_list, as_text, is_null, read_number
from pipelines._read.item_shapes import check_blank, require_unwrapped, with_blank
from pipelines._read.render import Filling, fill
from pipelines._recipe.model import EvalSet
from pipelines._recipe.read_options import ReadOptions, eval_fields, folder_fields, templates_in
from pipelines._recipe.templates import EVERY, Field, Template, needs_field, parse_template

_A_LIST = 'Name a field that holds a list, or give a template for each, as in ["{a}", "{b}"].'


class _BadRowError(Exception):
    pass


def read_items(
    eval_name: str,
    files: Sequence[tuple[Path, str]],
    spec: EvalSet,
    options: ReadOptions | None = None,
) -> list[Item]:
    all_files = _SetFiles(files, options or ReadOptions.of(spec))
    items: list[Item] = []
    size = 0
    with about(f"evals.{eval_name}"):
        _check_templates(spec)
        for path, name in sorted(files, key=lambda file: file[1]):
            for item in _read_file(path, name, spec, all_files):
                items.append(with_blank(item, spec.blank))
                size += len("".join([item.question + end for end in item.endings]).encode())
                if size > MAX_EVAL_BYTES or len(items) > MAX_EVAL_ITEMS:
                    raise CleanmixError(
                        f"{name} takes the set past the limit of {MAX_EVAL_ITEMS:,} items or "
                        f"{mib(MAX_EVAL_BYTES)} of text. Is this a corpus, and not an eval set?"
                    )
        if not any(item.question.strip() for item in items):
            raise CleanmixError(
                f"no row has any text for {spec.question!r}, so nothing could be found."
            )
        if spec.blank:
            check_blank(spec.blank, items)
    return items


def _check_templates(spec: EvalSet) -> None:
    for template in templates_in(spec.answer):
        needs_field(template)
    for key, given in (("choices", spec.choices), ("labels", spec.labels)):
        if isinstance(given, str) and not (_whole_field(given) or parse_template(given).lists):
            raise CleanmixError(
                f'`{key}` is {given!r}. Give one field that holds a list, as in "{{{key}}}" or '
                '"{options[*].text}", or a list of templates, as in ["{a}", "{b}"].'
            )


def _whole_field(template: str) -> Field | None:
    """The field, if the template is nothing else and has no `[*]`. Its value may be a list."""
    parsed = parse_template(template)
    is_whole = len(parsed.pieces) == len(parsed.fields) == 1 and not parsed.lists
    return parsed.fields[0] if is_whole else None


@dataclass(frozen=True)
class _SetFiles:
    files: Sequence[tuple[Path, str]]
    options: ReadOptions

    def search(self, field: Field, name: str) -> str | None:
        others = [file for file in self.files if file[1] != name]
        found = (folder_fields(f[1], [field]) or has_field(*f, field, self.options) for f in others)
        return None if any(found) else ""


def _read_file(path: Path, name: str, spec: EvalSet, files: _SetFiles) -> Iterator[Item]:
    fields, options = eval_fields(spec), files.options
    asked = parse_template(spec.question).fields
    _check_braces(path, name, spec, options)
    count = 0
    with open_file(path, name, fields, options) as reader:
        probes = [*probes_of(asked, as_text), *probes_of([f for f in fields if f not in asked])]
        lacking = check_fields(reader, probes, options, files)
        given = folder_fields(name, lacking)
        if all(field in lacking and field not in given for field in asked):
            check_fields(reader, probes_of(asked), options)  # No neighbour can make up for that.
        for rows in reader.preview():
            try:
                for item in _items(_Texts(WithFolders(rows, given)), spec):
                    yield item
                    count += 1
            except _BadRowError as error:
                raise CleanmixError(f"{reader.place(count)}: {error}") from None
    if not count:
        raise CleanmixError(f"{name} has no rows. An empty eval set would let every leak through.")
    require_unwrapped(path, name, spec, options, count)


def _check_braces(path: Path, name: str, spec: EvalSet, options: ReadOptions) -> None:
    """Choices may be fixed words, such as "no" and "yes", but not the bare names of columns."""
    if not spec.choices or any(parse_template(each).fields for each in templates_in(spec.choices)):
        return
    fields = [Field(choice) for choice in spec.choices]
    try:
        with open_file(path, name, fields, options) as reader:
            check_fields(reader, probes_of(fields), options)
            has_rows = next(reader.preview(), None) is not None
    except CleanmixError:
        return
    if has_rows:
        raise CleanmixError(
            f"`choices` lists columns of {name} without braces, so they would be read as fixed "
            f'words. Write them as in "{{{fields[0]}}}".'
        )


@dataclass
class _Texts:
    """What the keys of an eval set give for each of some rows, and the first fault of each row."""

    rows: FileRows
    bad: dict[int, Bad] = field(default_factory=dict)

    def questions(self, template: Template) -> list[str]:
        outermost = [(*each.lists, each)[0] for each in template.fields]
        columns = (values_of(self.rows.column(each)) for each in outermost)
        for row, values in enumerate(zip(*columns, strict=True)):
            if all(isinstance(value, Absent) and not value.depth for value in values):
                self.bad[row] = Bad(values[0].explain(outermost[0]))
        filling = self._fill(template)
        texts = iter(filling.joined(filling.filled).to_pylist())
        return [next(texts) if filled else "" for filled in filling.filled.tolist()]

    def choices(self, given: str | Sequence[str]) -> list[list[str]]:
        if isinstance(given, str) and (whole := _whole_field(given)):
            return self._elements(whole, values_of(self.rows.column(whole)))
        return self._in_turn([self._turns(parse_template(each)) for each in templates_in(given)])

    def answers(self, given: str | Sequence[str] | None) -> list[list[str]]:
        """A field may hold one answer in some rows and a list of them in others."""
        found = []
        for template in templates_in(given):
            if whole := _whole_field(template):
                values = values_of(self.rows.column(whole))
                lists = [
                    each if isinstance(each, list) else [str(each) if type(each) is int else each]
                    for each in values
                ]
                found.append(self._elements(whole, lists))
            else:
                found.append(self._turns(parse_template(template)))
        return [[each for each in own if each.strip()] for own in self._in_turn(found)]

    def _in_turn(self, found: list[list[list[str]]]) -> list[list[str]]:
        return [[*chain(*own)] for own in zip(*found, strict=True)] or [[]] * self.rows.count

    def _turns(self, template: Template) -> list[list[str]]:
        """A turn whose fields are all empty gives an empty text, and so keeps its position."""
        if not template.fields:
            return [["".join(map(str, template.pieces))]] * self.rows.count
        filling = self._fill(template)
        texts = filling.apart(np.ones(self.rows.count, bool)).to_pylist()
        turns = (text if held else "" for text, held in zip(texts, filling.held, strict=True))
        return [list(islice(turns, count)) for count in filling.turns.tolist()]

    def _fill(self, template: Template) -> Filling:
        filling = fill(template, self.rows, np.ones(self.rows.count, bool), self.bad)
        check_block_size(int(filling.sizes.sum()))
        return filling

    def _elements(self, field: Field, values: list[Any]) -> list[list[str]]:
        found, every = [], field.then(EVERY)
        for row, value in enumerate(values):
            if isinstance(texts := _as_texts(value, field, every), Bad):
                self.bad.setdefault(row, texts)
                texts = []
            found.append(texts)
        return found


def _as_texts(value: Any, field: Field, every: Field) -> list[str] | Bad:
    if isinstance(elements := as_list(value, field), Bad):
        return elements if elements is value else Bad(f"{elements.reason} {_A_LIST}")
    texts = []
    for each in elements:
        if isinstance(each, dict):
            named, hint = every.then("text" if "text" in each else "NAME"), did_you_mean("", each)
            return Bad(f'{every} is an object. For the text of each, write "{{{named}}}". {hint}')
        if isinstance(text := as_text(each, every), Bad):
            return text
        texts.append(text)
    return texts


def _items(texts: _Texts, spec: EvalSet) -> Iterator[Item]:
    columns = (
        texts.questions(parse_template(spec.question)),
        texts.choices(spec.choices),
        texts.choices(spec.labels),
        texts.answers(spec.answer),
    )
    for row, (question, choices, labels, answers) in enumerate(zip(*columns, strict=True)):
        if row in texts.bad:
            raise _BadRowError(texts.bad[row].reason)
        yield _item(question, choices, labels, answers, spec)


def _item(
    question: str, choices: list[str], labels: list[str], answers: list[str], spec: EvalSet
) -> Item:
    """An `Item` marks one right choice. With none marked, the rules take each choice for right.

    So several right answers are its choices, and several right choices are left unmarked.
    """
    if spec.choices:
        right = {_right_choice(each.strip(), choices, labels, spec) for each in answers} - {None}
        marked = right.pop() if len(right) == 1 else None
        asked, *endings = _without(spec.remove, [question, *choices])
        return Item(asked, tuple(endings), marked)
    asked, *endings = _without(spec.remove, [question, *answers])
    texts = tuple(dict.fromkeys(endings))
    return Item(asked, texts) if len(texts) > 1 else Item(asked, (), *texts)


def _right_choice(answer: str, choices: list[str], labels: list[str], spec: EvalSet) -> int | None:
    if isinstance(spec.labels, str) and len(labels) != len(choices):
        raise _BadRowError(f"it has {len(choices)} choices but {len(labels)} labels.")
    labels = [label.strip() for label in labels[: len(choices)]]
    fits = [index for index, label in enumerate(labels) if label == answer]
    if len(fits) > 1 and len({choices[index].strip() for index in fits}) > 1:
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


def _without(markers: Sequence[str], texts: list[str]) -> list[str]:
    for marker in markers:
        texts = [_closed_up(text.split(marker)) if marker in text else text for text in texts]
    return texts


def _closed_up(pieces: list[str]) -> str:
    return " ".join(filter(None, (piece.strip(" ") for piece in pieces)))
