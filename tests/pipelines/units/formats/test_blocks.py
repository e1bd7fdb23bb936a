import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines._errors import CleanmixError
from pipelines._units.blocks import cut, read_block
from pipelines._units.formats import compression, parquet, reader
from pipelines._units.formats.reader import Block
from support.saved import EVERY, read, reading, save

RECORDS = [{"n": n, "text": f"document number {n:04}"} for n in range(200)]
TEXTS = [each["text"] for each in RECORDS]


def texts_of(path, block):
    return read_block(path, path.name, block, reading()).text.to_pylist()


@pytest.mark.parametrize("name", EVERY)
def test_blocks_can_be_read_in_any_order_and_from_several_threads(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    order = cut(path, name, reading()) * 2
    assert len(order) > 20
    random.Random(0).shuffle(order)
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda block: texts_of(path, block), order))
    assert found == [TEXTS[block.first_row :][: block.rows] for block in order]


@pytest.mark.parametrize("name", EVERY)
def test_where_does_not_move_a_block(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    assert cut(path, name, reading(where={"n": {"min": 150}})) == cut(path, name, reading())


def test_block_edges_are_part_of_the_algorithm(tmp_path, monkeypatch):
    assert (reader.BLOCK_BYTES, reader.BLOCK_ROWS) == (2**24, 2**18)
    monkeypatch.setattr(reader, "BLOCK_BYTES", 30)
    path = save(tmp_path / "a.jsonl", [{"text": "abc"}] * 5)
    assert cut(path, "a.jsonl", reading()) == [
        Block(0, 2, 0, 31, 30),
        Block(2, 2, 31, 63, 30),
        Block(4, 1, 63, 79, 15),
    ]
    path = save(tmp_path / "a.arrow", [{"text": "0123456789"}] * 4)
    assert cut(path, "a.arrow", reading()) == [Block(0, 3, 0, 3, 30), Block(3, 1, 3, 4, 10)]


def test_small_row_groups_are_joined_and_large_ones_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_ROWS", 20)
    table, start = pa.Table.from_pylist(RECORDS), 0
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for rows in (8, 8, 8, 5, 0, 100, 39, 32):
            writer.write_table(table.slice(start, rows))
            start += rows
    found = cut(tmp_path / "a.parquet", "a.parquet", reading())
    assert [block.rows for block in found] == [24, 5, 20, 20, 20, 20, 20, 39, 32]
    assert read(tmp_path / "a.parquet").texts == TEXTS


@pytest.mark.parametrize(
    ("name", "owner", "start"),
    [("a.jsonl.zst", compression, "_decompressor"), ("a.parquet", parquet.ParquetFile, "_decode")],
)
def test_a_worker_decodes_a_file_once(tmp_path, small_blocks, monkeypatch, name, owner, start):
    path = save(tmp_path / name, RECORDS)
    first, *rest = cut(path, name, reading())[1::2]
    texts_of(path, first)
    monkeypatch.delattr(owner, start)
    assert [texts_of(path, each) for each in rest] == [
        TEXTS[each.first_row :][: each.rows] for each in rest
    ]


@pytest.mark.parametrize("name", EVERY)
def test_another_file_at_the_same_path_is_read_afresh(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    texts_of(path, cut(path, name, reading())[0])
    save(tmp_path / f"b{name}", RECORDS[::-1]).replace(path)
    second = cut(path, name, reading())[1]
    assert texts_of(path, second) == TEXTS[::-1][second.first_row :][: second.rows]


@pytest.mark.parametrize("name", EVERY)
def test_a_file_that_shrank_since_it_was_cut_is_refused(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    last = cut(path, name, reading())[-1]
    save(path, RECORDS[:50])
    with pytest.raises(CleanmixError, match=f"^{name}.* changed"):
        texts_of(path, last)


def test_a_file_that_changes_under_the_reader_is_refused(tmp_path, monkeypatch):
    path = save(tmp_path / "a.jsonl", RECORDS)
    (block,) = cut(path, path.name, reading())
    seek = compression.Stream.seek

    def append_first(stream, position):
        path.write_bytes(path.read_bytes() + b"\n")
        seek(stream, position)

    monkeypatch.setattr(compression.Stream, "seek", append_first)
    with pytest.raises(CleanmixError, match=r"a\.jsonl changed"):
        texts_of(path, block)


def test_a_block_of_a_huge_row_group_holds_little_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 1 << 20)
    table = pa.table({"text": [f"{n:1000}" for n in range(40_000)]})
    path = save(tmp_path / "a.parquet", table, compression="none")
    assert pq.read_metadata(path).num_row_groups == 1
    block, before = cut(path, path.name, reading())[30], pa.total_allocated_bytes()
    found = read_block(path, path.name, block, reading())
    assert int(found.text[0].as_py()) == block.first_row
    assert pa.total_allocated_bytes() - before < table.nbytes / 4


def test_only_the_leaf_columns_used_are_read(tmp_path):
    row = {"text": "page", "results": [{"usage": {"a": 1, "b": 2}, "text": "rewrite", "z": "z"}]}
    path = save(tmp_path / "a.parquet", [row] * 10)
    data, group = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema != "results.list.element.text":
            start, size = chunk.dictionary_page_offset, chunk.total_compressed_size
            data[start : start + size] = b"\xee" * size
    path.write_bytes(data)
    assert read(path, "{results[0].text}").texts == ["rewrite"] * 10
    with pytest.raises(CleanmixError, match="damaged"):
        read(path)


def test_parquet_text_stays_in_the_decoders_buffer(tmp_path, monkeypatch):
    path = save(tmp_path / "a.parquet", RECORDS)
    decode, decoded = parquet.ParquetFile._decode, []

    def watched(*arguments):
        decoded.extend(decode(*arguments))
        return iter(decoded)

    monkeypatch.setattr(parquet.ParquetFile, "_decode", watched)
    (block,) = cut(path, path.name, reading())
    text = read_block(path, path.name, block, reading()).text
    assert text.buffers()[2].address == decoded[0]["text"].buffers()[2].address


def test_reading_does_not_import_pandas(tmp_path):
    row = {"text": "a", "turns": [{"text": "b"}, {"text": None}], "n": 1}
    paths = [save(tmp_path / name, [row]) for name in ("a.parquet", "a.arrow", "a.jsonl")]
    script = """
import sys, pathlib
from pipelines._units.formats import reader
from pipelines._units import blocks
how = reader.Reading("{text} {turns[0].text} {turns[1].text} {turns[*].text} {n}")
for path in map(pathlib.Path, sys.argv[1:]):
    blocks.read_block(path, path.name, blocks.cut(path, path.name, how)[0], how)
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
