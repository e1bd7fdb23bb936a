import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import CleanmixError
from support.saved import EVERY, copied, json_lines, read, save

RECORDS = [{"id": str(n), "text": f'document\n"{n}"'} for n in range(20)]

pytestmark = pytest.mark.usefixtures("small_blocks")


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix in (".arrow", ".feather"):
        opened = pa.ipc.open_stream if path.suffix == ".arrow" else pa.ipc.open_file
        return opened(path.read_bytes()).read_all().to_pylist()
    text = pa.input_stream(path).read().decode()
    if ".jsonl" in path.name:
        return [json.loads(line) for line in text.splitlines()]
    if path.suffix == ".json":
        return json.loads(text)
    return list(csv.DictReader(io.StringIO(text), delimiter="," if ".csv" in path.name else "\t"))


@pytest.mark.parametrize("name", [*EVERY, "a.csv.bz2", "a.jsonl.lz4"])
@pytest.mark.parametrize("dropped", [[], [0], [19], [7, 0, 1, 6, 7], range(20)], ids=str)
def test_a_copy_has_the_other_rows_with_all_columns(tmp_path, name, dropped):
    to = copied(save(tmp_path / name, RECORDS), dropped)
    if name == "a.jsonl" and len(dropped) == 20:
        assert not to.exists()  # A file of no bytes would be refused as a source.
        return
    assert load(to) == [each for row, each in enumerate(RECORDS) if row not in dropped]
    assert list(to.parent.iterdir()) == [to]


@pytest.mark.parametrize(
    ("name", "before", "row", "after"),
    [
        (
            "a.jsonl",
            b'\xef\xbb\xbf{"text":"a", "n":1.50}\r\n',
            b'{"text": "b"}\r\n',
            b'{"text":"\\u00e9"}',
        ),
        ("a.json", b'[\n  {"text": "a"},', b'\n  {"text": "b"},', b'\n  {"text": "c"}\n]\n'),
        ("a.csv", b'\xef\xbb\xbf"text",n\r\n"a",007\r\n', b'"b\nb",2\r\n', b"c,3\r\n"),
    ],
)
def test_text_formats_keep_their_bytes(tmp_path, name, before, row, after):
    (tmp_path / name).write_bytes(before + row + after)
    assert copied(tmp_path / name, []).read_bytes() == before + row + after
    assert copied(tmp_path / name, [1]).read_bytes() == before + after


def test_parquet_keeps_its_types_metadata_and_compression(tmp_path):
    columns = {
        "text": pa.array(["a", "b", "c"]).dictionary_encode(),
        "meta": [{"tags": ["x"], "n": 1}, None, {"tags": [], "n": 3}],
        "score": pa.array([0.1, 0.2, None], pa.float32()),
    }
    path = save(tmp_path / "a.parquet", pa.table(columns, metadata={"k": "v"}), compression="zstd")
    original, to = pq.read_table(path), copied(path, [1])
    assert pq.read_table(to).to_pylist() == original.take([0, 2]).to_pylist()
    assert pq.read_schema(to).equals(original.schema, check_metadata=True)
    assert pq.read_metadata(to).row_group(0).column(0).compression == "ZSTD"


def test_plain_text_loses_its_lines_or_has_no_copy(tmp_path):
    (tmp_path / "a.txt").write_text("a\nb\nc\n")
    assert copied(tmp_path / "a.txt", [1], text="{line}").read_text() == "a\nc\n"
    assert not copied(tmp_path / "a.txt", [0]).exists()


@pytest.mark.parametrize(("dropped", "left"), [([0], "b\r\n--\r\nc"), ([1], "a\r\n--\r\nc")])
def test_a_separator_goes_with_its_document(tmp_path, dropped, left):
    (tmp_path / "a.txt").write_bytes(b"a\r\n--\r\nb\r\n--\r\nc\r\n--\r\n")
    to = copied(tmp_path / "a.txt", dropped, separator="--")
    assert to.read_bytes().decode() == f"{left}\r\n--\r\n"


def test_a_table_without_a_header_keeps_its_other_lines(tmp_path):
    (tmp_path / "a.tsv").write_text('1\t"a\n2\tb\n3\tc"\n')
    to = copied(tmp_path / "a.tsv", [0], columns=("id", "text"), quotes=False)
    assert to.read_text() == '2\tb\n3\tc"\n'


def test_rows_that_were_never_scanned_are_left_out(tmp_path):
    rows = [
        {"text": text, "n": n} for text, n in (("a", 1), ("b", 2), (["c"], 1), ("", 1), ("e", 1))
    ]
    to = copied(save(tmp_path / "a.jsonl", rows), [0], where={"n": 1}, skip=True)
    assert load(to) == rows[3:]


@pytest.mark.filterwarnings("ignore:.*cut short")
def test_the_copy_of_a_cut_file_is_whole(tmp_path):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(json_lines(RECORDS), 0)[:-20])
    (tmp_path / "a.json").write_text(json.dumps(RECORDS)[:-9])
    assert load(copied(tmp_path / "a.jsonl.gz", [], skip=True)) == RECORDS[:-1]
    assert load(copied(tmp_path / "a.json", [], skip=True)) == RECORDS[:-1]


def test_a_copy_has_the_same_bytes_each_time(tmp_path):
    path = save(tmp_path / "a.jsonl.gz", RECORDS)
    assert copied(path, [3]).read_bytes() == copied(path, [3]).read_bytes()


def test_a_failed_copy_leaves_the_earlier_one(tmp_path):
    path = save(tmp_path / "a.jsonl.gz", RECORDS)
    to = copied(path, [])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(CleanmixError, match="cut short"):
        copied(path, [0])
    assert load(to) == RECORDS
    assert list(to.parent.iterdir()) == [to]


def test_a_copy_never_replaces_its_original(tmp_path):
    path = save(tmp_path / "a.jsonl", RECORDS)
    with pytest.raises(CleanmixError, match="would replace it"):
        copied(path, [0], path)
    assert len(read(path).texts) == len(RECORDS)
