"""`config` and `split` on the Hub, and folders written by `save_to_disk`."""

import json
import random
import tomllib
import warnings

import pytest

import pipelines
from pipelines import CleanmixError

CARD = """\
---
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: [en/extra/*, en/train-*]}
  - {split: test, path: en/test-*}
- config_name: fr
  data_dir: fr
---
"""
CARDED = [
    *(f"en/{name}.jsonl" for name in ("train-0", "train-1", "test-0", "extra/b")),
    *("en/extra/notes.xyz", "fr/train.jsonl", "fr/valid.jsonl"),
]


@pytest.fixture
def find(tmp_path):
    """The files of a source with these keys, in their order."""

    def find(keys):
        path = tmp_path / "sources.toml"
        path.write_text(f'[sources.quiz]\ntext = "{{q}}"\norder = "listed"\n{keys}\n')
        shown = pipelines.inspect(source="quiz", limit=99, recipe=path, out=tmp_path / "out")
        return list(dict.fromkeys(document.file for document in shown.documents))

    return find


@pytest.fixture
def pinned(tmp_path):
    """The globs that the lock has for a repository's train split."""

    def pinned(repo):
        (tmp_path / "sources.toml").write_text(f'[sources.s]\nrepo = "{repo}"\nsplit = "train"')
        pipelines.lock(recipe=tmp_path / "sources.toml", out=tmp_path / "out")
        lock = tomllib.loads((tmp_path / "sources.lock").read_text())
        return lock["recipes"]["sources.toml"]["pins"][0]["files"]

    return pinned


def serve(hub, names, card):
    files = {name: json.dumps({"q": name}) for name in names} | {"README.md": card}
    hub.add("acme/quiz", files)
    return files


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "card", "config", "split"),
    [
        (CARDED, CARD, None, "train"),
        (CARDED, CARD, "en", "test"),
        (CARDED, CARD, "fr", "validation"),
        (
            [f"data/{s}-0000{n}-of-00002.jsonl" for s in ("train", "odd") for n in (0, 1)],
            "",
            None,
            "odd",
        ),
        (["train/a.jsonl", "train/b/c.jsonl", "test/a.jsonl"], "# Quiz", "default", "train"),
        (["a.jsonl", "b.jsonl", "c.csv", "tool.py"], "---\nlicense: mit\n---\n", None, "train"),
    ],
)
def test_a_split_has_the_files_that_load_dataset_reads(
    hub, find, tmp_path, names, card, config, split
):
    import datasets

    for name, content in serve(hub, names, card).items():
        (tmp_path / "copy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "copy" / name).write_text(content)
    loaded = datasets.load_dataset(str(tmp_path / "copy"), config, split=split, streaming=True)
    keys = f'repo = "acme/quiz"\nsplit = "{split}"\n' + (f'config = "{config}"' if config else "")
    assert find(keys) == [row["q"] for row in loaded]
    assert set(hub.downloads()) <= {"README.md", *(row["q"] for row in loaded)}


def test_a_card_saved_on_windows_means_the_same(hub, find):
    serve(hub, CARDED, "\ufeff" + CARD.replace("\n", "\r\n"))
    assert find('repo = "acme/quiz"\nconfig = "fr"\nsplit = "train"') == ["fr/train.jsonl"]


@pytest.mark.parametrize(
    ("card", "keys", "said"),
    [
        (CARD, 'split = "tset"', "no split 'tset'. Did you mean 'test'. Available: train, test"),
        (CARD, 'split = "test"\nconfig = "EN"', "no config 'EN'. Did you mean 'en'"),
        (CARD.replace("true", "false"), 'split = "test"', "give `config`. Available: en, fr"),
        ("---\nconfigs: [\n---\n", 'split = "test"', "no readable `configs`"),
        ("---\njust words\n---\n", 'split = "test"', "no readable `configs`"),
        (CARD.replace("en/test-*", "no/*"), 'split = "test"', "no splits found in acme/quiz"),
        (CARD.replace("en/test-*", "../*"), 'split = "test"', "outside the repository"),
        (CARD.replace("en/test-*", "file:///none/*"), 'split = "test"', "outside the repository"),
    ],
)
def test_a_split_that_cannot_be_found_says_why(hub, find, card, keys, said):
    serve(hub, CARDED, card)
    with pytest.raises(CleanmixError, match=f"sources.quiz: .*{said}"):
        find(f'repo = "acme/quiz"\n{keys}')


def test_two_repositories_with_one_commit_and_split_are_each_asked(hub, pinned):
    for name in "ab":
        hub.add(f"acme/{name}", {f"{name}.jsonl": "x"}, commit="1" * 40)
        assert pinned(f"acme/{name}") == [f"{name}.jsonl"]


@pytest.mark.slow
def test_the_lock_stays_small_for_thousands_of_files(hub, pinned):
    names = [f"data/crawl-{n // 300:03}/{n % 300:05}.jsonl" for n in range(4500)]
    serve(hub, names, "---\nconfigs:\n- {config_name: all, data_files: data/*/*}\n---\n")
    assert pinned("acme/quiz") == ["data/crawl-*/*.jsonl"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_the_locks_globs_match_exactly_the_cards_files_in_their_order(hub, find, seed):
    draw = random.Random(seed)
    stems = [f"{split}-{n}" for split in ("train", "train_1M", "_a", "a1") for n in range(3)]
    names = [f"{folder}{stem}.jsonl" for folder in ("", "x/", "x/y/", "z/") for stem in stems]
    runs = draw.sample([names[at : at + 3] for at in range(0, 48, 3)], draw.randint(1, 5))
    chosen = [name for run in runs for name in run[: draw.choice((1, 2, 3, 3, 3))]]
    serve(hub, names, f"---\nconfigs: [{{config_name: a, data_files: {json.dumps(chosen)}}}]\n---")
    with warnings.catch_warnings(action="ignore"):  # of the names with _ that are left out
        assert find('repo = "acme/quiz"\nsplit = "train"') == chosen


@pytest.fixture
def saved(tmp_path):
    import datasets

    rows = datasets.Dataset.from_dict({"q": ["a", "b", "c"]})
    splits = datasets.DatasetDict(train=rows, test=rows)
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(tmp_path / "saved").map(lambda _: {"q": "scratch"})
    assert list(tmp_path.glob("saved/train/cache-*.arrow"))
    return tmp_path / "saved"


TRAIN = [f"saved/train/data-0000{n}-of-00002.arrow" for n in (0, 1)]


@pytest.mark.parametrize(
    "keys",
    [
        'files = "saved/train"',
        'files = "saved"\nsplit = "train"',
        'files = "saved/train/*.arrow"',
        'files = "saved/train/*"',
    ],
)
def test_a_saved_dataset_gives_its_own_files_and_not_those_of_map(saved, find, keys):
    assert find(keys) == TRAIN


def test_a_saved_dataset_on_the_hub_is_read_the_same_way(hub, saved, tmp_path, find):
    paths = [path for path in saved.rglob("*") if path.is_file()]
    hub.add("acme/quiz", {str(p.relative_to(tmp_path)): p.read_bytes() for p in paths})
    assert find('repo = "acme/quiz"\nfiles = "saved/train"') == TRAIN


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('files = "saved"', "several splits.*Available: train, test"),
        ('files = "saved"\nsplit = "dev"', "no split 'dev'.*Available: train, test"),
        ('files = "saved/test"\nsplit = "test"', "has no splits"),
        ('files = "saved/train"', "data-00001-of-00002.arrow is missing"),
        ('files = "saved/test"', "state.json is not as save_to_disk writes it"),
    ],
)
def test_a_saved_dataset_that_is_ambiguous_or_broken_says_why(saved, find, keys, said):
    (saved.parent / TRAIN[1]).unlink()
    (saved / "test/state.json").write_text("{}")
    with pytest.raises(CleanmixError, match=said):
        find(keys)
