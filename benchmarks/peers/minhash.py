"""Print the seconds that a peer takes from texts to signatures: minhash.py PEER FILE.parquet

Both sign runs of five words. datatrove has its defaults, and rensa 128 slots.
"""

import sys
import time

import pyarrow.parquet as pq


def by_datatrove():
    from datatrove.pipeline.dedup import MinhashDedupSignature

    step = MinhashDedupSignature("unused")
    return lambda text: (runs := step.get_shingles(text)).size and step.get_signature(runs)


def by_rensa():
    from rensa import RMinHash

    def sign(text):
        words, slots = text.lower().split(), RMinHash(num_perm=128, seed=1)
        slots.update([" ".join(words[at : at + 5]) for at in range(len(words) - 4)])
        return slots.digest()

    return sign


if __name__ == "__main__":
    sign = {"datatrove": by_datatrove, "rensa": by_rensa}[sys.argv[1]]()
    texts = pq.read_table(sys.argv[2])["text"].to_pylist()
    sign(texts[0])
    start = time.perf_counter()
    for text in texts:
        sign(text)
    print(time.perf_counter() - start)
