"""Which rows meet the conditions of `where`."""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from decontam._arrays import Mask
from pipelines._errors import warn
from pipelines._read.fields import Probe, WithFolders
from pipelines._read.formats.reader import FileReader, values_of
from pipelines._read.formats.values import Bad, is_null, kind_of, read_number
from pipelines._recipe.model import Condition
from pipelines._recipe.read_options import ReadOptions, folder_fields
from pipelines._recipe.templates import Field, parse_field


def apply_where(rows: WithFolders, options: ReadOptions, typed: bool, bad: dict[int, Bad]) -> Mask:
    """A row whose value cannot be compared is added to `bad`."""
    wanted = np.ones(rows.count, bool)
    for key, condition in options.where.items():
        field = parse_field(key)
        # A folder's name has no type, like a table's cell.
        meets = _matcher(condition, typed and field not in rows.given)
        verdicts = [meets(value, field) for value in values_of(rows.column(field))]
        wanted &= [verdict is True for verdict in verdicts]
        for row, verdict in enumerate(verdicts):
            if isinstance(verdict, Bad):
                bad.setdefault(row, verdict)
    return wanted


def where_probes(reader: FileReader, options: ReadOptions) -> list[Probe]:
    conditions = options.where.items()
    return [Probe(parse_field(key), _matcher(each, reader.typed)) for key, each in conditions]


def warn_of_near_values(reader: FileReader, options: ReadOptions) -> None:
    """`where` is exact, so "EN" for "en" would lose rows unseen. Only the first rows are tried."""
    if not options.where or not (first := next(reader.preview(), None)):
        return
    rows = WithFolders(first, folder_fields(reader.name, options.fields))
    for key, condition in options.where.items():
        wanted = [value for value in condition.values or () if isinstance(value, str)]
        near = {_loosely(value): value for value in wanted}
        for value in values_of(rows.column(parse_field(key))):
            if isinstance(value, str) and value not in wanted and _loosely(value) in near:
                warn(
                    f"`where` asks for {key} = {near[_loosely(value)]!r}, and so leaves out the "
                    f"rows that have {value!r}. List that too if you want them."
                )
                break


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip(" \t\r\n.")


def _matcher(condition: Condition, typed: bool) -> Callable[[Any, Field], bool | Bad]:
    """The test of one `where` key. A null meets no condition. CSV's cells are not `typed`."""
    # Each value is paired with its kind, because Python takes True and 1 to be equal.
    wanted = {(kind_of(value), value) for value in condition.values or ()}
    kinds = {kind for kind, _ in wanted} or {"a number"}
    low = float("-inf") if condition.min is None else condition.min
    high = float("inf") if condition.max is None else condition.max

    def meets(value: Any, field: Field) -> bool | Bad:
        if not typed and isinstance(value, str):
            value = _read_cell(value, kinds)
        if isinstance(value, Bad):
            return value
        if is_null(value):
            return False
        if (kind := kind_of(value)) not in kinds:
            shown = "" if isinstance(value, list | dict) else f" ({value!r:.40})"
            return Bad(
                f"{field} is {kind}{shown}, but `where` compares it with "
                f"{' or '.join(sorted(kinds))}. Give `where` a value of the field's type."
            )
        return (kind, value) in wanted if wanted else bool(low <= value <= high)

    return meets


def _read_cell(cell: str, kinds: set[str]) -> Any:
    bare = cell.strip().lower()
    if "a number" in kinds and (number := read_number(bare)) is not None:
        return number
    if "a boolean" in kinds and bare in ("true", "false"):
        return bare == "true"
    return cell if bare or "text" in kinds else None
