import shlex
import shutil
from dataclasses import dataclass

import pytest

from decontam import Item, Rules
from decontam._report import bundle, page as page_module
from decontam._report.schema import Scores
from decontam._report.scores import Standing, score_of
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


@pytest.fixture(scope="module")
def free_tabs():
    """By whether they run scripts. A new tab starts a process, which takes longer than a test."""
    return {True: [], False: []}


@pytest.fixture
def opened(browser, free_tabs, tmp_path):
    """Opens a report, and fails the test on any request, dialog or error of the page's."""
    events, taken, address = [], [], (tmp_path / "report.html").as_uri()
    listeners = dict.fromkeys(("console", "pageerror", "dialog"), lambda e: events.append(e))
    listeners["request"] = lambda sent: sent.url.startswith(address) or events.append(sent.url)

    def open_page(
        findings=FINDINGS,
        texts=None,
        view="",
        scores=None,
        viewport=None,
        color_scheme="light",
        java_script_enabled=True,
    ):
        write_report(findings, tmp_path, texts=texts, scores=scores)
        if not (free := free_tabs[java_script_enabled]):
            free.append(browser.new_page(offline=True, java_script_enabled=java_script_enabled))
        page = free.pop()
        taken.append((page, free))
        page.set_viewport_size(viewport or {"width": 1280, "height": 720})
        page.emulate_media(media="screen", color_scheme=color_scheme)
        for kind, listener in listeners.items():
            page.on(kind, listener)
        page.goto(address + view)
        return page

    yield open_page
    for page, free in taken:
        page.evaluate("0")  # by its answer, all earlier events have come
        for kind, listener in listeners.items():
            page.remove_listener(kind, listener)
        free.append(page)
    assert events == []


def count(page):
    return page.get_by_role("status").inner_text().strip()


def first_hit(page):
    return page.locator("#rows tbody tr").first.locator("td").all_inner_texts()


def test_hits_can_be_searched_filtered_sorted_and_paged(opened):
    page = opened()
    assert count(page) == "1–50 of 121"
    for _ in range(2):
        page.get_by_role("button", name="Next").first.click()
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
        "10.50%",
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
        assert count(page).startswith(f"1–{found} of {found}")
    page.get_by_label("Search").fill("(nothing[")
    assert count(page) == (
        "No hit matches This page holds no text, so only what the rows show was searched."
    )
    page.get_by_label("Search").fill("")
    page.locator("#document").select_option(label="dropped")
    assert (count(page), first_hit(page)[2]) == ("1–50 of 120", "119")
    page.locator("#order").select_option("place")
    assert first_hit(page)[2] == "0"


def test_the_heat_map_follows_the_rule_and_leads_to_its_hits(opened):
    page = opened()
    cells = page.locator(".heat td:visible")
    assert cells.all_inner_texts() == [
        "40.00%\n40 items\n0 left",
        "0",
        "0",
        "0.05%\n1 item\n1 left",
    ]
    assert [cell.get_attribute("class") for cell in cells.all()] == [
        "heat5",
        "heat0",
        "heat0",
        "heat1",
    ]
    page.locator(".picker").first.get_by_text("10-gram").click()
    assert cells.all_inner_texts() == ["0", "0", "0", "0.05%\n1 item\n1 left"]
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
    assert (
        "Item 39 of quiz\nWhich walrus 39?\n· left\n✓ right" in page.locator(".quote").inner_text()
    )


def test_each_block_of_hits_ends_with_its_own_quote_or_the_way_to_get_it(opened, monkeypatch):
    monkeypatch.setattr(bundle, "QUOTED_HITS", 1)
    hits = [hit(), hit(rule="10-gram"), hit(row=1, item=2, file="it's.jsonl", coverage=0.5)]
    findings = findings_of(hits)
    quoted, unquoted = opened(findings, MadeTexts(findings)).locator("#rows tbody").all()
    assert (quoted.locator("tr").count(), unquoted.locator("tr").count()) == (3, 2)
    assert quoted.locator(".quote small").all_inner_texts() == ["Item 0 of quiz", "Row 0 of web"]
    assert unquoted.locator(".quote").inner_text().startswith("Not quoted here.")
    assert shlex.split(unquoted.locator("code").inner_text()) == [
        *("decontam", "show", "stable_mix", "--source", "web", "--file", "it's.jsonl"),
        *("--eval", "quiz", "--row", "1", "--item", "2"),
    ]


def test_an_audit_only_set_is_set_apart_and_comes_last_in_any_order(opened):
    hits = [hit(eval="a_split", dropped=False, length=99), hit(row=5, coverage=0.2)]
    page = opened(findings_of(hits, evals={"a_split": 2, "quiz": 9}, audited=["a_split"]))
    assert "audit_only" in page.locator(".heat thead th:visible").last.inner_text()
    assert page.locator(".heat td:visible").nth(1).get_attribute("class") == "spared"
    for order in ("coverage", "length", "place", "item"):
        page.locator("#order").select_option(order)
        fates = page.locator("#rows td:last-child").all_inner_texts()
        assert fates == ["dropped", "kept\nset is audit_only"]
    page.locator("#eval").select_option(label="a_split (audit_only)")
    assert (count(page), first_hit(page)[4]) == ("1–1 of 1", "a_split\naudit_only")


def test_the_focus_follows_a_link_a_cell_and_the_buttons_below_the_list(opened):
    page = opened()
    for link, section in (("nav a[href='#method']", "method"), (".heat a", "hits")):
        page.locator(link).first.press("Enter")
        assert page.evaluate("document.activeElement.id") == section
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "search"
    page.get_by_role("button", name="Next").last.press("Enter")
    assert (count(page), page.evaluate("document.activeElement.id")) == ("51–100 of 120", "list")
    assert 0 <= page.locator("#rows tbody").first.bounding_box()["y"] < 200


def test_a_search_covers_all_that_a_row_shows_and_takes_signs_as_they_are(opened):
    class Prices(MadeTexts):
        def documents(self, source, part, file, rows):
            return ["It costs $5 at the market" if row == 3 else "It costs 5 or so" for row in rows]

    hits = [hit("wiki", 1, coverage=13 / 62), hit("wiki", 2, rule="10-gram", end=16), hit(row=3)]
    findings = findings_of(hits)
    page = opened(findings, Prices(findings))
    wanted = {"wiki dropped": "1", "kept": "2", "only reports": "2", "20.97%": "1", "7-16": "2"}
    wanted |= {"$": "3", "$5": "3", '"costs $5"': "3", '"costs 5"': "123", "€": "", "?!": ""}
    for query, rows in wanted.items():
        page.get_by_label("Search").fill(query)
        found = page.locator("#rows td:nth-child(3)").all_inner_texts()
        assert (query, "".join(sorted(found))) == (query, rows)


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
    for page in (harmless, hostile):  # which words of the item are marked depends on the name
        page.evaluate(
            "document.querySelectorAll('.quote p:first-child mark').forEach(m => m.remove())"
        )
    assert hostile.evaluate(tags) == harmless.evaluate(tags)
    assert hostile.locator("#rows td").first.text_content() == one_line(HOSTILE)
    assert hostile.locator("mark").first.text_content() == plain(HOSTILE)
    hostile.locator(".heat a").first.click()
    hostile.get_by_label("Search").fill(HOSTILE[:40])
    hostile.reload()
    assert (count(hostile), hostile.input_value("#source")) == ("1–2 of 2", one_line(HOSTILE))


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
    assert count(page) == "1–3 of 3 This page lists only 3 of 121 hits."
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


@dataclass(frozen=True)
class OnePair:
    item: Item
    text: str

    def items(self):
        return {"quiz": [self.item] * 100}

    def documents(self, source, part, file, rows):
        return [self.text] * len(rows)


def page_of_pair(opened, item, text, rule="13-gram", **rules):
    """The whole text is the match."""
    found = hit(row=3584, rule=rule, start=0, end=len(text))
    findings = findings_of([found], rules=Rules((rule,), (), **rules), sources={"web": 4000})
    return opened(findings, OnePair(item, text))


def test_the_contents_name_every_section_and_keep_the_view(opened):
    page = opened(view="#hits&source=wiki")
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    links = page.locator("nav a").evaluate_all("all => all.map(each => each.hash)")
    assert links == [f"#{name}&source=wiki" for name in sections] and len(set(sections)) > 8
    page.get_by_role("link", name="Clean subsets").click()
    assert 0 <= page.locator("#clean-subsets").bounding_box()["y"] < 20
    assert count(page) == "1–1 of 1"


def test_hits_are_shown_and_filtered_by_the_fate_of_their_document(opened):
    hits = [
        hit(),
        hit(item=5, rule="10-gram", coverage=0.5),
        hit(row=1, rule="10-gram", coverage=0.2),
    ]
    page = opened(findings_of(hits))
    fates = page.locator("#rows td:last-child")
    assert fates.all_inner_texts() == [
        "dropped",
        "dropped\nfor another hit",
        "kept\nrule only reports",
    ]
    page.locator("#document").select_option("kept")
    assert (count(page), first_hit(page)[2]) == ("1–1 of 1", "1")


def test_the_view_outlives_a_reload_a_shared_link_and_back(opened):
    def view(page):
        controls = [page.input_value(f"#{name}") for name in ("search", "source", "order")]
        return count(page).partition(" This")[0], *controls, page.input_value(".picker :checked")

    page = opened()
    views = [view(page)]
    for step in (
        lambda: page.locator("#source").select_option("web"),
        lambda: page.get_by_label("Search").press_sequentially("a.jsonl, quiz"),
        lambda: page.locator("#order").select_option("place"),
        lambda: page.get_by_role("button", name="Next").first.click(),
        lambda: page.locator(".picker").last.get_by_text("short").click(),
    ):
        step()
        views.append(view(page))
    assert views[-1] == ("51–100 of 120", "a.jsonl, quiz", "web", "place", "short")
    shared = opened(view="#" + page.url.partition("#")[2])
    assert view(shared) == views[-1] and shared.evaluate("scrollY") > 0
    page.reload()
    assert view(page) == views.pop()
    for earlier in reversed(views):
        page.go_back()
        assert view(page) == earlier


def test_an_address_from_another_report_shows_no_wrong_hits(opened):
    page = opened(view="#nowhere&source=gone&order=constructor&page=-4&chart=9-gram")
    assert (count(page), page.input_value("#source")) == ("No hit matches", "gone")
    assert page.locator(".heat td:visible").count() == 4
    assert count(opened(view="#hits&page=99")) == "101–121 of 121"


def test_a_search_minds_no_case_quotes_or_punctuation(opened):
    text = "Janet’s ducks lay 1,600 eggs.\r\nShe sells them at the café"
    page = page_of_pair(opened, Item("How many?"), text)
    found = ["janet's", "JANET’S", "“janet's ducks”", '"eggs she sells"', "cafe", "1,600", "3,584"]
    found += ["row: 3584", "Row:3,584 item : 0", "row 3584", '"sells them']
    missed = ["row: 358", "item: 3584", "“ducks janet's”", "geese"]
    for query in (*found, *missed):
        page.get_by_label("Search").fill(query)
        assert (query, count(page)) == (query, "1–1 of 1" if query in found else "No hit matches")


def test_a_search_that_could_not_read_every_hit_says_so_beside_the_count(opened, monkeypatch):
    monkeypatch.setattr(bundle, "QUOTED_HITS", 10)
    page = opened(texts=MadeTexts(FINDINGS))
    page.get_by_label("Search").fill('"after 50"')
    assert count(page) == "No hit matches Text was searched in only 10 of 121 hits."
    page.get_by_label("Search").fill("row:50")
    assert count(page) == "1–1 of 1"


@pytest.mark.parametrize(
    ("item", "text", "marks", "settings"),
    [
        (
            Item("The big wheel turns. Who’s on the big wheel?", ("the cat", "The dog, asleep")),
            "WHO'S on the big wheel - the dog",
            ["Who’s on the big wheel", "The dog"],
            {},
        ),
        (
            Item("Add 12 to 30 and halve it"),
            "add 7 to 9 and",
            ["Add 12 to 30 and"],
            {"rule": "5-gram-masked"},
        ),
        (Item("Who won?", ("Ann", "Bo")), "Who won? It was Bo", ["Who won", "Bo"], {}),
        (Item("Who won?", ("Ann", "Bo")), "Bo: Who won", ["Who won", "Bo"], {}),
        (
            Item("Tom’s long boat sank fast"),
            "Tom&#39;s <b>long</b> bo-\nat sank",
            ["Tom’s long boat sank"],
            {},
        ),
        (Item("Who won?", ("Ann", "Bo")), "Who won? A. Ann B. Bo", ["Who won", "Ann", "Bo"], {}),
        (
            Item("a well-known fact, no"),
            "wellknown fact",
            ["well-known fact,"],
            {"words": "simple"},
        ),
        (
            Item("def f():\n  return '東京都'"),
            r"f():\n  return '\u6771\u4eac",
            ["f():\n  return '東京"],
            {},
        ),
        (
            Item("Ann beat Bo as _ ran so fast", ("Ann", "Bo")),
            "beat Bo as Ann ran so fast",
            ["beat Bo as _ ran so fast"],
            {},
        ),
    ],
)
def test_the_items_side_of_a_pair_is_marked_too(opened, item, text, marks, settings):
    own, other = page_of_pair(opened, item, text, **settings).locator(".quote p").all()
    assert own.locator("mark").all_text_contents() == marks
    assert own.text_content().startswith(f"Item 0 of quiz{item.question}")
    assert other.locator("mark").all_text_contents() == [text]


def test_the_sentence_above_the_control_chart_follows_the_rule(opened):
    page = opened()
    said = page.locator("#against-the-control .verdicts:visible")
    assert said.inner_text() == "web touches more of quiz than wiki does."
    page.locator(".picker").last.get_by_text("short").click()
    assert said.inner_text() == "No source touches clearly more than wiki does."


def crowded_page(opened, eval_sets, **settings):
    """Long names, hashes and texts, with a full cell for each eval set."""
    evals = {f"grade_school_questions_{n}": 10 for n in range(eval_sets)}
    source, file = "cosmopedia_tutorials", "data/CC-MAIN-2024-10/" + "0" * 60 + ".parquet"
    hits = [hit(source, n, n, eval=name, file=file, phrase=1) for name in evals for n in range(9)]
    findings = findings_of(
        hits, sources={source: 10**8, "wiki": 10**8}, evals=evals, control="wiki"
    )
    marks, standings = [1, 0] * 1000, [Standing.CLEAN] * 1000 + [Standing.LEFT] * 1000
    score = score_of(
        "mmlu_high_school_macroeconomics", "exact_match", "flexible-extract", marks, standings, ()
    )
    scores = Scores("0.4.13", 0.95, (score,), ())
    return opened(findings, MadeTexts(findings, "x" * 500), scores=scores, **settings)


def cut_off(page, selector="tbody tr > *, code, mark"):
    """The text of what reaches past the edge of the page, or out of its own cell."""
    return page.evaluate(
        """selector => [...document.querySelectorAll(selector)]
        .filter(each => each.getBoundingClientRect().right > innerWidth + 0.5
            || each.scrollWidth > each.clientWidth + 1)
        .map(each => each.textContent)""",
        selector,
    )


@pytest.mark.parametrize("eval_sets", [5, 24])
def test_on_a_phone_every_figure_is_in_view_under_its_heading(opened, eval_sets):
    page = crowded_page(opened, eval_sets, viewport={"width": 390, "height": 800})
    assert cut_off(page) == []
    for label in ("Dropped", "Left", "Coverage", "Commit or hash", "Document"):
        cell = page.locator(f'td[data-label="{label}"]').first
        assert cell.is_visible()
        assert label in cell.evaluate("cell => getComputedStyle(cell, '::before').content")


@pytest.mark.parametrize("eval_sets", [7, 24])
def test_the_heat_map_is_a_grid_with_every_column_in_view_from_a_tablet_up(opened, eval_sets):
    page = crowded_page(opened, eval_sets)
    for width, media in (*((n, "screen") for n in (700, 861, 1001, 1050)), (703, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.locator(".heat thead th + th:visible").count() == eval_sets
        assert cut_off(page, ".heat td, .heat th, #rows td") == []


@pytest.mark.parametrize("eval_sets", [5, 24])
def test_printed_on_a4_nothing_is_cut_off_and_the_marks_show(opened, eval_sets):
    between_margins = round((210 - 2 * 12) / 25.4 * 96)
    page = crowded_page(opened, eval_sets, viewport={"width": between_margins, "height": 1000})
    page.emulate_media(media="print")
    assert cut_off(page) == []
    assert not page.get_by_role("button", name="Next").first.is_visible()
    for selector in ("mark", ".heat5"):
        style = page.locator(selector).first.evaluate("each => ({...getComputedStyle(each)})")
        assert style["printColorAdjust"] == "exact"


def test_a_match_across_a_cut_names_the_later_piece(opened):
    page = opened(findings_of([hit(row=3), hit(row=3, piece=1)]))
    assert page.locator("#rows td:nth-child(3)").all_inner_texts() == ["3", "3\npiece 1"]
