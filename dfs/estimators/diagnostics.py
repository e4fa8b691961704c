"""What a fit records about itself: plain values, of bounded size whatever the shape of X."""

from __future__ import annotations

import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import dask.array as da
import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import LocalRows
from dfs.blocks.job import stage
from dfs.errors import heard_warnings, redacted
from dfs.graph.components import component_labels
from dfs.graph.graph import Adjacency
from dfs.io.files import Origin
from dfs.io.matrix import as_matrix
from dfs.kernels.block import (
    as_dense,
    cross,
    gram_tile,
    reciprocal,
    sample_rows,
    self_cross,
    take_columns,
)
from dfs.methods.base import FitContext, MethodResult
from dfs.plan.costs import (
    Cost,
    Shape,
    holds_gram,
    summing_pass,
)
from dfs.preprocessing.data import PreparedData
from dfs.types import Array, Block
from dfs.version import __version__

EMBEDDED_ROWS = 1000
LISTED_FILES = 100
LISTED_WARNINGS = 50

_wanted: ContextVar[bool] = ContextVar("diagnostics", default=True)

COMPARED = 40
SAMPLED_COLUMNS = 256
LISTED_FOR_A_PICK = 10
LEAST_CORRELATION = 0.5
FEW_DENSE_SHARE = 0.02
FEW_SPARSE_ROWS = 5

MOST_PRODUCTS = 2**23
MOST_PICKS = 2000
MOST_PICKS_IN_A_PASS = 256

HISTOGRAM_BINS = 50
SAMPLED_NODES = 100_000
MOST_NODES_FOR_COMPONENTS = 2**22
"""Counting components takes a few numbers for every node, in each task and in the client."""
LISTED_COMPONENTS = 10


@contextmanager
def without_diagnostics() -> Iterator[None]:
    """For fits of which only the picks are kept. Diagnostics can cost a pass."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def collecting_warnings() -> Iterator[None]:
    """Keep the warnings that are given inside, for `diagnose`."""
    token = heard_warnings.set([])
    try:
        yield
    finally:
        heard_warnings.reset(token)


def diagnose(
    data: PreparedData,
    context: FitContext,
    result: MethodResult,
    picks: Array,
    y: Any,
    resumed: list[str],
) -> dict[str, Any]:
    """A result's diagnostics. A key is left out where the fit has nothing of its kind."""
    if not _wanted.get():
        return {}
    found = {
        "scale": data.scale,
        "constant_columns": np.flatnonzero(data.constant).tolist(),
        "idle_columns": int((~data.active).sum()),
        "filled_values": data.filled,
        **result.diagnostics,
        **_column_diagnostics(data, result.features.scores, picks, context.seed),
    }
    if result.graph is not None:
        found["graph"] = _graph_diagnostics(result.graph, context.seed)
    if "embedding_" in result.attributes:
        found["embedding"] = _embedded_sample(result.attributes, context.seed)
    if (origin := data.matrix.origin) is not None:
        found["input"] = _input_record(origin)
    if context.target is not None:
        found["labels"] = y if isinstance(y, str) else f"<{type(y).__name__}>"
    heard = dict.fromkeys(map(redacted, heard_warnings.get() or ()))
    return found | {"resumed": list(resumed), "warnings": list(heard)[:LISTED_WARNINGS]}


def _embedded_sample(attributes: dict[str, Any], seed: int) -> dict[str, Any]:
    """Some rows on the first two coordinates, each of which is scaled to a mean square of 1."""
    embedding = attributes["embedding_"]
    rows = sample_rows(len(embedding), EMBEDDED_ROWS, seed)
    points = _take(embedding[:, :2], rows) * np.sqrt(len(embedding))
    sample = {"rows": rows.tolist(), "points": rounded(points)}
    if "labels_" in attributes:
        sample["clusters"] = _take(attributes["labels_"][:, None], rows)[:, 0].astype(int).tolist()
    return sample


def _take(array: Any, rows: Array) -> Array:
    return as_matrix(array).blocks.take(rows) if isinstance(array, da.Array) else array[rows]


def _input_record(origin: Origin) -> dict[str, Any]:
    """Where the input lay and how it was read, without `storage_options` or a URL's secrets."""
    return {
        "paths": [redacted(url) for url in origin.urls[:LISTED_FILES]],
        "files": len(origin.urls),
        "reading": {name: plain(value) for name, value in origin.reading.items()},
    }


def plain(value: Any) -> Any:
    """A parameter as JSON can hold it. A graph or a generator is only named."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | range):
        return [plain(item) for item in value]
    if getattr(value, "ndim", 0) == 1:
        return [plain(item) for item in np.asarray(value)]
    return f"<{type(value).__name__}>"


@cache
def versions() -> dict[str, str]:
    libraries = ("dask", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    found = {name: version(name) for name in libraries}
    return {"dfs": __version__, "python": platform.python_version(), **found}


def _column_diagnostics(
    data: PreparedData, scores: Array, picks: Array, seed: int
) -> dict[str, Any]:
    """Plain values, of a size that is bounded whatever the shape of X."""
    active = np.flatnonzero(data.active)
    first = picks[:COMPARED]
    top = active[np.argsort(-scores[active], kind="stable")[: len(first)]]
    sampled = active[sample_rows(len(active), SAMPLED_COLUMNS, seed)]
    others = np.unique(np.concatenate([first, top, sampled]))
    found = pick_correlations(data, picks, others)

    def among(columns: Array) -> Array:
        places = np.searchsorted(others, columns)
        return found.among_others[np.ix_(places, places)]

    pairs = np.abs(among(sampled)[~np.tri(len(sampled), dtype=bool)])
    return {
        "nearly_constant_picks": _nearly_constant(data, picks).tolist(),
        "correlation_histogram": histogram(pairs).tolist(),
        "redundancy": {
            "among_picks": rounded(among(first)),
            "top_scored": top.tolist(),
            "among_top_scored": rounded(among(top)),
        },
        "stands_for": _stands_for(found.with_picks, picks, data.n_rows),
    }


def rounded(values: Array) -> list[Any]:
    """Three decimals, which keep a result's file short."""
    return values.astype(np.float64).round(3).tolist()


def _stands_for(correlations: Array, picks: Array, n_rows: int) -> dict[str, Any]:
    """A column that was not picked goes to the pick that it is most like, if it is like any."""
    least = max(LEAST_CORRELATION, _reached_by_chance(correlations.size, n_rows))
    nearest = np.abs(correlations).argmax(axis=1)
    closest = correlations[np.arange(len(nearest)), nearest]
    closest[picks] = 0
    members = np.flatnonzero(np.abs(closest) >= least)
    members = members[np.lexsort((-np.abs(closest[members]), nearest[members]))]
    counts = np.bincount(nearest[members], minlength=correlations.shape[1])
    groups = [group[:LISTED_FOR_A_PICK] for group in np.split(members, np.cumsum(counts)[:-1])]
    return {
        "least_correlation": least,
        "counts": counts.tolist(),
        "columns": [group.tolist() for group in groups],
        "correlations": [rounded(closest[group]) for group in groups],
    }


def _reached_by_chance(n_pairs: int, n_rows: int) -> float:
    """About the largest |r| in so many pairs of unrelated columns, by Fisher's z."""
    return math.tanh(math.sqrt(2 * math.log(n_pairs) / max(n_rows - 3, 1)))


def _nearly_constant(data: PreparedData, picks: Array) -> Array:
    """Those in which only a few rows differ from the rest, or all differ only by rounding."""
    picks, stats = picks[data.active[picks]], data.stats
    span = np.subtract(stats.moments.high, stats.moments.low, dtype=np.float64)[picks]
    few = FEW_DENSE_SHARE * data.n_rows
    if data.matrix.is_sparse:  # where most columns are zero in most rows
        few = min(few, FEW_SPARSE_ROWS)
    # scatter / span² counts the ones of a rare flag. A long tail makes it small as well, so the
    # rows that the first pass kept must agree.
    suspects = picks[stats.moments.scatter[picks] < few * span**2]
    values = as_dense(take_columns(stats.sample.rows, suspects))
    flags = suspects[(values == np.median(values, axis=0)).mean(axis=0) >= 0.9]
    return np.union1d(flags, picks[span <= data.tolerance * np.abs(stats.moments.mean[picks])])


@dataclass(frozen=True, eq=False)
class Correlations:
    """Pearson's r, which is 0 for a column that takes no part."""

    with_picks: Array
    """Of every column, down, with the first picks, across."""
    among_others: Array


def described_picks(count: int, n_features: int, holds_gram: bool) -> int:
    """How many of the picks are compared with every column."""
    most = MOST_PICKS if holds_gram else MOST_PICKS_IN_A_PASS
    return min(count, most, max(1, MOST_PRODUCTS // n_features))


def diagnostics_cost(shape: Shape, count: int, with_gram: bool) -> Cost:
    held = with_gram and holds_gram(shape)
    products = shape.d * described_picks(count, shape.d, held)
    if held:
        return Cost("diagnostics", client=16 * products)
    return summing_pass(shape, "diagnostics", shape.itemsize * products).beside(client=8 * products)


def pick_correlations(data: PreparedData, picks: Array, others: Array) -> Correlations:
    picks = picks[: described_picks(len(picks), data.n_features, data.gram is not None)]
    if data.gram is not None:
        with_picks, among = data.gram[:, picks], data.gram[np.ix_(others, others)]
    else:
        with stage("diagnostics"):
            found = resumable(
                "diagnostics",
                lambda: [data.fingerprint, picks, others],
                lambda: _in_one_pass(data, picks, others),
            )
        with_picks, among = found["with_picks"], found["among"]
    inverse = reciprocal(np.sqrt(data.squared_lengths))
    return Correlations(
        _correlation(with_picks, inverse, inverse[picks]),
        _correlation(among, inverse[others], inverse[others]),
    )


def _in_one_pass(data: PreparedData, picks: Array, others: Array) -> Bundle:
    (with_picks, among), offset = data.blocks.reduce(_products, picks, others), data.offset
    return {
        "with_picks": gram_tile(with_picks, offset, offset[picks], data.n_rows),
        "among": gram_tile(among, offset[others], offset[others], data.n_rows),
    }


def _products(block: Block, picks: Array, others: Array) -> tuple[Array, Array]:
    return cross(block, take_columns(block, picks)), self_cross(take_columns(block, others))


def _correlation(products: Array, left: Array, right: Array) -> Array:
    matrix = np.multiply(products, left[:, None], out=np.empty(products.shape, np.float32))
    matrix *= right
    return np.clip(matrix, -1, 1, out=matrix)


def histogram(similarities: Array) -> Array:
    """Counts in equal bins from 0 to 1. The last also has whatever is larger."""
    bins = (np.minimum(similarities, 1) * HISTOGRAM_BINS).astype(np.uint8)
    return np.bincount(np.minimum(bins, HISTOGRAM_BINS - 1), minlength=HISTOGRAM_BINS)


def _graph_diagnostics(graph: Adjacency, seed: int) -> dict[str, Any]:
    degrees = graph.degrees.take(sample_rows(graph.n_nodes, SAMPLED_NODES, seed))
    profile = graph.summary() | {
        "degree_deciles": np.quantile(degrees, np.arange(11) / 10).tolist(),
        "weight_histogram": graph.weights.blocks.reduce(_weight_histogram).tolist(),
    }
    if graph.n_nodes <= MOST_NODES_FOR_COMPONENTS:
        sizes = np.sort(np.bincount(component_labels(graph)))[::-1]
        profile["connected_components"] = len(sizes)
        profile["component_sizes"] = sizes[:LISTED_COMPONENTS].tolist()
    return profile


def _weight_histogram(rows: LocalRows) -> Array:
    return histogram(rows.matrix.data)
