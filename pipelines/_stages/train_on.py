"""`train_on`: a conversation in which none of those roles says anything is filtered out."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines._read.conversations import Turn, sayings
from pipelines._read.documents import TURNS, Documents
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Setting, Steps


@dataclass(frozen=True)
class TrainOn:
    roles: tuple[str, ...]

    @property
    def key(self) -> str:
        return key_of("train_on", self.roles)

    def apply(self, documents: Documents) -> Documents:
        has_one = [any(map(self._is_trained, turns)) for turns in documents.beside[TURNS]]
        left = documents.without(~np.array(has_one, np.bool_), "train_on")
        return replace(left, train_on=self.roles)

    def _is_trained(self, turn: Turn) -> bool:
        if turn["role"] not in self.roles:
            return False
        return "tool_calls" in turn or any(text.strip() for _, text in sayings(turn))


def steps(setting: Setting) -> Steps:
    assert setting.part
    return Steps(edits=(TrainOn(tuple(sorted(set(setting.part.train_on)))),))
