"""Packed sources: whole documents in each row, with masks, under every guarantee."""

import functools
import json
import random
import re
import tomllib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from pipelines import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from shards import Feed, ShardError
from support.chats import conversations, with_chats
from support.mixes import mend_checksums
from support.packing import Document, PlainStream, rows_of, segments_of
from support.printing import printed
from support.projects import QUESTION, TOKENIZER, Project, count_tokens, texts

encoder = functools.cache(lambda: open_json(TOKENIZER, 0, None))


def ids_of(text):
    return encoder().encode(pa.array([text], pa.large_string()))[0].tolist()


def traced(folder, source):
    """The records of its parts in the chain's steps, each with its row's length."""
    feed = Feed(folder)
    for step in range(len(feed)):
        if source in (feed.sources[n] for n in feed.batch(step).sources):
            for row in pipelines.inspect(folder, step=step, source=source).rows:
                yield from row.documents


def orders_of(folder, seed, source, size, epochs):
    """A source's rows in each epoch, as a joined source of that name has them."""
    folder.mkdir()
    twin = Project(folder)
    rows = twin.source(source, [str(n) for n in range(size)], max_epochs=epochs + 9)
    twin.tables |= {"seed": seed, "batch": {"rows": 1, "seq_len": count_tokens(rows)}}
    twin.mix("main", epochs, {source: 1})
    twin.run()
    return np.array(twin.documents()[source], int).reshape(epochs, size).tolist()


def whole_conversations(project, size):
    """By row, from a mix in which none is cut. In ChatML a line break ends a turn."""
    project.mix("whole", 3, {"chat": 1}, rows=2, seq_len=4000)
    project.run("whole")
    parts = (part for row in rows_of(project.out / "whole", "chat") for part in row)
    found = {}
    for each, (ids, trained) in zip(traced(project.out / "whole", "chat"), parts, strict=True):
        ends = [n + 1 for n in range(1, len(ids)) if trained[n - 1] and not trained[n]]
        found[each.row] = ids, trained, ends
    return [found[row] for row in range(size)]


def random_chain(project, rng, sources, lengths):
    earlier = {}
    for name in ("first", "second", "main"):
        shares = {each: rng.randint(2, 9) for each in rng.sample(sources, rng.randint(2, 3))}
        steps, shape = (
            rng.randint(2, 7),
            {"rows": rng.randint(3, 6), "seq_len": rng.choice(lengths)},
        )
        project.mix(name, steps, shares, **shape, **earlier)
        earlier = {"after": name, "after_step": rng.choice([steps, rng.randint(1, steps)])}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))]
)
def test_random_chains_have_the_rows_of_a_plain_packer(project, tmp_path, sizes, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("shards._pack.RUN_DOCUMENTS", run := rng.choice([6, 1000]))
    sizes(SHARD_BYTES=rng.choice([3000, 2**28]))
    with_chats(project, conversations(30, seed))
    math = project.source("math", texts("math", 25, (1, 120)), pack=True, max_epochs=99)
    web = project.source("web", texts("web", 400))
    project.tables["seed"] = seed
    known = {
        "chat": whole_conversations(project, 30),
        "math": [(ids, [True] * len(ids)) for ids in map(ids_of, math)],
    }
    random_chain(project, rng, ["chat", "math", "web"], [70, 70, 100, 160])
    project.run()

    for source, own in known.items():
        orders = orders_of(tmp_path / f"{source}-twin", seed, source, len(own), 30)
        stream = PlainStream(([Document(*own[row]) for row in order] for order in orders), run)
        feed = Feed(project.out / "main")
        for batch in feed:
            for number, row in zip(batch.sources, segments_of(batch), strict=True):
                if feed.sources[number] == source:
                    assert row == stream.take(batch.tokens.shape[1])
    rows = [
        b.tokens[n]
        for b in Feed(feed.folder)
        for n in np.flatnonzero(b.sources == feed.sources.index("web"))
    ]
    joined = np.concatenate([row[:-1] for row in rows])
    served = [tuple(each) for each in np.split(joined, np.flatnonzero(joined == 0) + 1)[:-1]]
    assert len(set(served)) == len(served) and set(served) <= {tuple(ids_of(t)) for t in web}
    assert pipelines.verify("main", out=project.out).ok


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_over_many_windows_each_token_is_a_target_once_an_epoch(project, small_windows, seed):
    rng = random.Random(seed)
    corpus = {
        name: project.source(name, texts(name, 40, (1, 25)), 20, pack=True, max_epochs=99)
        for name in "abc"
    }
    random_chain(project, rng, ["a", "b", "c"], [20, 33, 90])
    project.run()
    for source in Feed(project.out / "main").sources:
        parts = (part for row in rows_of(project.out / "main", source) for part in row)
        epochs = {}
        for each, (ids, trained) in zip(traced(project.out / "main", source), parts, strict=True):
            assert each.epoch >= max(epochs, default=0) and sum(trained) == len(ids) - 1
            own = epochs.setdefault(each.epoch, {}).setdefault((each.file, each.row), ids[:1])
            assert own[-1] == ids[0] and each.offset == len(own) - 1
            own += ids[1:]
        for epoch, documents in epochs.items():
            for (file, row), ids in documents.items():
                whole = ids_of(corpus[source][2 * int(file[2:5]) + row])
                assert ids == (whole[: len(ids)] if epoch == max(epochs) else whole)
            assert len(documents) == 40 or epoch == max(epochs)


@pytest.fixture
def mixed(project):
    project.source("math", texts("math", 60, (1, 6)), pack=True, validation_documents=9)
    project.source("web", texts("web", 200))
    project.mix("main", 3, {"math": 1, "web": 1}, seq_len=40)
    return project


def test_padding_and_first_tokens_are_no_targets_and_positions_follow_documents(mixed):
    result, feed, padding = mixed.run(), Feed(mixed.out / "main"), 0
    for batch in feed:
        assert batch.loss_mask.shape == (8, 40) and batch.loss_mask.dtype == bool
        assert np.array_equal(
            batch.targets, np.where(batch.loss_mask, batch.tokens[:, 1:].astype(int), -100)
        )
        assert np.array_equal(batch.cu_seqlens[:-1], np.flatnonzero(batch.position_ids == 0))
        is_packed = batch.sources == feed.sources.index("math")
        assert batch.loss_mask[~is_packed].all()
        assert np.array_equal(batch.loss_mask[is_packed], batch.inputs[is_packed] != feed.eos)
        assert np.array_equal(
            batch.position_ids[~is_packed, 1:] == 0, batch.inputs[~is_packed, :-1] == 0
        )
        halves = batch.micro_batches(4), [feed.batch(batch.step, rank, 2) for rank in (0, 1)]
        for parts in halves:
            assert np.array_equal(np.concatenate([each.targets for each in parts]), batch.targets)
    padding = 1 - sum(len(ids) for row in rows_of(feed.folder, "math") for ids, _ in row) / (
        12 * 41
    )
    assert [each.padding for each in result.mixes[0].sources] == [pytest.approx(padding), None]
    assert padding > 0 and f"Padding: math {padding:.2%}." in printed(result)


def test_the_padding_of_a_generator_is_counted_too(project):
    project.tables["sources"]["sums"] = {"generator": "brackets", "pack": True}
    project.mix("main", 1, {"sums": 1}, seq_len=99)
    (sums,) = project.run().mixes[0].sources
    tokens = sum(len(ids) for row in rows_of(project.out / "main", "sums") for ids, _ in row)
    assert sums.padding == pytest.approx(1 - tokens / 800)


def test_only_a_mix_with_masks_has_format_2(mixed):
    def built():
        done = mixed.run()
        return json.loads(mixed.files()["manifest.json"])["format"], done.tokenized

    assert built() == (2, 2)
    mixed.tables["sources"]["math"]["pack"] = False
    assert built() == (1, 0) and not any(name.endswith(".masks") for name in mixed.files())
    assert Feed(mixed.out / "main").batch(0).loss_mask.all()


@pytest.mark.slow
def test_packed_bytes_do_not_depend_on_shards_cache_or_later_mixes(mixed, tmp_path, sizes):
    mixed.run()
    first, rows = mixed.files(), rows_of(mixed.out / "main", "math")
    assert not mixed.run().mixes[0].built
    mixed.mix("later", 1, {"math": 1}, after="main", rows=1, seq_len=99)
    mixed.run("later", out=tmp_path / "other")
    assert {name: (tmp_path / "other/main" / name).read_bytes() for name in first} == first
    (mixed.out / "main/00000.masks").write_bytes(bytes(len(first["00000.masks"])))
    assert mixed.run().mixes[0].built and mixed.files() == first
    sizes(SHARD_BYTES=1)
    mixed.run(out=tmp_path / "third")
    assert rows_of(tmp_path / "third/main", "math") == rows


def test_validation_is_packed_whole_at_any_length(mixed):
    mixed.run()
    feed = Feed(mixed.out / "main")
    held = sorted(each.tolist() for each in feed.validation_documents()["math"])
    found = [ids for row in segments_of(feed.validation()["math"]) for ids, _ in row]
    assert len(held) == 9 and sorted(found) == held
    assert not any(ids in held for row in rows_of(feed.folder, "math") for ids, _ in row)
    targets = feed.validation(5)["math"].targets
    assert Counter(targets[targets >= 0].tolist()) == Counter(n for ids in held for n in ids[1:])


def breaches(project):
    checks = pipelines.verify("main", out=project.out).checks
    return {each.name: " ".join(each.breaches) for each in checks if each.status != "passed"}


def test_verify_finds_any_bit_of_the_masks_that_is_wrong(mixed, sizes):
    sizes(TASK_TOKENS=1)
    mixed.run()
    assert breaches(mixed) == {}
    path, rng = mixed.out / "main/00000.masks", random.Random(0)
    right = np.fromfile(path, np.uint8).reshape(3, 8, 2, 6)
    for plane in (0, 1):
        masks = right.copy()
        for row in range(8):
            bit = rng.choice([0, 40, rng.randrange(41)])
            masks[2, row, plane, bit // 8] ^= 1 << bit % 8
        masks.tofile(path)
        assert "00000.masks fails its checksum" in breaches(mixed)["checksums"]
        mend_checksums(path.parent)
        found = breaches(mixed)
        assert set(found) == {"masks"} and all(
            f"step 2, row {n} " in found["masks"] for n in range(8)
        )


def test_verify_scans_a_long_document_whole_across_shards_and_mixes(project, sizes):
    sizes(TASK_TOKENS=1, SHARD_BYTES=1)
    later = (
        "the tallest heron of the marsh waits beside the old mill until the very last boat has gone"
    )
    project.source("math", [f"{n} {later}" for n in range(3)], pack=True, max_epochs=2)
    project.mix("first", 1, {"math": 1}, rows=3, seq_len=4)
    project.mix("main", 15, {"math": 1}, rows=1, seq_len=9, after="first")
    project.run()
    assert breaches(project) == {}
    project.write("later.jsonl", [{"question": later}])
    project.tables["evals"]["later"] = {"files": "later.jsonl", "question": "{question}"}
    assert project.recipe and breaches(project)["overlap"].count("holds item 0 of later") >= 3
    assert "starts at step 0, row 0 holds" in breaches(project)["overlap"]


@pytest.mark.slow
def test_conversations_that_are_cut_to_the_same_turns_are_no_duplicates(project):
    start = [{"role": "user", "content": "hello"}, {"role": "assistant", "content": "hi"}]
    more = (
        [{"role": role, "content": f"{n} " * 40} for role in ("user", "assistant")]
        for n in range(9)
    )
    with_chats(project, [start + each for each in more], steps=1, validation_documents=1)
    project.tables |= {
        "dedup": [{"sources": ["chat"], "rule": "exact"}],
        "batch": {"rows": 2, "seq_len": 120},
    }
    assert project.run().mixes[0].sources[0].cut == 8 and breaches(project) == {}


@pytest.mark.slow
def test_a_packed_source_is_clean(mixed):
    mixed.source("math", [*texts("math", 9), QUESTION], pack=True, max_epochs=9)
    assert mixed.run().mixes[0].sources[0].dropped == 1
    assert {each.row for each in traced(mixed.out / "main", "math")} == set(range(9))


def test_long_conversations_are_cut_or_filtered_and_both_are_counted(project):
    with_chats(project, conversations(40))
    whole = [Document(*each) for each in whole_conversations(project, 40)]
    kept = [each.length_in(71) for each in whole]
    cut, filtered = sum(0 < n < len(d.ids) for n, d in zip(kept, whole, strict=True)), kept.count(0)
    project.mix("main", 12, {"chat": 1}, seq_len=70)
    result = project.run()
    (chat,) = result.mixes[0].sources
    assert (chat.cut, chat.too_long) == (cut, filtered) and cut and filtered
    assert f"longer than a row: {cut} cut at a turn, {filtered} filtered." in printed(result)
    counts = project.findings()["sources"]["chat"]
    assert (counts["rows"], counts["filtered"], counts["kept"]) == (40, filtered, 40 - filtered)

    parts = list(traced(project.out / "main", "chat"))
    assert {each.row for each in parts} == {row for row in range(40) if kept[row]}
    for each in parts:
        own = whole[each.row]
        assert (each.stop - each.start, each.cut) == (kept[each.row], len(own.ids) - kept[each.row])
        trained = [n - each.start for span in each.trained for n in range(span.start, span.stop)]
        assert trained == np.flatnonzero(own.trained[: kept[each.row]]).tolist()
        assert all(span.text.endswith("<|im_end|>") for span in each.trained)
    shown = printed(pipelines.inspect("main", step=0, out=project.out, full=True))
    assert re.search(r"trained on \d+-\d+: .*<\|im_end\|>", shown) and "padding: " in shown


def test_validation_conversations_are_cut_and_masked_as_in_training(project):
    with_chats(project, conversations(40))
    whole = {(*ids,): Document(ids, *rest) for ids, *rest in whole_conversations(project, 40)}
    project.tables["sources"]["chat"]["validation_documents"] = 20
    project.run()
    feed = Feed(project.out / "main")
    held = [whole[(*each.tolist(),)] for each in feed.validation_documents()["chat"]]
    for seq_len in (70, 255):
        rows = list(segments_of(feed.validation(seq_len)["chat"]))
        stream = PlainStream([[Document(each.ids, each.trained, each.turn_ends) for each in held]])
        assert rows == [stream.take(seq_len + 1) for _ in rows] and not stream.rows
    with pytest.raises(ShardError, match="Pass a larger seq_len"):
        feed.validation(3)


@pytest.mark.slow
def test_enough_is_read_when_most_conversations_are_too_long(project, small_windows):
    short = [
        [{"role": "user", "content": f"{n}"}, {"role": "assistant", "content": "a"}]
        for n in range(600)
    ]
    for turns in (each for n, each in enumerate(short) if n % 4):
        turns[0]["content"] += " 7" * 99
    with_chats(project, short, steps=5, files=100, max_epochs=1)
    project.tables["batch"]["seq_len"] = 120
    (chat,) = project.run().mixes[0].sources
    rows = [(each.file, each.row) for each in traced(project.out / "main", "chat")]
    assert not chat.complete and len(set(rows)) == len(rows) >= 20


def test_rows_that_no_conversation_fits_are_refused(project):
    with_chats(project, conversations(5)).tables["batch"]["seq_len"] = 8
    with pytest.raises(CleanmixError, match="5 have no trained turn that fits in a row"):
        project.run()
    project.tables["sources"]["chat"]["pack"] = False
    with pytest.raises(CleanmixError, match="Take out `pack = false`"):
        project.run()


def test_the_epoch_cap_counts_rows_and_its_advice_works(project):
    project.source("math", [f"{n}" + "7" * 8 for n in range(8)], pack=True)  # one to a row
    project.mix("main", 1, {"math": 1})
    assert project.run().mixes[0].sources[0].epochs == 1
    project.mix("main", 9, {"math": 1}, rows=1)
    with pytest.raises(CleanmixError, match=r"set max_epochs = 1\.13 "):
        project.run()
    project.tables["sources"]["math"]["max_epochs"] = 1.13
    assert project.run().mixes[0].sources[0].epochs == 9 / 8


@pytest.mark.slow
def test_fitted_shares_count_rows(project):
    project.source("math", [f"{n}" + "7" * 8 for n in range(8)], pack=True)
    project.source("web", texts("web", 99))
    project.mix("main", 2, {"math": 3, "web": 1})
    assert project.plan(fit=True, workers=1).shares == {"math": 50, "web": 50}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_after_a_change_in_mid_run_no_target_is_skipped_or_repeated(project, seed):
    rng = random.Random(seed)
    math = project.source("math", texts("math", 40, (1, 25)), pack=True, max_epochs=2)
    project.mix("first", 5, {"math": 1}, frozen=True, seq_len=20)
    project.run("first")
    project.tables["sources"]["math"]["prepare"] = [{"use": "reject", "pattern": "^math 1"}]
    after = {"after": "first", "after_step": rng.randint(1, 5), "seq_len": rng.choice([9, 20, 50])}
    project.tables["mixes"]["main"] = {"tokens": "max", "rows": 1, **after}
    project.run()
    targets = {}
    parts = (part for row in rows_of(project.out / "main", "math") for part in row)
    for each, (ids, _) in zip(traced(project.out / "main", "math"), parts, strict=True):
        targets.setdefault((each.row, each.epoch), []).extend(ids[1:])
    for row, text in enumerate(math):
        if text.startswith("math 1"):
            assert (row, 1) not in targets
        else:
            assert targets[row, 0] == targets[row, 1] == ids_of(text)[1:]
    assert breaches(project) == {}


@pytest.mark.slow
@pytest.mark.parametrize("was_packed", [False, True])
def test_pack_may_be_switched_in_mid_run(project, was_packed):
    project.source("math", texts("math", 40, (1, 25)), pack=was_packed)
    project.mix("first", 2, {"math": 1}, frozen=True)
    project.run("first")
    project.tables["sources"]["math"]["pack"] = not was_packed
    project.tables["mixes"]["main"] = {"tokens": "max", "rows": 1, "after": "first"}
    project.run()
    begun = [each.row for each in traced(project.out / "main", "math") if not each.offset]
    assert len(set(begun)) >= 39 and breaches(project) == {}


@pytest.mark.slow
def test_the_runs_of_a_sweep_serve_the_stored_rows_with_their_masks(project):
    with_chats(project, conversations(30), steps=40, validation_documents=2)
    project.source("web", texts("web", 3000))
    project.tables["mixes"]["main"]["shares"] = {"chat": 1, "web": 1}
    project.tables["sweeps"] = {"search": {"like": "main", "runs": 3, "steps": 8}}
    project.run(["main", "search"])
    stream = rows_of(project.out / "main", "chat")
    for run in sorted(project.out.glob("search/run-*")):
        rows = rows_of(run, "chat")
        cycle = len({repr(row) for row in rows})
        assert rows == [stream[n % cycle] for n in range(len(rows))]
        assert all(each.trained for each in traced(run, "chat"))
        assert pipelines.verify(run, out=project.out, skip="overlap").ok
    assert not Feed(run).validation()["chat"].loss_mask.all()


@pytest.mark.slow
@pytest.mark.network
def test_real_math_in_rows_of_512_is_never_cut_and_hardly_padded(project, shared_data):
    real = tomllib.loads((shared_data / "real.toml").read_text())
    parts = [
        own | {"files": str(shared_data / own["files"])} for own in real["sources"]["math"]["parts"]
    ]
    project.tables |= {
        "tokenizer": real["tokenizer"],
        "sources": {"math": {"parts": parts, "pack": True}},
    }
    project.tables["mixes"]["main"] = {"tokens": "max", "shares": {"math": 1}, "seq_len": 512}
    (math,) = project.run().mixes[0].sources
    assert math.padding < 0.015 and math.epochs > 0.99
    parts = pq.read_table(project.out / "main/00000.documents.parquet").to_pylist()
    assert all(
        each["stop"] - each["start"] == each["length"] for each in parts if each["length"] <= 513
    )
