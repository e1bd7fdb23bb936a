"""Pydantic's findings, reworded in terms of the TOML that the user wrote."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipelines._errors import suggest
from pipelines._recipe import model
from pipelines._recipe.presets import PRESETS

_Place = tuple[int | str, ...]

_KEYS = {
    "tokenizer": [*model.TokenizerSpec.model_fields],
    "batch": [*model.Batch.model_fields],
    "sources": [*(model.Part.model_fields | model.Source.model_fields)],
    "evals": [*model.EvalSet.model_fields],
    "decontam": [*model.Decontam.model_fields],
    "mixes": [*model.Mix.model_fields],
}
_BOUNDS = ["min", "max"]
_EXPECTED = {
    "bool_type": "true or false",
    "dict_type": "a table",
    "int_type": "a whole number",
    "model_type": "a table",
    "string_type": "text in quotes",
    "tuple_type": "a list in square brackets",
}


def explain(error: ValidationError, given: dict[str, Any]) -> list[str]:
    """One line for each mistake. Misspelt keys come first, since they cause the others."""
    details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    misspelt_in = {d["loc"][:2] for d in details if d["type"] == "extra_forbidden"}
    lines: dict[str, str] = {}
    for detail in details:
        place = _written_place(detail["loc"], given)
        follows = detail["loc"][:2] in misspelt_in or detail["loc"][:1] == ("tokenizer",)
        if detail["type"] == "value_error" and follows and lines and len(place) <= 2:
            continue
        # A value that fits no side of a union fails on each; the check that got furthest wins.
        if _dotted(place) not in lines or detail["type"] == "value_error":
            lines[_dotted(place)] = _sentence(detail, place)
    return [f"{where}: {sentence}" for where, sentence in lines.items()]


def _written_place(place: _Place, given: Any) -> _Place:
    """Drop the steps that loading added, such as the only part of a source or a union's side."""
    written: list[int | str] = []
    for step in place:
        if (isinstance(given, dict) and step in given) or (
            isinstance(given, list) and isinstance(step, int)
        ):
            written.append(step)
            given = given[step]  # type: ignore[index]
    return tuple(written)


def _dotted(place: _Place) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return "".join(steps).removeprefix(".") or "recipe"


def _sentence(detail: ErrorDetails, place: _Place) -> str:
    kind, key = detail["type"], str(detail["loc"][-1])
    if kind == "extra_forbidden":
        known = _known_keys(detail["loc"][:-1])
        if key in known:
            return "this key cannot go with `generator` or `parts`."
        if known == _BOUNDS:
            field = ".".join(map(str, place[-2:]))
            return f'is neither `min` nor `max`. A nested field goes in quotes: "{field}".'
        return f"unknown key. {suggest(key, known)}"
    if kind == "missing":
        if detail["loc"][0] == "evals":
            return f"is no preset, so it needs `question`. {suggest(str(place[-1]), PRESETS)}"
        return f"needs `{key}`."
    if kind == "value_error":
        return str(detail["ctx"]["error"]).removesuffix(".") + "."
    given = detail["input"]
    shown = (repr(given) if isinstance(given, str) else str(given))[:60]
    if kind in _EXPECTED:
        return f"should be {_EXPECTED[kind]}, not {shown}."
    return f"{detail['msg'].removeprefix('Input ').removeprefix('String ')}, not {shown}."


def _known_keys(table: _Place) -> list[str]:
    if not table:
        return [*model.Tables.model_fields]
    if table[0] == "sources" and len(table) > 2:
        return _BOUNDS if len(table) > 4 else [*model.Part.model_fields]
    if table == ("decontam", "similar"):
        return [*model.Similar.model_fields]
    return _KEYS[str(table[0])]
