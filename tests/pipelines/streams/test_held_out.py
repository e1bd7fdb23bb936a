"""Validation documents are fixed by the declared sources, and are in no training stream."""

import random
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._read.unit import Unit
from support.projects import QUESTION, decode, texts

pytestmark = pytest.mark.usefixtures("small_windows")


def held_out(project, number=0):
    folder = project.out / "main"
    return decode(folder, np.fromfile(folder / f"validation/{number:05d}.bin", "<u2"))


@pytest.mark.filterwarnings("ignore:twin and web share rows")
def test_repeated_texts_and_a_second_source_over_the_same_rows_leak_nothing(project):
    distinct = texts("web", 30)
    project.source("web", [*distinct * 3, QUESTION], files=4, validation_documents=10, max_epochs=9)
    project.tables["sources"]["twin"] = {"files": "web/*.jsonl", "max_epochs": 9}
    project.mix("main", 60, {"web": 1, "twin": 1})
    project.run()
    validation, served = held_out(project), project.documents()
    assert len(set(validation)) == 10 and set(validation) < set(distinct)
    assert set(served["web"]) == set(served["twin"]) == set(distinct) - set(validation)
    assert project.findings()["sources"]["twin"]["held_out"] == 30


@pytest.mark.slow
def test_validation_is_the_same_whatever_the_shares_and_steps(project):
    project.source("web", texts("web", 300), files=30, validation_documents=100)
    project.source("books", texts("books", 50))
    chosen = []
    for steps, shares in ((1, {"web": 1, "books": 1}), (30, {"web": 1}), (2, {"books": 1})):
        project.mix("main", steps, shares)
        project.run()
        chosen.append(held_out(project))
    assert len(chosen[0]) == 100 and chosen[0] == chosen[1] == chosen[2]


@pytest.mark.slow
def test_more_is_read_when_the_first_units_hold_too_few_different_texts(project):
    rows = [text for text in texts("web", 60) for _ in range(10)]
    project.source("web", rows, files=60, validation_documents=40)
    project.mix("main", 1, {"web": 1})
    project.run()
    assert len(set(held_out(project))) == 40


def test_no_unit_is_read_twice_and_no_text_stays_in_the_cache(project, monkeypatch):
    project.source("web", texts("web", 120), files=12, validation_documents=30)
    project.mix("main", 2, {"web": 1})
    reads, read = Counter(), Unit.read
    monkeypatch.setattr(Unit, "read", lambda unit: reads.update([unit]) or read(unit))
    project.run()
    assert len(reads) >= 8 and set(reads.values()) == {1}
    assert (kept := project.out / "cache/kept").exists() and not [*kept.glob("*/*")]


def test_asking_for_more_than_there_is_gives_both_numbers(project):
    project.source("web", texts("web", 5) * 2, validation_documents=6)
    project.mix("main", 1, {"web": 1})
    with pytest.raises(CleanmixError, match="is 6, but the source has only 5 different"):
        project.run()


def essays(name, count):
    """Of words that hardly come twice, and long enough that one edit makes a near copy."""
    rng = random.Random(name)
    return [" ".join(f"w{rng.randrange(9999)}" for _ in range(45)) for _ in range(count)]


def trained(project, source, steps=120):
    """Trains on all of the source, and gives the rows that were served."""
    project.tables["sources"][source]["max_epochs"] = 999
    project.mix("main", steps, {source: 1})
    project.run()
    assert pipelines.verify("main", out=project.out, workers=1).ok
    return set(pq.read_table(project.out / "main/00000.documents.parquet")["row"].to_pylist())


def held_rows(project):
    path = project.out / "main/validation/documents.parquet"
    return set(pq.read_table(path)["row"].to_pylist())


def test_near_copies_are_held_out_in_every_source_without_a_group(project):
    rows = project.source("web", essays("web", 12), validation_documents=4)
    edits = [lambda t: f"{t}\n", lambda t: f"Posted today. {t.upper()}", lambda t: t[:99] + t[120:]]
    copies = [edit(text) for edit in edits for text in rows]
    halves = [
        f"{text[:130]} {other[:130]}" for text, other in zip(rows, essays("", 12), strict=True)
    ]
    project.source("copies", [*copies, *halves])
    served = trained(project, "copies")
    assert served == {row for row in range(48) if row % 12 not in held_rows(project) or row >= 36}
    assert project.findings()["sources"]["copies"]["held_out"] == 12


@pytest.mark.filterwarnings("ignore:.*share rows")
@pytest.mark.parametrize("file", ["pairs/000.jsonl", "renamed.jsonl"])
def test_a_held_out_row_is_trained_on_under_no_other_template(project, file):
    rows = [{"en": f"english {n}", "de": f"deutsch {n * 7}"} for n in range(20)]
    project.source("pairs", rows, text="{en}", validation_documents=5)
    project.write(file, rows)
    project.tables["sources"]["german"] = {"files": file, "text": "{de}"}
    assert trained(project, "german", 9) == {*range(20)} - held_rows(project)
    project.write(file := "other.jsonl", rows[:-1])
    project.tables["sources"]["german"]["files"] = file
    assert trained(project, "german", 9) == {*range(19)}


@pytest.mark.parametrize("held", ["plain", "framed"])
def test_a_copy_in_another_file_is_found_under_a_long_template(project, held):
    prompt, footer = essays("template", 2)
    rows = [{"q": text[:60], "a": text[200:]} for text in essays("rows", 12)]
    project.source("plain", rows, text="{q}\n{a}")
    project.source(
        "framed", [row | {"id": 1} for row in rows], text=f"{prompt}\n{{q}}\n{footer}\n{{a}}"
    )
    project.tables["sources"][held]["validation_documents"] = 3
    (other,) = {"plain", "framed"} - {held}
    assert trained(project, other) == {*range(12)} - held_rows(project)


def test_documents_that_only_share_their_opening_are_trained_on(project):
    prompt = " ".join(essays("prompt", 3))
    project.source("web", [f"{prompt} {t[:50]}" for t in essays("web", 12)], validation_documents=3)
    assert trained(project, "web") == {*range(12)} - held_rows(project)


@pytest.mark.parametrize("split", ["web", "copies"])
def test_a_row_is_compared_whole_where_it_is_split(project, split):
    rows = project.source("web", essays("web", 8), validation_documents=3)
    project.source("copies", [f"News: {text}" for text in rows])
    project.tables["sources"][split]["prepare"] = [{"use": "split", "chars": 70}]
    assert trained(project, "copies") == {*range(8)} - held_rows(project)


@pytest.mark.filterwarnings("ignore:.*share rows")
def test_held_out_records_are_known_under_another_spelling_of_their_path(project):
    project.write("all.json", [{"rows": [{"en": f"one {n}", "de": f"eins {n}"} for n in range(9)]}])
    held = {"files": "all.json", "records": "rows[*]", "text": "{en}", "validation_documents": 5}
    german = {"files": "all.json", "records": '["rows"][*]', "text": "{de}"}
    project.tables["sources"] = {"english": held, "german": german}
    assert trained(project, "german", 9) == {*range(9)} - held_rows(project)


@pytest.mark.filterwarnings("ignore:.*share rows")
def test_a_file_that_is_cut_in_two_ways_is_refused_unless_its_rows_lie_apart(project):
    lists = {name: [{"text": t} for t in texts(name, 9)] for name in ("train", "dev")}
    project.write("all.json", [lists])
    held = {"files": "all.json", "records": "dev[*]", "validation_documents": 5}
    project.tables["sources"] = {"dev": held, "web": {"files": "all.json", "records": "train[*]"}}
    assert trained(project, "web", 9) == {*range(9)}
    project.mix("both", 1, {"web": 1, "dev": 1})
    assert not any("share rows" in warning for warning in project.plan("both").warnings)
    project.tables["sources"]["web"] = {"files": "all.json", "text": "{dev[*].text}"}
    with pytest.raises(
        CleanmixError, match=r"sources\.web cuts all\.json into rows in another way"
    ):
        trained(project, "web", 9)


@pytest.mark.slow
def test_other_validation_documents_scan_and_tokenize_nothing_and_outlast_clean(project):
    project.source("web", texts("web", 40), files=4)
    project.mix("main", 1, {"web": 1})
    project.run()
    for count in (3, 5):
        project.tables["sources"]["web"]["validation_documents"] = count
        result = project.run()
        assert (result.scanned, result.tokenized, len(held_out(project))) == (0, 0, count)
    assert pipelines.clean(recipe=project.recipe, out=project.out).freed == 0
    del project.tables["sources"]["web"]["validation_documents"]
    kinds = pipelines.clean(recipe=project.recipe, out=project.out).kinds
    assert {"near", "near_index"} <= {each.kind for each in kinds if not each.kept}
