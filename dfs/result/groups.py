"""The groups of rows that a selection tells apart, and the held-out figures about them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dfs.errors import InputError, warn
from dfs.kernels.block import reciprocal
from dfs.result.record import summary_of
from dfs.selection.expression import Markers
from dfs.selection.separation import Separation
from dfs.selection.verdict import FEWEST_ROWS, Verdict
from dfs.types import Array

if TYPE_CHECKING:
    import pandas as pd

    from dfs.result.result import Result

WELL_ABOVE = 0.25
NO_GROUP = -1
NOT_MEASURED = (
    "The groups have not been measured with these picks, which takes rows of every group. "
    "reselect(data=...) (dfs reselect --data INPUT) measures them."
)


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of rows that a selection tells apart. Each table has a row for each group."""

    labels: Array
    sizes: Array
    are_labels: bool
    picks: Array
    """Those that the summary has measured."""
    means: Array
    nonzero: Array
    """The share of each pick's values that are not 0."""
    verdict: Verdict | None
    markers: Markers | None
    """Among all picks, if X holds counts."""

    @property
    def names(self) -> list[str]:
        return list(map(str, self.labels))

    @cached_property
    def levels(self) -> Array:
        """The mean in each pick, from 0 in the lowest group to 1 in the highest."""
        return (self.means - self.means.min(axis=0)) * reciprocal(np.ptp(self.means, axis=0))

    @property
    def _taken_for(self) -> Array:
        return self.verdict.taken_for if self.verdict else np.zeros((len(self.sizes),) * 2)

    @property
    def n_tested(self) -> Array:
        return self._taken_for.sum(axis=1)

    @property
    def _per_row(self) -> Array:
        return np.where(self.n_tested >= FEWEST_ROWS, reciprocal(self.n_tested), np.nan)

    @property
    def recall(self) -> Array:
        return self._taken_for.diagonal() * self._per_row

    @property
    def precision(self) -> Array:
        """It is for the groups' true sizes, and not for the sample's."""
        expected = self._taken_for * (self.sizes * reciprocal(self.n_tested))[:, None]
        right = expected.diagonal() * reciprocal(expected.sum(axis=0))
        return np.where(np.isnan(self._per_row), np.nan, right)

    @property
    def confusion(self) -> Array:
        """With each other group. It is NaN where that is not known."""
        shares = (self.verdict.in_pairs if self.verdict else 0) * self._per_row[:, None]
        return (shares + shares.T) / 2 * ~np.eye(len(shares), dtype=bool)

    @property
    def confused_with(self) -> Array:
        """The group that each one's rows are most often taken for, or `NO_GROUP`."""
        errors = self._taken_for * ~np.eye(len(self.sizes), dtype=bool)
        is_known = errors.any(axis=1) & ~np.isnan(self.recall)
        return np.where(is_known, errors.argmax(axis=1), NO_GROUP)

    @property
    def marked(self) -> Array:
        """The group that each pick marks."""
        return self.levels.argmax(axis=0)

    def high_in(self, group: int) -> Array:
        """Return the picks in which a group is well above the others, the clearest first."""
        if self.markers is not None:
            return self.markers.of_group(group)
        above = self.levels[group] - self.levels.mean(axis=0)
        order = np.argsort(-above, kind="stable")
        return self.picks[order[above[order] >= WELL_ABOVE]]

    def worst_pairs(self) -> tuple[Array, Array]:
        """Return all pairs, the most confused first, and those that are not known last."""
        a, b = np.triu_indices(len(self.sizes), 1)
        order = np.argsort(-self.confusion[a, b], kind="stable")
        return a[order], b[order]

    def worst_first(self) -> Array:
        return np.argsort(self.recall, kind="stable")

    def to_frame(self, feature_names: Array) -> pd.DataFrame:
        import pandas as pd

        others = [None if it == NO_GROUP else self.labels[it] for it in self.confused_with]
        markers = map(self.high_in, range(len(self.sizes)))
        columns = {
            "group": self.labels,
            "size": self.sizes,
            "recall": self.recall,
            "precision": self.precision,
            "confused_with": np.array(others, object),
            "markers": [feature_names[picks].tolist() for picks in markers],
        }
        return pd.DataFrame(columns).set_index("group")


def has_groups(result: Result) -> bool:
    return result._explanation is not None and result._explanation.marks is not None


def groups_of(result: Result) -> Groups | None:
    if not has_groups(result):  # so a saved summary is read only if it has any
        return None
    summary, verdict = summary_of(result), result._verdict
    objective, covariance = summary.criterion, summary.covariance
    assert isinstance(objective, Separation)
    picks = result.selected[covariance.is_candidate[result.selected]]
    shown, counts = objective.as_shown, objective.raw_counts
    moments = shown.groups.of_columns(covariance.places(picks))
    return Groups(
        labels=verdict.labels if verdict else shown.names,
        sizes=moments.sizes.astype(np.int64),
        are_labels=result._record.labels is not None,
        picks=picks,
        means=moments.means,
        nonzero=moments.nonzeros / moments.sizes[:, None],
        verdict=verdict,
        markers=None if counts is None else Markers.among(result.selected, counts),
    )


def check_has_groups(result: Result) -> None:
    if not has_groups(result):
        summary_of(result)  # a result without one says so
        raise InputError(
            f"A selection by {result.method} knows no groups of rows. Use SeparationSelector "
            "(--method separation)."
        )


def verdict_of(result: Result) -> Verdict:
    check_has_groups(result)
    if result._verdict is None:
        raise InputError(NOT_MEASURED)
    return result._verdict


def groups_with_figures(result: Result) -> Groups:
    check_has_groups(result)
    groups = groups_of(result)
    assert groups is not None
    if groups.verdict is None:
        warn(f"The figures are NaN. {NOT_MEASURED}")
    return groups
