"""The short cut for small text files gives what the general reader gives, or stands aside."""

import warnings

import pytest
from hypothesis import given, strategies as st

from pipelines import CleanmixError
from pipelines._storage.files import File, stamp_of
from pipelines._units.blocks import cut, read_block
from pipelines._units.formats.reader import Reading
from pipelines._units.unit import FileBlock
from pipelines._units.whole_files import cut_whole, read_whole

BITS = [
    b"word",
    b" ",
    b"\n",
    b"\r",
    b"\xef\xbb\xbf",
    "é".encode(),
    b"\xff",
    b"\0",
    b"</s>",
    b"\x1f\x8b",
]


@given(st.lists(st.sampled_from(BITS), max_size=6).map(b"".join))
def test_both_ways_agree(tmp_path_factory, content):
    path, reading = tmp_path_factory.getbasetemp() / "note.txt", Reading()
    path.write_bytes(content)
    file = File(path.name, len(content), path)
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            blocks = cut(path, path.name, reading)
        except CleanmixError:
            blocks = None
    assert cut_whole(file, reading) in ((None,) if said else (None, blocks))
    for block in blocks or ():
        if short := read_whole([FileBlock(file, stamp_of(path), block, reading)], 0):
            assert short.text.equals(read_block(path, path.name, block, reading).text)


@pytest.mark.parametrize(
    ("name", "reading", "taken"),
    [("a.TXT", Reading(), True), ("a.txt", Reading("{line}"), False), ("a.csv", Reading(), False)],
)
def test_it_takes_only_files_that_are_one_document_as_they_stand(tmp_path, name, reading, taken):
    (path := tmp_path / name).write_text("text\nmore")
    assert bool(cut_whole(File(name, 9, path), reading)) == taken
