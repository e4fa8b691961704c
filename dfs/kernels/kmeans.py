"""Plain and balanced k-means for use in a task, without scikit-learn and its thread pools."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist
from scipy.special import xlogy

from dfs.kernels.block import Buffer, squared_norms, unit_rows
from dfs.kernels.compiling import kernel, summing_kernel
from dfs.types import Array

ROWS_AT_ONCE = 4096

STARTS = 4
LLOYD_ROUNDS = 30
PRICE_ROUNDS = 12
PRICE_DAMPING = 0.3


def centre_costs(points: Array, centres: Array, buffer: Buffer | None = None) -> Array:
    """Return each point's squared distance to each centre, minus its own squared norm."""
    costs = (buffer or Buffer()).product(points, (-2 * centres).astype(points.dtype))
    costs += squared_norms(centres).astype(points.dtype)
    return costs


def nearest_centre(
    points: Array, centres: Array, prices: Array | None = None, dtype: Any = None
) -> Array:
    """Return the centre with the least squared distance, plus its price, for each point."""
    labels, buffer = np.empty(len(points), np.int32), Buffer()
    for start in range(0, len(points), ROWS_AT_ONCE):
        some = np.asarray(points[start : start + ROWS_AT_ONCE], dtype)
        costs = centre_costs(some, centres, buffer)
        if prices is not None:
            costs += prices.astype(costs.dtype)
        labels[start : start + ROWS_AT_ONCE] = costs.argmin(axis=1)
    return labels


@summing_kernel
def squared_distances(points: Array, centres: Array, labels: Array, factors: Array) -> Array:
    """Return each point's squared distance to its centre, with each coordinate's factor."""
    squares = np.empty(len(points))
    for i in range(len(points)):
        total, centre = 0.0, centres[labels[i]]
        for j in range(len(centre)):
            total += ((points[i, j] - centre[j]) * factors[j]) ** 2
        squares[i] = total
    return squares


@kernel
def cluster_totals(points: Array, labels: Array, n_clusters: int) -> tuple[Array, Array]:
    """Return the sum of each cluster's points, in float64, and their number."""
    sums, counts = np.zeros((n_clusters, points.shape[1])), np.zeros(n_clusters, np.int64)
    for i in range(len(points)):
        total, point = sums[labels[i]], points[i]
        for j in range(len(point)):
            total[j] += point[j]
        counts[labels[i]] += 1
    return sums, counts


def lloyd(points: Array, centres: Array, rounds: int) -> Array:
    """Move the centres to the means of their points. One without points stays."""
    for _ in range(rounds):
        sums, counts = cluster_totals(points, nearest_centre(points, centres), len(centres))
        moved = np.where(counts[:, None], sums / np.maximum(counts, 1)[:, None], centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres


def similar_together(centres: Array) -> Array:
    """Return the centres in an order that keeps near ones side by side."""
    if len(centres) < 3:
        return centres
    return centres[hierarchy.leaves_list(hierarchy.ward(pdist(centres)))]


def spread_centres(points: Array, n_clusters: int, rng: np.random.Generator) -> Array:
    """Return greedy k-means++ seeds: of a few draws, each is the one that lowers the cost most."""
    norms, by_column = squared_norms(points), np.ascontiguousarray(points.T)

    def squares_from(rows: Array) -> Array:
        return -2 * points[rows] @ by_column + norms[rows, None] + norms

    chosen = [int(rng.integers(len(points)))]
    distance = np.maximum(squares_from(np.array(chosen))[0], 0)
    for _ in range(n_clusters - 1):
        mass = np.cumsum(distance)
        draws = np.searchsorted(mass, rng.random(2 + int(np.log(n_clusters))) * mass[-1])
        outcomes = np.clip(squares_from(draws), 0, distance)
        best = outcomes.sum(axis=1).argmin()
        chosen.append(int(draws[best]))
        distance = outcomes[best]
    return points[chosen].astype(np.float64)


def best_centres(points: Array, n_clusters: int, seed: int, starts: int = STARTS) -> Array:
    """Return the centres of the best of a few runs of k-means."""
    rng = np.random.default_rng(seed)
    tries = [
        lloyd(points, spread_centres(points, n_clusters, rng), LLOYD_ROUNDS) for _ in range(starts)
    ]
    return min(tries, key=lambda centres: round(centre_costs(points, centres).min(1).mean(), 9))


def first_centres(sample: Array, n_clusters: int, seed: int) -> Array:
    return best_centres(unit_rows(sample.astype(np.float64)), n_clusters, seed)


def first_labels(rows: Array, centres: Array) -> Array:
    return nearest_centre(unit_rows(rows), centres)


def cluster_means(sums: Array, counts: Array) -> Array:
    return sums / np.maximum(counts, 1)[:, None]


def cluster_cost(sums: Array, counts: Array, balance: float) -> float:
    """Return ‖Y − P_H·Y‖² + balance · Σ_k p_k·ln(K·p_k), for a Y with orthonormal columns."""
    shares = counts / counts.sum()
    scatter = sums.shape[1] - np.vdot(sums, cluster_means(sums, counts))
    return float(scatter + balance * xlogy(shares, len(counts) * shares).sum())


def cluster_prices(sample: Array, means: Array, weight: float) -> Array:
    """Return the fixed point of price_k = weight · ln(K·p_k), if rows join the cheapest cluster."""
    costs, prices = centre_costs(sample, means), np.zeros(len(means))
    if not weight:
        return prices
    # A step far beyond the distances between rows would only empty one cluster into another.
    longest = min(2 * squared_norms(sample).mean(), weight)
    damping, step = np.full(len(means), PRICE_DAMPING * longest / weight), prices.copy()
    for _ in range(PRICE_ROUNDS):
        counts = np.maximum(np.bincount((costs + prices).argmin(axis=1), minlength=len(means)), 1)
        earlier, step = step, weight * np.log(len(means) * counts / len(sample)) - prices
        damping[step * earlier < 0] /= 2  # or a price could swing for ever
        prices += damping * step
    return prices
