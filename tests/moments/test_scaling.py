"""Scaling shows in the graph, which is built on the scaled rows, and in `cover`, which reads G."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import columns, graphs, selection

X = planted.with_zeros(planted.factors()) * np.linspace(0.5, 3, 12)


@pytest.mark.parametrize("scale", ["zscore", "center", "none", "l2"])
def test_the_graph_and_the_picks_see_the_scaled_matrix(placement, stored, scale):
    fitted = dfs.LaplacianSelector(6, n_neighbors=5, scale=scale).fit(stored(X))
    expected = graphs.sample_graph(columns.scaled(X, scale), 5)
    assert_allclose(fitted.graph_.to_scipy().toarray(), expected, atol=1e-9)
    weights = np.maximum(fitted.scores_, 1e-6)
    expected = selection.cover(columns.design(X, scale), 6, weights=weights, noise=1 - weights)
    assert list(fitted.selected_) == expected


def test_auto_is_zscore_for_dense_input_and_l2_for_sparse(make_selector, stored):
    scale = "zscore" if stored is np.asarray else "l2"
    found, expected = (make_selector(4, scale=name).fit(stored(X)) for name in ("auto", scale))
    assert_allclose(found.scores_, expected.scores_)


def test_zscore_forgets_each_columns_unit_and_offset(make_selector):
    moved = X * np.logspace(-6, 6, 12) + np.logspace(-5, 7, 12)
    assert list(make_selector(6).fit(moved).selected_) == list(make_selector(6).fit(X).selected_)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_center_forgets_a_common_unit(make_selector, unit):
    selector = make_selector(6, scale="center")
    assert list(selector.fit(X * unit).selected_) == list(selector.fit(X).selected_)
