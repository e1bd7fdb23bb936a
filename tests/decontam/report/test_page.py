import shutil

import pytest

from decontam._report import page as page_module
from decontam._report.text import one_line, plain
from support.findings import HOSTILE, MadeTexts, findings_of, hit, write_report
from support.needs import needs

pytestmark = pytest.mark.slow

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
HITS = [hit("web", row, row % 40, coverage=(row + 1) / 200) for row in range(120)]
HITS += [hit("wiki", 7, 3, eval="exam", rule="10-gram", file="other.parquet", length=99)]
FINDINGS = findings_of(HITS, evals={"quiz": 100, "exam": 2000}, control="wiki")


@pytest.fixture(scope="module")
def browser():
    needs(module="playwright", program="chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, and fails the test on any request, dialog or error of the page's."""
    events, contexts = [], []

    def open_page(findings=FINDINGS, texts=None, **settings):
        write_report(findings, tmp_path, texts=texts)
        contexts.append(browser.new_context(offline=True, **settings))
        page, address = contexts[-1].new_page(), (tmp_path / "report.html").as_uri()
        page.on("request", lambda request: request.url == address or events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert events == []


def count(page):
    return page.get_by_role("status").inner_text()


def first_hit(page):
    return page.locator("#rows tr").first.locator("td").all_inner_texts()


def test_hits_can_be_searched_filtered_sorted_and_paged(opened):
    page = opened()
    assert count(page) == "1–50 of 121"
    for _ in range(2):
        page.get_by_role("button", name="Next").click()
    assert count(page) == "101–121 of 121"
    assert first_hit(page) == [
        "web",
        "a.jsonl",
        "20",
        "7–27",
        "quiz",
        "20",
        "13-gram",
        "15",
        "10.5%",
        "dropped",
    ]
    for query, found in [
        ("OTHER.parq", 1),
        ("row:7", 2),
        ("row:7 wiki", 1),
        ("item:3 quiz", 3),
        ("119", 1),
    ]:
        page.get_by_label("Search").fill(query)
        assert count(page) == f"1–{found} of {found}"
    page.get_by_label("Search").fill("(nothing[")
    assert count(page) == "No hit matches"
    page.get_by_label("Search").fill("")
    page.locator("#dropped").select_option(label="dropped")
    assert (count(page), first_hit(page)[2]) == ("1–50 of 120", "119")
    page.locator("#order").select_option("place")
    assert first_hit(page)[2] == "0"


def test_the_heat_map_follows_the_rule_and_leads_to_its_hits(opened):
    page = opened()
    cells = page.locator(".heat td:visible")
    assert cells.all_inner_texts() == ["40.00%\n40 items", "0", "0", "0.05%\n1 item"]
    assert [cell.get_attribute("class") for cell in cells.all()] == [
        "heat5",
        "heat0",
        "heat0",
        "heat1",
    ]
    page.locator(".picker").first.get_by_text("10-gram").click()
    assert cells.all_inner_texts() == ["0", "0", "0", "0.05%\n1 item"]
    cells.last.click()
    assert (count(page), first_hit(page)[0]) == ("1–1 of 1", "wiki")


def test_the_chart_draws_the_interval_on_the_side_of_its_verdict(opened):
    row = opened().locator(".chart:visible tr.more")
    assert row.locator("b").inner_text() == "more"
    zero, span = (line.bounding_box() for line in row.locator("line").all())
    dot = row.locator("circle").bounding_box()
    assert zero["x"] < span["x"] < dot["x"] < span["x"] + span["width"]


def test_evidence_is_marked_and_can_be_searched(opened):
    page = opened(texts=MadeTexts(FINDINGS))
    page.get_by_label("Search").fill('"WALRUS 39?" "quietly after 79"')
    assert (count(page), first_hit(page)[2]) == ("1–1 of 1", "79")
    assert page.locator(".quote mark").inner_text() == "zebras juggle quietl"
    assert "Which walrus 39?\n· left\n✓ right" in page.locator(".quote").inner_text()


def test_hits_that_differ_only_in_their_rule_share_one_quote(opened):
    findings = findings_of([hit(), hit(row=1), hit(rule="10-gram")])
    rows = opened(findings, MadeTexts(findings)).locator("#rows tr")
    assert rows.evaluate_all("rows => rows.map(row => row.className)") == [
        "",
        "",
        "quote",
        "",
        "quote",
    ]


def test_names_and_documents_stay_text(opened):
    def page_for(name):
        hits = [
            hit(name, row, eval=name, file=name, phrase=1, start=0, end=len(name))
            for row in range(2)
        ]
        names = {"sources": {name: 9, "wiki": 9}, "evals": {name: 9}, "audit_only": [name]}
        findings = findings_of(hits, mix=name, control="wiki", **names)
        return opened(findings, MadeTexts(findings, name, name))

    harmless, hostile = page_for("web"), page_for(HOSTILE)
    tags = "[...document.querySelectorAll('*')].map(e => [e.tagName, e.getAttributeNames()])"
    assert hostile.evaluate(tags) == harmless.evaluate(tags)
    assert hostile.locator("#rows td").first.text_content() == one_line(HOSTILE)
    assert hostile.locator("mark").first.text_content() == plain(HOSTILE)


def test_100_000_hits_draw_one_screenful(opened):
    hits = [hit("web", row, row % 100) for row in range(100_000)]
    page = opened(findings_of(hits, sources={"web": 100_000}))
    assert count(page) == "1–50 of 100,000"
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    page.get_by_label("Search").fill("row:99999")
    assert (count(page), first_hit(page)[2]) == ("1–1 of 1", "99999")


def test_a_list_past_the_limit_says_so_and_keeps_every_source(opened, monkeypatch):
    monkeypatch.setattr(page_module, "LISTED_HITS", 3)
    page = opened()
    assert page.locator("#rows td:first-child").all_inner_texts() == ["wiki", "web", "web"]
    assert "This list has 3 of 121 hits" in page.locator("#hits").inner_text()


@pytest.mark.parametrize(
    ("scheme", "color"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 23, 28)")]
)
def test_the_page_fits_a_phone_in_both_colour_schemes(opened, scheme, color):
    phone = {"width": 360, "height": 700}
    page = opened(texts=MadeTexts(FINDINGS, "x" * 500), viewport=phone, color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == color
    assert page.locator(".quote p").first.bounding_box()["width"] <= 360


def test_without_scripts_the_charts_still_show(opened):
    page = opened(java_script_enabled=False)
    assert page.locator(".heat td:visible").count() == 4
    assert page.locator(".chart:visible").count() == 2
    assert not page.get_by_label("Search").is_visible()


def test_a_page_without_hits_raises_no_error(opened):
    page = opened(findings_of([], control="wiki"))
    page.locator(".picker").first.get_by_text("short").click()
    assert page.locator(".heat td:visible").all_inner_texts() == ["0", "0"]
