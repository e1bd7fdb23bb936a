"""LightGBM, which RegMix fits, with a model for each result.

Its leaves are made small, because with the default of 20 runs in a leaf it learns nothing from 32.

Usage: lightgbm_fit.py TRIALS.npz   Writes each trial's predicted mean results to TRIALS.npy.
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np

SETTINGS = {"learning_rate": 0.05, "min_data_in_leaf": 3, "min_data_in_bin": 1, "num_leaves": 8}


def predicted(shares, losses, new_shares):
    quiet = SETTINGS | {"verbosity": -1, "num_threads": 1}
    models = (lightgbm.train(quiet, lightgbm.Dataset(shares, each), 200) for each in losses.T)
    return np.mean([model.predict(new_shares, num_threads=1) for model in models], axis=0)


if __name__ == "__main__":
    trials = np.load(path := Path(sys.argv[1]))
    each = map(predicted, trials["shares"], trials["losses"], trials["new_shares"])
    np.save(path.with_suffix(".npy"), np.array(list(each)))
