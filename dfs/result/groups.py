"""The groups of rows that a selection tells apart, and the held-out figures about them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.kernels.block import reciprocal
from dfs.result.record import summary_of
from dfs.selection.expression import Markers
from dfs.selection.separation import Separation
from dfs.selection.verdict import Verdict
from dfs.types import Array

if TYPE_CHECKING:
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
    levels: Array
    """The mean in each pick, from 0 in the lowest group to 1 in the highest."""
    nonzero: Array
    """The share of each pick's values that are not 0."""
    verdict: Verdict | None
    markers: Markers | None
    """Among all picks, if X holds counts."""

    @property
    def names(self) -> list[str]:
        return list(map(str, self.labels))

    @property
    def recall(self) -> Array:
        return self.verdict.recall if self.verdict else self._unknown[0]

    @property
    def precision(self) -> Array:
        return self.verdict.precision(self.sizes) if self.verdict else self._unknown[0]

    @property
    def confusion(self) -> Array:
        """With each other group. It is NaN where that is not known."""
        return self.verdict.confusion if self.verdict else self._unknown

    @property
    def confused_with(self) -> Array:
        """The group that each one's rows are most often taken for, or `NO_GROUP`."""
        if self.verdict is None:
            return np.full(len(self.sizes), NO_GROUP)
        errors = self.verdict.taken_for * ~np.eye(len(self.sizes), dtype=bool)
        is_known = errors.any(axis=1) & ~np.isnan(self.recall)
        return np.where(is_known, errors.argmax(axis=1), NO_GROUP)

    @property
    def _unknown(self) -> Array:
        return np.full((len(self.sizes),) * 2, np.nan)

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
    means = moments.means
    return Groups(
        labels=verdict.labels if verdict else shown.names,
        sizes=moments.sizes.astype(np.int64),
        are_labels=result._record.labels is not None,
        picks=picks,
        levels=(means - means.min(axis=0)) * reciprocal(np.ptp(means, axis=0)),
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


def _with_figures(result: Result) -> Groups:
    check_has_groups(result)
    groups = groups_of(result)
    assert groups is not None
    if groups.verdict is None:
        warn(f"The figures are NaN. {NOT_MEASURED}")
    return groups


def pair_columns(result: Result) -> dict[str, Array]:
    groups = _with_figures(result)
    a, b = groups.worst_pairs()
    return {
        "group_a": groups.labels[a],
        "group_b": groups.labels[b],
        "size_a": groups.sizes[a],
        "size_b": groups.sizes[b],
        "confusion": groups.confusion[a, b],
    }


def group_columns(result: Result) -> dict[str, Any]:
    return columns_of_groups(_with_figures(result), result.feature_names)


def columns_of_groups(groups: Groups, feature_names: Array) -> dict[str, Any]:
    others = [None if it == NO_GROUP else groups.labels[it] for it in groups.confused_with]
    markers = map(groups.high_in, range(len(groups.sizes)))
    return {
        "group": groups.labels,
        "size": groups.sizes,
        "recall": groups.recall,
        "precision": groups.precision,
        "confused_with": np.array(others, object),
        "markers": [feature_names[picks].tolist() for picks in markers],
    }
