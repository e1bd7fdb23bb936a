"""What a reader of only the top of a report learns, and the tables that explain it."""

import html
import json
import re
from dataclasses import replace

import pytest

from decontam import Rules
from decontam._report.findings import Group, Held, PinnedInput, Repeats, Span
from decontam._report.terminal import render_report
from pipelines._findings.stored import load_findings
from support.findings import findings_of, hit, save_findings, write_report

RULES = Rules(drop=("13-gram", "short"))


@pytest.fixture
def forms(tmp_path):
    """The terminal, the Markdown and the page, each as one line of plain text."""

    def texts(findings):
        save_findings(findings, tmp_path)
        report = write_report(load_findings(tmp_path), tmp_path / "report")
        terminal = "\n".join(map(str, render_report(report, {}, 200)))
        markdown = (tmp_path / "report/report.md").read_text()
        markdown = re.sub("[`*>|]|## Benchmark overlap", "", markdown)
        page = (tmp_path / "report/report.html").read_text().split("</h1>")[1].split("</main>")[0]
        page = re.sub("</?code>|<wbr>", "", page.replace("</dt>", ". "))
        page = html.unescape(re.sub("<[^>]*>", " ", page))
        return [" ".join(text.split()) for text in (terminal, markdown, page)]

    return texts


def leaky(**given):
    """`web` leaks 20 items of `quiz`, and holds all of `a_split` on purpose."""
    hits = [hit("web", row, row, phrase=1 if row < 2 else row) for row in range(20)]
    hits += [hit("wiki", 0, 50, rule="10-gram")]
    hits += [hit("web", 100 + n, n, eval="a_split", dropped=False, phrase=0) for n in range(500)]
    evals = {"a_split": 500, "quiz": 100}
    return findings_of(hits, evals=evals, audited=["a_split"], rules=RULES, **given)


def test_the_protected_sets_come_first_then_what_was_kept_on_purpose(forms):
    for text in forms(leaky()):
        assert text.startswith(
            "Decontaminated. The protected eval set is not in the shards: no kept document "
            "matches a drop rule (13-gram, short). 1 item had too few words to be checked. "
            "What is left. 1 of the 100 protected items shares a run of 10 words with a kept "
            "document, down from 21 before dropping. A run this short is reported and not "
            "dropped, and is often a common phrase. By eval set: quiz (1). "
            "Source of the overlap. Before dropping, nearly all of it came through web, which "
            "touched 20 protected items. Of its 1,000 documents, 20 were dropped. Items touched "
            "by other sources: wiki (1). "
            "Kept on purpose. a_split is audit_only, so it is not protected and is in no total "
            "above. Kept documents touch 500 of its 500 items, through web (500). "
            "In all. The build of stable_mix checked 2,000 documents"
        )
        assert "Not decontaminated" not in text


def test_an_audit_only_set_is_labelled_and_last_in_every_table(forms, tmp_path):
    for text in forms(leaky(control="wiki")):
        tables = text.partition("In all.")[2]
        assert re.findall(r"a_split(?! \(?audit_only)", tables) == []
    for section in (tmp_path / "report/report.md").read_text().split("###")[1:]:
        assert "`quiz`" not in section.partition("| `a_split`")[2]
        assert not section.partition("`quiz`")[0].count("`a_split`")


@pytest.mark.parametrize(
    ("hits", "given", "said"),
    [
        ([], {}, "None of the 100 protected items is touched by a kept document. In all."),
        ([hit()], {}, "from 1 before dropping. Source of the overlap. Before dropping, all of"),
        ([], {"scope": "scan", "mix": None}, "No leak found. No document that was read matches"),
        ([hit()], {"scope": "scan", "mix": None}, "Leaks found. For the protected eval set, 1 d"),
        (
            [hit(rule="short", dropped=False)],
            {"rules": Rules(("13-gram",), ("short",))},
            "is touched by a kept document. The rules that find this (short) only report it.",
        ),
        ([], {"audit_only": ["web"]}, "web is audit_only, but the drop rules find nothing in it."),
        (
            [hit(dropped=False, coverage=0.2), hit(item=1, rule="10-gram")],
            {"rules": replace(RULES, min_coverage=0.5)},
            "at 50% coverage or more. 1 item had too few words to be checked. What is left. 2 "
            "of the 100 protected items share a run of 10 words with a kept document. By eval set",
        ),
        (
            [hit(rule="short", dropped=False)],
            {"audit_only": ["web"]},
            "1 of its 1,000 documents. What is left. 1 of the 100 protected items is touched by",
        ),
    ],
)
def test_each_outcome_has_its_own_words(forms, hits, given, said):
    for text in forms(findings_of(hits, **given)):
        assert said in text
        assert ("not in the shards" in text) == text.startswith("Decontaminated.")


@pytest.mark.parametrize(("count", "end"), [(6, "e4 (1), e5 (1)."), (7, "e4 (1), 2 others (2).")])
def test_the_rest_of_a_long_list_is_never_one_name(forms, count, end):
    evals = {f"e{n}": 5 for n in range(count)}
    hits = [hit(eval=name, rule="10-gram") for name in evals]
    assert end in forms(findings_of(hits, evals=evals))[0]


def test_what_earlier_steps_held_is_left_with_its_first_step(forms, tmp_path):
    earlier = (Span("stable", 0, 1200, Rules(drop=("13-gram",)), ("quiz",), 2),)
    held = (
        *(Held("new", 3, "gone", 700, True), Held("new", 4, "gone", 312, True)),
        *(Held("new", 5, "web", 9, False), Held("quiz", 1, "web", None, False)),
    )
    evals = {"new": 10, "quiz": 10}
    for text in forms(findings_of([], evals=evals, rules=RULES, earlier=earlier, held=held)):
        assert text.startswith(
            "Not decontaminated. Earlier steps hold 2 items of new, through gone, the first at "
            "step 312. What is left. 4 of the 20 protected items are touched by a kept document."
        )
        assert (
            "0 to 1,199 stable 13-gram quiz from 1,200 stable_mix 13-gram, short new, quiz" in text
        )
        assert "new gone 2 2 312 new web 1 0 9 quiz web 1 0 -" in text
    clean = json.loads((tmp_path / "report/clean.json").read_bytes())["evals"]
    assert (clean["new"]["left"], clean["quiz"]["left"]) == ([3, 4, 5], [1])
    assert clean["new"]["clean"] == [0, 1, 2, 6, 7, 8, 9]


def test_earlier_steps_that_hold_no_leak_leave_the_build_decontaminated(forms):
    earlier, held = (Span("stable", 0, 9, RULES, (), 3),), (Held("quiz", 1, "web", 2, False),)
    assert forms(findings_of([], earlier=earlier, held=held))[0].startswith("Decontaminated.")


def test_an_audit_only_source_of_earlier_steps_counts_though_it_was_given_up(forms):
    earlier = (Span("stable", 0, 9, RULES, ("quiz",), 3, audit_only=("gone", "harmless")),)
    held = (Held("quiz", 1, "gone", None, False),)
    for text in forms(findings_of([], earlier=earlier, held=held)):
        assert text.startswith(
            "Not decontaminated. gone was audit_only in the earlier steps, so nothing was removed "
            "from it there. It touches 1 protected item. What is left."
        )


@pytest.mark.parametrize("given", [{}, {"scope": "scan", "mix": None}])
def test_one_of_anything_is_in_the_singular(forms, given):
    given = given | {"sources": {"web": 1}, "evals": {"quiz": 1}, "repeats": Repeats(1, {})}
    findings = findings_of([hit()], dedup=(Group(("web",), "exact", {}),), **given)
    web = replace(findings.sources["web"], duplicates=1, skipped=1, extra_pieces=1)
    for text in forms(replace(findings, sources={"web": web})):
        assert "1 duplicate removed, which does not count as dropped." in text
        assert "No protected item is touched by a kept document" in text
        assert ("It skipped what is damaged in web." in text) == ("scope" in given)
        assert not re.findall(r"\b1 (?:\w+ )?(?:document|item|row|source|set|hit)s\b|these c", text)


def test_duplicates_are_one_table_with_each_rule_explained(forms):
    repeats = Repeats(1, {"web": {"web": 9, "wiki": 3}, "wiki": {"web": 2}})
    group = Group(("web",), "near", {"web": "{title}"}, {"old": (PinnedInput("/my/old", "aa"),)})
    findings = findings_of([], repeats=repeats)
    assert "Some documents of web, wiki are identical. No [[dedup]]" in forms(findings)[0]
    sources = findings.sources | {"web": replace(findings.sources["web"], duplicates=84)}
    for text in (texts := forms(replace(findings, sources=sources, dedup=(group,)))):
        assert "84 duplicates removed, which do not count as dropped. By source: web (84)." in text
        assert "web near 1,000 84 (8.40%) 9 within it, 3 in wiki wiki none 1,000 0 2 in web" in text
        assert (
            "near removes a document of web if it is the same or nearly the same as one that is "
            "kept there, or as any of old. For web it compares {title}. Nearly means"
        ) in text
    assert "against old …/old aa" in texts[1]
