"""Whether a built mix is what the recipe would build now, and if not, why. Reads no source.

A manifest lists its inputs by name, so the answer to "why" is the names whose values differ.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines._mix.folder import is_intact
from pipelines._recipe.chain import SizedMix
from pipelines._runtime.keys import as_json, key_of
from pipelines._select.similar import SIMILAR_VERSION
from pipelines._stages.scan import eval_key, eval_pins, index_key
from pipelines._stages.tokens.locate import tokenizer_identity
from pipelines._workspace import Workspace
from shards import ShardError
from shards._for_pipelines import MANIFEST_FILE, Manifest, read_manifest

# Raise it when a release corrects what a mix folder holds, so that old folders are built again.
_VERSION = 1


@dataclass(frozen=True)
class Status:
    folder: Path
    inputs: dict[str, Any]
    manifest: Manifest | None  # what is there now
    reasons: tuple[str, ...]  # none if it is up to date


def statuses(workspace: Workspace, chain: Sequence[SizedMix], out: Path) -> list[Status]:
    found: list[Status] = []
    shared = _shared_inputs(workspace)
    for mix in chain:
        shared |= {f"sources.{name}": _source_inputs(workspace, name) for name in mix.shares}
        inputs, folder = as_json(shared | {f"mixes.{mix.name}": mix}), out / mix.name
        try:
            manifest = read_manifest(folder)
        except ShardError:
            damaged = (folder / MANIFEST_FILE).exists()
            found.append(
                Status(
                    folder,
                    inputs,
                    None,
                    ("its manifest cannot be read" if damaged else "not built yet",),
                )
            )
            continue
        reasons = _reasons(workspace, folder, manifest, inputs, found[-1] if found else None)
        found.append(Status(folder, inputs, manifest, tuple(reasons)))
    return found


def _shared_inputs(workspace: Workspace) -> dict[str, Any]:
    recipe, decontam = workspace.recipe, workspace.recipe.decontam
    always = [name for name, source in recipe.sources.items() if source.validation_documents]
    return {
        "algorithm": [recipe.algorithm, _VERSION],
        "seed": recipe.seed,
        "unicode": unicodedata.unidata_version,
        "tokenizer": tokenizer_identity(workspace.tokenizer(), recipe.folder),
        "tokenizer.path": workspace.tokenizer().path,  # the report names it
        "decontam": {
            "rules": decontam.rules,
            "control": decontam.control,
            "similar": [decontam.similar, SIMILAR_VERSION] if "similar" in decontam.audit else None,
        },
        "index": index_key(workspace),
        **{
            f"evals.{name}": [eval_key(workspace, name), eval_pins(workspace, name)]
            for name in recipe.evals
        },
        **{
            f"sources.{name}": _source_inputs(workspace, name)
            for name in (*always, decontam.control)
            if name
        },
    }


def _source_inputs(workspace: Workspace, name: str) -> dict[str, Any]:
    spec = workspace.source(name)
    if generated := workspace.generator(name):
        return {"settings": key_of(spec), "code": generated.digest}
    listings = [workspace.part_files(name, part) for part in range(len(spec.parts))]
    files = [[(file.name, file.size, file.checksum) for file in listing] for listing in listings]
    return {"settings": key_of(spec), "listing": key_of(files)}


def _reasons(
    workspace: Workspace,
    folder: Path,
    manifest: Manifest,
    inputs: dict[str, Any],
    parent: Status | None,
) -> Iterator[str]:
    then = manifest.details.get("inputs", {})
    changed = sorted(
        name for name in inputs.keys() | then.keys() if inputs.get(name) != then.get(name)
    )
    # The index stands for the eval sets and rules together, so it is named only for lack of those.
    for name in [name for name in changed if name != "index"] or changed:
        verb = "is new" if name not in then else "changed" if name in inputs else "is gone"
        yield f"{name} {verb}"
    for source, versions in manifest.details.get("local_files", {}).items():
        if f"sources.{source}" not in changed:
            parts = range(len(workspace.source(source).parts))
            files = {file for part in parts for file in workspace.part_files(source, part)}
            local = sorted(
                (f for f in files if f.name in versions and not f.repo), key=lambda f: f.name
            )
            yield from (
                f"{f.name} changed" for f in local if workspace.files.version(f) != versions[f.name]
            )
    if parent and (parent.reasons or manifest.details.get("after") != parent_key(parent.manifest)):
        yield f"{parent.folder.name} comes before it and has changed"
    if not parent and manifest.parent:
        yield f"it no longer comes after {manifest.parent.name}"
    if not changed and not is_intact(folder, manifest.stored, workspace.files.digests):
        yield "some of its files are missing or damaged"


def parent_key(parent: Manifest | None) -> str | None:
    """Stands for all that a mix takes over from the one before it."""
    return key_of(parent.build_id, parent.details) if parent else None
