import gzip
import json
import struct

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from pipelines import CleanmixError, CleanmixWarning
from support.saved import (
    EVERY,
    PACKERS,
    Read,
    blocks,
    copied,
    json_lines,
    read,
    save,
)

BOM = b"\xef\xbb\xbf"
TEXTS = [
    "plain",
    "two\nlines",
    'a "quote", {a} \\',
    "é 中文 😀",
    "a\u2028b\x85c\x0cd",
    " pad\t",
] * 5
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
WHOLE = Read(TEXTS, list(range(len(TEXTS))))
LINES = json_lines(RECORDS)

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.mark.parametrize(
    "name", [*EVERY, "a.jsonl.bz2", "a.jsonl.xz", "a.jsonl.lz4", "a.csv.gz", "a.json.zst"]
)
def test_every_format_gives_the_same_documents(tmp_path, name):
    assert read(save(tmp_path / name, RECORDS)) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(texts=st.lists(st.text('"\\{}[],\t\n é😀a', max_size=40), min_size=1, max_size=20))
def test_any_text_comes_back_as_written(tmp_path, name, texts):
    path = save(tmp_path / name, [{"id": "x", "text": text} for text in texts])
    rows = [row for row, text in enumerate(texts) if text]
    found = read(path, quotes=True)
    assert found == Read([texts[row] for row in rows], rows, empty=texts.count(""))


@pytest.mark.parametrize(
    ("name", "data"),
    {
        "bom.jsonl": BOM + LINES,
        "crlf.jsonl": LINES.replace(b"\n", b"\r\n"),
        "cr.jsonl": LINES.replace(b"\n", b"\r"),
        "blank.jsonl": b"\n" + LINES.replace(b"\n", b"\n\n \t\n"),
        "unended.jsonl": LINES.rstrip(),
        "joined.jsonl": b"".join(BOM + line + b"\n" for line in LINES.split(b"\n")),
        "lines.json": LINES,
        "LINES.JSON.GZ": gzip.compress(LINES),
        "naïve name, v1.2.ndjson": LINES,
        "members.jsonl.gz": gzip.compress(LINES[:99])
        + gzip.compress(b"")
        + gzip.compress(LINES[99:]),
        "frames.jsonl.zstd": b"".join(PACKERS["zst"](LINES[at:][:9]) for at in range(0, 2000, 9)),
        "pzstd.jsonl.zst": struct.pack("<III", 0x184D2A50, 4, 0) + PACKERS["zst"](LINES),
    }.items(),
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_way_lines_are_saved_changes_neither_documents_nor_blocks(tmp_path, name, data):
    def edges(path):
        return [(each.first_row, each.rows, each.size) for each in blocks(path)]

    (tmp_path / name).write_bytes(data)
    assert read(tmp_path / name) == WHOLE
    assert edges(tmp_path / name) == edges(save(tmp_path / "clean.jsonl", RECORDS))
    assert len(edges(tmp_path / name)) > 3


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RECORDS, separators=(",", ":")).encode(),
        BOM + b"\r\n" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n").encode() + b"\r\n",
        "\n".join(json.dumps(each, indent=2) for each in RECORDS).encode(),
    ],
    ids=["one line", "windows", "as jq prints"],
)
def test_json_objects_are_found_however_they_are_laid_out(tmp_path, data):
    (tmp_path / "a.json").write_bytes(data)
    assert read(tmp_path / "a.json") == WHOLE


def test_unused_fields_may_hold_anything(tmp_path):
    others = [1, "a", None, [1, "b"], {"c": {}}, float("nan"), 10**30, "\ud800", float("inf")]
    lines = [json.dumps({"other": other, "text": "kept"}) for other in others]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert read(tmp_path / "a.jsonl").texts == ["kept"] * len(others)


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_in_any_compression(tmp_path, codec):
    assert read(save(tmp_path / "a.parquet", RECORDS, compression=codec)) == WHOLE


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    "kind",
    [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())],
    ids=str,
)
def test_text_in_any_arrow_type(tmp_path, name, kind):
    column = pa.array([*TEXTS, None], kind)
    path = save(tmp_path / name, pa.table({"text": column}))
    assert read(path) == Read(WHOLE.texts, WHOLE.rows, empty=1)


def test_compressed_feather(tmp_path):
    assert read(save(tmp_path / "a.feather", RECORDS, compression="zstd")) == WHOLE


@pytest.mark.slow
def test_the_arrow_file_of_save_to_disk(tmp_path):
    import datasets

    datasets.Dataset.from_list(RECORDS).save_to_disk(tmp_path)
    assert read(tmp_path / "data-00000-of-00001.arrow") == WHOLE


@pytest.mark.parametrize("name", EVERY)
def test_null_and_empty_text_is_counted(tmp_path, name):
    records = [{"id": 1, "text": text} for text in (None, "a", "", " ", None)]
    assert read(save(tmp_path / name, records)) == Read(["a", " "], [1, 3], empty=3)


@pytest.mark.parametrize("name", EVERY)
def test_a_column_that_is_always_null_is_empty_not_missing(tmp_path, name):
    assert read(save(tmp_path / name, [{"id": 1, "text": None}] * 3)) == Read(empty=3)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.jsonl", b"\n\n"),
        ("a.json", b"[ ]\n"),
        ("a.csv", b"text\n"),
    ],
)
def test_a_file_without_rows_has_no_blocks(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert blocks(tmp_path / name) == []


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_a_table_without_rows_has_no_blocks(tmp_path, name):
    path = save(tmp_path / name, pa.table({"text": pa.array([], pa.string())}))
    assert blocks(path) == []


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_nor_has_one_without_columns(tmp_path, name):
    path = save(tmp_path / name, pa.table({}))
    assert blocks(path, where={"lang": "en"}) == []
    copied(path, [], tmp_path / f"b{name}")
    assert read(tmp_path / f"b{name}") == Read()


@pytest.mark.parametrize("name", [*EVERY, "a.txt"])
def test_a_file_of_no_bytes_is_refused_or_named(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(CleanmixError, match=f"{name} has no bytes.*bad_rows"):
        read(tmp_path / name)
    with pytest.warns(CleanmixWarning, match=f"{name} has no bytes"):
        assert read(tmp_path / name, skip=True) == Read()


@pytest.mark.parametrize("line", ["sep={}", '"sep={}"', "\ufeffSEP={}"])
@pytest.mark.parametrize("mark", [";", ",", "\t", "|", "^"])
def test_excels_first_line_names_the_delimiter(tmp_path, line, mark):
    (tmp_path / "a.csv").write_text(f"{line.format(mark)}\r\nn{mark}text\r\n1{mark}a b\r\n")
    assert read(tmp_path / "a.csv") == Read(["a b"], [0])
    assert read(tmp_path / "a.csv", "{b}", columns=("a", "b")).texts == ["text", "a b"]


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    data = BOM + b'\r\nid, text ,\r\n1,"a\r\nb",\r\n,,\r\n\r\n2,5" disk,\r\n3,NA,,,'
    (tmp_path / "a.csv").write_bytes(data)
    assert read(tmp_path / "a.csv") == Read(["a\nb", '5" disk', "NA"], [0, 1, 2])


@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", ", "; "])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_the_header_shows_the_delimiter(tmp_path, name, delimiter):
    lines = ['"n"|"text"|lang', '1|"a,;\n\tb"|en', "NaN|c|en", "2E+00|d|en"]
    (tmp_path / name).write_text("\n".join(lines).replace("|", delimiter))
    found = read(tmp_path / name, where={"lang": "en", "n": {"min": 1}})
    assert found == Read(["a,;\n\tb", "d"], [0, 2], filtered=1)


def test_a_csv_cell_may_be_longer_than_the_csv_modules_default(tmp_path):
    text = "long, " * 50_000
    assert read(save(tmp_path / "a.csv", [{"text": text}])).texts == [text]


def test_plain_text_is_one_document_or_one_a_line(tmp_path):
    (tmp_path / "a.txt").write_bytes(BOM + b"one\r\n\r\n  two\xe2\x80\xa8too\r\n")
    assert read(tmp_path / "a.txt").texts == ["one\n\n  two\u2028too\n"]
    assert read(tmp_path / "a.txt", "{line}") == Read(["one", "  two\u2028too"], [0, 1])
    with pytest.raises(CleanmixError, match=r"a.txt: .*'body'.*\{text\}.*\{line\}"):
        read(tmp_path / "a.txt", "{body}")


@pytest.mark.parametrize("name", ["a.xlsx", "a", "a.parquet.gz", "a.gz"])
def test_an_unknown_name_is_refused(tmp_path, name):
    with pytest.raises(CleanmixError, match="no known format"):
        read(tmp_path / name)


def test_real_corpora_equal_a_plain_parse(shared_data, sizes):
    sizes(BLOCK_BYTES=1 << 20, CHUNK_BYTES=1 << 20)
    for name in ("wikitext2", "russian_literature", "dolma_cc", "wikipedia_zh"):
        path = shared_data / "corpora" / f"{name}.jsonl.zst"
        lines = pa.input_stream(path).read().split(b"\n")
        texts = [json.loads(line)["text"] for line in lines if line]
        assert read(path).texts == [text for text in texts if text]
