"""Runs, signatures and verdicts, written plainly. Shares no code with cleanmix."""

import functools
import re
from collections import Counter

from support.reference import words

ODD, MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def mixed(value):
    value = (value ^ value >> 32) * ODD & MASK
    return value ^ value >> 29


MULTIPLIERS = [mixed(mixed((slot + 1) * ODD & MASK)) % 2**32 | 1 for slot in range(128)]


def word_hash(word):
    backwards, total = word.encode()[::-1], 0
    for at in range(0, len(backwards) + 1, 8):
        total = mixed((total ^ int.from_bytes(backwards[at : at + 8], "little")) * ODD & MASK)
    return total


def run_hash(run):
    total = 0
    for word in run:
        total = (total << 13 | total >> 51) & MASK ^ word_hash(word)
    return mixed(total)


NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {ord("−"): "-"}
LETTER, BESIDE = "[A-Za-z\x80-\U0010ffff]", r" !()\[\]{}！（）［］｛｝\-"
OTHERS = "%&*+/<=>^|~％＆＊＋－／＜＝＞＾｜～¬±×÷∀-⋿"
SIGNS = re.compile(f"[{BESIDE}]*(?:[{OTHERS}]|(?<!{LETTER})-|-(?!{LETTER}))[{BESIDE}{OTHERS}]*")


@functools.lru_cache(4096)
def words_and_signs(text):
    def spelled(found):
        points = map(ord, found[0].translate(NARROW).replace(" ", ""))
        return f" 0{''.join(chr(97 + p % 26) + chr(97 + p // 26 % 26) for p in points)} "

    return words(SIGNS.sub(spelled, text))


def all_runs(text):
    own = words_and_signs(text)
    return [tuple(own[at : at + 5]) for at in range(len(own) - 4)]


def runs(text):
    return set(all_runs(text))


def near_pairs(texts, owns, wholes):
    """Each (one of `texts`, one of `owns`) that are near copies, by their numbers."""
    counts = Counter(run for own in owns for run in all_runs(own))
    left_out = {run for whole in wholes for run in runs(whole) if not 0 < counts[run] <= 32}
    left_out |= {run for run, count in counts.items() if count > 32}
    pairs = zip(owns, wholes, strict=True)
    known = [([*map(words_and_signs, pair)], runs(pair[0]) - left_out) for pair in pairs]
    for at, text in enumerate(texts):
        said, every = words_and_signs(text), runs(text)
        for number, (other_said, other) in enumerate(known):
            shared, either = len(every & other), len((every - left_out) | other)
            is_near = shared and 3 * shared >= 2 * either and shared >= min(8, len(every) / 2)
            if is_near or (said and said in other_said):
                yield at, number


def jaccard(one, other):
    one, other = runs(one), runs(other)
    return len(one & other) / len(one | other)


@functools.cache
def signature(text):
    """None under five words."""
    if not (hashes := [*map(run_hash, runs(text))]):
        return None
    least = (
        min((each >> 32 * (slot // 64)) * by % 2**32 for each in hashes)
        for slot, by in enumerate(MULTIPLIERS)
    )
    return bytes((each * ODD & MASK) >> 56 for each in least)


def verdicts(documents):
    """For each (text, signature or None): None, or the kept one that it repeats and their slots."""
    texts, bands, found = {}, {}, []
    for number, (text, slots) in enumerate(documents):
        own = [(band, slots[6 * band : 6 * band + 6]) for band in range(21)] if slots else []
        close = [(texts[text], 128)] if text in texts else []
        for other in (bands[band] for band in own if band in bands):
            close.append(
                (other, sum(a == b for a, b in zip(slots, documents[other][1], strict=True)))
            )
        best = max(close, key=lambda pair: pair[1], default=None)
        found.append(best if best and best[1] >= 96 else None)
        if found[-1] is None:
            texts[text] = number
            bands = dict.fromkeys(own, number) | bands
    return found
