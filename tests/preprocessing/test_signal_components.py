"""The approximate search for the sample graph keeps the components that stand above the noise."""

import numpy as np
import pytest
from scipy import sparse

import dfs
from tests.preprocessing.dirt import fitted


def components(X, **options):
    selector = dfs.LaplacianSelector(5, neighbors="approximate", selection="top", **options)
    return fitted(selector, X)[0].graph_.diagnostics["components"]


def factors(n, d, rank, strength=1.0):
    """Only a quarter of the columns have signal, so that scaling leaves them less noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d), np.float32)
    X[:, : d // 4] += strength * rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d // 4))
    return X


@pytest.mark.parametrize(("n", "d"), [(3000, 200), (300, 600), (1500, 1100)])
@pytest.mark.parametrize("rank", [0, 9])
def test_the_count_is_the_rank_of_the_signal_but_at_least_four(n, d, rank):
    assert max(rank, 4) <= components(factors(n, d, rank)) <= max(rank + 2, 4)


def test_it_is_at_most_64_even_if_all_the_signal_is_alike():
    rng = np.random.default_rng(0)
    X = 30 * np.eye(100)[np.arange(2000) % 100].repeat(3, axis=1) + rng.normal(size=(2000, 300))
    assert components(X) == 64


def test_columns_with_more_noise_than_others_add_no_component():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(8000, 8)) @ rng.normal(size=(8, 140)) / 2 + rng.normal(size=(8000, 140))
    assert components(X) == 8


def test_a_rare_group_gets_its_component_and_keeps_to_itself():
    X = factors(8000, 160, 4)
    X[:40, -8:] += 4
    graph = dfs.LaplacianSelector(5, neighbors="approximate").fit(X).graph_
    assert graph.diagnostics["components"] in (5, 6)
    assert (graph.to_scipy()[:40].indices < 40).mean() > 0.5


def test_whitening_and_narrow_data_keep_their_columns():
    assert components(factors(600, 200, 5), scale="whiten") == 64
    assert components(sparse.csr_array(factors(600, 100, 5))) == 100
