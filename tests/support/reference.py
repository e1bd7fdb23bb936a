"""The overlap rules, written plainly on sets of word tuples. It shares only lists with the scan.

`Reference(evals, rules).hits(texts)` gives the rows of `Index(evals, rules).scan(texts).hits`,
without `phrase`. `words` and `grams` serve tests that only ask whether a run is present.
"""

import functools
import html
import itertools
import json
import math
import re
import sys
import unicodedata
from collections import defaultdict

from nltk import ngrams

from decontam import Item, Rules
from decontam._rules import INLINE_TAGS, NUMBER_WORDS, SAME_SIGNS

INVISIBLE = re.compile("['‘’‛ʼ\u034f\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\u3005-\u312f"
    "\u31a0-\u31ff\u3400-\u9fff\ua000-\ua48f\ua980-\ua9ff\uaa60-\uaadf\uf900-\ufaff"
    "\U00017000-\U00018d7f\U0001aff0-\U0001b2ff\U00020000-\U0003ffff]"
)
NUMBER = "<number>"
# The scan knows a number word by its last 8 bytes.
NUMBER_ENDS = {word.encode()[-8:] for word in NUMBER_WORDS}
MARKUP = re.compile(
    r"<(?:/?(?P<tag>[A-Za-z][A-Za-z0-9]*)|[!?])[^<>]*>"
    r"|(?P<entity>&[#;A-Za-z0-9]{0,38};)"
    r"|(?<=[0-9A-Za-z\x80-\U0010ffff])[-\xad\u2010][ \t\r]*\n[ \t\r\n]*"
    r"|(?<=[a-z])- (?=[a-z])(?!(?:and|or|to)(?![a-z]))"
    r"|\]\((?=[^\])<\n]*/)[^\])<\n]*\)"
    r"|(?P<escape>\\\\?(?:[nrt']|u[0-9A-Fa-f]{4}|x[0-9A-Fa-f]{2}))"
)
OPEN_STRING = re.compile(r"""(^|[:\[])[ \t\r]*["']""")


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


@functools.lru_cache(1024)
def windows(run, rule):
    """Each N words in turn, as the rule sees them; None for those with too many numbers."""
    n = int(rule.split("-")[0])
    if not rule.endswith("masked"):
        return list(ngrams(run, n))
    masked = [NUMBER if word.isdecimal() else word for word in run]
    return [gram if 2 * gram.count(NUMBER) <= n else None for gram in ngrams(masked, n)]


def meaning_of(markup, inline):
    written = markup[0]
    if markup["escape"]:
        if not OPEN_STRING.search(markup.string[: markup.start()].rpartition("\n")[2]):
            return None
        if written[1] == "\\" and not inline:
            return written[1:]
        kind, *digits = written.lstrip("\\")
        if not digits:
            return {"n": "\n", "r": "\r", "t": "\t", "'": "'"}[kind]
        return re.sub("[\ud800-\udfff]", "?", chr(int("".join(digits), 16)))
    if markup["entity"]:
        return functools.reduce(lambda text, _: html.unescape(text), written, written)
    if written[0] == "<":
        return inline if (markup["tag"] or "").lower() in INLINE_TAGS else "\n"
    return ""


def stripped(text, places, inline):
    characters, moved, done = [], [], 0
    for markup in MARKUP.finditer(text):
        if (meaning := meaning_of(markup, inline)) is None:
            continue
        start, end = markup.span()
        characters += text[done:start], meaning
        moved += places[done:start] + [(places[start][0], places[end - 1][1])] * len(meaning)
        done = end
    return "".join(characters) + text[done:], moved + places[done:]


def versions(text, mode):
    """The text as written and without its markup, each with where its characters were."""
    found = [shown := (text, [(at, at + 1) for at in range(len(text))])]
    for _ in range(2 if mode == "unicode" else 0):
        found += stripped(*shown, " "), (shown := stripped(*shown, ""))
    return [each for at, each in enumerate(found) if each not in found[:at]]


class Text:
    """A text's words, and the signs before each."""

    def __init__(self, text, mode):
        self.text, self.mode, self.words = text, mode, tuple(words(text, mode))

    @functools.cached_property
    def spans(self):
        return spans(self.text, self.mode)

    @functools.cached_property
    def signs(self):
        gaps = (self.text[a:b] for (_, a), (_, b) in itertools.pairwise([(0, 0), *self.spans]))
        plain = (unicodedata.normalize("NFKC", gap).translate(SAME_SIGNS) for gap in gaps)
        return [[each for each in gap if unicodedata.category(each)[0] in "PS"] for gap in plain]


def are_numbers(run):
    return all(word.isdecimal() for word in run)


def shared_runs(document, string, rule):
    """(place in the document, place in the string, words) of each run that cannot be longer."""
    n, places, chains = int(rule.split("-")[0]), defaultdict(list), {}
    for at, gram in enumerate(windows(string.words, rule)):
        places[gram].append(at)
    for last, gram in enumerate([*windows(document.words, rule), None]):
        longer = {at: chains.get(at - 1, 0) + 1 for at in places.get(gram, ()) if gram}
        for at, chain in chains.items():
            if at + 1 not in longer:
                yield last - chain, at - chain + 1, chain + n - 1
        chains = longer


def signed_runs(document, string, runs, n):
    """The parts of these runs that are n numbers or more, with the same signs between them."""
    for start, at, size in runs:
        length = 0
        for k in range(size):
            if not string.words[at + k].isdecimal():
                length = 0
            elif length and document.signs[start + k] == string.signs[at + k]:
                length += 1
            else:
                length = 1
            if length >= n:
                yield start + k + 1 - length, at + k + 1 - length, length


def gram_matches(document, strings, rule):
    """(first word, words, coverage) of the runs with a word, and of those with numbers alone."""
    n, kinds = int(rule.split("-")[0]), defaultdict(list)
    for string in strings:
        runs = list(shared_runs(document, string, rule))
        if document.mode == "unicode" and not rule.endswith("masked"):
            kinds["numbers"].append((string, list(signed_runs(document, string, runs, n))))
            runs = [run for run in runs if not are_numbers(string.words[run[1] :][: run[2]])]
        kinds["words"].append((string, runs))
    for found in kinds.values():
        if longest := [(-size, start) for _, runs in found for start, _, size in runs]:
            coverage = max(
                len({at + k for _, at, size in runs for k in range(size)}) / len(string.words)
                for string, runs in found
                if runs
            )
            yield min(longest)[1], -min(longest)[0], coverage


def is_number(word):
    return word[-1].isdecimal() or word.encode()[-8:] in NUMBER_ENDS


def probes(form, mode):
    """What `altered` looks for, by ending or else under None, and how many words it needs."""
    question, *endings = (
        [word for word in words(text, mode) if not is_number(word)]
        for text in (form.question, *form.endings)
    )
    found = {n: question + ending for n, ending in enumerate(endings)}
    found = {n: run for n, run in found.items() if weight(run, mode) >= 13}
    for n, run in ({None: question} if weight(question, mode) >= 10 else found).items():
        probe = tuple(run[-64:])
        needed = math.ceil(max(0.75 * len(probe), 13 * len(run) / weight(run, mode)))
        yield n, probe, min(needed, len(probe))


def in_order(first, second):
    """The length of their longest common subsequence."""
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for at, other in enumerate(second):
            row.append(above[at] + 1 if word == other else max(row[-1], above[at + 1]))
    return row[-1]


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


def weights(form, original, mode):
    """Of the question and of each ending. JSON's escapes make none longer."""
    pairs = zip(*((each.question, *each.endings) for each in (form, original)), strict=True)
    return [min(weight(words(text, mode), mode) for text in pair) for pair in pairs]


def right_endings(form):
    return [form.answer] if isinstance(form.answer, int) else range(len(form.endings))


def short_answers(form, original, rules):
    """What `short` needs beside the question: (the ending's number or None, words, its text).

    The words are () if the question is enough, and a listing has no text, since its signs are free.
    """
    plain = [int(rule.split("-")[0]) for rule in rules.drop if rule.endswith("-gram")]
    mode = rules.words
    if not 0 < len(words(form.question, mode)) < min(plain, default=13):
        return []
    asked, *sizes = weights(form, original, mode)
    if asked >= (6 if len(sizes) == 1 and sizes[0] >= 13 else 8):
        return [(None, (), None)]
    texts = {n: Text(form.endings[n], mode) for n in right_endings(form)}
    answers = [(sizes[n], n, text.words, text) for n, text in texts.items()]
    if len(form.choices) > 1:
        answers += [(sum(sizes), "all", run, None) for run in listed(form.choices, mode)]
    return [answer for size, *answer in answers if size and asked + size >= 6]


def rank(hit):
    return -hit["coverage"], -hit["length"], hit["start"], -hit["word"], hit["end"]


class Reference:
    def __init__(self, evals, rules=None, *, audit_only=()):
        self.rules = rules = rules or Rules()
        self.audit_only = audit_only
        self.gram_rules = [rule for rule in rules.names if "gram" in rule]
        self.strings = defaultdict(dict)
        self.asked = defaultdict(set)
        self.holders = {rule: defaultdict(set) for rule in self.gram_rules}
        self.questions = defaultdict(list)
        self.probes = defaultdict(set)
        self.unchecked = {
            name: tuple(n for n, item in enumerate(items) if not self._add((name, n), item))
            for name, items in evals.items()
        }

    def _add(self, key, item):
        """Whether a drop rule would find the question with its right answer, JSON aside."""
        is_checked = False
        for form, original in set(forms(item)):
            found = {
                n for rule, n in self._add_form(key, form, original) if rule in self.rules.drop
            }
            _, *sizes = weights(form, original, self.rules.words)
            right = {n for n in right_endings(form) if sizes[n]}
            is_solved = len(sizes) == 1 and sizes[0] >= 13
            if form == original and (None in found or (right and right <= found and not is_solved)):
                is_checked = True
        return is_checked

    def _add_form(self, key, form, original):
        """Gives each rule with the endings that it finds, or with None for the question alone."""
        mode, question = self.rules.words, Text(form.question, self.rules.words)
        self.asked[key].add(question.words)
        for n, string in [(None, form.question), *enumerate(form.strings)]:
            text = Text(string, mode)
            if n is not None:
                self.strings[key][string] = text
            for rule in self.gram_rules:
                for gram in filter(None, windows(text.words, rule)):
                    self.holders[rule][gram].add(key)
                    yield rule, n
        if "short" in self.rules.names:
            for n, *answer in short_answers(form, original, self.rules):
                self.questions[question.words].append((key, question, *answer))
                yield "short", n
        if "altered" in self.rules.names and form == original:
            for n, probe, needed in probes(form, mode):
                for at, run in enumerate(ngrams(probe, 8)):
                    self.probes[run].add((key, probe, needed, at))
                yield "altered", n

    def _gram_matches(self, text):
        for rule in self.gram_rules:
            held = (self.holders[rule].get(gram, ()) for gram in windows(text.words, rule))
            for key in set().union(*held):
                asked = self.asked[key]
                is_whole = any(each in ngrams(text.words, len(each)) for each in asked if each)
                for word, length, coverage in gram_matches(text, self.strings[key].values(), rule):
                    may_be_whole = "masked" in rule or length >= min(map(len, asked))
                    yield *key, rule, word, length, 1.0 if is_whole and may_be_whole else coverage

    def _short_matches(self, text):
        first, run = {}, text.words
        for size in {len(question) for question in self.questions}:
            for start, asked in enumerate(ngrams(run, size)):
                for number, pattern in enumerate(self.questions.get(asked, ())):
                    key, question, answer, written = pattern
                    before = range(start - len(answer), start - len(answer) - 6, -1)
                    for at in (*range(start + size, start + size + 30), *before):
                        if at < 0 or run[at : at + len(answer)] != answer:
                            continue
                        if are_numbers(asked + answer) and not all(
                            each.signs[1:] == text.signs[place + 1 : place + len(each.words)]
                            for each, place in ((question, start), (written, at))
                            if each
                        ):
                            continue
                        word, end = min(start, at), max(start + size, at + len(answer))
                        first.setdefault((key, asked, number), (word, end - word))
        earliest = {
            key: place
            for (key, *_), place in sorted(first.items(), key=lambda each: each[1], reverse=True)
        }
        return [(*key, "short", *place, 1.0) for key, place in earliest.items()]

    def _altered_matches(self, text, known):
        places = [at for at, word in enumerate(text.words) if not is_number(word)]
        run, first = [text.words[at] for at in places], {}
        for at, gram in enumerate(ngrams(run, 8)):
            first.setdefault(gram, at)
        passages = {
            (key, probe, needed, at - offset)
            for gram, at in first.items()
            for key, probe, needed, offset in self.probes.get(gram, ())
            if key not in known
        }
        for key, probe, needed, start in passages:
            passage = slice(max(start, 0), start + len(probe))
            if (shared := in_order(probe, run[passage])) >= needed:
                word, last = places[passage][0], places[passage][-1]
                yield *key, "altered", word, last + 1 - word, shared / len(probe)

    def _matches(self, text):
        found = [*self._gram_matches(text), *self._short_matches(text)]
        least, drop = self.rules.min_coverage, self.rules.drop
        known = {each[:2] for each in found if each[2] in drop and each[-1] >= least}
        return [*found, *self._altered_matches(text, known)]

    def _drops(self, name, rule, coverage):
        enough = coverage >= self.rules.min_coverage
        return enough and rule in self.rules.drop and name not in self.audit_only

    def hits(self, texts):
        rows = []
        for document, written in enumerate(texts):
            found = defaultdict(list)
            for version, places in versions(written, self.rules.words):
                text = Text(version, self.rules.words)
                for name, item, rule, word, length, coverage in self._matches(text):
                    found[name, item, rule].append(
                        {
                            "document": document,
                            "eval": name,
                            "item": item,
                            "rule": rule,
                            "start": places[text.spans[word][0]][0],
                            "end": places[text.spans[word + length - 1][1] - 1][1],
                            "coverage": coverage,
                            "dropped": self._drops(name, rule, coverage),
                            "word": word,
                            "length": length,
                        }
                    )
            rows += [min(rivals, key=rank) for _, rivals in sorted(found.items())]
        return rows

    def dropped(self, texts):
        documents = {hit["document"] for hit in self.hits(texts) if hit["dropped"]}
        return [document in documents for document in range(len(texts))]
