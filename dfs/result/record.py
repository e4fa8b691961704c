"""The values that a result holds, which its views and exports read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.dataset.dataset import Naming, distinct_names
from dfs.dataset.grid import Grid
from dfs.errors import InputError
from dfs.selection.explanation import NO_PICK, STATUSES, Explanation
from dfs.selection.summary import Summary
from dfs.types import Array

if TYPE_CHECKING:
    import pandas as pd

ARRAYS = ("scores", "selected", "ranking", "history")
FRAME_COLUMNS = ("column", "name", "score", "rank", "selected")
NO_SUMMARY = (
    "This result has no summary: it was made by an earlier release (format version 1). "
    "Fit again to get one."
)


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    method: str
    feature_names: Array
    scores: Array
    selected: Array
    ranking: Array
    n_samples: int
    history: Array
    converged: bool
    parameters: dict[str, Any]
    diagnostics: dict[str, Any]
    stage_seconds: dict[str, float]
    versions: dict[str, str]
    _explanation: Explanation | None = None
    _summary: Summary | Callable[[], Summary] | None = None
    """That of a saved result is read when it is first needed."""
    _naming: Naming | None = None
    _grid: Grid | None = None

    def __post_init__(self) -> None:
        for name in ("feature_names", *ARRAYS):
            frozen = np.array(getattr(self, name))
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)
        object.__setattr__(self, "converged", bool(self.converged))  # JSON knows no numpy.bool

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must not depend on the folder that the result came from."""
        return vars(self) | {"_summary": self._summary and summary_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # arrays come out of a pickle writeable

    @property
    def names(self) -> list[str]:
        """The names of the selected columns, in the order picked."""
        return self.feature_names[self.selected].tolist()

    def to_frame(self) -> pd.DataFrame:
        """One row for each column of X, indexed by its number, and best first."""
        import pandas as pd

        columns = {
            "name": self.feature_names,
            "score": self.scores,
            "rank": self.ranking,
            "selected": self.ranking <= len(self.selected),
        }
        return pd.DataFrame(columns).rename_axis("column").sort_values("rank")

    def explain(self) -> pd.DataFrame:
        """Why each column was picked or left out: a row for each, in X's order, indexed by name.

        Returns
        -------
        DataFrame
            `status` is "picked"; "redundant", where `r2` is at least `min_r2`, or else 0.5;
            "unexplained"; "constant"; "excluded"; "batch"; or, on wide data, "not_candidate".
            `r2` is the share of the column's variance that least squares on the picks rebuilds,
            and `closest_pick` the one that it correlates with most. A pick also has its `gain` in
            the method's objective; the share of all variance that it and the earlier ones have
            `explained`; and, where the rows fall into groups, the one that it `marks`. Input from
            xarray or NetCDF adds a column for each coordinate.

        Examples
        --------
        >>> import dfs, numpy as np, pandas as pd
        >>> celsius, wind = np.random.default_rng(0).normal(size=(2, 100))
        >>> X = pd.DataFrame({"celsius": celsius, "kelvin": celsius + 273.15, "wind": wind})
        >>> result = dfs.ReconstructionSelector(1).fit(X).result_
        >>> result.explain().round(2).rename_axis(None)
                      status   r2 closest_pick  gain  explained
        celsius       picked  1.0      celsius  0.67       0.67
        kelvin     redundant  1.0      celsius   NaN        NaN
        wind     unexplained  0.0      celsius   NaN        NaN
        """
        import pandas as pd

        return pd.DataFrame(explanation_columns(self), pd.Index(self.feature_names, name="name"))


def explanation_columns(result: Record) -> dict[str, Array]:
    found, names = explanation_of(result), result.feature_names
    columns = {
        "status": np.array(STATUSES, object)[found.status],
        "r2": found.r2.copy(),
        "closest_pick": np.where(found.closest_pick == NO_PICK, None, names[found.closest_pick]),  # type: ignore[call-overload]
    }
    for name in ("gain", "explained", "marks"):
        if (values := getattr(found, name)) is not None:
            columns[name] = np.full(len(names), None, values.dtype)
            columns[name][result.selected] = values
    return columns | _coordinate_columns(result, [*FRAME_COLUMNS, *columns])


def _coordinate_columns(result: Record, taken: list[str]) -> dict[str, Array]:
    """One that only repeats the names is left out."""
    names = result.feature_names
    places = {} if result._grid is None else result._grid.places(np.arange(len(names)))
    places = {name: at for name, at in places.items() if at.tolist() != names.tolist()}
    return dict(zip(distinct_names([*taken, *places])[len(taken) :], places.values(), strict=True))


def explanation_of(result: Record) -> Explanation:
    if result._explanation is None:
        raise InputError(NO_SUMMARY)
    return result._explanation


def summary_of(result: Record) -> Summary:
    summary = result._summary
    if summary is None:
        raise InputError(NO_SUMMARY)
    if callable(summary):
        object.__setattr__(result, "_summary", summary := summary())
    return summary
