"""From `sources.toml` to a `Recipe`, or to one error that lists every mistake in it.

Pydantic checks each table, and its findings are reworded in terms of the TOML that the user wrote.
Then come the checks that need more than one table.
"""

import json
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from graphlib import CycleError
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from decontam._report.text import one_line
from pipelines._errors import CleanmixError, did_you_mean, warn
from pipelines._recipe import model
from pipelines._recipe.chain import SizedMix, sized
from pipelines._recipe.model import Part, Recipe, Written
from pipelines._recipe.prepare import STEPS
from pipelines._recipe.presets import PRESETS, with_overrides
from pipelines._recipe.value_types import RecipeTable
from shards._schedule import MAX_ROWS, MAX_SOURCES, MAX_STEPS

MAX_BATCH_TOKENS = 2**27
_RESERVED = ("cache", "pilot", "report")
MAX_RECIPE_BYTES = 16 * 2**20
_MOST_PROBLEMS = 10
_PART_KEYS = Part.model_fields.keys() - {"license"}

Presets = Mapping[str, dict[str, Any]]
_Place = tuple[int | str, ...]

_TABLES: dict[int | str, type[RecipeTable]] = {
    "tokenizer": model.TokenizerSpec,
    "batch": model.BatchShape,
    "evals": model.EvalSet,
    "decontam": model.Decontam,
    "dedup": model.Dedup,
    "mixes": model.MixSpec,
    "sweeps": model.SweepSpec,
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


def parse_recipe(given: dict[str, Any], path: Path, presets: Presets | None = None) -> Recipe:
    """Check a recipe's tables. Local files are relative to the folder of `path`.

    `presets` are the lock's copies, which win over the built-in ones.
    """
    known = {**PRESETS, **(presets or {})}
    used = {name: known[name] for name in _subtables(given, "evals") if name in known}
    tables = dict(given)
    if sources := _subtables(given, "sources"):
        tables["sources"] = given["sources"] | {k: _with_parts(v) for k, v in sources.items()}
    for name, preset in used.items():
        tables["evals"] = {**tables["evals"], name: with_overrides(preset, given["evals"][name])}
    try:
        checked = Written.model_validate(tables)
    except ValidationError as error:
        raise _mistakes(path, _explain(error, given)) from None
    recipe = Recipe.model_construct(**dict(checked), path=path, presets=used)
    if problems := _cross_check(recipe):
        raise _mistakes(path, problems)
    _warn_of_near_sums(recipe)
    return recipe


def parse_evals(tables: Any, path: Path, presets: Presets | None = None) -> Recipe:
    """A recipe of eval sets alone. It must have a source, which is never read."""
    unread = {"unread": {"generator": "brackets"}}
    return parse_recipe({"sources": unread, "evals": tables}, path, presets)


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


def require_evals(recipe: Recipe) -> None:
    if not recipe.evals and recipe.decontam.drop:
        raise CleanmixError(
            f"{recipe.path} names no eval set, so nothing would be removed. Add one, such as "
            "[evals.piqa], or say that you mean it with `drop = []` under [decontam]."
        )


def require_trained_groups(recipe: Recipe) -> None:
    """A source without a share is never read, so it would keep no copy out of the others."""
    tables = [
        *recipe.shares.values(),
        *(own for each in recipe.sweeps.values() for own in each.also),
    ]
    trained = {name for shares in tables for name in shares if shares[name]}
    for number, group in enumerate(recipe.dedup):
        if idle := [name for name in group.sources if name not in trained]:
            sources = [name for name in group.sources if name in trained]
            lines = toml_lines(sources=sources, against=[*group.against, *idle])
            remedy = f"To keep its copies out of the others, write this in that table:\n{lines}"
            raise CleanmixError(
                f"{recipe.path}: dedup[{number}].sources has {one_line(idle[0])}, which has no "
                "share in any mix, and so would never be read. "
                + (remedy if sources else "Give it a share, or remove that table.")
            )


def toml_lines(**values: object) -> str:
    """For a user to paste. A key with an empty value is left out."""
    spelled = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items() if value}
    return "\n".join(f"{key} = {value}" for key, value in spelled.items())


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
    clashes = "generator" in source or {"parts", "files"} <= source.keys()
    if not shared or clashes or not isinstance(parts, list):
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
    lines = [one_line(f"{path}: {problem}") for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"... and {len(problems) - _MOST_PROBLEMS} more.")
    return CleanmixError("\n".join(lines))


def _explain(error: ValidationError, given: dict[str, Any]) -> list[str]:
    """One line for each mistake. Misspelt keys come first, since they cause the others."""
    details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    misspelt_in = {d["loc"][:2] for d in details if d["type"] == "extra_forbidden"}
    lines: dict[str, str] = {}
    for detail in details:
        place = _written_place(detail["loc"], given)
        # A table's own check is not reported if a mistake already listed may be its cause.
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
        return f"unknown key. {did_you_mean(key, known)}"
    if kind == "missing":
        if detail["loc"][0] == "evals":
            return f"is no preset, so it needs `question`. {did_you_mean(str(place[-1]), PRESETS)}"
        return f"needs `{key}`."
    if kind == "value_error":
        return str(detail["ctx"]["error"]).removesuffix(".") + "."
    given = detail["input"]
    shown = (repr(given) if isinstance(given, str) else str(given))[:60]
    if place == ("dedup",):
        return "should be written [[dedup]], with two brackets on each side."
    if kind in _EXPECTED:
        return f"should be {_EXPECTED[kind]}, not {shown}."
    return f"{detail['msg'].removeprefix('Input ').removeprefix('String ')}, not {shown}."


def _known_keys(table: _Place) -> list[str]:
    if not table:
        return [*Written.model_fields]
    if table[-3:-2] == ("prepare",) and table[-1] in STEPS:
        keys = STEPS[str(table[-1])].model_fields
        return [field.alias or name for name, field in keys.items()]
    if table[0] == "sources":
        own = model.Source.model_fields if len(table) <= 2 else {}
        return _BOUNDS if len(table) > 4 else [*(Part.model_fields | own)]
    if table == ("decontam", "similar"):
        return [*model.Similar.model_fields]
    return [*_TABLES[table[0]].model_fields]


def _cross_check(recipe: Recipe) -> list[str]:
    """Each stage needs a recipe that has passed those before it."""
    names = _unknown_names, _groups, _mix_names, _missing_tables
    for stage in (names, (_loops,), (_sizes,), (_runs_as_mixes,)):
        if problems := [problem for check in stage for problem in check(recipe)]:
            return problems
    return []


def size_problems(mix: SizedMix) -> Iterator[str]:
    for what, value, limit in (
        ("steps", mix.steps, MAX_STEPS),
        ("rows in a batch", mix.rows, MAX_ROWS),
        ("tokens in a batch", mix.rows * mix.seq_len, MAX_BATCH_TOKENS),
        ("sources", len(mix.shares), MAX_SOURCES),
    ):
        if value > limit:
            yield f"mixes.{mix.name}: has {value:,} {what}; the limit is {limit:,}."
    if mix.ramp_steps > mix.steps:
        yield (
            f"mixes.{mix.name}.ramp_steps: {mix.ramp_steps:,} is more than "
            f"the mix's {mix.steps:,} steps."
        )


def _unknown_names(recipe: Recipe) -> Iterator[str]:
    sources, frozen = recipe.sources, _up_to_frozen(recipe)
    for name, mix in recipe.mixes.items():
        if name not in frozen:  # a training may have gone on without one of their sources
            yield from _unknown(f"mixes.{name}.shares", "source", mix.shares or (), sources)
        yield from _unknown(f"mixes.{name}.after", "mix", [mix.after], recipe.mixes)
    for name, sweep in recipe.sweeps.items():
        yield from _unknown(f"sweeps.{name}.like", "mix", [sweep.like], recipe.mixes)
        yield from _unknown(f"sweeps.{name}.after", "mix", [sweep.after], recipe.mixes)
        for number, shares in enumerate(sweep.also):
            yield from _unknown(f"sweeps.{name}.also[{number}]", "source", shares, sources)
        if name in recipe.mixes:
            yield f"sweeps.{name}: a mix has this name too, and each needs a folder. Rename one."
    yield from _unknown("decontam.control", "source", [recipe.decontam.control], sources)
    for number, group in enumerate(recipe.dedup):
        yield from _unknown(f"dedup[{number}].sources", "source", group.sources, sources)
        yield from _unknown(f"dedup[{number}].against", "source", group.against, sources)


def _up_to_frozen(recipe: Recipe) -> set[str]:
    """The frozen mixes, and those before them."""
    found, names = set(), recipe.frozen
    while names:
        if (name := names.pop()) in recipe.mixes and name not in found:
            found.add(name)
            names += filter(None, [recipe.mixes[name].after])
    return found


def _unknown(
    place: str, kind: str, names: Iterable[str | None], known: Collection[str]
) -> Iterator[str]:
    for name in names:
        if name is not None and name not in known:
            yield f"{place}: there is no {kind} {name!r}. {did_you_mean(name, known)}"


def _groups(recipe: Recipe) -> Iterator[str]:
    seen = set()
    for number, group in enumerate(recipe.dedup):
        for source in group.sources:
            if source in seen:
                yield f"dedup[{number}].sources: {source} is named twice. It can be in one group."
            seen.add(source)
        for source in group.against:
            if source in group.sources:
                yield f"dedup[{number}].against: {source} is in `sources` too. Keep it in one."
            elif source in recipe.sources and recipe.sources[source].generator:
                yield f"dedup[{number}].against: {source} is a generator, and so has no end."
    for name, spec in recipe.sources.items():
        if spec.dedup_key and spec.generator:
            yield f"sources.{name}.dedup_key: a generator's texts have no fields. Remove the key."
        elif spec.dedup_key and name not in [*seen, *recipe.against(seen)]:
            yield f"sources.{name}.dedup_key: has no use until a [[dedup]] table lists {name}."


def _mix_names(recipe: Recipe) -> Iterator[str]:
    seen = set()
    for name in recipe.mixes:
        folded = name.casefold()
        if folded in _RESERVED:
            yield f"mixes.{name}: a mix may not be named {', '.join(_RESERVED)}. Rename it."
        elif not re.fullmatch(r"\w[\w.+ -]{0,63}", name):
            yield (
                f"mixes.{name}: a mix's name is also its folder's. Use at most 64 letters, "
                "digits, dashes and underscores."
            )
        elif folded in seen:
            yield f"mixes.{name}: differs from another mix only in letter case. Rename it."
        seen.add(folded)


def _missing_tables(recipe: Recipe) -> Iterator[str]:
    if not recipe.sources:
        yield 'sources: there are none. Add [sources.NAME] with files = "data/*.parquet".'
    for name, mix in recipe.mixes.items():
        if recipe.batch is None and not (mix.rows and mix.seq_len):
            yield f"mixes.{name}: needs a [batch] table with `rows` and `seq_len`."


def _loops(recipe: Recipe) -> Iterator[str]:
    try:
        recipe.shares  # noqa: B018
    except CycleError as error:
        loop = error.args[1][::-1]
        yield f"mixes.{loop[0]}.after: the mixes form a loop: {' after '.join(loop)}."


def _sizes(recipe: Recipe) -> Iterator[str]:
    for name, mix in recipe.mixes.items():
        yield from size_problems(sized(recipe, name))
        if mix.after and (mix.after_step or 0) > (steps := sized(recipe, mix.after).steps):
            yield (
                f"mixes.{name}.after_step: {mix.after_step:,} is past the end of {mix.after}, "
                f"which has {steps:,} steps."
            )


def _runs_as_mixes(recipe: Recipe) -> list[str]:
    """The recipe's own mixes have passed, so every problem is a sweep's."""
    problems = _cross_check(recipe.with_runs()) if recipe.sweeps else []
    return [f"sweeps.{problem.removeprefix('mixes.')}" for problem in problems]


def _warn_of_near_sums(recipe: Recipe) -> None:
    for name, mix in recipe.mixes.items():
        total = sum((mix.shares or {}).values(), Decimal(0))
        for whole in (1, 100):
            if 0 < abs(total - whole) <= Decimal(whole) / 10:
                warn(
                    f"{recipe.path}: mixes.{name}.shares add up to {total}, not {whole}. "
                    f"Each is divided by {total}."
                )
