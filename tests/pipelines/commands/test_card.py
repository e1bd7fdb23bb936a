import random
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

import pipelines
from pipelines._built.chart import shares_chart
from pipelines._built.contents import Phase
from pipelines._cli.datatrove import app
from pipelines._errors import CleanmixError
from pipelines._mix.details import details_of, with_details
from shards import Feed
from shards._manifest import read_manifest, write_manifest
from support.cards import MARKDOWN, tables_in
from support.projects import QUESTION, Project, count_tokens, texts

STORED = Path(__file__).parents[2] / "stored/v1/out"
SVG = "{http://www.w3.org/2000/svg}"
ODD = "<img src=x> | *a* `b` [c](d)\x1b"
NEAR_MISS = " ".join(QUESTION.split()[:11])
WEB = [*texts("web", 60), f"so {QUESTION}", f"so {NEAR_MISS} and so on"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`early` is only in the first mix, from whose middle the second branches off."""
    project = Project(tmp_path_factory.mktemp("card"))
    rows = [{"text": text, "keep": True} for text in WEB]
    rows += [{"text": "no", "keep": False}] * 3 + [{"text": "", "keep": True}] * 2
    project.source("web", rows, where={"keep": True}, license="ODC-By-1.0", max_epochs=9)
    project.source("early", texts("early", 30), max_epochs=9)
    project.tables["sources"]["early"]["files"] = str(project.folder / "early/*.jsonl")
    project.write("odd.jsonl", texts("odd", 40))
    project.tables["sources"][ODD] = {"files": "odd.jsonl", "license": ODD, "max_epochs": 9}
    project.tables["sources"][ODD]["validation_documents"] = 4
    project.mix("first", 11, {"web": 2, "early": 1})
    project.mix("second", 5, {"web": 87.5, ODD: 12.5}, after="first", after_step=7, seq_len=8)
    project.run("second")
    return project


def test_the_card_of_what_the_release_stored():
    card = pipelines.card("decay_mix", out=STORED)
    phases, shares, sources, removed, pins = tables_in(card.markdown)
    assert phases[1:] == [
        ["stable_mix", "0", "8", "4 × 8", "256", "82f6c2e9d24040b9"],
        ["decay_mix", "8", "6", "4 × 8", "192", "e297fff8fd4a353a"],
    ]
    assert shares == [
        ["Source", "stable_mix", "decay_mix"],
        *(["notes", "70%", "60%"], ["brackets", "30%", "–"], ["arithmetic", "–", "40%"]),
    ]
    assert sources[1] == [
        "notes",
        "notes-*.jsonl, rows.parquet",
        "not stated",
        "304",
        "67.86%",
        "1.40",
    ]
    assert removed[1] == ["notes", "31", "1", "2", "–", "28"]
    assert ["eval set quiz", "quiz.jsonl", "xxh3:60c00a0661fafea2ee026f5c92c86218"] in pins
    assert "to these over 3 steps" in card.markdown


def test_tokens_and_epochs_are_those_that_the_feed_serves(built):
    feed, served = Feed(built.out / "second"), Counter()
    for batch in feed:
        for source in batch.sources:
            served[feed.sources[source]] += batch.inputs.shape[1]
    sources = {each.name: each for each in pipelines.card("second", out=built.out).sources}
    assert {name: each.tokens for name, each in sources.items()} == served
    whole = count_tokens(texts("early", 30))
    assert sources["early"].epochs == pytest.approx((served["early"] + 1) / whole)


def test_every_row_read_is_kept_or_removed_for_a_reason(built):
    card = pipelines.card("second", out=built.out)
    assert tables_in(card.markdown)[3][1] == ["web", "67", "1", "0", "where 3, empty 2", "61"]
    for each in card.sources:
        assert each.rows == each.dropped + each.held_out + sum(each.removed.values()) + each.kept


def test_any_further_reason_is_listed_by_its_name(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "out") / "decay_mix"
    details = details_of(manifest := read_manifest(folder))
    summary = tuple(replace(each, removed={"made_up": 1234}) for each in details.summary)
    write_manifest(with_details(manifest, replace(details, summary=summary)), folder)
    assert tables_in(pipelines.card(folder).markdown)[3][1][4] == "made_up 1,234"


def test_the_line_on_overlap_counts_what_went_and_what_is_left(built):
    markdown = pipelines.card("second", out=built.out).markdown
    assert "no kept document matches a drop rule (13-gram, short, altered)." in markdown
    assert "against 1 eval set, and dropped 1." in markdown
    assert "1 of the 2 protected items shares a run of 10 words with a kept document" in markdown
    assert "None of the 2 protected items is touched by a kept document" in (
        pipelines.card("decay_mix", out=STORED).markdown
    )
    assert "Not decontaminated" not in markdown and "pilot" not in markdown


def test_an_eval_set_that_drops_nothing_is_named(project):
    project.source("web", WEB)
    project.tables["evals"]["quiz"]["audit_only"] = True
    project.mix("main", 2, {"web": 1})
    project.run()
    card = pipelines.card("main", out=project.out)
    assert "**Not decontaminated.** Every eval set is audit_only" in card.markdown
    assert "`quiz` is audit_only, so it is not protected" in card.markdown and card.items_left == 0

    project.write("other.jsonl", [{"question": each} for each in texts("other", 3, (14, 20))])
    project.tables["evals"]["other"] = {"files": "other.jsonl", "question": "{question}"}
    project.run()
    card = pipelines.card("main", out=project.out)
    assert "None of the 3 protected items" in card.markdown and card.items_left == 0
    assert "`quiz` is audit_only, so it is not protected" in card.markdown


@pytest.mark.parametrize("change", ["audit_only", "no drop rule", "no eval set"])
def test_a_mix_that_is_not_clean_says_so_and_so_does_a_pilot(project, change):
    project.source("web", WEB, audit_only=change == "audit_only")
    project.mix("main", 2, {"web": 1})
    if change != "audit_only":
        project.tables["decontam"] = {"drop": []}
    if change == "no eval set":
        project.tables["evals"] = {}
    project.run(scale=0.5)
    markdown = pipelines.card("main", out=project.out).markdown
    assert "**Not decontaminated" in markdown and "**This is a pilot**" in markdown


def test_an_audit_only_source_with_no_leak_leaves_a_mix_clean(project):
    project.source("web", texts("web", 30), audit_only=True)
    project.mix("main", 1, {"web": 1})
    project.run()
    markdown = pipelines.card("main", out=project.out).markdown
    assert "**Decontaminated.**" in markdown and "Not decontaminated" not in markdown
    assert "`web` is audit_only, but the drop rules find nothing in it." in markdown


def test_names_stay_text_and_no_path_or_eval_text_is_shown(built, tmp_path):
    chart = tmp_path / "a (1).svg"
    markdown = pipelines.card("second", chart=chart, out=built.out).markdown
    shown = ODD.replace("\x1b", "\\x1b")
    assert tables_in(markdown)[2][3][:3] == [shown, "odd.jsonl", shown]
    page = MARKDOWN.render(markdown)
    assert (page.count("<img"), page.count("<a"), page.count("<em")) == (1, 0, 0)
    assert 'src="a%20%281%29.svg"' in page
    assert shown in [each.text for each in ElementTree.parse(chart).iter(f"{SVG}text")]
    assert not any(text in markdown for text in (str(tmp_path.parent), "lighthouse"))


def test_the_command_prints_the_markdown_unwrapped():
    arguments = ["card", "decay_mix", "--out", str(STORED)]
    printed = CliRunner().invoke(app, arguments, env={"COLUMNS": "30"}).stdout
    assert printed == pipelines.card("decay_mix", out=STORED).markdown


def test_a_chart_of_another_format_is_refused(tmp_path):
    with pytest.raises(CleanmixError, match=r"writes SVG.*shares\.svg"):
        pipelines.card("decay_mix", chart=tmp_path / "shares.png", out=STORED)
    assert not list(tmp_path.iterdir())


def test_each_sources_area_in_the_chart_is_its_share_of_the_steps():
    draw, names = random.Random(0), ["a", "b", "c", "d"]
    for _ in range(30):
        phases, before, first, owed = [], None, 0, Counter()
        for number in range(draw.randint(1, 4)):
            weights = {name: draw.randint(1, 9) for name in draw.sample(names, 3)}
            shares = {name: each / sum(weights.values()) for name, each in weights.items()}
            steps, ramp = draw.randint(1, 50), draw.choice([0, draw.randint(1, 60)]) * bool(before)
            phases.append(
                Phase(f"m{number}", "", first, steps, 1, 1, ramp, shares, before or {}, {})
            )
            for step, name in ((step, name) for step in range(steps) for name in names):
                gone = (step + 0.5) / ramp if step < ramp else 1
                owed[name] += gone * shares.get(name, 0) + (1 - gone) * (before or {}).get(name, 0)
            before, first = shares, first + steps
        areas = Counter()
        for band in ElementTree.fromstring(shares_chart(phases, names)).iter(f"{SVG}polygon"):
            points = [[*map(float, each.split(","))] for each in band.get("points").split()]
            sides = zip(points, points[1:] + points[:1], strict=True)
            areas[band[0].text] += sum((x2 - x1) * (y1 + y2) / 2 for (x1, y1), (x2, y2) in sides)
        for name in names:
            assert areas[name] / areas.total() == pytest.approx(owed[name] / first, abs=1e-4)
