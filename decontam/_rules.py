"""Which overlaps drop a document and which are only reported. Imports nothing heavy."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from decontam._errors import DecontamError

MIN_N, MAX_N = 5, 64
WORD_MODES = ("unicode", "simple")

SHORT_DEFAULT_BELOW = 13
SHORT_ALONE = 8
SHORT_TOGETHER = 6
SHORT_REACH = 30
# What a character of a script without spaces counts for, towards SHORT_ALONE and SHORT_TOGETHER.
SHORT_CHARACTER = 0.5

SLOTS = 128  # of a MinHash signature

_GRAM = re.compile(r"(0|[1-9][0-9]{0,8})-gram(-masked)?")


@dataclass(frozen=True)
class Matching:
    """All that differs in the scan between the algorithms that a lock can name."""

    version: int  # part of every cache key, and stored with an index
    json_spelling: bool  # an item is also looked for with JSON's escapes
    listed_choices: bool  # under `short`, all the choices in a row count as the answer
    whole_question: bool  # a document that holds it has coverage 1.0


MATCHINGS = {
    1: Matching(2, json_spelling=False, listed_choices=False, whole_question=False),
    2: Matching(3, json_spelling=True, listed_choices=True, whole_question=True),
    3: Matching(3, json_spelling=True, listed_choices=True, whole_question=True),
}
NEWEST = max(MATCHINGS)


def matching_of(algorithm: int) -> Matching:
    if type(algorithm) is not int or algorithm not in MATCHINGS:
        raise DecontamError(f"algorithm is {algorithm!r:.80}. Give a number from 1 to {NEWEST}.")
    return MATCHINGS[algorithm]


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

    drop: tuple[str, ...] = ("13-gram", "short")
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
        if gram is None and rule not in ("short", "similar"):
            raise DecontamError(
                f"{key} has the unknown rule {rule!r:.80}. Available: N-gram and N-gram-masked "
                f"with N from {MIN_N} to {MAX_N} (such as 13-gram), short, similar."
            )
        if gram and not MIN_N <= gram.n <= MAX_N:
            raise DecontamError(f"{key} has the rule {rule!r}. N must be from {MIN_N} to {MAX_N}.")
    return rules
