"""The first screen of a report: whether the protected eval sets are in the data, and through what.

An eval set is protected unless it is `audit_only`. Those that are not come after, and are in no
total, because a training split that is kept on purpose would drown the figures of the others.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from decontam._report.schema import Report, exact_rules
from decontam._report.sections import floor_of, not_checked_notice
from decontam._report.similar import largest_find
from decontam._report.text import Line, Name, counted, joined, listed, none_of
from decontam._rules import parse_gram

_MOST_NAMED = 6


@dataclass(frozen=True)
class Point:
    """A paragraph of the first screen. Those with a `tone` are the verdict."""

    label: str
    line: Line
    tone: Literal["good", "bad"] | None = None


def opening(report: Report) -> list[Point]:
    protected = report.protected
    verdict = [Point("Not decontaminated.", line, "bad") for line in _gaps(report, protected)]
    has_figures = protected and exact_rules(report.rules) and not report.not_checked
    lines = {
        "What is left.": _left(report, protected) if has_figures else (),
        "Source of the overlap.": _origin(report, protected) if has_figures else (),
        "Reworded copies.": largest_find(report),
        "Kept on purpose.": joined(_on_purpose(report), " "),
        "Duplicates.": _duplicates(report),
        "Not in the shards.": _unused(report),
        "In all.": _checked(report),
    }
    rest = [Point(label, line) for label, line in lines.items() if line]
    return [*(verdict or [_verdict(report, protected)]), *rest]


def _gaps(report: Report, protected: Sequence[str]) -> Iterator[Line]:
    """Each reason why the data may hold copies of protected items."""
    for name, source in report.used.items():
        if source.audit_only and source.flagged:
            yield (
                Name(name),
                " is audit_only, so nothing was removed from it. The drop rules would have removed "
                f"{source.flagged:,} of its {counted(source.documents, 'document')}.",
            )
    held = [each for each in report.held if each.eval in protected]
    for name in protected:
        if leaks := [each for each in held if each.leak and each.eval == name]:
            items = counted(len({each.item for each in leaks}), "item")
            through = listed(sorted({each.source for each in leaks}))
            steps = {each.step for each in leaks if each.step is not None}
            first = f", {'the first ' * (len(steps) > 1)}at step {min(steps):,}" if steps else ""
            yield f"Earlier steps hold {items} of ", Name(name), ", through ", through, f"{first}."
    # What an audit_only source put there is not marked as a leak, and it may be given up since.
    spared = {name for span in report.earlier for name in span.audit_only}
    for name in sorted(spared - {n for n, each in report.sources.items() if not each.audit_only}):
        if own := {(each.eval, each.item) for each in held if each.source == name}:
            yield (
                Name(name),
                " was audit_only in the earlier steps, so nothing was removed from it there. It "
                f"touches {counted(len(own), 'protected item')}.",
            )
    if report.not_checked:
        yield not_checked_notice(report.not_checked, report.scope)
    if not report.evals:
        yield "No eval set was given, so nothing was checked or removed."
    elif not exact_rules(report.rules):
        yield "No rule looks for shared words, so nothing was matched or removed."
    elif not report.rules.drop:
        yield "No rule drops documents, so nothing was removed."
    elif not protected:
        yield "Every eval set is audit_only, so nothing was removed."


def _verdict(report: Report, protected: Sequence[str]) -> Point:
    rule = f"a drop rule ({', '.join(report.rules.drop)}){floor_of(report.rules)}"
    several = len(protected) > 1
    sets = f"{len(protected):,} protected eval sets" if several else "protected eval set"
    unchecked = sum(report.evals[name].unchecked for name in protected)
    unseen = f" {counted(unchecked, 'item')} had too few words to be checked." if unchecked else ""
    if report.scope == "run":
        are = "are" if several else "is"
        line = f"The {sets} {are} not in the shards: no kept document matches {rule}.{unseen}"
        return Point("Decontaminated.", line, "good")
    if not (found := sum(source.dropped for source in report.sources.values())):
        line = f"No document that was read matches {rule} for the {sets}.{unseen}"
        return Point("No leak found.", line, "good")
    line = (
        f"For the {sets}, {counted(found, 'document')} matched {rule}. A scan changes no file: "
        f"what matched counts as dropped below, and a run or --keep leaves it out.{unseen}"
    )
    return Point("Leaks found.", line, "bad")


def _left(report: Report, protected: Sequence[str]) -> Line:
    evals = [report.evals[name] for name in protected]
    items = sum(each.items for each in evals)
    touched, left = sum(each.touched for each in evals), sum(each.left for each in evals)
    before = f", down from {touched:,} before dropping" if touched > left else ""
    if not left:
        return f"{none_of(items, 'protected item')} is touched by a kept document{before}."
    rules = {
        rule
        for source in report.used.values()
        for name in protected
        for rule, each in source.overlap[name].items()
        if each.items_left
    }
    if report.held:  # which does not say under what rule
        rules = set()
    runs = [gram.n if gram and not gram.masked else 0 for gram in map(parse_gram, rules)]
    how = f"{'are' if left > 1 else 'is'} touched by"
    why = f"The rules that find this ({', '.join(sorted(rules))}) only report it."
    if shortest := min(runs, default=0):
        how = f"share{'' if left > 1 else 's'} a run of {shortest} words with"
        why = "A run this short is reported and not dropped, and is often a common phrase."
    line = f"{left:,} of the {counted(items, 'protected item')} {how} a kept document{before}."
    if rules and rules.isdisjoint(report.rules.drop):
        line += f" {why}"
    return f"{line} By eval set: ", _largest({n: report.evals[n].left for n in protected}), "."


def _origin(report: Report, protected: Sequence[str]) -> Line:
    through = +Counter(
        {
            name: sum(source.any_rule[each].items for each in protected)
            for name, source in report.used.items()
        }
    )
    if not through:
        return ()
    name, items = through.most_common(1)[0]
    source, touched = report.sources[name], sum(report.evals[each].touched for each in protected)
    del through[name]
    part = "nearly all" if items >= 0.9 * touched else "most" if items > touched / 2 else "some"
    return (
        f"Before dropping, {'all' if items == touched else part} of it came through ",
        Name(name),
        f", which touched {counted(items, 'protected item')}. Of its "
        f"{counted(source.documents, 'document')}, {source.dropped:,} "
        f"{'was' if source.dropped == 1 else 'were'} dropped.",
        (" Items touched by other sources: ", _largest(through), ".") if through else (),
    )


def _on_purpose(report: Report) -> Iterator[Line]:
    for name, each in report.evals.items():
        if each.audit_only:
            through = _largest({n: own.any_rule[name].items_left for n, own in report.used.items()})
            yield (
                Name(name),
                " is audit_only, so it is not protected and is in no total above. Kept documents "
                f"touch {each.left:,} of its {counted(each.items, 'item')}",
                (", through ", through, ".") if through else ".",
            )
    for name, source in report.used.items():
        if source.audit_only and not source.flagged:
            yield Name(name), " is audit_only, but the drop rules find nothing in it."


def _duplicates(report: Report) -> Line:
    if report.dedup:
        removed = {name: each.duplicates for name, each in report.sources.items()}
        if not (total := sum(removed.values())):
            return "None was removed."
        said = f"{counted(total, 'duplicate')} removed, which {'do' if total > 1 else 'does'}"
        return f"{said} not count as dropped. By source: ", _largest(removed), "."
    counts = report.repeats.counts if report.repeats else {}
    if sources := listed(name for name, row in counts.items() if row):
        return "Some documents of ", sources, " are identical. No [[dedup]] table removes them."
    return ()


def _unused(report: Report) -> Line:
    they = "they touch" if len(report.unused) > 1 else "it touches"
    why = f": read without a share, so what {they} is in no total above."
    return (listed(report.unused), why) if report.unused else ()


def _checked(report: Report) -> Line:
    sources = report.sources.values()
    read = (
        f"{counted(sum(source.documents for source in sources), 'document')} from "
        f"{counted(len(sources), 'source')} against {counted(len(report.evals), 'eval set')}"
    )
    dropped = sum(source.dropped for source in sources)
    if report.mix is not None:
        return "The build of ", Name(report.mix), f" checked {read}, and dropped {dropped:,}."
    partial = listed(name for name, each in report.sources.items() if not each.complete)
    damaged = listed(name for name, each in report.sources.items() if each.skipped)
    return (
        f"This scan checked {read}, and found {dropped:,} to drop.",
        (" It read only a part of ", partial, ".") if partial else (),
        (" It skipped what is damaged in ", damaged, ".") if damaged else (),
    )


def _largest(counts: Mapping[str, int]) -> Line:
    """As in "a (16), b (7), 2 others (3)". Zeros are left out."""
    ranked = (+Counter(counts)).most_common()
    named = ranked if len(ranked) <= _MOST_NAMED else ranked[: _MOST_NAMED - 1]
    lines: list[Line] = [(Name(name), f" ({count:,})") for name, count in named]
    if others := [count for _, count in ranked[len(named) :]]:
        lines.append(f"{len(others):,} others ({sum(others):,})")
    return joined(lines)
