"""A summary as a JSON outline and plain arrays. Reading builds nothing but `RECORDS`."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from dfs.dataset.grid import Coordinate, Grid
from dfs.kernels.block import Scaling
from dfs.kernels.groups import GroupCentres, GroupMoments, SignalSpace
from dfs.kernels.moments import ClassMoments, Moments
from dfs.kernels.ranks import Quantiles
from dfs.preprocessing.steps import STEPS
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility
from dfs.selection.explanation import Explanation
from dfs.selection.reconstruction import Reconstruction
from dfs.selection.rules import ByScore, FeatureScores
from dfs.selection.separation import Separation
from dfs.selection.summary import Summary
from dfs.types import Array

# The names of these classes and of their fields are in the format. New fields need defaults.
RECORDS = (
    *STEPS,
    ByScore,
    ClassMoments,
    Coordinate,
    Covariance,
    Eligibility,
    Explanation,
    FeatureScores,
    Grid,
    GroupCentres,
    GroupMoments,
    Moments,
    Quantiles,
    Reconstruction,
    Scaling,
    Separation,
    SignalSpace,
    Summary,
)


def outline_of(value: Any, arrays: dict[str, Array], path: str, symmetric: bool = False) -> Any:
    """What JSON can hold of a value. Its arrays go into `arrays`, named for their paths."""
    if is_dataclass(value):
        assert type(value) in RECORDS, f"{type(value).__name__} is not among RECORDS"
        inner = {
            field.name: outline_of(
                getattr(value, field.name),
                arrays,
                f"{path}.{field.name}",
                field.metadata.get("symmetric", False),
            )
            for field in fields(value)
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
            kind = {kind.__name__: kind for kind in RECORDS}[name]
            return kind(**{field: value_of(item, arrays) for field, item in inner.items()})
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
