"""Fuzz the scan against the reference, and with damaged bytes. CI runs only the first seeds.

NUMBA_BOUNDSCHECK=1 python tests/fuzz_scan.py [SECONDS] [FIRST_SEED]
"""

import random
import sys
import time
from contextlib import suppress
from unittest import mock

import pyarrow as pa

from decontam import DecontamError, Index, Item
from decontam._scan import batches, lookup
from support.hard_text import case, check_case, long_case, odd_text

# Well formed, but too long, a surrogate, or past the last code point.
IMPOSSIBLE = [
    b"\xe0\x80\x80",
    b"\xe0\x81\xa1",
    b"\xf0\x80\x8c\x81",
    b"\xed\xa0\x80",
    b"\xf4\xbf\xbf\xbf",
]


def damaged(rng, text):
    data = text.encode()
    at = rng.randrange(len(data) + 1)
    extra = rng.choice([rng.randbytes(rng.randrange(3)), *IMPOSSIBLE]) * rng.choice([1, 1, 30])
    return data[:at] + extra + rng.choice([b"", "\u0301".encode()]) + data[at:]


def fuzz(seed):
    """One case. Returns its number of hits."""
    rng = random.Random(seed)
    evals, rules, texts = (case if seed % 4 else long_case)(seed)
    texts.append(odd_text(rng, rng.choice([10, 300])))
    evals["odd"] = [Item(texts[-1][rng.randrange(9) :], answer=odd_text(rng, 3))]
    multiplier = rng.choice([lookup.MULTIPLIER] * 3 + [0x93 << 24, 0])
    with (
        mock.patch.object(lookup, "MULTIPLIER", multiplier),
        mock.patch.object(batches, "BATCH_BYTES", rng.choice([1, 500, batches.BATCH_BYTES])),
    ):
        hits = check_case(evals, rules, texts)
    index = Index(evals, rules)
    for text in texts:
        with suppress(DecontamError), mock.patch.object(batches, "BATCH_BYTES", 1):
            column = [text, damaged(rng, text), damaged(rng, text)][: rng.randint(2, 3)]
            index.scan(pa.array(column, pa.binary()).view(pa.string()))
    return len(hits)


def main(seconds=120, first=0):
    seed, hits, end = first, 0, time.monotonic() + seconds
    try:
        while time.monotonic() < end:
            hits += fuzz(seed)
            seed += 1
    finally:
        print(f"Passed seeds {first} to {seed - 1}, with {hits:,} hits.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
