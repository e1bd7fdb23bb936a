import copy
import doctest
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import decontam
from decontam import DecontamError, Index, Item, Rules
from decontam._scan.index import index_arrays, index_from_arrays
from support.hard_text import case

LEAK = "How many moons does the seventh planet of our system have?"
TEXTS = ["Nothing here.", f"Так: {LEAK}", "", LEAK]


@pytest.fixture(scope="module")
def index():
    return Index({"quiz": [Item(LEAK)]})


def raw_column(*documents):
    return pa.array(documents, pa.binary()).view(pa.string())


def same(one, other):
    columns = (one.words, other.words), (one.dropped, other.dropped)
    return one.hits == other.hits and all(np.array_equal(*pair) for pair in columns)


@pytest.mark.parametrize(
    "texts",
    [
        tuple(TEXTS),
        np.array(TEXTS, object),
        pa.array(TEXTS),
        pa.array(TEXTS, pa.large_string()),
        pa.array(TEXTS, pa.string_view()),
        pa.array(TEXTS).dictionary_encode(),
        pa.array([LEAK, *TEXTS, LEAK])[1:-1],
        pa.chunked_array([TEXTS[:1], [], TEXTS[1:]]),
        [text or None for text in TEXTS],
        pa.array([text or None for text in TEXTS]),
    ],
    ids=range(10),
)
def test_each_form_of_the_texts_gives_the_same_scan(index, texts):
    assert same(index.scan(texts), index.scan(TEXTS))
    assert index.scan(texts).dropped.tolist() == [False, True, False, True]


def test_text_under_a_null_is_not_scanned(index):
    _, offsets, data = pa.array([LEAK]).buffers()
    hidden = pa.Array.from_buffers(pa.string(), 1, [pa.py_buffer(b"\0"), offsets, data])
    assert index.scan(hidden).words.tolist() == [0]


@pytest.mark.parametrize("texts", [[], [""], pa.array([], pa.string()), pa.array(["", None])])
def test_no_text_gives_an_empty_table_with_the_same_columns(index, texts):
    scan = index.scan(texts)
    assert scan.words.tolist() == [0] * len(texts)
    assert (len(scan.hits), scan.hits.schema) == (0, index.scan(TEXTS).hits.schema)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (LEAK, r"pass \[text\]"),
        ({"text": TEXTS}, "not a dict"),
        (pa.table({"text": TEXTS}), "not a Table"),
        (pa.array([1]), "not of int64"),
        (["a", b"b"], "Document 1 is b'b'"),
        (["a", "b\ud83d"], "Document 1 has a lone surrogate at character 1"),
        (raw_column(b"a", "café au lait".encode("latin-1")), "Document 1 is not UTF-8"),
        (raw_column(b"a", b"b\xe2\x82", b"c"), "Document 1 is not UTF-8"),
        (raw_column(b"a", b"\x82", b"c"), "Document 1 is not UTF-8"),
        (raw_column(b"a\xc3", b"\xa9"), "Document 0 is not UTF-8"),
    ],
    ids=range(10),
)
def test_what_is_not_text_is_refused(index, texts, message):
    with pytest.raises(DecontamError, match=message):
        index.scan(texts)


def test_a_data_frame_is_not_taken_for_its_column_names(index):
    frame = pa.table({"text": TEXTS}).to_pandas()
    assert same(index.scan(frame["text"]), index.scan(TEXTS))
    with pytest.raises(DecontamError, match="not a DataFrame"):
        index.scan(frame)


@pytest.mark.parametrize("size", [1, 1000])
def test_a_cut_or_stray_byte_is_noticed_anywhere(index, monkeypatch, size):
    monkeypatch.setattr("decontam._scan.batches.BATCH_BYTES", size)
    rng, whole = random.Random(0), ("aя漢😀" * 20).encode()
    for at in range(len(whole)):
        stray = whole[:at] + bytes([rng.randrange(0x80, 0x100)]) + whole[at:]
        cut = [whole[:at], whole[at:]] if whole[at] & 0xC0 == 0x80 else []
        for damaged in [stray, *cut]:
            with pytest.raises(DecontamError, match="Document 1 is not UTF-8"):
                index.scan(raw_column(b"ok", damaged, b"ok" * 99))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (({},), "needs eval sets by name"),
        (([Item(LEAK)],), "needs eval sets by name"),
        (({"quiz": [LEAK]},), "must be a list of decontam.Item"),
        (({"quiz": Item(LEAK)},), "must be a list of decontam.Item"),
        (({"quiz": [Item("a"), Item("b", ["\ud83d"])]},), "Item 1 of the eval set 'quiz'"),
        (({"quiz": [Item(LEAK)]}, ["13-gram"]), "Give a decontam.Rules"),
    ],
)
def test_what_is_not_an_eval_set_is_refused(given, message):
    with pytest.raises(DecontamError, match=message):
        Index(*given)


def test_an_index_works_from_mapped_files_without_a_copy(tmp_path):
    evals, _, texts = case(1)
    index = Index(evals, Rules(["8-gram", "short"], ["5-gram-masked"], "simple", 0.5))
    mapped = {}
    for name, array in index_arrays(index).items():
        assert (array.ndim, array.dtype.kind in "iu") == (1, True)
        np.save(tmp_path / f"{name}.npy", array)
        mapped[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    restored = index_from_arrays(mapped)
    assert (restored.rules, restored.unchecked) == (index.rules, index.unchecked)
    assert same(restored.scan(texts), index.scan(texts))
    assert len(index.scan(texts).hits)
    assert np.shares_memory(index_arrays(restored)["bank.ids"], mapped["bank.ids"])


def test_an_index_can_be_pickled_and_copied(index):
    for twin in (pickle.loads(pickle.dumps(index)), copy.deepcopy(index)):
        assert same(twin.scan(TEXTS), index.scan(TEXTS))


def test_an_index_of_another_version_is_refused(index, monkeypatch):
    stored = pickle.dumps(index)
    monkeypatch.setattr("decontam._scan.index.INDEX_VERSION", 0)
    with pytest.raises(DecontamError, match="another version"):
        pickle.loads(stored)


def test_threads_can_share_an_index(index):
    columns = [pa.array(TEXTS * 3000)[start:] for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        scans = list(pool.map(index.scan, columns))
    assert all(map(same, scans, map(index.scan, columns)))


def test_the_package_example_is_true():
    assert doctest.testmod(decontam) == (0, 3)
