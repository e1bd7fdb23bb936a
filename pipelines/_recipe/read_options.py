"""The options for reading the files of a part or an eval set."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self
from urllib.parse import unquote

from pipelines._errors import CleanmixError
from pipelines._recipe.file_types import KNOWN, Format, find_format
from pipelines._recipe.model import Condition, EvalSet, Location, Part
from pipelines._recipe.templates import WHOLE_ROW, Field, parse_field, parse_template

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
# Where datasets keep what the model is told before the turns, by the key that names such a field.
_USUAL_FIELDS = {"system": ("system", "system_prompt"), "tools": ("tools",)}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Neighbours(Protocol):
    """The other files of a part or an eval set. A field is misspelt only if they all lack it."""

    def search(self, field: Field, name: str) -> str | None:
        """None if a file other than `name` has the field. Else what to add to the refusal."""


@dataclass(frozen=True)
class ReadOptions:
    # What the rows of a file are. These are the `KEYS` of the recipe.
    format: str | None = None
    columns: tuple[str, ...] = ()
    quotes: bool | None = None
    records: str | None = None
    separator: str | None = None
    is_eval: bool = False
    # A text file that has one of these between its documents is refused.
    end_markers: tuple[str, ...] = _END_MARKERS
    # Which rows become documents, and with what text.
    text: str = "{text}"
    conversation: tuple[str, ...] = ()  # in place of `text`: the field of turns, then those named
    # Each key with its field. One that is not in `conversation` is read only to refuse its loss.
    instructions: tuple[tuple[str, str], ...] = ()
    where: Mapping[str, Condition] = field(default_factory=dict)
    skip_bad_rows: bool = False
    special: tuple[str, ...] = ()  # tokens that are marked where `text` spells them
    # What is read for `Documents.beside`. The step that asks for it has it in its own key.
    templates: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    neighbours: Neighbours | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, location: Location, end_marker: str | None = None) -> Self:
        markers = tuple(dict.fromkeys(filter(None, (*_END_MARKERS, end_marker))))
        options = cls(**{key: getattr(location, key) for key in KEYS}, end_markers=markers)
        if not isinstance(location, Part):
            return replace(options, is_eval=True)
        named = {key: getattr(location, key) for key in _USUAL_FIELDS if location.messages}
        return replace(
            options,
            end_markers=markers if location.special_in_fields is None else (),
            text=location.text,
            conversation=tuple(filter(None, (location.messages, *named.values()))),
            instructions=tuple(
                (key, each)
                for key, name in named.items()
                if name is not False
                for each in ((name,) if name else _USUAL_FIELDS[key])
            ),
            where=location.where,
            skip_bad_rows=location.bad_rows == "skip",
            special=location.special,
        )

    @property
    def text_fields(self) -> tuple[Field, ...]:
        return tuple(map(parse_field, self.conversation)) or parse_template(self.text).fields

    @cached_property
    def beside_fields(self) -> tuple[Field, ...]:
        spelled = (each for own in self.templates for each in parse_template(own).fields)
        return *spelled, *map(parse_field, self.values)

    @cached_property
    def document_fields(self) -> tuple[Field, ...]:
        """Those that decide the documents. In a scan for a clean copy, the whole row does too."""
        whole_row = [WHOLE_ROW] if WHOLE_ROW in self.beside_fields else []
        unnamed = (name for _, name in self.instructions if name not in self.conversation)
        return *self.text_fields, *map(parse_field, (*unnamed, *self.where)), *whole_row

    @property
    def fields(self) -> tuple[Field, ...]:
        return *self.document_fields, *self.beside_fields

    def identity(self, name: str) -> tuple[object, ...]:
        """All that decides the documents of a file, or whether it is refused, besides its bytes."""
        found = self.format_of(name)
        # All the keys count, because a bundle of mixed formats is known by its first file.
        keys = [getattr(self, key) for key in KEYS]
        rows = found, keys, _folders(name), self.end_markers if found.layout == "text" else ()
        fields = sorted(map(str, self.document_fields))
        text = (self.conversation, self.instructions) if self.conversation else self.text
        return rows, fields, text, self.where, self.skip_bad_rows, self.special

    def is_by_line(self, name: str) -> bool:
        return self.format_of(name).layout == "text" and Field("line") in self.text_fields

    def find_format(self, name: str) -> Format | None:
        return find_format(f".{self.format}" if self.format else name)

    def format_of(self, name: str) -> Format:
        if found := self.find_format(name):
            return found
        packed = f"jsonl.{name.rpartition('.')[2]}"
        advice = self.advise_format(packed if find_format(f".{packed}") else "jsonl")
        raise CleanmixError(
            f"{name}: the name gives no known format. If it is no data, narrow the glob so that it "
            f"leaves this one out. Else say what it is: {advice} {KNOWN}"
        )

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

    def advise(self, key: str, value: str | bool | Sequence[str]) -> str:
        """The end of a sentence that tells how to state this, in a recipe and in a scan."""
        flag = f"eval-{key}" if self.is_eval else key
        if isinstance(value, bool):
            flag = flag if value else f"no-{flag}"
        else:
            typed = value if isinstance(value, str) else ",".join(value)
            flag += " " + shlex.quote(typed.replace("\n", r"\n"))
        line = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        return f"put {line} in the recipe, or pass --{flag}."

    def advise_format(self, ending: str) -> str:
        mixed = " Files of another format then need a part of their own." if self.format else ""
        return self.advise("format", ending) + mixed


def templates_in(given: str | Sequence[str] | None) -> Sequence[str]:
    return [given] if isinstance(given, str) else given or ()


def eval_fields(spec: EvalSet) -> tuple[Field, ...]:
    keys = (spec.question, spec.answer, spec.choices, spec.labels)
    templates = (parse_template(each) for given in keys for each in templates_in(given))
    return tuple(dict.fromkeys(each for template in templates for each in template.fields))


def folder_fields(name: str, fields: Iterable[Field]) -> dict[Field, str | None]:
    """Those of the fields that the file's `key=value` folders give."""
    given = _folders(name)
    return {each: given[each.column] for each in fields if each.column in given and not each.steps}


def _folders(name: str) -> dict[str, str | None]:
    """Hive and Spark write the keys and values with URL escapes."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}
