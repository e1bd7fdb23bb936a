"""What `[[dedup]]` compares of each document, where the hash of its text is not enough."""

from dataclasses import dataclass
from typing import Any
from unicodedata import unidata_version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from decontam._minhash import sign
from pipelines._read.documents import Documents
from pipelines._recipe.templates import parse_template
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.basics import hashes_of
from pipelines._stages.own_text import FoundStage, OwnText
from pipelines._stages.stage import Setting, Steps

SIGNATURES = "signatures"
_VERSION = 3


@dataclass(frozen=True)
class SignaturesStage(FoundStage):
    """Columns under `near`: `signed`, and the `slots` end to end.

    With a key, also `keyed`, and the `hashes` and `checks` of the keys. A row whose fields are
    empty is not keyed: it is compared by its document, or all such rows would be copies.
    """

    name, verb = SIGNATURES, "hash"

    dedup_key: str | None
    own: OwnText | None = None  # both None under `exact`
    own_key: OwnText | None = None

    @property
    def key(self) -> str:
        return key_of(_VERSION, self.own and unidata_version, self)

    def run(self, documents: Documents) -> Entry:
        columns: dict[str, NDArray[Any]] = {}
        if self.dedup_key:
            keys = documents.beside[self.dedup_key]
            bare = "".join(p for p in parse_template(self.dedup_key).pieces if isinstance(p, str))
            columns = {
                "keyed": ~np.asarray(pc.is_in(keys, pa.array(["", bare]))),
                **hashes_of(keys),
            }
        if self.own and self.own_key:
            texts = self.own.of(documents)
            if self.dedup_key:
                texts = pc.if_else(columns["keyed"], self.own_key.of(documents), texts)
            slots, signed = sign(texts)
            columns |= {"slots": slots.ravel(), "signed": signed}
        return Entry(columns, {})


def steps(setting: Setting) -> Steps:
    return Steps(templates=(setting.value,))
