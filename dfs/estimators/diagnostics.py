"""What a fit records about itself: plain values, of bounded size whatever the shape of X."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from operator import attrgetter
from typing import Any

import dask.array as da
import numpy as np

from dfs.blocks.exchange import LocalRows
from dfs.dataset.dataset import Origin, repeated_names
from dfs.errors import heard_warnings, redacted
from dfs.graph.graph import AnyGraph, component_labels
from dfs.graph.landmarks import LandmarkGraph
from dfs.kernels.block import (
    as_dense,
    sample_rows,
    take_columns,
)
from dfs.methods.base import FitContext, MethodResult
from dfs.parameters import plain
from dfs.preprocessing.data import PreparedData
from dfs.selection.review import histogram, review, rounded
from dfs.selection.summarize import final_covariance, score_order, with_tiers
from dfs.selection.summary import Summary
from dfs.types import Array
from dfs.version import __version__

EMBEDDED_ROWS = 1000
LISTED_FILES = 100
LISTED_WARNINGS = 50

_wanted: ContextVar[bool] = ContextVar("diagnostics", default=True)

FEW_DENSE_SHARE = 0.02
FEW_SPARSE_ROWS = 5

SAMPLED_NODES = 100_000
MOST_NODES_FOR_COMPONENTS = 2**22
"""Counting components takes a few numbers for every node, in each task and in the client."""
LISTED_COMPONENTS = 10


@contextmanager
def without_diagnostics() -> Iterator[None]:
    """For fits of which only the picks are kept. The summary can cost a pass."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def summarize(
    data: PreparedData, context: FitContext, result: MethodResult, picks: Array
) -> Summary | None:
    if not _wanted.get():
        return None
    features, eligibility = result.features, with_tiers(context.eligibility, data)
    by_score = score_order(data, features)
    known = result.covariance if result.is_final else context.covariance
    covariance = known or final_covariance(data, result.covariance, eligibility, by_score, picks)
    return Summary(
        steps=data.preparation.steps,
        scale=data.scale,
        moments=data.stats.moments,
        low=data.stats.low,
        high=data.stats.high,
        factor=data.scaling.factor,
        excluded=data.excluded,
        flat=_nearly_constant(data, np.union1d(covariance.candidates, picks)),
        covariance=covariance,
        criterion=result.criterion or context.rule.applied_to(features),
        scores=features.scores,
        by_score=by_score,
        eligibility=eligibility,
        seed=context.seed,
        method_state=result.state,
    )


def diagnose(
    data: PreparedData,
    context: FitContext,
    result: MethodResult,
    summary: Summary | None,
    picks: Array,
    y: Any,
    resumed: list[str],
) -> dict[str, Any]:
    """A result's diagnostics. A key is left out where the fit has nothing of its kind."""
    if summary is None:
        return {}
    found = {
        "scale": data.scale,
        "constant_columns": np.flatnonzero(data.constant).tolist(),
        "idle_columns": int((~data.active).sum()),
        "filled_values": data.filled,
        **result.diagnostics,
        **review(summary, picks),
    }
    if result.graph is not None:
        found["graph"] = _graph_diagnostics(result.graph, context.seed)
    if "embedding_" in result.attributes:
        found["embedding"] = _embedded_sample(result.attributes, context.seed)
    if (origin := data.dataset.origin) is not None:
        found["input"] = _input_record(origin)
    if data.dataset.set_aside:
        found["set_aside"] = list(data.dataset.set_aside)
    if data.dataset.named_labels:
        found["label_columns"] = list(data.dataset.named_labels)
    if repeated := repeated_names(data.dataset):
        found["repeated_names"] = repeated
    if data.dataset.expanded:
        found["expanded"] = dict(data.dataset.expanded)
    if context.target is not None:
        found["labels"] = y if isinstance(y, str) else f"<{type(y).__name__}>"
    heard = dict.fromkeys(map(redacted, heard_warnings.get() or ()))
    return found | {"resumed": list(resumed), "warnings": list(heard)[:LISTED_WARNINGS]}


def preparation_record(data: PreparedData, context: FitContext, batch: Any) -> dict[str, Any]:
    """What was done to the data before the method saw it. Clean data has no entry."""
    if not _wanted.get():
        return {}
    found: dict[str, Any] = {"normalize": data.normalize} if data.normalize else {}
    if batch is not None:
        found["batch"] = batch if isinstance(batch, str) else f"<{type(batch).__name__}>"
        found["batch_columns"] = np.flatnonzero(data.batch_columns).tolist()
    if data.nearly_constant.any():
        found["nearly_constant_columns"] = np.flatnonzero(data.nearly_constant).tolist()
    if (dropped := data.findings.dropped) is not None:
        found["outlying_rows"] = context.numbers_in_input(dropped.outliers).tolist()
        found["dropped_rows"] = {"outliers": dropped.n_outliers, "duplicates": dropped.n_copies}
    return found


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
    from dfs.io.opening import open_floats  # workers import this module, and need no readers

    return open_floats(array).blocks.take(rows) if isinstance(array, da.Array) else array[rows]


def _input_record(origin: Origin) -> dict[str, Any]:
    """Where the input lay and how it was read, without `storage_options` or a URL's secrets."""
    return {
        "paths": [redacted(url) for url in origin.urls[:LISTED_FILES]],
        "files": len(origin.urls),
        "reading": {name: plain(value) for name, value in origin.reading.items()},
    }


@cache
def versions() -> dict[str, str]:
    libraries = ("dask", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    found = {name: version(name) for name in libraries}
    return {"dfs": __version__, "python": platform.python_version(), **found}


def _nearly_constant(data: PreparedData, picks: Array) -> Array:
    """Those in which only a few rows differ from the rest, or all differ only by rounding."""
    picks, stats = picks[data.active[picks]], data.stats
    span = np.subtract(stats.moments.high, stats.moments.low, dtype=np.float64)[picks]
    few = FEW_DENSE_SHARE * stats.moments.count
    if data.dataset.is_sparse:  # where most columns are zero in most rows
        few = min(few, FEW_SPARSE_ROWS)
    # scatter / span² counts the ones of a rare flag. A long tail makes it small as well, so the
    # rows that the first pass kept must agree.
    suspects = picks[stats.moments.scatter[picks] < few * span**2]
    values = as_dense(take_columns(stats.sample.rows, suspects))
    flags = suspects[(values == np.median(values, axis=0)).mean(axis=0) >= 0.9]
    return np.union1d(flags, picks[span <= data.tolerance * np.abs(stats.moments.mean[picks])])


def _graph_diagnostics(graph: AnyGraph, seed: int) -> dict[str, Any]:
    degrees = graph.degrees.take(sample_rows(graph.n_nodes, SAMPLED_NODES, seed))
    profile = graph.summary()
    profile["degree_deciles"] = np.quantile(degrees, np.arange(11) / 10).tolist()
    if isinstance(graph, LandmarkGraph):
        weights = graph.links.map(attrgetter("data")).reduce(histogram)
        profile |= _components(graph.component_sizes(), graph.n_isolated)
    else:
        weights = graph.weights.blocks.reduce(_weight_histogram)
        if graph.n_nodes <= MOST_NODES_FOR_COMPONENTS:
            profile |= _components(np.bincount(component_labels(graph)))
    return profile | {"weight_histogram": weights.tolist()}


def _components(sizes: Array, n_single: int = 0) -> dict[str, Any]:
    largest = [*np.sort(sizes)[::-1][:LISTED_COMPONENTS].tolist(), *[1] * LISTED_COMPONENTS]
    count = len(sizes) + n_single
    return {
        "connected_components": count,
        "component_sizes": largest[: min(count, LISTED_COMPONENTS)],
    }


def _weight_histogram(rows: LocalRows) -> Array:
    return histogram(rows.matrix.data)
