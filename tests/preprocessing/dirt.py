"""Five plain groups in the first eight of forty columns, and ways to spoil such a table."""

import warnings

import numpy as np

import dfs

SIGNAL = set(range(8))


def groups(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(5, size=n)
    X = rng.normal(size=(n, 40))
    X[:, :8] += rng.normal(scale=3, size=(5, 8))[labels]
    return X, labels


def repeated():
    return np.tile(groups(200)[0], (10, 1))


def mostly_one_row():
    X, _ = groups(600)
    return np.random.default_rng(0).permutation(np.vstack([X, np.tile(X[3], (5400, 1))]))


def with_flags(n=6000, usual=0):
    flags = np.full((n, 4), usual)
    rows = np.random.default_rng(1).choice(n, (4, 8), replace=False)
    flags[rows, np.arange(4)[:, None]] = 1 - usual
    return np.c_[groups(n)[0], flags]


def mostly_missing(n=3000):
    rng = np.random.default_rng(1)
    known = rng.random((n, 1)) < 0.01
    return np.c_[groups(n)[0], np.where(known, rng.normal(size=(n, 4)), np.nan)]


def with_rounding(dtype=np.float32):
    X, labels = groups()
    last_bit = np.where(labels % 2, np.nextafter(np.float32(1), np.float32(2)), np.float32(1))
    return np.c_[X, last_bit].astype(dtype)


def counts(n=900, seed=0):
    """Three common cell types, and six cells in which genes 0 to 2 are high and elsewhere zero."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(size=60) + np.c_[rng.normal(size=(3, 15)), np.zeros((3, 45))])
    X = rng.poisson(rates[rng.integers(3, size=n)] * rng.uniform(0.5, 2, (n, 1)))
    X[:, :3] = 0
    X[:6, :3] = rng.poisson(200, (6, 3))
    return X


def fitted(selector, *data, **options):
    """The fitted selector, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        selector.fit(*data, **options)
    assert all(warning.category is dfs.SelectionWarning for warning in caught), caught[0]
    return selector, " ".join(str(warning.message) for warning in caught)
