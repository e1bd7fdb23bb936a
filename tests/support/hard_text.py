"""Seeded eval sets, rules and documents that are hard on the scan, for property tests and fuzzing.

Few distinct words make runs repeat and overlap. Spellings and gaps are from the corners of Unicode.
"""

import json
import random
import unicodedata

from decontam import Index, Item, Rules
from support import reference

_SPELLINGS = """
    a b the cat ten 十 7 42 1999 x1 ٣ ５ don't under_score internationalisation internationalization
    abcdefgh_1_ijklmnop abcdefghXijklmnop abcdefghYijklmnop café straße ﬁne İz ΟΔΟΣ ΣΑΣ Σ привет ёж
    Việt 한국 ㅎㅏㄴ हिन्दी 中 文字 がき ｶﾞ น้ำ ㍿ ½ \ufdfa ㈜ 𝐛𝐨𝐥𝐝 𠀀 ᾳ ǅ ΐ q\u0307\u0323
"""
WORDS = [*_SPELLINGS.split(), "w" * 70]
GAPS = [*" " * 12, *"\n\t-\0\u00a0\u2028", "\r\n", ", ", ". ", " “", " 😀 ", ""]
ODD_CHARACTERS = (
    "aeoAΣσς .'’=<_1\x1c\x85´¨\u0301\u0323\u0308\u0338\u0344\u0345\u034f\u200b\u200d\u00ad"
    "\u1100\u1161\u11a8\uac00\uac01ㄱㅏㄳ\u0b47\u0b3e\u0b57\u0dd9\u0dcf\u0dca\u0f71\u0f73\u0f72"
    "かｶﾞ\u3099゛ำ่ก中\ufdfa㌖ﬃẛİŉᾷ℃Å™⒈\U0001d15e\U0001d165\U0001d16e\U000110a5\U000110ba"
    "\ufeff\ufe0f\U000e0041\uffff\U0010ffff\ue000ʰª"
)
RULES = ["5-gram", "6-gram", "8-gram", "10-gram", "13-gram", "21-gram", "64-gram", "short", "short"]
MARKUP = [*"<>&;-", "<b>", "</B>", "<li>", "<p a='b'>", "<!-- c -->", "<a", "</", "<br/>", "<3>"]
MARKUP += ["&#39;", "&amp;#97;", "&nbsp;", "&#x301;", "&eacute;", "&fjlig;", "&no;", "&#1;", "&lt"]
MARKUP += ["-\n", "- \r\n ", "\u00ad\n", "\u2010\n\n", " -\n", "- ", "a- b", "a- or", "a- and "]
MARKUP += ["](/a)", "](", ")", "/", '":"', "\n '", '["', "\\", r"\n", r"\\t", r"\'", r"\xe9"]
MARKUP += [r"\u0061", r"\ud83d", r"\u12", "&amp;amp;#97;"]
MARKUP += ["&lt;b&gt;", "&lt;li", "&gt;", "-<br>", r"\u003cp>", "&#92;n"]
SIGNS = [", ", ",", ", ", " + ", "-", " − ", " "]
RULES += ["altered", "altered", "5-gram-masked", "8-gram-masked", "13-gram-masked"]


def odd_text(rng, size):
    """Characters that normalise together, among stretches that the vector loops take."""
    parts = [
        rng.choice(["Plain text, ", "слово ", "x", "漢"]) * rng.randrange(25)
        if rng.random() < 0.08
        else rng.choice(ODD_CHARACTERS)
        for _ in range(size)
    ]
    return "".join(parts)


def respelled(rng, word):
    if rng.random() < 0.9:
        return word
    cut = rng.randrange(len(word) + 1)
    forms = [unicodedata.normalize(form, word) for form in ("NFD", "NFKD", "NFKC")]
    inside = [word[:cut] + extra + word[cut:] for extra in ("\u200b", "’", odd_text(rng, 1))]
    return rng.choice(
        [word.upper(), word.title(), "9" if word.isdecimal() else word, *forms, *inside]
    )


def case(seed):
    """Eval sets, rules and documents."""
    rng = random.Random(seed)
    vocabulary = rng.sample(WORDS, rng.choice([1, 2, 3, 5, 10, len(WORDS)]))

    signs = rng.sample(SIGNS, rng.randint(1, 2))
    if is_numeric := rng.random() < 0.2:
        vocabulary = rng.choice([["7"], ["0", "1"], ["7", "42", "٣"] * 5 + ["cat"]])

    def run(*sizes):
        return rng.choices(vocabulary, k=rng.choice(sizes))

    def joined(words):
        gaps = rng.choice([" ", " ", " ", [" ", " ", "\n", "\n ", " _ "]])
        gaps = signs if is_numeric else gaps
        return "".join(rng.choice(gaps) + word for word in words)[1:]

    def item():
        question = joined(rng.choice(questions))
        endings = [joined(run(0, 1, 1, 2, 3, 5, 9, 20)) for _ in range(rng.randint(1, 4))]
        answer, blank = rng.choice([None, rng.randrange(len(endings))]), rng.choice([None, "_"])
        with_choices = Item(question, endings, answer, blank=blank)
        return rng.choice([with_choices, Item(question, answer=endings[0], blank=blank)])

    def leak():
        leaked = rng.choice(rng.choice(list(evals.values())))
        question, ending = leaked.question, rng.choice(leaked.endings)
        if rng.random() < 0.3:
            labels = rng.choice(["ABCD", "1234", "    ", "ABDC"])
            ending = " ".join(map("{} {}".format, labels, leaked.endings))
        elif rng.random() < 0.3:
            question = question.replace("_", ending, 1)
        if rng.random() < 0.3:
            only_ascii = rng.random() < 0.5
            question, ending = (json.dumps(t, ensure_ascii=only_ascii) for t in (question, ending))
        sides = [question.split(), ending.split()][:: rng.choice([1, 1, -1])]
        words = sides[0] + ["filler"] * rng.choice([0, 0, 0, 1, 5, 6, 28, 29, 30]) + sides[1]
        for _ in range(rng.choice([0, 0, 0, 1, 4])):
            at = rng.randrange(len(words) + 1)
            words[at : at + rng.randrange(2)] = rng.choice([["8"], ["six"], ["other"], []])
        return words

    def marked_up(text):
        for _ in range(rng.choice([0, 0, 1, 5, 30])):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(MARKUP) + text[at:]
        return text

    def document():
        words = []
        for _ in range(rng.randrange(5)):
            words += run(0, 0, 1, 4, 30) + leak()[rng.choice([0, 0, 1, 5]) : rng.choice([999, -1])]
        gaps = GAPS if rng.random() < 0.5 else " "
        text = "".join(rng.choice(gaps) + respelled(rng, word) for word in words)
        return marked_up(text[1:]) + odd_text(rng, rng.choice([0, 0, 5]))

    questions = [run(0, 1, 2, 3, 5, 6, 7, 8, 12, 13, 14, 30, 70) for _ in range(6)]
    evals = {name: [item() for _ in range(rng.randint(1, 4))] for name in ("quiz", "exam")}
    names = list(dict.fromkeys(rng.sample(RULES, rng.randint(1, 5))))
    cut = rng.randint(0, len(names))
    mode, least = rng.choice(["unicode", "unicode", "simple"]), rng.choice([0, 0, 0.5, 1])
    return evals, Rules(names[:cut], names[cut:], mode, least), [document() for _ in range(6)]


def long_case(seed):
    """As `case`, with lines of prose between and inside the documents, and a little markup."""
    rng, (evals, rules, texts) = random.Random(seed), case(seed)

    def prose():
        return "".join("of it " * rng.randrange(40) + "\n" for _ in range(rng.choice([0, 3, 40])))

    def spread(text):
        for extra in [*rng.choices(MARKUP, k=rng.randrange(4)), prose()]:
            at = rng.randrange(len(text) + 1)
            text = text[:at] + extra + text[at:]
        return text

    def hidden(text):
        """Only the second reading has its words."""
        return "<b>".join(text) if rng.random() < 0.7 else text

    return evals, rules, [spread(prose() + hidden(text[:300]) + prose()) for text in texts]


def check_case(evals, rules, texts, **options):
    """Assert that the scan equals the reference, and return the hits."""
    index, slow = Index(evals, rules, **options), reference.Reference(evals, rules, **options)
    scan, hits = index.scan(texts), slow.hits(texts)
    assert index.unchecked == slow.unchecked
    assert scan.hits.drop_columns("phrase").to_pylist() == hits
    assert scan.words.tolist() == [len(reference.words(text, rules.words)) for text in texts]
    assert set(scan.dropped.nonzero()[0]) == {hit["document"] for hit in hits if hit["dropped"]}
    return hits
