"""From `sources.toml` to a `Recipe`, or to one error that lists every mistake in it."""

import re
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipelines._errors import CleanmixError
from pipelines._recipe.checks import cross_check
from pipelines._recipe.messages import explain
from pipelines._recipe.model import Part, Recipe, Tables
from pipelines._recipe.presets import PRESETS, with_overrides

MAX_RECIPE_BYTES = 16 * 2**20
_MOST_PROBLEMS = 10
_PART_KEYS = Part.model_fields.keys() - {"license"}

Presets = Mapping[str, dict[str, Any]]


def load_recipe(path: Path, presets: Presets | None = None) -> Recipe:
    """Read and check a recipe. `presets` are the lock's copies, which win over the built-in."""
    return parse_recipe(read_toml(path), path, presets)


def parse_recipe(given: dict[str, Any], path: Path, presets: Presets | None = None) -> Recipe:
    """Check a recipe's tables. Local files are relative to the folder of `path`."""
    known = {**PRESETS, **(presets or {})}
    used = {name: known[name] for name in _subtables(given, "evals") if name in known}
    tables = dict(given)
    if sources := _subtables(given, "sources"):
        tables["sources"] = given["sources"] | {k: _with_parts(v) for k, v in sources.items()}
    for name, preset in used.items():
        tables["evals"] = {**tables["evals"], name: with_overrides(preset, given["evals"][name])}
    try:
        checked = Tables.model_validate(tables)
    except ValidationError as error:
        raise _mistakes(path, explain(error, given)) from None
    recipe = Recipe.model_construct(**dict(checked), path=path, presets=used)
    if problems := cross_check(recipe):
        raise _mistakes(path, problems)
    return recipe


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise CleanmixError(
            f"There is no recipe at {path}. Name one with --recipe, "
            "or run `datatrove init` to write a starter."
        )
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise CleanmixError(f"{path} is over {MAX_RECIPE_BYTES >> 20} MiB, the limit for a recipe.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=Decimal)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CleanmixError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        # Spelled out, because the fault may be invisible, such as a pasted no-break space.
        number = re.search(r"at line (\d+)", str(error))
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        shown = f": {lines[int(number[1]) - 1]!r:.120}" if number else ""
        raise CleanmixError(f"{path} is not valid TOML: {error}{shown}") from None


def _subtables(given: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    tables = given.get(key)
    if not isinstance(tables, dict):
        return {}
    return {name: table for name, table in tables.items() if isinstance(table, dict)}


def _with_parts(source: dict[str, Any]) -> dict[str, Any]:
    """Move a source's file keys into its parts, as their defaults or as its only part."""
    shared = {key: value for key, value in source.items() if key in _PART_KEYS}
    rest = {key: value for key, value in source.items() if key not in _PART_KEYS}
    parts = rest.get("parts", [{}])
    if not shared or "generator" in source or not isinstance(parts, list):
        return source
    if "parts" in source and "files" in source:
        return source
    return {**rest, "parts": [_inherit(shared, part) for part in parts]}


def _inherit(shared: dict[str, Any], part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if "repo" in part:
        shared = {key: value for key, value in shared.items() if key != "revision"}
    if isinstance(shared.get("where"), dict) and isinstance(part.get("where"), dict):
        part = {**part, "where": shared["where"] | part["where"]}
    return shared | part


def _mistakes(path: Path, problems: list[str]) -> CleanmixError:
    lines = [f"{path}: {problem}" for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"... and {len(problems) - _MOST_PROBLEMS} more.")
    return CleanmixError("\n".join(lines))
