"""The recipe of a scan: the command's options, laid over the recipe on disk if there is one."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines._errors import CleanmixError, did_you_mean, require_utf8
from pipelines._recipe.load import Presets, parse_recipe, read_toml
from pipelines._recipe.model import Recipe
from pipelines._recipe.presets import PRESETS
from pipelines._recipe.read_options import KEYS, ReadOptions

# The path given to a recipe made of options alone. Its files are then relative to ".".
_OPTIONS = Path("options")
_FLAGS = {
    "words": "word-mode",
    "min_coverage": "min-coverage",
    "dedup_key": "dedup-key",
    "bad_rows": "skip-bad-rows",
}


@dataclass(frozen=True)
class Asked:
    """The options of a scan. Each `_keys` holds recipe keys, and only those the user gave."""

    files: Sequence[str]
    sources: Sequence[str]
    evals: Sequence[str]
    source_keys: dict[str, Any]
    eval_keys: dict[str, Any]
    decontam_keys: dict[str, Any]
    dedup: str | None  # the rule of one group of all that is scanned
    allow_unchecked: bool  # in every eval set


def scan_recipe(asked: Asked, path: Path, pin: Callable[[Path], Recipe]) -> Recipe:
    """`pin` loads the recipe on disk, which is read only if the options need it."""
    for named in (*asked.files, *asked.evals):
        require_utf8(named)
    base = pin(path) if _needs_recipe(asked, path) else None
    folder = base.folder if base else Path()
    require_utf8(folder.resolve())
    unwritten = {"path", "presets", "algorithm"}
    tables = base.model_dump(exclude_unset=True, exclude=unwritten) if base else {}
    sources = _sources(asked, base, tables.get("sources", {}), folder)
    groups = _groups(asked, sources, tables)
    for name in sources.keys() - {name for group in groups for name in _members(group)}:
        sources[name].pop("dedup_key", None)  # its group is not scanned
    decontam = tables.get("decontam", {})
    if decontam.get("control") not in sources:
        decontam.pop("control", None)
    if "audit" in decontam:
        dropping = asked.decontam_keys.get("drop", ())
        decontam["audit"] = [rule for rule in decontam["audit"] if rule not in dropping]
    decontam |= asked.decontam_keys
    if (control := decontam.get("control")) in asked.files:
        decontam["control"] = short_names(asked.files)[asked.files.index(control)]
    given = {"seed": tables.get("seed", 0), "sources": sources, "decontam": decontam}
    given["evals"] = _evals(asked, tables.get("evals", {}), folder)
    given["dedup"] = groups
    if not given["evals"] and not asked.dedup:
        raise CleanmixError(f"{path} names no eval set. Add one, or pass --eval NAME_OR_FILE.")
    # The recipe's own eval sets are already expanded, and must not be filled in a second time.
    expanded: Presets = {name: {} for name, table in given["evals"].items() if table}
    path = path if base else _OPTIONS
    try:
        recipe = parse_recipe(given, path, expanded)
    except CleanmixError as error:
        raise CleanmixError(_in_flags(str(error), path)) from None
    if asked.allow_unchecked:
        allowed = {"allow_unchecked": True}
        evals = {name: each.model_copy(update=allowed) for name, each in recipe.evals.items()}
        recipe = recipe.model_copy(update={"evals": evals})
    return recipe


def _groups(asked: Asked, sources: dict[str, Any], tables: dict[str, Any]) -> list[dict[str, Any]]:
    if asked.dedup is not None:
        if asked.dedup not in ("exact", "near"):
            raise CleanmixError(f"--dedup is {asked.dedup!r}. Give exact or near.")
        return [{"sources": [*sources], "rule": asked.dedup}]
    if "dedup_key" in asked.source_keys:
        raise CleanmixError("--dedup-key needs --dedup exact or --dedup near.")
    # A named file may have the name of one of the recipe's sources.
    scanned = {name for name, own in tables.get("sources", {}).items() if sources.get(name) is own}
    groups = (
        group | {"sources": [name for name in group["sources"] if name in scanned]}
        for group in tables.get("dedup", ())
    )
    return [group for group in groups if group["sources"]]


def _members(group: dict[str, Any]) -> list[str]:
    return [*group["sources"], *group.get("against", ())]


def _in_flags(message: str, path: Path) -> str:
    """The recipe on disk has passed its checks, so a mistake is in an option."""
    table, key = r"(?:decontam|(sources|evals)\..*?)", r"(?:\.(\w+)(?:\[\d+\])?)?"
    place = re.compile(rf"^{re.escape(str(path))}: {table}{key}: ", re.MULTILINE)
    return place.sub(lambda at: f"{_flag(at[2], at[1] == 'evals')}: " if at[2] else "", message)


def _flag(key: str, of_eval: bool) -> str:
    flag = f"eval-{key}" if of_eval and key in KEYS else _FLAGS.get(key, key)
    return f"--no-{flag}" if key == "quotes" else f"--{flag}"


def _needs_recipe(asked: Asked, path: Path) -> bool:
    if asked.files and not asked.evals and not path.exists():
        if asked.dedup and not asked.sources:
            return False
        raise CleanmixError(
            "Name what to look for, with --eval and a file or a preset. "
            f"Presets: {', '.join(PRESETS)}."
        )
    if not asked.files or not asked.evals or asked.sources:
        return True
    named = [name for name in asked.evals if not Path(name).is_file()]
    return path.exists() and any(name in read_toml(path).get("evals", ()) for name in named)


def _sources(
    asked: Asked, base: Recipe | None, declared: dict[str, Any], folder: Path
) -> dict[str, Any]:
    if asked.source_keys and not asked.files:
        flag = _flag(next(iter(asked.source_keys)), of_eval=False)
        raise CleanmixError(f"{flag} applies to named files. A recipe has its own keys.")
    if not asked.files and not asked.sources:
        return declared
    for name in asked.sources:
        if name not in declared:
            raise CleanmixError(
                f"The recipe has no source {name!r}. {did_you_mean(name, declared)}"
            )
    chosen = [*asked.sources, asked.decontam_keys.get("control", "")]
    while base and (more := [name for name in base.against(chosen) if name not in chosen]):
        chosen += more
    sources = {name: declared[name] for name in chosen if name in declared}
    for name, file in zip(short_names(asked.files), asked.files, strict=True):
        table = {"files": _from(folder, file), **asked.source_keys}
        sources[file if name in sources else name] = table
    return sources


def _evals(asked: Asked, declared: dict[str, Any], folder: Path) -> dict[str, Any]:
    known = [*declared, *(name for name in PRESETS if name not in declared)]
    files = [each for each in asked.evals if each not in known]
    for file in files:
        if not Path(file).exists() and not Path(file).suffix and "*" not in file:
            raise CleanmixError(
                f"--eval {file} is no file and no known name. {did_you_mean(file, known)}"
            )
    if asked.eval_keys and not files:
        flag = _flag(next(iter(asked.eval_keys)), of_eval=True)
        raise CleanmixError(f"{flag} applies to an eval file, and none is named.")
    evals = {name: declared.get(name, {}) for name in asked.evals if name in known}
    options = ReadOptions(**{key: asked.eval_keys[key] for key in KEYS if key in asked.eval_keys})
    for name, file in zip(short_names(files), files, strict=True):
        table = {"files": _from(folder, file), "question": default_question(file, options)}
        evals[file if name in evals else name] = table | asked.eval_keys
    return evals or declared


def default_question(file: str, options: ReadOptions | None = None) -> str:
    options = options or ReadOptions()
    if options.separator:
        return "{text}"
    found = options.find_format(file)
    return "{line}" if found and found.layout == "text" else "{question}"


def short_names(files: Sequence[str]) -> list[str]:
    """Each file's stem, or its whole path if the stem is shared or holds a wildcard."""
    stems = [Path(file).name.partition(".")[0] for file in files]
    uses = Counter(stems)
    return [
        stem if stem and "*" not in stem and uses[stem] == 1 else file
        for stem, file in zip(stems, files, strict=True)
    ]


def _from(folder: Path, file: str) -> str:
    if folder == Path() or Path(file).is_absolute():
        return file
    return os.path.relpath(file, folder.resolve())
