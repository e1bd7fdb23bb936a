"""Near copies of a few texts equal those of the plain reference, though most are only sampled."""

import random
import tracemalloc

import pytest

from decontam._arrays import from_texts
from decontam._near import index_of, near_copies
from decontam._scan import batches
from support.minhash import near_pairs

SCRIPTS = {"latin": ("abcdefgh", " "), "cyrillic": ("абвгдежз", " "), "han": ("灯台守人雨夜船", "")}


def found(texts, owns, wholes=None):
    index = index_of(from_texts(owns), from_texts(wholes or owns))
    return [*zip(*(each.tolist() for each in near_copies(index, from_texts(texts))), strict=True)]


@pytest.mark.parametrize("script", SCRIPTS)
def test_pairs_equal_the_reference(monkeypatch, script):
    monkeypatch.setattr(batches, "BATCH_BYTES", 5000)
    rng, (letters, between) = random.Random(script), SCRIPTS[script]

    def some(count):
        return ["".join(rng.choices(letters, k=rng.randint(1, 7))) for _ in range(count)]

    footer, prompt = some(12), some(30)
    owns = [
        some(rng.choice([0, 1, 4, 5, 9, 30, 100, 400])) + footer * (n % 8 > 0) for n in range(40)
    ]
    texts = [some(rng.randint(0, 200)) for _ in range(20)] + [footer, prompt]
    for words in (list(own) for own in owns * 4):
        for _ in range(rng.choice([0, 1, len(words) // 40, len(words) // 20])):
            at = rng.randint(0, len(words))
            words[at : at + rng.randint(0, 2)] = some(rng.randint(0, 2))
        texts.append(rng.choice([[], [], prompt, some(len(words) // 3)]) + words)
    wholes = [prompt * (n % 2) + own for n, own in enumerate(owns)]
    texts, owns, wholes = ([*map(between.join, each)] for each in (texts, owns, wholes))
    pairs = found(texts, owns, wholes)
    assert pairs == [*near_pairs(texts, owns, wholes)]
    assert 50 < len({at for at, _ in pairs}) < 160


@pytest.mark.parametrize("alphabet", ["01", "ACGT"])
@pytest.mark.parametrize("count", [10, 100, 180, 400])
def test_different_sequences_of_few_symbols_are_no_copies(alphabet, count):
    rng = random.Random(count)
    owns, texts = ([" ".join(rng.choices(alphabet, k=300)) for _ in range(n)] for n in (count, 300))
    assert found([*texts, f"{owns[3]}\n"], owns) == [(300, 3)]


def test_memory_stays_linear_where_all_the_texts_share_their_words():
    owns = [f"the same six words as ever{'!' * (n % 50)}" for n in range(3000)]
    found(owns[:1], owns[:1])  # so that no kernel is loaded meanwhile
    tracemalloc.start()
    pairs = found(owns, owns, [f"Question: {own}" for own in owns])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {at for at, _ in pairs} == {*range(3000)} and peak < 40e6


def test_a_copy_is_found_though_its_words_are_long():
    rng = random.Random(0)
    genes = ["\n".join("".join(rng.choices("ACGT", k=60)) for _ in range(40)) for _ in range(3)]
    assert found([f"{genes[0]}\n", genes[2]], genes[:2]) == [(0, 0)]


def test_a_copy_with_its_template_is_found_though_few_words_are_its_own():
    prompt = "Read the question below with care, think step by step, and answer in one line:"
    owns = ["Why is the sky so blue?", "How far off is the moon?"]
    wholes = [f"{prompt} {own}" for own in owns]
    assert found([f"{prompt} Who wrote this book?", f"{wholes[1]}\n"], owns, wholes) == [(1, 1)]


def test_a_copy_is_found_between_a_header_a_footer_and_advertisements():
    rng = random.Random(0)

    def some(count):
        return [f"w{rng.randrange(99999)}" for _ in range(count)]

    own = some(1000)
    parts = [(own[:at], own[at:-at], own[-at:], []) for at in range(10, 500, 10)]
    texts = [" ".join(word for part in each for word in some(90) + part) for each in parts]
    assert found(texts, [" ".join(own)]) == [(number, 0) for number in range(49)]


def test_texts_without_words_are_near_nothing():
    assert found(["", "( )", "...", "Hi, you!"], ["[ ]", "", "hi you"]) == [(3, 2)]
    assert found([], ["one"]) == found(["one"], [""]) == []
