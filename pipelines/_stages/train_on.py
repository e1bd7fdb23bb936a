"""Filter out the conversations that give nothing to train on."""

from dataclasses import dataclass, replace

import numpy as np

from decontam._arrays import Mask
from pipelines._read.conversations import Turn, sayings
from pipelines._read.documents import TURNS, Documents
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Setting, Steps, Table
from pipelines._stages.tokens import TOKENS


@dataclass(frozen=True)
class TrainOn:
    """Removes those in which none of the roles says anything."""

    roles: tuple[str, ...]
    skips_bad_rows: bool  # already part of the unit's key

    @property
    def key(self) -> str:
        return key_of("train_on", self.roles)

    def apply(self, documents: Documents) -> Documents:
        has_one = [any(map(self._is_trained, turns)) for turns in documents.beside[TURNS]]
        left = documents.without(~np.array(has_one, np.bool_), "train_on")
        return replace(left, train_on=self.roles, skips_bad_rows=self.skips_bad_rows)

    def _is_trained(self, turn: Turn) -> bool:
        return turn["role"] in self.roles and any(map(str.strip, sayings(turn)[1::2]))


class UnrenderedGate:
    """Removes those that were skipped because the chat template does not take them."""

    fate = "chat_template"

    def rejects(self, table: Table) -> Mask:
        if TOKENS not in table:  # as in a scan, which needs no tokenizer
            return np.array(False)
        return np.equal(table[TOKENS]["lengths"], 0)


def steps(setting: Setting) -> Steps:
    assert setting.part
    roles, skips = tuple(sorted(set(setting.part.train_on))), setting.part.bad_rows == "skip"
    return Steps(edits=(TrainOn(roles, skips),), gates=(UnrenderedGate(),) * skips)
