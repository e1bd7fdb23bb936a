"""A sweep's runs differ in nothing but their shares, and each opens as a mix does."""

import json
import pickle
import shutil
import tomllib
from itertools import islice

import numpy as np
import pytest

import pipelines
from pipelines import CleanmixError
from shards import Feed, ShardError
from support.chats import conversations, with_chats
from support.mixes import mend_checksums
from support.needs import needs
from support.printing import printed
from support.projects import QUESTION, count_tokens, files_of, texts


def runs_of(project):
    return {each.name: Feed(each) for each in sorted(project.out.glob("search/run-*"))}


def ids_of(project):
    return {name: feed.build_id for name, feed in runs_of(project).items()}


def rows_of(feed, start=0):
    rows = {name: [] for name in feed.shares}
    for batch in feed.batches(start):
        for source, row in zip(batch.sources, batch.tokens.tolist(), strict=True):
            rows[feed.sources[source]].append(tuple(row))
    return rows


def test_a_run_has_exact_shares_of_the_starts_of_the_full_mixes_streams(swept, sizes):
    sizes(SHARD_BYTES=2000)  # several shards, in the store and in a run
    swept.source("target", texts("target", 30), validation_documents=9)
    swept.run("main")
    (sweep,) = swept.run("search").sweeps
    full, runs = Feed(swept.out / "main"), runs_of(swept)
    assert list(runs) == list(sweep.runs) == [f"run-0{number}" for number in range(9)]
    assert runs["run-00"].shares == full.shares == {"capped": 0.1, "small": 0.2, "web": 0.7}
    assert len({tuple(each.shares.values()) for each in runs.values()}) == 9
    streams, stored = rows_of(full), {each.name: each.tokens // 16 for each in sweep.sources}
    for name, feed in runs.items():
        assert (feed.sweep, full.sweep, len(feed)) == ("search", None, 20)
        assert feed.shares == sweep.runs[name]
        owed = 8 * np.array(list(feed.shares.values()))
        counts = np.array([np.bincount(batch.sources, minlength=3) for batch in feed])
        assert abs(counts - owed).max() < 1 and abs(counts.sum(axis=0) - 20 * owed).max() < 1
        for source, rows in rows_of(feed).items():
            assert rows == [streams[source][n % stored[source]] for n in range(len(rows))]
        for source, batch in full.validation().items():
            assert np.array_equal(feed.validation()[source].tokens, batch.tokens)
        assert "target" in feed.validation()
        assert not feed.batch(0).tokens.flags.writeable
        files = files_of(feed.folder)
        assert list(files) == ["manifest.json"]
        assert json.loads(files["manifest.json"])["format"] == 2


def test_a_run_repeats_a_source_as_often_as_the_full_mix_would(swept):
    swept.tables["sweeps"]["search"] |= {"runs": 1, "also": [{"small": 4, "web": 1}]}
    swept.mix("full", 200, {"small": 4, "web": 1})
    epochs = {each.name: each.epochs for each in swept.run("full").mixes[0].sources}
    swept.run("search")
    rows = rows_of([*runs_of(swept).values()][-1])
    assert epochs["small"] > 4
    assert len(rows["small"]) / len(set(rows["small"])) == pytest.approx(epochs["small"], rel=0.04)
    assert len(rows["web"]) == len(set(rows["web"])) and rows["capped"] == []


@pytest.mark.slow
def test_no_run_passes_an_epoch_cap_at_full_scale_after_the_earlier_mixes(swept):
    swept.mix("first", 50, {"capped": 1})
    swept.tables["mixes"]["main"]["after"] = "first"
    swept.tables["sweeps"]["search"]["runs"] = 33
    (sweep,) = swept.run("search").sweeps
    supply = count_tokens(texts("capped", 330))
    left = (supply - 50 * 128) / (200 * 128)
    assert sweep.sources[0].supply.tokens == supply and sweep.sources[0].supply.exact
    largest = max(sweep.runs.values(), key=lambda shares: shares["capped"])
    assert 0.9 * left < largest["capped"] <= left
    swept.tables["mixes"]["main"]["shares"] = largest
    swept.run("main")


def test_more_runs_keep_those_that_exist_and_read_nothing(swept):
    spec = swept.tables["sweeps"]["search"]
    spec["also"] = [{"web": 1}]
    swept.run("search")
    before, store = ids_of(swept), (swept.out / "search/00000.bin").stat().st_ino
    shutil.rmtree(swept.out / "cache")
    spec |= {"runs": 12, "also": [{"web": 1, "small": 1}, {"web": 1}]}
    result = swept.run("search")
    assert (result.scanned, result.tokenized, result.kept) == (0, 0, ())
    assert before.items() < ids_of(swept).items() and len(ids_of(swept)) == 14
    assert (swept.out / "search/00000.bin").stat().st_ino == store
    assert "search: 14 runs of 20 steps of 8 × 16, like main" in printed(result)


@pytest.mark.slow
def test_a_supply_is_exact_only_where_it_must_be_and_never_from_the_cache(project, small_windows):
    project.source("web", texts("web", 960), files=48)
    project.source("small", texts("small", 480), files=24, max_epochs=4)
    project.mix("main", 200, {"web": 1, "small": 1})
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 4, "steps": 4}}
    (cold,) = project.run("search").sweeps
    small, web = (each.supply for each in cold.sources)
    assert small.exact and small.tokens == count_tokens(texts("small", 480))
    assert not web.exact and web.tokens == pytest.approx(count_tokens(texts("web", 960)), rel=0.1)
    first = project.files("search")
    project.run("main")
    shutil.rmtree(project.out / "search")
    project.run("search")
    assert project.files("search") == first


@pytest.mark.slow
def test_a_run_goes_on_from_an_earlier_mix_resumes_and_splits_over_ranks(swept):
    swept.tables["sweeps"]["search"] |= {"after": "main", "after_step": 30, "rows": 4}
    swept.mix("next", 20, {"web": 1}, after="main", after_step=30)
    swept.run(["next", "search"])
    main, run = Feed(swept.out / "main"), Feed(swept.out / "search/run-03")
    assert [(each.name, each.stop) for each in run.mixes] == [("main", 30), ("run-03", 50)]
    assert np.array_equal(run.batch(29).tokens, main.batch(29).tokens)
    own = rows_of(run, 30)["web"]
    assert own and own == rows_of(Feed(swept.out / "next"), 30)["web"][: len(own)]
    main.step = 30
    run.load_state_dict(main.state_dict())
    assert next(iter(run)).mix == "run-03"
    copy = pickle.loads(pickle.dumps(run))
    halves = [copy.batch(copy.step, rank, 2).tokens for rank in range(2)]
    assert np.array_equal(np.concatenate(halves), run.batch(31).tokens)
    with pytest.raises(ShardError, match=r"search/run-03'\)"):
        Feed(swept.out / "search/run-04").load_state_dict(run.state_dict())


@pytest.mark.slow
def test_export_inspect_and_verify_open_a_run_after_a_move(swept, sizes, tmp_path):
    sizes(SHARD_BYTES=2000)
    swept.tables["sweeps"]["search"] |= {"runs": 2, "also": [{"small": 4, "web": 1}]}
    swept.run("search")
    assert pipelines.verify("search", out=swept.out).complete
    shutil.copytree(swept.out / "search", tmp_path / "moved")
    feed = Feed(run := next(tmp_path.glob("moved/run-also-*")))

    pipelines.export(run, format="olmo", to=tmp_path / "olmo")
    pipelines.export(run, format="llmc", to=tmp_path / "llmc")
    files = sorted(tmp_path.glob("llmc/train_*.bin"))
    exported = np.concatenate([np.fromfile(each, "<u2", offset=1024)[:-1] for each in files])
    assert len(files) > 1 and np.array_equal(exported, np.ravel([each.inputs for each in feed]))

    rows = pipelines.inspect(run, step=19).rows
    assert [row.source for row in rows] == [feed.sources[n] for n in feed.batch(19).sources]
    sources = {"small": texts("small", 130), "web": texts("web", 3000)}
    for source, each in ((row.source, each) for row in rows for each in row.documents):
        assert each.text.removesuffix("<|endoftext|>") in sources[source][each.row]

    checked = pipelines.verify(run, recipe=swept.recipe, out=swept.out)
    assert checked.ok and checked.complete and checked.build_id == feed.build_id
    with (tmp_path / "moved/00001.bin").open("r+b") as file:
        file.write(b"\1\1\1\1")
    assert not pipelines.verify(run, skip="overlap").ok


@pytest.mark.slow
def test_an_eval_item_is_in_no_run(swept):
    swept.source("small", [*texts("small", 130), *[QUESTION] * 50], max_epochs=6)
    swept.tables["sweeps"]["search"]["runs"] = 1
    swept.run("search")
    assert swept.findings("search")["sources"]["small"]["dropped"] == 50
    assert pipelines.report(out=swept.out).build_id and pipelines.verify("search", out=swept.out).ok


def test_a_sweep_is_no_mix_and_a_run_is_nothing_alone(swept, tmp_path):
    swept.tables["sweeps"]["search"]["runs"] = 1
    swept.run("search")
    for use in (Feed, lambda each: pipelines.export(each, format="llmc", to=tmp_path / "to")):
        with pytest.raises(ShardError, match=r"is a sweep\. Give one of its runs.*search/run-00"):
            use(swept.out / "search")
    with pytest.raises(CleanmixError, match="Only a mix has a card"):
        pipelines.card("search/run-00", out=swept.out)
    shutil.copytree(swept.out / "search/run-00", tmp_path / "alone/run-00")
    with pytest.raises(ShardError, match="Copy the sweep's whole folder"):
        Feed(tmp_path / "alone/run-00")


def test_a_sweep_that_was_stopped_before_its_runs_is_no_mix_either(swept, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("pipelines._commands.run.write_runs", stop)
        swept.run("search")
    with pytest.raises(ShardError, match="is a sweep"):
        Feed(swept.out / "search")
    assert len(swept.run("search").sweeps[0].runs) == 9


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"like": "mian"}, r"sweeps\.search\.like: .*Did you mean 'main'"),
        ({"after": "search"}, r"sweeps\.search\.after: there is no mix"),
        ({"run": 3}, r"sweeps\.search\.run: .*Did you mean 'runs'"),
        ({"tokens": "2K"}, "either `steps` or `tokens`"),
        ({"steps": 201}, "more than the 25,600 of main"),
        ({"after": "main", "after_step": 201}, r"sweeps\.search\.after_step: 201 is past the end"),
        ({"also": [{"wbe": 1}]}, r"also\[0\]: .*Did you mean 'web'"),
        ({"also": [{"web": 1, "other": 1}]}, "other, which has no share in main"),
        ({"also": [{"web": 0}]}, "a share above 0"),
        ({"like": "lone"}, "nothing to vary"),
        ({"also": [{"web": 1}, {"capped": 1}]}, r"also\[1\]: capped has 100.00%.* allows 44.87%"),
        ({"like": "greedy"}, r"capped needs 1.12 epochs.*datatrove plan greedy --fit"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_built(swept, keys, message):
    swept.source("other", ["text"])
    swept.mix("lone", 200, {"web": 1})
    swept.mix("greedy", 200, {"web": 1, "capped": 1})
    swept.tables["sweeps"]["search"] |= keys
    with pytest.raises(CleanmixError, match=message):
        swept.run("search")
    assert not (swept.out / "search").exists()


def test_a_sweep_has_a_name_of_its_own_and_no_pilot(swept):
    with pytest.raises(CleanmixError, match="shorten its runs"):
        swept.run("search", scale=0.1)
    for name, message in (("main", "a mix has this name too"), ("cache", "may not be named")):
        swept.tables["sweeps"] = {name: {"like": "main", "runs": 2, "steps": 1}}
        with pytest.raises(CleanmixError, match=rf"sweeps\.{name}: .*{message}"):
            swept.run(name)


@pytest.mark.slow
def test_a_run_of_packed_sources_has_the_full_mixes_rows_masks_and_repeats(swept, sizes):
    sizes(SHARD_BYTES=4000)
    with_chats(swept, conversations(60), max_epochs=3)
    swept.source("small", texts("small", 300), pack=True)
    swept.tables["batch"] = {"rows": 4, "seq_len": 128}
    swept.mix("main", 50, {"chat": 30, "small": 10, "web": 60})
    swept.tables["sweeps"]["search"] |= {"runs": 1, "steps": 10}
    largest = {each.name: each.largest_share for each in swept.run("search").sweeps[0].sources}
    shares = {name: int(100 * largest[name]) for name in ("chat", "small")}
    shares["web"] = max(100 - sum(shares.values()), 0)
    swept.tables["sweeps"]["search"]["also"] = [shares]
    swept.mix("full", 50, shares)
    epochs = swept.run(["full", "search"]).mixes[0].sources[0].epochs

    def rows(feed, source):
        number = feed.sources.index(source)
        own = (each for batch in feed for each in batch.micro_batches(1))
        return [
            (each.tokens.tobytes(), each.targets.tobytes(), each.position_ids.tobytes())
            for each in own
            if each.sources[0] == number
        ]

    run = [*runs_of(swept).values()][-1].folder
    for source in shares:
        own, full = rows(Feed(run), source), rows(Feed(swept.out / "full"), source)
        assert own[: len(set(own))] == full[: len(set(own))]
    chats = rows(Feed(run), "chat")
    assert epochs > 1.5 and len(chats) / len(set(chats)) == pytest.approx(epochs, rel=0.15)
    assert pipelines.inspect(run, step=9).rows and pipelines.verify(run).ok


@pytest.mark.slow
def test_the_suggested_lines_can_be_pasted_and_stay_within_the_caps(swept):
    swept.tables["sweeps"]["search"]["runs"] = 13
    (sweep,) = swept.run("search").sweeps
    for feed in [*runs_of(swept).values()][:12]:
        losses = {name: 3 - np.log(share + 0.02) for name, share in feed.shares.items()}
        feed.record(losses | {"capped": 9 * losses["capped"]})
    result = pipelines.suggest("search", out=swept.out)
    assert (result.runs, result.left_out) == (12, "Left out: runs without results (1).")
    assert 35 < result.shares["capped"] <= 100 * sweep.sources[0].largest_share
    table = pipelines.suggest("search", out=swept.out, table=True).csv
    assert "share.capped" in table and "loss.web" in table
    swept.tables["sweeps"]["search"] |= tomllib.loads(result.also_line)
    assert len(swept.run("search").sweeps[0].runs) == 14
    swept.tables["mixes"]["main"] |= tomllib.loads(result.shares_line)
    swept.run("main")


@pytest.mark.slow
def test_a_plan_gives_the_runs_the_disk_and_what_is_left_to_do(swept):
    spec = swept.tables["sweeps"]["search"]
    spec["also"] = [{"capped": 1}]
    assert "also[0]: capped has 100.00%" in swept.plan("search").warnings[0]
    del spec["also"]
    before = swept.plan("search")
    assert "search: 9 runs of 20 steps" in printed(before) and not (swept.out / "search").exists()
    (sweep,) = swept.run("search").sweeps
    after, size = swept.plan("search"), (swept.out / "search/00000.bin").stat().st_size
    assert (before.mixes[0].reasons, after.mixes[0].reasons) == (("not built yet",), ())
    assert before.mixes[0].size == pytest.approx(size, rel=0.1) and after.mixes[0].size == size
    assert [s.largest_share for s in after.sources] == [s.largest_share for s in sweep.sources]
    assert not [each for each in before.warnings + after.warnings if "epochs" in each]
    spec["runs"] += 1
    assert swept.plan("search").mixes[0].reasons == ("its runs have changed",)
    with pytest.raises(CleanmixError, match=r"is a sweep\. Give a mix, such as main"):
        swept.plan("search", fit=True)


@pytest.mark.slow
def test_a_sweep_goes_on_from_a_frozen_mix_by_the_changed_recipe(swept):
    swept.mix("stable", 40, {"web": 1, "capped": 1}, frozen=True)
    swept.run("stable")
    before, leaked = swept.files("stable"), texts("capped", 330)[::2]
    swept.write("new.jsonl", [{"question": each} for each in leaked])
    swept.tables["evals"]["new"] = {"files": "new.jsonl", "question": "{question}"}
    swept.tables["evals"]["new"]["allow_unchecked"] = True
    for table in (swept.tables["mixes"]["main"], swept.tables["sweeps"]["search"]):
        table |= {"after": "stable", "after_step": 30}
    (sweep,) = swept.run("search").sweeps
    assert swept.files("stable") == before and not swept.run("search").sweeps[0].built
    name, shares = max(sweep.runs.items(), key=lambda run: run[1]["capped"])
    assert shares["capped"] > 0.8 * sweep.sources[0].largest_share
    swept.tables["mixes"]["main"]["shares"] = shares
    swept.run("main")
    own = rows_of(Feed(swept.out / "search" / name), 30)["capped"]
    assert own == rows_of(Feed(swept.out / "main"), 30)["capped"][: len(own)]


@pytest.mark.slow
def test_a_cap_counts_what_frozen_steps_left_also_if_only_the_runs_follow_them(swept):
    swept.mix("stable", 80, {"capped": 1}, frozen=True)
    swept.run("stable")
    swept.write("new.jsonl", [{"question": each} for each in texts("capped", 330)[::2]])
    swept.tables["evals"]["new"] = {"files": "new.jsonl", "question": "{question}"}
    swept.tables["evals"]["new"]["allow_unchecked"] = True
    swept.tables["sweeps"]["search"] |= {"after": "stable", "runs": 1, "steps": 30}
    largest = swept.run("search").sweeps[0].sources[0].largest_share
    rows = round(largest * 240)
    swept.mix("next", 30, {"capped": rows, "web": 240 - rows}, after="stable")
    swept.run("next")
    swept.mix("next", 30, {"capped": rows + 1, "web": 239 - rows}, after="stable")
    with pytest.raises(CleanmixError, match="capped must give"):
        swept.run("next")


@pytest.mark.slow
def test_a_source_whose_supply_is_estimated_is_never_repeated(project, small_windows):
    project.source("web", texts("web", 480), files=48)
    project.source("small", texts("small", 80), max_epochs=50)
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 1, "steps": 20}}
    one_epoch = count_tokens(texts("web", 480)) // 64  # in steps
    project.mix("main", 3 * one_epoch, {"web": 1, "small": 1})
    with pytest.raises(CleanmixError, match=r"web needs about \d\.\d\d epochs"):
        project.run("search")
    project.mix("main", 3 * one_epoch // 2, {"web": 1, "small": 1})
    project.run("search")
    assert len(set(rows_of(runs_of(project)["run-00"])["web"])) == 80


@pytest.mark.slow
def test_verify_names_the_step_at_which_a_run_serves_a_bad_row(swept):
    swept.tables["sweeps"]["search"]["runs"] = 3
    swept.run("search")
    stored = np.memmap(swept.out / "search/00000.bin", "<u2", "r+").reshape(-1, 17)
    feed = Feed(swept.out / "search/run-00")
    served = np.array([batch.tokens for batch in feed])
    numbers = {tuple(row): number for number, row in enumerate(stored.tolist())}
    used = numbers.pop(tuple(served[5, 2]))
    step, row = np.argwhere((served == stored[used]).all(axis=2))[0]
    unused = max(n for tokens, n in numbers.items() if not (served == tokens).all(axis=2).any())
    stored[[used, unused], 0] += 1

    def breaches(name):
        result = pipelines.verify(name, out=swept.out, skip="overlap")
        return " ".join(next(each for each in result.checks if each.name == "rows").breaches)

    of_run = breaches("search/run-00")
    assert f"at step {step}, row {row} does not begin" in of_run
    assert f"step {unused} of the sweep's stored rows, which this run does not serve," in of_run
    assert f"at step {used} of the sweep's stored rows does not begin" in breaches("search")
    mend_checksums(swept.out / "search")
    assert f"row of {pipelines.inspect(swept.out / 'search', step=used).rows[0].source} " in of_run


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_pytorch_loader_serves_a_run_to_ranks_and_resumes(swept, sizes):
    needs(module="torch")
    from shards.torch import FeedLoader

    sizes(SHARD_BYTES=2000)
    swept.tables["sweeps"]["search"]["runs"] = 2
    swept.run("search")
    run = swept.out / "search/run-01"
    for rank in range(2):
        first = FeedLoader(Feed(run), rank=rank, world_size=2, num_workers=2)
        second = FeedLoader(Feed(run), rank=rank, world_size=2)
        served = list(islice(first, 7))
        second.load_state_dict(first.state_dict())
        expected = [each.inputs[4 * rank : 4 * rank + 4].tolist() for each in Feed(run)]
        assert [each["inputs"].tolist() for each in (*served, *second)] == expected
