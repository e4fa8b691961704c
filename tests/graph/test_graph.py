import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dfs
from tests import planted
from tests.oracles import spectra


@pytest.mark.parametrize("operator", ["transition", "laplacian"])
def test_operators_with_a_loop_and_an_isolated_node(everywhere, operator):
    A = planted.weights()
    A[3, 3], A[7], A[:, 7] = 2, 0, 0
    found = getattr(dfs.Graph.from_scipy(sparse.csr_array(A)), operator)()
    expected, vectors = getattr(spectra, operator)(A), planted.factors(40, 3)
    assert_allclose(np.asarray(found), expected, atol=1e-14)
    assert_allclose(found @ vectors, expected @ vectors)
    assert_allclose(vectors.T @ found, vectors.T @ expected)
    assert_allclose(found @ vectors[:, 0], expected @ vectors[:, 0])


def test_a_product_of_the_wrong_shape_is_refused():
    with pytest.raises(dfs.InputError, match=r"\(3, 3\).*\(4,\)"):
        dfs.Graph.from_scipy(planted.path(3)).laplacian() @ np.ones(4)


@pytest.mark.parametrize("form", [np.array, sparse.coo_matrix, sparse.csc_array, sparse.lil_array])
def test_any_form_of_matrix_comes_back_as_it_was(placement, form):
    A = planted.weights(directed=True)
    graph = dfs.Graph.from_scipy(form(A))
    assert (graph.shape, graph.nnz) == (A.shape, np.count_nonzero(A))
    assert_array_equal(graph.to_scipy().toarray(), A)


def test_changing_the_matrix_that_went_in_or_came_out_leaves_the_graph_alone(placement):
    given = planted.path(4)
    graph = dfs.Graph.from_scipy(given)
    given.data *= 2
    graph.to_scipy().data *= 3
    assert_array_equal(graph.to_scipy().toarray(), planted.path(4).toarray())


def test_a_graph_stays_on_the_workers_above_the_gather_limit(client, placement):
    graph = dfs.sample_graph(planted.factors())
    assert ("on the workers" in repr(graph)) == (placement == "distributed")


def test_a_product_from_the_left_follows_a_shuffled_graph(placement):
    graph = dfs.sample_graph(planted.factors(600, 4), neighbors="approximate")
    walk, mass = graph.transition(), np.arange(600.0)
    assert_allclose(mass @ walk, mass @ walk.to_scipy())


def test_an_operator_is_made_dense_only_if_that_fits():
    loops = dfs.Graph.from_scipy(sparse.eye_array(2_000_000))  # 32 TB if dense
    with pytest.raises(dfs.TooLargeError, match="to_scipy"):
        np.asarray(loops.laplacian())
