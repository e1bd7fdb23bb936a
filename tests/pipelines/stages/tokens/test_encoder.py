import json
import random
import subprocess
import sys

import pyarrow as pa
import pytest
import xxhash

from decontam._arrays import from_texts
from pipelines import CleanmixError
from pipelines._stages.tokens.encoder import open_json
from support.projects import TOKENIZER
from support.tokens import (
    EOS,
    METASPACE,
    SPLITS,
    added,
    encoded,
    plain_ids,
    random_bpe,
    random_texts,
    save,
    starter,
    unigram,
    word_level,
)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("pipelines._stages.tokens.encoder.CHUNK", 2000)
    monkeypatch.setattr("pipelines._stages.tokens.encoder._BATCH_BYTES", 500)


def test_ids_are_the_same_in_both_lines_of_the_library():
    """CI runs this with each."""
    tokens, _ = open_json(TOKENIZER, EOS, None).encode(
        from_texts(random_texts(random.Random(0), 300))
    )
    assert xxhash.xxh3_64_hexdigest(tokens.tobytes()) == "e260fbe6f814accf"


def test_batches_slices_and_long_documents_keep_their_order(small_pieces):
    texts = random_texts(random.Random(1), 60)
    for place in (3, 4, 30, 59):
        texts[place] = f"long {place} " * 500
    texts[10] = ""
    encoder = open_json(TOKENIZER, EOS, EOS)
    expected = [[0, *ids, 0] for ids in plain_ids(TOKENIZER, texts)]
    assert encoded(encoder, texts) == expected
    tokens, lengths = encoder.encode(pa.array(texts, pa.large_string())[3:40])
    assert tokens.tolist() == [each for ids in expected[3:40] for each in ids]
    assert lengths.tolist() == [len(ids) for ids in expected[3:40]]
    assert encoded(encoder, []) == []


PREPEND = {"type": "Prepend", "prepend": "▁"}
SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
LONG = {name: random_bpe(random.Random(2), name) for name in SPLITS} | {
    "prefix space": starter() | {"pre_tokenizer": SPLITS["gpt2"] | {"add_prefix_space": True}},
    "unigram": unigram(),
    "merges across spaces": random_bpe(random.Random(3), "gpt2")
    | {"pre_tokenizer": SPLITS["gpt2"] | {"use_regex": False}},
    "llama2": unigram(
        pre_tokenizer=None, normalizer={"type": "Sequence", "normalizers": [PREPEND, SPACES]}
    ),
    "always prepends": unigram(pre_tokenizer=METASPACE | {"prepend_scheme": "always"}),
}


@pytest.mark.parametrize("kind", LONG)
def test_a_document_in_pieces_has_the_ids_of_the_whole(tmp_path, small_pieces, kind):
    rng = random.Random(4)
    path = save(tmp_path, LONG[kind])
    texts = [
        " ab ".join(random_texts(rng, 100)),
        "".join(rng.choices(["中中，", "中。"], k=3000)),
        "".join(rng.choices(["12,", "1,", "21.\n"], k=3000)),
    ]
    encoder = open_json(path, "</s>" if "</s>" in str(LONG[kind]) else EOS, None)
    assert [ids[:-1] for ids in encoded(encoder, texts)] == plain_ids(path, texts)


def test_an_unbroken_run_is_cut_without_loss(small_pieces):
    text = "".join(random.Random(5).choices("theé", k=9000))
    encoder = open_json(TOKENIZER, EOS, None)
    assert encoder.decode(encoded(encoder, [text])[0]) == text + EOS


@pytest.mark.slow
def test_a_50_mb_document_takes_memory_in_proportion():
    script = f"""
import psutil
from pathlib import Path
from decontam._arrays import from_texts
from pipelines._stages.tokens.encoder import open_json
encoder = open_json(Path({str(TOKENIZER)!r}), 0, None)
text = from_texts([" the water" * 5_000_000])
threads = psutil.Process().num_threads()
tokens, _ = encoder.encode(text)
peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(len(tokens), int(peak) >> 10, psutil.Process().num_threads() - threads)
"""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    tokens, megabytes, new_threads = map(
        int, subprocess.check_output([sys.executable, "-c", script]).split()
    )
    assert (tokens, new_threads) == (10_000_001, 0)
    assert megabytes < 500


@pytest.mark.parametrize(("largest", "dtype"), [(65_535, "uint16"), (65_536, "uint32")])
def test_the_largest_id_decides_the_width(tmp_path, largest, dtype):
    tables = word_level({"<unk>": 0, "<e>": 1, "big": largest}, {"<e>": 1})
    encoder = open_json(save(tmp_path, tables), "<e>", None)
    assert (encoder.dtype, encoder.vocab_size) == (dtype, largest + 1)
    assert encoded(encoder, ["big"]) == [[largest, 1]]


def test_an_added_token_that_the_library_would_renumber_is_refused(tmp_path):
    tables = starter()
    tables["added_tokens"].append(added(1030, "<think>"))
    with pytest.raises(CleanmixError, match="added token 1030 would load as 1024"):
        open_json(save(tmp_path, tables), EOS, None).check()


def test_a_run_refuses_such_a_file_though_only_gigatoken_would_encode(project, monkeypatch):
    monkeypatch.setattr("pipelines._stages.tokens.giga._WORTH_LOADING", 0)
    tables = starter()
    tables["added_tokens"].append(added(1030, "<think>"))
    save(project.folder, tables)
    project.source("web", ["plain words " * 200])
    project.mix("main", 1, {"web": 1})
    with pytest.raises(CleanmixError, match="added token 1030 would load as 1024"):
        project.run()


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    path = tmp_path / "saved.json"
    path.write_text(json.dumps(starter(), indent=1), encoding="utf-8-sig", newline="\r\n")
    assert encoded(open_json(path, 0, None), ["a b"]) == [[*plain_ids(TOKENIZER, ["a b"])[0], 0]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (TOKENIZER.read_bytes()[:999], "truncated"),
        (b'{"model_max_length": 512}', "no 'model' key"),
        (b"[1]", "not a usable"),
        (TOKENIZER.read_text().encode("utf-16"), "UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (json.dumps(starter() | {"normalizer": {"type": "New"}}).encode(), "not a usable"),
    ],
    ids=["empty", "cut", "a config", "a list", "utf-16", "lfs", "unknown step"],
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "wrong.json"
    path.write_bytes(content)
    with pytest.raises(CleanmixError, match=cause) as error:
        open_json(path, EOS, None).check()
    assert str(path) in str(error.value)
