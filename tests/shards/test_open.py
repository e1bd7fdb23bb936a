import gc
import json
import os
import pickle
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from shards import Feed, ShardError, _open
from shards._manifest import Parent, Shard, Stored, read_manifest, write_manifest
from support.mixes import make_chain, make_mix, stream


@pytest.fixture
def decay(tmp_path):
    return make_chain(tmp_path / "out")


def everything(feed):
    return [(batch.tokens.tolist(), batch.sources.tolist()) for batch in feed.batches(0)]


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def rebuild(folder):
    staged = make_mix(folder.with_name("staged"), {"x": 1}, 10, build_id="another")
    old = folder.rename(folder.with_name("old"))
    staged.rename(folder)
    shutil.rmtree(old)


def with_sparse_shards(folder, count, steps):
    """Stretch a mix of one shard, without writing a token."""
    manifest = read_manifest(folder)
    shards = []
    for number in range(count):
        files = []
        for suffix, size in (("bin", 2 * (manifest.seq_len + 1)), ("sources", 2)):
            files.append(Stored(f"{number:05d}.{suffix}", steps * manifest.rows * size, ""))
            (folder / files[-1].name).touch()
            os.truncate(folder / files[-1].name, files[-1].size)
        shards.append(Shard(*files, steps))
    write_manifest(replace(manifest, shards=shards, steps=count * steps), folder)
    return folder


@pytest.mark.parametrize("name", ["stable/00001.bin", "decay/00001.sources"])
def test_a_missing_short_or_long_shard_is_named_at_open(decay, name):
    path = decay.parent / name
    size = path.stat().st_size
    for wrong in (size + 2, size - 1, 0):
        os.truncate(path, wrong)
        with pytest.raises(ShardError, match=f"{name} has {wrong:,} bytes and not {size:,}"):
            Feed(decay)
    path.unlink()
    with pytest.raises(ShardError, match=f"{name} is missing"):
        Feed(decay)


def test_a_parent_that_is_missing_or_rebuilt_is_refused(decay):
    rebuild(decay.with_name("stable"))
    with pytest.raises(ShardError, match=r"after build stable-1 of 'stable'.* holds build another"):
        Feed(decay)
    shutil.rmtree(decay.with_name("stable"))
    with pytest.raises(ShardError, match="comes after the mix 'stable'"):
        Feed(decay)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "steps": "many"}, "format 3.*Upgrade cleanmix"),
        ({"steps": 6}, "do not add up to 6 steps"),
        ({"seq_len": 15}, "size of '00000.bin'"),
        ({"rows": 0}, "is damaged"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"eos": 5}, "changed after it was written"),
        ({"details": {"pilot": True}}, "changed after it was written"),
        ({"parent": {"name": "../out/stable", "build_id": "", "steps": 1}}, "not a folder's name"),
        ({"files": [{"name": "../x", "size": 0, "checksum": ""}]}, "outside the folder"),
    ],
)
def test_a_manifest_that_does_not_add_up_is_refused(decay, change, message):
    path = decay / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ShardError, match=message):
        Feed(decay)


@pytest.mark.parametrize(
    "change",
    [
        {"eos": 5},
        {"parent": Parent("stable", "stable-1", 11)},
        {"parent": Parent("decay", "decay-1", 1)},
    ],
)
def test_a_manifest_that_does_not_fit_its_parent_is_refused(decay, change):
    write_manifest(replace(read_manifest(decay), **change), decay)
    with pytest.raises(ShardError, match="does not fit its parent"):
        Feed(decay)


def test_a_manifest_is_read_with_a_byte_order_mark_and_refused_when_cut(decay):
    path = decay / "manifest.json"
    content = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert len(Feed(decay)) == 15
    path.write_bytes(content[:100])
    with pytest.raises(ShardError, match="is damaged"):
        Feed(decay)


def test_a_path_that_is_no_mix_lists_the_mixes_near_it(decay):
    for path in (decay.parent, decay.with_name("decai")):
        with pytest.raises(ShardError, match=r"Available: .*decay, .*stable"):
            Feed(path)
    with pytest.raises(ShardError, match="is a file"):
        Feed(decay / "manifest.json")


def test_a_moved_linked_or_current_folder_opens(decay, tmp_path, monkeypatch):
    before = everything(Feed(decay))
    moved = decay.parent.rename(tmp_path / "élsewhere [1]") / "decay"
    (tmp_path / "latest").symlink_to(moved)
    monkeypatch.chdir(moved)
    feeds = [Feed(moved), Feed(tmp_path / "latest"), Feed("."), Feed("../decay")]
    monkeypatch.chdir(tmp_path)
    assert all(everything(pickle.loads(pickle.dumps(feed))) == before for feed in feeds)


def test_an_open_feed_outlives_its_files_and_its_pickle_refuses_another_build(tmp_path):
    folder = make_mix(tmp_path / "mix", {"a": 1}, 10)
    before, feed = everything(Feed(folder)), Feed(folder)
    rebuild(folder)
    assert everything(feed) == before != everything(Feed(folder))
    with pytest.raises(ShardError, match="opened on build mix-1, and it now holds build another"):
        pickle.loads(pickle.dumps(feed))


def test_a_rebuild_in_the_middle_of_opening_is_noticed(tmp_path, monkeypatch):
    folder, map_file = make_mix(tmp_path / "mix", {"a": 1}, 10), _open.map_file

    def rebuilding(path):
        if path.name == "00002.bin":
            rebuild(folder)
        return map_file(path)

    monkeypatch.setattr(_open, "map_file", rebuilding)
    with pytest.raises(ShardError, match="rebuilt while"):
        Feed(folder)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_map_lasts_as_long_as_a_batch_of_it(tmp_path):
    def maps():
        gc.collect()
        return Path("/proc/self/maps").read_text().count(str(tmp_path))

    tokens = Feed(make_mix(tmp_path / "mix", {"a": 1}, 10)).batch(0).tokens
    assert maps() == 1 and np.array_equal(tokens[0], stream("a")[:17])
    del tokens
    assert maps() == 0


@pytest.mark.slow
def test_2000_shards_under_256_descriptors_with_nothing_heavy_imported(tmp_path):
    folder = with_sparse_shards(make_mix(tmp_path / "mix", {"a": 1}, 1), 2000, 1)
    code = """
import pickle, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
before = set(sys.modules)
from shards import Feed
pickled = pickle.dumps(Feed(sys.argv[1]))
batches = list(pickle.loads(pickled))
packages = {name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
print(sum(len(each.inputs) for each in batches), len(pickled), *packages)
"""
    rows, pickled, *packages = python(code, folder).split()
    assert int(rows) == 2000 * 8 and int(pickled) < 500
    assert set(packages) <= {"shards", "numpy", "msgspec", "xxhash", "typing_extensions"}


def test_the_last_batch_of_a_trillion_tokens_in_bounded_memory(tmp_path):
    folder = make_mix(
        tmp_path / "mix", {"a": 1}, 1, rows=256, seq_len=1024, streams={"a": np.ones(2**19)}
    )
    with_sparse_shards(folder, 400, 9537)
    with (folder / "00399.bin").open("r+b") as file:
        assert file.seek(-2, os.SEEK_END) > 2**32
        file.write(b"\xff\xff")
    tracemalloc.start()
    feed = Feed(folder)
    last = feed.batch(len(feed) - 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(feed) * 256 * 1024 > 10**12 and peak < 4 * 2**20
    assert last.targets[-1, -2:].tolist() == [0, 65_535]
    shutil.rmtree(folder)


def test_id_65536_reads_back(tmp_path):
    streams = {"a": np.arange(65_530, 66_000)}
    folder = make_mix(tmp_path / "mix", {"a": 1}, 1, vocab_size=66_000, streams=streams)
    assert Feed(folder).batch(0).inputs.ravel().tolist() == list(range(65_530, 65_530 + 128))
