import logging
import shutil
import traceback

import pytest
from huggingface_hub import constants

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from support.published import saved
from support.standin import TOKEN, TRIES, Reply, refusal

CONVERTED = {"revision": "refs/convert/parquet", "split": "train"}


def rows(*names):
    """Files of one row each, whose text is the file's name."""
    return {name: saved(name, [{"text": name}]) for name in names}


@pytest.fixture
def fetch(read):
    def fetch(**keys):
        keys = keys if "split" in keys else {"files": "data/*", **keys}
        return [document.text for document in read(repo="acme/web", **keys)]

    return fetch


def test_a_missing_repository_is_named_and_no_lock_is_written(hub, fetch, tmp_path):
    with pytest.raises(CleanmixError, match=r"sources\.web: The Hub has no dataset named acme/web"):
        fetch()
    assert not (tmp_path / "sources.lock").exists()


@pytest.mark.parametrize("revision", ["mian", "0" * 40])
def test_a_branch_or_a_written_commit_that_does_not_exist_is_refused(hub, fetch, revision):
    hub.add("acme/web", {"data/a.jsonl": "a"})
    with pytest.raises(CleanmixError, match=f"acme/web has no revision '{revision}'"):
        fetch(revision=revision)
    assert hub.asked("/tree/") == []


@pytest.mark.parametrize("name", ["data/a.parquet", "data/a.jsonl"])
def test_a_gated_repository_says_where_to_ask_and_then_works(hub, fetch, monkeypatch, name):
    hub.add("acme/web", rows(name))
    hub.repos["dataset", "acme/web"].gated = True
    with pytest.raises(CleanmixError, match=f"is gated.*{hub.url}/datasets/acme/web.*HF_TOKEN"):
        fetch()
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert fetch() == [name]


def test_a_renamed_repository_works_and_says_its_new_name(hub, fetch):
    commit = hub.add("newco/web", rows("data/a.parquet", "data/b.parquet"))
    hub.renamed["acme/web"], hub.page = "newco/web", 1
    with pytest.warns(CleanmixWarning, match=f"acme/web has been renamed to newco/web.*{commit}"):
        assert fetch() == ["data/a.parquet", "data/b.parquet"]


@pytest.mark.parametrize("keys", [{"files": "data/*"}, {"files": "*"}, {"split": "test"}])
def test_a_script_only_repository_is_an_error(hub, fetch, keys):
    hub.add("acme/web", {"web.py": "raise SystemExit", "README.md": "", "dataset_infos.json": "{}"})
    with pytest.raises(CleanmixError, match=r"loading script \(web.py\).*refs/convert/parquet"):
        fetch(**keys)
    assert hub.downloads() == []


def convert(hub, *folders):
    files = {f"{each}/0000.parquet": saved(".parquet", [{"text": each}]) for each in folders}
    files[".gitattributes"] = ""
    return hub.add("acme/web", files, branch="refs/convert/parquet")


@pytest.mark.filterwarnings("ignore:.*can vanish")
def test_the_conversion_can_be_pinned_with_a_warning_that_comes_true(hub, fetch, project):
    commit = convert(hub, "default/train")
    for _ in ("pinning", "pinned"):
        with pytest.warns(CleanmixWarning, match="can vanish"):
            assert fetch(**CONVERTED) == ["default/train"]
    del hub.repos["dataset", "acme/web"].commits[commit]
    assert fetch(**CONVERTED) == ["default/train"]
    shutil.rmtree(project.out)
    with pytest.raises(CleanmixError, match=r"history was rewritten.*lock --update"):
        fetch(**CONVERTED)


@pytest.mark.filterwarnings("ignore:.*can vanish")
def test_the_configs_of_a_conversion_are_kept_apart(hub, fetch):
    parts = [f"fr/train-part{n}" for n in range(11)]
    convert(hub, "en/train", "en/test", "fr/test", *parts)
    with pytest.raises(CleanmixError, match=r"give `config`\. Available: en, fr"):
        fetch(**CONVERTED)
    assert fetch(**CONVERTED, config="en") == ["en/train"]
    assert fetch(**CONVERTED, config="fr") == parts


def test_a_dataset_that_was_never_converted_says_so(hub, fetch):
    hub.add("acme/web", {"web.py": ""})
    with pytest.raises(CleanmixError, match="has not converted acme/web"):
        fetch(**CONVERTED)


@pytest.mark.parametrize(
    ("route", "reply", "said"),
    [
        ("/resolve/", refusal(402, "EgressLimitReached"), "quota.*Trying again does not help"),
        ("/cdn/", refusal(402, "EgressLimitReached"), "quota.*Trying again does not help"),
        ("/cdn/", Reply(400, b"<h1>400</h1>"), "very large file.*pip install hf_xet"),
        ("/resolve/", Reply(403), "status 403.*Your token"),
    ],
)
def test_a_refusal_that_will_not_pass_is_explained_at_once(hub, fetch, route, reply, said):
    hub.add("acme/web", {"data/a.parquet": "a"})
    hub.fail(route, reply)
    with pytest.raises(CleanmixError, match=said):
        fetch()
    assert len(hub.asked(route)) == 1


@pytest.mark.parametrize("path", ["data/../../../x.jsonl", "/x.jsonl", "data//x.jsonl"])
def test_a_listed_path_cannot_leave_the_cache(hub, fetch, path):
    hub.add("acme/web", {"data/a.jsonl": "a"})
    hub.fail("/tree/", Reply(body=[{"type": "file", "path": path, "size": 1, "oid": "0" * 40}]))
    with pytest.raises(CleanmixError, match="could leave the cache folder"):
        fetch()
    assert hub.downloads() == []


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", [1], [{"path": "data/a.jsonl"}]])
@pytest.mark.parametrize("route", ["/revision/", "/tree/"])
def test_a_reply_that_is_not_the_hubs_is_named(hub, fetch, route, body):
    hub.add("acme/web", {"data/a.jsonl": "a"})
    hub.fail(route, Reply(body=body))
    with pytest.raises(CleanmixError, match="HF_ENDPOINT"):
        fetch()


@pytest.mark.parametrize("switch", [True, False], ids=["HF_HUB_OFFLINE", "unreachable"])
def test_offline_a_cached_commit_never_stands_in_for_another(hub, fetch, monkeypatch, switch):
    first = hub.add("acme/web", rows("data/old.jsonl"))
    assert fetch(revision=first) == ["data/old.jsonl"]
    second = hub.add("acme/web", rows("data/new.jsonl"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True) if switch else hub.close()
    for revision in (second, "main"):
        with pytest.raises(CleanmixError, match=f"{revision[:12]} is not in the cache"):
            fetch(revision=revision)
    assert fetch(revision=first) == ["data/old.jsonl"]


@pytest.mark.parametrize("token", [TOKEN, f"{TOKEN}\x01", f"{TOKEN}é"])
def test_the_token_is_in_no_message_log_or_file(hub, fetch, tmp_path, monkeypatch, caplog, token):
    monkeypatch.setenv("HF_TOKEN", token)
    caplog.set_level(logging.DEBUG)
    hub.add("acme/web", {"data/a.parquet": "a"})
    hub.fail("/resolve/", Reply(403, {"error": f"Bad header: Bearer {TOKEN}"}))
    with pytest.raises(CleanmixError, match=r"status 403|a character that no token") as raised:
        fetch()
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert TOKEN not in "".join(traceback.format_exception(raised.value)) + caplog.text
    assert TOKEN.encode() not in b"".join(written)


def test_a_rate_limit_that_never_lifts_ends(hub, tmp_path):
    hub.add("acme/web", {})
    hub.fail("/revision/", *[429] * TRIES)
    (tmp_path / "sources.toml").write_text('[sources.web]\nrepo = "acme/web"\nfiles = "*"\n')
    with pytest.raises(CleanmixError, match="rate limit"):
        pipelines.lock(recipe=tmp_path / "sources.toml", out=tmp_path / "out")
