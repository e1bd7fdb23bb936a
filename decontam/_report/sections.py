"""The sentences and tables of a report, for the terminal, Markdown and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from decontam._report.findings import ItemFields, PinnedInput
from decontam._report.schema import ANY_RULE, Comparison, Report
from decontam._report.text import (
    Bullets,
    Cells,
    Grid,
    Line,
    Name,
    Section,
    counted,
    joined,
    listed,
    percent,
    points,
    rate,
    rounded,
    table,
)
from decontam._rules import (
    ALTERED_RUN,
    ALTERED_SHARE,
    SHORT_ALONE,
    SHORT_REACH,
    SHORT_TOGETHER,
    Rules,
    parse_gram,
)

_WORDS = {
    "unicode": "Case, punctuation, layout and Unicode variants of a character make no difference",
    "simple": "Text is lower-cased, stripped of punctuation and split on white space",
}
_MARKUP = " A document is also read without its markup, escapes and hyphens at line ends."

_MOST_PINS = 4


def not_checked_notice(names: Sequence[str], scope: str) -> Line:
    subject, command = ("build", "the mix") if scope == "run" else ("text", "the scan")
    return (
        f"The {subject} was not checked against the present items of ",
        listed(names),
        ", which the recipe has gained or changed since. The figures are of the eval sets as they "
        f"were, so any number of items may be touched now. Run {command} again.",
    )


def method(report: Report) -> Section:
    # Stored findings are described by the rules that made them, which each algorithm widened.
    rules, algorithm = report.rules, report.algorithm
    spelt = ", also as JSON spells it" if algorithm >= 2 else ""
    whole = ", or 100% if it holds the whole question" if algorithm >= 2 else ""
    markup = _MARKUP if algorithm >= 3 and rules.words == "unicode" else ""
    read = "that the build read" if report.scope == "run" else "of each source"
    text = (
        f"cleanmix compared every document {read} with every eval item, taken as its question "
        f"followed by each choice or by its answer{spelt}. A source touches an item when one "
        "of its documents hits it under a rule below. Matching is exact, word for word. "
        f"{_WORDS[rules.words]} (Unicode {report.unicode_version}).{markup} Coverage is the "
        f"share of an item's words that one document holds{whole}."
    )
    rows: list[Cells] = [
        (rule, _meaning(rule, rules, algorithm), _effect(rule, rules)) for rule in rules.names
    ]
    grid = Grid(("Rule", "A document hits an item when", "Effect"), "lll", rows)
    return Section("Method", [text, grid] if rows else [text])


def matched(report: Report) -> Section:
    version = f"Checked with cleanmix {report.scanned_with}, under algorithm {report.algorithm}"
    if report.cleanmix_version != report.scanned_with:
        version += f", and reported with {report.cleanmix_version}"
    lines = [(report.label(n), ": ", _fields(each.fields)) for n, each in report.evals.items()]
    return Section("Fields matched, and version", [Bullets([*lines, f"{version}."])])


def _fields(fields: ItemFields) -> Line:
    said = ((f"{k} ", listed([own] if isinstance(own, str) else own)) for k, own in fields.items())
    return joined(said, "; ") or "its fields were not recorded"


def limits(report: Report) -> Section:
    lines: list[Line] = [
        "A reworded, translated or summarised item shares no long run of words, so the exact "
        "rules miss it."
    ]
    if not any(rule == "altered" or rule.endswith("-masked") for rule in report.rules.names):
        lines.append("An item with changed numbers is found only by a long run between them.")
    if unchecked := sum(each.unchecked for each in report.evals.values()):
        lines.append(f"No drop rule could match {counted(unchecked, 'item')}, shown as unchecked.")
    if partial := listed(name for name, each in report.sources.items() if not each.complete):
        lines.append(("Read only in part, so the rest is not covered: ", partial, "."))
    if skipped := sum(source.skipped for source in report.sources.values()):
        lines.append(f"Skipped on request and never checked: {counted(skipped, 'damaged row')}.")
    lines += [
        "Only the eval sets listed here were checked, and each document was checked alone.",
        "A hit shows shared text. It does not show that a model learned the answer.",
    ]
    return Section("What this check cannot see", [Bullets(lines)])


def _meaning(rule: str, rules: Rules, algorithm: int) -> str:
    if gram := parse_gram(rule):
        masked = ", with all numbers counted as one word" if gram.masked else ""
        return f"they share {gram.n} words in a row{masked}"
    if rule == "similar":
        return "an embedding model finds a passage close to it (an estimate, counted apart)"
    if rule == "altered":
        return (
            f"with numbers left out of both, one passage has {ALTERED_RUN} of the question's words "
            f"in a row and at least {ALTERED_SHARE:.0%} of them in order "
            "(not counted where another rule already drops the document for that item)"
        )
    or_choices = ", or all the choices in a row," if algorithm >= 2 else ""
    or_before = ", or come just before it," if algorithm >= 3 else ""
    return (
        f"it holds all of a question of under {rules.short_below} words; under {SHORT_ALONE} "
        f"words, the answer{or_choices} must start within {SHORT_REACH} words{or_before} and "
        f"bring the two to {SHORT_TOGETHER} or more"
    )


def _effect(rule: str, rules: Rules) -> str:
    return f"drops the document{floor_of(rules)}" if rule in rules.drop else "reported only"


def floor_of(rules: Rules) -> str:
    return f" at {rules.min_coverage * 100:g}% coverage or more" if rules.min_coverage else ""


def steps(report: Report) -> Section | None:
    """What applied to which steps, if the recipe changed in the middle of the training."""
    if not report.earlier:
        return None

    def row(steps: str, mix: str, rules: Rules, evals: Sequence[str]) -> Cells:
        dropping = ", ".join(rules.drop) + floor_of(rules) if rules.drop else "none"
        return steps, Name(mix), dropping, listed(evals) or "none"

    rows = [
        row(f"{s.first_step:,} to {s.first_step + s.steps - 1:,}", s.mix, s.rules, s.evals)
        for s in report.earlier
    ]
    since = max(each.first_step + each.steps for each in report.earlier)
    rows.append(row(f"from {since:,}", report.mix or "", report.rules, report.protected))
    head = ("Steps", "Mix", "Drop rules", "Protected")
    note = (
        "The recipe changed during the training, and frozen steps stay as they were built. An eval "
        "set that has changed since does not count as protected in them."
    )
    return table("What applied to which steps", head, "llll", rows, note)


def held(report: Report) -> Section | None:
    by_pair = defaultdict(list)
    for each in report.held:
        by_pair[each.eval, each.source].append(each)
    rows: list[Cells] = []
    for eval_set, source in sorted(by_pair, key=lambda p: (report.evals[p[0]].audit_only, p)):
        own = by_pair[eval_set, source]
        items, leaks = {each.item for each in own}, {each.item for each in own if each.leak}
        first = min((each.step for each in own if each.step is not None), default="-")
        rows.append((report.label(eval_set), Name(source), len(items), len(leaks), first))
    head = ("Eval set", "Source", "Items", "By a drop rule", "First step")
    note = (
        "These items count as left, since the model has seen those steps. The tables of sources "
        "below cover only what the present recipe read."
    )
    return table("Items in the earlier steps", head, "llrrr", rows, note)


def removed(report: Report) -> Section | None:
    rows: list[Cells] = [
        (
            Name(name),
            "all" if source.complete else "part",
            source.documents,
            rounded(source.words),
            "audit_only" if source.audit_only else source.dropped,
            rate(source.dropped_per_million),
            "-" if source.dropped_words is None else rounded(source.dropped_words),
        )
        for name, source in report.sources.items()
    ]
    head = ("Source", "Read", "Documents", "Words", "Dropped", "Per million", "Words dropped")
    notes = (
        (Name(name), f" has {counted(source.extra_pieces, 'document')} more by splitting.")
        for name, source in report.sources.items()
        if source.extra_pieces
    )
    return table("Documents dropped", head, "llrrrrr", rows, *notes)


def filtered(report: Report) -> Section | None:
    rows: list[Cells] = [
        (Name(name), Name(step), documents)
        for name, source in report.sources.items()
        for step, documents in source.filtered_by.items()
        if documents
    ]
    return table("Documents filtered out", ("Source", "Step", "Documents"), "llr", rows)


def touched(report: Report) -> Section | None:
    rows: list[Cells] = [
        (
            *(Name(source), report.label(eval_set), rule, each.documents, each.items),
            *(percent(each.item_share), percent(each.coverage.median), each.items_left),
        )
        for source, eval_set in report.pairs()
        for rule, each in report.sources[source].overlap[eval_set].items()
        if each.items
    ]
    if not rows and report.evals and not report.not_checked:
        return Section("Items touched", ["No source touches any item."])
    head = ("Source", "Eval set", "Rule", "Documents", "Items", "Share", "Coverage", "Left")
    note = (
        "What is not listed is zero. Coverage is the median over the touched items. Left counts "
        "the items that are still touched once the dropped documents are gone."
    )
    return table("Items touched", head, "lllrrrrr", rows, note)


def clean(report: Report) -> Section | None:
    head = ("Eval set", "Items", "Unchecked", "Touched", "Clean", "Left")
    rows: list[Cells] = [
        (report.label(name), each.items, each.unchecked, each.touched, each.clean, each.left)
        for name, each in report.evals.items()
    ]
    note = (
        "An item is clean when no source touches it, before anything is dropped, and left when a "
        "document that was kept touches it. clean.json lists the clean, left and unchecked items, "
        "decontam report --clean-sets writes the clean rows, and decontam rescore scores a model "
        "on them."
    )
    return table("Clean subsets", head, "lrrrrr", rows, note)


def frequent(report: Report) -> Section | None:
    rows: list[Cells] = [
        (Name(p.text or p.id), p.words, p.documents, p.items, joined(map(report.label, p.evals)))
        for p in report.phrases
    ]
    note = "A phrase in many documents or many items may be boilerplate rather than a leak."
    if report.evidence:
        note += " These are quoted from the benchmarks: think twice before publishing them."
    else:
        note += " Phrases are named by id here; decontam show --phrase ID prints one."
    head = ("Phrase", "Words", "Documents", "Items", "Eval sets")
    return table("Most frequent phrases", head, "lrrrl", rows, note)


def pins(report: Report) -> Section:
    rows: list[Cells] = []
    for name, source in report.sources.items():
        rows += _pin_rows(("source ", Name(name)), source.pins, source.license)
    for name, each in report.evals.items():
        rows += _pin_rows(("eval set ", report.label(name)), each.pins)
    for name, own in (each for group in report.dedup for each in group.against.items()):
        rows += _pin_rows(("against ", Name(name)), own)
    if report.tokenizer:
        rows += _pin_rows("tokenizer", [report.tokenizer])
    build = ("Build ", Name(report.build_id), f", seed {report.seed}.")
    grid = Grid(("Input", "From", "Commit or hash", "Licence"), "llll", rows)
    return Section("Pins", [grid, build])


def _pin_rows(label: Line, pins: Sequence[PinnedInput], license: str | None = None) -> list[Cells]:
    shown = pins if len(pins) <= _MOST_PINS else pins[: _MOST_PINS - 1]
    cells: list[Cells] = [(Name(pin.name), Name(pin.version)) for pin in shown]
    if len(pins) > len(shown):
        cells.append((f"{len(pins) - len(shown):,} more, in report.json", ""))
    first = (label, *(cells[0] if cells else ("", "")), Name(license) if license else "")
    return [first, *(("", *rest, "") for rest in cells[1:])]


def compared(report: Report) -> Section | None:
    if report.control is None or not report.evals:
        return None
    rows: list[Cells] = [
        (
            (Name(name), f", {rounded(each.words)} words"),
            against,
            percent(each.share),
            percent(each.control_share),
            f"{points(each.difference)} ({interval_text(each)})",
            each.verdict,
        )
        for name, eval_set in report.pairs()
        for against, each in _comparisons(report, name, eval_set)
        if each.items or each.control_items
    ]
    grid = Grid(("Source", "Eval set", "Share", "Control", "Difference", "Verdict"), "llrrrl", rows)
    note = (
        f"{control_method(report)} A row counts all rules together, unless it names one that "
        "differs alone. Where neither side touches an item, the row is left out."
    )
    summary = Bullets(control_summary(report))
    return Section("Against the control", [summary, grid, note] if rows else [summary, note])


def control_summary(report: Report, rule: str = ANY_RULE) -> list[Line]:
    assert report.control is not None
    control, lines = Name(report.control.source), list[Line]()
    others = {
        name: [each for key in report.evals for each in _comparisons(report, name, key, rule)]
        for name in report.sources
        if name != control.given
    }
    for name, comparisons in others.items():
        if more := joined(against for against, each in comparisons if each.verdict == "more"):
            lines.append((Name(name), " touches more of ", more, " than ", control, " does."))
    if len(lines) < sum(map(bool, others.values())):
        other = "other " if lines else ""
        lines.append((f"No {other}source touches clearly more than ", control, " does."))
    if unread := listed(name for name, comparisons in others.items() if not comparisons):
        lines.append(("Not compared, as one side has no words: ", unread, "."))
    return lines or [("There is no other source to compare with ", control, ".")]


def control_method(report: Report) -> str:
    assert report.control is not None
    budget = f", up to {report.control.words:,}" if report.control.words else ""
    return (
        "A source touches more items the more of it is read. So each source and the control are "
        f"cut to the same number of words, in the seeded order: all that the smaller has{budget}. "
        "The difference is in percentage points of the eval set. A source's intervals hold "
        f"together at {report.control.confidence:.0%} confidence, and items touched by one passage "
        "count as one observation. “No difference” means that the interval includes zero, "
        "not that the source is clean."
    )


def interval_text(comparison: Comparison) -> str:
    return f"{points(comparison.low)} to {points(comparison.high)}"


def _comparisons(
    report: Report, name: str, eval_set: str, under: str = ANY_RULE
) -> Iterator[tuple[Line, Comparison]]:
    """After all rules together comes any that alone finds a difference."""
    source, label = report.sources[name], report.label(eval_set)
    if (together := source.under(eval_set, under).control) is None:
        return
    yield label, together
    for rule, alone in source.overlap[eval_set].items() if under == ANY_RULE else ():
        if alone.control and alone.control.verdict not in (together.verdict, "no difference"):
            yield (label, f" ({rule})"), alone.control
