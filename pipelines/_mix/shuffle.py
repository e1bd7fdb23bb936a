"""Put a window's kept documents in their seeded order. Stores 28 bytes for each, and no token."""

from dataclasses import dataclass

import numpy as np
import xxhash

from pipelines._cache.keys import key_of, salt_of
from pipelines._cache.store import Cache
from pipelines._mix.streams import Window
from pipelines._supply.stages import HITS, TOKENS
from pipelines._supply.tallies import Sieve, Supply
from pipelines._supply.unit import Unit, scramble

ORDER = "order"


@dataclass(frozen=True)
class Shuffle:
    source: str
    window: Window
    units: tuple[Unit, ...]
    sieve: Sieve
    seed: int
    key: str  # stands for the window's tokens, in order, and for where each document came from


@dataclass(frozen=True)
class ShuffleTask:
    shuffle: Shuffle
    work: Cache

    @property
    def label(self) -> str:
        return f"shuffling {self.shuffle.source}"

    def run(self) -> None:
        shuffle, stages = self.shuffle, self.shuffle.sieve.stages
        columns = []
        for number, unit in enumerate(shuffle.units):
            kept = shuffle.sieve.masks(unit)[0]
            lengths = stages.load(TOKENS, unit).arrays["lengths"]
            rows = stages.load(HITS, unit).arrays["rows"][kept]
            salt = salt_of(
                shuffle.seed, shuffle.window.epoch, shuffle.source, unit.part, unit.file_number
            )
            offsets = (np.cumsum(lengths) - lengths)[kept]
            home = np.full(len(rows), number, np.int32)
            columns.append((scramble(rows, salt), home, offsets, lengths[kept], rows))
        ranks, *others = (np.concatenate(column) for column in zip(*columns, strict=True))
        order = np.argsort(ranks, kind="stable")
        home, offsets, lengths, rows = (column[order] for column in others)
        edges = shuffle.window.start + np.concatenate([[0], np.cumsum(lengths)])
        header = {
            "epoch": shuffle.window.epoch,
            "tokens": [stages.key(TOKENS, unit) for unit in shuffle.units],
            "parts": [unit.part for unit in shuffle.units],
            "files": [unit.file for unit in shuffle.units],
        }
        arrays = {"units": home, "offsets": offsets, "edges": edges, "rows": rows}
        self.work.save(ORDER, shuffle.key, arrays, header)


def shuffle_of(supply: Supply, window: Window, seed: int) -> Shuffle:
    sieve, units = supply.sieve, tuple(supply.finished[window.units.start : window.units.stop])
    members = [
        (sieve.stages.key(TOKENS, unit), unit.part, unit.file, unit.file_number, _mask(sieve, unit))
        for unit in units
    ]
    key = key_of(seed, supply.name, window.epoch, window.start, members)
    return Shuffle(supply.name, window, units, sieve, seed, key)


def _mask(sieve: Sieve, unit: Unit) -> str:
    return xxhash.xxh3_128_hexdigest(sieve.masks(unit)[0].tobytes())
