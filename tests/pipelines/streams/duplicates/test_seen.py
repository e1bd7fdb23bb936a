"""The tables give the verdicts of the plain reference, however they are filled."""

import random
from contextlib import closing

import numpy as np
import pytest

from pipelines._streams import seen
from support.minhash import verdicts


def documents(rng, count):
    """Families of signatures that drift apart, so that many pairs are near the threshold."""
    made = []
    for number in range(count):
        if made and rng.random() < 0.15:
            made.append(rng.choice(made))
        elif (signed := [slots for _, slots in made if slots]) and rng.random() < 0.7:
            slots = bytearray(rng.choice(signed))
            for slot in rng.sample(range(128), rng.choice([0, 5, 31, 32, 33, 60])):
                slots[slot] ^= rng.randint(1, 255)
            made.append((number, bytes(slots)))
        else:
            made.append((number, rng.randbytes(128) if rng.random() < 0.8 else None))
    return made


def records_of(made, kind):
    records = np.zeros(len(made), kind)
    # Half of each hash is shared by many texts, so the other half must be compared too.
    records["text"] = [(text % 7, text) for text, _ in made]
    records["place"]["row"] = range(len(made))
    if kind == seen.NEAR:
        records["signed"] = [slots is not None for _, slots in made]
        records["slots"] = [[*(slots or bytes(128))] for _, slots in made]
    return records


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [seen.NEAR, seen.EXACT], ids=["near", "exact"])
def test_verdicts_equal_the_reference(tmp_path, sizes, kind, seed):
    rng = random.Random(seed)
    sizes(_REBUILT_AT_ONCE=17)
    made = documents(rng, 300)
    records, found = records_of(made, kind), []
    with closing(seen.Seen(kind, tmp_path)) as known:
        for some in np.split(records, sorted(rng.choices(range(300), k=3 * seed))):
            kept, agreement = known.add(some)
            found += [(r, n) if n else None for r, n in zip(kept["row"], agreement, strict=True)]
        assert [*tmp_path.iterdir()] == []
    assert found == verdicts([(text, kind == seen.NEAR and slots) for text, slots in made])
    assert 30 < found.count(None) < 280


def test_what_is_not_judged_is_remembered_even_if_it_is_close_to_another(tmp_path):
    first = bytes(128)
    second, third = bytes(100) + b"\1" * 28, b"\2" * 20 + bytes(80) + b"\1" * 28
    records = records_of([*enumerate([first, second, third])], seen.NEAR)
    with closing(seen.Seen(seen.NEAR, tmp_path)) as known:
        assert not known.add(records[:2], judged=False)[1].any()
        kept, agreement = known.add(records[2:])
    assert (kept["row"][0], agreement[0]) == (1, 108)
