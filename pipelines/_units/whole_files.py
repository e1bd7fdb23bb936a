"""A short cut for bundles of text files that are one document each, as corpora of notes often are.

The general reader costs a millisecond for each file. This takes only files of which that reader
would have nothing to say, and gives None for any other, so the documents are the same either way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from decontam._for_pipelines import from_bytes, is_utf8
from pipelines._errors import CleanmixError
from pipelines._recipe.file_types import Format, archive_in, check_head
from pipelines._storage.files import File, read_small, require_unchanged
from pipelines._units.documents import Documents
from pipelines._units.formats.dialect import BOM
from pipelines._units.formats.plain_rows import spelled_marker
from pipelines._units.formats.reader import Block, Reading

if TYPE_CHECKING:
    from pipelines._units.unit import FileBlock

_PLAIN = Format("text", None)


def _is_whole(file: File, reading: Reading) -> bool:
    """Whether the file's one document is its text as it stands."""
    asks_more = reading.where or reading.templates or reading.values or reading.stated.separator
    return (
        reading.text == "{text}"
        and not (asks_more or reading.special)
        and reading.stated.find_format(file.name) == _PLAIN
    )


def cut_whole(file: File, reading: Reading, data: bytes = b"") -> list[Block] | None:
    """`data` is the file's bytes, if they are at hand."""
    if not _is_whole(file, reading):
        return None
    if not (data := data or read_small(file.path)) or data.startswith(BOM):
        return None
    try:
        check_head(file.name, data, _PLAIN, reading.stated.advise_format, unpacked=False)
    except CleanmixError:
        return None
    is_doubtful = archive_in(data) or spelled_marker(data, reading.stated)
    return None if is_doubtful else [Block(0, 1, 0, len(data), len(data))]


def read_whole(blocks: Sequence[FileBlock], first_row: int) -> Documents | None:
    texts = []
    for each in blocks:
        if not _is_whole(each.file, each.reading) or not each.stamp:
            return None
        data = read_small(each.file.path)[each.block.start :]
        require_unchanged(each.file.path, each.stamp)
        texts.append(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    if not all(texts) or not is_utf8(text := from_bytes(texts)):
        return None
    return Documents(text, first_row + np.arange(len(texts)), 0, 0, 0)
