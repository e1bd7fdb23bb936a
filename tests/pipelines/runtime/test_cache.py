import errno
from pathlib import Path

import numpy as np
import pytest
import xxhash

from pipelines import CleanmixError
from pipelines._runtime.cache import Cache
from pipelines._storage.files import Digests

ARRAYS = {"a": np.arange(3, dtype="<u2"), "none": np.empty(0, np.int64), "b": np.array([True])}


def test_an_entry_reads_back(tmp_path):
    Cache(tmp_path).save("kind", "key", ARRAYS, {"note": "é"})
    entry = Cache(tmp_path).load("kind", "key")
    assert entry.header == {"note": "é"}
    for name, array in ARRAYS.items():
        assert entry.arrays[name].dtype == array.dtype
        assert np.array_equal(entry.arrays[name], array)


def test_any_flipped_byte_or_cut_makes_an_entry_absent(tmp_path):
    Cache(tmp_path).save("kind", "key", ARRAYS, {})
    path = Cache(tmp_path).path("kind", "key")
    sound = path.read_bytes()
    assert Cache(tmp_path).has("kind", "key")
    for at in range(len(sound)):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
            path.write_bytes(damaged)
            assert not Cache(tmp_path).has("kind", "key")


def test_an_entry_deleted_while_in_use_is_a_clear_error(tmp_path):
    with pytest.raises(CleanmixError, match="deleted or changed while in use"):
        Cache(tmp_path).load("kind", "key")


def test_a_remembered_hash_never_outlives_an_immediate_edit(tmp_path):
    path, seen = tmp_path / "file", set()
    for number in range(10):
        path.write_text(str(number))
        digests = Digests(Cache(tmp_path))
        seen.add(digests.digest(path))
        digests.save()
        assert Digests(Cache(tmp_path)).known(path) == digests.digest(path)
    assert len(seen) == 10


def test_an_entrys_arrays_are_its_file_and_no_copy(tmp_path):
    Cache(tmp_path).save("kind", "key", {"text": np.frombuffer(b"the value", np.uint8)}, {})
    loaded, path = Cache(tmp_path).load("kind", "key"), Cache(tmp_path).path("kind", "key")
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"the value"))
        file.write(b"one")
    assert loaded.arrays["text"].tobytes() == b"one value"


def test_an_entry_of_an_earlier_release_is_made_again_or_cleaned(tmp_path):
    cache, key, content = Cache(tmp_path), "ab" * 16, b'[[], {"rows": 3}]\n'
    cache.path("old", key).parent.mkdir(parents=True)
    cache.path("old", key).write_bytes(content + xxhash.xxh3_128_digest(content))
    assert not cache.has("old", key)
    assert cache.entries(known=()) == {"old": [cache.path("old", key)]}


def test_kept_text_makes_way_on_a_full_disk(tmp_path, monkeypatch):
    cache, replace = Cache(tmp_path), Path.replace

    def with_room_for_one(partial, path):
        if any(tmp_path.glob("*/*/*")):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(partial, path)

    monkeypatch.setattr(Path, "replace", with_room_for_one)
    with cache.keeping():
        cache.keep("first", "text")
        cache.keep("second", "text")
        assert cache.kept("first", is_last_use=False) == "text"
        cache.save("kind", "key", ARRAYS, {})
        assert cache.has("kind", "key") and cache.kept("first", is_last_use=False) is None
        with pytest.raises(OSError, match="No space"):
            cache.save("kind", "other", ARRAYS, {})
