"""Filter out the conversations that give nothing to train on."""

from dataclasses import dataclass, replace

import numpy as np

from decontam._arrays import Mask
from pipelines._errors import CleanmixError
from pipelines._read.conversations import TOOLS, Turn, edited_turns, is_trained, meant_role, sayings
from pipelines._read.documents import TURNS, Documents
from pipelines._runtime.keys import key_of
from pipelines._stages.stage import Setting, Steps, Table
from pipelines._stages.tokens import TOKENS

_VERSION = 4


@dataclass(frozen=True)
class TrainOn:
    """Removes those in which no trained turn says anything."""

    roles: tuple[str, ...]
    # These two are already part of the unit's key.
    skips_bad_rows: bool
    is_prepared: bool

    @property
    def key(self) -> str:
        return key_of("train_on", _VERSION, self.roles)

    def apply(self, documents: Documents) -> Documents:
        chats: list[list[Turn]] = documents.beside[TURNS]
        self._check_spelling({turn["role"] for turns in chats for turn in turns})
        if self.is_prepared:
            rows = zip(chats, documents.exact.to_pylist(), documents.rows.tolist(), strict=True)
            chats = [edited_turns(*row) if self._trains(row[0]) else [] for row in rows]
        documents = replace(documents, beside={**documents.beside, TURNS: chats})
        left = documents.without(~np.fromiter(map(self._trains, chats), np.bool_), "train_on")
        return replace(left, train_on=self.roles, skips_bad_rows=self.skips_bad_rows)

    def _check_spelling(self, present: set[str]) -> None:
        """A role may be rare, so its absence counts only beside an untrained role much like it."""
        for role in (each for each in self.roles if each not in present):
            if meant := meant_role(role, present.difference(self.roles, [TOOLS])):
                raise CleanmixError(f"train_on: no turn has the role {role!r}. Write {meant!r}.")

    def _trains(self, turns: list[Turn]) -> bool:
        own = (turn for turn in turns if is_trained(turn, self.roles))
        return any(text.strip() for turn in own for text in sayings(turn)[1::2])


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
    edit = TrainOn(roles, skips, is_prepared=bool(setting.part.prepare))
    return Steps(edits=(edit,), gates=(UnrenderedGate(),) * skips)
