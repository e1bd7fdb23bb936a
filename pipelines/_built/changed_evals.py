"""The eval sets that a build or a scan was not checked against as they are now.

Hashes their local files and reads the lock. Asks the Hub nothing.
"""

from pathlib import Path
from shlex import quote

from decontam._report.findings import EvalFindings, Findings
from decontam._report.text import one_line
from pipelines._errors import CleanmixError, warn
from pipelines._findings.origin import comparable, stored_recipe
from pipelines._lock.lock import locked_evals
from pipelines._recipe.model import EvalSet
from pipelines._storage.files import is_commit
from pipelines._workspace import Workspace

_NO_BEARING_ON_ITEMS = {"license", "allow_unchecked"}


def changed_evals(
    folder: Path, findings: Findings, moved_to: str | Path | None = None
) -> tuple[str, ...]:
    """`findings` are those in `folder`. With no recipe at hand, there is nothing to compare."""
    try:
        built = comparable(stored_recipe(folder, moved_to))
        path, then = built.path, built.evals
    except CleanmixError:  # the folder was moved away from the output that notes its recipe
        built, path, then = None, Path(moved_to or ""), {}
    try:
        now = comparable(locked_evals(path)) if path.is_file() else None
    except CleanmixError as error:
        warn(f"The recipe's eval sets cannot be read, so all count as changed. {error}")
        return tuple(findings.evals)
    if built and findings.scope == "scan":
        # Its options chose its eval sets, so of the recipe only a moved pin counts.
        on_hub = now.evals.items() if now else ()
        pinned = {n: each for n, each in on_hub if n in then and each.repo and then[n].repo}
        now = built.model_copy(update={"evals": then | pinned})
    if now is None:
        return ()
    workspace = Workspace(now, folder / "cache")  # nothing is cached, so this is never made
    return tuple(
        name
        for name, spec in sorted(now.evals.items())
        if name not in findings.evals
        or _keys_differ(spec, then.get(name), findings.evals[name])
        or _files_differ(workspace, name, findings)
    )


def refuse_changed_evals(
    folder: Path, findings: Findings, moved_to: str | Path | None = None
) -> None:
    if changed := changed_evals(folder, findings, moved_to):
        again = (
            f"`datatrove run {quote(findings.mix)}`" if findings.mix else "`decontam scan` again"
        )
        raise CleanmixError(
            f"evals.{one_line(changed[0])} is new or has changed since {folder} was checked, so "
            f"what it says of overlap may be false. Put the set back, or run {again}."
        )


def _keys_differ(now: EvalSet, then: EvalSet | None, found: EvalFindings) -> bool:
    if then is None:  # then only the keys that the findings record can be compared
        return found.audit_only != now.audit_only or found.fields not in ({}, now.item_fields)
    keys = EvalSet.model_fields.keys() - _NO_BEARING_ON_ITEMS
    return any(getattr(now, key) != getattr(then, key) for key in keys)


def _files_differ(workspace: Workspace, name: str, findings: Findings) -> bool:
    if (spec := workspace.recipe.evals[name]).repo and not is_commit(spec.revision):
        return True  # the lock no longer pins it
    try:
        return workspace.evals.pins(name) != findings.evals[name].pins
    except CleanmixError:
        # A recipe that is here should have its files. A scan may have named files that are gone.
        return findings.scope == "run"
