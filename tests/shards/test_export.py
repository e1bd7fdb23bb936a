import json
import pickle
import shlex
import struct
import tracemalloc

import numpy as np
import pytest
import yaml
from hypothesis import given, strategies as st

from shards import Feed, ShardError, _rows
from shards._export import TRAINERS, export_chain
from shards._export.dataset import interval
from support.mixes import EOS, make_chain, make_mix, stream
from support.needs import needs
from support.projects import Project, texts

HELD_OUT = {"a": [5, 6, EOS, 7, EOS], "b": [8, 9, EOS]}
VALIDATION = [5, 6, EOS, 7, EOS, 8, 9, EOS]


@pytest.fixture(autouse=True)
def blocks_of_three_rows(monkeypatch):
    monkeypatch.setattr(_rows, "_BLOCK_BYTES", 110)


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    """Branches off in the middle of a shard."""
    out = tmp_path_factory.mktemp("out")
    stable = make_mix(out / "stable", {"a": 1, "c": 2}, 10)
    shares = {"a": 2, "b": 3, "c": 5}
    return make_mix(out / "decay", shares, 5, after=stable, after_step=8, validation=HELD_OUT)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    stable = make_mix(out / "stable", {"a": 1}, 4)
    return make_mix(out / "long", {"a": 1}, 2, after=stable, seq_len=40)


def flags_of(dataset):
    return dict(map(shlex.split, dataset.settings))


def notes_of(export):
    return " ".join(export.notes)


def all_rows(folder):
    return np.concatenate([batch.tokens for batch in Feed(folder)])


def streams_of(folder, mix):
    """The span of each source's stream that one mix serves, from the generator of the streams."""
    feed, spans = Feed(folder), []
    for name in sorted(feed.sources):
        rows = {"before": 0, mix: 0}
        for batch in feed.batches(0):
            if batch.step < next(each.stop for each in feed.mixes if each.name == mix):
                own = (batch.sources == feed.sources.index(name)).sum()
                rows[mix if batch.mix == mix else "before"] += own
        if rows[mix]:
            whole = stream(name, vocab_size=feed.vocab_size)
            spans.append(whole[16 * rows["before"] :][: 16 * rows[mix] + 1])
    return spans


def documents_of(spans):
    pieces = (p for span in spans for p in np.split(span, np.flatnonzero(span == EOS) + 1))
    return [piece.tolist() for piece in pieces if len(piece)]


def test_nanotron_has_our_rows_with_their_document_ends(decay, tmp_path):
    done = export_chain(decay, "nanotron", tmp_path, world_size=2)
    files = sorted(tmp_path.rglob("*.ds"))
    assert np.array_equal(
        np.concatenate([np.fromfile(f, "<u2") for f in files]), all_rows(decay).ravel()
    )
    for file in files:
        tokens = np.fromfile(file, "<u2").tolist()
        ends = [n for n, token in enumerate(tokens, 1) if token == EOS or n % 17 == 0]
        assert np.fromfile(f"{file}.index", "<u8").tolist() == ends
        lines = file.with_suffix(".ds.metadata").read_text().split("\n")
        assert lines[:2] == ["local tokenizer", str(len(tokens))] and len(lines) == 3
    assert done.keeps_batch_shares and done.keeps_mix_order
    settings = yaml.safe_load("\n".join(done.datasets[0].settings))
    assert settings["tokens"] == {
        "sequence_length": 16,
        "train_steps": 13,
        "micro_batch_size": 4,
        "batch_accumulation_per_replica": 1,
    }
    dataset = settings["data_stages"][0]["data"]["dataset"]
    assert "s3" in dataset["dataset_folder"] and tmp_path.samefile(dataset["dataset_folder"])
    assert dataset["use_old_brrr_dataloader"] and dataset["token_size_in_bytes"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("vocab_size", "token_size"), [(1000, 2), (100_000, 4)])
def test_datatroves_dataset_reads_the_feeds_rows_and_positions(tmp_path, vocab_size, token_size):
    needs(module="torch")
    from datatrove.utils.dataset import DatatroveFolderDataset

    decay = make_chain(tmp_path / "out", vocab_size=vocab_size, validation=HELD_OUT)
    export_chain(decay, "nanotron", tmp_path / "to")
    dataset = DatatroveFolderDataset(
        str(tmp_path / "to"), 16, token_size=token_size, return_positions=True
    )
    items = [dataset[n] for n in range(len(dataset))]
    assert np.array_equal([item["input_ids"].tolist() for item in items], all_rows(decay))
    positions = np.concatenate([batch.position_ids for batch in Feed(decay)])
    assert np.array_equal([item["positions"][:-1].tolist() for item in items], positions)


def test_megatron_has_each_mixs_documents_whole(decay, tmp_path, monkeypatch):
    monkeypatch.setattr("shards._export.megatron._INDEX_BLOCK", 7)
    done = export_chain(decay, "megatron", tmp_path)
    assert not done.keeps_batch_shares and not done.keeps_mix_order
    for mix in ("stable", "decay"):
        documents = documents_of(streams_of(decay, mix))
        lengths, count = [len(each) for each in documents], len(documents)
        assert (tmp_path / mix / "train.idx").read_bytes() == b"MMIDIDX\0\0" + struct.pack(
            f"<QBQQ{count}i{count}q{count + 1}q",
            *(
                1,
                8,
                count,
                count + 1,
                *lengths,
                *2 * np.cumsum([0, *lengths[:-1]]),
                *range(count + 1),
            ),
        )
        tokens = np.fromfile(tmp_path / mix / "train.bin", "<u2")
        assert np.array_equal(tokens, np.concatenate(documents))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("vocab_size", [1000, 100_000])
def test_megatron_cores_dataset_reads_the_same_documents(tmp_path, vocab_size):
    needs(module="megatron")
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    decay = make_chain(tmp_path / "out", vocab_size=vocab_size, validation=HELD_OUT)
    export_chain(decay, "megatron", tmp_path / "to")
    wanted = {f"{mix}/train": documents_of(streams_of(decay, mix)) for mix in ("stable", "decay")}
    wanted["decay/validation"] = [[5, 6, EOS], [7, EOS], [8, 9, EOS]]
    for name, documents in wanted.items():
        dataset = IndexedDataset(str(tmp_path / "to" / name))
        assert [dataset[n].tolist() for n in range(len(dataset))] == documents
        assert dataset.document_indices.tolist() == list(range(len(documents) + 1))


def test_llmc_has_a_header_the_inputs_and_a_closing_token(decay, tmp_path):
    export_chain(decay, "llmc", tmp_path)
    rows = all_rows(decay)
    for file in [*sorted(tmp_path.glob("train_*.bin")), tmp_path / "val_000000.bin"]:
        tokens = np.fromfile(file, "<u2", offset=1024)
        assert np.fromfile(file, "<i4", 256).tolist() == [20240520, 1, len(tokens)] + [0] * 253
        if file.name.startswith("train"):
            own, rows = np.split(rows, [len(tokens) // 16])
            assert tokens.tolist() == [*own[:, :-1].ravel(), own[-1, -1]]
            assert len(own) % 8 == 0
    assert len(rows) == 0 and tokens.tolist() == VALIDATION


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_rank_of_llmc_leaves_a_file_just_after_its_last_rows(
    decay, tmp_path, monkeypatch, ranks
):
    monkeypatch.setattr("shards._export.dataset._MICRO_BATCH_TOKENS", 32)
    flags = flags_of(export_chain(decay, "llmc", tmp_path, world_size=ranks).datasets[0])
    assert (flags["--model"], flags["--batch_size"], flags["--num_iterations"]) == (
        "d12",
        "2",
        "13",
    )
    assert "--input_val_bin" not in flags  # too short for one pass
    for rank in range(ranks):
        read = []
        for file in sorted(tmp_path.glob("train_*.bin")):
            tokens = np.fromfile(file, "<u2", offset=1024)
            assert np.fromfile(file, "<i4", 3)[2] == len(tokens)
            # A rank reads on while a whole pass and one target fit after its own place.
            places = range(32 * rank, len(tokens) - 32 * ranks, 32 * ranks)
            read += [tokens[place : place + 32] for place in places]
        assert np.array_equal(read, all_rows(decay)[:, :-1].reshape(-1, ranks, 32)[:, rank])


def test_what_llmc_cannot_train_on_is_said_with_the_figure(tmp_path):
    mix = make_mix(tmp_path / "mix", {"a": 1}, 1, rows=1, seq_len=1025, vocab_size=50_258)
    notes = notes_of(export_chain(mix, "llmc", tmp_path / "to"))
    assert "up to 1,024 tokens, and these have 1,025" in notes
    assert "50,257 ids, and this vocabulary has 50,258" in notes
    assert "modded-nanogpt cannot read this export" in notes


def test_llmc_says_that_modded_nanogpt_cuts_documents(tmp_path, monkeypatch):
    monkeypatch.setattr("support.mixes.EOS", 50256)
    mix = make_mix(tmp_path / "mix", {"a": 3, "b": 1}, 6, vocab_size=50257)
    assert "cuts every document short" in notes_of(export_chain(mix, "llmc", tmp_path / "to"))


def test_nanogpt_has_each_sources_stream_unbroken(decay, tmp_path):
    export_chain(decay, "nanogpt", tmp_path)
    for mix in ("stable", "decay"):
        train = np.fromfile(tmp_path / mix / "train.bin", "<u2")
        assert np.array_equal(train, np.concatenate(streams_of(decay, mix)))
        assert np.fromfile(tmp_path / mix / "val.bin", "<u2").tolist() == VALIDATION
        meta = pickle.loads((tmp_path / mix / "meta.pkl").read_bytes())
        assert (meta["vocab_size"], meta["stoi"], meta["itos"][999]) == (1000, {"\n": EOS}, "<999>")


def test_nanogpt_saves_at_the_end_of_each_mix_and_resumes_into_the_next(long, tmp_path):
    done = export_chain(long, "nanogpt", tmp_path, world_size=2)
    saved = 0
    for dataset, init_from, rows in zip(done.datasets, ["scratch", "resume"], [8, 20], strict=True):
        exec("\n".join(dataset.settings), config := {})
        assert config["max_iters"] - saved == dataset.steps
        assert config["max_iters"] % config["eval_interval"] == 0
        assert (config["init_from"], config["block_size"]) == (init_from, 16)
        assert config["batch_size"] * config["gradient_accumulation_steps"] == rows
        assert config["gradient_accumulation_steps"] % 2 == 0
        assert config["warmup_iters"] < config["lr_decay_iters"] == 6
        saved = config["max_iters"]
    assert "a step of long is 20 rows of 16 tokens, and not 8 of 40" in notes_of(done)
    assert "needs over 16 validation tokens, and there are 0" in notes_of(done)


@given(st.integers(1, 10**6))
def test_the_interval_meets_the_last_step_and_is_never_tiny(steps):
    assert steps % interval(steps) == 0 and interval(steps) >= min(steps, 125)
    assert steps % 2000 or interval(steps) == 2000


def test_megatron_goes_on_by_phases_or_from_the_weights_if_the_rows_change(decay, tmp_path):
    phases = export_chain(decay, "megatron", tmp_path / "phases")
    for flags in map(flags_of, phases.datasets):
        assert (flags["--phase-transition-iterations"], flags["--train-samples"]) == ("8", "104")
        assert flags["--save"] == flags["--load"] == "checkpoints"
        assert (flags["--eval-interval"], flags["--eval-iters"]) == ("13", "1")
    stable = make_mix(tmp_path / "stable", {"a": 1}, 4)
    narrow = make_mix(tmp_path / "narrow", {"a": 1}, 2, after=stable, rows=2)
    done = export_chain(narrow, "megatron", tmp_path / "apart")
    first, second = map(flags_of, done.datasets)
    assert (first["--train-iters"], second["--train-iters"], first["--eval-iters"]) == (
        "4",
        "2",
        "0",
    )
    assert first["--save"] == second["--pretrained-checkpoint"] != second["--load"]
    assert "these have 8 and 2 rows" in notes_of(done)


def test_olmo_has_the_inputs_with_no_header(decay, tmp_path):
    export_chain(decay, "olmo", tmp_path)
    tokens = np.concatenate([np.fromfile(f, "<u2") for f in sorted(tmp_path.glob("*.npy"))])
    assert np.array_equal(tokens.reshape(-1, 16), all_rows(decay)[:, :-1])
    record = json.loads((tmp_path / "export.json").read_text())
    assert (record["format"], record["trainer"], record["build_id"]) == (1, "olmo", "decay-1")


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_every_nth_row_of_olmo_is_a_ranks_slice_of_the_feed(decay, tmp_path, ranks):
    export_chain(decay, "olmo", tmp_path, world_size=ranks)
    tokens = np.concatenate([np.fromfile(f, "<u2") for f in sorted(tmp_path.glob("*.npy"))])
    for rank in range(ranks):
        wanted = [batch.inputs for batch in Feed(decay).batches(rank=rank, world_size=ranks)]
        assert np.array_equal(tokens.reshape(13, 8, 16)[:, rank::ranks], wanted)


def test_a_changed_tokenizer_is_not_exported(tmp_path):
    project = Project(tmp_path)
    project.source("web", texts("web", 40))
    project.mix("main", 1, {"web": 1})
    project.run()
    with (project.out / "main/tokenizer.json").open("r+b") as file:
        file.write(b" ")
    with pytest.raises(ShardError, match=r"main/tokenizer\.json fails its checksum"):
        export_chain(project.out / "main", "olmo", tmp_path / "to")


def test_olmo_without_a_world_size_says_that_its_ranks_would_be_uneven(tmp_path):
    mix = make_mix(tmp_path / "mix", {"math": 1, "web": 7}, 1, rows=64)
    notes = notes_of(export_chain(mix, "olmo", tmp_path / "to"))
    assert "does not get the batch's shares. Export with --world-size." in notes


def test_mixes_of_different_shapes_are_exported_apart(long, tmp_path):
    done = export_chain(long, "nanotron", tmp_path / "to")
    assert [(each.mixes, each.seq_len) for each in done.datasets] == [
        (("stable",), 16),
        (("long",), 40),
    ]
    assert done.keeps_batch_shares and not done.keeps_mix_order
    assert (tmp_path / "to/long/000000.ds").read_bytes() == (long / "00000.bin").read_bytes()
    settings = yaml.safe_load("\n".join(done.datasets[1].settings))
    assert [each["start_training_step"] for each in settings["data_stages"]] == [1, 5]
    assert settings["tokens"]["train_steps"] == 6


@pytest.mark.parametrize("world_size", [0, 3])
def test_ranks_that_cannot_share_a_batch_are_refused(decay, tmp_path, world_size):
    with pytest.raises(ShardError, match="--world-size that divides 8"):
        export_chain(decay, "olmo", tmp_path, world_size=world_size)


@pytest.mark.parametrize("name", ["llmc", "nanogpt"])
def test_a_16_bit_format_refuses_a_wider_vocabulary(tmp_path, name):
    mix = make_mix(tmp_path / "mix", {"a": 1}, 1, vocab_size=65_537)
    with pytest.raises(ShardError, match="ids up to 65,535"):
        export_chain(mix, name, tmp_path / "to")
    assert not (tmp_path / "to").exists()


def test_nothing_is_overwritten(decay, tmp_path):
    (tmp_path / "train.bin").write_text("mine")
    for to, message in [
        (tmp_path, "already holds train.bin"),
        (tmp_path / "train.bin", "is a file"),
        (decay / "to", "inside the mix"),
    ]:
        with pytest.raises(ShardError, match=message):
            export_chain(decay, "nanogpt", to)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_flipped_byte_or_an_interruption_leaves_no_export(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    mix = make_mix(tmp_path / "mix", {"a": 1}, 5)
    with pytest.raises(KeyboardInterrupt):
        export_chain(mix, "olmo", tmp_path / "to", advance=interrupt)
    np.memmap(mix / "00001.bin", mode="r+")[9] ^= 1
    with pytest.raises(ShardError, match=r"mix/00001\.bin fails its checksum"):
        export_chain(mix, "olmo", tmp_path / "to")
    assert not (tmp_path / "to").exists()


@pytest.mark.parametrize("name", TRAINERS)
def test_memory_does_not_grow_with_the_shard(tmp_path, monkeypatch, name):
    monkeypatch.setattr(_rows, "_BLOCK_BYTES", 2**16)
    streams = {"a": np.arange(2**21 + 1) % 1000}
    mix = make_mix(tmp_path / "mix", {"a": 1}, 256, seq_len=1024, shard_steps=256, streams=streams)
    tracemalloc.start()
    export_chain(mix, name, tmp_path / "to")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (mix / "00000.bin").stat().st_size / 8
