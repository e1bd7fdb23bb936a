"""`format`, `columns`, `quotes`, `records` and `separator`, each against a plain reference."""

import json
import random
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines import CleanmixError
from support.saved import PACKERS, Read, blocks, copied, json_lines, read, save

pytestmark = pytest.mark.usefixtures("small_blocks")

TEXTS = ["plain", 'a "quote", {a} \\', "é 中文 😀", "two\nlines"] * 6
WHOLE = Read(TEXTS, list(range(len(TEXTS))))
RECORDS = [{"id": n, "text": text} for n, text in enumerate(TEXTS)]
NESTED = "data[*].parts[*].rows[*]"


def written(path, text):
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize("ending", ["jsonl.zst", "csv", "parquet", "arrow"])
@pytest.mark.parametrize("name", ["wiki_00", "a.txt.gz"])
def test_format_stands_for_the_ending(tmp_path, name, ending):
    path = save(tmp_path / f"a.{ending}", RECORDS).rename(tmp_path / name)
    assert read(path, format=ending) == read(path, format=f".{ending.upper()}") == WHOLE


@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
@pytest.mark.parametrize("header", [[], ["ID|Text"]])
def test_columns_name_a_table_without_a_header(tmp_path, delimiter, header):
    lines = [*header, '1|"a,;\t\nb"', "", "2|c|", "|", "3|d"]
    path = written(tmp_path / "a.csv", "\ufeff" + "\r\n".join(lines).replace("|", delimiter))
    assert read(path, columns=("id", "text")) == Read(["a,;\t\nb", "c", "d"], [0, 1, 2])
    written(path, f"1{delimiter}a\n2{delimiter}b\n")
    assert read(path, columns=("id", "text")).texts == ["a", "b"]


def test_columns_that_fit_no_row_are_refused_even_when_skipping(tmp_path):
    path = written(tmp_path / "a.csv", "1,a,x\n2,b\n3,c\n")
    assert read(path, columns=("id", "text"), skip=True) == Read(["b", "c"], [1, 2], skipped=1)
    with pytest.raises(
        CleanmixError,
        match=r"row 0 .* 3 cells and `columns`, which must name them all, has 4",
    ):
        read(path, columns=("id", "text", "c", "d"), skip=True)


@pytest.mark.parametrize(
    ("name", "row"),
    [("a.tsv", "{}\t{}"), ("a.tsv", "{1}"), ("a.tsv", "{1}\t{0}"), ("a.csv", "{},{}")],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n\r\n"])
def test_quotation_marks_that_join_rows_are_refused_until_stated(tmp_path, name, row, line_end):
    texts = ["first", '"Never again', "second", 'twelve"', "last"]
    lines = [row.format("id", "text"), *(row.format(*each) for each in enumerate(texts))]
    path = written(tmp_path / name, line_end.join(lines))
    with pytest.raises(CleanmixError, match=r"has 3 lines .*--no-quotes.*quotes = true.* --quotes"):
        read(path, skip=True)
    assert read(path, quotes=False).texts == texts
    assert len(read(path, quotes=True).texts) == 3


def test_a_csv_that_needs_its_quotes_is_not_doubted(tmp_path):
    texts = ["yes, no", "one\ntwo, three"]
    path = save(tmp_path / "a.csv", [{"id": 1, "text": text} for text in texts])
    assert read(path).texts == texts


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", ["<|endoftext|>", "\n\n", "\n* *\n", "§"])
def test_a_separator_parts_text_as_split_does(tmp_path, separator, line_end):
    draw = random.Random(0)
    text = "".join(draw.choices(["word", " ", "\n", "é", "* *", separator], k=1500))
    blank_lines = re.compile(r"\A( *\n)+|(\n *)+\Z")
    pieces = [blank_lines.sub("", each) for each in text.split(separator) if each.strip()]
    path = tmp_path / "a.txt.gz"
    path.write_bytes(PACKERS["gz"](f"\ufeff{text}".replace("\n", line_end).encode()))
    assert read(path, separator=separator) == Read(pieces, list(range(len(pieces))))
    assert len(blocks(path, separator=separator)) > 5


def test_a_separator_that_does_not_part_a_large_file_is_refused(tmp_path):
    with pytest.raises(CleanmixError, match="'==' is nowhere"):
        read(written(tmp_path / "a.txt", "A tale.\n--\n" * 100_000), separator="==")


def nested(seed, dropped=()):
    """Stored rows with records three lists deep, some of which are empty or null."""
    draw, numbers = random.Random(seed), iter(range(10**6))

    def some(make):
        return None if draw.random() < 0.1 else [make() for _ in range(draw.randrange(5))]

    def part():
        rows = some(lambda: {"id": (n := next(numbers)), "text": TEXTS[n % len(TEXTS)]})
        return {"rows": rows and [row for row in rows if row["id"] not in dropped], "text": "no"}

    stored = [{"v": "1", "data": some(lambda: {"parts": some(part)})} for _ in range(12)]
    return stored, next(numbers)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json", "a.parquet", "a.arrow"])
@pytest.mark.parametrize("seed", range(3))
def test_records_are_numbered_through_the_file_and_can_be_dropped(tmp_path, name, seed):
    stored, count = nested(seed)
    options = {"row_group_size": 2} if name == "a.parquet" else {}
    path, to = save(tmp_path / name, stored, **options), tmp_path / f"clean{name}"
    texts = [f"{n} {TEXTS[n % len(TEXTS)]}" for n in range(count)]
    found = read(path, "{id} {text}", {"id": {"min": 2}}, records=NESTED)
    assert found == Read(texts[2:], list(range(2, count)), filtered=2)
    assert len(blocks(path, records=NESTED)) > 1

    dropped = random.Random(seed).sample(range(count), count * (seed + 1) // 3)
    copied(path, dropped, to, records=NESTED)
    if name == "a.parquet":
        copy = pq.read_table(to).to_pylist()
    elif name == "a.arrow":
        copy = pa.ipc.open_stream(to.read_bytes()).read_all().to_pylist()
    else:
        text = pa.input_stream(to).read()
        copy = json.loads(text) if name == "a.json" else [*map(json.loads, text.splitlines())]
    assert copy == nested(seed, dropped)[0]


LINES = json_lines(RECORDS).decode()
WRAPPINGS = {
    "one line": ("data[*]", json.dumps({"nan": float("nan"), "data": RECORDS, "é": "\ud800"})),
    "windows": (
        "é[*]",
        "\ufeff" + json.dumps({"é": RECORDS}, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    ),
    "a row a line": ("data[*]", '{"data": [\n' + ",\n".join(LINES.split("\n")[:-1]) + "\n]}"),
    "deeper": ("a.b[*]", json.dumps({"a": {"b": RECORDS}})),
    "by id": ("[*]", json.dumps({f'"{each["id"]}:': each for each in RECORDS})),
    "texts": ("texts[*]", json.dumps({"texts": TEXTS})),
    "an array of texts": ("[*]", json.dumps(TEXTS)),
    "an array a line": ("[*]", f"{json.dumps(RECORDS[:5])}\n[]\n{json.dumps(RECORDS[5:])}\n"),
}


@pytest.mark.parametrize(("records", "text"), WRAPPINGS.values(), ids=WRAPPINGS)
def test_each_wrapping_is_refused_with_the_line_that_reads_it(tmp_path, records, text):
    path, to = written(tmp_path / "a.json", text), tmp_path / "b.json"
    with pytest.raises(CleanmixError) as refusal:
        read(path, skip=True)
    assert f'records = "{records}"' in str(refusal.value)
    assert read(path, records=records) == WHOLE
    copied(path, [], to, records=records)
    assert to.read_bytes() == path.read_bytes()
    copied(path, [0, 5, 23], to, records=records)
    assert read(to, records=records).texts == TEXTS[1:5] + TEXTS[6:23]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.arrow"])
def test_records_may_be_texts_and_may_hold_lists(tmp_path, name):
    path = save(tmp_path / name, [{"a": ["x", None], "b": [{"c": ["y", "z"]}, {"c": []}]}] * 2)
    assert read(path, records="a[*]") == Read(["x", "x"], [0, 2], empty=2)
    assert read(path, "{c[*]}", records="b[*]") == Read(["y\nz"] * 2, [0, 2], empty=2)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("records", "template", "message"),
    [
        ("Data[*]", "{text}", "Did you mean 'data'"),
        ("data[*].part[*]", "{text}", "Did you mean 'parts'"),
        ("data.parts[*]", "{text}", "data.* is a list"),
        ("v[*]", "{text}", "v.* is text"),
        ("data[*]", "{id}", r'records = "data\[\*\].parts\[\*\].rows\[\*\]"'),
        (NESTED, "{txt}", "no column 'txt'. Did you mean 'text'"),
    ],
)
def test_wrong_records_are_refused_even_when_skipping(tmp_path, name, records, template, message):
    path = save(tmp_path / name, [{"v": "1", "data": [{"parts": [{"rows": RECORDS}]}]}])
    with pytest.raises(CleanmixError, match=f"^{name}.*{message}"):
        read(path, template, records=records, skip=True)


def test_wrapped_json_that_is_cut_or_broken_anywhere_is_never_read_in_part(tmp_path):
    text = json.dumps({"data": [{"text": "a"}, {"text": "b"}]})
    for size in range(1, len(text)):
        with pytest.raises(CleanmixError, match=r"^a\.json"):
            read(written(tmp_path / "a.json", text[:size]), records="data[*]", skip=True)
    for wrong in ("} {", "},, {", "}], {"):
        with pytest.raises(CleanmixError, match="not valid JSON"):
            read(written(tmp_path / "a.json", text.replace("}, {", wrong)), records="data[*]")
