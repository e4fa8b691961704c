"""The groups of rows that a selection tells apart, as its views show them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dfs.kernels.block import reciprocal
from dfs.result.record import summary_of
from dfs.selection.separation import Separation
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.result.result import Result

WELL_ABOVE = 0.25


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of rows that a selection tells apart. Each table has a row for each group."""

    names: list[str]
    sizes: Array
    are_labels: bool
    picks: Array
    """Those that the summary has measured."""
    levels: Array
    """The mean in each pick, from 0 in the lowest group to 1 in the highest."""
    nonzero: Array
    """The share of each pick's values that are not 0."""
    confusion: Array
    """With each other group."""

    @property
    def marked(self) -> Array:
        """The group that each pick marks."""
        return self.levels.argmax(axis=0)

    def high_in(self, group: int) -> Array:
        """Return the picks in which a group is well above the others, the clearest first."""
        above = self.levels[group] - self.levels.mean(axis=0)
        order = np.argsort(-above, kind="stable")
        return self.picks[order[above[order] >= WELL_ABOVE]]

    def worst_pairs(self) -> tuple[Array, Array]:
        a, b = np.triu_indices(len(self.names), 1)
        order = np.argsort(-self.confusion[a, b], kind="stable")
        return a[order], b[order]


def has_groups(result: Result) -> bool:
    return result._explanation is not None and result._explanation.marks is not None


def groups_of(result: Result) -> Groups | None:
    if not has_groups(result):  # so a saved summary is read only if it has any
        return None
    summary = summary_of(result)
    objective, covariance = summary.criterion, summary.covariance
    assert isinstance(objective, Separation)
    picks = result.selected[covariance.is_candidate[result.selected]]
    table = objective.table(covariance, picks)
    means, count = table["means"], len(table["names"])
    confusion = np.zeros((count, count))
    confusion[np.triu_indices(count, 1)] = objective.confusions(covariance, picks)["confusion"]
    return Groups(
        names=list(map(str, table["names"])),
        sizes=table["sizes"],
        are_labels=result._record.labels is not None,
        picks=picks,
        levels=(means - means.min(axis=0)) * reciprocal(np.ptp(means, axis=0)),
        nonzero=table["nonzero"],
        confusion=confusion + confusion.T,
    )
