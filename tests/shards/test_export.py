import json
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from shards import Feed, ShardError, _rows
from shards._export import TRAINERS, export_chain
from support.mixes import EOS, make_chain, make_mix, stream
from support.needs import needs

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
    done = export_chain(decay, "nanotron", tmp_path, "org/tokenizer")
    files = sorted(tmp_path.rglob("*.ds"))
    assert np.array_equal(
        np.concatenate([np.fromfile(f, "<u2") for f in files]), all_rows(decay).ravel()
    )
    for file in files:
        tokens = np.fromfile(file, "<u2").tolist()
        ends = [n for n, token in enumerate(tokens, 1) if token == EOS or n % 17 == 0]
        assert np.fromfile(f"{file}.index", "<u8").tolist() == ends
        lines = file.with_suffix(".ds.metadata").read_text().split("\n")
        assert lines[:2] == ["org/tokenizer|2", str(len(tokens))] and len(lines) == 3
    assert done.keeps_batch_shares and done.keeps_mix_order
    assert {"sequence_length: 16", "train_steps: 13"} <= set(done.datasets[0].settings)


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
    monkeypatch.setattr("shards._export._INDEX_BLOCK", 7)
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


def test_nanogpt_has_each_sources_stream_unbroken(decay, tmp_path):
    export_chain(decay, "nanogpt", tmp_path)
    for mix in ("stable", "decay"):
        train = np.fromfile(tmp_path / mix / "train.bin", "<u2")
        assert np.array_equal(train, np.concatenate(streams_of(decay, mix)))
        assert np.fromfile(tmp_path / mix / "val.bin", "<u2").tolist() == VALIDATION
        assert pickle.loads((tmp_path / mix / "meta.pkl").read_bytes()) == {"vocab_size": 1000}


def test_olmo_has_the_inputs_with_no_header(decay, tmp_path):
    export_chain(decay, "olmo", tmp_path)
    tokens = np.concatenate([np.fromfile(f, "<u2") for f in sorted(tmp_path.glob("*.npy"))])
    assert np.array_equal(tokens.reshape(-1, 16), all_rows(decay)[:, :-1])
    record = json.loads((tmp_path / "export.json").read_text())
    assert (record["format"], record["trainer"], record["build_id"]) == (1, "olmo", "decay-1")


def test_mixes_of_different_shapes_are_exported_apart(tmp_path):
    stable = make_mix(tmp_path / "stable", {"a": 1}, 4)
    long = make_mix(tmp_path / "long", {"a": 1}, 2, after=stable, seq_len=40)
    done = export_chain(long, "nanotron", tmp_path / "to")
    assert [(each.mixes, each.seq_len) for each in done.datasets] == [
        (("stable",), 16),
        (("long",), 40),
    ]
    assert done.keeps_batch_shares and not done.keeps_mix_order
    assert (tmp_path / "to/long/000000.ds").read_bytes() == (long / "00000.bin").read_bytes()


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
    with pytest.raises(ShardError, match=r"00001\.bin of 'mix' fails its checksum"):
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
