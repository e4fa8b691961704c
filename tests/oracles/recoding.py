"""Separation on recoded columns, naively: one-hot bins, dense least squares, and whole refits."""

from itertools import combinations

import numpy as np
from scipy import linalg


def row_weights(groups):
    return 1 / (np.bincount(groups) + 20)[groups]


def bin_numbers(values, edges, is_category):
    below = np.searchsorted(edges, values)
    known = np.where(np.isin(values, edges), 2 + below, 1) if is_category else 1 + below
    return np.where(np.isnan(values), 0, known)


def canonical_variances(bins, groups):
    """Return the shares of variance between groups that scores of these bins can reach."""
    weights = row_weights(groups) / row_weights(groups).sum()
    flags = (bins[:, None] == np.unique(bins)[1:]).astype(float)
    flags -= weights @ flags
    means = np.array([flags[groups == group].mean(axis=0) for group in groups])
    between, total = (means.T * weights) @ means, (flags.T * weights) @ flags
    return linalg.eigvalsh(between, total)[::-1]


def scatter(scores, groups):
    means = np.array([scores[groups == group].mean(axis=0) for group in range(groups.max() + 1)])
    centred = scores - means[groups]
    return (centred.T * row_weights(groups)) @ centred


def loss(scores, owners, freedom, groups, picks, ridge=0.01):
    sizes = np.bincount(groups)
    weights, members = sizes / (sizes + 20), [scores[groups == it] for it in range(len(sizes))]
    within = scatter(scores, groups) / ((sizes - 1) / (sizes + 20)).sum()
    own = np.array([rows.var(axis=0, ddof=1) for rows in members]) / np.diag(within)
    spreads = 1 + 0.75 * weights[:, None] * (own - 1)
    order = [score for pick in picks for score in np.flatnonzero(owners == pick)]
    luck = (np.sqrt(freedom) + np.sqrt(2 * np.log(len(sizes) * (owners.max() + 1)))) ** 2
    losses, pair_weights = [], []
    for a, b in combinations(range(len(sizes)), 2):
        gap, error, distance = members[a].mean(0) - members[b].mean(0), (1 / sizes[[a, b]]).sum(), 0
        for turn, score in enumerate(order):
            before = order[:turn]
            slopes = np.linalg.solve(
                within[np.ix_(before, before)] + ridge * np.eye(turn), within[before, score]
            )
            left = within[score, score] - slopes @ within[before, score]
            step = (gap[score] - slopes @ gap[before]) ** 2
            step /= left * spreads[[a, b], score].mean() + ridge
            excess = max(step - freedom[score] * error, 0)
            distance += excess if step > luck[score] * error else excess / 1000
        losses.append(1 / (1 + distance / 4))
        pair_weights.append(weights[a] * weights[b])
    return np.average(losses, weights=pair_weights)


def greedy(scores, owners, freedom, groups, count):
    """Return the picks, and the fall in the loss that each brought."""
    picks, losses = [], [1.0]
    for _ in range(count):
        rest = [column for column in np.unique(owners) if column not in picks]
        trials = [loss(scores, owners, freedom, groups, [*picks, column]) for column in rest]
        picks.append(rest[np.argmin(trials)])
        losses.append(min(trials))
    return picks, -np.diff(losses)
