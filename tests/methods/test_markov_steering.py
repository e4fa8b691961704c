"""Components, domain graphs and modalities."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

import dfs
from tests import planted
from tests.oracles import graphs, similarities, spectra

X = planted.with_zeros(planted.factors())
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"))
PRIOR = np.arange(1.0, 13)
LAYERS = np.array([0, 1, 0, 0, 2, 0, 1, 0, 0, 2, 1, 0])


def scores(values=X, **options):
    return dfs.MarkovSelector(3, **options).fit(values).scores_


def stationary(steps, prior):
    """Of a walk whose chances are given outright."""
    return spectra.stationary(steps / prior, 0.85, prior)


def test_teleporting_weighs_each_component_by_its_size(placement):
    small, large = planted.weights(4), planted.weights(8)
    expected = [*spectra.stationary(small) / 3, *spectra.stationary(large) * 2 / 3]
    assert_allclose(scores(graph=linalg.block_diag(small, large)), expected, atol=1e-8)


def test_only_the_largest_component_scores(placement):
    small, large = planted.weights(4), planted.weights(8, directed=True)
    found = scores(graph=linalg.block_diag(small, large), components="largest", prior=PRIOR)
    assert_allclose(found, [0] * 4 + [*spectra.stationary(large, 0.85, PRIOR[4:])], atol=1e-8)


def test_an_excluded_column_joins_no_components():
    found = scores(graph=planted.path(12), components="largest", exclude=[4])
    assert_array_equal(np.flatnonzero(found), range(5, 12))


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_a_step_follows_the_domain_graph_by_its_weight(placement, weight):
    domain = 1000 * planted.weights(12, directed=True)
    own, known = (spectra.transition(A * PRIOR) for A in (graphs.feature_graph(X, 3), domain))
    options = {"domain_graph": sparse.csr_array(domain), "domain_weight": weight}
    options |= {"n_neighbors": 3} if weight < 1 else {}
    expected = stationary((1 - weight) * own + weight * known, PRIOR)
    assert_allclose(scores(prior=PRIOR, **options), expected, atol=1e-8)


EDGES = [("c", "a", 2.0), ("a", "c", 1.0), ("l", "a", 0.5), ("b", "b", 9.0)]
MATRIX = np.zeros((12, 12))
MATRIX[[0, 2, 0, 11], [2, 0, 11, 0]] = 2, 2, 0.5, 0.5


@pytest.mark.parametrize(
    "domain",
    [
        EDGES,
        pd.DataFrame(EDGES, columns=["from", "to", "score"]),
        pd.DataFrame([(2, 0, 2.0), (0, 11, 0.5)], columns=["from", "to", "score"]),
        pd.DataFrame(MATRIX, FRAME.columns, FRAME.columns).iloc[[11, 2, 0], [11, 2, 0]],
        MATRIX,
    ],
    ids=["list", "frame", "indices", "named matrix", "matrix"],
)
def test_nodes_match_by_name(domain):
    fitted = dfs.MarkovSelector(3, domain_graph=domain, domain_weight=1).fit(FRAME)
    assert_array_equal(fitted.graph_.to_scipy().toarray(), MATRIX)


def test_unknown_nodes_are_named_and_left_out():
    with pytest.warns(dfs.SelectionWarning, match="not columns of X: TP53"):
        found = scores(FRAME, domain_graph=[*EDGES, ("a", "TP53", 1)])
    assert_allclose(found, scores(domain_graph=MATRIX))


def test_a_spatial_kernel():
    places = np.random.default_rng(0).random((30, 2))
    between = cdist(places, places)
    expected = np.exp(-(between**2) / 0.02) * (between > 0) * (between < 0.3)
    assert_allclose(dfs.spatial_graph(places, bandwidth=0.1).to_scipy().toarray(), expected)


def test_an_image_has_its_pixels_row_by_row():
    image = dfs.spatial_graph((3, 4), radius=1)
    assert_array_equal(np.flatnonzero(image.to_scipy().toarray()[5]), [1, 4, 6, 9])
    expected = spectra.stationary(image.to_scipy().toarray())
    assert_allclose(scores(domain_graph=image, domain_weight=1), expected, atol=1e-8)


def test_layers_are_normalised_alone_and_crossed_by_the_coupling(placement, shrink):
    shrink(SIDES={"pearson": 5})
    A = similarities.strongest(similarities.similarities(X, "pearson"), 2, LAYERS)
    steps = sum(
        np.where(layer == LAYERS, 0.7, 0.15)[:, None]
        * spectra.transition(A * PRIOR * (layer == LAYERS))
        for layer in range(3)
    )
    expected = stationary(steps, PRIOR / np.bincount(LAYERS, PRIOR)[LAYERS])
    found = scores(modalities=LAYERS, coupling=0.3, n_neighbors=2, prior=PRIOR)
    assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    "groups",
    [{"rna": list("bgk"), "atac": ["e", 9]}, [LAYERS == 1, {4, 9}], pd.Series(LAYERS).astype(str)],
    ids=["dict", "list", "labels"],
)
def test_each_way_to_give_the_groups(groups):
    assert_allclose(scores(FRAME, modalities=groups), scores(modalities=LAYERS))


def test_a_large_modality_does_not_drown_a_small_one():
    large, small = planted.factors(80, 100, 10), planted.factors(80, 6, 3, seed=1)[::-1]
    assert dfs.MarkovSelector(6).fit(np.hstack([large, small])).selected_.max() < 100
    fitted = dfs.MarkovSelector(6).fit([large, small])
    assert fitted.scores_[100:].sum() == pytest.approx(0.5)
    assert (fitted.selected_ >= 100).sum() >= 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda x: da.from_array(x, 7)])
def test_several_arrays_are_modalities(placement, form):
    arrays = {"rna": X[:, :8], "atac": form(X[:, 8:])}
    fitted = dfs.MarkovSelector(3, scale="zscore")
    reduced = fitted.fit_transform(arrays)
    assert_allclose(fitted.scores_, scores(modalities=[range(8)]), atol=1e-8)
    assert list(fitted.feature_names_in_[7:9]) == ["rna:x7", "atac:x0"]
    assert type(reduced) is type(arrays["atac"])
    assert_allclose(reduced.sum(axis=1), X[:, fitted.get_support()].sum(axis=1))


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (X, {"components": "all"}, "components must be"),
        (X, {"domain_graph": np.eye(5)}, "12 columns"),
        (X, {"domain_graph": EDGES}, "named x0"),
        (X, {"domain_graph": "edges.csv"}, "must be a Graph"),
        (X, {"domain_graph": [(0, 1, -1)]}, "negative"),
        (X, {"domain_graph": [(0, 1, "high")]}, "not a number"),
        (X, {"domain_graph": [(0, 0)]}, "no edge"),
        (X, {"modalities": [[0, 1], [1, 2]]}, "two groups: x1"),
        (X, {"modalities": [0, 1]}, "each of the 12"),
        (X, {"modalities": LAYERS, "coupling": 2}, "coupling"),
        (X, {"modalities": LAYERS, "neighbors": "approximate"}, "exactly"),
        ([X, X[1:]], {}, "same rows"),
    ],
)
def test_refusals(values, options, words):
    with pytest.raises(dfs.InputError, match=words):
        scores(values, **options)
