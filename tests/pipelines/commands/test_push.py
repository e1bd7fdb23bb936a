import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from huggingface_hub import DatasetCard, snapshot_download

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._cli.datatrove import app
from pipelines._recipe.model import Source
from pipelines._recipe.sharing import limits_on_sharing
from shards import Feed, ShardError
from shards._manifest import read_chain
from support.processes import started, until
from support.projects import QUESTION, Project, files_of, texts
from support.standin import TOKEN

pytestmark = pytest.mark.slow


STORED = Path(__file__).parents[2] / "stored/v1"
BESIDE = {"README.md", "shares.svg", "sources.toml", "sources.lock"}
BESIDE |= {"tokenizer.json", "tokenizer_config.json"}


def make(folder, seed=0):
    project = Project(folder)
    project.tables["seed"] = seed
    project.source("web", [*texts("web", 90), QUESTION], license="MIT", validation_documents=3)
    project.source("math", texts("math", 60), license="CC-BY-4.0")
    project.mix("stable", 4, {"web": 3, "math": 1})
    project.mix("decay", 2, {"web": 1, "math": 1}, after="stable")
    project.run("decay")
    return project


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """Two builds whose shards have the same names and sizes, and other bytes."""
    return [make(tmp_path_factory.mktemp("build"), seed) for seed in (0, 1)]


@pytest.fixture
def own(builds, tmp_path):
    """A copy of the first, to change."""
    project = Project(shutil.copytree(builds[0].folder, tmp_path / "own"))
    project.tables = tomllib.loads((project.folder / "sources.toml").read_text())
    return project


@pytest.fixture(autouse=True)
def _signed_in(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)


def push(project, mix="decay", **options):
    return pipelines.push(mix, "me/mix", out=project.out, **options)


def repository(hub):
    return hub.repos["dataset", "me/mix"]


def served(folder):
    feed = Feed(folder)
    held = {name: each.tokens.tolist() for name, each in feed.validation().items()}
    return [(each.mix, each.tokens.tolist(), each.sources.tolist()) for each in feed], held


def checked_out(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def uploads(hub):
    return [path for method, path, _ in hub.requests if method == "PUT"]


def test_downloaded_elsewhere_a_chain_serves_the_same_batches(hub, builds, tmp_path):
    result = push(builds[0])
    push(builds[1])
    copy = tmp_path / "copy"
    snapshot_download("me/mix", repo_type="dataset", revision=result.commit, local_dir=copy)
    assert (
        served(copy / "decay") == served(builds[0].out / "decay") != served(builds[1].out / "decay")
    )
    assert pipelines.card(copy / "decay") == pipelines.card("decay", out=builds[0].out)
    for name in ("sources.toml", "sources.lock"):
        assert (copy / name).read_bytes() == (builds[0].folder / name).read_bytes()
    card = DatasetCard.load(copy / "README.md")
    assert pipelines.card(copy / "decay").markdown.partition("### Sources")[2] in card.text
    assert "(shares.svg)" in card.text


@pytest.mark.filterwarnings("ignore:.*no `license`")
def test_what_the_release_stored_can_be_pushed(hub, tmp_path):
    pipelines.push("decay_mix", "me/mix", out=shutil.copytree(STORED, tmp_path / "v1") / "out")
    copy = checked_out(repository(hub).files(), tmp_path / "copy")
    assert served(copy / "decay_mix") == served(STORED / "out/decay_mix")


def test_only_listed_files_go_and_none_has_eval_text_or_a_path(hub, own, tmp_path):
    pipelines.report(out=own.out, evidence=True)
    (own.out / "decay/notes.txt").write_text("private")
    listed = push(own, dry_run=True).files
    assert hub.requests == []
    push(own)
    there = repository(hub).files()
    chain = read_chain(own.out / "decay")
    named = {f"{mix.name}/{each.name}" for _, mix in chain for each in mix.stored}
    assert listed.keys() == named | BESIDE | {"stable/manifest.json", "decay/manifest.json"}
    assert listed == {name: len(there[name]) for name in there.keys() - {".gitattributes"}}
    for secret in ("lighthouse", str(tmp_path.parent), TOKEN):
        assert [name for name in there if secret.encode() in there[name]] == []


def test_a_dry_run_needs_no_token_and_a_push_does(hub, builds, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    assert push(builds[0], dry_run=True).commit is None
    with pytest.raises(CleanmixError, match="needs a token"):
        push(builds[0])
    assert hub.requests == []


def test_what_is_there_already_is_not_sent_again(hub, builds):
    push(builds[0], "stable")
    first = push(builds[0])
    decay = read_chain(builds[0].out / "decay")[-1][1]
    assert first.sent == sum(each.size for each in decay.stored)
    hub.requests.clear()
    second = push(builds[0])
    assert (second.changed, second.sent, second.commit) == (False, 0, first.commit)
    assert hub.asked("/commit/") == uploads(hub) == []


def test_at_every_commit_a_mix_is_whole_or_does_not_open(hub, builds, tmp_path, monkeypatch):
    monkeypatch.setattr("pipelines._storage.mirror.FILES_IN_COMMIT", 2)
    done = {push(build).commit: build for build in builds}
    for commit, files in repository(hub).commits.items():
        copy = checked_out(files, tmp_path / commit)
        for mix in ("stable", "decay"):
            if commit in done:
                assert files_of(copy / mix) == done[commit].files(mix)
            else:
                with pytest.raises(ShardError, match="not a built mix"):
                    Feed(copy / mix)
    assert len(repository(hub).commits) > 12


@pytest.mark.parametrize("commits", range(4))
def test_the_same_call_finishes_a_push_that_stopped_after_any_commit(hub, builds, commits):
    push(builds[1])
    hub.fail("/commit/", *[None] * commits, 400)
    with pytest.raises(CleanmixError, match="run the same command again"):
        push(builds[0])
    push(builds[0])
    there = repository(hub).files()
    assert all(
        there[path] == content
        for path, content in files_of(builds[0].out).items()
        if path.startswith(("stable/", "decay/"))
    )
    assert len(uploads(hub)) == len(set(uploads(hub)))


@pytest.mark.parametrize("commits", range(4))
def test_a_commit_whose_reply_is_lost_is_made_once(hub, builds, commits):
    push(builds[1])
    before = len(repository(hub).commits)
    hub.fail("/commit/", *[None] * commits, "cut")
    assert push(builds[0]).commit == repository(hub).branches["main"]
    assert len(repository(hub).commits) == before + 4


def test_a_large_file_that_fails_is_sent_again_and_its_address_is_not_shown(hub, builds):
    hub.fail("/cdn/", 400)
    push(builds[0])
    hub.fail("/cdn/", *[404] * 99)
    with pytest.raises(CleanmixError, match=r"upload to me/mix .* failed.*404.*/cdn/") as caught:
        push(builds[1])
    assert "signature" not in str(caught.value)


def test_the_shards_that_a_shorter_mix_lacks_go_and_the_users_files_stay(hub, builds):
    push(builds[0])
    files = repository(hub).files()
    more = {"decay/00001.bin": "old", "decay/notes.txt": "mine", "other/a.txt": "mine"}
    hub.add("me/mix", files | more | {"README.md": files["README.md"] + b"Thanks.\n"})
    result = push(builds[0])
    there = repository(hub).files()
    assert (
        there.keys() - files.keys() == {"decay/notes.txt", "other/a.txt"}
        and there.keys() > files.keys()
    )
    assert there["README.md"].endswith(b"Thanks.\n")
    assert "--include 'stable/*' --include 'decay/*'" in result.download


def test_a_report_and_a_mix_share_a_card(hub, own):
    pipelines.report(out=own.out)
    for _ in range(2):
        pipelines.publish("me/mix", out=own.out, private=True)
        push(own)
    card = repository(hub).files()["README.md"]
    assert card.count(b"## Training data") == card.count(b"## Benchmark overlap") == 1


@pytest.mark.parametrize("path", ["sources.toml", "decay/00000.bin"])
def test_a_file_of_the_users_is_not_overwritten(hub, builds, path):
    hub.add("me/mix", {path: "mine"})
    repository(hub).private = True
    with pytest.raises(CleanmixError, match=f"me/mix has a {path}"):
        push(builds[0])
    assert len(repository(hub).commits) == 1


@pytest.mark.parametrize("options", [{}, {"private": True}])
def test_a_new_repository_is_private(hub, builds, options):
    assert push(builds[0], dry_run=True, **options).private
    assert push(builds[0], **options).private and repository(hub).private


def test_a_public_repository_needs_public_each_time(hub, builds):
    assert not push(builds[0], public=True).private and not repository(hub).private
    head = repository(hub).branches["main"]
    hub.requests.clear()
    with pytest.raises(CleanmixError, match=r"exists and is public.*add --public"):
        push(builds[1])
    assert (repository(hub).branches["main"], uploads(hub)) == (head, [])
    assert push(builds[1], public=True).changed


def test_public_never_opens_a_private_repository(hub, builds):
    push(builds[0], "stable")
    assert push(builds[0], public=True).private and repository(hub).private
    with pytest.raises(CleanmixError, match="not both"):
        push(builds[0], public=True, private=True)


@pytest.mark.parametrize("glob", ["*.bin", "*.svg"])
def test_a_file_that_the_hub_ignores_is_an_error(hub, builds, glob):
    hub.add("me/mix", {".gitignore": glob})
    repository(hub).private = True
    with pytest.raises(CleanmixError, match=r"does not hold .*\.gitignore"):
        push(builds[0])
    assert ("decay/manifest.json" in repository(hub).files()) == (glob == "*.svg")


@pytest.mark.parametrize("meanwhile", ["another push", "a rebuild"])
def test_a_change_during_the_push_leaves_no_manifest(hub, own, monkeypatch, meanwhile):
    def answer(method, url, *request, usual=hub.answer):
        reply = usual(method, url, *request)
        if "/commit/" not in url:
            return reply
        if meanwhile == "a rebuild":
            (own.out / "decay/00000.bin").write_bytes(
                (own.out / "decay/00000.bin").read_bytes()[::-1]
            )
        else:
            hub.add("me/mix", repository(hub).files() | {"stable/00000.bin": "theirs"})
        return reply

    monkeypatch.setattr(hub, "answer", answer)
    with pytest.raises(CleanmixError, match=r"changed during|wrote there meanwhile"):
        push(own)
    assert not any("manifest" in path for path in repository(hub).files())


@pytest.mark.parametrize("damage", [lambda content: content[::-1], lambda content: content[1:]])
def test_a_damaged_shard_is_refused_before_anything_is_sent(hub, own, damage):
    path = own.out / "decay/00000.bin"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(CleanmixError, match=r"00000\.bin is .*damaged"):
        push(own)
    assert hub.asked("/commit/") == uploads(hub) == []


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("sources.math", {"text": "{text}!"}),
        ("mixes.stable", {"steps": 5}),
        ("mixes.decay", {"shares": {"web": 2, "math": 1}}),
        ("evals.quiz", {"answer": "{question}"}),
    ],
)
def test_a_recipe_that_no_longer_describes_the_shards_is_refused(own, table, change):
    kind, name = table.split(".")
    own.tables["mixes"]["later"] = {"steps": 1, "shares": {"web": 1}, "after": "decay"}
    assert push(own, recipe=own.recipe, dry_run=True).mixes == ("stable", "decay")
    own.tables[kind][name] |= change
    with pytest.raises(CleanmixError, match=f"^{kind}.* has changed since"):
        push(own, recipe=own.recipe, dry_run=True)


def test_an_absolute_path_is_refused_and_the_advised_link_keeps_the_batches(hub, own):
    own.tables["sources"]["math"]["files"] = str(own.folder / "math/*.jsonl")
    own.run("decay")
    before = served(own.out / "decay")
    with pytest.raises(CleanmixError, match="would publish that path"):
        push(own)
    assert hub.requests == []
    (own.folder / "link").symlink_to(own.folder / "math")
    own.tables["sources"]["math"]["files"] = "link/*.jsonl"
    own.run("decay")
    push(own)
    assert served(own.out / "decay") == before
    assert not any(str(own.folder).encode() in each for each in repository(hub).files().values())


@pytest.mark.parametrize("remedy", ["Remove its `audit_only`", "Give `drop` a rule"])
def test_shards_that_keep_an_eval_item_are_refused(hub, own, remedy):
    if "audit_only" in remedy:
        own.tables["sources"]["web"]["audit_only"] = True
    else:
        own.tables["decontam"] = {"drop": []}
    own.run("decay")
    with pytest.raises(CleanmixError, match=f"web of .* kept 1 document .*{remedy}"):
        push(own)
    assert hub.requests == []


def test_a_group_added_after_the_build_is_refused(own):
    own.tables["dedup"] = [{"sources": ["web"], "rule": "exact"}]
    with pytest.raises(CleanmixError, match=r"^dedup .* has changed since"):
        push(own, recipe=own.recipe, dry_run=True)


def test_an_item_of_an_eval_set_that_drops_nothing_is_no_leak_in_any_source(own):
    own.tables["sources"]["web"]["audit_only"] = own.tables["evals"]["quiz"]["audit_only"] = True
    own.run("decay")
    assert push(own, dry_run=True).mixes == ("stable", "decay")


def test_a_mix_of_too_many_files_is_refused_at_once(builds, monkeypatch):
    monkeypatch.setattr("pipelines._commands.push._MOST_IN_FOLDER", 5)
    with pytest.raises(CleanmixError, match="holds at most 5"):
        push(builds[0], dry_run=True)


def test_the_licence_of_text_that_is_only_held_out_is_warned_of_too(builds, own):
    assert push(builds[0], dry_run=True).warnings == ()
    own.source("books", texts("books", 9), license="CC-BY-NC-4.0", validation_documents=2)
    own.source("unused", texts("unused", 9), license="CC-BY-ND-4.0")
    own.run("decay")
    with pytest.warns(
        CleanmixWarning, match="books is under CC-BY-NC-4.0, which is non-commercial"
    ):
        assert len(push(own, dry_run=True).warnings) == 1


@pytest.mark.parametrize(
    ("license", "said"),
    [
        *((each, "") for each in ("MIT", "apache-2.0", "ODC-By", "CC BY 4.0", "CC0-1.0")),
        ("cc-by-nc-sa-4.0", "non-commercial and share-alike"),
        ("CC-BY-ND-4.0", "no-derivatives"),
        ("MIT, for research only", "does not know"),
        (None, "no `license`"),
    ],
)
def test_only_a_licence_that_asks_for_credit_at_most_passes_without_a_word(license, said):
    limits = " ".join(limits_on_sharing(Source(parts=[{"files": "a"}], license=license)))
    assert said in limits and bool(limits) == bool(said)


def test_a_killed_push_does_not_open_and_the_printed_lines_work_after_the_next(
    hub, builds, tmp_path
):
    programs = Path(sys.executable).parent
    arguments = ["push", "decay", "me/mix", "--out", str(builds[0].out)]
    hub.fail("/commit/", None, "stall")
    with started([programs / "datatrove", *arguments], tmp_path) as process:
        until(lambda: len(hub.asked("/commit/")) == 2)
        process.kill()
    half = checked_out(repository(hub).files(), tmp_path / "half")
    assert (half / "stable/00000.bin").exists()
    for mix in ("stable", "decay"):
        with pytest.raises(ShardError):
            Feed(half / mix)
    sent = uploads(hub)
    hub.add("me/mix", repository(hub).files() | {"other/00000.bin": "not needed"})
    printed = CliRunner().invoke(app, arguments, env={"COLUMNS": "40"}).stdout
    assert uploads(hub) == sent
    hub.add("me/mix", repository(hub).files() | {"decay/00000.bin": "a later commit"})
    download, verify = (shlex.split(line) for line in printed.splitlines()[-2:])
    hf = [sys.executable, "-m", "huggingface_hub.cli.hf"]
    quiet = os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1"}  # or it would ask PyPI
    assert (download[0], verify[0]) == ("hf", "datatrove")
    subprocess.run([*hf, *download[1:]], cwd=tmp_path, env=quiet, check=True)
    subprocess.run([programs / "datatrove", *verify[1:]], cwd=tmp_path, check=True)
    assert served(tmp_path / "mix/decay") == served(builds[0].out / "decay")
    assert (tmp_path / "mix/sources.lock").exists() and not (tmp_path / "mix/other").exists()
