"""Selection for least squares, by solving every regression afresh on the rows."""

import numpy as np


def residuals(Z, picks):
    picks = list(picks)
    return Z - Z[:, picks] @ np.linalg.lstsq(Z[:, picks], Z, rcond=None)[0] if picks else Z


def explained(Z, picks):
    return 1 - np.square(residuals(Z, picks)).sum() / np.square(Z).sum()


def r2(Z, picks):
    return 1 - np.square(residuals(Z, picks)).sum(axis=0) / np.square(Z).sum(axis=0)


def greedy(Z, offers, count=np.inf, *, costs=None, budget=np.inf, keep=()):
    """`offers` are lists of columns, and `costs` has a number for each of them."""
    picks, costs = list(keep), np.ones(len(offers)) if costs is None else costs
    left = dict(enumerate(offers))
    while count > 0 and (affordable := [i for i in left if costs[i] <= budget]):
        before = explained(Z, picks)
        best = max(affordable, key=lambda i: (explained(Z, picks + left[i]) - before) / costs[i])
        picks += left.pop(best)
        count, budget = count - 1, budget - costs[best]
    return picks


def with_swaps(Z, count, *, keep=(), barred=()):
    free = [j for j in range(Z.shape[1]) if j not in (*keep, *barred)]
    picks = greedy(Z, [[j] for j in free], count - len(keep), keep=keep)[len(keep) :]
    unchanged = 0
    while unchanged < len(picks):
        oldest, *rest = picks
        best = greedy(Z, [[j] for j in free if j not in rest], 1, keep=[*keep, *rest])[-1]
        unchanged, picks = unchanged + 1 if best == oldest else 1, [*rest, best]
    return greedy(Z, [[j] for j in picks], keep=keep)
