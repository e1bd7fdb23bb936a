"""Signatures and verdicts, written plainly on Python's integers. Shares no code with cleanmix."""

import functools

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


def runs(text):
    own = words(text)
    return {tuple(own[at : at + 5]) for at in range(len(own) - 4)}


def jaccard(one, other):
    return len(runs(one) & runs(other)) / len(runs(one) | runs(other))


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
