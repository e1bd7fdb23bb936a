"""An eval item, and the strings that documents are compared with. Imports nothing heavy."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral

from decontam._errors import DecontamError

LONGEST_PROBE = 1200  # code points: about what an embedding model reads
_TELLING_WORDS = 13


@dataclass(frozen=True)
class Item:
    """One question of an eval set.

    With `choices`, `answer` is the index of the right one, from 0. Without, it is the answer's
    text. `None` means that no answer is marked.

    `blank` marks a gap in the question, such as "_". The question with each choice in its first
    gap is then looked for too.
    """

    question: str
    choices: tuple[str, ...] = ()
    answer: int | str | None = None
    blank: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.question, str):
            raise DecontamError(f"An item's question must be text, not {self.question!r:.80}.")
        if self.blank is not None and not (isinstance(self.blank, str) and self.blank):
            raise DecontamError(f'An item\'s blank is {self.blank!r:.80}. Give text, such as "_".')
        given: object = self.choices
        listed = type(given) is tuple or (
            isinstance(given, Iterable) and not isinstance(given, str | bytes | dict)
        )
        choices = tuple(self.choices) if listed else ()
        if not listed or not all(isinstance(choice, str) for choice in choices):
            raise DecontamError(f"An item's choices must be a list of texts, not {given!r:.80}.")
        object.__setattr__(self, "choices", choices)
        object.__setattr__(self, "answer", _checked_answer(self.answer, len(choices)))

    @property
    def endings(self) -> tuple[str, ...]:
        """What follows the question in each string: the choices, the answer's text, or nothing."""
        return self.choices or (self.answer if isinstance(self.answer, str) else "",)

    @property
    def strings(self) -> tuple[str, ...]:
        """The question, a space and an ending, for each ending."""
        return tuple(f"{self.question} {end}" if end else self.question for end in self.endings)


def probe_of(item: Item) -> str:
    """What the `similar` rule compares: the question, with the answer if the question is short.

    Answers are left off the rest because a copy often has another solution, or none.
    """
    parts = [item.question]
    if len(item.question.split()) < _TELLING_WORDS:
        parts += [item.choices[item.answer]] if isinstance(item.answer, int) else item.endings
    return " ".join(" ".join(parts).split())[:LONGEST_PROBE]


def _checked_answer(answer: object, choices: int) -> int | str | None:
    if answer is None or (isinstance(answer, str) and not choices):
        return answer
    if not choices:
        raise DecontamError(
            f"An item without choices takes the answer's text, not {answer!r:.80}. "
            "Pass it as a string."
        )
    if isinstance(answer, int | Integral) and 0 <= int(answer) < choices:
        return int(answer)
    raise DecontamError(
        f"The answer {answer!r:.80} fits no choice. Give an index from 0 to {choices - 1}, "
        "or None if no answer is marked."
    )
