"""The recipe and the lock that a mix's folder holds, from which the mix can be built again.

They have only the tables that the mix was built from. So an edit elsewhere in the recipe changes
nothing in the folder, and sharing the folder tells nothing of the user's other mixes.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from pipelines._errors import CleanmixError, recorded_warnings
from pipelines._findings.origin import stored_recipe
from pipelines._lock.lock import LOCK_FILE, lock_text, locked_recipe
from pipelines._recipe.chain import SizedMix, names_up_to, sources_read
from pipelines._recipe.model import Recipe
from shards._tokenizer import TOKENIZER_FILE

RECIPE_FILE = "sources.toml"
NOTE_FILE = "trained_on.json"  # beside a tokenizer that `datatrove tokenizer` made
TEMPLATE_FILE = "chat_template.jinja"
_HEADING = "# The tables of the recipe that built this mix.\n"


def recipe_files(recipe: Recipe, chain: Sequence[SizedMix]) -> dict[str, bytes]:
    """For the last mix of the chain, by name."""
    branch, tables, files = chain[0].branch, dict(recipe.given), dict[str, bytes]()
    if chain[-1].name in recipe.mixes:
        tables = _only_used(
            tables, sources_read(recipe, chain), names_up_to(recipe, chain[-1].name)
        )
    frozen = branch and branch.mix
    tables["mixes"] = {name: _mix(own, name == frozen) for name, own in tables["mixes"].items()}
    if path := local_tokenizer(recipe):
        tables["tokenizer"] = tables["tokenizer"] | {"path": TOKENIZER_FILE}
        if note := tokenizer_note(path):
            files[NOTE_FILE] = json.dumps(note, indent=1).encode() + b"\n"
    if (template := tables["tokenizer"].get("chat_template", "chatml")) != "chatml":
        tables["tokenizer"] = tables["tokenizer"] | {"chat_template": TEMPLATE_FILE}
        files[TEMPLATE_FILE] = (recipe.folder / Path(template).expanduser()).read_bytes()
    unread = {f"sources.{name}" for name in recipe.sources.keys() - tables["sources"].keys()}
    locked = recipe.locked | {
        "pins": [pin for pin in recipe.locked.get("pins", ()) if pin["name"] not in unread],
        "frozen": {branch.mix: branch.build_id} if branch else {},
    }
    return files | {
        RECIPE_FILE: (_HEADING + tomli_w.dumps(dict(sorted(tables.items())))).encode(),
        LOCK_FILE: lock_text({RECIPE_FILE: {key: own for key, own in locked.items() if own}}),
    }


def built_recipe(folder: Path) -> Recipe:
    """With its pins. A build of an earlier release has its recipe only under OUT/.origin."""
    if not (folder / RECIPE_FILE).exists():
        return stored_recipe(folder)
    with recorded_warnings(quietly=True):
        return locked_recipe(folder / RECIPE_FILE)


def special_tokens(
    folders: Iterable[Path], *more: Recipe
) -> tuple[tuple[str, tuple[str, ...]], ...]:
    """Each source of these mixes and recipes, with the special tokens that it has ever listed."""
    recipes, found = list(more), defaultdict[str, list[str]](list)
    for folder in folders:
        with suppress(CleanmixError):  # an earlier release's build, away from its recipe
            recipes.append(built_recipe(folder))
    for name, source in (each for recipe in recipes for each in recipe.sources.items()):
        found[name] += (token for part in source.parts for token in part.special)
    return tuple((name, tuple(dict.fromkeys(tokens))) for name, tokens in found.items())


def local_tokenizer(recipe: Recipe) -> Path | None:
    """The tokenizer.json that the recipe names, unless that is on the Hub or is Python code."""
    if not (spec := recipe.tokenizer) or not spec.path or spec.python:
        return None
    path = recipe.folder / os.path.expanduser(spec.path)  # noqa: PTH111
    return path / TOKENIZER_FILE if path.is_dir() else path


def tokenizer_note(tokenizer: Path) -> dict[str, Any] | None:
    """How it was trained, without the names of the files, which may be paths of this machine."""
    try:
        note = json.loads(tokenizer.with_name(NOTE_FILE).read_bytes())
        sources = [{key: each[key] for key in ("name", "bytes")} for each in note["sources"]]
        kept = {key: note[key] for key in ("format", "mix", "vocab_size", "drop")}
        return kept | {"evals": list(note["evals"]), "sources": sources}
    except (OSError, ValueError, LookupError, TypeError):  # there is none, or it is another tool's
        return None


def _only_used(
    tables: dict[str, Any], sources: Collection[str], mixes: Collection[str]
) -> dict[str, Any]:
    groups = [
        group | {"sources": members}
        for group in tables.get("dedup", ())
        if (members := [name for name in group["sources"] if name in sources])
    ]
    sources = {*sources, *(name for group in groups for name in group.get("against", ()))}
    used = {"sources": _only(tables["sources"], sources), "mixes": _only(tables["mixes"], mixes)}
    others = _only(tables, tables.keys() - {"dedup", "sweeps"})
    return others | used | ({"dedup": groups} if groups else {})


def _mix(table: dict[str, Any], is_frozen: bool) -> dict[str, Any]:
    """A source with a share of 0 is not read, and so may not be named."""
    table = _only(table, table.keys() - {"frozen"}) | ({"frozen": True} if is_frozen else {})
    shares = {source: share for source, share in table.get("shares", {}).items() if share}
    return table | ({"shares": shares} if shares else {})


def _only(table: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key in keys}
