import glob
import os
import random
import warnings

import pytest

from pipelines._errors import CleanmixError, CleanmixWarning
from pipelines._recipe.model import Part
from pipelines._storage.hub import Hub
from pipelines._storage.listing import list_files


@pytest.fixture(params=["local", "hub"])
def place(request, tmp_path, cache):
    """Put files somewhere, and get a function that lists them."""

    def place(*files):
        where = {}
        if request.param == "hub":
            commit = request.getfixturevalue("hub").add("acme/web", dict.fromkeys(files, "x"))
            where = {"repo": "acme/web", "revision": commit}
        else:
            write(tmp_path, *files)
        return lambda *globs: names(Part(files=globs, **where), tmp_path, cache)

    return place


def write(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def names(location, folder, cache):
    return [file.name for file in list_files(location, folder, cache, "sources.web")]


@pytest.mark.filterwarnings("ignore:.*Wildcards pass over")
def test_globs_match_what_pythons_do(place, tmp_path_factory):
    draw, reference = random.Random(1), tmp_path_factory.mktemp("reference")
    files = {
        "/".join([*draw.choices(["a", "b1", "b2", ".c"], k=draw.randrange(4)), name])
        for name in draw.choices(["x.jsonl", "y1.jsonl", "y2.parquet", ".z.jsonl"], k=120)
    }
    write(reference, *files)
    find, matched = place(*files), 0
    for _ in range(120):
        folders = draw.choices(["a", "b?", "*", "**", "b[12]", ".c", "no"], k=draw.randrange(4))
        pattern = "/".join([*folders, draw.choice(["*", "**", "*.jsonl", "y[!1]*", "x.jsonl"])])
        found = glob.glob(pattern, root_dir=reference, recursive=True)  # noqa: PTH207
        if expected := sorted(set(found) & files):
            assert find(pattern) == expected, pattern
            matched += 1
        else:
            with pytest.raises(CleanmixError, match="no data file"):
                find(pattern)
    assert matched > 50


def test_globs_keep_their_order_and_give_a_file_once(place):
    find = place("a.jsonl", "b.jsonl", "c.jsonl")
    assert find("c.jsonl", "./*.jsonl") == ["c.jsonl", "a.jsonl", "b.jsonl"]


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
        assert find(pattern, pattern) == ["d/a.parquet", "d/x/b.parquet"]
    assert len(said) == 1


def test_wildcards_take_what_pyarrows_datasets_take(tmp_path, cache):
    import pyarrow.dataset

    write(tmp_path, "d/a.parquet", "d/k=_v/a_.parquet", "d/.tmp/a.parquet", *LEFTOVERS)
    theirs = pyarrow.dataset.dataset(tmp_path / "d", schema=pyarrow.schema([])).files
    with pytest.warns(CleanmixWarning):
        assert names(Part(files=str(tmp_path / "d")), tmp_path, cache) == sorted(theirs)


def test_a_name_whose_underscore_is_spelled_out_is_data(place):
    find = place("_d/a.jsonl", "_d/_b.jsonl", "e/_c.jsonl")
    with warnings.catch_warnings(action="error"):
        assert find("_d/*", "_d/_*") == ["_d/a.jsonl", "_d/_b.jsonl"]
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


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        ("date/*.parquet", "In ./: Did you mean 'data/'? Available: data/, notes.txt."),
        ("data/*.jsonl", "In data/: Available: train-0.parquet, train-1.parquet."),
        ("data/Train-0.parquet", "In data/: Did you mean 'train-0.parquet'?"),
    ],
)
def test_a_wrong_glob_is_named_with_what_is_there(place, pattern, said):
    find = place("data/train-0.parquet", "data/train-1.parquet", "notes.txt")
    with pytest.raises(CleanmixError) as raised:
        find("notes.txt", pattern)
    assert str(raised.value).startswith("sources.web: no data file of ")
    assert f"matches {pattern!r}. {said}" in str(raised.value)


def test_a_file_of_unknown_format_or_an_address_is_refused(place):
    find = place("data/a.jsonl", "data/b.bin")
    with pytest.raises(CleanmixError, match=r"sources\.web: data/b\.bin: .* no known format"):
        find("data/*")
    with pytest.raises(CleanmixError, match='write repo = "owner/name"'):
        find("hf://datasets/acme/web/data/*")


def test_local_files_may_lie_outside_the_recipes_folder(tmp_path, cache, monkeypatch):
    write(tmp_path, "data/a.jsonl", "work/sources.toml")
    monkeypatch.setenv("HOME", str(tmp_path))
    for pattern in ("../data/*", f"{tmp_path}/data/*", "~/data/*"):
        (file,) = list_files(Part(files=pattern), tmp_path / "work", cache, "sources.web")
        assert file.path.samefile(tmp_path / "data/a.jsonl")


def test_links_repeat_nothing_and_a_broken_one_is_an_error(tmp_path, cache):
    write(tmp_path, "data/a.jsonl")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/same.jsonl").symlink_to("a.jsonl")
    assert names(Part(files="**/*.jsonl"), tmp_path, cache) == ["data/a.jsonl"]
    (tmp_path / "data/gone.jsonl").symlink_to("nowhere")
    with pytest.raises(CleanmixError, match=r"gone\.jsonl is a broken link"):
        names(Part(files="**/*.jsonl"), tmp_path, cache)


def test_links_between_two_folders_do_not_loop(tmp_path, cache):
    write(tmp_path, "a/1.jsonl", "b/2.jsonl")
    (tmp_path / "a/b").symlink_to("../b")
    (tmp_path / "b/a").symlink_to("../a")
    assert names(Part(files="a/**"), tmp_path, cache) == ["a/1.jsonl", "a/b/2.jsonl"]


def test_a_glob_leaves_out_what_a_run_wrote(tmp_path, cache):
    written = ["out/mix/hits.parquet", "out/mix/findings.json", "out/cache/hub/files/a.parquet"]
    write(tmp_path, "data/a.parquet", *written)
    assert names(Part(files="**/*.parquet"), tmp_path, cache) == ["data/a.parquet"]


@pytest.fixture
def paged(hub):
    files = {f"data/{n // 10}/{n:03}.parquet": "x" for n in range(95)}
    commit, hub.page = hub.add("acme/web", files | {"other/a.parquet": "x"}), 20
    return Part(repo="acme/web", revision=commit, files="data/*/*.parquet"), sorted(files)


def test_a_paged_listing_is_whole_and_is_asked_for_once(hub, paged, tmp_path, cache):
    hub.fail("/tree/", None, 429, 503, None, "cut")
    assert names(paged[0], tmp_path, cache) == paged[1]
    assert names(paged[0], tmp_path, Hub(cache.folder)) == paged[1]
    assert [path.rpartition("/")[2] for path in hub.asked()] == ["data"] * (6 + 3)


def test_a_listing_that_breaks_or_is_damaged_is_never_used(hub, paged, tmp_path, cache):
    hub.fail("/tree/", None, 404)
    with pytest.raises(CleanmixError):
        names(paged[0], tmp_path, cache)
    assert names(paged[0], tmp_path, cache) == paged[1]
    (listing,) = (cache.folder / "listings").iterdir()
    os.truncate(listing, 500)
    assert names(paged[0], tmp_path, cache) == paged[1]
