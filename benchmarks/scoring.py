"""How well some columns carry the classes, in percent. The selectors never see the labels."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from dfs.types import Array, Block

KMEANS_RUNS = 20
WIDEST_CLASSIFIED = 200
"""On all columns of a dense set, the SVM takes many minutes."""


def median_nmi(X: Array, labels: Array) -> float:
    n_classes = len(np.unique(labels))
    runs = (KMeans(n_classes, n_init=1, random_state=seed) for seed in range(KMEANS_RUNS))
    scores = [normalized_mutual_info_score(labels, run.fit_predict(X)) for run in runs]
    return 100 * float(np.median(scores))


def accuracy(X: Block, labels: Array) -> float:
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return 100 * float(cross_val_score(LinearSVC(dual=False), X, labels, cv=folds).mean())


def score_dense(X: Array, labels: Array) -> tuple[float, ...]:
    Z = StandardScaler().fit_transform(X)
    return median_nmi(Z, labels), accuracy(Z, labels) if Z.shape[1] <= WIDEST_CLASSIFIED else np.nan


def score_text(X: Block, labels: Array) -> tuple[float, ...]:
    return (accuracy(X, labels),)
