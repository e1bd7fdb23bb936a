"""A run never deletes batches: every state that was saved loads from some folder."""

import json
import pickle
import random
import re
import shutil
from pathlib import Path

import pytest
import rich

import pipelines
from pipelines import CleanmixError
from pipelines._mix.folder import Staging
from shards import Feed, ShardError
from support.kills import run_killed
from support.projects import Project, files_of, texts

STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("original"))
    for name in ("web", "books"):
        project.source(name, texts(name, 200))
    project.mix("first", 6, {"web": 3, "books": 1})
    project.mix("main", 4, {"web": 1, "books": 1}, after="first")
    project.mix("branch", 2, {"books": 1}, after="first", after_step=3)
    run_all(project)
    return project


@pytest.fixture
def built(original, tmp_path):
    return original.copy_to(tmp_path / "own")


@pytest.fixture
def plain_disk(monkeypatch):
    """One with no hard links, on which two folders cannot be swapped in one step."""

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    monkeypatch.setattr(Staging, "exchange", lambda _: False)


def run_all(project):
    return pipelines.run_many(["main", "branch"], recipe=project.recipe, out=project.out, workers=1)


def served(feed):
    return [(batch.tokens.tobytes(), batch.sources.tobytes()) for batch in feed.batches(0)]


def saved(folder):
    feed = Feed(folder)
    return feed.state_dict() | {"step": len(feed) - 1}, served(feed)


def resumed(folder, state):
    """What a user does: try the folder that they trained from, and then the one an error names."""
    for _ in range(3):
        try:
            feed = Feed(folder)
            feed.load_state_dict(state)
            return feed
        except ShardError as error:
            named = re.search(r"Feed\('(.+?)'\)|(?:opens|is) in (\S+)\.$", str(error))
            assert named, error
            folder = Path(named[1] or named[2])
    raise AssertionError(f"the errors lead in a circle, to {folder}")


def kept(project):
    folders = sorted(project.out.glob(".earlier/*"))
    return {each.name: sorted(mix.name for mix in each.glob("[!.]*")) for each in folders}


def test_a_replaced_build_is_kept_with_the_mixes_that_rest_on_it(built):
    before = {name: built.files(name) for name in ("first", "main", "branch")}
    first, (state, batches) = Feed(built.out / "first").build_id, saved(built.out / "main")
    pickled = pickle.dumps(Feed(built.out / "main"))
    built.tables["seed"] = 1
    result = built.run()
    folder = built.out / ".earlier" / first
    assert [(each.folder, each.mixes) for each in result.kept] == [(folder, tuple(sorted(before)))]
    assert {name: files_of(folder / name) for name in before} == before
    assert result.stale == ("branch",) and not (built.out / "branch").exists()
    with pytest.raises(ShardError, match=re.escape(f"Open Feed({str(folder / 'main')!r})")):
        Feed(built.out / "main").load_state_dict(state)
    assert served(resumed(built.out / "main", state)) == served(pickle.loads(pickled)) == batches
    with pytest.raises(ShardError, match=f"is in {folder}/branch"):
        Feed(built.out / "branch")
    with pytest.raises(CleanmixError, match=f"is in {folder}/branch"):
        pipelines.verify("branch", out=built.out)


def test_each_command_opens_a_kept_build_as_it_did(built):
    def results(out, to):
        pipelines.export("main", format="llmc", to=built.folder / to, out=out)
        exported = {n: b for n, b in files_of(built.folder / to).items() if n.endswith(".bin")}
        verified = pipelines.verify("main", out=out, workers=1)
        report = pipelines.report("main", out=out, evidence=True)
        rows = pipelines.inspect("main", step=7, out=out).rows
        return exported, verified.ok, verified.complete, report.build_id, report.sources, rows

    before = results(built.out, "one")
    built.tables["seed"] = 1
    (folder,) = (each.folder for each in built.run().kept)
    assert results(folder, "other") == before and all(before)
    assert not (folder / "cache").exists()
    with pytest.raises(CleanmixError, match=f"holds kept builds. Run with --out {built.out}"):
        built.run(out=folder)


def test_the_mixes_before_it_are_links_and_the_run_gives_the_disk_held(built, capsys):
    old = built.files("main")
    built.tables["mixes"]["main"]["steps"] = 5
    result = built.run()
    ((folder, mixes),) = ((each.folder, each.mixes) for each in result.kept)
    assert mixes == ("first", "main") and result.stale == ()
    for name in ("first/00000.bin", "main/tokenizer.json"):
        assert (folder / name).samefile(built.out / name)
    changed = sum(len(data) for name, data in old.items() if data != built.files("main")[name])
    assert (
        changed < result.kept_bytes < changed + 100 + len(files_of(folder)[".origin/main.json"]) * 2
    )
    assert built.run().kept_bytes == result.kept_bytes
    rich.print(result)
    assert folder.name in (said := "".join(capsys.readouterr().out.split()))
    assert "datatroveclean--earlier--out" in said


def test_a_recipe_that_returns_gets_its_build_back_without_any_work(built):
    before, rows = files_of(built.out / "main"), (built.folder / "web/000.jsonl").read_bytes()
    built.write("web/000.jsonl", texts("other", 200))
    newer = run_all(built).mixes[0].build_id
    (built.folder / "web/000.jsonl").write_bytes(rows)
    shutil.rmtree(built.out / "cache")
    result = run_all(built)
    assert (result.scanned, result.tokenized) == (0, 0) and built.files("main") == before
    assert kept(built) == {newer: ["branch", "first", "main"]}


def test_a_build_that_is_made_again_by_another_recipe_is_not_kept_twice(built):
    built.tables["seed"] = 1
    newer = run_all(built).mixes[0].build_id
    built.tables |= {"seed": 0, "decontam": {"audit": ["9-gram"]}}
    run_all(built)
    assert list(kept(built)) == [newer]


def test_nothing_is_kept_of_a_pilot_or_where_the_batches_stay(built):
    built.tables["decontam"] = {"audit": ["9-gram"]}
    assert built.run().kept == ()
    for built.tables["seed"] in (1, 2):
        assert built.run(out=built.out / "pilot", scale=0.5).kept == ()
    assert not list(built.out.rglob(".earlier"))


def test_a_build_with_a_damaged_manifest_is_kept_unless_its_shards_are_the_new_ones(built):
    manifest, (state, batches) = built.files("first")["manifest.json"], saved(built.out / "main")
    (built.out / "first/manifest.json").write_text("{")
    assert built.run().kept == ()
    (built.out / "first/manifest.json").write_text("{")
    built.tables["seed"] = 1
    (folder,) = (each.folder for each in built.run().kept)
    (folder / "first/manifest.json").write_bytes(manifest)
    assert served(resumed(built.out / "main", state)) == batches


def test_a_later_mix_with_a_file_of_the_users_stays_and_says_where_it_opens(built):
    (built.out / "branch/notes.txt").write_text("mine")
    state, batches = saved(built.out / "branch")
    built.tables["seed"] = 1
    built.run()
    assert (built.out / "branch/notes.txt").exists()
    assert served(resumed(built.out / "branch", state)) == batches
    (built.out / "branch/notes.txt").unlink()
    built.run("branch")
    assert len(kept(built)) == 1


def test_a_frozen_mix_is_not_replaced_by_a_kept_one(built):
    built.tables["seed"] = 1
    built.run()
    built.tables["seed"], built.tables["mixes"]["main"]["frozen"] = 0, True
    with pytest.raises(CleanmixError, match="main is frozen"):
        built.run()


@pytest.mark.slow
def test_only_clean_earlier_deletes_kept_builds(built):
    def clean(**options):
        return pipelines.clean(recipe=built.recipe, out=built.out, **options)

    for built.tables["seed"] in (1, 2, 3):
        held = built.run().kept_bytes
    one, *others = kept(built)
    clean()
    clean(earlier=[])
    assert clean(earlier=True, dry_run=True).freed == held
    with pytest.raises(CleanmixError, match=f"has no 'main'.*{one}"):
        clean(earlier=[one, "main"])
    (mine := built.out / ".earlier" / one / "first/model.pt").touch()
    with pytest.raises(CleanmixError, match=f"{mine} was not written by cleanmix"):
        clean(earlier=True)
    mine.unlink()
    assert len(kept(built)) == 3
    clean(earlier=[one])
    assert list(kept(built)) == others
    clean(earlier=True)
    assert not (built.out / ".earlier").exists() and len(Feed(built.out / "main")) == 10


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")
@pytest.mark.parametrize("sample", ["v1", "v2"])
def test_a_state_of_an_older_release_loads_after_the_upgrade(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / sample, tmp_path / "moved"))
    state, batches = json.loads(Path("feed-state.json").read_text()), served(Feed("out/decay_mix"))
    pipelines.lock(update=["algorithm"])
    recipe = Path("sources.toml").read_text()
    for text in (recipe, recipe.replace("seed = ", "seed = 1").replace("frozen = true", "")):
        Path("sources.toml").write_text(text)
        pipelines.run("decay_mix", workers=1)
        feed = resumed(Path("out/decay_mix"), state)
        assert feed.step == state["step"] and served(feed) == batches
    assert feed.folder.parents[1].name == ".earlier"
    assert pipelines.report(out=feed.folder.parent).build_id == state["build_id"]


def edit(project, rng):
    """Each has few outcomes, so that the recipe often returns to an earlier build."""
    mixes = project.tables["mixes"]
    last = next(name for name in ("branch", "renamed") if name in mixes)
    match rng.randrange(7):
        case 0:
            project.tables["seed"] = rng.randrange(2)
        case 1:
            project.write("web/000.jsonl", texts("web", rng.choice([200, 201])))
        case 2:
            mixes[rng.choice(list(mixes))]["steps"] = rng.choice([4, 6])
        case 3:
            mixes[last]["after"] = rng.choice(["first", "main"])
        case 4:
            mixes[rng.choice(["branch", "renamed"])] = mixes.pop(last)
        case 5:
            project.tables["decontam"] = {"audit": [rng.choice(["9-gram", "10-gram"])]}
        case 6:
            mixes["main"]["shares"]["web"] = rng.choice([1, 2])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("seed", "length"),
    [(0, 6), *(pytest.param(n, 40, marks=pytest.mark.slow) for n in range(1, 3))],
)
def test_every_state_ever_saved_loads_after_any_edits_runs_and_kills(built, request, seed, length):
    if seed % 2:
        request.getfixturevalue("plain_disk")
    rng, states = random.Random(seed), {}
    for _ in range(length):
        for manifest in built.out.glob("[!.]*/manifest.json"):
            state, batches = saved(manifest.parent)
            states[state["build_id"]] = manifest.parent, state, batches
        for _ in range(rng.randint(0, 2)):
            edit(built, rng)
        mix = rng.choice(sorted(built.tables["mixes"]))
        if rng.random() < 0.5:
            run_killed(built, mix, rng.randrange(60))
        else:
            built.run(mix)
        for folder, state, batches in states.values():
            assert served(resumed(folder, state))[: len(batches)] == batches
        assert all(len(Feed(each.parent)) for each in built.out.glob(".earlier/*/*/manifest.json"))
    assert len(states) > 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("change", [{"seed": 1}, {"decontam": {"audit": ["9-gram"]}}])
def test_no_kill_between_two_renames_loses_a_build(built, plain_disk, change):
    states = {name: saved(built.out / name) for name in ("first", "main", "branch")}
    start, number = shutil.copytree(built.out, built.folder / "start"), -1
    while True:
        built.tables |= change
        if not run_killed(built, "first", number := number + 1, ["os.rename"]):
            break
        for then in (lambda: None, lambda: built.run("first")):
            built.tables["seed"] = 2
            then()
            for name, (state, batches) in states.items():
                assert served(resumed(built.out / name, state)) == batches
        built.tables["seed"] = 0
        shutil.rmtree(built.out)
        shutil.copytree(start, built.out)
    assert number > 3
