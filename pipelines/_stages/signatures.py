"""What `[[dedup]]` compares of each document, where the hash of its text is not enough."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING
from unicodedata import unidata_version

import pyarrow as pa

from decontam._for_pipelines import from_bytes
from pipelines._recipe.model import Recipe
from pipelines._recipe.templates import parse_template
from pipelines._runtime.cache import Entry
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Setting, Stage, Steps
from pipelines._stages.texts import hashes_of

if TYPE_CHECKING:
    from pipelines._units.documents import Documents

SIGNATURES = "signatures"
_VERSION = 1


@dataclass(frozen=True)
class SignaturesStage(Stage):
    """Under `near`: `signed`, and the `slots` end to end. With a key: its `hashes` and `checks`."""

    name, verb = SIGNATURES, "sign"

    near: bool
    dedup_key: str | None

    @property
    def key(self) -> str:
        return key_of(_VERSION, self.near and unidata_version, self.dedup_key)

    def run(self, documents: Documents) -> Entry:
        texts = _keys(documents, self.dedup_key) if self.dedup_key else documents.text
        columns = hashes_of(texts) if self.dedup_key else {}
        if self.near:
            from decontam._for_pipelines import sign

            slots, signed = sign(texts)
            columns |= {"slots": slots.ravel(), "signed": signed}
        return Entry(columns, {})


def signing(recipe: Recipe, source: str) -> tuple[Stage, ...]:
    group, key = recipe.group_of(source), recipe.sources[source].dedup_key
    is_near = group is not None and group.rule == "near"
    return (SignaturesStage(is_near, key),) if is_near or key else ()


def steps(setting: Setting) -> Steps:
    return Steps(templates=(setting.value,))


def _keys(documents: Documents, template: str) -> pa.LargeStringArray:
    """A row whose fields are empty is compared by its document, or all such would be one."""
    import pyarrow.compute as pc

    keys = documents.beside[template]
    bare = "".join(piece for piece in parse_template(template).pieces if isinstance(piece, str))
    return pc.if_else(pc.is_in(keys, from_bytes([b"", bare.encode()])), documents.text, keys)
