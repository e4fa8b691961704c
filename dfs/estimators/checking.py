"""Whether new rows keep the promises of a saved result.

Each promise bounds the mean of some value of a row. The values are capped, so that one wild row
breaks nothing, and Chernoff's bound then tells what chance can do, whatever their distribution.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy.special import rel_entr, stdtr

from dfs.blocks.job import job, stage
from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError, warn
from dfs.estimators.saved import selector_of
from dfs.io.roles import with_categories
from dfs.io.target import as_target
from dfs.kernels.batches import batch_sums, less_shifts
from dfs.kernels.bins import MISSING
from dfs.kernels.block import DENSE_PIECE_VALUES, as_dense, reciprocal, working_dtype
from dfs.kernels.classifier import Classifier, outcomes
from dfs.kernels.moments import is_labelled
from dfs.parameters import listed
from dfs.preprocessing.batches import Batches
from dfs.preprocessing.steps import (
    AsNumbers,
    BlankEmpty,
    FillMissing,
    NormalizeCounts,
    Preparation,
    UnitRows,
)
from dfs.result.groups import NOT_MEASURED, groups_of
from dfs.result.matching import places_by_name
from dfs.result.prediction import picked_blocks
from dfs.result.record import explanation_of, summary_of
from dfs.result.result import Result
from dfs.selection.recoded import RecodedSeparation
from dfs.selection.regression import SavedRegression, decoded_picks
from dfs.selection.separation import Separation
from dfs.selection.summary import Summary, UsualValues, log_distances
from dfs.types import Array, ArrayRecord, Block

CHANCE = 0.01
"""The chance of a false alarm that each kind of promise may have, over all its columns."""
CAPS = np.array([2.0, 4, 16, 128, 1024])
"""In multiples of the allowed mean. Low ones see a change in most rows, and high ones in a few."""
FAR = 5.0
"""A pick is in another unit if its values lie this many times as far from the fit's mean."""
OTHER_UNIT, SAME_UNIT = 15.0, 2.0
"""So it is if its typical distance changes by the first factor, and surely by the second."""
FEWEST_DISTANCES = 3
NARROW = 30.0
"""A pick is stuck if its spread is this many times below its usual distance from the centre."""
LEAST_R2 = 0.2
"""A column with less was never said to be rebuilt, so it cannot break a promise."""
USUAL_GAPS = 0.01
"""Where the fit filled this share of a column, its R² is as much that of the filled values."""
LEAST_INDEPENDENT_SHARE = 0.05
ALL_COLUMNS, ALL_GROUPS = "all columns", "all groups"


@dataclass(frozen=True)
class Promise:
    """One thing that a run claimed of a column or a group, and what the new rows show."""

    kind: str
    """"present": a pick's share of rows with a value. "unit": its root mean square distance from
    the fit's mean. "varies": its standard deviation. "r2": a column's R². "explained": the share
    of all variance. The last two are relative to the variance in the fit."""
    name: str
    expected: float
    found: float
    broken: bool


@dataclass(frozen=True, eq=False)
class Verdict:
    promises: list[Promise]
    n_rows: int

    @property
    def broken(self) -> list[Promise]:
        return [promise for promise in self.promises if promise.broken]


def check(result: Result, X: Any, batch: Any = None, tolerance: float = 0.05) -> Verdict:
    """Test the result's promises on new rows, in one pass. A share may fall by `tolerance`."""
    summary = summary_of(result).of_real_values
    with job(), stage("checking"):
        picked = _picks_alone(result, X)
        dataset = picked or selector_of(result)._open_like(result, X)
        claims = _Claims.of(result, summary, tolerance)
        if picked and (claims.steps.has(NormalizeCounts) or claims.steps.has(UnitRows)):
            warn("The picks' own values were not checked, since that takes each row's total.")
            return Verdict([], dataset.n_rows)
        blocks = _among_gaps(result, dataset.blocks) if picked else dataset.blocks
        codes, shifts = _batch_shifts(claims, summary, dataset, blocks, batch)
        seen = blocks.reduce(_observe, claims, codes, shifts)
    if picked:
        seen.missing[np.setdiff1d(np.arange(len(summary.mean)), result.selected)] = 0
        if claims.regression is not None:
            warn("The new rows have only the picks, so it was not checked what those rebuild.")
    promises = list(_of_picks(result, summary, seen, tolerance))
    promises += [] if picked else _of_columns(result, summary, claims, seen)
    verdict = Verdict(promises, dataset.n_rows)
    _refuse_bad_values(result, summary, seen, admits_gaps=bool(verdict.broken))
    return verdict


def _picks_alone(result: Result, X: Any) -> Dataset | None:
    """Return the picks of rows that have nothing else, or nothing else that was promised."""
    if not isinstance(X, Dataset):
        return None
    dataset, width = with_categories(X, result._record.categories), len(result.feature_names)
    most = width if result.method == "separation" else len(result.selected)
    if dataset.n_features > min(most, width - 1):
        return None
    places = places_by_name(dataset, result, result.selected)
    return None if places is None else dataset.take_columns(places)


def _among_gaps(result: Result, picked: RowBlocks) -> RowBlocks:
    """Return all of the fit's columns, of which only the picks have values."""
    width = len(result.feature_names)
    picked = picked.reblock(aligned_bounds(picked.bounds, 8 * width))
    return picked.map(_widened, result.selected, width)


def _widened(block: Block, columns: Array, width: int) -> Array:
    values = np.full((block.shape[0], width), np.nan, working_dtype(block.dtype))
    values[:, columns] = as_dense(block)
    return values


def is_beyond_chance(found: Any, allowed: Any, n_rows: Any, n_fitted: Any, n_tests: int) -> Array:
    """Return whether a mean of values from 0 to 1 exceeds what is allowed by more than chance.

    What is allowed was itself measured on `n_fitted` rows.
    """
    found, allowed = np.clip(found, 0, 1), np.clip(allowed, 1 / (n_fitted + 1), 1)
    divergence = rel_entr(found, allowed) + rel_entr(1 - found, 1 - allowed)
    evidence = np.where(found > allowed, divergence, 0) * n_rows * n_fitted / (n_rows + n_fitted)
    return evidence > math.log(max(n_tests, 1) / CHANCE)


@dataclass(frozen=True, eq=False)
class _Claims(ArrayRecord):
    """What a task needs in order to set rows against the promises."""

    steps: Preparation
    picks: Array
    mean: Array
    variances: Array
    centres: Array
    """Of the picks."""
    regression: SavedRegression | None
    r2: Array
    """The R² that each column was promised, or NaN."""
    allowed: Array
    """Each column's mean squared error, at most."""
    weights: Array
    """They sum a row's squared errors to a share of all variance."""
    counts_gaps: Array
    """Whether a column's missing values count, as the fit filled or scored them."""

    @classmethod
    def of(cls, result: Result, summary: Summary, tolerance: float) -> _Claims:
        picks, usual, moments = result.selected, summary.usual, summary.moments
        variances, r2 = moments.scatter / moments.count, _promised_r2(result, summary)
        centres = (summary.mean if usual is None else usual.centres)[picks]
        regression = None
        if not np.isnan(r2).all():
            regression = SavedRegression.of(summary, decoded_picks(summary, picks))
        rounding = summary.covariance.tolerance
        allowed = (1 - r2 + max(tolerance, rounding)) * variances + (rounding * summary.mean) ** 2
        allowed += result.parameters.get("noise", 0) ** 2  # the other columns may be readings too
        weights = summary.factor**2 / (variances @ summary.factor**2)
        steps = Preparation(None, (), summary.steps)
        gaps = _missing_shares(result, summary)
        counts_gaps = (gaps >= USUAL_GAPS) & ~_unread(summary)
        counts_gaps[picks] = gaps[picks] > 0  # a few gaps may be all that a pick tells by
        figures = summary.mean, variances, centres, regression, r2, allowed, weights, counts_gaps
        return cls(steps, picks, *figures)


def _promised_r2(result: Result, summary: Summary) -> Array:
    """Return the R² of each column that was left out. Separation promises none."""
    found, n_rows, count = explanation_of(result), summary.moments.count, len(result.selected)
    r2 = found.r2.copy()
    if not found.is_held_out:  # Akaike's final prediction error
        spare = n_rows - count - 1
        r2 = 1 - (1 - r2) * ((n_rows + count + 1) / spare if spare > count else np.nan)
    r2[(summary.moments.scatter == 0) & ~_unread(summary)] = 1  # by its mean
    r2[result.selected] = np.nan
    return np.full_like(r2, np.nan) if result.method == "separation" else r2


def _unread(summary: Summary) -> Array:
    empty = [step.mask for step in summary.steps if isinstance(step, BlankEmpty)]
    return np.any([summary.excluded, *empty], axis=0)


def _batch_shifts(
    claims: _Claims, summary: Summary, dataset: Dataset, blocks: RowBlocks, batch: Any
) -> tuple[Any, Array | None]:
    """Return each row's batch and the batches' shifts, for a run that knew only centred values."""
    if batch is None or summary.is_held_out:
        return None, None
    batches = Batches.of(as_target(batch, dataset, name="batch").blocked_like(blocks))
    values = claims.steps.then(FillMissing(summary.mean)).apply(blocks)
    sums = as_dense(values.reduce(batch_sums, batches.codes, len(batches.sizes)))
    return batches.codes, sums / batches.sizes[:, None] - summary.mean


@dataclass(frozen=True, eq=False)
class _Series(ArrayRecord):
    """Sums of each column's values in the order of the rows, and of their squared steps."""

    sums: Array
    squares: Array
    steps: Array
    first: Array
    last: Array

    @classmethod
    def of(cls, rows: Array) -> _Series:
        squares, steps = (np.square(it).sum(axis=0) for it in (rows, np.diff(rows, axis=0)))
        return cls(rows.sum(axis=0), squares, steps, rows[0].copy(), rows[-1].copy())

    def __add__(self, later: _Series) -> _Series:
        steps = self.steps + later.steps + (later.first - self.last) ** 2
        return _Series(
            self.sums + later.sums, self.squares + later.squares, steps, self.first, later.last
        )

    def independent_share(self, n_rows: int) -> Array:
        """Return what a row is worth, if its error follows the last one's, as in a time series."""
        scatter = self.squares - self.sums**2 / n_rows
        likeness = np.clip(1 - self.steps * reciprocal(2 * scatter), 0, 1) * (self.steps > 0)
        return np.maximum((1 - likeness) / (1 + likeness), LEAST_INDEPENDENT_SHARE)


@dataclass(frozen=True, eq=False)
class _Seen(ArrayRecord):
    """Sums over the new rows. Those of `capped` values have a row for each of the `CAPS`."""

    n_rows: int
    low: Array
    high: Array
    """Of the picks, like the next five."""
    sums: Array
    squares: Array
    capped_squares: Array
    n_off_centre: Array
    log_distances: Array
    n_values: Array
    missing: Array
    infinite: Array
    errors: _Series
    capped_errors: Array
    capped_totals: Array

    def __add__(self, other: _Seen) -> _Seen:
        sums = {name: value + getattr(other, name) for name, value in vars(self).items()}
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return replace(_Seen(**sums), low=low, high=high)


def _observe(block: Block, claims: _Claims, codes: Array | None, shifts: Array | None) -> _Seen:
    def seen_in(rows: slice) -> _Seen:
        raw, values = as_dense(block[rows]), claims.steps(block[rows])
        if codes is not None and shifts is not None:
            values = less_shifts(values, codes[rows], shifts)
        return _seen_in(raw, as_dense(values).astype(np.float64), claims)

    step = DENSE_PIECE_VALUES // (4 * block.shape[1]) + 1
    return reduce(add, (seen_in(slice(at, at + step)) for at in range(0, block.shape[0], step)))


def _seen_in(raw: Array, filled: Array, claims: _Claims) -> _Seen:
    is_value = (np.isfinite(raw) | claims.counts_gaps) & np.isfinite(filled)
    values, picks = np.where(is_value, filled, np.nan), claims.picks
    picked, errors = values[:, picks], np.zeros((1, raw.shape[1]))
    deviations, distances = np.nan_to_num(picked - claims.mean[picks]), abs(picked - claims.centres)
    if (regression := claims.regression) is not None:
        has_own_filling = claims.steps.has(FillMissing) or claims.steps.has(AsNumbers)
        rebuilt = regression((filled if has_own_filling else values)[:, regression.picks])
        errors = np.nan_to_num(values - rebuilt)
    allowed, squares = np.nan_to_num(claims.allowed), np.square(errors)
    weights = (claims.weights * (claims.r2 >= LEAST_R2))[:, None]
    return _Seen(
        len(raw),
        np.fmin.reduce(picked),
        np.fmax.reduce(picked),
        deviations.sum(axis=0),
        np.square(deviations).sum(axis=0),
        _capped(np.square(deviations), FAR**2 * claims.variances[picks]),
        (distances > 0).sum(axis=0),
        log_distances(distances).sum(axis=0),
        is_value.sum(axis=0),
        np.isnan(raw).sum(axis=0),
        np.isinf(raw).sum(axis=0),
        _Series.of(errors),
        _capped(squares, allowed),
        _capped(squares @ weights, allowed @ weights),
    )


def _capped(values: Array, allowed: Array) -> Array:
    """Return, for each cap and column, the sum of the values as shares of that cap."""
    ratios = np.where(allowed > 0, values * reciprocal(allowed), CAPS[-1] * (values > 0))
    return np.array([np.minimum(ratios, cap).sum(axis=0) / cap for cap in CAPS])


def _exceeds(capped: Array, n_rows: Any, n_fitted: int, n_tests: int, worth: Any = 1) -> Array:
    shares = capped / np.maximum(n_rows, 1)
    by_cap = is_beyond_chance(shares, 1 / CAPS[:, None], n_rows * worth, n_fitted, n_tests)
    return np.asarray(by_cap.any(axis=0))


def _of_picks(result: Result, summary: Summary, seen: _Seen, tolerance: float) -> Iterator[Promise]:
    picks, moments, usual = result.selected, summary.moments, summary.usual
    names, count, n_fitted = result.feature_names[picks], len(picks), moments.count
    n_values, mean = seen.n_values[picks], summary.mean[picks]
    spread, each = np.sqrt(moments.scatter[picks] / n_fitted), 1 / np.maximum(n_values, 1)

    gaps, had = seen.missing[picks] / seen.n_rows, _missing_shares(result, summary)[picks]
    # One file spells a missing level out, as "?", and another leaves it empty.
    slack = np.where(np.isin(names, result._record.categories), (1 - had) / 2, 0) + tolerance
    is_gone = is_beyond_chance(gaps, had + slack, seen.n_rows, n_fitted, count)
    is_gone |= (gaps == 1) & ((had == 0) | is_beyond_chance(1, had, seen.n_rows, n_fitted, count))
    yield from _promises("present", names, 1 - had, 1 - gaps, is_gone)

    squares = np.where(n_values > 0, seen.squares * each, np.nan)
    own_spread = np.sqrt(np.maximum(squares - (seen.sums * each) ** 2, 0)) * (seen.low < seen.high)
    is_far = _exceeds(seen.capped_squares, n_values, n_fitted, count)
    # So many of the fit's rows must have differed from a value, to give the variance about it.
    farthest = np.fmax(moments.high[picks] - seen.low, seen.low - moments.low[picks])
    differing = (spread**2 + (mean - seen.low) ** 2) * reciprocal(farthest**2)
    is_stuck = is_beyond_chance(
        seen.low == seen.high, 1 - np.minimum(differing, 0.5), n_values, n_fitted, count
    )
    if usual is not None:
        is_far |= _has_other_unit(usual, picks, seen)
        is_narrow = own_spread < usual.distances[picks] / NARROW
        at_most = 1 - usual.n_off_centre[picks] / usual.n_rows / 2
        is_stuck |= is_beyond_chance(is_narrow, at_most, n_values, usual.n_rows, count)
    yield from _promises("unit", names, spread, np.sqrt(squares), is_far & ~is_gone)
    yield from _promises("varies", names, spread, own_spread, is_stuck & ~is_gone)


def _has_other_unit(usual: UsualValues, picks: Array, seen: _Seen) -> Array:
    """Compare the logarithms of the distances by Student's test, which long tails do not blunt."""
    n_old, n_new = np.fmax(usual.n_off_centre[picks], 2), np.maximum(seen.n_off_centre, 1)
    shift = np.abs(seen.log_distances / n_new - usual.log_mean[picks])
    spread = np.maximum(usual.log_spread[picks], 1) * np.sqrt(1 / n_old + 1 / n_new)
    chance = 2 * stdtr(n_old - 1, (math.log(SAME_UNIT) - shift) / spread)
    is_large = (shift > math.log(OTHER_UNIT)) & (np.minimum(n_old, n_new) >= FEWEST_DISTANCES)
    return is_large & (chance < CHANCE / len(picks))


def _missing_shares(result: Result, summary: Summary) -> Array:
    """Return each column's share of missing values in the fit, or a bound on it."""
    n_rows, shares = summary.moments.count, _unread(summary).astype(np.float64)
    if isinstance(summary.criterion, RecodedSeparation):
        counts = summary.criterion.counts.sum(axis=0)
        shares[summary.covariance.candidates] = counts[:, MISSING] / counts.sum(axis=1)
        return shares
    missing = result._record.filled_values if summary.usual is None else summary.usual.missing
    return np.clip(missing / n_rows, shares, 1)


def _of_columns(result: Result, summary: Summary, claims: _Claims, seen: _Seen) -> list[Promise]:
    n_values, n_fitted = seen.n_values, summary.moments.count
    columns = np.flatnonzero(~np.isnan(claims.r2) & (n_values > 0))
    errors, variances = seen.errors.squares / np.maximum(n_values, 1), claims.variances
    found = np.where(variances > 0, 1 - errors * reciprocal(variances), errors == 0)
    worth, is_promised = seen.errors.independent_share(seen.n_rows), claims.r2 >= LEAST_R2
    broken = is_promised & _exceeds(seen.capped_errors, n_values, n_fitted, len(columns), worth)
    columns = columns[np.argsort((found - claims.r2)[columns], kind="stable")]
    figures = result.feature_names, claims.r2, found, broken
    promises = list(_promises("r2", *(values[columns] for values in figures)))
    if not claims.weights[columns].any():
        return promises
    # A column that was promised nothing, or has no values here, counts alike on both sides.
    left = np.where(np.isnan(claims.r2), 1, 1 - claims.r2) * variances
    left[result.selected] = 0
    expected = 1 - left @ claims.weights
    left[columns] = errors[columns]
    is_broken = _exceeds(seen.capped_totals, seen.n_rows, n_fitted, 1, np.median(worth[columns]))
    achieved = 1 - left @ claims.weights
    return [Promise("explained", ALL_COLUMNS, expected, achieved, is_broken.item()), *promises]


def _promises(kind: str, *columns: Any) -> Iterator[Promise]:
    for name, expected, found, broken in zip(*columns, strict=True):
        yield Promise(kind, str(name), float(expected), float(found), bool(broken))


def _refuse_bad_values(result: Result, summary: Summary, seen: _Seen, admits_gaps: bool) -> None:
    names, is_read = result.feature_names, ~_unread(summary)
    if len(infinite := names[is_read & (seen.infinite > 0)]):
        raise InputError(f"The new rows have infinity in these columns: {listed(infinite)}.")
    admits_gaps |= result.parameters.get("nan_policy") == "mean"
    admits_gaps |= any(isinstance(step, AsNumbers) for step in summary.steps)
    if not admits_gaps and len(holed := names[is_read & (seen.missing > 0)]):
        raise InputError(
            f"The new rows have NaN in these columns: {listed(holed)}. --nan-policy mean checks "
            "the values that are there."
        )


def promises_of_groups(
    result: Result, dataset: Dataset, labels: str | None, tolerance: float
) -> list[Promise]:
    """Return the recall of all rows together, and then that of each label, the worst first."""
    if (groups := groups_of(result)) is None or not groups.are_labels:
        return []
    if groups.verdict is None or labels not in dataset.label_names:
        why = "The new rows have no labels (--labels)." if groups.verdict else NOT_MEASURED
        warn(f"Only the picks can be checked, and not the groups. {why}")
        return []
    objective, verdict = summary_of(result).criterion, groups.verdict
    assert isinstance(objective, Separation)
    target = as_target(labels, dataset, result.parameters.get("missing_label"))
    target = target.cut_at(edges) if (edges := result._record.target_edges) else target
    with job(), stage("checking"):
        if target.n_labelled and target.is_numeric == (objective.names.dtype == object):
            raise InputError("The labels must be all numbers or all text, as in the run.")
        blocks = picked_blocks(result, dataset)
        taken_for, n_new = blocks.reduce(_tally, target.values, objective.names, verdict.classifier)
    if n_new:
        warn(f"Rows with a label that the run never saw, and cannot predict: {n_new:,}.")
    n_rows, expected = taken_for.sum(axis=1), groups.recall
    judged = np.flatnonzero((n_rows > 0) & ~np.isnan(expected))
    if not len(judged):
        return []
    found, n_rows = taken_for.diagonal()[judged] / n_rows[judged], n_rows[judged]
    expected, n_tested = expected[judged], groups.n_tested[judged]
    # Rows of many groups together can show what too few of each cannot. A group that was measured
    # on few rows makes the whole less sure, by its share of the new rows.
    shares = n_rows / n_rows.sum()
    names = [ALL_GROUPS, *(groups.names[group] for group in judged)]
    expected, found = np.r_[shares @ expected, expected], np.r_[shares @ found, found]
    n_rows = np.r_[n_rows.sum(), n_rows]
    n_tested = np.r_[int(1 / (shares**2 @ (1 / n_tested))), n_tested]
    broken = is_beyond_chance(1 - found, 1 - expected + tolerance, n_rows, n_tested, len(names))
    overall, *each = _promises("recall", names, expected, found, broken)
    return [overall, *sorted(each, key=lambda it: it.found - it.expected)]


def _tally(block: Block, labels: Array, names: Array, classifier: Classifier) -> tuple[Array, int]:
    """Return the rows of each group that were taken for each, and the number with a new label."""
    known = np.isin(labels, names)
    rows = np.flatnonzero(known)
    taken_for, _ = outcomes(block[rows], np.searchsorted(names, labels[rows]), classifier)
    return taken_for, int((is_labelled(labels) & ~known).sum())
