import random
import re
import tomllib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pytest
from rich.console import Console

import pipelines
from pipelines import CleanmixError
from pipelines._mix.demand import demands_of, needs_of
from pipelines._mix.sizing.shares import fit_shares
from pipelines._recipe.chain import chain_of, with_shares
from pipelines._recipe.load import parse_recipe
from support.projects import QUESTION, count_tokens, texts


def chain_from(**mixes):
    sources = {name: {"generator": "brackets"} for name in "abcd"}
    tables = {"batch": {"rows": 10, "seq_len": 10}, "sources": sources, "mixes": mixes}
    return chain_of(parse_recipe(tables, Path("sources.toml")), "main")


def paste(project, **options):
    plan = project.plan(fit=True, workers=1, **options)
    with (console := Console(width=30)).capture() as printed:
        console.print(plan, crop=False)
    project.tables["mixes"]["main"] |= tomllib.loads(printed.get().splitlines()[-1])
    return plan


@pytest.mark.parametrize(
    ("most", "even", "shares"),
    [
        ({}, False, (5, 3, 2, 0)),
        ({"a": 5001}, False, (5, 3, 2, 0)),
        ({"a": 5000}, False, ("49.9", "30.06", "20.04", 0)),
        ({"a": 2001}, False, (20, 48, 32, 0)),
        ({"a": 2001, "b": 4001}, False, (20, 40, 40, 0)),
        ({"a": 0}, False, (0, 60, 40, 0)),
        ({}, True, ("33.34", "33.33", "33.33", 0)),
        ({"c": 1001}, True, (45, 45, 10, 0)),
    ],
)
def test_capped_sources_give_what_they_can_and_the_others_grow(most, even, shares):
    asked = {"a": 5, "b": 3, "c": 2, "d": 0}
    demands = demands_of(chain_from(main={"steps": 100, "shares": asked}))
    assert [*fit_shares(demands, asked, most, even).values()] == [*map(Decimal, shares)]


def test_sources_with_not_a_row_to_spare_still_fit():
    asked = dict.fromkeys("abc", 1) | {"c": 2}
    demands = demands_of(chain_from(main={"steps": 3, "shares": asked}))
    assert len({*fit_shares(demands, asked, dict.fromkeys("abc", 101), False).values()}) == 1


@pytest.mark.filterwarnings("ignore:.* add up to")
def test_fitted_shares_pass_no_cap_in_random_chains_and_the_advised_steps_fit():
    outcomes = []
    for rng in map(random.Random, range(90)):
        first = {"steps": rng.randint(2, 20), "shares": {n: rng.randint(1, 9) for n in "abd"}}
        asked = {"a": rng.randint(1, 9), "b": rng.randint(0, 3), "c": rng.randint(1, 99)}
        main = {"after": "first", "shares": asked, "steps": rng.randint(8, 40), "seq_len": 7}
        main |= {"ramp_steps": rng.choice([0, 0, 3, 8]), "after_step": rng.choice([1, None])}
        before = needs_of(demands_of(chain_from(first=first, main=main)[:1]))
        most = {name: before.get(name, 0) + rng.randint(250, 1200) for name in "abcd"}
        for attempt in ("fits", "fits when shorter"):
            chain = chain_from(first=first, main=main)
            try:
                shares = fit_shares(demands_of(chain), asked, most, rng.random() < 0.5)
            except CleanmixError as refusal:
                assert attempt == "fits"
                if not (steps := re.search(r"Set steps = (\d+)", str(refusal))):
                    break
                main["steps"] = int(steps[1])
                continue
            needs = needs_of(demands_of([chain[0], with_shares(chain[1], shares)]))
            assert all(need <= most[name] for name, need in needs.items())
            assert asked["b"] or not shares["b"]
            outcomes.append(attempt)
            break
    assert outcomes.count("fits") > 30 and outcomes.count("fits when shorter") > 10


def test_an_earlier_mix_or_a_ramp_that_passes_a_cap_is_named():
    main = {"after": "first", "steps": 10, "ramp_steps": 10, "shares": {"b": 1}}
    demands = demands_of(chain_from(first={"steps": 10, "shares": {"a": 1}}, main=main))
    with pytest.raises(CleanmixError, match=r"1,001 tokens, of at most 1,000\. Fit first first"):
        fit_shares(demands, {"b": 1}, {"a": 1000}, False)
    with pytest.raises(CleanmixError, match="ramp of main alone takes a past the 1,500 tokens"):
        fit_shares(demands, {"b": 1}, {"a": 1500}, False)
    assert fit_shares(demands, {"b": 1}, {"a": 1501}, False) == {"b": 1}


def test_the_printed_line_builds_though_most_of_a_source_is_removed(project):
    rows = [{"text": text, "good": n % 2} for n, text in enumerate(texts("small", 200))]
    rows += [{"text": f"{text} {QUESTION}", "good": 1} for text in texts("leak", 200)]
    name = 'sm.all "\x1b[2J'
    project.source("small", rows, where={"good": 1}, validation_documents=40, max_epochs=1.5)
    project.tables["sources"][name] = project.tables["sources"].pop("small")
    project.source("web", texts("web", 2000))
    project.source("unused", ["nothing"])
    project.mix("first", 10, {"web": 1, name: 1})
    project.mix("main", 80, {"web": 1, name: 1, "unused": 0}, after="first", ramp_steps=8)
    with pytest.raises(CleanmixError, match=r"max_epochs is 1\.5"):
        project.run()
    plan = paste(project)
    assert "\x1b" not in plan.shares_line and plan.shares["unused"] == 0
    assert sum(plan.shares.values()) == 100 and plan.sources[0].exact
    assert float(plan.shares[name]) == pytest.approx(100 * plan.sources[0].largest_share, abs=0.01)
    assert project.run().mixes[-1].sources[0].epochs == pytest.approx(1.5, abs=0.02)
    assert paste(project).shares == plan.shares


@pytest.mark.slow
def test_a_source_that_grows_towards_its_cap_is_measured_and_a_far_one_is_not(
    project, small_windows
):
    project.source("tiny", texts("tiny", 10))
    project.source("middle", texts("middle", 200), files=20)
    project.source("large", texts("large", 3000), files=60)
    project.mix("main", 90, {"tiny": 900, "middle": 9, "large": 1})
    large, middle, _ = paste(project).sources
    assert (middle.exact, middle.supply) == (True, count_tokens(texts("middle", 200)))
    assert not large.exact and len([*project.out.glob("cache/tokens/*/*")]) == 1 + 20 + 8
    project.run()


@pytest.mark.slow
def test_copies_that_a_growing_source_comes_to_claim_count_against_another(project, small_windows):
    web = project.source("web", texts("web", 1600), files=32)
    project.source("part", web[::2], files=16)
    project.source("tiny", texts("tiny", 10))
    project.tables["dedup"] = [{"sources": ["web", "part"], "rule": "exact"}]
    project.mix("main", count_tokens(web) * 8 // 10 // 128, {"web": 1, "part": 4, "tiny": 5})
    part = paste(project).sources[0]
    assert part.exact and part.supply < count_tokens(web[::2]) / 3
    assert project.run().mixes[0].sources[0].epochs == pytest.approx(1, abs=0.01)


def test_if_no_shares_fit_the_message_gives_the_most_tokens(project):
    rows = [project.source(name, texts(name, 50), max_epochs=2) for name in ("web", "books")]
    project.mix("main", 1000, {"web": 1, "books": 9})
    most = sum((2 * count_tokens(each) - 1) // 16 * 16 for each in rows)
    said = f"takes 128,000 tokens, and its sources can supply at most {most:,}. "
    with pytest.raises(CleanmixError, match=f"{said}Set steps = {most // 128},"):
        paste(project)
    project.mix("main", most // 128, {"web": 1, "books": 9})
    paste(project, even=True)
    project.run()


def test_the_largest_share_builds_and_one_row_more_does_not(project):
    project.source("books", texts("books", 100))
    project.source("web", texts("web", 1000))
    project.mix("first", 10, {"books": 1})
    project.mix("main", 50, {"web": 1}, after="first")
    project.run()
    books, web = project.plan().sources
    rows = Fraction(books.largest_share).limit_denominator(400) * 400
    assert (web.largest_share, rows.denominator) == (1, 1)
    project.mix("main", 50, {"books": int(rows), "web": 400 - int(rows)}, after="first")
    project.run()
    project.mix("main", 50, {"books": int(rows) + 1, "web": 399 - int(rows)}, after="first")
    with pytest.raises(CleanmixError, match="max_epochs is 1"):
        project.run()


@pytest.fixture
def ablations(project):
    for name in ("web", "books"):
        project.source(name, texts(name, 300))
    project.mix("first", 4, {"web": 3, "books": 1})
    project.mix("main", 4, {"books": 1}, after="first")
    project.tables["mixes"] |= {
        "same": {"after": "first", "steps": 4, "ramp_steps": 2},
        "longer": {"after": "same", "steps": 4},
    }
    return project


def run_many(project, mixes):
    return pipelines.run_many(mixes, recipe=project.recipe, out=project.out, workers=1)


def test_several_mixes_are_built_as_each_would_be_alone(ablations):
    with pytest.raises(CleanmixError, match="no mix 'mian'"):
        run_many(ablations, ["main", "mian"])
    assert not (ablations.out / "first").exists()
    result = run_many(ablations, ["main", "longer", "main"])
    built = {mix.name: mix.build_id for mix in result.mixes if mix.built}
    assert [*built] == ["first", "main", "same", "longer"] and len(result.mixes) == 4
    ablations.tables["mixes"]["longer"]["shares"] = {"web": 75, "books": 25}
    alone = [ablations.run(name, out=ablations.folder / name) for name in ("longer", "main")]
    assert built == {mix.name: mix.build_id for each in alone for mix in each.mixes}


@pytest.mark.slow
def test_a_branch_that_the_same_run_rebuilds_is_not_called_stale(ablations):
    run_many(ablations, ["main", "longer"])
    ablations.mix("first", 5, {"web": 3, "books": 1})
    assert run_many(ablations, ["main", "same"]).stale == ("longer",)


def test_a_mix_with_nothing_to_take_shares_from_is_refused(ablations):
    ablations.tables["mixes"]["same"]["after"] = "longer"
    with pytest.raises(CleanmixError, match="the mixes form a loop"):
        ablations.run()
    ablations.tables["mixes"]["same"] = {"steps": 1}
    with pytest.raises(CleanmixError, match=r"mixes\.same: needs `shares`, or `after`"):
        ablations.run()
