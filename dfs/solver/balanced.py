"""Balanced k-means: clusters pay for being far from equal in size."""

import numpy as np
from scipy.special import xlogy

from dfs.kernels.block import squared_norms, unit_rows
from dfs.kernels.kmeans import centre_costs, lloyd, nearest_centre, spread_centres
from dfs.records import Array

STARTS = 4
LLOYD_ROUNDS = 30
PRICE_ROUNDS = 12
PRICE_DAMPING = 0.3


def first_centres(sample: Array, n_clusters: int, seed: int) -> Array:
    """Plain k-means on unit rows: the best of a few starts."""
    points, rng = unit_rows(sample.astype(np.float64)), np.random.default_rng(seed)
    tries = [
        lloyd(points, spread_centres(points, n_clusters, rng), LLOYD_ROUNDS) for _ in range(STARTS)
    ]
    return min(tries, key=lambda centres: round(centre_costs(points, centres).min(1).mean(), 9))


def first_labels(rows: Array, centres: Array) -> Array:
    return nearest_centre(unit_rows(rows), centres)


def cluster_means(sums: Array, counts: Array) -> Array:
    return sums / np.maximum(counts, 1)[:, None]


def cluster_cost(sums: Array, counts: Array, balance: float) -> float:
    """‖Y − P_H·Y‖² + balance · Σ_k p_k·ln(K·p_k), for a Y with orthonormal columns."""
    shares = counts / counts.sum()
    scatter = sums.shape[1] - np.vdot(sums, cluster_means(sums, counts))
    return float(scatter + balance * xlogy(shares, len(counts) * shares).sum())


def cluster_prices(sample: Array, means: Array, weight: float) -> Array:
    """The fixed point of price_k = weight · ln(K·p_k), where rows go to the cheapest cluster."""
    costs, prices = centre_costs(sample, means), np.zeros(len(means))
    if not weight:
        return prices
    # A step far beyond the distances between rows would only empty one cluster into another.
    reach = min(2 * squared_norms(sample).mean(), weight)
    damping, step = np.full(len(means), PRICE_DAMPING * reach / weight), prices.copy()
    for _ in range(PRICE_ROUNDS):
        counts = np.maximum(np.bincount((costs + prices).argmin(axis=1), minlength=len(means)), 1)
        earlier, step = step, weight * np.log(len(means) * counts / len(sample)) - prices
        damping[step * earlier < 0] /= 2  # or a price could swing for ever
        prices += damping * step
    return prices
