"""Findings as files, and the checks that a stored JSON file passes before it is believed.

`findings.json` has the counts and pins, and the checksums of `hits.parquet` and, with `[[dedup]]`,
of `duplicates.parquet`.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from decontam import DecontamError
from decontam._report.findings import DUPLICATES_FILE, Findings
from shards._manifest import MANIFEST_FILE, json_checksum, read_manifest

FORMAT = 1
FINDINGS_FILE = "findings.json"
HITS_FILE = "hits.parquet"
_TABLES = {"hits": HITS_FILE, "duplicates": DUPLICATES_FILE}


class _Header(msgspec.Struct):
    format: int
    checksum: str | None = None  # the oldest files have none


def findings_files(findings: Findings) -> dict[str, bytes]:
    """The files by name, in the order to write them."""
    fields = dict(vars(findings))
    tables = {key: content for key in _TABLES if (content := fields.pop(key))}
    checksums = {f"{key}_checksum": xxhash.xxh3_128_hexdigest(own) for key, own in tables.items()}
    summary = msgspec.json.encode(with_checksum({"format": FORMAT, **checksums, **fields}))
    return {_TABLES[key]: own for key, own in tables.items()} | {FINDINGS_FILE: summary + b"\n"}


def load_findings(folder: Path) -> Findings:
    path, remedy = folder / FINDINGS_FILE, "Run `datatrove run` or `decontam scan` again."
    with reading(path, FORMAT, remedy) as content:
        fields = msgspec.json.decode(content)
        for key, name in _TABLES.items():
            if checksum := fields.get(f"{key}_checksum"):
                fields[key] = read_named(folder / name, checksum, path, remedy)
        fields.setdefault("cleanmix_version", "0.1.0")  # which did not record itself
        return msgspec.convert(fields, Findings)


def open_findings(folder: Path) -> Findings:
    """A mix's findings must be those that its manifest names. A scan has no manifest."""
    findings = load_findings(folder)
    if (folder / MANIFEST_FILE).exists():
        named = {each.name: each.checksum for each in read_manifest(folder).files}
        if named.get(FINDINGS_FILE) != findings_checksum(folder):
            raise DecontamError(
                f"{folder / FINDINGS_FILE} is not the file that {folder / MANIFEST_FILE} names. "
                "Run `datatrove run` again."
            )
    return findings


def findings_checksum(folder: Path) -> str:
    """The hash of `findings.json` as it was written, even if it has been laid out anew since.

    It covers the hits too, which a build id does not: equal shards can come with other hits.
    """
    content = (folder / FINDINGS_FILE).read_bytes().removeprefix(BOM_UTF8)
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(msgspec.json.decode(content)) + b"\n")


def with_checksum(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"checksum": json_checksum(msgspec.json.encode(fields))}


@contextmanager
def reading(path: Path, newest: int, remedy: str) -> Iterator[bytes]:
    """A stored JSON file's bytes, once its format and its checksum have been checked.

    A missing file or a decoding error inside the block becomes an error that ends with `remedy`.
    """
    try:
        content = path.read_bytes().removeprefix(BOM_UTF8)
        header = msgspec.json.decode(content, type=_Header)
        if header.format > newest:
            raise DecontamError(
                f"{path} has format {header.format}, and this cleanmix reads up to {newest}. "
                "Upgrade cleanmix."
            )
        if header.checksum not in (None, json_checksum(content)):
            raise DecontamError(f"{path} is damaged: it changed after it was written. {remedy}")
        yield content
    except FileNotFoundError as error:
        raise DecontamError(f"{error.filename} is missing. {remedy}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DecontamError(f"{path} is damaged: {error}. {remedy}") from None


def read_named(path: Path, checksum: str | None, named_by: Path, remedy: str) -> bytes:
    if xxhash.xxh3_128_hexdigest(content := path.read_bytes()) != checksum:
        raise DecontamError(f"{path} is not the file that {named_by} names. {remedy}")
    return content
