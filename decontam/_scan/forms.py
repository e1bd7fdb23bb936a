"""The forms in which an item is looked for: as given, with its blank filled, and as JSON spells it.

Each form is a question with endings. A match of any form is a hit of the item.
"""

from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import NamedTuple

from decontam._errors import DecontamError
from decontam._items import Item

ANY = -1
_SPACE, _DELETE = 0x20, 0x7F
_PRINTABLE = bytes(range(_SPACE, _DELETE))


class Forms(NamedTuple):
    pieces: list[str]  # of each form in turn: its question, then its endings
    # For each form: its item, how many endings it has, the place of the right one or ANY, and the
    # place of the form that it spells as JSON, or else its own.
    rows: list[tuple[int, int, int, int]]


def forms_of(evals: Mapping[str, Sequence[Item]]) -> Forms:
    """The forms of each item in turn."""
    forms, first = Forms([], []), 0
    for name, items in evals.items():
        for number, item in enumerate(items):
            try:
                _add(forms, first + number, item)
            except UnicodeEncodeError:
                raise DecontamError(
                    f"Item {number} of the eval set {name!r} has a lone surrogate. Remove it."
                ) from None
            if item.blank and item.blank in item.question:
                for ending in filter(None, item.endings):
                    _add(forms, first + number, Item(item.question.replace(item.blank, ending, 1)))
        first += len(items)
    return forms


def _add(forms: Forms, number: int, item: Item) -> None:
    """Also as a JSON line spells it, with and without `\\uXXXX`, where that gives other words.

    Escaped quotation marks and backslashes change no word, so they need no form of their own.
    """
    pieces = (item.question, *item.endings)
    right = item.answer if isinstance(item.answer, int) else ANY
    row = number, len(pieces) - 1, right, len(forms.rows)
    forms.pieces.extend(pieces)
    forms.rows.append(row)
    if odd := "".join(pieces).encode().translate(None, _PRINTABLE):
        spellings = {
            encode_basestring: min(odd) < _SPACE,
            encode_basestring_ascii: max(odd) >= _DELETE,
        }
        for spell, differs in spellings.items():
            if differs:
                forms.pieces.extend([spell(each)[1:-1] for each in pieces])
                forms.rows.append(row)
