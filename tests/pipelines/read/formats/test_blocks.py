import random
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import CleanmixError
from support.saved import EVERY, blocks, read, save, texts_of

RECORDS = [{"n": n, "text": f"document number {n:04}"} for n in range(200)]
TEXTS = [each["text"] for each in RECORDS]


@pytest.mark.parametrize("name", EVERY)
def test_blocks_can_be_read_in_any_order_and_from_several_threads(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    order = blocks(path) * 2
    assert len(order) > 20
    random.Random(0).shuffle(order)
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda block: texts_of(path, block).to_pylist(), order))
    assert found == [TEXTS[block.first_row :][: block.rows] for block in order]


@pytest.mark.parametrize("name", EVERY)
def test_where_does_not_move_a_block(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    assert blocks(path, where={"n": {"min": 150}}) == blocks(path)


def test_a_block_ends_with_the_row_that_fills_it(tmp_path, sizes):
    def edges(name, text, rows):
        path = save(tmp_path / name, [{"text": text}] * rows)
        return [(each.first_row, each.rows, each.size) for each in blocks(path)]

    sizes(BLOCK_BYTES=30)
    assert edges("a.jsonl", "abc", 5) == [(0, 2, 30), (2, 2, 30), (4, 1, 15)]
    assert edges("a.arrow", "0123456789", 4) == [(0, 3, 30), (3, 1, 10)]


def test_small_row_groups_are_joined_and_large_ones_divided(tmp_path, sizes):
    sizes(BLOCK_ROWS=20)
    table, start = pa.Table.from_pylist(RECORDS), 0
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for rows in (8, 8, 8, 5, 0, 100, 39, 32):
            writer.write_table(table.slice(start, rows))
            start += rows
    found = blocks(tmp_path / "a.parquet")
    assert [block.rows for block in found] == [24, 5, 20, 20, 20, 20, 20, 39, 32]
    assert read(tmp_path / "a.parquet").texts == TEXTS


@pytest.mark.skipif(sys.platform != "linux", reason="counts the bytes that the process reads")
@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_a_worker_goes_on_from_its_last_block(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    first, *rest = blocks(path)[1::2]
    texts_of(path, first)
    before = psutil.Process().io_counters().read_chars
    found = [texts_of(path, block).to_pylist() for block in rest]
    assert psutil.Process().io_counters().read_chars - before < 2 * path.stat().st_size
    assert found == [TEXTS[block.first_row :][: block.rows] for block in rest]


@pytest.mark.parametrize("name", EVERY)
def test_another_file_at_the_same_path_is_read_afresh(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    texts_of(path, blocks(path)[0])
    save(tmp_path / f"b{name}", RECORDS[::-1]).replace(path)
    second = blocks(path)[1]
    assert texts_of(path, second).to_pylist() == TEXTS[::-1][second.first_row :][: second.rows]


@pytest.mark.parametrize("name", EVERY)
def test_a_file_that_shrank_since_it_was_cut_is_refused(tmp_path, small_blocks, name):
    path = save(tmp_path / name, RECORDS)
    last = blocks(path)[-1]
    save(path, RECORDS[:50])
    with pytest.raises(CleanmixError, match=f"^{name}.* changed"):
        texts_of(path, last)


def test_a_block_of_a_huge_row_group_holds_little_of_it(tmp_path, sizes):
    sizes(BLOCK_BYTES=1 << 20)
    table = pa.table({"text": [f"{n:1000}" for n in range(40_000)]})
    path = save(tmp_path / "a.parquet", table, compression="none")
    assert pq.read_metadata(path).num_row_groups == 1
    block, before = blocks(path)[30], pa.total_allocated_bytes()
    found = texts_of(path, block)
    assert int(found[0].as_py()) == block.first_row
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


def test_parquet_needs_only_its_footer_and_the_chunks_of_the_block(tmp_path, sizes):
    sizes(BLOCK_ROWS=50)
    path = save(tmp_path / "a.parquet", RECORDS, row_group_size=50)
    data, footer = path.read_bytes(), pq.read_metadata(path)
    chunk, sparse = footer.row_group(2).column(1), bytearray(len(data))
    start = chunk.dictionary_page_offset
    for there in (
        slice(start, start + chunk.total_compressed_size),
        slice(-footer.serialized_size - 8, None),
    ):
        sparse[there] = data[there]
    path.write_bytes(sparse)
    assert texts_of(path, blocks(path)[2]).to_pylist() == TEXTS[100:150]
