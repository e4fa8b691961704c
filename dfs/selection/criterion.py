"""A method's own part of the summary: what its picks are to achieve."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility
from dfs.selection.explanation import rebuilt_by
from dfs.selection.greedy import Objective, Picks, pick_greedily
from dfs.selection.lossless import Shortfall, needed
from dfs.types import Array


@dataclass(frozen=True, eq=False)
class Quality:
    """How well some picks serve on some rows, from 0 to 1: overall, and part by part."""

    measure: str
    overall: float
    parts: Array
    names: Any = None
    """Of the parts, unless those are the columns."""


class Criterion(ABC):
    """Subclasses are frozen dataclasses of arrays and plain values, which a result saves."""

    @abstractmethod
    def objective(self, covariance: Covariance) -> Objective:
        """Among the candidates, before any pick."""

    def pick(self, covariance: Covariance, eligibility: Eligibility) -> Picks:
        objective, tolerance = self.objective(covariance), covariance.tolerance
        if eligibility.min_r2 is None:
            return pick_greedily(objective, covariance.candidates, eligibility, tolerance)
        enough = Shortfall(covariance, eligibility).ends_with
        picks = pick_greedily(objective, covariance.candidates, eligibility, tolerance, enough)
        fewer = needed(picks.columns, covariance, eligibility)
        if len(fewer) == len(picks.columns):
            return picks
        return self.in_order(fewer, covariance, eligibility)

    def in_order(self, columns: Array, covariance: Covariance, eligibility: Eligibility) -> Picks:
        """These columns in the greedy order, so that a prefix is a good selection too."""
        others = ~np.isin(np.arange(len(eligibility.excluded)), columns)
        only = replace(eligibility, excluded=others)
        objective = self.objective(covariance)
        return pick_greedily(objective, covariance.candidates, only, covariance.tolerance)

    def gains_of(self, picks: Picks) -> Array:
        """As the user is told them."""
        return picks.gains

    def marks(self, covariance: Covariance, picks: Array) -> Array | None:
        """For each pick, the name of the group of rows that it marks."""
        return None

    def confusions(self, covariance: Covariance, picks: Array) -> dict[str, Array] | None:
        """The columns of `Result.confusions`."""
        return None

    def quality(self, covariance: Covariance, picks: Array) -> Quality:
        r2, shares = rebuilt_by(covariance, picks[covariance.is_candidate[picks]])
        return Quality("explained share", min(float(shares.sum()), 1.0), r2)
