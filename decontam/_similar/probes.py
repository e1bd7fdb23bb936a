"""The one text that stands for an item when passages are compared with it."""

from decontam._items import Item

LONGEST_PROBE = 1200  # code points: about what the model reads

_TELLING_WORDS = 13


def probe_of(item: Item) -> str:
    """The question, and the answer too if the question says little.

    Answers are left off the rest because a copy often has another solution, or none.
    """
    parts = [item.question]
    if len(item.question.split()) < _TELLING_WORDS:
        parts += [item.choices[item.answer]] if isinstance(item.answer, int) else item.endings
    return " ".join(" ".join(parts).split())[:LONGEST_PROBE]
