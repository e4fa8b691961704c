"""A logistic regression that tells a row's group from the picked columns, as they were read."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from dfs.kernels.batches import batch_sums
from dfs.kernels.bins import MOST_LEVELS, Bins, Recoding, bin_counts
from dfs.kernels.block import as_dense, reciprocal
from dfs.kernels.optimal_scaling import optimal_recoding, row_weights
from dfs.kernels.tails import centres_and_spreads, compressed
from dfs.types import Array, ArrayRecord, Block

MOST_SCORED_COLUMNS = 100
HALF_WEIGHT_ROWS = 1
"""Groups weigh the same, but for tiny ones, which would otherwise claim the rows around them."""
PENALTY, PENALTY_FOR_COUNTS = 1.0, 10.0
MOST_ITERATIONS, MOST_PRODUCTS = 60, 2 * 10**9
"""With many groups and picks there are fewer iterations, down to the linear discriminant."""
ROWS_AT_ONCE = 4096
NEVER = -1e30


@dataclass(frozen=True, eq=False)
class Features(ArrayRecord):
    """Counts become their logarithms. Other numbers get short tails, and scores for their bins."""

    centres: Array
    spreads: Array
    """0 for a category, which has only its scores."""
    scores: Recoding | None = None
    of_counts: bool = False

    @classmethod
    def of(cls, rows: Array, groups: Array, is_category: Array, of_counts: bool) -> Features:
        width, sizes = rows.shape[1], np.bincount(groups).astype(np.float64)
        if of_counts:
            return cls(np.zeros(width), np.ones(width), of_counts=True)
        centres, spreads = centres_and_spreads(rows)
        spreads = np.where(is_category, 0, np.nan_to_num(spreads, posinf=1))
        if width > MOST_SCORED_COLUMNS and not (is_category.any() or np.isnan(rows).any()):
            return cls(centres, spreads)
        bins = Bins.of(rows, row_weights(sizes)[groups], is_category, MOST_LEVELS)
        present = np.cumsum(sizes > 0) - 1
        counts = bin_counts(rows, bins, present[groups], present[-1] + 1)
        return cls(centres, spreads, optimal_recoding(bins, counts)[0])

    def __call__(self, rows: Array) -> Array:
        if self.of_counts:  # the panel's own total tells how deeply the cell was read
            counts = np.nan_to_num(rows)
            return np.log1p(np.column_stack([counts, counts.sum(axis=1)]))
        numbers = compressed(rows, self.centres, np.where(self.spreads > 0, self.spreads, np.inf))
        numbers = np.nan_to_num(
            (numbers - self.centres) * reciprocal(self.spreads), posinf=0, neginf=0
        )
        return numbers if self.scores is None else np.column_stack([numbers, self.scores(rows)])


@dataclass(frozen=True, eq=False)
class Classifier(ArrayRecord):
    features: Features
    weights: Array
    """Features by groups."""
    intercepts: Array

    @classmethod
    def trained(
        cls, rows: Block, groups: Array, n_groups: int, is_category: Array, of_counts: bool
    ) -> Classifier:
        rows = as_dense(rows).astype(np.float64)
        features = Features.of(rows, groups, is_category, of_counts)
        present, places = np.unique(groups, return_inverse=True)
        points = features(rows)
        weights, intercepts = np.zeros((points.shape[1], n_groups)), np.full(n_groups, NEVER)
        weights[:, present], intercepts[present] = _logistic_regression(points, places, of_counts)
        return cls(features, weights, intercepts)

    def logits(self, block: Block) -> Array:
        return self.features(as_dense(block).astype(np.float64)) @ self.weights + self.intercepts

    def placed_at(self, places: Array, n_groups: int) -> Classifier:
        """Return the classifier among more groups, of which it never names the new ones."""
        weights, intercepts = np.zeros((len(self.weights), n_groups)), np.full(n_groups, NEVER)
        weights[:, places], intercepts[places] = self.weights, self.intercepts
        return replace(self, weights=weights, intercepts=intercepts)


def _logistic_regression(points: Array, groups: Array, of_counts: bool) -> tuple[Array, Array]:
    """Return the weights and intercepts, by L-BFGS from the linear discriminant.

    It works in whitened coordinates, where it needs a fraction of scikit-learn's iterations.
    """
    sizes = np.bincount(groups)
    shares = 1 / (sizes + HALF_WEIGHT_ROWS)[groups]
    shares /= shares.sum()
    centre = shares @ points
    centred = points - centre
    scale = np.ones(len(centre)) if of_counts else reciprocal(np.sqrt(shares @ centred**2 + 1e-12))
    centred *= scale
    means = batch_sums(centred, groups, len(sizes)) / sizes[:, None]
    deviations = (centred - means[groups]) * np.sqrt(shares)[:, None]
    penalty = (PENALTY_FOR_COUNTS if of_counts else PENALTY) / len(points)
    within = deviations.T @ deviations + (0.05 + len(centre) / len(points)) * np.eye(len(centre))
    whitening = linalg.inv(linalg.cholesky(within))
    white, means = centred @ whitening, means @ whitening
    start = np.vstack([means.T, -np.square(means).sum(axis=1) / 2])
    # Groups run down and rows across, which makes the softmax several times as fast.
    white, rows = np.vstack([white.T, np.ones(len(white))], dtype=np.float32), np.arange(len(white))
    ridge = penalty * whitening.T @ whitening

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        weights = flat.reshape(start.shape)
        logits = weights.T.astype(np.float32) @ white
        logits -= logits.max(axis=0)
        own, odds = logits[groups, rows], np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals, pull = odds.sum(axis=0), ridge @ weights[:-1]
        odds *= (shares / totals).astype(np.float32)
        odds[groups, rows] -= shares
        gradient = (white @ odds.T).astype(np.float64)
        gradient[:-1] += pull
        return shares @ (np.log(totals) - own) + np.vdot(pull, weights[:-1]) / 2, gradient.ravel()

    weights = start
    if iterations := min(MOST_ITERATIONS, MOST_PRODUCTS // (len(rows) * start.size)):
        options = {"maxiter": iterations, "ftol": 1e-4}
        found = optimize.minimize(
            loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        weights = found.x.reshape(start.shape)
    slopes = scale[:, None] * (whitening @ weights[:-1])
    return slopes, weights[-1] - centre @ slopes


def _pieces(block: Block) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, block.shape[0], ROWS_AT_ONCE)]


def predicted(block: Block, classifier: Classifier) -> Array:
    """Return each row's likeliest group, and its probability if all groups were equally common."""
    found = np.empty(block.shape[0], [("group", np.int32), ("confidence", np.float64)])
    for rows in _pieces(block):
        logits = classifier.logits(block[rows])
        found["group"][rows] = logits.argmax(axis=1)
        found["confidence"][rows] = 1 / np.exp(logits - logits.max(axis=1)[:, None]).sum(axis=1)
    return found


def outcomes(block: Block, groups: Array, classifier: Classifier) -> tuple[Array, Array]:
    """Return how many rows of each group go to each other one: among all, and between those two."""
    count = len(classifier.intercepts)
    taken_for, in_pairs = np.zeros((2, count, count))
    for rows in _pieces(block):
        logits, own = classifier.logits(block[rows]), groups[rows]
        np.add.at(taken_for, (own, logits.argmax(axis=1)), 1)
        lost = (np.sign(logits - logits[np.arange(len(own)), own, None]) + 1) / 2
        in_pairs += batch_sums(lost, own, count)
    return taken_for, in_pairs
