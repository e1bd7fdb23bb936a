"""What `--fail-on-overlap` takes for an overlap, and the scans that it does not let pass."""

from collections.abc import Mapping

from decontam._report.schema import Report
from decontam._report.text import counted, one_line
from pipelines._errors import CleanmixError, warn
from pipelines._recipe.model import Recipe
from pipelines._streams.stream import Account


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


def check_pass(recipe: Recipe, report: Report, accounts: Mapping[str, Account]) -> None:
    """For a scan that found nothing. A generator has no end, so a sample of it must do.

    Single rows may be skipped on request. Nobody can tell what the lost part of a file held.
    """
    blocks = (each for own in accounts.values() for unit in own.fates for each in unit.blocks)
    if lost := [each.file.name for each in blocks if each.block.is_lost and each.block.rows]:
        raise CleanmixError(
            f"No overlap was found, but some of {one_line(lost[0])} could not be read and was "
            "never scanned, so --fail-on-overlap cannot pass it. Mend that file, or leave it out."
        )
    for name, source in report.sources.items():
        if source.skipped:
            warn(f"The scan did not look at {counted(source.skipped, 'damaged row')} of {name}.")
        if source.complete:
            continue
        if not recipe.sources[name].generator:
            raise CleanmixError(
                f"No overlap was found, but only a part of {name} was read, so --fail-on-overlap "
                "cannot pass it. Leave out --words."
            )
        warn(f"No overlap was found in a sample of {name}. A run scans all that it generates.")
    for name, each in report.evals.items():
        if each.unchecked and report.rules.drop and not recipe.evals[name].audit_only:
            warn(f"The drop rules could not look for {counted(each.unchecked, 'item')} of {name}.")
