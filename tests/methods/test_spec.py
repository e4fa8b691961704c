import dask.array as da
import pytest
from numpy.testing import assert_allclose

import dfs
from tests import planted
from tests.oracles import columns, graphs, spectral_selectors

X = planted.with_zeros(planted.factors())


@pytest.mark.parametrize("criterion", ["phi1", "phi2", "phi3"])
def test_each_criterion_is_the_papers(placement, stored, criterion):
    Z = columns.scaled(X, "zscore")
    phi = spectral_selectors.spec(Z, graphs.sample_graph(Z, 5), 4)[criterion]
    fitted = dfs.SPECSelector(
        4,
        criterion=criterion,
        n_clusters=4 if criterion == "phi3" else 10,
        n_neighbors=5,
        scale="zscore",
    ).fit(stored(X))
    assert_allclose(fitted.spec_scores_, phi, rtol=1e-4)
    assert list(fitted.selected_) == list((-phi if criterion == "phi3" else phi).argsort()[:4])


@pytest.mark.parametrize("criterion", ["phi1", "phi3"])
def test_a_graph_in_another_order_of_rows(placement, criterion):
    many = planted.factors(600, 6)
    selector = dfs.SPECSelector(
        2, criterion=criterion, n_clusters=4 if criterion == "phi3" else 10, neighbors="approximate"
    )
    A = selector.fit(da.from_array(many, chunks=(250, -1))).graph_.to_scipy().toarray()
    phi = spectral_selectors.spec(columns.scaled(many, "zscore"), A.astype(float), 4)[criterion]
    assert_allclose(selector.spec_scores_, phi, rtol=0.02)
