"""What the groups' raw counts say of a gene: its level, its limits, and what it marks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.errors import InputError, warn
from dfs.kernels.block import reciprocal
from dfs.kernels.counts import ROW_TOTAL
from dfs.kernels.expression import GroupCounts
from dfs.parameters import check_number, listed
from dfs.selection.covariance import Covariance
from dfs.selection.eligibility import Eligibility, Tier
from dfs.types import Array

EXPRESSION_LIMITS = ("min_expression", "max_expression")
NOT_COUNTS = (
    "min_expression and max_expression bound raw counts, and X was not taken as counts. Give the "
    "counts themselves, such as AnnData's layer of them (key=, --key). For counts in a plain "
    "table or array, add normalize='counts' (--normalize counts)."
)
NO_COUNTS_SAVED = (
    "min_expression and max_expression need each group's raw counts, which this run does not hold: "
    "its values were not counts, or it began in an earlier release. Fit again by separation, on "
    "raw counts."
)

FOLD, RAW_FOLD = 4.0, 2.0
"""A marker is so far above the median group: as a share of all counts, and in raw counts."""
LEAST_UNDETECTED = 1 / 8
"""`FOLD` is divided by the median group's share of cells without a count, down to this.

So a gene that all cells have marks a group only if it is far higher there, as a hormone is.
"""
NEAR_THE_TOP = 1 / 3
LEAST_DETECTED = 0.05
BEYOND_CHANCE = 3.0
"""In standard deviations of the counts that the median group's share would give."""


def with_expression_limits(asked: Eligibility, least: Any, most: Any) -> Eligibility:
    for name, limit in zip(EXPRESSION_LIMITS, (least, most), strict=True):
        if limit is not None:
            check_number(name, limit, "[0, inf)")
    least, most = (None if limit is None else float(limit) for limit in (least, most))
    if least is not None and most is not None and least > most:
        raise InputError(f"min_expression={least:g} is above max_expression={most:g}.")
    return replace(asked, min_expression=least, max_expression=most)


@dataclass(frozen=True, eq=False)
class Levels:
    """Of each column, in the group where its mean raw count is highest. NaN is not known."""

    expression: Array
    detected: Array

    @classmethod
    def of(cls, counts: GroupCounts, width: int) -> Levels:
        means = counts.totals / np.maximum(counts.cells, 1)[:, None]
        highest = means.argmax(axis=0), np.arange(len(counts.genes))
        expression, detected = np.full((2, width), np.nan)
        expression[counts.genes] = means[highest]
        detected[counts.genes] = counts.detections[highest] / counts.cells[highest[0]]
        return cls(expression, detected)

    def too_low(self, asked: Eligibility) -> Array:
        return self.expression < (asked.min_expression or 0)

    def too_high(self, asked: Eligibility) -> Array:
        return self.expression > (np.inf if asked.max_expression is None else asked.max_expression)

    def within(self, asked: Eligibility) -> Array:
        return ~(self.too_low(asked) | self.too_high(asked) | np.isnan(self.expression))


def within_limits(asked: Eligibility, counts: GroupCounts | None) -> Eligibility:
    """Return the constraints with an exclusion in place of the limits. Kept genes stay."""
    if not asked.limits_expression:
        return asked
    if counts is None:
        raise InputError(NO_COUNTS_SAVED)
    allowed = Levels.of(counts, len(asked.excluded)).within(asked) | asked.is_kept
    excluded = asked.excluded | ~allowed
    return replace(asked, excluded=excluded, min_expression=None, max_expression=None)


def check_limits(
    asked: Eligibility, counts: GroupCounts | None, covariance: Covariance, names: Array
) -> None:
    """Refuse limits that leave too few genes, and name the kept genes that lie outside them."""
    if not asked.limits_expression:
        return
    allowed = within_limits(asked, counts)
    assert counts is not None
    levels = Levels.of(counts, len(names))
    given = {name: it for name in EXPRESSION_LIMITS if (it := getattr(asked, name)) is not None}
    limits = " and ".join(f"{name}={limit:g}" for name, limit in given.items())
    left = asked.n_picks((allowed.tiers <= Tier.BATCH) | asked.is_kept)
    if left < (count := asked.exact_count or 1):
        usable = covariance.is_candidate & (asked.tiers <= Tier.BATCH)
        usual = np.quantile(levels.expression[usable], [0.05, 0.95])
        raise InputError(
            f"With {limits}, only {left:,} genes can be picked, and {count:,} are asked for. "
            "Widen the limits, or lower the count. Nine in ten of the candidates have an "
            f"expression from {usual[0]:.2g} to {usual[1]:,.1f}."
        )
    if len(outside := asked.keep[(levels.too_low(asked) | levels.too_high(asked))[asked.keep]]):
        named = [f"{names[gene]} ({levels.expression[gene]:.3g})" for gene in outside]
        warn(f"These genes are kept, although they lie outside {limits}: {listed(named)}.")


@dataclass(frozen=True, eq=False)
class Markers:
    """Which of some genes stand out in which groups. Each table has a row for each group."""

    genes: Array
    stands_out: Array
    means: Array
    clarity: Array
    """How far the logarithm of the gene's share lies above its mean over the groups."""

    @classmethod
    def among(cls, genes: Array, counts: GroupCounts) -> Markers:
        """Compare shares of all counts, or every gene would mark the group of largest cells."""
        genes = genes[np.isin(genes, counts.genes)]
        places, cells = np.searchsorted(counts.genes, genes), np.maximum(counts.cells, 1)[:, None]
        totals, detections = counts.totals[:, places], counts.detections[:, places]
        shares, means = totals * reciprocal(counts.depths)[:, None], totals / cells
        usual_share, usual_mean, usually_detected = (
            np.quantile(it, 0.5, axis=0, method="lower")
            for it in (shares, means, detections / cells)
        )
        by_chance = usual_share * counts.depths[:, None]
        is_sure = (totals > by_chance + BEYOND_CHANCE * np.sqrt(by_chance + 1)) & (detections > 2)
        fold = FOLD / np.maximum(1 - usually_detected, LEAST_UNDETECTED)
        is_high = (shares >= fold * usual_share) & (means >= RAW_FOLD * usual_mean)
        is_high &= is_sure & (detections >= LEAST_DETECTED * cells)
        is_high &= shares >= NEAR_THE_TOP * (shares * is_high).max(axis=0)
        logarithms = np.log1p(ROW_TOTAL * shares)
        return cls(genes, is_high, means, logarithms - logarithms.mean(axis=0))

    @property
    def marked(self) -> Array:
        """For each gene, the highest of the groups in which it stands out, if there is any."""
        return (self.means * self.stands_out).argmax(axis=0)

    def of_group(self, group: int) -> Array:
        """Return a group's markers, the clearest first."""
        order = np.argsort(-self.clarity[group], kind="stable")
        return self.genes[order[self.stands_out[group, order]]]
