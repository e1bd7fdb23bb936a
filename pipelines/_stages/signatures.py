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
from pipelines._recipe.model import Recipe
from pipelines._recipe.templates import parse_template
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.basics import hashes_of
from pipelines._stages.stage import Setting, Stage, Steps

SIGNATURES = "signatures"
_VERSION = 2


@dataclass(frozen=True)
class SignaturesStage(Stage):
    """Columns under `near`: `signed`, and the `slots` end to end.

    With a key, also `keyed`, and the `hashes` and `checks` of what is compared. A row whose fields
    are empty is not keyed: it is compared by its document, or all such rows would be copies.
    """

    name, verb = SIGNATURES, "hash"

    near: bool
    dedup_key: str | None

    @property
    def key(self) -> str:
        return key_of(_VERSION, self.near and unidata_version, self.dedup_key)

    def run(self, documents: Documents) -> Entry:
        texts, columns = documents.text, dict[str, NDArray[Any]]()
        if self.dedup_key:
            keys = documents.beside[self.dedup_key]
            assert not isinstance(keys, list)
            bare = "".join(p for p in parse_template(self.dedup_key).pieces if isinstance(p, str))
            is_empty = pc.is_in(keys, pa.array(["", bare]))
            texts = pc.if_else(is_empty, texts, keys)
            columns = hashes_of(pc.if_else(is_empty, documents.exact, keys.view(pa.large_binary())))
            columns["keyed"] = ~np.asarray(is_empty)
        if self.near:
            slots, signed = sign(texts)
            columns |= {"slots": slots.ravel(), "signed": signed}
        return Entry(columns, {})


def signing(recipe: Recipe, source: str) -> tuple[Stage, ...]:
    group, key = recipe.group_of(source), recipe.sources[source].dedup_key
    is_near = group is not None and group.rule == "near"
    return (SignaturesStage(is_near, key),) if is_near or key else ()


def steps(setting: Setting) -> Steps:
    return Steps(templates=(setting.value,))
