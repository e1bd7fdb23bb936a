"""Whether a built mix is what the recipe would build now, and if not, why. Reads no source.

A manifest lists its inputs by name, so the answer to "why" is the names whose values differ.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipelines._findings.code_reads import changed_read, reads_file
from pipelines._mix.details import HISTORY, details_of
from pipelines._mix.folder import built_in, holds_intact
from pipelines._recipe.chain import SizedMix, sources_read
from pipelines._recipe.model import ALGORITHM
from pipelines._runtime.keys import as_json, key_of
from pipelines._stages.similar import SIMILAR_VERSION
from pipelines._workspace import Workspace
from shards._manifest import MANIFEST_FILE, Manifest

# Raise it when a release corrects what a mix folder holds, so that old folders are built again.
_VERSION = 1


@dataclass(frozen=True)
class MixState:
    folder: Path
    inputs: dict[str, Any]
    manifest: Manifest | None  # what is there now
    reasons: tuple[str, ...]  # none if it is up to date


def check_mixes(
    workspace: Workspace,
    chain: Sequence[SizedMix],
    out: Path,
    pilot: bool,
    up_to_date: dict[str, MixState] | None = None,
) -> list[MixState]:
    """`up_to_date` is filled in and reused, so that chains check a mix that they share once."""
    states: list[MixState] = []
    known = {} if up_to_date is None else up_to_date
    shared = _shared_inputs(workspace)
    if pilot:
        shared["--scale"] = True  # a pilot draws on fewer files
    if branch := chain[0].branch:
        shared[HISTORY] = as_json(branch)
    for mix in chain:
        read = sources_read(workspace.recipe, [mix])
        unseen = (name for name in read if f"sources.{name}" not in shared)
        shared |= {f"sources.{name}": _source_inputs(workspace, name) for name in unseen}
        if not (state := known.get(mix.name)) or state.inputs.get(HISTORY) != shared.get(HISTORY):
            own: dict[str, Any] = {f"mixes.{mix.name}": mix}
            if (spec := workspace.recipe.mixes.get(mix.name)) and spec.tokens == "max":
                own[f"mixes.{mix.name}.tokens"] = spec.tokens
            inputs = as_json(shared | own)
            state = _state(workspace, out / mix.name, inputs, states[-1] if states else None)
        if not state.reasons:
            known[mix.name] = state
        states.append(state)
    return states


def _state(
    workspace: Workspace, folder: Path, inputs: dict[str, Any], parent: MixState | None
) -> MixState:
    if not (manifest := built_in(folder)):
        is_there = (folder / MANIFEST_FILE).exists()
        reason = "its manifest cannot be read" if is_there else "not built yet"
        return MixState(folder, inputs, None, (reason,))
    then = details_of(manifest).inputs
    changed = sorted(name for name in inputs | then if inputs.get(name) != then.get(name))
    # The index is made of the eval sets and the rules, so it is named only for lack of those.
    edits = [
        f"{name} {'is new' if name not in then else 'changed' if name in inputs else 'is gone'}"
        for name in [name for name in changed if name != "index"] or changed
    ]
    if manifest.parent and not parent and HISTORY not in inputs:
        edits.append(f"it no longer comes after {manifest.parent.name}")
    others = _other_reasons(workspace, folder, manifest, changed, parent)
    return MixState(folder, inputs, manifest, (*edits, *others))


def _shared_inputs(workspace: Workspace) -> dict[str, Any]:
    recipe, decontam, evals = workspace.recipe, workspace.recipe.decontam, workspace.evals
    return {
        "algorithm": [ALGORITHM, _VERSION],
        "seed": recipe.seed,
        "unicode": unicodedata.unidata_version,
        "tokenizer": workspace.tokenizer_identity,
        "tokenizer.path": workspace.tokenizer.path,  # the report names it
        "tokenizer.lossy": workspace.tokenizer.lossy or None,  # without it, the text is judged
        # Without these, an eval set may be refused for its unchecked items.
        "decontam.drop": None if evals.has_default_drop else "stated",
        "allow_unchecked": [name for name in evals.specs if evals.specs[name].allow_unchecked]
        or None,
        "decontam": {
            "rules": decontam.rules,
            "control": decontam.control,
            "similar": [decontam.similar, SIMILAR_VERSION] if "similar" in decontam.audit else None,
        },
        "index": evals.stage.key,
        **{f"evals.{name}": [evals.key(name), evals.pins(name)] for name in evals.specs},
    }


def _source_inputs(workspace: Workspace, name: str) -> dict[str, Any]:
    catalog = workspace.catalog(name)
    inputs: dict[str, Any] = {"settings": key_of(catalog.spec)}
    if catalog.generated:
        inputs["code"] = catalog.generated.digest
    else:
        files = [[(f.name, f.size, f.checksum) for f in listing] for listing in catalog.listings()]
        inputs["listing"] = key_of(files)
    if catalog.spec.has_conversations:
        inputs["chat_template"] = key_of(workspace.tokens.template)
    if group := workspace.recipe.group_of(name):
        inputs["dedup"] = group
    keys = [key for own in workspace.steps(name) for key in own.keys]
    return inputs | ({"steps": keys} if keys else {})


def _other_reasons(
    workspace: Workspace,
    folder: Path,
    manifest: Manifest,
    changed: Sequence[str],
    parent: MixState | None,
) -> Iterator[str]:
    files = workspace.files
    for source, versions in details_of(manifest).local_files.items():
        if f"sources.{source}" not in changed:
            listed = (file for own in workspace.catalog(source).listings() for file in own)
            local = {file.name: file for file in listed if file.name in versions and not file.repo}
            edited = (n for n in sorted(local) if files.version(local[n]) != versions[n])
            yield from (f"{name} changed" for name in edited)
    sources = (name for name in details_of(manifest).inputs if name.startswith("sources."))
    if not changed and workspace.code(name.partition(".")[2] for name in sources):
        if not reads_file(folder, manifest.build_id).exists():
            yield "the list of the files that its code reads is missing"
        elif change := changed_read(folder, manifest.build_id, workspace.recipe.folder):
            yield change
    follows = manifest.parent and manifest.parent.build_id
    parent_id = parent and parent.manifest and parent.manifest.build_id
    if parent and (parent.reasons or follows != parent_id):
        yield f"{parent.folder.name} comes before it and has changed"
    if not changed and not holds_intact(folder, manifest.stored, files.digests):
        yield "some of its files are missing or damaged"
