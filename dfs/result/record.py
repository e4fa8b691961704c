"""The values that a result holds, which its views and exports read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.types import Array

if TYPE_CHECKING:
    import pandas as pd

ARRAYS = ("scores", "selected", "ranking", "history")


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

    def __post_init__(self) -> None:
        for name in ("feature_names", *ARRAYS):
            frozen = np.array(getattr(self, name))
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)
        object.__setattr__(self, "converged", bool(self.converged))  # JSON knows no numpy.bool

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
