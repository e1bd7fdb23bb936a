"""The eval sets as items, and as an index that is built once, cached, and mapped by each worker."""

from __future__ import annotations

import unicodedata
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from decontam import Item, Rules
from decontam._for_pipelines import SCAN_VERSION, EvalFindings, PinnedInput
from pipelines._recipe.file_types import format_of
from pipelines._recipe.model import Location
from pipelines._runtime.cache import Cache
from pipelines._runtime.keys import key_of
from pipelines._runtime.progress import progress
from pipelines._units.formats.reader import READ_VERSION
from pipelines._units.prefetch import unchanged
from pipelines._workspace import Workspace

if TYPE_CHECKING:
    from decontam import Index

INDEX = "index"


def eval_key(workspace: Workspace, name: str) -> str:
    """Stands for the set's items. Needs no download."""
    spec = dict(workspace.recipe.evals[name])
    templates = {key: value for key, value in spec.items() if key not in Location.model_fields}
    files = [(workspace.files.version(f), format_of(f.name)) for f in workspace.eval_files(name)]
    return key_of(READ_VERSION, templates, files)


def exact_rules(workspace: Workspace) -> Rules:
    rules = workspace.recipe.decontam.rules
    return replace(rules, audit=tuple(rule for rule in rules.audit if rule != "similar"))


def index_key(workspace: Workspace) -> str | None:
    """None when there is nothing to look for."""
    evals = {name: eval_key(workspace, name) for name in workspace.recipe.evals}
    versions = SCAN_VERSION, unicodedata.unidata_version
    return key_of(versions, exact_rules(workspace), evals) if evals else None


def read_evals(workspace: Workspace) -> dict[str, list[Item]]:
    from pipelines._units.items import read_items

    evals = {}
    for name, spec in sorted(workspace.recipe.evals.items()):
        files = workspace.eval_files(name)
        with ExitStack() as watched:
            for file in files:
                watched.enter_context(unchanged(file.path, workspace.files.stamp(file)))
            paths = [(workspace.files.fetch(file), file.name) for file in files]
            evals[name] = read_items(name, paths, spec)
    return evals


def build_index(workspace: Workspace) -> str | None:
    """See that the index is in the cache, and give its key."""
    key = index_key(workspace)
    if key and not workspace.cache.has(INDEX, key):
        from decontam import Index
        from decontam._for_pipelines import compile_kernels, index_arrays

        with progress("Indexing eval sets", len(workspace.recipe.evals)) as bar:
            evals, rules = read_evals(workspace), exact_rules(workspace)
            compile_kernels(rules.words)
            index = Index(evals, rules)
            header = {name: (len(items), index.unchecked[name]) for name, items in evals.items()}
            workspace.cache.save(INDEX, key, index_arrays(index), header)
            bar.advance(len(evals))
    return key


def open_index(cache: Cache, key: str) -> Index:
    from decontam._for_pipelines import index_from_arrays

    return index_from_arrays(cache.load(INDEX, key).arrays)


def eval_findings(workspace: Workspace) -> dict[str, EvalFindings]:
    key = build_index(workspace)
    header = workspace.cache.load(INDEX, key).header if key else {}
    return {
        name: EvalFindings(items, tuple(unchecked), eval_pins(workspace, name))
        for name, (items, unchecked) in header.items()
    }


def eval_pins(workspace: Workspace, name: str) -> tuple[PinnedInput, ...]:
    spec = workspace.recipe.evals[name]
    if spec.repo and spec.revision:
        return (PinnedInput(spec.repo, spec.revision),)
    return tuple(
        PinnedInput(f.name, workspace.files.version(f)) for f in workspace.eval_files(name)
    )
