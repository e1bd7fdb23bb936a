"""What `--fail-on-overlap` takes for an overlap, and the scans that it does not let pass."""

from decontam._report.schema import Report
from decontam._report.text import counted
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.model import Recipe


def require_able_to_fail(recipe: Recipe) -> None:
    rules = recipe.decontam.rules
    if not recipe.evals:
        raise CleanmixError("--fail-on-overlap needs an eval set, or it cannot fail. Add --eval.")
    if set(rules.names) <= {"similar"}:
        raise CleanmixError("--fail-on-overlap needs an N-gram rule or short, or it cannot fail.")
    if rules.drop and all(each.audit_only for each in recipe.evals.values()):
        raise CleanmixError(
            "--fail-on-overlap needs an eval set that is not audit_only, or it cannot fail. "
            "To fail on the audit rules, add --drop none."
        )


def overlap_in(report: Report) -> str | None:
    if flagged := sum(source.flagged for source in report.sources.values()):
        return f"the drop rules find {flagged:,} of the documents"
    # With no drop rule, the audit rules are all that the user can have meant.
    return "audit hits" if report.hits and not report.rules.drop else None


def check_pass(recipe: Recipe, report: Report) -> None:
    """For a scan that found nothing. A generator has no end, so a sample of it must do."""
    for name in (name for name, source in report.sources.items() if not source.complete):
        if not recipe.sources[name].generator:
            raise CleanmixError(
                f"No overlap was found, but only a part of {name} was read, so --fail-on-overlap "
                "cannot pass it. Leave out --words."
            )
        warn(f"No overlap was found in a sample of {name}. A run scans all that it generates.")
    for name, each in report.evals.items():
        if each.unchecked and report.rules.drop and not recipe.evals[name].audit_only:
            warn(f"The drop rules could not look for {counted(each.unchecked, 'item')} of {name}.")
