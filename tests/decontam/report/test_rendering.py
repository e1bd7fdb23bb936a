import io
import json
import re

import pytest
from hypothesis import example, given, settings, strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.console import Console

from decontam._report.figures import count_overlap
from decontam._report.hits import open_hits
from decontam._report.markdown import render_markdown
from decontam._report.terminal import render_report
from decontam._report.text import one_line, percent, plain
from support.findings import HOSTILE, MadeTexts, findings_of, hit, write_report


def findings_named(source, eval_set, **given):
    hits = [hit(source, row, row, eval=eval_set, file=source, phrase=1) for row in range(40)]
    sources = {source: 12_345_678, "the control": 98_765_432}
    return findings_of(hits, sources=sources, evals={eval_set: 50}, control="the control", **given)


def report_of(findings):
    return count_overlap(findings, open_hits(findings))


def printed(report, width=80, phrase_texts=None):
    console = Console(file=io.StringIO(), width=width)
    for part in render_report(report, phrase_texts or {}, width):
        console.print(part)
    return console.file.getvalue()


def markdown_shape(name):
    """The parsed document without its names, and the names."""
    report = report_of(findings_named(name, name, mix=name, audit_only=[name]))
    blocks = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render_markdown(report))
    )
    tokens = [token for block in blocks for token in block.children or [block]]
    shape = [(t.type, "" if t.type == "code_inline" else t.content) for t in tokens]
    return shape, [t.content for t in tokens if t.type == "code_inline"]


@pytest.mark.slow
@settings(max_examples=40)
@given(st.text("`|\\*_[]()<>!&#$~ \n\x1ba", min_size=1, max_size=8))
@example(HOSTILE)
@example("a\\|b")
@example(" ")
def test_a_name_stays_text_in_markdown(name):
    (shape, names), (plain_shape, plain_names) = markdown_shape(name), markdown_shape("web")
    assert shape == plain_shape
    shown = one_line(name).replace("\\|", "\\x5c|")
    assert {names[at] for at, each in enumerate(plain_names) if each == "web"} <= {
        shown,
        one_line(name),
    }


def test_names_and_phrases_stay_text_on_a_terminal():
    report = report_of(findings_named(HOSTILE, HOSTILE, mix=HOSTILE, audit_only=[HOSTILE]))
    output = printed(report, 2000, {report.phrases[0].id: f"phrase {HOSTILE}"})
    assert output == plain(output)
    assert f"phrase {one_line(HOSTILE)}" in output
    assert output.count("[red]") == output.count(one_line(HOSTILE)) > 5


def test_no_report_file_holds_a_control_character_and_json_keeps_the_name(tmp_path):
    findings = findings_named(HOSTILE, HOSTILE, mix=HOSTILE)
    write_report(findings, tmp_path, texts=MadeTexts(findings, HOSTILE, HOSTILE))
    for name in ("report.json", "report.md", "report.html", "clean.json"):
        content = (tmp_path / name).read_bytes().decode()
        assert content == plain(content)
    assert HOSTILE in json.loads((tmp_path / "report.json").read_bytes())["sources"]


@pytest.mark.parametrize("source", ["web", "cosmopedia_wikihow_tutorials", "很长的名字" * 6])
@pytest.mark.parametrize("eval_set", ["piqa", "gsm8k_questions", "an_eval_set_with_a_long_name"])
def test_tables_fit_80_columns_and_cut_nothing(source, eval_set):
    output = printed(report_of(findings_named(source, eval_set)))
    assert max(map(cell_len, output.splitlines())) <= 80
    assert re.search(rf"{source}\s+all +12,345,678 +1\.2B +40 +3\.2 +-\n", output)
    assert re.search(rf"{source}\s+{eval_set}\s+13-gram +40 +40 +80\.00% +100% +0\n", output)
    assert re.search(rf"{eval_set}\s+80\.00% +0% +\+80\.00 \(\+\S+ to \+\S+\) +more\n", output)


def test_a_wide_terminal_has_each_row_on_one_line():
    output = printed(report_of(findings_named("cosmopedia_wikihow_tutorials", "piqa")), 200)
    assert re.search(r"^cosmopedia_wikihow_tutorials +piqa +13-gram +40 ", output, re.MULTILINE)


def test_an_audit_only_source_is_the_first_thing_said(tmp_path):
    report = write_report(findings_of([hit(dropped=False)], audit_only=["web"]), tmp_path)
    assert printed(report, 200).splitlines()[0] == (
        "Not decontaminated. web is audit_only, so nothing was removed from it. "
        "The drop rules would have removed 1 of its 1,000 documents."
    )
    assert "`web` is audit_only" in (tmp_path / "report.md").read_text().split("\n\n")[1]
    assert (
        "is audit_only" in (tmp_path / "report.html").read_text().split("</h1>\n")[1].split("\n")[0]
    )
    assert list(json.loads((tmp_path / "report.json").read_bytes()).items())[1] == (
        "audit_only",
        ["web"],
    )


@pytest.mark.parametrize(
    ("share", "shown"),
    [(0, "0%"), (1e-6, "<0.01%"), (0.0725, "7.25%"), (0.999999, "99.99%"), (1, "100%")],
)
def test_a_share_is_never_rounded_to_none_or_all(share, shown):
    assert percent(share) == shown
