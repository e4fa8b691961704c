"""How well the picks tell the groups apart, measured on rows that neither they nor the rule saw.

For each fold of a sample, the fold is taken out of the summary, the columns are selected again, and
a classifier from the other folds is scored on it. Selecting again is what makes random labels read
as chance. The saved classifier is then trained on the whole sample, and the sample is dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from dask.system import CPU_COUNT

from dfs.blocks.tasks import one_blas_thread
from dfs.kernels.block import reciprocal, take_columns
from dfs.kernels.classifier import Classifier, outcomes
from dfs.kernels.sample import GroupSample
from dfs.selection.base_panel import compared_picks, has_base, with_stand_ins
from dfs.selection.expression import within_limits
from dfs.selection.greedy import filled, greedy_picks
from dfs.selection.separation import Separation
from dfs.selection.summary import FEWEST_CANDIDATES, Summary
from dfs.types import Array

FOLDS, FOLDS_FOR_MANY_PICKS, MANY_PICKS = 5, 3, 100
FEWEST_ROWS = 5
"""A group with fewer held-out rows has no figures."""


def folds_at_once(n_candidates: int) -> int:
    """Return two if there are the cores, unless each fold's copy of G is large."""
    return min(2, CPU_COUNT) if n_candidates <= FEWEST_CANDIDATES else 1


@dataclass(frozen=True, eq=False)
class Verdict:
    picks: Array
    """The columns that the classifier reads, ascending."""
    labels: Array
    """Each group's label, in the type that y had."""
    classifier: Classifier
    taken_for: Array
    """The held-out rows of each group, down, that were taken for each group, across."""
    in_pairs: Array
    """The same, if the choice is only between those two groups."""

    def with_rows(self, sample: GroupSample, places: Array, labels: Array) -> Verdict:
        """Return the verdict with new rows too. Its own groups are at `places` among theirs."""
        classifier = self.classifier.placed_at(places, len(labels))
        taken_for, in_pairs = outcomes(sample.raw, sample.groups, classifier)
        taken_for[np.ix_(places, places)] += self.taken_for
        in_pairs[np.ix_(places, places)] += self.in_pairs
        return Verdict(self.picks, labels, classifier, taken_for, in_pairs)


@dataclass(frozen=True, eq=False)
class Trial:
    """A sample of the candidates, and what the classifier must know of them."""

    sample: GroupSample
    candidates: Array
    labels: Array
    is_category: Array
    of_counts: bool
    seed: int
    joined: Array
    """For each of the sample's groups, its place among the labels."""

    def folds(self, n_picks: int) -> Array:
        """Return each row's fold. Every group is spread evenly among them."""
        groups = self.sample.groups
        shuffled = np.random.default_rng(self.seed).permutation(len(groups))
        turns = np.argsort(shuffled[np.argsort(groups[shuffled], kind="stable")])
        return turns % (FOLDS if n_picks <= MANY_PICKS else FOLDS_FOR_MANY_PICKS)

    @one_blas_thread()  # threads slow its many small products tenfold on a busy machine
    def verdict(
        self, picks: Array, folds: Array, picks_without: Callable[[GroupSample], Array] | None
    ) -> Verdict:
        """Return the verdict. Without `picks_without`, the picks must not have seen these rows."""
        groups, count = self.sample.groups, len(self.labels)

        def tested(fold: int) -> Array:
            held, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            if len(np.unique(self.joined[groups[rest]])) < 2:
                return np.zeros((2, count, count))
            own = picks if picks_without is None else picks_without(self.sample.of_rows(held))
            rows = self.of_picks(self.sample, own)
            unseen, classifier = rows.of_rows(held), self._trained(rows.of_rows(rest), own)
            return np.array(outcomes(unseen.raw, unseen.groups, classifier))

        with ThreadPoolExecutor(folds_at_once(len(self.candidates))) as threads:
            totals = sum(threads.map(tested, np.unique(folds)), np.zeros((2, count, count)))
        classifier = self._trained(self.of_picks(self.sample, picks), picks)
        return Verdict(self.readable(picks), self.labels, classifier, *totals)

    def readable(self, picks: Array) -> Array:
        return np.intersect1d(picks, self.candidates)

    def of_picks(self, sample: GroupSample, picks: Array) -> GroupSample:
        places = np.searchsorted(self.candidates, self.readable(picks))
        return GroupSample(self.joined[sample.groups], take_columns(sample.raw, places))

    def _trained(self, rows: GroupSample, picks: Array) -> Classifier:
        kinds = self.is_category[self.readable(picks)], self.of_counts
        return Classifier.trained(rows.raw, rows.groups, len(self.labels), *kinds)


def picks_without(
    summary: Summary, shifts: Array | None, by_labels: Array, rows: GroupSample
) -> Array:
    """Return the picks that the summary would give without some of its rows.

    The candidates that were chosen `by_labels` were chosen on those rows too. So they count only
    if the other rows put them far above the least of them. Of a base panel, only the stand-ins
    are returned.
    """
    assert isinstance(summary.criterion, Separation)
    objective, covariance = summary.criterion.without(rows, shifts, summary.covariance)
    asked = within_limits(summary.eligibility, summary.criterion.raw_counts)
    barred = asked.excluded | ~covariance.is_candidate
    if by_labels.any():
        least = np.quantile(_largest_t2(summary.criterion)[by_labels], 0.05)
        doubtful = covariance.candidates[by_labels & (_largest_t2(objective) < 2 * least)]
        if (~barred).sum() - len(doubtful) >= 2 * compared_picks(asked):
            barred[doubtful if has_base(asked) else np.setdiff1d(doubtful, asked.keep)] = True
    asked = with_stand_ins(objective, replace(asked, excluded=barred), covariance)
    picks = greedy_picks(objective, asked, covariance)
    if objective.raw_counts is not None:  # of which only the loop's picks are compared
        return picks.columns
    by_score, scores = summary.by_score, np.zeros(len(barred))
    if asked.n_picks(picks.columns) < asked.most_picks:
        scores[covariance.candidates] = objective.start(covariance, asked).gains()
        by_score = by_score[np.argsort(-scores[by_score], kind="stable")]
    return filled(objective, picks, asked, by_score).columns


def _largest_t2(objective: Separation) -> Array:
    """Return each candidate's largest t² of one group against all rows."""
    sizes, means = objective.groups.sizes, objective.groups.means
    gaps = sizes[:, None] * np.square(means - sizes @ means / sizes.sum())
    scatter = (objective.groups.scatters + gaps).sum(axis=0)
    return gaps.max(axis=0) * sizes.sum() * reciprocal(scatter)
