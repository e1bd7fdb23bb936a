from pathlib import Path


def generate(seed, block):
    opening = Path(__file__).with_name("opening.txt").read_text().strip()
    return [f"{opening} {seed + 9 * block + n} feet high" for n in range(9)]
