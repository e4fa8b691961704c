"""The measures of a selection, straight from their definitions."""

from itertools import combinations, permutations

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import LinearSVC

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


def explained_variance(Z, columns):
    Z = Z - Z.mean(axis=0)
    fitted = Z[:, columns] @ np.linalg.lstsq(Z[:, columns], Z, rcond=1e-9)[0]
    return 1 - ((Z - fitted) ** 2).sum() / (Z**2).sum()


def redundancy(Z, columns):
    r = np.corrcoef(Z.T)
    return np.mean([abs(r[pair]) for pair in combinations(columns, 2)] or 0)


def neighbors_preserved(Z, columns):
    def nearest(rows):
        distances = cdist(rows, rows)
        np.fill_diagonal(distances, np.inf)
        return np.argsort(distances, kind="stable")[:, :10]

    pairs = zip(nearest(Z), nearest(Z[:, columns]), strict=True)
    return np.mean([len({*true} & {*found}) / 10 for true, found in pairs])


def with_labels(table, labels):
    """NMI, clustering accuracy, entropy and accuracy, for labels 0, 1, …"""
    k, runs = labels.max() + 1, []
    for seed in range(20):
        clusters = KMeans(k, n_init=1, random_state=seed).fit_predict(table)
        best = max(np.mean(np.take(to, clusters) == labels) for to in permutations(range(k)))
        shares = np.unique(clusters, return_counts=True)[1] / len(labels)
        entropy = -(shares * np.log(shares)).sum() / np.log(k)
        runs.append([normalized_mutual_info_score(labels, clusters), best, entropy])
    accuracy = cross_val_score(LinearSVC(dual=False), table, labels, cv=FOLDS).mean()
    return [*np.median(runs, axis=0), accuracy]
