"""A prior from labels: what each column alone tells of y, or how much a model uses the picks.

Rows without a label are left out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dfs.blocks.checkpoint import digest_of_blocks, resumable
from dfs.blocks.rows import RowBlocks
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.graph.similarities import binned_blocks
from dfs.kernels.block import (
    as_dense,
    reciprocal,
    row_noise,
    take_columns,
    take_rows,
    weighted_sums,
)
from dfs.kernels.moments import UNLABELLED, Moments, block_moments, is_labelled
from dfs.kernels.similarity import BINS, class_bin_counts, class_information
from dfs.parameters import check_count, check_number
from dfs.plan.costs import Cost, Shape, summing_pass
from dfs.preprocessing.classes import check_table_fits, class_moments
from dfs.preprocessing.data import PreparedData
from dfs.types import Array, Block

ROUNDING = 1e-12
ASSUMED_CLASSES = 10
"""A plan sees no labels. The true number is checked before the pass."""

MOST_ROWS = 100_000
MOST_VALUES = 2**24


def f_statistic(data: PreparedData, target: Target) -> Array:
    """Return each column's F statistic, up to a factor that all columns share."""
    return class_moments(data.unscaled, target.classes, data.n_features).separation


def mutual_information(data: PreparedData, target: Target) -> Array:
    classes = target.classes
    check_table_fits(classes.count, 8 * BINS * data.n_features)
    counts = binned_blocks(data).reduce(class_bin_counts, classes.codes, classes.count)
    information = class_information(counts)
    return information * (information > ROUNDING)


def absolute_correlation(data: PreparedData, target: Target) -> Array:
    quantity = _quantity(target)
    parts = [part for part in quantity.map(_moments_of_known).collect() if part is not None]
    y = sum(parts[1:], parts[0]) if parts else None
    if y is None or y.low == y.high:
        raise InputError("y has fewer than 2 different values, so nothing correlates with it.")
    sums, squares, products = data.blocks.reduce(_sums_with, quantity, y.mean[0])
    scatter = squares - sums**2 / y.count
    varies = scatter > ROUNDING * squares  # a column may be constant on the labelled rows
    return np.abs(products) * reciprocal(np.sqrt(np.where(varies, scatter, 0) * y.scatter))


PRIORS = {
    "f_stat": f_statistic,
    "mutual_info": mutual_information,
    "correlation": absolute_correlation,
}


def prior_from_labels(name: str, data: PreparedData, target: Target) -> Array:
    def inputs() -> list[object]:
        labels = target.values if target.is_numeric else target.classes.codes
        return [data.fingerprint, name, digest_of_blocks(labels)]

    return resumable("prior", inputs, lambda: {"prior": PRIORS[name](data, target)})["prior"]


def prior_cost(shape: Shape, name: str) -> Cost:
    numbers = {"correlation": 3, "f_stat": ASSUMED_CLASSES, "mutual_info": ASSUMED_CLASSES * BINS}
    return summing_pass(shape, "prior", 8 * shape.d * numbers[name]).plus(held=8 * shape.n)


def _quantity(target: Target) -> RowBlocks:
    if target.holds_numbers:
        return target.quantity
    if target.classes.count > 2:
        raise InputError(
            f"prior='correlation' needs numbers or two classes, and y has {target.classes.count} "
            "classes of text. Use prior='f_stat'."
        )
    return target.classes.codes.map(_as_quantity)


def _as_quantity(codes: Array) -> Array:
    return np.where(codes == UNLABELLED, np.nan, codes)


def _moments_of_known(values: Array) -> Moments | None:
    known = values[~np.isnan(values)]
    return block_moments(known[:, None]) if len(known) else None


def _sums_with(block: Block, values: Array, mean: float) -> tuple[Array, Array, Array]:
    known = np.flatnonzero(~np.isnan(values))
    rows = take_rows(block, known)
    return *weighted_sums(rows, np.ones(len(known))), weighted_sums(rows, values[known] - mean)[0]


@dataclass(frozen=True, eq=False)
class Feedback:
    model: Any
    weight: float
    most_rounds: int
    seed: int

    def __post_init__(self) -> None:
        if isinstance(self.model, type) or not hasattr(self.model, "get_params"):
            raise InputError(
                "feedback must be a scikit-learn model with coef_ or feature_importances_, such "
                f"as RandomForestClassifier(); got {self.model!r}."
            )
        check_number("feedback_weight", self.weight, "[0, 1)")
        check_count("feedback_rounds", self.most_rounds)

    def shares(self, picks: Array, data: PreparedData, target: Target) -> Array:
        """Return each pick's share of the importance, and NaN for the other columns."""
        importances = _importances(self._fitted(picks, data, target), len(picks))
        shares = np.full(data.n_features, np.nan)
        shares[picks] = importances / (importances.sum() or 1)
        return shares

    def blended(self, prior: Array, shares: list[Array]) -> Array:
        """Return the prior, with part of its sum given out by the columns' mean share when picked.

        Earlier rounds count too. `cover` meets a column's weight by picking its neighbours, so with
        the last round alone, two sets of neighbours would take turns for ever.
        """
        times = (~np.isnan(shares)).sum(axis=0)
        importances = np.nansum(shares, axis=0) / np.maximum(times, 1) * (prior > 0)
        if not importances.any():
            return prior
        importances *= prior.sum() / importances.sum()
        return (1 - self.weight) * prior + self.weight * importances

    def _fitted(self, picks: Array, data: PreparedData, target: Target) -> Any:
        """Fit the model on a sample of labelled rows, standardised so that coefficients compare."""
        from sklearn.base import clone  # workers import this module

        if not target.n_labelled:
            raise InputError("y has no labelled rows for the feedback model to learn from.")
        blocks, share = data.unscaled, model_rows(len(picks)) / target.n_labelled
        parts = blocks.map(_sample, target.values, blocks.row_numbers(), picks, share, self.seed)
        values, labels = map(np.concatenate, zip(*parts.collect(), strict=True))
        moments = data.stats.moments
        spread = np.sqrt(moments.scatter[picks] / moments.count)
        model = clone(self.model)
        unseeded = [
            name
            for name, value in model.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, self.seed))
        try:
            return model.fit((values - moments.mean[picks]) * reciprocal(spread), labels)
        except ValueError as error:
            raise InputError(
                f"The feedback model, {type(model).__name__}, cannot be fitted. Classes need a "
                f"classifier, and a quantity needs a regressor. It says: {error}"
            ) from error


def feedback_cost(shape: Shape, walk: Cost, selection: Cost, count: int) -> Cost:
    """Return the cost of a round, which selects, fetches the picks for the model, and walks."""
    sample = 8 * count * min(shape.n, model_rows(count))
    fetch = summing_pass(shape, "feedback", 0).plus(held=8 * shape.n, client=3 * sample)
    return replace(fetch.then(selection).then(walk), each_round=True)


def model_rows(n_picks: int) -> int:
    """Return about how many rows the model gets, at most."""
    return min(MOST_ROWS, MOST_VALUES // n_picks + 1)


def _sample(
    block: Block, labels: Array, rows: Array, picks: Array, share: float, seed: int
) -> tuple[Array, Array]:
    drawn = row_noise(rows, 1, seed, np.dtype(float))[:, 0] <= 2 * share - 1
    chosen = np.flatnonzero(is_labelled(labels) & drawn)
    return as_dense(take_rows(take_columns(block, picks), chosen)), labels[chosen]


def _importances(model: Any, count: int) -> Array:
    while hasattr(model, "steps") or hasattr(model, "best_estimator_"):
        model = model[-1] if hasattr(model, "steps") else model.best_estimator_
    found = getattr(model, "feature_importances_", getattr(model, "coef_", None))
    if found is None or np.shape(found)[-1] != count:
        raise InputError(
            f"The feedback model, {type(model).__name__}, has no coef_ or feature_importances_ "
            f"for the {count} selected columns. Use a linear model, or one of trees."
        )
    return np.linalg.norm(np.atleast_2d(as_dense(found)), axis=0)
