"""The overlap rules, written plainly on sets of word tuples. It shares no code with the scan.

`Reference(evals, rules).hits(texts)` gives the rows of `Index(evals, rules).scan(texts).hits`,
without `phrase`. `words` and `grams` serve tests that only ask whether a run is present.
"""

import functools
import itertools
import json
import re
import sys
import unicodedata
from collections import defaultdict

from nltk import ngrams

from decontam import Item, Rules

INVISIBLE = re.compile("['‘’‛ʼ\u034f\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\u3005-\u312f"
    "\u31a0-\u31ff\u3400-\u9fff\ua000-\ua48f\ua980-\ua9ff\uaa60-\uaadf\uf900-\ufaff"
    "\U00017000-\U00018d7f\U0001aff0-\U0001b2ff\U00020000-\U0003ffff]"
)
NUMBER = "<number>"


@functools.cache
def spaced(character):
    """What a normalised character adds to a text that is then split at spaces."""
    category = unicodedata.category(character)
    if category == "Cf" or INVISIBLE.match(character):
        return ""
    if category[0] not in "LMN":
        return " "
    return f" {character} " if UNSPACED.match(character) and category != "Nd" else character


def words(text, mode="unicode"):
    if mode == "simple":
        return re.sub(r"[^\w\s]", "", text.lower()).split()
    return "".join(map(spaced, unicodedata.normalize("NFKC", text).casefold())).split()


def grams(text, n, mode="unicode"):
    return set(ngrams(words(text, mode), n))


@functools.cache
def second_halves():
    pairs = (unicodedata.decomposition(chr(point)).split() for point in range(sys.maxunicode + 1))
    composed = (
        "".join(chr(int(half, 16)) for half in pair)
        for pair in pairs
        if len(pair) == 2 and not pair[0].startswith("<")
    )
    jamo = {*map(chr, range(0x1161, 0x1176)), *map(chr, range(0x11A8, 0x11C3))}
    return jamo | {pair[1] for pair in composed if len(unicodedata.normalize("NFC", pair)) == 1}


@functools.cache
def attaches(character):
    first = unicodedata.normalize("NFKD", character)[0]
    return not first.isascii() and (unicodedata.combining(first) or first in second_halves())


def spans(text, mode="unicode"):
    """The code points of each word. A span never parts a character from what combines with it."""
    cuts = [at for at, c in enumerate(text) if not at or mode == "simple" or not attaches(c)]
    found, inside = [], False
    for start, end in zip(cuts, [*cuts[1:], len(text)], strict=False):
        if mode == "simple":
            folded = re.sub(r"[^\w\s]", "", text[start:end].lower())
        else:
            folded = "".join(map(spaced, unicodedata.normalize("NFKC", text[start:end]).casefold()))
        for character in folded:
            if not character.isspace():
                found.append((found.pop()[0] if inside else start, end))
            inside = not character.isspace()
    assert len(found) == len(words(text, mode))
    return found


def windows(run, rule):
    """Each N words in turn, as the rule sees them; None for those with too many numbers."""
    n = int(rule.split("-")[0])
    if not rule.endswith("masked"):
        return list(ngrams(run, n))
    masked = [NUMBER if word.isdecimal() else word for word in run]
    return [gram if 2 * gram.count(NUMBER) <= n else None for gram in ngrams(masked, n)]


def gram_match(document, strings, n):
    """(first word, words, coverage), from the windows of a document and of an item's strings."""
    present = set(document) - {None}
    runs, coverage = [], 0.0
    for string in strings:
        covered = {at + k for at, gram in enumerate(string) if gram in present for k in range(n)}
        if not covered:
            continue
        coverage = max(coverage, len(covered) / (len(string) + n - 1))
        places = defaultdict(list)
        for at, gram in enumerate(string):
            if gram:
                places[gram].append(at)
        chains = {}
        for last, gram in enumerate(document):
            chains = {at: chains.get(at - 1, 0) + 1 for at in places.get(gram, ())}
            if chain := max(chains.values(), default=0):
                runs.append((last - chain + 1, chain + n - 1))
    return *min(runs, key=lambda run: (-run[1], run[0])), coverage


def weight(run, mode):
    """Words, with a character of a script without spaces counting as half of one."""
    return sum(0.5 if mode == "unicode" and spaced(word[0])[0] == " " else 1 for word in run)


def forms(item):
    """Each form as (item, the item that it spells as JSON or else itself)."""
    plain = [item]
    if item.blank and item.blank in item.question:
        before, _, after = item.question.partition(item.blank)
        plain += [Item(before + ending + after) for ending in item.endings if ending]
    found = [(each, each) for each in plain]
    for each, only_ascii in itertools.product(plain, [True, False]):

        def spell(text, only_ascii=only_ascii):
            return (
                json.dumps(text, ensure_ascii=only_ascii)[1:-1] if isinstance(text, str) else text
            )

        found.append(
            (Item(spell(each.question), map(spell, each.choices), spell(each.answer)), each)
        )
    return found


def listed(choices, mode):
    """The words of all the choices in a row: bare, and with each kind of label."""
    shown = max((n + 1 for n, choice in enumerate(choices) if choice.strip()), default=1)
    for labels in ([""] * shown, range(1, shown + 1), "abcdefghijklmnopqrstuvwxyz"):
        if shown <= len(labels):
            rest = (f"{labels[n]} {choices[n]}" for n in range(1, shown))
            yield tuple(words(" ".join([choices[0], *rest]), mode))


def short_patterns(form, original, rules):
    """The (question, answer) pairs that `short` looks for. The answer is () if none is needed."""
    plain = [int(rule.split("-")[0]) for rule in rules.drop if rule.endswith("-gram")]
    mode = rules.words
    question = tuple(words(form.question, mode))
    if not 0 < len(question) < min(plain, default=13):
        return []
    asked, *weights = (
        min(weight(words(text, mode), mode) for text in pair)
        for pair in zip(*((each.question, *each.endings) for each in (form, original)), strict=True)
    )
    if asked >= 8:
        return [(question, ())]
    right = [form.answer] if isinstance(form.answer, int) else range(len(weights))
    answers = [(tuple(words(form.endings[n], mode)), weights[n]) for n in right]
    if len(form.choices) > 1:
        answers += [(run, sum(weights)) for run in listed(form.choices, mode)]
    return [(question, run) for run, size in answers if size and asked + size >= 6]


class Reference:
    def __init__(self, evals, rules=None, *, audit_only=()):
        self.rules = rules = rules or Rules()
        self.audit_only = audit_only
        self.gram_rules = [rule for rule in rules.names if "gram" in rule]
        self.strings = defaultdict(list)
        self.asked = defaultdict(set)
        self.holders = {rule: defaultdict(set) for rule in self.gram_rules}
        self.questions = defaultdict(list)
        self.unchecked = {
            name: tuple(n for n, item in enumerate(items) if not self._add((name, n), item))
            for name, items in evals.items()
        }

    def _add(self, key, item):
        """Whether a drop rule could match the item, JSON's spelling aside."""
        able = set()
        for form, original in forms(item):
            rules = self._add_form(key, form, original)
            able |= rules if form is original else set()
        return bool(able & set(self.rules.drop))

    def _add_form(self, key, form, original):
        able = set()
        strings = [words(string, self.rules.words) for string in form.strings]
        self.strings[key] += [string for string in strings if string not in self.strings[key]]
        self.asked[key].add(tuple(words(form.question, self.rules.words)))
        for rule, string in itertools.product(self.gram_rules, strings):
            for gram in filter(None, windows(string, rule)):
                self.holders[rule][gram].add(key)
                able.add(rule)
        if "short" in self.rules.names:
            for question, answer in short_patterns(form, original, self.rules):
                if (key, answer) not in self.questions[question]:
                    self.questions[question].append((key, answer))
                able.add("short")
        return able

    def _matches(self, run):
        found = {}
        for rule in self.gram_rules:
            document = windows(run, rule)
            for key in {key for gram in document for key in self.holders[rule].get(gram, ())}:
                strings = [windows(string, rule) for string in self.strings[key]]
                *place, coverage = gram_match(document, strings, int(rule.split("-")[0]))
                whole = any(each in ngrams(run, len(each)) for each in self.asked[key] if each)
                found[*key, rule] = *place, 1.0 if whole else coverage
        for size in {len(question) for question in self.questions}:
            for start, question in enumerate(ngrams(run, size)):
                for key, answer in self.questions.get(question, ()):
                    for at in range(start + size, start + size + 30):
                        if tuple(run[at : at + len(answer)]) == answer:
                            match = (start, at + len(answer) - start, 1.0)
                            found[*key, "short"] = min(match, found.get((*key, "short"), match))
        return found

    def _drops(self, name, rule, coverage):
        enough = coverage >= self.rules.min_coverage
        return enough and rule in self.rules.drop and name not in self.audit_only

    def hits(self, texts):
        rows = []
        for document, text in enumerate(texts):
            matches = self._matches(words(text, self.rules.words))
            places = spans(text, self.rules.words) if matches else []
            for (name, item, rule), (word, length, coverage) in sorted(matches.items()):
                rows.append(
                    {
                        "document": document,
                        "eval": name,
                        "item": item,
                        "rule": rule,
                        "start": places[word][0],
                        "end": places[word + length - 1][1],
                        "coverage": coverage,
                        "dropped": self._drops(name, rule, coverage),
                        "word": word,
                        "length": length,
                    }
                )
        return rows

    def dropped(self, texts):
        documents = {hit["document"] for hit in self.hits(texts) if hit["dropped"]}
        return [document in documents for document in range(len(texts))]
