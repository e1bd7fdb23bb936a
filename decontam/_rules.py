"""Which overlaps drop a document and which are only reported. Imports nothing heavy."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from decontam._errors import DecontamError

# Stored with an index, and part of its cache key. Raise it when an index or its hits change.
INDEX_VERSION = 9

DEFAULT_DROP = ("13-gram", "short", "altered")
MIN_N, MAX_N = 5, 64
WORD_MODES = ("unicode", "simple")

# The `short` rule's limits, in words.
SHORT_DEFAULT_BELOW = 13  # it takes questions shorter than this, if `drop` has no plain N-gram
SHORT_ALONE = 8  # a question of this length matches without its answer
SHORT_TOGETHER = 6  # a shorter one needs its answer, and this length together with it
SHORT_REACH = 30  # how far after the question the answer may start
SHORT_BEFORE = 5  # how many words may lie between the question and an answer before it
# An answer this long, without choices, is a worked solution, which a copy seldom shares. So its
# question matches alone from SHORT_TOGETHER words.
SHORT_SOLUTION = 13

# The `altered` rule's limits, in words that are no numbers.
ALTERED_RUN = 8  # a passage has this many of the question's in a row
ALTERED_SHARE = 0.75  # and this share of them in order
ALTERED_LEAST = 13  # but at least this many, or else all
ALTERED_ALONE = 10  # a shorter question is taken together with each choice, or with its answer
NUMBER_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
    hundred thousand million billion 零 一 二 两 三 四 五 六 七 八 九 十 百 千 万 亿
""".split()  # noqa: SIM905

# What a character of a script without spaces counts for, towards the lengths that those two need.
CHARACTER_WEIGHT = 0.5

# Between numbers, these are other ways to write one sign. TeX's marks are no signs.
SAME_SIGNS = str.maketrans("−–—‐×·⋅÷⁄∕", "----***///", "$\\")

# The HTML tags that may stand inside a word. Any other ends a line.
INLINE_TAGS = "a abbr b code em font i mark s small span strong sub sup u var wbr".split()  # noqa: SIM905
LONGEST_ENTITY = 40  # characters
MARKUP_LAYERS = 2  # how deep it is followed, where it stands for more markup

SLOTS = 128  # of a MinHash signature

_GRAM = re.compile(r"(0|[1-9][0-9]{0,8})-gram(-masked)?")


@dataclass(frozen=True)
class Gram:
    """An `N-gram` or `N-gram-masked` rule."""

    n: int
    masked: bool


def parse_gram(rule: str) -> Gram | None:
    match = _GRAM.fullmatch(rule)
    return Gram(int(match[1]), bool(match[2])) if match else None


@dataclass(frozen=True)
class Rules:
    """A hit under a `drop` rule removes the document; one under an `audit` rule is only reported.

    `words` is "unicode" or "simple". `min_coverage` is the share of an item that one document
    must hold to be dropped.
    """

    drop: tuple[str, ...] = DEFAULT_DROP
    audit: tuple[str, ...] = ("10-gram",)
    words: str = "unicode"
    min_coverage: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "drop", _checked_rules("drop", self.drop))
        object.__setattr__(self, "audit", _checked_rules("audit", self.audit))
        if "similar" in self.drop:
            raise DecontamError(
                "The rule 'similar' is an estimate, so it cannot drop documents. Move it to audit."
            )
        for rule in self.names:
            if self.names.count(rule) > 1:
                raise DecontamError(
                    f"The rule {rule!r} is listed twice. List it once, in drop or in audit: "
                    "drop rules are reported too."
                )
        if self.words not in WORD_MODES:
            raise DecontamError(f"words is {self.words!r:.80}. Available: unicode, simple.")
        share = self.min_coverage
        if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
            raise DecontamError(f"min_coverage is {share!r:.80}. Give a share from 0 to 1.")
        object.__setattr__(self, "min_coverage", float(share))

    @property
    def names(self) -> tuple[str, ...]:
        return self.drop + self.audit

    @property
    def short_below(self) -> int:
        """`short` applies to questions of fewer words than this."""
        grams = (parse_gram(rule) for rule in self.drop)
        return min((g.n for g in grams if g and not g.masked), default=SHORT_DEFAULT_BELOW)


def _checked_rules(key: str, given: object) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise DecontamError(f'{key} is {given!r:.80}. Give a list of rules, such as ["13-gram"].')
    rules = tuple(given)
    for rule in rules:
        gram = parse_gram(rule) if isinstance(rule, str) else None
        if gram is None and rule not in ("short", "altered", "similar"):
            raise DecontamError(
                f"{key} has the unknown rule {rule!r:.80}. Available: N-gram and N-gram-masked "
                f"with N from {MIN_N} to {MAX_N} (such as 13-gram), short, altered, similar."
            )
        if gram and not MIN_N <= gram.n <= MAX_N:
            raise DecontamError(f"{key} has the rule {rule!r}. N must be from {MIN_N} to {MAX_N}.")
    return rules
