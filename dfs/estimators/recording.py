"""From what a method found to the `Result`: the summary, the record and the diagnostics."""

import platform
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any

import dask.array as da
import numpy as np

from dfs.blocks.job import Log, stage
from dfs.dataset.dataset import repeated_names
from dfs.errors import redacted
from dfs.estimators.judging import judged
from dfs.graph.graph import graph_diagnostics
from dfs.io.opening import open_floats
from dfs.kernels.block import sample_rows
from dfs.methods.base import FitContext, Solution
from dfs.parameters import plain
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.steps import AsNumbers, CompressTails, FillCodes
from dfs.result.record import FitRecord, InputFiles, summary_of
from dfs.result.result import Result, make_result
from dfs.selection.explanation import rounded
from dfs.selection.greedy import Picks
from dfs.selection.summary import (
    SeenRows,
    Summary,
    UsualValues,
    final_covariance,
    flat_columns,
    score_order,
    with_tiers,
)
from dfs.types import Array
from dfs.version import __version__

EMBEDDED_ROWS = 1000
LISTED_FILES = 100
LISTED_WARNINGS = 50


def result_of_fit(
    data: PreparedData,
    context: FitContext,
    found: Solution,
    picks: Picks,
    log: Log,
    earlier: Result | None,
    **fields: Any,
) -> Result:
    """Summarize X, and return the result. With an `earlier` one, it is that of all rows."""
    summary = _summary(data, context, found, picks.columns, earlier)
    diagnostics = _diagnostics(data, context, found) | {"resumed": list(log.resumed)}
    record = _record(data, context, log)
    n_samples = summary.moments.count + len(data.findings.dropped or ())
    seen = SeenRows.of(data.findings.sketch, context.dataset.origin)
    if earlier is not None:
        seen = before + seen if seen and (before := summary_of(earlier).seen) else seen
        record = earlier._record.with_rows_of(record)
        n_samples += earlier.n_samples - summary_of(earlier).moments.count  # those it dropped
    fields |= {
        "feature_names": data.dataset.feature_names,
        "n_samples": n_samples,
        "history": np.array(found.convergence.history),
        "converged": found.convergence.converged,
        "diagnostics": diagnostics,
        "stage_seconds": log.seconds,
        "versions": dict(versions()),
        "_record": record,
    }
    result = make_result(replace(summary, seen=seen), picks, fields)
    if found.sample is None:
        return result
    with stage("verdict"):
        return judged(result, data, context, found.sample, earlier=earlier)


def _summary(
    data: PreparedData, context: FitContext, result: Solution, picks: Array, earlier: Result | None
) -> Summary:
    features, eligibility = result.features, with_tiers(context.eligibility, data)
    by_score = score_order(data, features)
    known = result.covariance if result.is_final else context.covariance
    covariance = known or final_covariance(data, result.covariance, eligibility, by_score, picks)
    if earlier is None:
        usual: UsualValues | None = UsualValues.of(data, covariance.candidates)
    else:
        usual = (before := summary_of(earlier).usual) and before.with_gaps(data.missing)
    return Summary(
        usual=usual,
        steps=data.preparation.steps,
        scale=data.scale,
        moments=data.stats.moments,
        low=data.stats.low,
        high=data.stats.high,
        factor=data.scaling.factor,
        excluded=data.excluded,
        flat=flat_columns(data, np.union1d(covariance.candidates, picks)),
        covariance=covariance,
        criterion=result.objective_in(context),
        scores=features.scores,
        by_score=by_score,
        eligibility=eligibility,
        seed=context.seed,
        method_state=result.state,
        plain_moments=None if data.plain is None else data.plain.stats.moments,
        plain_factor=None if data.plain is None else data.plain.scaling.factor,
        class_means=data.centring.classes if data.centring else None,
    )


def _record(data: PreparedData, context: FitContext, log: Log) -> FitRecord:
    dataset, files = data.dataset, None
    if (origin := dataset.origin) is not None:
        paths = [redacted(url) for url in origin.urls[:LISTED_FILES]]
        reading = {name: plain(value) for name, value in origin.reading.items()}
        files = InputFiles(paths, len(origin.urls), reading)
    return FitRecord(
        dataset.naming,
        dataset.grid,
        files,
        labels=context.label_name,
        batch=context.batch_name,
        set_aside=list(dataset.set_aside),
        label_columns=list(dataset.named_labels),
        layer=dataset.layer,
        ids=dataset.ids,
        repeated_names=repeated_names(dataset),
        expanded=dict(dataset.expanded),
        categories=list(dataset.categories),
        target_edges=list(context.target.edges) if context.target else [],
        normalize=data.normalize,
        filled_values=data.filled,
        warnings=list(dict.fromkeys(map(redacted, log.warnings)))[:LISTED_WARNINGS],
    )


def _diagnostics(data: PreparedData, context: FitContext, solution: Solution) -> dict[str, Any]:
    """Return plain values of bounded size. A key that does not apply is left out."""
    found = {
        "scale": data.scale,
        "constant_columns": np.flatnonzero(data.constant).tolist(),
        "idle_columns": int((~data.active).sum()),
        **solution.diagnostics,
    }
    if solution.graph is not None:
        found["graph"] = graph_diagnostics(solution.graph, context.seed)
    if "embedding_" in solution.attributes:
        found["embedding"] = _embedded_sample(solution.attributes, context)
    if context.batch is not None:
        found["batch_columns"] = np.flatnonzero(data.batch_columns).tolist()
    if data.nearly_constant.any():
        found["nearly_constant_columns"] = np.flatnonzero(data.nearly_constant).tolist()
    if (dropped := data.findings.dropped) is not None:
        found["dropped_rows"] = {"duplicates": len(dropped)}
    for name, kind in (("coded_columns", FillCodes), ("compressed_columns", CompressTails)):
        if len(columns := data.preparation.changed_by(kind)):
            found[name] = columns.tolist()
    if data.preparation.has(AsNumbers):
        found["recoded"] = True
    if data.findings.raw_counts:
        found["largest_raw_count"] = int(data.stats.high.max())
    return found


def _embedded_sample(attributes: dict[str, Any], context: FitContext) -> dict[str, Any]:
    """Return some rows on the first two coordinates, each scaled to a mean square of 1."""
    embedding = attributes["embedding_"]
    rows = sample_rows(len(embedding), EMBEDDED_ROWS, context.seed)
    points = _take(embedding[:, :2], rows) * np.sqrt(len(embedding))
    sample = {"rows": context.numbers_in_input(rows).tolist(), "points": rounded(points)}
    if "labels_" in attributes:
        sample["clusters"] = _take(attributes["labels_"][:, None], rows)[:, 0].astype(int).tolist()
    return sample


def _take(array: Any, rows: Array) -> Array:
    return open_floats(array).blocks.take(rows) if isinstance(array, da.Array) else array[rows]


@cache
def versions() -> dict[str, str]:
    libraries = ("dask", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    found = {name: version(name) for name in libraries}
    return {"dfs": __version__, "python": platform.python_version(), **found}
