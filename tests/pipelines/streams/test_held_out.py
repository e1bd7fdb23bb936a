"""Validation documents are fixed by the declared sources, and are in no training stream."""

import numpy as np
import pytest

from pipelines import CleanmixError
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


def test_validation_is_the_same_whatever_the_shares_and_steps(project):
    project.source("web", texts("web", 900), files=90, validation_documents=100)
    project.source("books", texts("books", 50))
    chosen = []
    for steps, shares in ((1, {"web": 1, "books": 1}), (120, {"web": 1}), (2, {"books": 1})):
        project.mix("main", steps, shares)
        project.run()
        chosen.append(held_out(project))
    assert len(chosen[0]) == 100 and chosen[0] == chosen[1] == chosen[2]


def test_more_is_read_when_the_first_units_hold_too_few_different_texts(project):
    rows = [text for text in texts("web", 60) for _ in range(10)]
    project.source("web", rows, files=60, validation_documents=40)
    project.mix("main", 1, {"web": 1})
    project.run()
    assert len(set(held_out(project))) == 40


def test_asking_for_more_than_there_is_gives_both_numbers(project):
    project.source("web", texts("web", 5) * 2, validation_documents=6)
    project.mix("main", 1, {"web": 1})
    with pytest.raises(CleanmixError, match="is 6, but the source has only 5 different"):
        project.run()
