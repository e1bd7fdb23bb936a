"""Refuse an eval set whose items are mostly too short for any drop rule, and count such items."""

from collections.abc import Mapping

from decontam._report.findings import EvalFindings
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.model import EvalSet


def check_unchecked(name: str, spec: EvalSet | None, items: int, unchecked: int, flag: str) -> None:
    """For a set under the default rules. Items that were given in Python have no `spec`."""
    if spec and (spec.audit_only or spec.allow_unchecked):
        return
    lacks_answers = spec is not None and not (spec.answer or spec.choices)
    said = (
        f"evals.{name}: {unchecked:,} of {items:,} items are too short for any drop rule, so "
        "copies of them would stay in the data."
    )
    if lacks_answers:
        said += (
            " A short question is found together with its answer, so name the column that holds "
            "it, as in answer = \"{answer}\" or --answer '{answer}', and any choices too."
        )
    if 2 * unchecked > items:
        raise CleanmixError(
            f"{said} To go on without them, put allow_unchecked = true in the set's table, "
            f"or pass {flag}."
        )
    if unchecked and lacks_answers:
        warn(said)


def item_counts(evals: Mapping[str, EvalFindings]) -> str:
    """The line with which `plan` and `run` say how many items are looked for."""
    counts = (
        f"{name} ({each.items:,}, {len(each.unchecked):,} unchecked)"
        if each.unchecked
        else f"{name} ({each.items:,})"
        for name, each in evals.items()
    )
    return f"Eval items: {', '.join(counts) or 'none'}"
