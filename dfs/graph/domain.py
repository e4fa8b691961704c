"""Build a graph between columns from the user's edges, matrix or coordinates."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from dfs.blocks.resources import check_edges_fit
from dfs.errors import InputError, warn
from dfs.graph.graph import Graph, checked_weights
from dfs.io.arrays import is_pandas_frame
from dfs.kernels.block import sample_rows
from dfs.parameters import check_number, listed
from dfs.types import Array, Block

UNKNOWN = -1

RADIUS_IN_BANDWIDTHS = 3
SAMPLED_PLACES = 256


def domain_matrix(domain: Any, names: Array) -> Block:
    """Return the CSR weights of a `Graph`, a matrix, a labelled square frame or a list of edges."""
    if is_pandas_frame(domain) and len(domain) and list(domain.index) == list(domain.columns):
        edges = checked_weights(domain.to_numpy()).tocoo()
        places = _places(list(domain.index), names)
        return _matrix(places[edges.row], places[edges.col], edges.data, len(names))
    if isinstance(domain, Graph):
        domain = domain.to_scipy()
    if isinstance(domain, list) and _has_square_rows(domain, len(names)):
        domain = np.array(domain)
    if not sparse.issparse(domain) and not _holds_numbers(domain):
        return _of_edges(domain, names)
    if domain.shape != (len(names), len(names)):
        raise InputError(
            f"domain_graph has shape {domain.shape}, and needs a row and a column for each of the "
            f"{len(names)} columns of X. Give edges as a list of pairs, or as a data frame."
        )
    return checked_weights(domain)


def _has_square_rows(rows: list[Any], width: int) -> bool:
    """Return whether a list is a square matrix. Rows of two or three values are edges."""
    return len(rows) == width > 3 and all(np.shape(row) == (width,) for row in rows)


def _holds_numbers(domain: Any) -> bool:
    return isinstance(domain, np.ndarray) and domain.dtype.kind in "biuf"


def _of_edges(edges: Any, names: Array) -> Block:
    if is_pandas_frame(edges):
        edges = edges.astype(object).to_numpy()
    table = np.array(list(edges) if np.iterable(edges) else edges, object)
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise InputError(
            "domain_graph must be a Graph, a square matrix, or edges that each have two columns' "
            f"names and perhaps a weight; got {type(edges).__name__} of shape {table.shape}."
        )
    try:
        weights = table[:, 2].astype(float) if table.shape[1] == 3 else np.ones(len(table))
    except (TypeError, ValueError) as error:
        raise InputError(f"An edge's weight in domain_graph is not a number: {error}") from error
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("domain_graph has weights that are negative, infinite or missing.")
    sources, targets = _places(table[:, :2].ravel().tolist(), names).reshape(-1, 2).T
    both_ways = np.r_[sources, targets], np.r_[targets, sources], np.r_[weights, weights]
    return _matrix(*both_ways, len(names))


def _places(nodes: list[Any], names: Array) -> Array:
    """Return each node's column. A number is an index, unless columns have such names."""
    places = {name: place for place, name in enumerate(names)}
    keys = list(map(str, nodes))
    if all(isinstance(node, Integral) for node in nodes) and places.keys().isdisjoint(keys):
        places = {str(place): place for place in range(len(names))}
    if unknown := [key for key in dict.fromkeys(keys) if key not in places]:
        message = f"domain_graph has nodes that are not columns of X: {listed(unknown)}."
        if places.keys().isdisjoint(keys):
            raise InputError(f"{message} The columns are named {listed(names)}.")
        warn(f"{message} Their edges are left out.")
    return np.array([places.get(key, UNKNOWN) for key in keys])


def _matrix(rows: Array, columns: Array, weights: Array, width: int) -> Block:
    """Return the edges as CSR, without self-loops. A repeated edge keeps its greater weight."""
    kept = np.flatnonzero((rows != UNKNOWN) & (columns != UNKNOWN) & (rows != columns))
    kept = kept[np.argsort(-weights[kept], kind="stable")]
    kept = kept[np.unique(rows[kept] * width + columns[kept], return_index=True)[1]]
    if not weights[kept].any():
        raise InputError("domain_graph has no edge between two columns of X.")
    return checked_weights(
        sparse.csr_array((weights[kept], (rows[kept], columns[kept])), (width, width))
    )


def spatial_graph(
    coordinates: Any, *, bandwidth: float | None = None, radius: float | None = None
) -> Graph:
    """Return a `domain_graph` that joins nearby columns with weight exp(−d²/2σ²).

    Parameters
    ----------
    coordinates : array of shape (n_features,) or (n_features, n_dimensions), or a tuple of ints
        Where each column is. A tuple is the shape of an image whose pixels, row by row, are the
        columns.
    bandwidth : float, optional
        σ. The default is the median distance from a place to the nearest other one.
    radius : float, optional
        Columns further apart have no edge. The default is 3σ.

    Examples
    --------
    >>> spatial_graph((2, 2), radius=1).to_scipy().toarray()[0].round(2)
    array([0.  , 0.61, 0.61, 0.  ])
    """
    for name, value in (("bandwidth", bandwidth), ("radius", radius)):
        if value is not None:
            check_number(name, value, "(0, inf)")
    points = _points(coordinates)
    sigma = bandwidth or _spacing(points)
    radius, tree = radius or RADIUS_IN_BANDWIDTHS * sigma, KDTree(points)
    sample = points[sample_rows(len(points), SAMPLED_PLACES, 0)]
    edges = tree.query_ball_point(sample, radius, return_length=True).mean() * len(points)
    check_edges_fit(edges, f"a radius of {radius:g}", "Lower the radius.")
    left, right = tree.query_pairs(radius, output_type="ndarray").T
    weights = np.exp((((points[left] - points[right]) / sigma) ** 2).sum(axis=1) / -2)
    upper = sparse.csr_array((weights, (left, right)), shape=(len(points), len(points)))
    return Graph.from_scipy(upper + upper.T)


def _points(coordinates: Any) -> Array:
    if isinstance(coordinates, tuple) and coordinates and all(map(_is_size, coordinates)):
        return np.indices(coordinates, np.float64).reshape(len(coordinates), -1).T
    points = np.asarray(coordinates)
    if points.ndim not in (1, 2) or not points.size or points.dtype.kind not in "iuf":
        raise InputError(
            "coordinates must be numbers with a row for each column, or the shape of an image; "
            f"got shape {points.shape} and type {points.dtype}."
        )
    if not np.isfinite(points).all():
        raise InputError("coordinates has NaN or infinity. Give every column a place.")
    return points.reshape(len(points), -1).astype(np.float64)


def _is_size(side: Any) -> bool:
    return isinstance(side, Integral) and int(side) > 0


def _spacing(points: Array) -> float:
    """Return the median distance to the nearest other place. Columns may share a place."""
    places = np.unique(points, axis=0)
    return float(np.median(KDTree(places).query(places, [2])[0])) if len(places) > 1 else 1.0
