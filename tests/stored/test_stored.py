"""What a release stored opens in every later one. Never regenerate a sample: add a folder.

`v1` has format 1 of the lock, manifest, trace, findings, origin, report and feed state, and was
built under algorithm 1. `v2` was built under algorithm 2. It has the keys and columns that those
formats gained, and format 1 of the duplicates, a scan's findings, `export.json` and
`trained_on.json`. `v3` has a kept build, with warnings in its manifest, and the lock's
`tokenizers`, `card` and `renamed_to`. `changed` has a chain with a change in mid-training: each
mix with its own recipe, and the lock's `frozen`. `sweep` has a sweep with its runs and one
result. `held_out` has a mix with its tables of validation documents, and a group with `against`.
`similar` has 0.1.0's scan and report under that rule, and in `scored.json` 0.2.0's report with
the scores of `logs`. The texts are model-written.
"""

import json
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

import pipelines
from pipelines import CleanmixError, CleanmixWarning
from pipelines._lock.lock import pin_recipe
from pipelines._mix.details import details_of
from pipelines._storage.hub import Hub
from pipelines._sweeps.results import read_sweep
from shards import Feed, ShardError
from shards._manifest import read_manifest
from support.projects import documents_of, files_of

pytestmark = pytest.mark.filterwarnings("ignore::pipelines.CleanmixWarning")


def in_a_copy(*samples):
    return pytest.mark.parametrize("sample", samples, indirect=True)


@pytest.fixture(autouse=True)
def sample(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "moved"))
    return request.param


def read(path):
    return json.loads(Path(path).read_text())


def holds(new, old):
    """A later release may add keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@in_a_copy("v1", "v2")
def test_the_mixes_open_and_the_feed_resumes(sample):
    feed = Feed("out/decay_mix")
    feed.load_state_dict(read("feed-state.json"))
    assert [batch.step for batch in feed] == [9, 10, 11, 12, 13]
    assert feed.validation(seq_len=4)["notes"].tokens.shape[1] == 5
    assert len(set(documents_of(Path("out/decay_mix"))["notes"])) == {"v1": 28, "v2": 11}[sample]


@in_a_copy("v1", "v2")
def test_the_mixes_verify_and_trace_to_their_rows():
    verified = pipelines.verify("decay_mix", workers=1)
    assert verified.ok and verified.complete
    rows = pipelines.inspect("decay_mix", step=9, source="notes").rows
    assert {each.file[:4] for row in rows for each in row.documents} <= {"note", "rows"} and rows


@in_a_copy("v1", "v2")
def test_the_report_opens_and_the_findings_give_its_figures_again(sample):
    assert pipelines.publish("acme/report", dry_run=True).mix == "decay_mix"
    old, old_clean = read("out/report/report.json"), read("out/report/clean.json")
    pipelines.report()
    figures = old.keys() & {"build_id", "evals", "sources", "repeats", "dedup", "algorithm"}
    assert old["sources"]["notes"]["dropped"] == 1
    assert holds(read("out/report/report.json"), {key: old[key] for key in figures})
    assert holds(read("out/report/clean.json")["evals"], old_clean["evals"])
    leaking = {"v1": "notes-1.jsonl", "v2": "notes.jsonl"}[sample]
    assert pipelines.show(rule="13-gram").matches[0].place.file == leaking


@in_a_copy("v1")
def test_the_lock_pins_without_the_network(tmp_path):
    recipe = pin_recipe(Path("hub.toml"), Hub(tmp_path / "hub"), locked=True)
    (web,) = recipe.sources["web"].parts
    assert (web.revision[:8], web.files) == ("01234567", ("data/train-*.parquet",))
    assert recipe.evals["piqa"].choices == ("{sol1}", "{sol2}")


@in_a_copy("v2")
def test_the_lock_keeps_its_algorithm_and_the_newer_keys_of_a_preset(tmp_path):
    recipe = pin_recipe(Path("hub.toml"), Hub(tmp_path / "hub"), locked=True)
    assert (recipe.algorithm, recipe.evals["winogrande"].blank) == (2, "_")


@in_a_copy("v1", "v2")
def test_the_mixes_are_described_and_exported_before_and_after_the_upgrade():
    for folder in (folders := ("before", "after")):
        assert "decay_mix" in pipelines.card("decay_mix").markdown
        pipelines.export("decay_mix", format="llmc", to=folder)
        assert pipelines.verify("decay_mix", workers=1).ok
        pipelines.lock(update="algorithm")
    before, after = ([*map(Path.read_bytes, sorted(Path(to).rglob("*.bin")))] for to in folders)
    assert before and before == after


@in_a_copy("v1", "v2")
def test_an_old_build_is_verified_by_its_recipe_alone():
    shutil.rmtree("out/.origin")
    pipelines.lock(update="algorithm")
    result = pipelines.verify("decay_mix", recipe="sources.toml", workers=1)
    assert result.ok and result.complete


@in_a_copy("v1", "v2")
def test_an_old_build_can_be_pushed_with_its_old_lock():
    before = files_of(Path())
    pipelines.push("decay_mix", "acme/mix", dry_run=True)
    assert files_of(Path()) == before


@in_a_copy("v1", "v2")
def test_after_the_upgrade_and_a_new_run_the_state_loads_from_the_kept_folder():
    before, state = files_of(Path()), read("feed-state.json")
    rest = [batch.tokens.tolist() for batch in Feed("out/decay_mix")][state["step"] :]
    with pytest.raises(CleanmixError, match="datatrove lock --update algorithm"):
        pipelines.run("decay_mix", workers=1)
    assert files_of(Path()) == before
    pipelines.lock(update="algorithm")
    # Another seed, since a sample this small may get the same batches from a new algorithm.
    recipe = Path("sources.toml")
    recipe.write_text(recipe.read_text().replace("seed = 7", "seed = 8").replace("frozen", "#"))
    pipelines.run("decay_mix", workers=1, locked=True)
    with pytest.raises(ShardError) as caught:
        Feed("out/decay_mix").load_state_dict(state)
    (folder,) = Path("out/.earlier").glob("*/decay_mix")
    assert str(folder) in str(caught.value)
    (feed := Feed(folder)).load_state_dict(state)
    assert [batch.tokens.tolist() for batch in feed] == rest
    assert pipelines.report(out=folder.parent).build_id == state["build_id"]
    assert pipelines.verify(folder, workers=1).ok


@in_a_copy("v2")
def test_the_validation_documents_come_with_their_bytes():
    feed = Feed("out/decay_mix")
    tokens = sum(len(each) - 1 for each in feed.validation_documents()["notes"])
    assert feed.validation_bytes == {"notes": tokens} and tokens  # each byte is a token here


@in_a_copy("v2")
def test_the_duplicates_of_the_mix_and_of_the_scan_lead_to_their_texts():
    of_mix = pipelines.show(duplicates=True, limit=1)
    (pair,) = of_mix.duplicates
    assert pair.removed.text == f"{pair.kept.text} too" and pair.agreement == 122 / 128
    shutil.rmtree("out/stable_mix")
    shutil.rmtree("out/decay_mix")
    assert (of_mix.total, pipelines.show(duplicates=True).total) == (3, 4)
    assert pipelines.report().scope == "scan"


@in_a_copy("v2")
def test_the_notes_of_an_export_and_of_a_tokenizer_keep_their_keys():
    pipelines.export("decay_mix", format="llmc", to="e")
    old, new = read("export.json"), read("e/export.json")
    for each in (old, *old["datasets"]):
        for key in each.keys() & {"notes", "settings", "folder"}:  # advice, and paths
            del each[key]
    assert holds(new, old)
    pipelines.tokenizer("decay_mix", vocab_size=260, bytes=200, to="t", workers=1)
    today = {"algorithm": 3, "drop": ["13-gram", "short", "altered"]}
    assert holds(read("t/trained_on.json"), read("trained_on.json") | today)


@in_a_copy("v3")
def test_a_kept_build_opens_and_a_later_run_leaves_it_there():
    (folder,), state = Path("out/.earlier").glob("*/main"), read("feed-state.json")
    pipelines.run("main", workers=1)
    with pytest.raises(ShardError, match=str(folder)):
        Feed("out/main").load_state_dict(state)
    (feed := Feed(folder)).load_state_dict(state)
    assert [batch.step for batch in feed] == [1, 2]
    assert pipelines.verify(folder, workers=1).ok
    assert pipelines.report(out=folder.parent).build_id == state["build_id"]
    assert "repeat another of its own" in details_of(read_manifest(folder)).warnings[-1]


@in_a_copy("v3")
def test_the_lock_keeps_a_cards_settings_and_a_repositorys_new_name():
    with pytest.warns(CleanmixWarning, match="renamed to newco/web"):
        pipelines.lock(recipe="hub.toml")
    Path("hub.toml").write_text(Path("hub.toml").read_text().replace("quotes", "#"))
    with pytest.raises(CleanmixError, match="quotes = false"):
        pipelines.lock(recipe="hub.toml")


@pytest.mark.slow
@in_a_copy("v1", "v2")
def test_a_training_goes_on_from_it_under_the_present_algorithm(sample):
    recipe, before = Path("sources.toml"), files_of(Path("out/decay_mix"))
    rest = 'frozen = true\n[mixes.rest]\nafter = "decay_mix"\nafter_step = 2\nsteps = 30\n'
    recipe.write_text(re.sub(r"max_epochs = \d+", "max_epochs = 99", recipe.read_text()) + rest)
    pipelines.lock(update="algorithm")
    pipelines.run("rest", workers=1)
    (feed := Feed("out/rest")).load_state_dict(read("feed-state.json"))
    assert [batch.mix for batch in feed] == ["decay_mix", *["rest"] * 30]
    assert files_of(Path("out/decay_mix")) == before
    assert pipelines.verify("rest", workers=1).ok
    served = Counter(documents_of(Path("out/rest"))["notes"])
    assert len(served) == pipelines.report("rest").sources["notes"].kept
    assert max(served.values()) - min(served.values()) <= 1
    assert "**Steps 10 to 39**" in pipelines.card("rest").markdown


@in_a_copy("changed")
def test_a_chain_with_a_change_tells_its_recipes_and_takes_another():
    card = pipelines.card("rest").markdown
    assert "**Steps 0 to 1**" in card
    assert "hold 1 item of `herons`, through `notes`, at step 0" in card
    recipe = Path("sources.toml").read_text().replace("seed = 0", "seed = 1")
    more = 'frozen = true\n[mixes.last]\nafter = "rest"\nsteps = 9\n'
    Path("sources.toml").write_text(recipe + more)
    assert [each.frozen for each in pipelines.run("last", workers=1).mixes] == [True, True, False]
    first_epoch = documents_of(Path("out/last"))["notes"][:7]
    assert len(set(first_epoch)) == 7


@in_a_copy("similar")
def test_similar_findings_and_scores_give_their_figures_again_without_the_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert pipelines.publish("acme/report", dry_run=True).files
    old = {"similar": read("out/report/report.json")["similar"]}
    old["scores"] = read("scored.json")["scores"]
    pipelines.report(scores="logs")
    assert all(old.values()) and holds(read("out/report/report.json"), old)
    assert pipelines.show(rule="similar").matches[0].place.file == "notes.jsonl"


@in_a_copy("sweep")
def test_a_sweeps_run_gives_its_batches_and_its_results():
    (feed := Feed("out/search/run-01")).load_state_dict(read("feed-state.json"))
    assert [batch.tokens.tolist() for batch in feed] == [
        [[28, 59, 61, 91, 93, 59, 61, 30, 91], [78, 79, 79, 78, 0, 65, 96, 71, 85]]
    ]
    assert [run.results for run in read_sweep(Path("out/search")).runs] == [{}, {"notes": 2.5}]
    assert pipelines.verify("search", skip="overlap", workers=1).ok


@in_a_copy("sweep", "held_out")
def test_suggest_says_what_to_give_in_place_of_a_run_or_a_mix(sample):
    given, advice = {
        "sweep": ("search/run-01", "one run of a sweep.*\ndatatrove suggest out/search$"),
        "held_out": ("main", 'is a mix.*like = "main"'),
    }[sample]
    with pytest.raises(CleanmixError, match=f"(?s){advice}"):
        pipelines.suggest(given)


@in_a_copy("held_out")
def test_the_held_out_rows_are_checked_and_a_group_keeps_what_it_was_against():
    result = pipelines.verify("main", workers=1)
    (check,) = (each for each in result.checks if each.name == "validation")
    assert result.ok and check.detail.endswith("nor a document from one's row.")
    assert [*pipelines.report("main").dedup[0].against] == ["old"]
