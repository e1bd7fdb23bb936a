"""A dataset's card may tell `load_dataset` how to read the files. The recipe must say the same.

Nothing is taken from a card in silence, and nothing that changes the rows is ignored in silence.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pipelines._errors import CleanmixError
from pipelines._recipe.model import Condition, Location, Part
from pipelines._storage.globs import files_line

# These change neither the rows nor their text. `columns` only hides some fields.
_HARMLESS = {"description", "features", "version", "columns", "batch_size", "chunksize"}
# What the readers do by themselves.
_USUAL: dict[str, Sequence[object]] = {
    "sep": (",", ";", "\t"),
    "delimiter": (",", ";", "\t"),
    "encoding": ("utf-8", "utf8", "utf-8-sig"),
    "quoting": (0, 1),
}


def reader_settings(config: Mapping[str, Any]) -> str:
    """Those of a config's settings that the recipe must state, as JSON for the lock, or ""."""
    settings = {
        key: value
        for key, value in config.items()
        if key not in _HARMLESS and value not in _USUAL.get(key, (None,))
    }
    return json.dumps(settings, sort_keys=True, default=str) if settings else ""


def require_stated(table: Location, settings: str, files: Sequence[str]) -> None:
    needed = {
        key: _recipe_line(table, key, value) for key, value in json.loads(settings or "{}").items()
    }
    if unstated := {key: line for key, line in needed.items() if line != ""}:
        lines = [line for line in unstated.values() if line]
        same = f"For the same rows, write {' and '.join(lines)}. " if all(unstated.values()) else ""
        raise CleanmixError(
            f"the card of {table.repo} has `load_dataset` read its files with {settings}, and the "
            f"recipe does not. {same}To read the files as they are, write {files_line(files)} in "
            "place of `config` and `split`."
        )


def _recipe_line(table: Location, key: str, value: Any) -> str | None:
    """The line that states a setting: "" if the table has it, and None if there is no such line."""
    if key == "filters":
        return _where_line(table, value) if isinstance(table, Part) else None
    if key == "field":
        return "" if table.records else f"records = {json.dumps(f'{value}[*]')}"
    if key in ("names", "column_names"):
        return "" if table.columns else f"columns = {json.dumps(value)}"
    if (key, value) == ("quoting", 3):  # csv.QUOTE_NONE
        return "" if table.quotes is False else "quotes = false"
    return None


def _where_line(part: Part, filters: Any) -> str | None:
    try:
        wanted = _conditions(filters)
    except (ValueError, TypeError, LookupError):
        return None
    own = {str(field): condition for field, condition in part.where.items()}
    unmet = {
        field: condition
        for field, condition in wanted.items()
        if field not in own or not _implies(own[field], condition)
    }
    pairs = (f"{json.dumps(field)} = {_toml(each)}" for field, each in (own | unmet).items())
    return f"where = {{ {', '.join(pairs)} }}" if unmet else ""


def _conditions(filters: Any) -> dict[str, Condition]:
    """From pyarrow's filters. Raises where they ask for more than `where` can say."""
    if not isinstance(filters[0][0], str):  # a list of alternatives
        (filters,) = filters
    keys: dict[str, dict[str, Any]] = {}
    for field, operator, value in filters:
        key, bound = _condition_key(operator, value)
        if keys.setdefault(field, {}).setdefault(key, bound) != bound:
            raise ValueError("two conditions of one kind")
    return {field: Condition.model_validate(given) for field, given in keys.items()}


def _condition_key(operator: str, value: Any) -> tuple[str, Any]:
    if operator == "!=" and isinstance(value, bool):
        return "values", not value
    if operator in (">", "<"):  # the bounds of `where` are inclusive
        value = math.nextafter(value, math.inf if operator == ">" else -math.inf)
    keys = {"==": "values", "=": "values", "in": "values"}
    return (keys | {">": "min", ">=": "min", "<": "max", "<=": "max"})[operator], value


def _implies(own: Condition, wanted: Condition) -> bool:
    if wanted.values is not None:
        return own.values is not None and set(own.values) <= set(wanted.values)
    low, high = _bounds(wanted)
    return all(not isinstance(v, str) and low <= v <= high for v in own.values or _bounds(own))


def _bounds(condition: Condition) -> tuple[float, float]:
    low, high = condition.min, condition.max
    return -math.inf if low is None else low, math.inf if high is None else high


def _toml(condition: Condition) -> str:
    if values := condition.values:
        return json.dumps(values if values[1:] else values[0], ensure_ascii=False)
    bounds = condition.model_dump(exclude_none=True).items()
    return f"{{ {', '.join(f'{key} = {bound}' for key, bound in bounds)} }}"
