"""The forms in which an item is looked for: as given, with its blank filled, and as JSON spells it.

Each form is a question with endings. A match of any form is a hit of the item.
"""

import functools
import re
from collections.abc import Iterable
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import NamedTuple

from decontam._items import Item

_CONTROL = re.compile(r"[\x00-\x1f]")
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


class Form(NamedTuple):
    item: int
    question: str
    endings: tuple[str, ...]
    right: tuple[int, ...]  # the places of the endings that count as the answer
    has_choices: bool
    original: int  # the place of the form that this one spells as JSON, or else its own


def forms_of(items: Iterable[Item]) -> list[Form]:
    """The forms of each item in turn."""
    forms: list[Form] = []
    for number, item in enumerate(items):
        for each in (item, *_filled(item)):
            endings = each.endings
            right = (each.answer,) if isinstance(each.answer, int) else tuple(range(len(endings)))
            form = Form(number, each.question, endings, right, len(each.choices) > 1, len(forms))
            forms += (form, *_in_json(form))
    return forms


def listings(choices: tuple[str, ...]) -> list[str]:
    """All the choices in a row: bare, numbered and lettered.

    The first label is left out, since anything may stand between a question and its answer.
    Empty choices at the end are left out too, because they only fill a table's unused columns.
    """
    first, *rest = choices
    while rest and not rest[-1].strip():
        rest.pop()
    return [layout.format(first, *rest) for layout in _layouts(len(rest))]


@functools.cache
def _layouts(others: int) -> list[str]:
    labels: list[Iterable[object]] = [[""] * others, range(2, others + 2)]
    labels += [_LETTERS[1 : others + 1]] if others < len(_LETTERS) else []
    return ["{}" + "".join(f" {label} {{}}" for label in each) for each in labels]


def _filled(item: Item) -> list[Item]:
    if not item.blank or item.blank not in item.question:
        return []
    return [Item(item.question.replace(item.blank, end, 1)) for end in item.endings if end]


def _in_json(form: Form) -> list[Form]:
    """The form as a JSON line spells it, with and without `\\uXXXX`, where that gives other words.

    Escaped quotation marks and backslashes change no word, so they need no form of their own.
    """
    pieces = (form.question, *form.endings)
    text = "".join(pieces)
    spellings = []
    if not text.isprintable() and _CONTROL.search(text):
        spellings.append([encode_basestring(each)[1:-1] for each in pieces])
    if not text.isascii() or "\x7f" in text:
        spellings.append([encode_basestring_ascii(each)[1:-1] for each in pieces])
    return [Form(form.item, asked, tuple(ends), *form[3:]) for asked, *ends in spellings]
