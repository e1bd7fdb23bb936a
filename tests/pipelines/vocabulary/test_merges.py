"""The kernels against a regular expression and a trainer that recounts after every merge."""

import random
from collections import Counter
from itertools import pairwise

import pytest
import regex

from decontam._arrays import from_texts
from pipelines import CleanmixError
from pipelines._stages.tokens.giga import ALPHABET, LLAMA_3
from pipelines._vocabulary import merges
from pipelines._vocabulary.design import Design
from pipelines._vocabulary.merges import learn_merges
from pipelines._vocabulary.words import WordSum, count_words

GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
APART = {1: r"(\p{N})", 2: "([0-9])"}
BITS = [*"aaab  sS't12\n\r\t.,", "'re", "'LL", "'ve", "'d", "\x1c", "\x0b", "\x07", "\x00"]
BITS += ["é", "\xa0", "中", "，", "\x85", "½", "٣", "e\u0301", "😀", "\u2003"]


def random_texts(seed, count):
    rng = random.Random(seed)
    bits = BITS[: rng.choice([4, 16, 99, 99])]
    return [
        "".join(rng.choice(bits) * rng.choice([1, 1, 1, 2, 7]) for _ in range(rng.randint(1, 12)))
        for _ in range(count)
    ]


def plain_words(texts, digits, keeps_marks=False):
    pieces = (p for t in texts for p in (regex.split(APART[digits], t) if digits in APART else [t]))
    pattern = LLAMA_3 if digits == 3 else GPT_2
    if keeps_marks:
        pattern = pattern.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\p{N}]", r"\p{N}\p{M}]")
    return Counter(word.encode() for piece in pieces for word in regex.findall(pattern, piece))


def plain_merges(counts):
    ids = {token: number for number, token in enumerate(sorted(ALPHABET))}
    words = [([ALPHABET[byte] for byte in word], count) for word, count in counts.items()]
    while True:
        pairs = Counter()
        for tokens, count in words:
            for pair in pairwise(tokens):
                pairs[pair] += count
        if not pairs:
            return
        yield (best := min(pairs, key=lambda pair: (-pairs[pair], ids[pair[0]], ids[pair[1]])))
        ids["".join(best)] = len(ids)
        for tokens, _ in words:
            for at in range(len(tokens)):
                if tuple(tokens[at : at + 2]) == best:
                    tokens[at : at + 2] = ["".join(best)]


def as_counter(words):
    counts = dict(zip(words.spellings.to_pylist(), words.counts.tolist(), strict=True))
    assert len(counts) == len(words)
    return counts


@pytest.mark.parametrize("digits", [None, 1, 2, 3])
@pytest.mark.parametrize("keeps_marks", [False, True])
@pytest.mark.slow
def test_words_are_those_of_the_regular_expressions(digits, keeps_marks):
    texts = [text for seed in range(30) for text in random_texts(seed, 100)]
    counted = count_words(from_texts(texts), digits, keeps_marks)
    assert as_counter(counted) == plain_words(texts, digits, keeps_marks)


def test_counts_add_up_however_the_text_is_dealt():
    texts, total = random_texts(2, 500), WordSum()
    for start, stop in pairwise([0, 0, 3, 200, 201, 300, 400, 490, 500]):
        total.add(count_words(from_texts(texts)[start:stop], None))
    assert as_counter(total.finish()) == plain_words(texts, None)


@pytest.mark.parametrize("seed", range(12))
def test_each_merge_is_of_the_commonest_pair_until_none_is_left(seed):
    texts = random_texts(seed, 25)
    learned = learn_merges(count_words(from_texts(texts), None), 10**12)
    spelled = Design(0, None, ("<s>",)).tables(learned)["model"]["merges"]
    assert spelled == list(plain_merges(plain_words(texts, None)))


def test_a_word_of_a_million_equal_letters_is_halved_again_and_again():
    learned = learn_merges(count_words(from_texts(["a" * 2**20]), None), 99)
    assert learned[1:] == [(token, token) for token in range(256, 256 + 19)]


def test_more_words_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(merges, "MAX_CELLS", 10)
    with pytest.raises(CleanmixError, match="words take 14 bytes, and the limit is 10"):
        learn_merges(count_words(from_texts(["apple river river"]), None), 5)
