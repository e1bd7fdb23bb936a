"""Cut a file into blocks, the same way on every machine and whatever `where` says."""

import unicodedata
from functools import partial
from pathlib import Path

from pipelines._errors import warn
from pipelines._read.blocks import Block, Reading
from pipelines._read.files import open_file
from pipelines._read.probe import Probe, check_fields
from pipelines._read.reader import Reader, values_of
from pipelines._read.templates import parse_field
from pipelines._read.values import as_text, matcher


def cut(path: Path, name: str, reading: Reading) -> list[Block]:
    with open_file(path, name, reading.fields, lenient=reading.skip_bad_rows) as reader:
        unsure = [field for field in reading.text_fields if not reader.vouches_for(field)]
        probes = [Probe(field, partial(as_text, field=field)) for field in unsure]
        for key, condition in reading.where.items():
            field = parse_field(key)
            probes.append(Probe(field, matcher(field, condition, reader.typed)))
        check_fields(reader, probes, past_bad_rows=reading.skip_bad_rows)
        _warn_of_near_values(reader, reading)
        return reader.cut(reading.text_fields)


def _warn_of_near_values(reader: Reader, reading: Reading) -> None:
    """`where` is exact, so "EN" for "en" would lose rows unseen. Only the first rows are tried."""
    if not reading.where or not (rows := next(reader.preview(), None)):
        return
    for key, condition in reading.where.items():
        wanted = [value for value in condition.values or () if isinstance(value, str)]
        near = {_loosely(value): value for value in wanted}
        for value in values_of(rows.column(parse_field(key))):
            if isinstance(value, str) and value not in wanted and _loosely(value) in near:
                warn(
                    f"`where` asks for {key} = {near[_loosely(value)]!r}, and so leaves out the "
                    f"rows that have {value!r}. List that too if you want them."
                )
                break


def _loosely(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip(" \t\r\n.")
