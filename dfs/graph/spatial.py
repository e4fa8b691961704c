"""A graph between columns that are places: pixels, voxels or sensors."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from dfs.errors import InputError
from dfs.graph.capacity import check_edges_fit
from dfs.graph.graph import Graph
from dfs.kernels.draws import sample_rows
from dfs.parameters import check_number
from dfs.records import Array

REACH_IN_BANDWIDTHS = 3
SAMPLED_PLACES = 256


def spatial_graph(
    coordinates: Any, *, bandwidth: float | None = None, radius: float | None = None
) -> Graph:
    """The graph that joins nearby columns with weight exp(−d²/2σ²), to use as a `domain_graph`.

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
    reach, tree = radius or REACH_IN_BANDWIDTHS * sigma, KDTree(points)
    sample = points[sample_rows(len(points), SAMPLED_PLACES, 0)]
    edges = tree.query_ball_point(sample, reach, return_length=True).mean() * len(points)
    check_edges_fit(edges, f"a radius of {reach:g}", "Lower the radius.")
    left, right = tree.query_pairs(reach, output_type="ndarray").T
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
    """Several columns may share a place, as the colours of a pixel do."""
    places = np.unique(points, axis=0)
    return float(np.median(KDTree(places).query(places, [2])[0])) if len(places) > 1 else 1.0
