"""`length`, `reject` and `replace`. Each works on a whole unit at once, in Arrow."""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from decontam._arrays import Ints, Mask
from pipelines._read.documents import Documents, RowError, edges_of
from pipelines._read.formats.reader import MAX_DOCUMENT_BYTES, mib
from pipelines._read.special import Parted
from pipelines._recipe.prepare import LengthStep, RejectStep, ReplaceStep
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.scan import ScanStage
from pipelines._stages.stage import Stage, Table

_Step = TypeVar("_Step")


class CharacterCount(Stage):
    """One column: `count`."""

    # Beside a scan it takes no time, so `plan` does not list it by itself.
    name, verb, key = "characters", ScanStage.verb, "1"

    def run(self, documents: Documents) -> Entry:
        return Entry({"count": documents.characters}, {})


@dataclass(frozen=True)
class _Filter(Generic[_Step]):
    fate: str
    step: _Step

    @property
    def key(self) -> str:
        return key_of(self.fate, self.step)


class Length(_Filter[LengthStep]):
    """Both an edit and a gate."""

    def apply(self, documents: Documents) -> Documents:
        return documents.without(self._is_outside(documents.characters), self.fate)

    def rejects(self, table: Table) -> Mask:
        return self._is_outside(table[CharacterCount.name]["count"])

    def _is_outside(self, counts: Ints) -> Mask:
        return (counts < self.step.min) | (counts > (self.step.max or np.inf))


class Reject(_Filter[RejectStep]):
    def apply(self, documents: Documents) -> Documents:
        found = pc.match_substring_regex(documents.text, self.step.pattern)
        return documents.without(np.asarray(found), self.fate)


class Replace(_Filter[ReplaceStep]):
    """Works between the special tokens, so that no pattern can take one with it."""

    def apply(self, documents: Documents) -> Documents:
        if documents.marked is None:
            return settled(documents.rewritten(self._replaced(documents.text)), self.fate)
        parted = Parted.of(documents.marked)
        edited = replace(parted, plain=self._replaced(parted.plain))
        return settled(documents.rewritten(edited.marked()), self.fate)

    def _replaced(self, texts: pa.LargeStringArray) -> pa.LargeStringArray:
        return pc.replace_substring_regex(texts, self.step.pattern, self.step.rewrite)


def settled(documents: Documents, fate: str) -> Documents:
    """After an edit of their text: a document with none left is removed by that edit."""
    sizes = np.diff(edges_of(documents.text))
    if sizes.max(initial=0) > MAX_DOCUMENT_BYTES:
        raise RowError(
            int(documents.rows[sizes.argmax()]),
            f"`{fate}` made a document of {sizes.max():,} bytes, and the limit is "
            f"{mib(MAX_DOCUMENT_BYTES)}. Have it add less.",
        )
    return documents.without(sizes == 0, fate)
