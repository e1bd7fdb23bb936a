"""What a card or a conversion says of a split is refused until the recipe says it too."""

import json
import re
import tomllib

import pyarrow.parquet as pq
import pytest
from pyarrow import BufferReader

import pipelines
from pipelines import CleanmixError
from support.published import saved

ROWS = [
    {"text": f"row {n}", "toxic": n % 2 == 1, "score": n / 2, "lang": ["en", "fr", "de"][n % 3]}
    for n in range(12)
]
PARQUET = saved(".parquet", ROWS)
CONVERSION = "refs/convert/parquet"


@pytest.fixture
def served(project):
    def served(**keys):
        split = {} if "files" in keys else {"split": "train"}
        project.tables["sources"]["web"] = {"repo": "acme/web", **split, **keys}
        shown = pipelines.inspect(source="web", limit=99, recipe=project.recipe, out=project.out)
        return sorted(document.text for document in shown.documents)

    return served


def serve(hub, files, **settings):
    config = {"config_name": "default", "data_files": "data/*", **settings}
    card = f"---\nconfigs: {json.dumps([config])}\n---\n"
    return hub.add("acme/web", {"README.md": card, **files})


def advice(served, key, **keys):
    with pytest.raises(CleanmixError, match=r"^sources\.web") as error:
        served(**keys)
    found = re.search(rf"\b{key} = .*?(?=\. To |,? (in place|with no))", str(error.value))
    return found and tomllib.loads(found[0])


@pytest.mark.parametrize(
    "filters",
    [
        [["toxic", "==", False]],
        [[["toxic", "!=", True], ["lang", "in", ["en", "fr"]]]],
        [["score", ">", 1], ["score", "<=", 4]],
        [["score", ">=", 1], ["score", "<", 4.0]],
    ],
)
def test_the_advised_where_serves_the_rows_that_the_filters_keep(hub, served, filters):
    serve(hub, {"data/a.parquet": PARQUET}, filters=filters)
    kept = pq.read_table(BufferReader(PARQUET), filters=filters)["text"].to_pylist()
    assert served(**advice(served, "where")) == sorted(kept)
    assert len(served(**advice(served, "files"))) == 12


def test_a_where_of_the_users_must_be_as_narrow_and_is_kept_in_the_advice(hub, served):
    serve(hub, {"data/a.parquet": PARQUET}, filters=[["score", ">=", 4]])
    assert served(where={"score": {"min": 5}}) == ["row 10", "row 11"]
    line = advice(served, "where", where={"score": {"min": 1}, "lang": "de"})
    assert served(**line) == ["row 11", "row 8"]


@pytest.mark.parametrize(
    "filters", [[["lang", "!=", "en"]], [[["lang", "=", "en"]], [["toxic", "=", True]]], "odd"]
)
def test_filters_that_where_cannot_say_leave_only_files(hub, served, filters):
    serve(hub, {"data/a.parquet": PARQUET}, filters=filters)
    assert advice(served, "where") is None
    assert len(served(**advice(served, "files"))) == 12


@pytest.mark.parametrize(
    ("name", "content", "settings", "key"),
    [
        ("a.json", '{"data": [{"text": "a"}, {"text": "b"}]}', {"field": "data"}, "records"),
        ("a.csv", "1,a\n2,b\n", {"column_names": ["id", "text"]}, "columns"),
    ],
)
def test_other_settings_come_with_their_line(hub, served, name, content, settings, key):
    serve(hub, {f"data/{name}": content}, **settings)
    assert served(**advice(served, key)) == ["a", "b"]


def test_settings_that_change_no_row_need_nothing(hub, served):
    serve(hub, {"data/a.csv": "id;text\n1;a\n"}, sep=";", description="Words", license="mit")
    assert served() == ["a"]


def test_a_split_that_the_card_joins_with_its_test_split_is_refused(hub, served):
    serve(hub, {f"data/{name}.jsonl": json.dumps({"text": name}) for name in ("train", "test")})
    assert served(**advice(served, "files")) == ["train"]


def test_a_test_split_may_be_asked_for_by_name(hub, served, recwarn):
    hub.add("acme/web", {f"{name}.jsonl": json.dumps({"text": name}) for name in ("train", "test")})
    assert served(split="test") == ["test"]
    assert [each for each in recwarn if each.category is pipelines.CleanmixWarning] == []


@pytest.mark.filterwarnings("ignore:.*can vanish")
@pytest.mark.parametrize("keys", [{}, {"files": "default"}, {"files": "*/*/*"}])
def test_a_split_that_the_hub_cut_short_is_refused_until_it_is_named(hub, served, keys):
    names = [f"default/partial-train/000{n}.parquet" for n in range(2)]
    hub.add("acme/web", dict.fromkeys(names, PARQUET), branch=CONVERSION)
    line = advice(served, "files", revision=CONVERSION, **keys)
    assert line == {"files": "default/partial-train/*.parquet"}
    assert len(served(revision=CONVERSION, **line)) == 24


@pytest.mark.filterwarnings("ignore:.*can vanish")
@pytest.mark.parametrize(
    ("revision", "name", "said"),
    [("main", "data/a.parquet", "where = "), (CONVERSION, "x/partial-train/0000.parquet", "5 GB")],
)
def test_the_globs_of_an_older_lock_are_looked_at_again(hub, project, revision, name, said):
    commit = serve(hub, {name: PARQUET}, filters=[["toxic", "==", False]])
    if revision == CONVERSION:
        commit = hub.add("acme/web", {name: PARQUET}, branch=CONVERSION)
    project.tables["sources"]["web"] = {"repo": "acme/web", "revision": revision, "split": "train"}
    (project.folder / "sources.lock").write_text(
        'format = 1\n[recipes."sources.toml"]\nalgorithm = 2\n[[recipes."sources.toml".pins]]\n'
        f'name = "sources.web"\nrepo = "acme/web"\nrevision = "{revision}"\ncommit = "{commit}"\n'
        f'split = "train"\nfiles = ["{name}"]\n'
    )
    pipelines.lock(recipe=project.recipe, out=project.out)
    assert hub.requests == []
    with pytest.raises(CleanmixError, match=said):
        pipelines.lock(recipe=project.recipe, out=project.out, update="algorithm")
