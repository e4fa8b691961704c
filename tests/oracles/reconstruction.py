"""Selection for least squares, by solving every regression afresh on the rows."""

import numpy as np


def residuals(Z, picks):
    picks = list(picks)
    return Z - Z[:, picks] @ np.linalg.lstsq(Z[:, picks], Z, rcond=None)[0] if picks else Z


def explained(Z, picks):
    return 1 - np.square(residuals(Z, picks)).sum() / np.square(Z).sum()


def r2(Z, picks):
    return 1 - np.square(residuals(Z, picks)).sum(axis=0) / np.square(Z).sum(axis=0)


def second_half(n_rows):
    return np.array([f"{row:b}"[:3][-1] == "1" for row in range(n_rows)])


def held_out_errors(Z, picks, noise=0):
    """Return each row's squared errors, by least squares on the other half of the rows."""
    picks, errors, second = list(picks), np.empty(Z.shape), second_half(len(Z))
    for learnt in (second, ~second):
        centred = Z - Z[learnt].mean(axis=0)
        ridge = noise * np.sqrt(learnt.sum()) * np.eye(len(picks))
        targets = np.pad(centred[learnt], ((0, len(picks)), (0, 0)))
        weights = np.linalg.lstsq(np.r_[centred[learnt][:, picks], ridge], targets, rcond=None)[0]
        left = (centred - centred[:, picks] @ weights)[~learnt]
        errors[~learnt] = left**2 + noise**2 * np.square(weights).sum(axis=0)
    if not noise:
        errors[:, picks] = 0
    return errors


def held_out_r2(Z, picks):
    return 1 - held_out_errors(Z, picks).mean(axis=0) / Z.var(axis=0)


def held_out_explained(Z, picks):
    return 1 - held_out_errors(Z, picks).mean(axis=0).sum() / Z.var(axis=0).sum()


def assured_r2(Z, picks):
    """Return the lowest of the R² in sample and on either half, for centred columns."""
    errors, second = held_out_errors(Z, picks), second_half(len(Z))
    shares = [errors[it].sum(axis=0) / np.square(Z[it]).sum(axis=0) for it in (second, ~second)]
    return np.minimum(1 - np.maximum(*shares), r2(Z, picks))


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
