"""What a method hands back."""

import warnings
from dataclasses import dataclass, field
from typing import Any

from dfs.blocks.resources import gather_limit
from dfs.blocks.rows import RowBlocks
from dfs.errors import note_warning
from dfs.graph.graph import Adjacency
from dfs.selection.rules import FeatureScores
from dfs.types import Convergence


@dataclass(frozen=True, eq=False)
class MethodResult:
    features: FeatureScores
    graph: Adjacency | None = None
    convergence: Convergence = field(default_factory=lambda: Convergence(True, ()))
    diagnostics: dict[str, Any] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    """The fitted attributes that only this method has."""


def warn_unless_converged(convergence: Convergence, solver: str, remedy: str) -> None:
    if not convergence.converged:
        from sklearn.exceptions import ConvergenceWarning  # workers import this module

        message = f"{solver} did not converge in {len(convergence.history)} rounds. {remedy}"
        note_warning(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=2)


def per_row_array(rows: RowBlocks, row_shape: tuple[int, ...], dtype: Any) -> Any:
    """A NumPy array while it is small, and else a Dask array of the held blocks."""
    if not rows.is_lazy:
        return rows.gather()
    rows = rows.persist()
    array = rows.to_dask(row_shape, dtype)
    return rows.gather() if array.nbytes < gather_limit() / 4 else array
