import glob
import os
import random
import warnings

import pytest

from pipelines import CleanmixError, CleanmixWarning
from support.published import saved
from support.standin import Reply, refusal


@pytest.mark.filterwarnings("ignore:.*Wildcards pass over")
def test_globs_match_what_pythons_do(place, tmp_path_factory):
    draw, reference = random.Random(1), tmp_path_factory.mktemp("reference")
    files = {
        "/".join([*draw.choices(["a", "b1", "b2", ".c"], k=draw.randrange(4)), name])
        for name in draw.choices(["x.jsonl", "y1.jsonl", "y2.parquet", ".z.jsonl"], k=16)
    }
    for name in files:
        (reference / name).parent.mkdir(parents=True, exist_ok=True)
        (reference / name).touch()
    find, matched = place(*(f"d/{name}" for name in files)), 0
    for _ in range(40):
        folders = draw.choices(["a", "b?", "*", "**", "b[12]", ".c", "no"], k=draw.randrange(4))
        pattern = "/".join([*folders, draw.choice(["*", "**", "*.jsonl", "y[!1]*", "x.jsonl"])])
        found = glob.glob(pattern, root_dir=reference, recursive=True)  # noqa: PTH207
        if expected := sorted(set(found) & files):
            assert find(f"d/{pattern}") == [f"d/{name}" for name in expected], pattern
            matched += 1
        else:
            with pytest.raises(CleanmixError, match="no data file"):
                find(f"d/{pattern}")
    assert matched > 10


def test_globs_keep_their_order_and_give_a_file_once(place):
    find = place("a.jsonl", "b.jsonl", "c.jsonl")
    assert find(["c.jsonl", "./*.jsonl"]) == ["c.jsonl", "a.jsonl", "b.jsonl"]


@pytest.mark.parametrize("pattern", ["data", "data/", "./data", "data/**", "d*/"])
def test_a_folder_gives_its_data_without_its_notes(place, pattern):
    notes = ["data/README.md", "data/_SUCCESS", "data/.DS_Store", "data/dataset_info.json"]
    find = place("data/a.jsonl", "data/more/b.jsonl", *notes)
    assert find(pattern) == ["data/a.jsonl", "data/more/b.jsonl"]


LEFTOVERS = ["d/_delta_log/0.json", "d/_temporary/0/a.parquet", "d/x/_b.parquet"]
MARKERS = ["d/_SUCCESS", "d/_committed_17", "d/.a.parquet.crc", "d/._a.parquet", "d/x_$folder$"]


@pytest.mark.parametrize("pattern", ["d", "d/**", "*/"])
def test_wildcards_pass_over_a_writers_leftovers_and_name_them_once(place, pattern):
    find = place("d/a.parquet", "d/x/b.parquet", "d/x/.tmp.parquet", *LEFTOVERS, *MARKERS)
    with pytest.warns(CleanmixWarning, match=r"over d/_delta_log/0.json and 3 more") as said:
        assert find([pattern, pattern]) == ["d/a.parquet", "d/x/b.parquet"]
    assert len(said) == 1


def test_wildcards_take_what_pyarrows_datasets_take(tmp_path, write, listed):
    import pyarrow.dataset

    write("d/a.parquet", "d/k=_v/a_.parquet", "d/.tmp/a.parquet", *LEFTOVERS)
    theirs = pyarrow.dataset.dataset(tmp_path / "d", schema=pyarrow.schema([])).files
    with pytest.warns(CleanmixWarning):
        assert listed(str(tmp_path / "d")) == sorted(theirs)


def test_a_name_whose_underscore_is_spelled_out_is_data(place):
    find = place("_d/a.jsonl", "_d/_b.jsonl", "e/_c.jsonl")
    with warnings.catch_warnings(action="error"):
        assert find(["_d/*", "_d/_*"]) == ["_d/a.jsonl", "_d/_b.jsonl"]
    with pytest.raises(CleanmixError, match=r"no data file .* over e/_c.jsonl.*spell out"):
        find("e/*")


def test_data_that_is_named_like_a_note_is_data(place):
    find = place("a/license.jsonl", "a/LICENSE.txt", "a/Readme.parquet", "a/README.md")
    assert find("a") == ["a/Readme.parquet", "a/license.jsonl"]
    assert find("*/README.md") == ["a/README.md"]


def test_brackets_and_accents_in_names_are_matched_as_typed(place):
    find = place("crawl [2024]/a.jsonl", "cafe\u0301/b.jsonl")
    assert find("crawl [2024]/*.jsonl") == ["crawl [2024]/a.jsonl"]
    assert find("caf\u00e9/*") == ["cafe\u0301/b.jsonl"]


@pytest.mark.parametrize("pattern", ["date/*.parquet", "data/*.jsonl", "data/Train-0.parquet"])
def test_a_glob_that_matches_nothing_is_named(place, pattern):
    find = place("data/train-0.parquet", "other.jsonl")
    with pytest.raises(CleanmixError) as raised:
        find(["other.jsonl", pattern])
    assert str(raised.value).startswith("sources.web: no data file of ")
    assert f"matches {pattern!r}." in str(raised.value)


def test_a_file_of_unknown_format_or_an_address_is_refused(place):
    find = place("data/a.jsonl", "data/b.bin")
    with pytest.raises(CleanmixError, match=r"sources\.web: data/b\.bin: .* no known format"):
        find("data/*")
    with pytest.raises(CleanmixError, match='write repo = "owner/name"'):
        find("hf://datasets/acme/web/data/*")


def test_a_stated_format_does_not_make_data_of_a_writers_markers(write, listed):
    write("d/a", "d/_SUCCESS", "d/.a.crc")
    with warnings.catch_warnings(action="error"):
        assert listed("d", format="jsonl") == ["d/a"]


def test_local_files_may_lie_outside_the_recipes_folder(tmp_path, write, listed, monkeypatch):
    write("data/a.jsonl")
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (f"../{tmp_path.name}", tmp_path, "~"):
        assert listed(f"{folder}/data/*") == [f"{folder}/data/a.jsonl"]


def test_links_repeat_nothing_and_a_broken_one_is_an_error(tmp_path, write, listed):
    write("data/a.jsonl")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/same.jsonl").symlink_to("a.jsonl")
    assert listed("data/**/*.jsonl") == ["data/a.jsonl"]
    (tmp_path / "data/gone.jsonl").symlink_to("nowhere")
    with pytest.raises(CleanmixError, match=r"gone\.jsonl is a broken link"):
        listed("data/**/*.jsonl")


def test_links_between_two_folders_do_not_loop(tmp_path, write, listed):
    write("a/1.jsonl", "b/2.jsonl")
    (tmp_path / "a/b").symlink_to("../b")
    (tmp_path / "b/a").symlink_to("../a")
    assert listed("a/**") == ["a/1.jsonl", "a/b/2.jsonl"]


def test_a_folder_that_cannot_be_listed_is_an_error(write, listed, monkeypatch):
    def scandir(path, usual=os.scandir):  # root may read any folder, whatever its mode
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", str(path))
        return usual(path)

    write("data/a.jsonl", "data/locked/b.jsonl")
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(CleanmixError, match=r"cannot list .*locked: Permission denied"):
        listed("data")
    assert listed("data/*.jsonl") == ["data/a.jsonl"]


def test_a_glob_leaves_out_what_a_run_wrote(write, listed):
    written = ["out/mix/hits.parquet", "out/mix/findings.json", "out/cache/hub/files/a.parquet"]
    write("data/a.parquet", *written)
    assert listed("**/*.parquet") == ["data/a.parquet"]


@pytest.fixture
def paged(hub, listed):
    """A listing of five pages, and a function that checks the files that come of it."""
    names = [f"data/{n // 4}/{n:03}.jsonl" for n in range(12)]
    hub.add("acme/web", dict.fromkeys([*names, "other/a.jsonl"], saved("", [{"text": "a"}])))
    hub.page = 3

    def is_whole():
        return listed("data/*/*.jsonl", repo="acme/web") == names

    return is_whole


def test_a_paged_listing_is_whole_and_no_page_is_asked_for_twice(hub, paged):
    hub.fail("/tree/", None, 429, 503, None, "cut")
    assert paged() and paged()
    assert [path.rpartition("/")[2] for path in hub.asked("/tree/")] == ["data"] * (5 + 3)


def test_a_listing_that_breaks_or_is_damaged_is_never_used(hub, paged, project):
    hub.fail("/tree/", None, refusal(404, "EntryNotFound"))
    with pytest.raises(CleanmixError, match="status 404"):
        paged()
    assert paged()
    (listing,) = (project.out / "cache/hub/listings").iterdir()
    os.truncate(listing, 500)
    assert paged()


def test_the_next_page_is_asked_of_the_same_host(hub, paged):
    link = f'<{hub.cdn}/elsewhere?recursive=true&cursor=0>; rel="next"'
    hub.fail("/tree/", Reply(body=[], headers={"Link": link}))
    assert paged()
    assert hub.asked("elsewhere") == []
