"""How well some columns carry the classes: k-means must find them, and a linear SVM learn them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

from dfs.errors import InputError
from dfs.types import Array, Block

CLUSTER_MEASURES = ("nmi", "clustering_accuracy", "cluster_entropy")
FOLDS = 5
KMEANS_RUNS = 20


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """Each row's class, numbered from 0, and the fold in which the row is tested."""

    classes: Array
    folds: Array
    seed: int

    @classmethod
    def of(cls, labels: Array, seed: int = 0) -> ClassLabels:
        _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if (sizes >= FOLDS).sum() < 2 or len(sizes) > len(labels) / 2:
            raise InputError(
                f"The labels must name classes, two of them with at least {FOLDS} rows; got "
                f"{len(sizes):,} different values in {len(labels):,} labelled rows. Bin a "
                "quantity, or leave the labels out."
            )
        folds = np.empty_like(classes)
        splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            for fold, (_, tested) in enumerate(splitter.split(classes, classes)):
                folds[tested] = fold
        return cls(classes, folds, seed)

    @property
    def n_classes(self) -> int:
        return int(self.classes.max()) + 1


class Scorer(Protocol):
    """Some scaled columns of the labelled rows, and the models that are fitted to them."""

    labels: ClassLabels

    def clusterings(self) -> list[Array]:
        """Return each row's cluster, in each of several seeded runs of k-means."""

    def predictions(self, folds: Sequence[int]) -> list[Array]:
        """Return the classes of each fold's rows, by a model that was trained on the other rows."""


@dataclass(eq=False)
class InMemoryScorer:
    """The scorer of a table that is in this process."""

    table: Block
    labels: ClassLabels

    def clusterings(self) -> list[Array]:
        return [run.labels_ for run in kmeans_runs(self.table, self.labels, KMEANS_RUNS)]

    def predictions(self, folds: Sequence[int]) -> list[Array]:
        table, classes = with_short_indices(self.table), self.labels.classes
        # The dual is taken for more columns than rows, where the primal can need minutes.
        svm = LinearSVC(dual="auto", random_state=self.labels.seed)
        with warnings.catch_warnings():  # the limit of 1,000 rounds is part of the measure
            warnings.filterwarnings("ignore", "Liblinear failed to converge")
            return [
                svm.fit(table[~tested], classes[~tested]).predict(table[tested])
                for tested in (self.labels.folds == fold for fold in folds)
            ]


def kmeans_runs(table: Block, labels: ClassLabels, count: int) -> list[KMeans]:
    table, seeds = with_short_indices(table), range(labels.seed, labels.seed + count)
    with warnings.catch_warnings():  # that is a finding, which the entropy reports
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return [KMeans(labels.n_classes, n_init=1, random_state=seed).fit(table) for seed in seeds]


def cluster_measures(scorer: Scorer) -> dict[str, float]:
    """Return the median of each measure over the runs of k-means."""
    runs = [_agreement(scorer.labels, clusters) for clusters in scorer.clusterings()]
    return dict(zip(CLUSTER_MEASURES, np.median(runs, axis=0).tolist(), strict=True))


def accuracy(scorer: Scorer, folds: Sequence[int] = range(FOLDS)) -> float:
    """Return the mean accuracy over the folds."""
    labels, predicted = scorer.labels, zip(folds, scorer.predictions(folds), strict=True)
    hits = [np.mean(classes == labels.classes[labels.folds == fold]) for fold, classes in predicted]
    return float(np.mean(hits))


def with_short_indices(block: Block) -> Block:
    """Return the block with 32-bit indices, which scikit-learn's solvers require."""
    if not sparse.issparse(block):
        return block
    arrays = block.data, *sparse.safely_cast_index_arrays(block)
    return sparse.csr_array(arrays, shape=block.shape)


def _agreement(labels: ClassLabels, clusters: Array) -> tuple[float, float, float]:
    counts = contingency_matrix(labels.classes, clusters)
    matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
    return (
        normalized_mutual_info_score(labels.classes, clusters),
        matched / len(clusters),
        min(entropy(counts.sum(axis=0), base=labels.n_classes), 1.0),
    )
