"""What frozen steps served and held out also binds other sources, and samples."""

import json

import pytest

import pipelines
from pipelines import CleanmixWarning
from shards import Feed
from support.projects import Project, count_tokens, decode, texts

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")]

ROWS = [{"text": text, "grade": n % 10} for n, text in enumerate(texts("web", 60))]
HIGH = {"files": "web/*.jsonl", "where": {"grade": {"min": 5}}, "max_epochs": 9}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("elsewhere"))
    project.source("web", ROWS, files=2, max_epochs=9, validation_documents=4)
    project.mix("stable", 5, {"web": 1}, frozen=True)
    project.run("stable")
    return project


@pytest.fixture
def frozen(template, tmp_path):
    project = template.copy_to(tmp_path / "own")
    project.tables["seed"] = 1
    return project


def validation_of(folder):
    own = Feed(folder).validation_documents().values()
    return {text for source in own for each in source for text in decode(folder, each)}


def test_rows_that_move_to_another_source_stay_served(frozen):
    frozen.tables["sources"]["web"]["where"] = {"grade": {"max": 4}}
    frozen.tables["sources"]["high"] = HIGH
    frozen.mix("rest", 17, {"web": 1, "high": 3}, after="stable")
    epochs = frozen.run("rest").mixes[1].sources[0].epochs
    band = {row["text"] for row in ROWS if row["grade"] >= 5} - validation_of(frozen.out / "rest")
    left, high = band - {*frozen.documents("stable")["web"]}, frozen.documents("rest")["high"]
    assert 2 < len(left) < len(band) - 2 and {*high} == band
    assert len(left & {*high[: len(left) - 1]}) == len(left) - 1  # the branch cut one of them
    used_up = count_tokens([*(band - left), *high]) / count_tokens([*band])
    assert epochs == pytest.approx(used_up, abs=0.1)
    assert pipelines.verify("rest", out=frozen.out, skip="overlap", workers=1).ok


def test_a_source_that_shares_rows_with_one_of_the_frozen_steps_is_warned_of(frozen):
    frozen.tables["sources"]["high"] = HIGH
    frozen.mix("rest", 1, {"high": 1}, after="stable")
    for _ in range(2):
        with pytest.warns(CleanmixWarning, match="stable served rows of web that high"):
            frozen.run("rest")


def test_a_sample_has_none_of_the_validation_documents_of_its_mix(frozen):
    copies = [row["text"] for row in ROWS]
    frozen.source("new", [*copies, *texts("new", 5)], validation_documents=8)
    frozen.tables["dedup"] = [{"sources": ["web", "new"], "rule": "exact"}]
    frozen.mix("rest", 1, {"web": 1, "new": 1}, after="stable")
    frozen.run("rest")
    for mix in ("stable", "rest"):
        to = frozen.folder / f"{mix}.jsonl"
        pipelines.sample(mix, to=to, recipe=frozen.recipe, out=frozen.out, workers=1)
        found = {json.loads(line)["text"] for line in to.read_text().splitlines()}
        assert found and not found & (held_out := validation_of(frozen.out / mix))
    assert found | held_out == {*copies, *texts("new", 5)}
