import pipelines
from support.embedding import reworded
from support.printing import printed


def forms(project, result):
    files = (project.out / "report" / f"report.{kind}" for kind in ("json", "md", "html"))
    return [printed(result, width=80), *(path.read_text() for path in files)]


def test_every_form_says_that_it_is_a_lead_and_quotes_only_with_evidence(project):
    plain = project.scan()
    pair = plain.similar.sources["web"].evals["quiz"].closest[0]
    texts = project.items[pair.item], reworded(project.items[pair.item])
    starts = [" ".join(text.split()[:3]) for text in texts]
    for form in forms(project, plain):
        assert "a lead to read, not proof" in form
        assert not any(start in form for start in starts)
    for form in forms(project, pipelines.report(out=project.out, evidence=True)):
        assert all(start in form for start in starts)


def test_a_document_that_the_exact_rules_dropped_is_told_apart(project):
    result = project.scan()
    found = result.similar.sources["web"].evals["quiz"]
    assert (found.items, found.items_left, found.bands) == (21, 20, (19, 0, 0, 0, 21))
    assert not any(pair.dropped for pair in found.closest)
    assert "web has passages similar to 20 items of quiz (50.00%)" in printed(result, width=80)


def test_the_spread_beside_the_control_is_that_of_a_sample_of_equal_words(project):
    beside = project.scan().similar.sources["web"].evals["quiz"].control
    smaller = pipelines.report(out=project.out, words=2500).similar.sources["web"]
    assert (beside.words, beside.control.bands) == (5000, (40, 0, 0, 0, 0))
    for cut in (beside, smaller.evals["quiz"].control):
        project.settings["words"] = cut.words
        alone = project.scan().similar.sources["web"].evals["quiz"]
        assert (alone.items, alone.bands) == (cut.source.items, cut.source.bands)
        assert 0 < alone.items < 21


def test_a_copy_of_the_control_has_the_same_spread(project):
    project.source("wiki", project.web)
    project.settings["words"] = 4000
    beside = project.scan().similar.sources["web"].evals["quiz"].control
    assert beside.source == beside.control
    assert beside.source.items > 0


def test_quoted_text_stays_text(project):
    project.source(
        "web", [reworded(project.items[0]).replace(" ", " <img src=x>\x1b[2J|[red] ", 1)]
    )
    terminal, _, markdown, page = forms(project, project.scan(evidence=True))
    assert "[red]" in terminal
    assert "&lt;img src=x&gt;" in page
    assert "\\|[red]" in markdown
    assert "\x1b" not in terminal + markdown + page


def test_show_prints_the_pairs_and_takes_the_filters(project):
    project.scan()
    assert pipelines.show(out=project.out, rule="similar").total == 21
    assert pipelines.show(out=project.out, rule="similar", source="wiki").total == 0
    shown = pipelines.show(out=project.out, rule="similar", item=0, file="web/000.jsonl")
    assert [match.excerpt.match for match in shown.matches] == [reworded(project.items[0])]
    assert "a lead to read" in printed(shown, width=80)
