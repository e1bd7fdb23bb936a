"""The files that a recipe's globs name, here or at a commit on the Hub.

A Hub folder costs one request for each 1,000 entries the first time, and none after that.
"""

import re
from pathlib import Path

from pipelines._errors import CleanmixError, about, require_utf8, warn
from pipelines._recipe.file_types import find_format
from pipelines._recipe.model import Location, Part
from pipelines._recipe.read_options import ReadOptions
from pipelines._storage import held_out
from pipelines._storage.conversion import refuse_partial
from pipelines._storage.files import File, Repo
from pipelines._storage.globs import has_wildcard, match, some
from pipelines._storage.hub import Hub
from pipelines._storage.saved import is_bookkeeping, saved_files
from pipelines._storage.trees import HubTree, LocalTree, Tree

# Files that lie among data and describe it, and the "._" copies that macOS leaves beside it.
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e)(\.(?!jsonl?|parquet|arrow|[ct]sv)\w+)?|dataset_(infos?|dict)\.json"
    r"|_success|_(common_)?metadata|thumbs\.db|desktop\.ini|.*_\$folder\$|\._.*",
    re.IGNORECASE,
)


def list_files(
    location: Location,
    folder: Path,
    hub: Hub,
    label: str,
    local: LocalTree | None = None,
    options: ReadOptions | None = None,
) -> list[File]:
    """Each file once: globs in their order, and sorted by name within a glob.

    `label` starts each message. `local` is a tree of `folder` that earlier calls have listed.
    """
    repo = Repo("dataset", location.repo, location.revision or "main") if location.repo else None
    tree = HubTree(repo, hub) if repo else local or LocalTree(folder, hub.folder)
    options = options or ReadOptions.of(location)
    assert location.files, "pinning turns `config` and `split` into globs"
    matched: dict[str, list[str]] = {}
    skipped: list[str] = []
    with about(label):
        for pattern in location.files:
            found = matched[pattern] = _expand(tree, pattern, location.split, hub, skipped)
            if isinstance(tree, HubTree) and not any(map(options.find_format, found)):
                refuse_script(tree)
            if not found:
                hint = _skipped_data(tree, skipped, options)
                raise CleanmixError(f"no data file of {tree} matches {pattern!r}. {hint}".strip())
        unique: dict[str, str] = {}
        for name in (name for found in matched.values() for name in found):
            require_utf8(name)
            options.format_of(name)
            unique.setdefault(tree.identity(name), name)
        names = list(unique.values())
        if isinstance(location, Part):
            held_out.refuse_unnamed(tree, matched, location.split, label)
        if repo and not any("partial" in pattern for pattern in matched):
            refuse_partial(tree, names)
        options.check_use(names)
        if hint := _skipped_data(tree, list(set(skipped).difference(names)), options):
            warn(f"{label}: {hint}")
        return [tree.file(name) for name in names]


def model_files(repo: str, revision: str, hub: Hub) -> list[File]:
    model = Repo("model", repo, revision)
    listing = sorted(hub.entries(model, "", deep=True))
    return [hub.file(model, listed) for listed in listing if listed.checksum]


def refuse_script(tree: HubTree) -> None:
    """Raise if the repository is a loading script with no data beside it."""
    scripts = sorted(name for name in tree.children("") if name.endswith(".py"))
    if scripts and not any(map(find_format, _data(tree, match(tree, "**")))):
        raise CleanmixError(
            f"{tree} has a loading script ({scripts[0]}) and no data files, and scripts are never "
            "run. Name a copy that has data files. If the Hub converted this one while it still "
            'ran scripts, revision = "refs/convert/parquet" is such a copy.'
        )


def _expand(tree: Tree, pattern: str, split: str | None, hub: Hub, skipped: list[str]) -> list[str]:
    """The data files that a glob matches, and those in the folders that it matches."""
    is_outside = pattern.startswith("/") or ".." in pattern.split("/")
    if "://" in pattern or (is_outside and isinstance(tree, HubTree)):
        raise CleanmixError(
            f"{pattern!r} is not a path in a repository or on this machine. For the Hub, write "
            'repo = "owner/name", and in `files` the path from its root, such as "data/*.parquet".'
        )
    names, is_spelled = [], not has_wildcard(Path(pattern).name)
    for name in match(tree, pattern, skipped):
        is_folder = name.endswith("/")
        saved = saved_files(tree, name.removeprefix("./"), split, hub) if is_folder else None
        if saved is not None:
            names += saved
        elif split:
            raise CleanmixError(
                f"{name} is not a DatasetDict written by save_to_disk, so it has no splits. "
                "Remove `split`, and name the split's files."
            )
        elif is_folder:
            names += _data(tree, match(tree, f"{name}**", skipped))
        else:
            names += [name] if is_spelled else _data(tree, [name])
    return names


def _data(tree: Tree, names: list[str]) -> list[str]:
    names = [name for name in names if not _NOT_DATA.fullmatch(name.rpartition("/")[2])]
    return [name for name in names if not is_bookkeeping(tree, name)]


def _skipped_data(tree: Tree, skipped: list[str], options: ReadOptions) -> str:
    """What to say of the skipped names that look like data, if there are any."""
    data = sorted(name for name in _data(tree, skipped) if _looks_like_data(name, options))
    if not data:
        return ""
    return (
        f"Wildcards pass over names that start with _ or a dot, and so over {some(data)}. "
        "If that is data, spell out the start of its name in `files`."
    )


def _looks_like_data(name: str, options: ReadOptions) -> bool:
    """With a stated `format` any name could be data, but a hidden one seldom is."""
    is_hidden = name.rpartition("/")[2].startswith(".")
    return name.endswith("/") or bool(find_format(name) if is_hidden else options.find_format(name))
