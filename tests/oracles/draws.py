"""The rows that a seed stands for. A change of them would change users' picks."""

import numpy as np


def sample_rows(n_rows, size, seed):
    return np.sort(np.random.default_rng(seed).choice(n_rows, size, replace=False))
