"""Separation as docs/mathematics.md states it, by dense solves and loops over pairs."""

from itertools import combinations

import numpy as np


def pooled(Z, labels, ridge_share=1):
    """The groups' rows, the covariance within groups, and the ridge."""
    groups = [Z[labels == label] for label in np.unique(labels)]
    deviations = np.vstack([rows - rows.mean(axis=0) for rows in groups])
    within = deviations.T @ deviations / (len(Z) - len(groups))
    variances = np.diag(within)
    return groups, within, ridge_share * np.average(variances, weights=variances)


def loss(Z, labels, picks, ridge_share=1, weights=None):
    """Without `weights`, the groups weigh as labels do."""
    groups, within, ridge = pooled(Z, labels, ridge_share)
    weights = [len(rows) / (len(rows) + 10) for rows in groups] if weights is None else weights
    losses = []
    for a, b in combinations(groups, 2):
        delta, distance = a.mean(axis=0) - b.mean(axis=0), 0.0
        for turn, j in enumerate(picks):
            earlier = list(picks[:turn])
            system = within[np.ix_(earlier, earlier)] + ridge * np.eye(turn)
            slopes = np.linalg.solve(system, within[earlier, j])
            own = (a[:, j].var(ddof=1) + b[:, j].var(ddof=1)) / 2
            left = within[j, j] - slopes @ within[earlier, j]
            variance = left * (1 + 3 * own / within[j, j]) / 4
            chance = 4 * (1 / len(a) + 1 / len(b)) * variance
            excess = (delta[j] - slopes @ delta[earlier]) ** 2 - chance
            distance += max(excess, 0) / (variance + ridge)
        losses.append((1 + distance / 16) ** -2)
    return np.average(losses, weights=[a * b for a, b in combinations(weights, 2)])


def greedy(Z, labels, count, units=None, costs=None, ridge_share=1):
    """The picks, and the gain of each. A unit is a list of columns that are picked together."""
    units = units or [[j] for j in range(Z.shape[1])]
    costs = np.ones(Z.shape[1]) if costs is None else costs
    picks, gains = [], []
    for _ in range(count):
        now = loss(Z, labels, picks, ridge_share)
        free = [unit for unit in units if unit[0] not in picks]
        falls = [now - loss(Z, labels, picks + new, ridge_share) for new in free]
        best = free[np.argmax(falls / np.array([costs[new].sum() for new in free]))]
        picks += best
        gains.append(now - loss(Z, labels, picks, ridge_share))
    return picks, gains
