"""Where a recipe's tokenizer lies, and what identifies it. Costs a hash of its local files."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pipelines._errors import CleanmixError, did_you_mean
from pipelines._recipe.model import TokenizerSpec
from pipelines._runtime.keys import hash_file
from pipelines._runtime.user_code import Code, find_code, has_code
from pipelines._storage.hub import Hub
from pipelines._storage.listing import model_files

# Raise it when the same tokenizer would give a document other ids.
_VERSION = 1
_JSON = "tokenizer.json"
_WEIGHTS = re.compile(r"\.(bin|ckpt|gguf|h5|msgpack|onnx(_data)?|ot|pth?|safetensors|tflite)$")


@dataclass(frozen=True)
class TokenizerFiles:
    """Either `json` or `code`. A Python tokenizer has no JSON that could decode its ids."""

    json: Path | None
    code: Code | None
    folder: Path
    eos: str
    bos: str | None
    hashes: tuple[tuple[Path, str], ...]  # of the local files, to notice an edit


def tokenizer_identity(spec: TokenizerSpec, folder: Path) -> dict[str, Any]:
    """JSON for cache keys, which changes when the ids could."""
    identity: dict[str, Any] = {"version": _VERSION, "eos": spec.eos, "bos": spec.bos}
    # Versions 0.x and 1.x give other ids for a few rare characters.
    identity["tokenizers"] = version("tokenizers").partition(".")[0]
    home = folder
    if spec.repo:
        identity |= {"repo": spec.repo, "revision": spec.revision}
    else:
        home, files = _local(spec, folder)
        names = [path.relative_to(home).as_posix() if spec.python else _JSON for path in files]
        identity["files"] = dict(zip(names, map(hash_file, files), strict=True))
    if spec.python:
        identity["python"] = spec.python
        if not spec.repo or has_code(spec.python, [folder]):  # else the commit stands for the code
            identity["code"] = find_code(spec.python, [folder, home]).digest
    return identity


def locate_tokenizer(spec: TokenizerSpec, folder: Path, hub: Hub) -> TokenizerFiles:
    """Find the files, and download those of a pinned `repo`."""
    home, files = _download(spec, hub) if spec.repo else _local(spec, folder)
    hashes = tuple((path, hash_file(path)) for path in files)
    if not spec.python:
        return TokenizerFiles(files[0], None, home, spec.eos, spec.bos, hashes)
    in_repo = spec.repo and not has_code(spec.python, [folder])
    code = find_code(spec.python, [home] if in_repo else [folder, home])
    return TokenizerFiles(None, code, home, spec.eos, spec.bos, hashes)


def _local(spec: TokenizerSpec, folder: Path) -> tuple[Path, list[Path]]:
    """The tokenizer's folder, and the files in it that the ids depend on."""
    path = (folder / os.path.expanduser(spec.path or ".")).absolute()  # noqa: PTH111
    if path.is_dir() and spec.python:
        if folder.resolve().is_relative_to(path.resolve()):
            # The recipe's folder also holds the corpus and the output, which must not count.
            return path, []
        files = (each for each in sorted(path.rglob("*")) if each.is_file())
        return path, [each for each in files if _is_needed(each.relative_to(path).as_posix())]
    if path.is_dir():
        path /= _JSON
    if not path.is_file():
        beside = sorted(each.name for each in path.parent.glob("*.json"))
        raise CleanmixError(
            f"tokenizer.path: there is no {path}. {did_you_mean(path.name, beside)}"
        )
    return path.parent, [path]


def _download(spec: TokenizerSpec, hub: Hub) -> tuple[Path, list[Path]]:
    assert spec.repo and spec.revision
    listed = model_files(spec.repo, spec.revision, hub)
    wanted = [each for each in listed if (_is_needed if spec.python else _JSON.__eq__)(each.name)]
    if not wanted:
        raise CleanmixError(
            f"tokenizer.repo: {spec.repo} has no {_JSON}. Save one with transformers' "
            '`save_pretrained` and name it with `path`, or load it with python = "module:name".'
        )
    paths = [hub.fetch(each) for each in wanted]
    return paths[0].parents[wanted[0].name.count("/")], paths


def _is_needed(name: str) -> bool:
    hidden = any(part.startswith((".", "__pycache__")) for part in name.split("/"))
    return not hidden and not _WEIGHTS.search(name)
