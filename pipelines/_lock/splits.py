"""From `config` and `split` to globs, by the rules of `load_dataset`.

`datasets` is shown a skeleton of the repository, made of empty files, and so makes no request.
That costs a listing of the whole repository and an import of about a second, once for each
commit: the lock keeps the globs, so a later version of `datasets` cannot change a build.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import yaml

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._lock.card import reader_settings
from pipelines._storage import held_out
from pipelines._storage.conversion import converted_splits, refuse_partial
from pipelines._storage.files import Repo
from pipelines._storage.globs import match, shorten
from pipelines._storage.hub import Hub
from pipelines._storage.listing import refuse_script
from pipelines._storage.trees import HubTree

_VERSION = 4  # of the answers kept in the cache
_FINDING = ("config_name", "data_files", "data_dir", "default")
_CARD_HEADER = re.compile(r"\s*---\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)
_USE_FILES = "Name its data with `files`."


def resolve_split(
    repo: Repo, config: str | None, split: str, hub: Hub, *, is_source: bool
) -> tuple[tuple[str, ...], str]:
    """The split's globs, and the card's settings for reading them."""

    def ask() -> tuple[list[str], str]:
        tree = HubTree(repo, hub)
        skipped: list[str] = []
        names = match(tree, "**", skipped)
        names += [name for name in skipped if "/." not in f"/{name}"]  # `datasets` may take "_a"
        refuse_script(tree)
        if (script := f"{repo.name.rpartition('/')[2]}.py") in names:
            raise CleanmixError(
                f"the splits of {repo} are defined by {script}, and scripts are never run. "
                f"{_USE_FILES}"
            )
        # With no card to go by, `datasets` would merge the configs of the Hub's own conversion.
        if converted := converted_splits(names):
            chosen = _choose([{"config_name": name} for name in converted], config, repo)
            splits, settings = converted[chosen["config_name"]], ""
        else:
            chosen = _choose(_configs(tree, repo, hub), config, repo)
            splits, settings = _ask_datasets(names, chosen, repo)
        if split not in splits:
            raise CleanmixError(f"{repo} has no split {split!r}. {did_you_mean(split, splits)}")
        files = list(dict.fromkeys(splits[split]))
        refuse_partial(tree, files)
        if is_source:
            held_out.refuse_in_split(tree, files, split)
        return shorten(tree, files), settings

    patterns, settings = hub.remember(repo, ["split", _VERSION, config, split, is_source], ask)
    return tuple(patterns), settings


def _configs(tree: HubTree, repo: Repo, hub: Hub) -> list[dict[str, Any]]:
    """The `configs` of the card, or of the file that overrides the card."""
    names = [name for name in ("README.md", ".huggingface.yaml") if name in tree.children("")]
    paths = [hub.fetch(tree.file(name)) for name in names]
    header: dict[str, Any] = {}
    try:
        for path in paths:
            text = path.read_text(encoding="utf-8-sig")
            if path.name == "README.md":
                text = found[1] if (found := _CARD_HEADER.match(text)) else ""
            header |= yaml.safe_load(text) or {}
        configs = header.get("configs") or []
        return [each | {"config_name": str(each["config_name"])} for each in configs]
    except (yaml.YAMLError, ValueError, TypeError, KeyError):
        raise CleanmixError(f"the card of {repo} has no readable `configs`. {_USE_FILES}") from None


def _choose(configs: list[dict[str, Any]], config: str | None, repo: Repo) -> dict[str, Any]:
    known = {each["config_name"]: each for each in configs} or {"default": {}}
    defaults = [n for n in known if len(known) == 1 or n == "default" or known[n].get("default")]
    if config is None and len(defaults) != 1:
        raise CleanmixError(
            f"{repo} has several configs, so give `config`. {did_you_mean('', known)}"
        )
    if config is not None and config not in known:
        raise CleanmixError(f"{repo} has no config {config!r}. {did_you_mean(config, known)}")
    return known[config or defaults[0]]


def _ask_datasets(
    names: list[str], config: dict[str, Any], repo: Repo
) -> tuple[dict[str, list[str]], str]:
    """The files of each split, and the settings for reading them."""
    import datasets

    finding = {key: config[key] for key in _FINDING if key in config}
    # A stranger wrote the card, and `datasets` would follow any address or path in it.
    if re.search(r"""://|::|["'](/|~|data:)|["'/]\.\.["'/]""", repr(finding)):
        raise CleanmixError(f"the card of {repo} names files outside the repository. {_USE_FILES}")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve() / "skeleton"
        for folder in {"", *(name.rpartition("/")[0] for name in names)}:
            (root / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            # `datasets` opens these whatever the card says, and would refuse an empty one.
            if not name.endswith((".py", "dataset_infos.json")):
                (root / name).touch()
        header = yaml.safe_dump({"configs": [finding]} if finding else {})
        (root / "README.md").write_text(f"---\n{header}---\n", encoding="utf-8")
        try:
            builder = datasets.load_dataset_builder(str(root), cache_dir=f"{scratch}/cache")
        except Exception as error:  # it has no common base for its errors
            said = " ".join(str(error).replace(str(root), repo.name).split())[:200]
            raise CleanmixError(f"no splits found in {repo}: {said} {_USE_FILES}") from None
        splits = {
            str(split): [Path(file).relative_to(root).as_posix() for file in files]
            for split, files in builder.config.data_files.items()
        }
    # `load_dataset` too ignores a key that the format's reader does not have.
    used = (key for key in config if key not in _FINDING and hasattr(builder.config, str(key)))
    return splits, reader_settings({key: config[key] for key in used})
