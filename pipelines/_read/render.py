"""Fill in a template for many rows at once, for sources and eval sets alike.

A template is filled in once for each row, or with `[*]` once for each element of the row's list.
Each such filling is called a turn, as in a conversation. Sizes are known before any text is joined,
so that a limit can refuse it first. A template of one plain field copies no Arrow text.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask, from_bytes, to_ints
from pipelines._read.formats.reader import Column, FileRows
from pipelines._read.formats.values import Bad, as_text
from pipelines._recipe.templates import Field, Template


@dataclass(frozen=True)
class Filling:
    template: Template
    texts: dict[Field, pa.LargeStringArray]
    # `places[0]` is the row of each turn, and `places[n]` its element in the template's nth list.
    places: list[Ints]
    turns: Ints  # how many each row has
    held: Ints  # the bytes that the fields give to each turn

    @property
    def filled(self) -> Mask:
        """Which rows have text in some field."""
        return self._by_row(self.held) > 0

    @property
    def sizes(self) -> Ints:
        """The bytes that `joined` gives for each row."""
        literal = sum(len(_bytes(each)) for each in self.template.pieces if isinstance(each, str))
        return self._by_row(self.held + literal) + np.maximum(self.turns - 1, 0)

    def joined(self, kept: Mask) -> pa.LargeStringArray:
        """A text for each row that is kept: its turns, with a line break between them."""
        texts = self.apart(kept)
        if not self.template.lists:
            return texts
        edges = pa.array(np.r_[0, np.cumsum(self.turns[kept])])
        return pc.binary_join(pa.LargeListArray.from_arrays(edges, texts), _scalar("\n"))

    def apart(self, kept: Mask) -> pa.LargeStringArray:
        """A text for each turn of the rows that are kept. The template must have a field."""
        chosen = kept[self.places[0]]
        texts = {field: self._for_turns(field, chosen) for field in self.texts}
        parts = [
            texts[piece] if isinstance(piece, Field) else _scalar(piece)
            for piece in self.template.pieces
        ]
        if len(parts) == 1 and not parts[0].null_count:
            return parts[0]
        return pc.binary_join_element_wise(*parts, _scalar(""), null_handling="replace")

    def _for_turns(self, field: Field, chosen: Mask) -> pa.LargeStringArray:
        text = self.texts[field]
        if field.lists != self.template.lists:
            return text.take(pa.array(self.places[len(field.lists)][chosen]))
        return text if chosen.all() else text.filter(pa.array(chosen))

    def _by_row(self, sizes: Ints) -> Ints:
        if not self.template.lists:
            return sizes
        totals = np.zeros(len(self.turns), np.int64)
        np.add.at(totals, self.places[0], sizes)
        return totals


def fill(template: Template, rows: FileRows, wanted: Mask, bad: dict[int, Bad]) -> Filling:
    """Look up the fields. A `wanted` row with a value that is not text is added to `bad`."""
    places = [np.arange(rows.count)]
    owners = [places[0]]  # `owners[n]` is the row of each element of the nth list
    for each in template.lists:
        sizes, faults = rows.sizes(each)
        for at, fault in faults.items():
            if wanted[row := int(owners[-1][at])]:
                bad.setdefault(row, fault)
        places = [*(np.repeat(place, sizes) for place in places), np.arange(sizes.sum())]
        owners.append(places[0])
    texts = {
        field: _as_texts(rows.column(field), field, owners[len(field.lists)], wanted, bad)
        for field in template.fields
    }
    held = np.zeros(len(places[0]), np.int64)
    for piece in template.pieces:
        if isinstance(piece, Field):
            held += to_ints(pc.binary_length(texts[piece]))[places[len(piece.lists)]]
    return Filling(template, texts, places, np.bincount(places[0], minlength=rows.count), held)


def _as_texts(
    column: Column, field: Field, owners: Ints, wanted: Mask, bad: dict[int, Bad]
) -> pa.LargeStringArray:
    if not isinstance(column, list):
        return column
    try:
        return from_bytes(list(map(str.encode, column)))
    except (TypeError, UnicodeEncodeError):
        pass  # Some value is not sound text, so each needs a look.
    texts = [b""] * len(column)
    for at in np.flatnonzero(wanted[owners]).tolist():
        if isinstance(text := as_text(column[at], field), Bad):
            bad.setdefault(int(owners[at]), text)
        else:
            texts[at] = text.encode()
    return from_bytes(texts)


def _scalar(text: str) -> pa.Scalar:
    return from_bytes([_bytes(text)])[0]


def _bytes(text: str) -> bytes:
    """A template's own text may have the marks of special tokens."""
    return text.encode(errors="surrogateescape")
