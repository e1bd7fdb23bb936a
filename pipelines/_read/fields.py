"""Check a file's fields before any work is spent on it, and say how to mend those that are wrong.

A row may lack a field, and so may a whole file if another one has it. Bad rows may be skipped. But
none of that may hide a field that is wrong in every row. The first rows usually settle it; only a
field that a JSON file lacks costs a pass over the whole of it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from decontam._arrays import Ints
from pipelines._errors import CleanmixError
from pipelines._read.formats.opening import open_file
from pipelines._read.formats.reader import Column, FileReader, FileRows, owners_of, values_of
from pipelines._read.formats.values import (
    Absent,
    Bad,
    as_list,
    conversation_advice,
    is_missing_column,
    is_null,
    kind_of,
    template_advice,
)
from pipelines._recipe.read_options import BARE_RECORD, Neighbours, ReadOptions, folder_fields
from pipelines._recipe.templates import EVERY, WHOLE_ROW, Field, Step, parse_records, spell
from pipelines._storage.files import OnDisk, stamp_of

_MOST_NAMES = 100
_DEEPEST_ADVICE = 8

Use = Callable[[Any, Field], object]

_checked: set[object] = set()  # the files that passed `check_beside`, each with the field


@dataclass
class Probe:
    """A field, the use that is made of its values, and what has been seen of it so far."""

    field: Field
    use: Use
    is_fit: bool = False  # whether some row has a value that is fit for the use
    is_null: bool = False  # whether some row has the column, with no value
    absent: Absent | None = None  # of the rows that lack it, the one that comes nearest
    names: tuple[str, ...] = ()  # the names that those rows have instead
    bad: tuple[int, Bad, Any] | None = None  # the first row and value that are unfit

    @property
    def is_lacking(self) -> bool:
        return self.absent is not None and not self.is_fit and not self.is_null

    def look(self, rows: FileRows, first_row: int) -> None:
        for at, value in enumerate(values_of(rows.column(self.field))):
            if isinstance(value, Absent):
                self.note(value)
            elif is_null(value):
                self.is_null |= not self.field.steps
            elif not isinstance(outcome := self.use(value, self.field), Bad):
                self.is_fit = True
                return
            elif not self.bad:
                self.bad = first_row + int(owners_of(rows, self.field)[at]), outcome, value

    def note(self, absent: Absent) -> None:
        if self.absent is None or absent.depth > self.absent.depth:
            self.absent, self.names = absent, ()
        is_named = isinstance(self.field.path[absent.depth], str)
        if is_named and absent.depth == self.absent.depth and len(self.names) < _MOST_NAMES:
            self.names = tuple(dict.fromkeys([*self.names, *absent.parent]))


def probes_of(fields: Sequence[Field], use: Use = lambda value, _: value) -> list[Probe]:
    """For the fields, and before them for the lists that they run through."""
    lists = dict.fromkeys(each for field in fields for each in field.lists)
    return [*(Probe(each, as_list) for each in lists), *(Probe(field, use) for field in fields)]


def check_fields(
    reader: FileReader,
    probes: Sequence[Probe],
    options: ReadOptions,
    neighbours: Neighbours | None = None,
) -> list[Field]:
    """Gives the fields that the file lacks, but its folders or its neighbours have."""
    unfit = _unfit(reader, probes, options.skip_bad_rows)
    for each in unfit:
        if each.bad and not (each.absent and options.skip_bad_rows):
            row, bad, value = each.bad
            reason = bad.reason
            if isinstance(value, list | dict) and not options.conversation:  # turns are no rows
                reason += _nested_advice(options, value, each.field.path, None)
                if _is_one_row(reader):
                    reason = _wrapped(options, value, each.field) or reason
            raise CleanmixError(f"{reader.place(row)}: {reason}")
    lacking = [each for each in unfit if each.is_lacking]
    for each in lacking:
        if not folder_fields(reader.name, [each.field]):
            searched = neighbours.search(each.field, reader.name) if neighbours else ""
            if searched is not None:
                reason = _explain(each, reader, options, has_others=len(unfit) < len(probes))
                raise CleanmixError(f"{reader.name}: {reason}{searched}")
    return [each.field for each in lacking]


def check_beside(path: OnDisk, reader: FileReader, rows: FileRows, options: ReadOptions) -> None:
    """Refuse a field beside the text that no row has. Cutting knows nothing of such fields."""
    unsure = [f for f in options.beside_fields if f != WHOLE_ROW and not reader.vouches_for(f)]
    for probe in probes_of(unsure):
        probe.look(rows, 0)
        key = probe.is_lacking and (path, stamp_of(path), options.records, probe.field)
        if key and key not in _checked:
            probes = [Probe(probe.field, probe.use), *probes_of(options.text_fields)]
            check_fields(reader, probes, options, options.neighbours)
            _checked.add(key)


def has_field(path: OnDisk, name: str, field: Field, options: ReadOptions) -> bool:
    """False for a damaged file, which is reported if the run comes to need it."""
    probe = probes_of([field])[-1]
    lenient = replace(options, skip_bad_rows=True)
    with suppress(CleanmixError), open_file(path, name, [field], lenient) as reader:
        _unfit(reader, [probe], past_bad_rows=True)
    return probe.is_fit or probe.is_null


def _unfit(reader: FileReader, probes: Sequence[Probe], past_bad_rows: bool) -> list[Probe]:
    """Look at rows until each field has had a fit value. Gives the probes that found none."""
    for each in probes:
        if absent := reader.lacks(each.field):
            each.note(absent)
    row, open_ones = 0, [each for each in probes if not each.absent]
    for rows in reader.preview() if open_ones else ():
        for each in open_ones:
            each.look(rows, row)
        row += rows.count
        open_ones = [each for each in open_ones if not each.is_fit]
        if not open_ones or (not past_bad_rows and any(each.bad for each in open_ones)):
            break
    return [each for each in probes if not each.is_fit]


def _explain(probe: Probe, reader: FileReader, options: ReadOptions, *, has_others: bool) -> str:
    """Advises `records` or `columns` only if the rows have none of the fields asked for."""
    assert probe.absent is not None
    missing = Absent(probe.absent.depth, probe.names).explain(probe.field)
    if has_others:
        return missing
    layout = options.format_of(reader.name).layout
    if reader.typed and not probe.absent.depth:
        row = probe.absent.parent
        if probe.field == Field("text") and not options.is_eval and not _is_one_row(reader):
            missing += _joining_advice(row)
        return missing + _nested_advice(options, row, (), probe.field.column)
    if layout not in ("csv", "tsv") or options.columns:
        return missing
    names = [probe.field.column, *(f"column{n + 1}" for n in range(1, len(probe.absent.parent)))]
    return (
        f"{missing} The first row must name the columns. If it is data, name them all yourself, "
        f"in their order: {options.advise('columns', names)}"
    )


def _is_one_row(reader: FileReader) -> bool:
    return sum(rows.count for rows in islice(reader.preview(), 2)) == 1


def _wrapped(options: ReadOptions, value: Any, field: Field) -> str | None:
    """For a file of one row, where advice to join the elements would make one document of all."""
    fault = f"{field} is {kind_of(value)}, not text."
    if nested := _nested_advice(options, value, field.path, None):
        return fault + nested if options.is_eval or isinstance(value, dict) else None
    elements = value.values() if isinstance(value, dict) else value
    if options.records or field.steps or any(isinstance(each, list | dict) for each in elements):
        return None
    records = str(field.then(EVERY))
    return (
        f"{fault} If each of {records} is a row of its own, as pandas saves a column, "
        f"{options.advise('records', records)} Its one field is then {{{BARE_RECORD}}}. To use "
        'several columns, save the table with to_json(orient="records", lines=True).'
    )


def _joining_advice(row: Any) -> str:
    """A list of objects in each of many rows is most often a conversation, and so one document."""
    for name, value in row.items() if isinstance(row, dict) else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            chat = f" {conversation_advice(Field(name))}" * bool({"role", "from"} & value[0].keys())
            return f"{chat} To join all {name} of a row, {template_advice(value, Field(name))}"
    return ""


def _nested_advice(
    options: ReadOptions, value: Any, to: tuple[Step, ...], column: str | None
) -> str:
    """Point to `records`, if `value` holds what could be rows. `to` is the path to `value`."""
    ways = list(islice(_ways(value, ()), _MOST_NAMES))
    fitting = [way for way, row in ways if isinstance(row, dict) and column in row]
    if len(ways) == 1 and column == BARE_RECORD:
        fitting = [ways[0][0]]
    objects = [way for way, row in ways if isinstance(row, dict) and (column or len(way) == 1)]
    found = fitting or objects
    if not found or any(isinstance(step, int) for step in to):
        return ""
    records = spell([*(parse_records(options.records) if options.records else ()), *to, *found[0]])
    return f" If each of {records} is a row of its own, {options.advise('records', records)}"


def _ways(value: Any, way: tuple[Step, ...]) -> Iterator[tuple[tuple[Step, ...], Any]]:
    """The paths in a value that `records` could name, each with its first record."""
    if len(way) > _DEEPEST_ADVICE:
        return
    if isinstance(value, dict):
        inner = list(islice(value.values(), _MOST_NAMES))
        if len(inner) > 1 and all(
            isinstance(each, dict) and each.keys() == inner[0].keys() for each in inner
        ):
            yield (*way, EVERY), inner[0]
        for name, each in islice(value.items(), _MOST_NAMES):
            yield from _ways(each, (*way, name))
    elif isinstance(value, list) and value:
        yield (*way, EVERY), value[0]
        yield from _ways(value[0], (*way, EVERY))


@dataclass
class WithFolders:
    """Rows, and the fields that their file's folders give to those that lack them."""

    rows: FileRows
    given: Mapping[Field, str | None]

    @property
    def count(self) -> int:
        return self.rows.count

    def column(self, field: Field) -> Column:
        column = self.rows.column(field)
        if field not in self.given:
            return column
        return [self.given[field] if is_missing_column(own) else own for own in values_of(column)]

    def sizes(self, field: Field) -> tuple[Ints, Mapping[int, Bad]]:
        return self.rows.sizes(field)
