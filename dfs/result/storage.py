"""The stored form of a result: JSON content and plain arrays, for a folder or a pickle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.dataset.dataset import default_names
from dfs.dataset.grid import Coordinate, Grid
from dfs.kernels.bins import Bins, Recoding
from dfs.kernels.block import Scaling
from dfs.kernels.classifier import Classifier, Features
from dfs.kernels.expression import GroupCounts
from dfs.kernels.groups import GroupCentres, GroupMoments, SignalSpace
from dfs.kernels.moments import ClassMoments, Moments
from dfs.kernels.ranks import Quantiles
from dfs.kernels.screening import RowSketch
from dfs.preprocessing.batches import ClassMeans
from dfs.preprocessing.steps import STEPS
from dfs.result.record import FitRecord, summary_of
from dfs.selection.covariance import Covariance, Halves
from dfs.selection.eligibility import Eligibility
from dfs.selection.explanation import Explanation
from dfs.selection.expression import Levels
from dfs.selection.recoded import RecodedSeparation
from dfs.selection.reconstruction import Reconstruction
from dfs.selection.scores import ByScore, FeatureScores
from dfs.selection.separation import Separation
from dfs.selection.summary import SeenRows, Summary, UsualValues
from dfs.selection.verdict import Verdict
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.result.result import Result

FORMAT_VERSION = 3
PLAIN = (
    "method",
    "n_samples",
    "converged",
    "parameters",
    "diagnostics",
    "stage_seconds",
    "versions",
)
ARRAYS = ("scores", "selected", "ranking", "history")

# Reading builds nothing but these. Their names and fields are in the format, so new fields need
# defaults.
RECORDS = (
    *STEPS,
    Bins,
    ByScore,
    ClassMeans,
    ClassMoments,
    Classifier,
    Coordinate,
    Covariance,
    Eligibility,
    Explanation,
    Features,
    FeatureScores,
    Grid,
    GroupCentres,
    GroupCounts,
    GroupMoments,
    Halves,
    Levels,
    Moments,
    Quantiles,
    RecodedSeparation,
    Recoding,
    Reconstruction,
    RowSketch,
    Scaling,
    SeenRows,
    Separation,
    SignalSpace,
    Summary,
    Verdict,
    UsualValues,
)
BUILDERS: dict[str, Any] = {kind.__name__: kind for kind in RECORDS} | {
    "Eligibility": lambda watched=None, **known: Eligibility(**known),  # version 2 has one more
}


def stored_form(result: Result) -> tuple[dict[str, Any], list[dict[str, Array]]]:
    """Return the content, the result's own arrays, and then any summary's arrays."""
    record, parts = result._record, [{name: getattr(result, name) for name in ARRAYS}]
    content = {name: getattr(result, name) for name in PLAIN}
    content["diagnostics"] = result.diagnostics | record.as_plain()  # the format keeps it there
    content |= {"selected_names": result.names, "feature_names": result.feature_names.tolist()}
    content |= {"naming": record.naming, "grid": outline_of(record.grid, parts[0], "grid")}
    content |= {"ids": record.ids} if record.ids else {}
    if result._summary is not None:
        parts.append({})
        content["explanation"] = outline_of(result._explanation, parts[0], "explanation")
        content["verdict"] = outline_of(result._verdict, parts[0], "verdict")
        content["summary"] = outline_of(summary_of(result), parts[1], "summary")
    return content, parts


def fields_of(
    content: dict[str, Any],
    arrays: dict[str, Array],
    summary: Summary | Callable[[], Summary] | None,
) -> dict[str, Any]:
    """Return the fields of the `Result` that has this stored form."""
    names = np.array(content["feature_names"], dtype=object)
    naming: Any = content.get("naming")
    if naming is None:  # version 1 does not record it
        naming = "unnamed" if np.array_equal(names, default_names(len(names))) else "named"
    grid = value_of(content.get("grid"), arrays)
    recorded = content["diagnostics"] | {"ids": content.get("ids", [])}
    return {
        "feature_names": names,
        **{name: content[name] for name in PLAIN},
        **{name: arrays[name] for name in ARRAYS},
        "_record": FitRecord.from_plain(recorded, naming, grid),
        "_explanation": value_of(content.get("explanation"), arrays),
        "_summary": summary,
        "_verdict": value_of(content.get("verdict"), arrays),
    }


def outline_of(value: Any, arrays: dict[str, Array], path: str, symmetric: bool = False) -> Any:
    """Return a value as JSON can hold it. Its arrays go into `arrays`, named by their paths."""
    if is_dataclass(value):
        assert type(value) in RECORDS, f"{type(value).__name__} is not among RECORDS"
        inner = {
            it.name: outline_of(getattr(value, it.name), arrays, f"{path}.{it.name}", **it.metadata)
            for it in fields(value)
        }
        return {"record": type(value).__name__, "fields": inner}
    if isinstance(value, tuple | list):
        return [outline_of(item, arrays, f"{path}.{i}") for i, item in enumerate(value)]
    if not isinstance(value, np.ndarray):
        return value.item() if isinstance(value, np.generic) else value
    if value.dtype == object:
        return {"objects": outline_of(value.tolist(), arrays, path)}
    arrays[path] = value[np.tri(len(value), dtype=bool)] if symmetric else value
    return {"triangle": path, "side": len(value)} if symmetric else {"array": path}


def value_of(outline: Any, arrays: dict[str, Array]) -> Any:
    match outline:
        case {"record": name, "fields": inner}:
            return BUILDERS[name](**{key: value_of(item, arrays) for key, item in inner.items()})
        case {"array": path}:
            return arrays[path]
        case {"objects": items}:
            return np.array(items, object)
        case {"triangle": path, "side": side}:
            matrix, lower = np.empty((side, side), arrays[path].dtype), np.tri(side, dtype=bool)
            matrix[lower] = matrix.T[lower] = arrays[path]
            return matrix
        case list():
            return tuple(value_of(item, arrays) for item in outline)
    return outline
