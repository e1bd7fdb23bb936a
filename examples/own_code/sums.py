"""A generator of sums with up to six digits."""

import random


def generate(seed: int, block: int) -> list[str]:
    # All chance comes from the two arguments, so any worker can make any block.
    chance = random.Random(f"{seed} {block}")
    texts = []
    for _ in range(2000):
        a, b = (int(chance.random() * 10 ** (3 + int(chance.random() * 4))) for _ in range(2))
        texts.append(f"{a} + {b} = {a + b}")
    return texts
