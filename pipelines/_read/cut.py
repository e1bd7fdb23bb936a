"""Cut a file into blocks, the same way on every machine and whatever `where` says."""

from functools import partial
from pathlib import Path

from pipelines._read.blocks import Block, Reading
from pipelines._read.files import open_file
from pipelines._read.probe import Probe, check_fields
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
        return reader.cut(reading.text_fields)
