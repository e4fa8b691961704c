"""The building blocks. They take any input that `fit` takes, and do not scale it."""

from typing import Any

import numpy as np

from dfs.blocks.job import job, stage
from dfs.blocks.resources import check_dense_fits
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError
from dfs.graph.embedding import Spectrum, most_components
from dfs.graph.features import FeatureGraphOptions, build_feature_graph
from dfs.graph.graph import Graph, adjacency_of, check_symmetric, graph_of
from dfs.graph.samples import (
    SampleGraphOptions,
    build_sample_graph,
    check_enough_rows,
    find_neighbors,
)
from dfs.graph.search import SEARCHES
from dfs.graph.similarities import FROM_GRAM
from dfs.io.opening import open_floats
from dfs.methods.base import per_row_array
from dfs.methods.markov import WalkOptions, checked_prior, walk
from dfs.parameters import check_choice, check_count, check_number
from dfs.plan.costs import (
    feature_graph_size,
    gram_among_cost,
    moments_cost,
    neighbors_cost,
    sample_graph_size,
)
from dfs.plan.plan import Costing, check_job
from dfs.preprocessing.gram import correlation_among
from dfs.preprocessing.prepare import prepare_data
from dfs.types import Array


class Neighbors(tuple[Any, Any]):
    """The pair (distances, indices), with the `recall` measured on a sample: 1 if exact."""

    recall: float = 1.0


@job()
def correlation(X: Any) -> Array:
    """Return the signed Pearson correlations between all columns.

    Returns
    -------
    ndarray of shape (n_features, n_features)
        0 in the row and the column of a constant feature.

    Examples
    --------
    >>> correlation([[200, 10], [100, 20], [0, 30]])
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    dataset = open_floats(X)
    width = dataset.n_features
    remedy = "dfs.feature_graph keeps only each column's strongest correlations, as a sparse graph."
    check_dense_fits(width, "correlation matrix", remedy)
    _admit(dataset, lambda shape: [gram_among_cost(shape, "correlation", width, 8)])
    with stage("correlation"):
        return correlation_among(prepare_data(dataset, "zscore"), np.arange(width))


@job()
def nearest_neighbors(
    X: Any, n_neighbors: int, method: str = "auto", *, random_state: int = 0
) -> Neighbors:
    """Return each row's nearest other rows, by Euclidean distance. Ties go to the lower index.

    Parameters
    ----------
    method : {"auto", "exact", "approximate"}
        "auto" is exact up to 20,000 rows. "approximate" aims at a recall of 0.97.

    Returns
    -------
    distances, indices : arrays of shape (n_samples, n_neighbors)
        Nearest first. They are Dask arrays where they are too large to gather. The pair has the
        measured recall as its attribute ``recall``.

    Examples
    --------
    >>> distances, indices = nearest_neighbors([[0], [1], [5]], 1)
    >>> indices.ravel()
    array([1, 0, 1])
    """
    check_choice("method", method, SEARCHES)
    check_count("n_neighbors", n_neighbors)
    check_count("random_state", random_state, least=0)
    dataset, k = open_floats(X), int(n_neighbors)
    check_enough_rows(k, dataset.n_rows)
    _admit(dataset, lambda shape: [neighbors_cost(shape, k, method)])
    with stage("neighbours"):
        data = prepare_data(dataset, "center", with_gram=False, seed=random_state)
        found = find_neighbors(data, k, method, random_state)
        distances, indices = found.in_row_order()
        pair = per_row_array(distances, (k,), np.float64), per_row_array(indices, (k,), np.int64)
    neighbors = Neighbors(pair)
    neighbors.recall = found.facts.get("recall", 1.0)
    return neighbors


@job()
def sample_graph(
    X: Any,
    n_neighbors: int | str = "auto",
    *,
    radius: float | None = None,
    metric: str = "euclidean",
    neighbors: str = "auto",
    bandwidth: float | str = "local",
    bandwidth_scale: float = 1.0,
    random_state: int = 0,
) -> Graph:
    """Return the symmetric graph of each row's neighbours, with weight exp(−d²/(σ_i·σ_j)).

    Parameters
    ----------
    n_neighbors : int or "auto"
        "auto" grows with ln n from 5 to 15 for dense data, and is 15 for sparse.
    radius : float, optional
        Join all rows within this distance instead. That search is always exact.
    metric : {"euclidean", "cosine"}
        Under "cosine", rows of zeros are left without edges.
    neighbors : {"auto", "exact", "approximate", "landmarks"}
        "auto" is exact up to 20,000 rows. An approximate search runs on the signal components
        if there are over 128 columns, and its recall is in the graph's ``diagnostics``.
        "landmarks" joins rows through the `n_neighbors` (5) nearest of 512 k-means centres. That
        is much cheaper, and misses rare groups. A selector's "auto" takes it, with a warning, where
        its plan has no room for the others.
    bandwidth : {"local", "median", "binary"} or float
        σ_i is the distance to i's last neighbour, the median neighbour distance, infinite (all
        weights are 1), or this number. The exponent is capped at 10.
    bandwidth_scale : float
        Multiplies σ.
    """
    check_count("random_state", random_state, least=0)
    options = SampleGraphOptions(n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale)
    dataset = open_floats(X)
    options.neighbor_count(dataset.n_rows, dataset.is_sparse)
    _admit(dataset, lambda shape: sample_graph_size(shape, options).with_later())
    with stage("graph"):
        scale = "l2" if metric == "cosine" else "center"
        with_gram = options.needs_gram(dataset.n_rows)
        data = prepare_data(dataset, scale, with_gram=with_gram, seed=random_state)
        return Graph(build_sample_graph(data, options, random_state).placed())


@job()
def feature_graph(
    X: Any,
    n_neighbors: int | str = "auto",
    *,
    threshold: float | None = None,
    quantile: float | None = None,
    similarity: str = "pearson",
    neighbors: str = "auto",
    random_state: int = 0,
) -> Graph:
    """Return the symmetric graph between columns, weighted by their similarity.

    Parameters
    ----------
    n_neighbors : int or "auto"
        Keep each column's strongest edges, this many. "auto" is 32.
    threshold : float in [0, 1), optional
        Keep all edges above this similarity instead.
    quantile : float in [0, 1), optional
        Keep all edges above this quantile of the similarities instead. With thousands of columns
        it is estimated from a sample of 2,048.
    similarity : {"pearson", "cosine", "euclidean", "manhattan", "gaussian", "jaccard", \
"mutual_info"}
        The absolute correlation; the absolute cosine; 1/(1 + δ) for the root mean square
        difference δ; the same for the mean absolute difference; exp(−δ²/2σ²), where σ² is the
        columns' mean variance; the overlap of the non-zero patterns; or the mutual information of
        8 bins, over the mean of the two entropies.
    neighbors : {"auto", "exact", "approximate"}
        "auto" is exact up to 50,000 dense or 200,000 sparse columns. An approximate search finds
        candidates on 64 principal components, and weighs them exactly. Its recall is in the
        graph's ``diagnostics``. Only "pearson" has one.

    Examples
    --------
    >>> X = [[1, 1, 0], [1, 0, 0], [0, 0, 1]]
    >>> feature_graph(X, similarity="jaccard").to_scipy().toarray()[0]
    array([0. , 0.5, 0. ])
    """
    check_count("random_state", random_state, least=0)
    options = FeatureGraphOptions(similarity, n_neighbors, threshold, quantile, neighbors)
    dataset = open_floats(X)
    options.neighbor_count(dataset.n_features)
    _admit(dataset, lambda shape: feature_graph_size(shape, options).with_later())
    with stage("graph"):
        scale = "zscore" if similarity == "pearson" else "center"
        data = prepare_data(dataset, scale, with_gram=similarity in FROM_GRAM, seed=random_state)
        return Graph(build_feature_graph(data, options, random_state, as_given=True).placed())


@job()
def stationary_distribution(
    graph: Any, damping: float = 0.85, prior: Any = None, *, tol: float = 1e-8, max_iter: int = 1000
) -> Array:
    """Return π of the damped random walk on a `Graph` or a SciPy matrix, which may be directed.

    Examples
    --------
    >>> stationary_distribution([[0, 1, 0], [1, 0, 1], [0, 1, 0]], damping=1).round(6)
    array([0.25, 0.5 , 0.25])
    """
    options, adjacency = WalkOptions(damping, tol, max_iter), adjacency_of(graph)
    with stage("walk"):
        return walk(adjacency.placed(), checked_prior(prior, adjacency.n_nodes), options)[0]


@job()
def spectral_embedding(
    graph: Any, n_components: int, tol: float = 1e-6, *, random_state: int = 0
) -> tuple[Array, Any]:
    """Return the lowest eigenpairs of a symmetric graph's Laplacian L, except the trivial one.

    Parameters
    ----------
    tol : float
        The largest ‖Lv − λv‖ to accept.

    Returns
    -------
    eigenvalues : ndarray of shape (n_components,)
        Ascending.
    vectors : array of shape (n_nodes, n_components)
        Orthonormal columns, with a row of zeros for an isolated node. It is a Dask array where it
        is too large to gather.

    Examples
    --------
    >>> spectral_embedding([[0, 1, 0], [1, 0, 1], [0, 1, 0]], 2)[0].round(6)
    array([1., 2.])
    """
    check_count("n_components", n_components)
    check_number("tol", tol, "[0, inf)")
    check_count("random_state", random_state, least=0)
    adjacency, count = graph_of(graph), int(n_components)
    check_symmetric(adjacency)
    if count > (most := most_components(adjacency)):
        raise InputError(
            f"n_components={count} is too many: {most + 1} nodes with edges allow at most {most}."
        )
    spectrum = Spectrum.of(adjacency, count, random_state, tol, np.float64)
    vectors = spectrum.graph.layout.restore(spectrum.vectors)
    return np.minimum(spectrum.values, 2), per_row_array(vectors, (count,), np.float64)


def _admit(dataset: Dataset, costing: Costing) -> None:
    """Refuse a job whose first pass or whose own stages cannot fit."""
    check_job(dataset, lambda shape: [moments_cost(shape), *costing(shape)])
