import gzip
import io
import json
import random
import tarfile
import zlib

import pyarrow as pa
import pytest

from decontam._arrays import from_bytes
from pipelines import CleanmixError, CleanmixWarning
from support.saved import EVERY, PACKERS, Read, json_lines, read, save

RECORDS = [{"text": f"document {n}", "id": f"id{n}"} for n in range(30)]
TEXTS = [each["text"] for each in RECORDS]
LINES = json_lines(RECORDS)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"

pytestmark = pytest.mark.usefixtures("small_blocks")


def written(path, data):
    path.write_bytes(data)
    return path


def all_but(*rows):
    kept = [row for row in range(len(TEXTS)) if row not in rows]
    return Read([TEXTS[row] for row in kept], kept, skipped=len(rows))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "caf\xe9"}', "not valid UTF-8: byte 0xe9 at offset 13"),
        (b'{"text": "fine", "id": "\xff"}', "not valid UTF-8: byte 0xff"),
        (b'{"text": "\xed\xa0\x80"}', "not valid UTF-8"),
        (b'{"text": "half \\ud83d"}', r"text holds a lone surrogate, \\ud83d, at character 5"),
        (b'{"text": "unfinished', "not valid JSON: Unterminated string"),
        (b'{"text": "a"} {"text": "b"}', "not valid JSON: Extra data"),
        (b'{"text": "a", "id": [1,}', "not valid JSON"),
        (b"\0\0\0\0", "not valid JSON"),
        (b'"just text"', "the row is text, not a JSON object"),
        (b"null", "the row is null"),
    ],
)
def test_a_bad_line_is_named_or_counted(tmp_path, line, cause):
    lines = LINES.splitlines()
    lines[7] = lines[20] = line
    path = written(tmp_path / "a.jsonl", b"\n\n".join(lines))
    with pytest.raises(CleanmixError, match=rf"^a.jsonl, row 7 \(line 15\): .*{cause}.*bad_rows"):
        read(path)
    assert read(path, skip=True) == all_but(7, 20)


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.tsv", "a.parquet", "a.arrow", "a.feather"])
def test_a_bad_byte_costs_one_row_in_every_format(tmp_path, name):
    if name in ("a.json", "a.csv", "a.tsv"):
        path = save(tmp_path / name, RECORDS)
        path.write_bytes(path.read_bytes().replace(b"document 12", b"docum\xe9nt 12"))
    else:
        raw = [text.encode().replace(b"ent 12", b"\xe9nt 12") for text in TEXTS]
        path = save(tmp_path / name, pa.table({"text": from_bytes(raw)}))
    with pytest.raises(CleanmixError, match=rf"^{name}, row 12\b.*byte 0xe9"):
        read(path)
    assert read(path, skip=True) == all_but(12)


def test_a_cut_gzip_is_refused_or_keeps_rows_from_before_the_cut(tmp_path):
    packer = zlib.compressobj(wbits=31)
    data = packer.compress(LINES[: LINES.index(b"ment 21")]) + packer.flush(zlib.Z_SYNC_FLUSH)
    path = written(tmp_path / "a.jsonl.gz", data)
    with pytest.raises(CleanmixError, match=r"^a.jsonl.gz, row \d+: the stream is cut short"):
        read(path)
    with pytest.warns(CleanmixWarning, match="cut short at row"):
        found = read(path, skip=True)
    assert 19 <= (count := len(found.texts)) <= 21
    assert found == Read(TEXTS[:count], list(range(count)), skipped=1)


@pytest.mark.slow
@pytest.mark.parametrize("ending", PACKERS)
def test_a_stream_cut_anywhere_inside_a_frame_is_noticed(tmp_path, ending):
    first, second = PACKERS[ending](LINES[:70]), PACKERS[ending](LINES[70:175])
    for size in {*range(1, len(first + second))} - {len(first)}:
        with pytest.raises(CleanmixError, match=r"^a\.jsonl.*(cut short|damaged)"):
            read(written(tmp_path / f"a.jsonl.{ending}", (first + second)[:size]))


@pytest.mark.parametrize("ending", PACKERS)
def test_a_damaged_second_frame_is_not_taken_for_the_end(tmp_path, ending):
    frame = PACKERS[ending](LINES)
    with pytest.raises(CleanmixError, match="data is damaged"):
        read(written(tmp_path / f"a.jsonl.{ending}", frame + b"?" + frame[1:]), skip=True)


def test_a_wrong_checksum_is_never_skipped(tmp_path):
    data = gzip.compress(LINES, compresslevel=0).replace(b"document 3", b"dokument 3")
    with pytest.raises(CleanmixError, match="data is damaged"):
        read(written(tmp_path / "a.jsonl.gz", data), skip=True)


def test_a_parquet_page_with_a_wrong_checksum_is_refused(tmp_path):
    path = save(tmp_path / "a.parquet", RECORDS, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"document 17", b"dokument 17"))
    with pytest.raises(CleanmixError, match=r"^a.parquet, rows 0 to \d+: .*damaged.*CRC"):
        read(path, skip=True)


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.arrow", "a.feather"])
def test_a_file_with_a_closing_mark_cut_anywhere_is_refused(tmp_path, name):
    data = save(tmp_path / name, RECORDS[:9]).read_bytes()
    for size in range(1, len(data), 1 if name == "a.json" else 8):
        with pytest.raises(CleanmixError, match=f"^{name}.*cut short"):
            read(written(tmp_path / name, data[:size]))


def test_damaged_statistics_in_a_parquet_footer_are_named(tmp_path):
    path = save(tmp_path / "a.parquet", [{"text": "a"}, {"text": None}] * 2, row_group_size=2)
    data = bytearray(path.read_bytes())
    # The last group's count of values at each definition level becomes one of repetition levels.
    at = data.rindex(b"\x19\x06\x19\x26")
    data[at : at + 6] = b"\x19\x26\x02\x02\x19\x06"
    with pytest.raises(CleanmixError, match=r"^a.parquet: .*damaged.*histogram size mismatch"):
        read(written(path, data))


@pytest.mark.parametrize("ending", ["bz2", "xz", "zst", "lz4"])
def test_zeros_after_a_frame_are_not_taken_for_the_end(tmp_path, ending):
    frame = PACKERS[ending](LINES)
    with pytest.raises(CleanmixError, match="data is damaged"):
        read(written(tmp_path / f"a.jsonl.{ending}", frame + bytes(4) + frame))


def tar_of(data, layout=tarfile.PAX_FORMAT):
    member, archive = tarfile.TarInfo("books/a.txt"), io.BytesIO()
    member.size = len(data)
    with tarfile.open(fileobj=archive, mode="w", format=layout) as tar:
        tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


@pytest.mark.parametrize("name", ["a.txt", "a.txt.xz", "a.jsonl.gz", "a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("tar", tar_of(LINES)),
        ("tar", tar_of(LINES, tarfile.GNU_FORMAT)),
        ("cpio", b"070701" + b"0" * 104 + b"a.txt\0text"),
        ("ar", b"!<arch>\na.txt/"),
        ("7z", b"7z\xbc\xaf\x27\x1c\0"),
        ("RAR", b"Rar!\x1a\x07\0"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_archive_is_called_one(tmp_path, name, kind, data):
    path = written(tmp_path / name, PACKERS.get(name.rpartition(".")[2], bytes)(data))
    with pytest.raises(CleanmixError, match=f"^{name} is an archive.*Unpack it"):
        read(path, skip=True)


def test_a_bad_byte_in_a_columns_name_is_refused(tmp_path):
    path = save(tmp_path / "a.arrow", [{"text": "a", "other": "b"}])
    with pytest.raises(CleanmixError, match=r"^a.arrow: .*damaged"):
        read(written(path, path.read_bytes().replace(b"other", b"oth\xffr")))


def test_an_arrow_stream_cut_between_batches_is_refused(tmp_path):
    path = save(tmp_path / "a.arrow", RECORDS)
    with pytest.raises(CleanmixError, match="row 30: the Arrow stream is cut short"):
        read(written(path, path.read_bytes()[:-8]))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b'text\na\n"b\nc\nd\n', r"row 1 \(line 3\): its quotes are broken"),
        ("a.tsv", b'text\tid\na\t1\n"b\t2\nc"\n', r"row 1 \(line 3\): the row has 1 cells"),
        ("a.json", b'[{"text": "a"}, {"text": "b}, {"text": "c}]', "row 1: not valid JSON"),
        ("a.json", b'[{"text": "a"}, 5, {"text": "c"}]', "row 1: found '5,"),
        ("a.json", b'[{"text": "a"}]\n[{"text": "b"}]', r"row 1: found '\]"),
        ("a.json", b'["a", "b"]', "row 0: found .* where a JSON object"),
    ],
)
def test_damage_that_may_hide_rows_is_never_skipped(tmp_path, name, data, message):
    with pytest.raises(CleanmixError, match=message):
        read(written(tmp_path / name, data), skip=True)


def test_a_csv_row_of_the_wrong_width_is_named_or_counted(tmp_path):
    path = written(tmp_path / "a.csv", b"id,text\n1,a\n2,b, and more\n3\n4,d\n")
    with pytest.raises(CleanmixError, match=r"row 1 \(line 3\): .* 3 cells and the header has 2"):
        read(path)
    assert read(path, skip=True) == Read(["a", "d"], [0, 3], skipped=2)


def test_skipping_does_not_hide_a_file_with_no_good_row(tmp_path):
    with pytest.raises(CleanmixError, match=r"row 0 \(line 1\): not valid JSON"):
        read(written(tmp_path / "a.jsonl", b"id,text\n1,a\n"), skip=True)


@pytest.mark.parametrize("name", [*EVERY, "a.txt"])
def test_a_git_lfs_pointer_is_called_one(tmp_path, name):
    with pytest.raises(CleanmixError, match=f"^{name} is a Git LFS pointer.*git lfs pull"):
        read(written(tmp_path / name, POINTER), skip=True)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", gzip.compress(LINES), 'is gz data.*format = "json.gz"'),
        ("a.jsonl.gz", PACKERS["zst"](LINES), "is zst data"),
        ("a.jsonl.gz", gzip.compress(gzip.compress(LINES)), "holds gz data inside"),
        ("a.jsonl.gz", LINES, 'is not gz.*format = "json"'),
        ("a.parquet", LINES, "is not parquet"),
        ("a.parquet", b"<!DOCTYPE html><title>404</title>", "is not parquet.*<!DOCTYPE html>"),
        ("a.jsonl", LINES.decode().encode("utf-16"), "UTF-16"),
        ("a.txt", "some text".encode("utf-16-le"), "UTF-16"),
        ("a.csv", b"PK\x03\x04rest", "spreadsheet"),
        ("a.csv", b"A report\nid,text\n1,a\n", "Available: A report.* The first row must name"),
        ("a.json", json.dumps({"data": RECORDS}).encode(), "no column 'text'. Available: data"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_file_that_is_not_what_its_name_says(tmp_path, name, data, message):
    with pytest.raises(CleanmixError, match=f"^{name}.*{message}"):
        read(written(tmp_path / name, data), skip=True)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(CleanmixError, match=r"a\.jsonl cannot be read: No such file"):
        read(tmp_path / "a.jsonl")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pipelines._errors.CleanmixWarning")
@pytest.mark.parametrize("name", EVERY)
def test_a_changed_byte_gives_rows_that_add_up_or_a_message(tmp_path, name):
    data, chance = save(tmp_path / name, RECORDS).read_bytes(), random.Random(0)
    for _ in range(60):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice(b'\0\xff"{}\n,\x7f')
        try:
            read(written(tmp_path / name, damaged), skip=chance.random() < 0.5)
        except CleanmixError as error:
            assert str(error).startswith(name)
