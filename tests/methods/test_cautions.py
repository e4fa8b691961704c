import warnings

import numpy as np
import pytest
from scipy import sparse

import dfs
from tests import planted


def cautions(X, count, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dfs.BalancedSpectralSelector(count, **{"n_clusters": 3, **options}).fit(X)
    assert all(warning.category is dfs.SelectionWarning for warning in caught)
    return " ".join(str(warning.message) for warning in caught)


def test_fewer_picks_than_the_embedding_has_dimensions():
    X = planted.factors()
    assert "6 columns for an embedding of 7" in cautions(X, 6, n_clusters=8)
    assert not cautions(X, 7, n_clusters=8)
    assert not cautions(X[:, :3], 3)


def test_far_fewer_rows_than_columns_unless_the_graph_is_the_users():
    X = planted.factors(12, 121)
    assert "12 rows for 121 columns" in cautions(X, 5)
    assert not cautions(X, 5, exclude=[0])
    assert not cautions(X, 5, graph=planted.path(12))


def test_one_hot_columns(stored):
    categories = np.random.default_rng(0).integers(4, size=(80, 3))
    assert "one-hot" in cautions(stored(np.eye(4)[categories].reshape(80, -1)), 5)


@pytest.mark.parametrize("kind", ["shares", "rare words"])
def test_other_values_from_0_to_1_are_not_one_hot(kind):
    X = planted.factors(80)
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    if kind == "rare words":
        X = sparse.csr_array(np.c_[20 * planted.with_zeros(X), np.eye(80, 40)])
    assert not cautions(X, 5)
