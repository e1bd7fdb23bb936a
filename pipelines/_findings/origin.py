"""What a build or a scan came from: its pinned recipe, and where that and its cache are.

The recipe is stored as it was, so later edits to `sources.toml` change nothing here.
"""

import os
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from pydantic import ValidationError

from decontam._report.findings import PinnedInput
from pipelines._errors import CleanmixError, require_readable
from pipelines._folders import findings_folder, latest_file, main_out, origin_file
from pipelines._recipe.model import Location, Recipe, TokenizerSpec
from pipelines._recipe.prepare import STORED
from pipelines._runtime.keys import key_of
from shards._disk import write_whole

FORMAT = 1

_Files = TypeVar("_Files", bound=Location)


@dataclass(frozen=True)
class _Stored:
    format: int
    # Each as a path from the output folder, which survives a move of the whole project, and as an
    # absolute one, which survives a move of the output alone.
    recipe: tuple[str, str]
    cache: tuple[str, str]
    tables: msgspec.Raw


def save_origin(recipe: Recipe, cache: Path, out: Path, name: str) -> None:
    """Note what this build came from, and that it is the latest."""
    tables = recipe.model_dump(exclude={"path", "presets", "mixes", "sweeps"})
    encoded = msgspec.Raw(msgspec.json.Encoder(decimal_format="number").encode(tables))
    paths = recipe.folder.resolve() / recipe.path.name, cache.resolve()
    recipe_at, cache_at = ((os.path.relpath(path, out.resolve()), str(path)) for path in paths)
    content = msgspec.json.encode(_Stored(FORMAT, recipe_at, cache_at, encoded))
    files = {origin_file(findings_folder(out, name)): content, latest_file(out): name.encode()}
    for path, wanted in files.items():
        if not path.exists() or path.read_bytes() != wanted:
            write_whole(path, wanted)


def stored_recipe(folder: Path, moved_to: str | Path | None = None) -> Recipe:
    return read_origin(folder, moved_to)[0]


def read_origin(folder: Path, recipe: str | Path | None) -> tuple[Recipe, Path]:
    """The pinned recipe, and where its cache is."""
    path = origin_file(folder)
    out = main_out(path.parents[1])
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        require_readable(path, stored.format, FORMAT)
        tables: dict[str, Any] = msgspec.json.Decoder(float_hook=Decimal).decode(stored.tables)
        tables["path"] = recipe or _located(out, *stored.recipe)
        pinned = Recipe.model_validate(tables, context=STORED)
    except (FileNotFoundError, UnicodeDecodeError, msgspec.DecodeError, ValidationError):
        raise CleanmixError(
            f"The texts behind {folder} cannot be found, because {path} is missing or damaged. "
            "Run `datatrove run` or `decontam scan` again where the recipe is."
        ) from None
    relative, absolute = stored.cache
    return pinned, out / relative if relative == "cache" else _located(out, relative, absolute)


def comparable(recipe: Recipe) -> Recipe:
    """With `quotes` and `drop` filled in as earlier builds stored them, where they are unstated."""

    def filled(table: _Files) -> _Files:
        return table.model_copy(update={"quotes": table.quotes is not False})

    sources = {
        name: source.model_copy(update={"parts": tuple(map(filled, source.parts))})
        for name, source in recipe.sources.items()
    }
    evals = {name: filled(each) for name, each in recipe.evals.items()}
    recipe = with_default_drop(recipe, recipe.algorithm)
    return recipe.model_copy(update={"sources": sources, "evals": evals})


def with_default_drop(recipe: Recipe, algorithm: int) -> Recipe:
    """If it states no `drop`, with the rules that this meant to a build of that algorithm."""
    if algorithm >= 3 or "drop" in recipe.decontam.model_fields_set:
        return recipe
    decontam = recipe.decontam.model_copy(update={"drop": ("13-gram", "short")})
    return recipe.model_copy(update={"decontam": decontam})


def tokenizer_pin(spec: TokenizerSpec, identity: object) -> PinnedInput:
    name = " + ".join(each for each in (spec.repo, spec.path, spec.python) if each)
    return PinnedInput(
        name, spec.revision if spec.revision and not spec.python else key_of(identity)
    )


def _located(out: Path, relative: str, absolute: str) -> Path:
    path = (out / relative).resolve()
    return Path(absolute) if not path.exists() and Path(absolute).parent.exists() else path
