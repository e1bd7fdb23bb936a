"""The sentences of a report: what was found, how, and what the check cannot see."""

from decontam._report.blocks import (
    Block,
    Bullets,
    Grid,
    Line,
    Name,
    Paragraph,
    Section,
    counted,
    listed,
)
from decontam._report.records import Report, exact_rules
from decontam._rules import SHORT_ALONE, SHORT_REACH, SHORT_TOGETHER, Rules, parse_gram

_WORDS = {
    "unicode": "Case, punctuation, layout and Unicode variants of a character make no difference",
    "simple": "Text is lower-cased, stripped of punctuation and split on white space",
}


def notices(report: Report) -> list[Line]:
    """What a reader must know before any figure."""
    lines: list[Line] = [
        (
            Name(name),
            " is audit_only, so nothing was removed from it. The drop rules would have removed "
            f"{report.sources[name].flagged:,} of its "
            f"{counted(report.sources[name].documents, 'document')}.",
        )
        for name in report.audit_only
    ]
    if not report.evals:
        lines.append("No eval set was given, so nothing was checked or removed.")
    elif not exact_rules(report.rules):
        lines.append("No rule looks for shared words, so nothing was matched or removed.")
    elif not report.rules.drop:
        lines.append("No rule drops documents, so nothing was removed.")
    return lines


def summary(report: Report) -> Line:
    sources = report.sources.values()
    read = (
        f"{counted(sum(source.documents for source in sources), 'document')} from "
        f"{counted(len(sources), 'source')} against {counted(len(report.evals), 'eval set')}"
    )
    dropped = sum(source.dropped for source in sources)
    if report.mix is None:
        return f"This scan checked {read}, and found {dropped:,} to drop."
    return "The build of ", Name(report.mix), f" checked {read}, and dropped {dropped:,}."


def method(report: Report) -> Section:
    rules = report.rules
    read = "that the build read" if report.scope == "run" else "of each source"
    blocks: list[Block] = [
        Paragraph(
            f"cleanmix compared every document {read} with every eval item, taken as its question "
            "followed by each choice or by its answer. A source touches an item when one of its "
            "documents hits it under a rule below. Matching is exact, word for word. "
            f"{_WORDS[rules.words]} (Unicode {report.unicode_version}). Coverage is the share of "
            "an item's words that one document holds."
        )
    ]
    if rules.names:
        rows: list[tuple[Line, ...]] = [
            (rule, _meaning(rule, rules), _effect(rule, rules)) for rule in rules.names
        ]
        blocks.append(Grid(("Rule", "A document hits an item when", "Effect"), "lll", rows))
    return Section("Method", blocks)


def limits(report: Report) -> Section:
    lines: list[Line] = [
        "A reworded, translated or summarised item shares no long run of words, so the exact "
        "rules miss it."
    ]
    if not any(rule.endswith("-masked") for rule in exact_rules(report.rules)):
        lines.append("An item with changed numbers is found only by a long run between them.")
    if unchecked := sum(each.unchecked for each in report.evals.values()):
        lines.append(f"No drop rule could match {counted(unchecked, 'item')}, shown as unchecked.")
    if partial := listed(name for name, each in report.sources.items() if not each.complete):
        lines.append(("Read only in part, so the rest is not covered: ", *partial, "."))
    if skipped := sum(source.skipped for source in report.sources.values()):
        lines.append(f"Skipped on request and never checked: {counted(skipped, 'damaged row')}.")
    lines += [
        "Only the eval sets listed here were checked, and each document was checked alone.",
        "A hit shows shared text. It does not show that a model learned the answer.",
    ]
    return Section("What this check cannot see", [Bullets(lines)])


def _meaning(rule: str, rules: Rules) -> str:
    if gram := parse_gram(rule):
        masked = ", with all numbers counted as one word" if gram.masked else ""
        return f"they share {gram.n} words in a row{masked}"
    if rule == "similar":
        return "an embedding model finds a passage close to it (an estimate, counted apart)"
    return (
        f"it holds all of a question of under {rules.short_below} words; under {SHORT_ALONE} "
        f"words, the answer must start within {SHORT_REACH} words and bring the two to "
        f"{SHORT_TOGETHER} or more"
    )


def _effect(rule: str, rules: Rules) -> str:
    if rule not in rules.drop:
        return "reported only"
    floor = f" at {rules.min_coverage * 100:g}% coverage or more" if rules.min_coverage else ""
    return f"drops the document{floor}"
