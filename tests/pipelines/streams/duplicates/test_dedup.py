"""`[[dedup]]` in a run: which copy is kept, and what a later mix may not change."""

import json
import random
import shutil
import tomllib
import warnings
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._streams import duplicates
from shards import Feed
from support.minhash import signature, verdicts
from support.printing import printed
from support.projects import QUESTION, count_tokens, decode, files_of, texts


def essays(name, count):
    """Long enough that one more word makes a near copy."""
    return texts(name, count, words=(40, 50))


def removed(project, mix="main"):
    return pq.read_table(project.out / mix / "duplicates.parquet").to_pylist()


def pairs(project, mix="main"):
    return {(d["source"], d["row"], d["kept_source"], d["kept_row"]) for d in removed(project, mix)}


def group(project, *sources, rule="exact"):
    project.tables["dedup"] = [{"sources": [*sources], "rule": rule}]


@pytest.fixture
def overlapping(project):
    """Rows 0 to 9 of b are rows 30 to 39 of a, and rows 10 to 14 are nearly its first five."""
    a = project.source("a", essays("a", 40), max_epochs=9)
    project.source("b", [*a[30:], *(f"{t} too" for t in a[:5]), *essays("b", 25)], max_epochs=9)
    project.mix("main", 120, {"a": 1, "b": 1})
    return project


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "count"), [("exact", 10), ("near", 15)])
def test_the_earlier_source_keeps_the_copy_in_every_epoch(overlapping, rule, count):
    project = overlapping
    group(project, "a", "b", rule=rule)
    result = project.run()
    wanted = [("b", row, "a", 30 + row if row < 10 else row - 10) for row in range(count)]
    assert pairs(project) == set(wanted)
    served = {name: Counter(own) for name, own in project.documents().items()}
    assert (len(served["a"]), len(served["b"])) == (40, 40 - count)
    assert min(served["b"].values()) > 1 and not served["a"].keys() & served["b"].keys()
    assert f"Also removed from b: {count} as duplicates." in printed(result)
    report = pipelines.report(out=project.out)
    stored = json.loads((project.out / "report/report.json").read_text())["sources"]["b"]
    assert (stored["duplicates"], stored["kept"], stored["documents"]) == (count, 40 - count, 40)
    assert pq.read_table(report.folder / "duplicates.parquet").to_pylist() == removed(project)
    assert {d["agreement"] == 1 for d in removed(project)[:10]} == {True}
    group(project, "b", "a", rule=rule)
    assert project.run().tokenized == 0
    assert pairs(project) == {(*pair[2:], *pair[:2]) for pair in wanted}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_run_removes_what_the_reference_does(project, small_windows, seed):
    rng, rows = random.Random(seed), texts("web", 12, words=(1, 30))
    for _ in range(150):
        words = rng.choice(rows).split()
        rows.append(
            " ".join([*words[rng.randint(0, 1) :], *rng.sample(["x", "y"], rng.randint(0, 1))])
            or "z"
        )
    project.source("web", rows, files=18, order="listed", max_epochs=99)
    project.mix("main", 99, {"web": 1})
    group(project, "web", rule="near")
    project.run()
    found = {
        9 * int(d["file"][4:7]) + d["row"]: (
            9 * int(d["kept_file"][4:7]) + d["kept_row"],
            d["agreement"] * 128,
        )
        for d in removed(project)
    }
    assert [*map(found.get, range(len(rows)))] == verdicts([(r, signature(r)) for r in rows])


def test_a_dropped_document_claims_nothing(project):
    text = essays("a", 1)[0] * 9
    project.source("a", [f"{text} {QUESTION}", *essays("more", 5)], max_epochs=9)
    project.source("b", [text], max_epochs=9)
    project.mix("main", 20, {"a": 1, "b": 1})
    group(project, "a", "b", rule="near")
    project.run()
    assert removed(project) == [] and set(project.documents()["b"]) == {text}


def test_a_validation_document_keeps_its_key_out_of_the_group(project):
    rows = [{"q": f"question {n}", "text": text} for n, text in enumerate(texts("late", 9))]
    project.source("late", rows, validation_documents=3, dedup_key="{q}", max_epochs=99)
    others = [row | {"text": f"other {n}"} for n, row in enumerate(rows)]
    project.source("early", [*others, {"text": "no key"}], dedup_key="{q}", max_epochs=99)
    project.mix("main", 2, {"early": 1})
    project.mix("later", 2, {"late": 1}, after="main")
    group(project, "early", "late")
    project.run()
    folder = project.out / "main"
    held = decode(folder, np.fromfile(folder / "validation/00000.bin", "<u2"))
    assert {rows[d["kept_row"]]["text"] for d in removed(project)} == set(held) and len(held) == 3


def test_a_key_is_compared_in_place_of_the_document_unless_it_is_empty(project):
    rows = [{"q": q, "text": f"answer {n}"} for n, q in enumerate(["one", "two", "one", "", None])]
    project.source("math", [*rows, rows[3]], dedup_key="Q: {q}", max_epochs=99)
    project.source("other", ["Q: two", "else"], max_epochs=99)
    project.mix("main", 2, {"math": 1, "other": 1})
    group(project, "math", "other")
    project.run()
    assert pairs(project) == {
        ("math", 2, "math", 0),
        ("math", 5, "math", 3),
        ("other", 0, "math", 1),
    }


def test_with_an_empty_key_each_piece_is_compared_by_itself(project):
    rows = [("", "same start\n\none"), ("", "same start\n\ntwo")]
    rows += [("key", "own start\n\nthree"), ("key", "new start\n\nfour")]
    keys = {"dedup_key": "{q}", "prepare": [{"use": "split", "chars": 12}], "max_epochs": 99}
    project.source("web", [{"q": q, "text": text} for q, text in rows], **keys)
    project.mix("main", 1, {"web": 1})
    group(project, "web")
    project.run()
    assert [(d["row"], d["piece"]) for d in removed(project)] == [(1, 0), (3, 0), (3, 1)]
    assert {"one", "two", "three"} < set(project.documents()["web"])


@pytest.fixture
def repeated_pieces(project):
    """Only first pieces are kept, and the last row has nothing of its own."""
    rows = ["the footer\n\n", "first text\n\nthe footer\n\n", "first text\n\nthe footer\n\n"]
    project.source("web", rows, prepare=[{"use": "split", "chars": 12}], max_epochs=99)
    project.mix("main", 1, {"web": 1})
    group(project, "web")
    return project


def test_verify_does_not_take_a_rows_first_piece_for_its_removed_second(repeated_pieces):
    repeated_pieces.run()
    assert len(removed(repeated_pieces)) == 3 and verified(repeated_pieces).status == "passed"


def test_a_clean_copy_keeps_a_row_of_which_only_some_pieces_are_duplicates(repeated_pieces):
    project = repeated_pieces
    pipelines.scan(recipe=project.recipe, out=project.out, keep=project.folder / "kept", workers=1)
    kept, read = (project.folder / name for name in ("kept/web/000.jsonl", "web/000.jsonl"))
    assert kept.read_text().splitlines() == read.read_text().splitlines()[:2]


@pytest.mark.parametrize("held_out", [0, 2])
def test_a_group_that_only_a_later_mix_trains_on_changes_no_earlier_file(overlapping, held_out):
    project = overlapping
    project.source("c", texts("c", 20), max_epochs=9)
    project.tables["sources"]["a"]["validation_documents"] = held_out
    project.mix("first", 2, {"c": 1})
    project.mix("main", 2, {"a": 1, "b": 1}, after="first")
    group(project, "a", "b")
    project.run("first")
    assert pipelines.verify("first", out=project.out, workers=1).ok
    project.tables["sources"]["b"]["dedup_key"] = "{text}"
    project.run(out=project.folder / "chain")
    assert files_of(project.folder / "chain/first") == project.files("first")


def test_the_plan_does_not_call_a_supply_exact_that_still_holds_duplicates(overlapping):
    group(overlapping, "a", "b")
    overlapping.tables["sources"]["b"]["max_epochs"] = 2.4
    assert "before its duplicates are removed" in overlapping.plan().warnings[0]
    overlapping.run()
    assert not any("epochs" in each for each in overlapping.plan().warnings)
    guessed, counted = (overlapping.plan(fit=fit, workers=1).sources[1] for fit in (False, True))
    assert (guessed.exact, counted.exact) == (False, True)
    assert counted.supply == count_tokens([*{*overlapping.documents()["b"]}]) < guessed.supply


@pytest.fixture
def chain(project, small_windows):
    """Both have the same 400 texts in several windows, and a small part that spans them all."""
    rows = texts("web", 400, words=(9, 9))
    for name in "ab":
        project.source(name, [*rows, *texts(name, 400, words=(9, 9))], files=40)
        project.write(f"{name}.jsonl", rows[::4])
        project.tables["sources"][name] = {
            "parts": [{"files": f"{name}/*"}, {"files": f"{name}.jsonl"}]
        }
    project.mix("first", 30, {"a": 1, "b": 2})
    project.mix("main", 90, {"a": 2, "b": 1}, after="first")
    group(project, "a", "b")
    return project


@pytest.mark.slow
def test_no_text_is_served_twice_and_a_source_that_loses_some_reads_further(chain):
    result = chain.run()
    served = [text for own in chain.documents().values() for text in own]
    assert len(served) == len(set(served)) > 400
    assert {Counter(batch.sources.tolist())[0] for batch in Feed(chain.out / "first")} == {2, 3}
    counts = {name: each["duplicates"] for name, each in chain.findings()["sources"].items()}
    assert Counter(d["source"] for d in removed(chain)) == counts
    # In the later mix, a loses texts to the windows of b that the first mix claimed.
    assert {("a", "b"), ("b", "a")} <= {(d["source"], d["kept_source"]) for d in removed(chain)}
    assert pipelines.verify("main", out=chain.out, workers=1).ok
    del chain.tables["dedup"]
    with pytest.warns(CleanmixWarning, match="are also in"):
        plain = chain.run(out=chain.folder / "plain")
    read, plain_read = (sum(s.documents for s in r.mixes[1].sources) for r in (result, plain))
    assert read > plain_read


@pytest.mark.slow
def test_neither_a_later_mix_nor_the_cache_changes_a_file(chain):
    chain.run("first")
    first = chain.files("first")
    shutil.rmtree(chain.out / "first")
    chain.run()
    assert chain.files("first") == first
    other = chain.folder / "other"
    chain.run(out=other)
    assert [files_of(other / mix) for mix in ("first", "main")] == [first, chain.files()]


def test_a_branch_inherits_all_that_its_parent_claimed(chain):
    chain.mix("main", 5, {"a": 1}, after="first", after_step=1)
    chain.run()
    assert pairs(chain, "first") <= pairs(chain)


@pytest.mark.slow
def test_two_workers_give_the_same_files(overlapping):
    group(overlapping, "a", "b", rule="near")
    overlapping.run()
    overlapping.run(out=overlapping.folder / "two", workers=2)
    assert files_of(overlapping.folder / "two/main") == overlapping.files()


def test_a_source_of_nothing_but_duplicates_is_refused(overlapping):
    overlapping.source("b", essays("a", 40)[::-1])
    group(overlapping, "a", "b")
    with pytest.raises(CleanmixError, match=r"b has a share .* 40 are duplicates"):
        overlapping.run()


def test_a_run_refuses_early_past_the_limit(chain, monkeypatch, sizes):
    sizes(MOST_DOCUMENTS={"exact": 200})
    with pytest.raises(CleanmixError, match=r"group of a, b would hold about .* limit .* 200"):
        chain.run()
    assert len([*chain.out.glob("cache/tokens/*/*")]) <= 16
    sizes(_SURELY_TOO_MANY=99)
    with pytest.raises(CleanmixError, match="the limit for 'exact' is 200"):
        chain.run()


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda p: group(p, "a", "c"), r"dedup\[0\]\.sources: there is no source 'c'"),
        (lambda p: group(p, "a", "a"), "a is named twice"),
        (lambda p: group(p, "a", rule="fuzzy"), r"dedup\[0\]\.rule: should be 'exact' or 'near'"),
        (lambda p: p.tables.update(dedup={"sources": ["a"]}), r"written \[\[dedup\]\]"),
        (lambda p: p.tables.update(dedup=[{"source": ["a"]}]), "Did you mean 'sources'"),
        (lambda p: p.tables["sources"]["a"].update(dedup_key="{text}"), "has no use until"),
    ],
)
def test_a_mistake_is_named(overlapping, change, pattern):
    change(overlapping)
    with pytest.raises(CleanmixError, match=pattern):
        overlapping.run()


def test_show_sets_the_two_texts_side_by_side_with_their_difference_marked(overlapping):
    group(overlapping, "a", "b", rule="near")
    overlapping.run()
    result = pipelines.show(out=overlapping.out, duplicates=True, limit=1, context=20)
    (pair,) = result.duplicates
    assert (result.total, pair.identical, pair.removed.text) == (15, False, f"{pair.kept.text} too")
    assert "⟦ too⟧" in printed(result) and "1 of 15 duplicates" in printed(result)
    result = pipelines.show(out=overlapping.out, duplicates=True, source="b", row=3)
    assert "Kept a: a/000.jsonl, row 33; identical" in printed(result)


def verified(project):
    checks = pipelines.verify("main", out=project.out, workers=1).checks
    return next(check for check in checks if check.name == "duplicates")


def test_verify_notices_duplicates_that_were_listed_but_served(overlapping, monkeypatch):
    group(overlapping, "a", "b")
    overlapping.run()
    assert verified(overlapping).detail == (
        "None of the 10 removed duplicates is in training, and no text is there twice in one epoch."
    )
    shutil.rmtree(overlapping.out / "main")
    monkeypatch.setattr(duplicates.DuplicateGate, "rejects", lambda *_: [])
    overlapping.run()
    check = verified(overlapping)
    assert (check.status, check.detail) == ("failed", "Breaches: 20.")
    assert "b/000.jsonl, row 3 of b is a removed duplicate." in check.breaches
    assert check.breaches[-1].endswith("has the same text as another of a.")


def test_verify_does_not_take_what_a_tokenizer_loses_for_a_duplicate(project):
    tokenizer = json.loads((project.folder / "tokenizer.json").read_text())
    (project.folder / "tokenizer.json").write_text(
        json.dumps(tokenizer | {"normalizer": {"type": "Lowercase"}})
    )
    project.source("web", ["one text", "ONE TEXT"], max_epochs=99)
    project.mix("main", 1, {"web": 1})
    group(project, "web")
    project.run()
    assert verified(project).status == "passed"


class TestCounting:
    def test_copies_are_counted_and_warned_of_with_lines_that_remove_them(self, overlapping):
        project = overlapping
        project.source("a", [*essays("a", 40), *essays("a", 40)[38:]], max_epochs=9)
        with pytest.warns(CleanmixWarning, match="28.6% .* from a are also in b") as caught:
            project.run()
        assert project.findings()["repeats"] == {
            "one_in": 1,
            "counts": {"a": {"a": 2, "b": 12}, "b": {"a": 10}},
        }
        assert len(set(project.documents()["b"])) == 40
        assert "2 within it, 12 in b" in printed(pipelines.report(out=project.out))
        project.tables |= tomllib.loads(str(caught[0].message).partition("\n")[2])
        with warnings.catch_warnings(action="error"):
            project.run()
        assert len(removed(project)) == 12
        del project.tables["dedup"]
        with pytest.warns(CleanmixWarning):
            project.run()
        pipelines.report(out=project.out)
        assert [*project.out.glob("[!.]*/duplicates.parquet")] == []

    def test_one_in_a_hundred_is_no_cause_for_a_warning(self, project):
        project.source("web", [*texts("web", 99), *texts("web", 1)])
        project.mix("main", 1, {"web": 1})
        with warnings.catch_warnings(action="error"):
            project.run()
        assert project.findings()["repeats"]["counts"] == {"web": {"web": 1}}

    def test_many_documents_are_counted_from_a_sample(self, project, sizes):
        sizes(MOST_COUNTED=2000)
        rows = texts("web", 4000, words=(0, 0))
        project.source("a", rows[:3000])
        project.source("b", rows[1000:])
        found = pipelines.scan(recipe=project.recipe, out=project.out, workers=1).repeats
        assert found.one_in == 4 and found.counts["a"].keys() == {"b"}
        assert 1800 < found.counts["a"]["b"] == found.counts["b"]["a"] < 2200


def test_a_scan_needs_no_eval_set_and_keeps_copies_without_the_duplicates(overlapping, monkeypatch):
    monkeypatch.chdir(overlapping.folder)
    files = ["b/000.jsonl", "a/000.jsonl"]
    result = pipelines.scan(files, dedup="near", keep="kept", workers=1)
    assert {name: each.duplicates for name, each in result.sources.items()} == {
        files[0]: 0,
        files[1]: 15,
    }
    kept = (overlapping.folder / "kept/a/000.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in kept] == essays("a", 40)[5:30]
    with pytest.raises(CleanmixError, match="--dedup is 'fuzzy'"):
        pipelines.scan(files, dedup="fuzzy")


def test_a_scan_of_the_recipe_follows_its_groups(overlapping):
    group(overlapping, "b", "a")
    options = {"recipe": overlapping.recipe, "out": overlapping.out, "workers": 1}
    assert pipelines.scan(**options).sources["a"].duplicates == 10
    assert pipelines.scan(sources="a", **options).sources["a"].duplicates == 0
