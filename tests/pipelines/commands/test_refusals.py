"""A mistake stops the run with a message that names it, and leaves no half-written output."""

import re
from pathlib import Path

import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._mix import build
from support.projects import QUESTION, texts


@pytest.fixture
def project(project):
    project.source("web", texts("web", 50))
    project.mix("main", 2, {"web": 1})
    return project


def refused(project, pattern, **options):
    with pytest.raises(ValueError, match=pattern):
        project.run(**options)
    assert {path.name for path in project.out.glob("*")} <= {"cache", ".lock"}


@pytest.mark.parametrize(
    ("keys", "pattern"),
    [
        ({"text": "{txet}"}, r"sources\.web: web/000\.jsonl.*txet.*text"),
        ({"files": "web/*.parquet"}, r"sources\.web: .*web/\*\.parquet"),
        ({"max_epoch": 2}, r"max_epoch.*Did you mean 'max_epochs'"),
        ({"where": {"text": "nothing"}}, r"no document to train on.* 50 fail `where`"),
        ({"where": {"score": 1}}, r"score.*text"),
    ],
)
def test_a_wrong_column_glob_or_key(project, keys, pattern):
    project.tables["sources"]["web"] |= keys
    refused(project, pattern)


def test_a_wrong_share_or_mix(project):
    refused(project, "no mix 'mian'. Did you mean 'main'", mix="mian")
    project.mix("main", 2, {"wbe": 1})
    refused(project, "no source 'wbe'.*Available: web")


def test_an_empty_eval_set(project):
    project.write("quiz.jsonl", [])
    refused(project, r"evals\.quiz")


@pytest.mark.parametrize("rows", [[""], [QUESTION]])
def test_a_source_with_a_share_and_nothing_to_keep(project, rows):
    project.source("web", rows)
    refused(project, r"sources\.web has a share in main, but no document")


def test_a_later_mix_that_lacks_data_stops_the_run_before_the_first_is_written(project):
    project.mix("later", 500, {"web": 1}, after="main")
    refused(project, r"end of later, web must give 64,257 tokens", mix="later")


@pytest.mark.parametrize("sources", [2, 9])
def test_a_schedule_past_the_manuals_limit(project, sources):
    manual = (Path(__file__).parents[3] / "docs/formats.md").read_text()
    (limit,) = re.findall(r"Sources times the steps.*\| ([\d,]+) \|", manual)
    shares = {f"s{n}": 10**15 + n for n in range(sources)}
    project.tables["sources"] = {name: {"generator": "brackets"} for name in shares}
    project.mix("main", int(limit.replace(",", "")) // sources + 1, shares, rows=1, seq_len=1)
    for command in (project.plan, project.run):
        with pytest.raises(CleanmixError, match=rf"mixes\.main: .* {limit}\. Give the shares"):
            command()


def test_a_missing_tokenizer(project):
    del project.tables["tokenizer"]
    refused(project, r"needs a \[tokenizer\]")


def test_code_runs_only_when_trusted(project):
    (project.folder / "maker.py").write_text("raise SystemExit('ran')")
    project.tables["sources"]["web"] = {"generator": "maker:make"}
    refused(project, "maker:make.*--trust-code")


def test_a_generator_that_gives_only_leaks_does_not_run_for_ever(project):
    (project.folder / "leaky.py").write_text(f"def make(seed, block): return [{QUESTION!r}]")
    project.tables["sources"]["web"] = {"generator": "leaky:make"}
    refused(project, "last 64 blocks gave nothing to keep", trust_code=True)


def test_a_file_that_changes_during_the_run(project, monkeypatch):
    write_shards = build.write_shards

    def meddle(*arguments):
        project.source("web", texts("other", 50))
        return write_shards(*arguments)

    monkeypatch.setattr(build, "write_shards", meddle)
    with pytest.raises(CleanmixError, match=r"000\.jsonl changed during the run"):
        project.run()
    assert not (project.out / "main").exists()


@pytest.mark.parametrize("name", ["checkpoint.pt", ".git", "validation/notes.txt"])
def test_a_users_file_in_a_mix_folder_is_never_deleted(project, name):
    project.run()
    path = project.out / "main" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    project.mix("main", 3, {"web": 1})
    with pytest.raises(CleanmixError, match="was not written by cleanmix"):
        project.run()
    assert path.read_text() == "mine"


def test_another_tools_folder_is_never_replaced(project):
    project.write("out/main/manifest.json", [{"theirs": True}])
    project.write("out/main/000007.bin", ["theirs"])
    before = project.files()
    with pytest.raises(CleanmixError, match="was not written by cleanmix"):
        project.run()
    assert project.files() == before


def test_a_users_files_in_the_cache_folder_are_never_deleted(project):
    names = ["partial/thesis.txt", "hub/partial/thesis.txt", "hub/files/a/b/c/thesis.txt"]
    for name in names:
        project.write(f"out/cache/{name}", ["mine"])
    project.run()
    pipelines.clean(recipe=project.recipe, out=project.out)
    assert all((project.out / "cache" / name).exists() for name in names)


def test_a_pilot_never_replaces_a_full_build(project):
    project.run()
    with pytest.raises(CleanmixError, match="holds a full build"):
        project.run(scale=0.5)
    assert project.run(scale=0.5, out=project.out / "pilot").tokenized == 0


def test_the_epochs_that_the_message_asks_for_are_enough_for_the_whole_chain(project):
    project.mix("main", 30, {"web": 1})
    project.mix("later", 30, {"web": 1}, after="main")
    with pytest.raises(CleanmixError) as caught:
        project.run("later")
    (asked,) = re.findall(r"set max_epochs = ([\d.]+) ", str(caught.value))
    project.tables["sources"]["web"]["max_epochs"] = float(asked)
    assert project.run("later").mixes[1].sources[0].epochs == pytest.approx(float(asked), abs=0.01)


@pytest.mark.parametrize(
    "damage", [b"{not json}\n", b"version https://git-lfs.github.com/spec/v1\n"]
)
def test_damage_stops_the_run_exactly_when_its_unit_is_needed(project, small_windows, damage):
    rows = [*texts("web", 8, words=(9, 9)), *texts("web", 32, words=(300, 300))]
    project.source("web", rows, files=40, order="listed")
    (project.folder / "web/017.jsonl").write_bytes(damage)
    project.mix("main", 10, {"web": 1})
    result = project.run()
    assert result.mixes[0].sources[0].documents < 18
    project.mix("main", 120, {"web": 1})
    for _ in range(2):
        with pytest.raises(CleanmixError, match=r"017\.jsonl"):
            project.run()


@pytest.mark.parametrize(
    "command",
    [
        lambda where: pipelines.run("main", out=where),
        lambda where: pipelines.run("main", cache=where),
        lambda where: pipelines.plan("main", out=where),
        lambda where: pipelines.lock(out=where),
        lambda where: pipelines.clean(out=where),
        lambda where: pipelines.scan(out=where),
        lambda where: pipelines.scan(keep=where),
        lambda where: pipelines.report(out=where),
        lambda where: pipelines.export("main", format="olmo", to=where),
    ],
)
@pytest.mark.parametrize("where", ["s3://bucket/run", Path("gs://bucket/run")])
def test_an_address_is_not_taken_for_a_folder(project, monkeypatch, command, where):
    monkeypatch.chdir(project.recipe.parent)
    with pytest.raises(CleanmixError, match="looks like an address"):
        command(where)
    assert not [*project.folder.glob("??:")]
