"""What a recipe states about its files, and the fields that their folders state."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from pipelines._errors import CleanmixError
from pipelines._recipe.file_types import Format, find_format, unknown_format
from pipelines._recipe.templates import Field

if TYPE_CHECKING:
    from pipelines._recipe.model import Location

KEYS = ("format", "columns", "quotes", "records", "separator")
BARE_RECORD = "text"  # the field of a record that is no object

_TABLES = ("csv", "tsv"), "CSV and TSV"
_MEANT_FOR = {
    "columns": _TABLES,
    "quotes": _TABLES,
    "records": (("json", "parquet", "arrow"), "JSON, Parquet and Arrow"),
    "separator": (("text",), "plain text"),
}
# A scan has no tokenizer, and a corpus may spell the marker of another one.
_END_MARKERS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Stated:
    """The `KEYS` of a source, a part or an eval set, and what else its readers must know."""

    format: str | None = None
    columns: tuple[str, ...] = ()
    quotes: bool | None = None
    records: str | None = None
    separator: str | None = None
    is_eval: bool = False
    # A text file that spells one of these between its documents is refused.
    end_markers: tuple[str, ...] = _END_MARKERS

    @classmethod
    def of(cls, location: Location, end_marker: str | None = None) -> Stated:
        keys: dict[str, Any] = {key: getattr(location, key) for key in KEYS}
        is_eval = hasattr(location, "question")
        markers = tuple(dict.fromkeys(filter(None, (end_marker, *_END_MARKERS))))
        if getattr(location, "special_in_fields", None) is not None:
            markers = ()
        return cls(**keys, is_eval=is_eval, end_markers=markers)

    def find_format(self, name: str) -> Format | None:
        return find_format(f".{self.format}" if self.format else name)

    def format_of(self, name: str) -> Format:
        if found := self.find_format(name):
            return found
        raise CleanmixError(unknown_format(name, self.advise_format))

    def check_use(self, names: Sequence[str]) -> None:
        """Refuse a key that would be ignored for all of these files."""
        layouts = {self.format_of(name).layout for name in names}
        for key, (meant, called) in _MEANT_FOR.items():
            # The recipes stored with earlier builds have `quotes = true` for every format.
            if getattr(self, key) not in (None, (), True) and layouts.isdisjoint(meant):
                raise CleanmixError(
                    f"`{key}` is for {called}, and {names[0]} is not read as that. Remove the key, "
                    "or move it to the part that it is meant for."
                )

    def identity(self, name: str, fields: Iterable[Field]) -> dict[str, Any]:
        """All that decides a file's rows, or whether it is refused, besides its bytes."""
        found = self.format_of(name)
        keys = [key for key, (meant, _) in _MEANT_FOR.items() if found.layout in meant]
        keys += ["end_markers"] if found.layout == "text" else []
        folders = {str(field): value for field, value in folder_fields(name, fields).items()}
        return {key: getattr(self, key) for key in keys} | {"format": found, "folders": folders}

    def advise(self, key: str, value: str | bool | Sequence[str]) -> str:
        """The end of a sentence that tells how to state this."""
        flag = f"eval-{key}" if self.is_eval else key
        if isinstance(value, bool):
            flag = flag if value else f"no-{flag}"
        else:
            typed = value if isinstance(value, str) else ",".join(value)
            flag += " " + shlex.quote(typed.replace("\n", r"\n"))
        return (
            f"put {key} = {json.dumps(value, ensure_ascii=False)} in the recipe, or pass --{flag}."
        )

    def advise_format(self, ending: str) -> str:
        mixed = " Files of another format then need a part of their own." if self.format else ""
        return self.advise("format", ending) + mixed


def folder_fields(name: str, fields: Iterable[Field]) -> dict[Field, str | None]:
    """Those of the fields that `key=value` folders give, spelled as Hive and Spark write them."""
    if "=" not in name:
        return {}
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    given = {Field(unquote(key)): value for key, equals, value in pairs if equals}
    return {
        field: None if given[field] == _HIVE_NULL else unquote(given[field])
        for field in fields
        if field in given
    }
