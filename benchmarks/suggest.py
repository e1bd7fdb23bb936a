"""How well a fit to a few runs ranks the mixtures that it has not seen, on published tables.

Each figure is the Spearman for the mean of the results, averaged over seeds. A seed's runs are the
first of `default_rng(seed).permutation(count)`.
"""

import subprocess
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from benchmarks.commands import PEERS, installed, timed
from benchmarks.harness import Bench, Row, peer_python
from pipelines import fit_losses

SEEDS = 20
REGMIX_MARKS, OLMIX_MARKS = {16: 0.93, 32: 0.965, 64: 0.98, 128: 0.985}, {32: 0.92}


def measure(bench: Bench) -> list[Row]:
    def regmix(name: str) -> np.ndarray:
        return _numbers(bench.data / f"runs/regmix/{name}_1m.csv", labels=1)

    def olmix(name: str) -> np.ndarray:
        return _numbers(bench.data / f"runs/olmix/dclm_{name}.csv", labels=4)

    held_out = regmix("test_mixture"), regmix("test_pile_loss")
    rows = []
    for runs, mark in REGMIX_MARKS.items():
        table = regmix("train_mixture"), regmix("train_pile_loss")
        rows += _ranking(bench, f"RegMix, from {runs} runs", runs, mark, table, held_out)
    for runs, mark in OLMIX_MARKS.items():
        table = olmix("ratios"), olmix("metrics")
        rows += _ranking(bench, f"Olmix, from {runs} runs", runs, mark, table, None)
    return [*rows, _command(bench)]


def _numbers(path: Path, labels: int) -> np.ndarray:
    return np.genfromtxt(path, delimiter=",", skip_header=1)[:, labels:]


def _ranking(
    bench: Bench,
    what: str,
    runs: int,
    mark: float,
    table: tuple[np.ndarray, np.ndarray],
    held_out: tuple[np.ndarray, np.ndarray] | None,
) -> list[Row]:
    """With no `held_out`, the table's other runs are."""
    trials = []
    for seed in range(SEEDS):
        seen, unseen = np.split(np.random.default_rng(seed).permutation(len(table[0])), [runs])
        trials.append((*(each[seen] for each in table), *(held_out or (t[unseen] for t in table))))
    shares, losses, new_shares, new_losses = map(np.array, zip(*trials, strict=True))
    ours = [fit_losses(x, y).predict(new).mean(axis=1) for x, y, new, _ in trials]
    np.savez(file := bench.work / "trials.npz", shares=shares, losses=losses, new_shares=new_shares)
    python = peer_python(bench, "lightgbm", ["lightgbm==4.6.0"])
    subprocess.run([python, PEERS / "lightgbm_fit.py", file], check=True)

    def mean_spearman(predicted: np.ndarray | list[np.ndarray]) -> float:
        pairs = zip(predicted, new_losses.mean(axis=2), strict=True)
        return float(np.mean([spearmanr(*pair)[0] for pair in pairs]))

    theirs = np.load(file.with_suffix(".npy"))
    return [
        Row(what, mean_spearman(ours), "Spearman", at_least=mark),
        Row(f"{what}: LightGBM", mean_spearman(theirs), "Spearman"),
    ]


def _command(bench: Bench) -> Row:
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.ones(20), 64)
    losses = 3 - 0.1 * np.log(shares @ (np.eye(20) + rng.random((20, 20)) / 20) + 0.001)
    table = np.hstack([shares, losses + rng.normal(0, 0.005, losses.shape)])
    header = ",".join(f"{kind}.{number}" for kind in ("share", "loss") for number in range(20))
    np.savetxt(file := bench.work / "runs.csv", table, delimiter=",", header=header, comments="")
    seconds = min(timed([installed("datatrove"), "suggest", file])[0] for _ in range(bench.repeats))
    return Row("`suggest`, for 64 runs, 20 sources and 20 results", seconds, "s", at_most=10)
