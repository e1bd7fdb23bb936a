"""A source takes a test or validation split only if the recipe names it."""

import re
import tomllib
import warnings

import pytest

from pipelines import CleanmixError, CleanmixWarning

HASH = "-00000-of-00001-{}.jsonl"
SPARK = "part-00000-{}-4b1e-9c2d-aaaa-0123456789ab-c000.jsonl"


def advised(error):
    lines = re.findall(r'files = (?:\[.*?"\]|".*?")', str(error.value))
    return [tomllib.loads(line)["files"] for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("train", "held"),
    [
        (["train.jsonl"], ["test.jsonl"]),
        (["Train.jsonl", "notes.jsonl"], ["TEST.jsonl", "Dev.jsonl"]),
        (["train_0.jsonl", "train_1.jsonl"], ["val.jsonl"]),
        (["train/00.jsonl", "train/01.jsonl"], ["valid.jsonl"]),
        (["train/train-0.jsonl"], ["test/test-0.jsonl"]),
        (["training.jsonl"], ["testing.jsonl", "evaluation.jsonl", "devset.jsonl"]),
        (["trainData.jsonl"], ["testData.jsonl"]),
        (["train/chunk1/example_train_0.jsonl"], ["validation/chunk1/example_holdout_0.jsonl"]),
        (["test/train.jsonl"], ["test/eval.jsonl"]),
        (["en/c4-train.00000-of-01024.jsonl"], ["en/c4-validation.00000-of-00008.jsonl"]),
        (["en_train.jsonl", "fr_train.jsonl"], ["en_test.jsonl", "fr_test.jsonl"]),
        (["train" + HASH.format("0123456789abcdef")], ["test" + HASH.format("fedcba9876543210")]),
        (["train/" + SPARK.format("deadbeef")], ["test/" + SPARK.format("0a1b2c3d")]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*may be a test")
def test_a_split_beside_train_is_refused_and_both_lines_work(place, train, held):
    train, held = ([f"data/{name}" for name in names] for names in (train, held))
    find = place(*train, *held)
    with pytest.raises(CleanmixError, match=r"sources\.web.* test or validation split") as error:
        find("data")
    without, named = advised(error)
    assert find(without) == sorted(train)
    assert find(named) == sorted(train + held)


@pytest.mark.parametrize("files", [["*.jsonl"], ["train.jsonl", "te*"], ["t[re]*"]])
def test_a_wildcard_does_not_name_a_split(place, files):
    with pytest.raises(CleanmixError, match=r"split: test\.jsonl\."):
        place("train.jsonl", "test.jsonl")(files)


def test_a_folder_called_test_does_not_name_the_split_in_it(place):
    with pytest.raises(CleanmixError, match=r"split: test/test\.jsonl\."):
        place("test/train.jsonl", "test/test.jsonl")("test/*")


@pytest.mark.parametrize("odd", ["dev-guide.jsonl", "src/test/a.jsonl"])
def test_the_word_alone_gets_a_warning_every_time(place, odd):
    find = place(odd, "train.jsonl", "src/main/a.jsonl")
    for _ in range(2):
        with pytest.warns(CleanmixWarning, match=f"sources.web.* may be a test .* {odd}"):
            assert len(find("**/[!q]*.jsonl")) == 3


@pytest.mark.parametrize("files", [["dev/*"], ["d/*test*"], ["d/train*", "d/test*"], ["d/[cl]*"]])
def test_what_is_named_or_is_another_word_passes_in_silence(place, files):
    find = place(
        "dev/a.jsonl", "d/train.jsonl", "d/test.jsonl", "d/contest.jsonl", "d/latest.jsonl"
    )
    with warnings.catch_warnings(action="error"):
        assert find(files)


def test_an_eval_set_may_take_any_split(project):
    project.source("web", ["some words " * 99])
    for split in ("train", "test"):
        project.write(f"quiz/{split}.jsonl", [{"question": f"a question {split} " * 9}])
    project.tables["evals"]["quiz"]["files"] = "quiz"
    project.mix("main", 1, {"web": 1})
    assert project.plan().evals == {"quiz": 2}
