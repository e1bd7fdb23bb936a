"""Whether a chain may leave this machine, and with which recipe.

A published eval item is soon in the next crawl, and neither that nor a path can be called back.
"""

import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from decontam._report.figures import flagged
from decontam._report.hits import open_hits
from decontam._report.public_names import is_outside
from decontam._report.schema import exact_rules
from decontam._report.text import counted, one_line
from pipelines._built.changed_evals import refuse_changed_evals
from pipelines._built.contents import Chain, by_recipe
from pipelines._errors import CleanmixError
from pipelines._findings.origin import comparable, stored_recipe
from pipelines._findings.stored import open_findings
from pipelines._lock.lock import pin_recipe
from pipelines._mix.details import details_of
from pipelines._mix.past.history import History
from pipelines._mix.recipe_copy import built_recipe
from pipelines._mix.rescan.judge import VALIDATION_STEP
from pipelines._recipe.chain import chain_of
from pipelines._recipe.model import Recipe
from pipelines._runtime.workers import open_workers
from pipelines._storage.hub import Hub
from pipelines._workspace import Workspace
from shards._manifest import Manifest


def recipe_of(chain: Chain, moved_to: Path | None, hub: Hub) -> Recipe:
    """The recipe as it is on disk, which must still describe the mixes since the last change."""
    chain = by_recipe(chain)[-1]
    built = [stored_recipe(folder) for folder, _ in chain]
    for folder, _ in reversed(chain):
        refuse_changed_evals(folder, open_findings(folder), moved_to)
    recipe, last = pin_recipe(moved_to or built[-1].path, hub, locked=True), chain[-1][1].name
    for (folder, mix), then in zip(chain, built, strict=True):
        if changed := next(_changes(mix, comparable(then), comparable(recipe)), None):
            raise CleanmixError(
                f"{one_line(changed)} in {recipe.path} has changed since {folder} was built, so "
                "the recipe would not describe the shards. "
                f"Put it back, or run `datatrove run` on {last}."
            )
    return recipe


def sources_held(mix: Manifest) -> list[str]:
    """Those whose text is in the mix's folder, but for a frozen mix's validation documents."""
    names, inputs = {each.name for each in mix.sources if each.rows}, details_of(mix).inputs
    return sorted(names | {v.source for v in mix.validation if f"sources.{v.source}" in inputs})


def refuse_paths(recipe: Recipe, chain: Chain) -> None:
    """The recipes are sent as they are, and a mix's files name the sources' files as they do."""
    if path := next(_paths(recipe.given, recipe.folder), None):
        raise CleanmixError(
            f"{recipe.path} names {one_line(path)}, and a push would publish that path of this "
            "machine. Make a link to it beside the recipe, name the link instead, and run again."
        )
    for folder, _ in chain:
        tables = (then := built_recipe(folder)).given or then.model_dump(
            include={"sources", "evals"}
        )
        if path := next(_paths(tables, recipe.folder), None):
            raise CleanmixError(
                f"{folder} was built from {one_line(path)}, and a push would publish that path of "
                "this machine. Copy the chain's folders by hand."
            )


def _paths(table: object, folder: Path, key: str = "") -> Iterator[str]:
    """Any other text, such as a step's argument, is taken for a path if something lies there."""
    if isinstance(table, dict):
        yield from (path for name, value in table.items() for path in _paths(value, folder, name))
    elif isinstance(table, list | tuple):
        yield from (path for value in table for path in _paths(value, folder, key))
    elif isinstance(table, str) and is_outside(table):
        is_there = os.path.exists(folder / os.path.expanduser(table))  # noqa: PTH110, PTH111
        if key in ("files", "path") or (is_there and table.strip("/.~")):
            yield table


def refuse_leaks(chain: Chain) -> None:
    """A source is spared if it is `audit_only`. With no drop rule, any hit is taken as a leak."""
    for folder, mix in chain:
        findings = open_findings(folder)
        drop, held = findings.rules.drop, sources_held(mix)
        spared = (name for name, each in findings.sources.items() if each.audit_only or not drop)
        for source in (name for name in spared if name in held):
            rules = drop or exact_rules(findings.rules)
            if documents := flagged(findings, open_hits(findings), source, rules):
                remedy = "Remove its `audit_only`" if drop else "Give `drop` a rule"
                raise CleanmixError(
                    f"The source {one_line(source)} of {folder} kept "
                    f"{counted(documents, 'document')} with an eval item, which a push would pass "
                    f"on. {remedy}, and run again."
                )


def built_unchecked(chain: Chain) -> Chain:
    """The frozen mixes that were built against other eval sets or rules than the last mix."""
    index = details_of(chain[-1][1]).inputs["index"]
    return [(folder, mix) for folder, mix in chain if details_of(mix).inputs["index"] != index]


def refuse_frozen_leaks(chain: Chain, workspace: Workspace) -> None:
    """All their steps are scanned, and their validation documents, since all of that is sent."""
    for folder, mix in built_unchecked(chain):
        whole = History.of(folder, mix.steps)
        with open_workers(None, workspace.cache.folder / "logs") as pool:
            held = whole.scanned(workspace, pool, sum(each.steps for each in whole.mixes[:-1]))
        if leak := next((each for each in held if each.leak), None):
            is_validation = leak.step == VALIDATION_STEP
            where = "in a validation document" if is_validation else f"at step {leak.step:,}"
            raise CleanmixError(
                f"{folder} holds item {leak.item} of {one_line(leak.eval)} {where}, "
                "which a public repository would pass on. Push without --public."
            )


def _changes(mix: Manifest, then: Recipe, now: Recipe) -> Iterator[str]:
    """The tables that differ, of those that the mix was built from."""
    for key in ("algorithm", "seed", "tokenizer", "evals", "decontam", "always_read"):
        if getattr(then, key) != getattr(now, key):
            yield "validation_documents" if key == "always_read" else key
    read = [*(each.name for each in mix.sources), *then.always_read]
    for source in (*read, *then.against(read)):
        if then.sources[source] != now.sources.get(source):
            yield f"sources.{source}"
        if then.group_of(source) != now.group_of(source):
            yield "dedup"
    if mix.name not in now.mixes or not _has_shape(mix, now):
        yield f"mixes.{mix.name}"


def _has_shape(mix: Manifest, recipe: Recipe) -> bool:
    parent, after_step = (mix.parent.name, mix.parent.steps) if mix.parent else (None, 0)
    if (
        recipe.mixes[mix.name].tokens == "max"
        and f"mixes.{mix.name}.tokens" in details_of(mix).inputs
    ):
        recipe = recipe.with_steps(mix.name, mix.steps)
    if parent and parent in recipe.mixes and recipe.mixes[parent].tokens == "max":
        recipe = recipe.with_steps(parent, after_step)
    sized = chain_of(recipe, mix.name)[-1]
    shares = {each.name: Fraction(each.share) for each in mix.sources}
    asked = sized.shares, sized.rows, sized.seq_len, recipe.mixes[mix.name].after
    steps = sized.steps, sized.ramp_steps, sized.after_step
    # A pilot's steps are scaled, by a factor that is not stored.
    return asked == (shares, mix.rows, mix.seq_len, parent) and (
        details_of(mix).pilot or steps == (mix.steps, mix.ramp_steps, after_step)
    )
