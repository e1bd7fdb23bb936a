import re
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import pipelines
from pipelines import CleanmixError
from support.projects import QUESTION
from support.saved import EVERY, PACKERS, Read, blocks, read, save, texts_of

MIB = 1 << 20
MEMORY = 3 << 30


@pytest.mark.parametrize("name", EVERY)
def test_a_document_past_the_limit_is_named_or_counted(tmp_path, sizes, name):
    sizes(MAX_DOCUMENT_BYTES=10)
    path = save(tmp_path / name, [{"text": "é" * 4}, {"text": "é" * 4 + "!"}])
    with pytest.raises(CleanmixError, match=r"row 1\b.*the document has 11 bytes"):
        read(path, "A:{text}")
    assert read(path, "A:{text}", skip=True) == Read(["A:éééé"], [0], skipped=1)


def test_a_template_cannot_multiply_a_block_past_the_limit(tmp_path, sizes):
    sizes(MAX_BLOCK_BYTES=1000)
    path = save(tmp_path / "a.jsonl", [{"text": "0123456789"}] * 10)
    assert len(read(path, "{text}" * 10).texts) == 10
    with pytest.raises(CleanmixError, match="rows 0 to 9: rows here or just before expand"):
        read(path, "{text}" * 11)


def test_rows_passed_over_in_a_row_group_are_held_to_the_limit(tmp_path, sizes):
    sizes(BLOCK_ROWS=100)
    sizes(MAX_BLOCK_BYTES=10_000)
    path = save(tmp_path / "a.parquet", [{"text": "a" * 1000}] * 100 + [{"text": "b"}] * 100)
    _, second = blocks(path)
    with pytest.raises(CleanmixError, match="expand"):
        texts_of(path, second)


@pytest.mark.parametrize("field", ["text", "unused"])
def test_deep_nesting_is_refused_even_when_skipping(tmp_path, field):
    def nested(depth):
        return f'{{"text": "a", "{field}": {"[" * depth}{"]" * depth}}}'

    (tmp_path / "a.jsonl").write_text(f'{{"text": "a"}}\n{nested(500)}\n{nested(MIB)}')
    with pytest.raises(CleanmixError, match=r"row 2 .*nested too deeply"):
        read(tmp_path / "a.jsonl", skip=True)


@pytest.mark.parametrize(("template", "keys"), [("{x[0]}", {}), ("{text}", {"records": "x[*]"})])
def test_values_are_counted_before_they_are_parsed(tmp_path, sizes, template, keys):
    sizes(MAX_ROW_VALUES=20)
    assert read(save(tmp_path / "a.jsonl", [{"x": ["a"] * 19}]), template, **keys).texts
    with pytest.raises(CleanmixError, match=r"^a.jsonl, row 0\b.*brackets, the limit.*jq"):
        read(save(tmp_path / "a.jsonl", [{"x": ["a"] * 20}]), template, **keys)


@pytest.mark.parametrize("limit", [{"MAX_EVAL_ITEMS": 3}, {"MAX_EVAL_BYTES": 3 * len(QUESTION)}])
def test_an_eval_set_past_the_limit_is_refused(tmp_path, sizes, limit):
    def count(rows):
        quiz = save(tmp_path / "quiz.jsonl", [{"question": QUESTION}] * rows)
        path = save(tmp_path / "a.jsonl", [{"text": "a"}])
        return pipelines.scan(path, evals=quiz, out=tmp_path / "out", workers=1).evals["quiz"].items

    assert count(2) == 2
    sizes(**limit)
    assert count(3) == 3
    with pytest.raises(CleanmixError, match="past the limit"):
        count(4)


def scan_under_a_cap(path, *options):
    save(path.with_name("quiz.jsonl"), [{"question": QUESTION}])
    program = "from pipelines._cli.decontam import main; main()"
    return subprocess.run(
        [
            sys.executable,
            "-c",
            program,
            "scan",
            path.name,
            "--eval=quiz.jsonl",
            "--workers=1",
            "--fail-on-overlap",
            *options,
        ],
        cwd=path.parent,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "filler", "message"),
    [
        (
            "a.jsonl.zst",
            b'{"text": "a"}\n{"text": "',
            b"a",
            "row 1: the row is longer than 256 MiB",
        ),
        ("a.json.zst", b'{\n"data": [', b'{"text": "%b"},' % (b"a" * 9999), "longer than 256 MiB"),
        ("a.csv.zst", b'text\na\n"', b"b,c\n", "row 1: the row is longer .* never closed"),
        ("a.txt.zst", b"", b"a\n", "over the limit of 64 MiB"),
    ],
    ids=["line", "array", "quote", "text"],
)
def test_a_row_larger_than_memory_is_refused(tmp_path, name, start, filler, message):
    pack = PACKERS["zst"]
    (tmp_path / name).write_bytes(pack(start) + pack(filler * (MIB // len(filler))) * 8192)
    done = scan_under_a_cap(tmp_path / name)
    assert done.returncode == 1
    assert re.search(f"error: .*{name}.*{message}", done.stderr), done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filler", "mebibytes", "options", "message"),
    [
        (b"[],", 200, [], "more than 10,000,000 commas"),
        (b'"%b",' % (b"a" * 999), 8192, ["--records=text[*]"], "longer than 256 MiB.*jq"),
    ],
    ids=["empty lists", "wrapped"],
)
def test_json_past_a_limit_is_refused(tmp_path, filler, mebibytes, options, message):
    pack, path = PACKERS["zst"], tmp_path / "a.json.zst"
    middle = pack(filler * (MIB // len(filler))) * mebibytes
    path.write_bytes(pack(b'{"text": [') + middle + pack(b"[]]}"))
    done = scan_under_a_cap(path, *options)
    assert re.search(f"error: .*a.json.zst.*{message}", done.stderr), done.stderr


@pytest.mark.slow
def test_gigabytes_with_a_separator_are_cut_in_little_memory(tmp_path):
    story = b"word " * 3275 + b"\n<|endoftext|>\n"
    path = tmp_path / "a.txt.zst"
    path.write_bytes(PACKERS["zst"](story * 1024) * 192)
    tracemalloc.start()
    try:
        found = blocks(path, separator="<|endoftext|>")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(block.rows for block in found) == 192 * 1024
    assert found[-1].stop > 3 * 10**9
    assert max(block.size for block in found) < 17 * MIB and peak < 16 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("size", [MIB, 50 * MIB])
def test_a_parquet_dictionary_that_expands_past_memory_is_refused(tmp_path, size):
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["a" * size])
    options = {
        "store_schema": False,
        "dictionary_pagesize_limit": 2 * size,
        "write_statistics": False,
    }
    done = scan_under_a_cap(save(tmp_path / "a.parquet", pa.table({"text": column}), **options))
    assert done.returncode == 1
    assert "rows here or just before expand to more than 512 MiB" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_a_document_of_50_mb_is_scanned_to_its_end(tmp_path, name):
    text = "one word, é " * (50 * MIB // 13) + QUESTION
    done = scan_under_a_cap(save(tmp_path / name, [{"text": text}]))
    assert done.returncode == 3, done.stderr
