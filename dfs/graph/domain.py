"""What the user knows of how the columns relate, as a matrix in the order of X's columns."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from dfs.errors import InputError, SelectionWarning
from dfs.graph.graph import Graph, checked_weights
from dfs.parameters import listed
from dfs.records import Array, Block
from dfs.source.kinds import is_pandas_frame

UNKNOWN = -1


def domain_matrix(domain: Any, names: Array) -> Block:
    """From a `Graph`, a matrix, a square frame with names on both sides, or a list of edges."""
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
    """Rows of two or three values are edges."""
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
    """A number is a column's index, unless some columns have such numbers as their names."""
    places = {name: place for place, name in enumerate(names)}
    keys = list(map(str, nodes))
    if all(isinstance(node, Integral) for node in nodes) and places.keys().isdisjoint(keys):
        places = {str(place): place for place in range(len(names))}
    if unknown := [key for key in dict.fromkeys(keys) if key not in places]:
        message = f"domain_graph has nodes that are not columns of X: {listed(unknown)}."
        if places.keys().isdisjoint(keys):
            raise InputError(f"{message} The columns are named {listed(names)}.")
        warnings.warn(f"{message} Their edges are left out.", SelectionWarning, stacklevel=2)
    return np.array([places.get(key, UNKNOWN) for key in keys])


def _matrix(rows: Array, columns: Array, weights: Array, width: int) -> Block:
    """An edge that is listed twice keeps its greater weight. None leads from a node to itself."""
    kept = np.flatnonzero((rows != UNKNOWN) & (columns != UNKNOWN) & (rows != columns))
    kept = kept[np.argsort(-weights[kept], kind="stable")]
    kept = kept[np.unique(rows[kept] * width + columns[kept], return_index=True)[1]]
    if not weights[kept].any():
        raise InputError("domain_graph has no edge between two columns of X.")
    return checked_weights(
        sparse.csr_array((weights[kept], (rows[kept], columns[kept])), (width, width))
    )
