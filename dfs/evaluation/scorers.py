"""How well columns carry the labels: k-means must find them, and a linear model learn them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.optimize import linear_sum_assignment
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, normalized_mutual_info_score, r2_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import LinearSVC

from dfs.errors import InputError
from dfs.kernels.block import reciprocal, sample_rows
from dfs.types import Array, Block

CLUSTER_MEASURES = ("nmi", "clustering_accuracy", "cluster_entropy")
MODEL_OF = {
    "balanced_accuracy": "balanced",
    "macro_f1": "balanced",
    "r2": "ridge",
    "accuracy": "plain",
}
"""The model from whose held-out predictions each measure comes."""
FOLDS = 5
KMEANS_RUNS = 20
TABLE_KMEANS_RUNS, TABLE_KMEANS_ROWS = 5, 2000
WIDEST_SOLVED = 2048
RIDGE = 0.01
"""It is added to each variance. That of an indicator of a tenth of the rows is 0.09."""


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """Each row's class, numbered from 0, and the fold in which the row is tested."""

    classes: Array
    folds: Array
    seed: int
    quantity: Array | None = None
    """A numeric target, as z-scores."""

    @classmethod
    def of(cls, labels: Array, seed: int = 0) -> ClassLabels:
        _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if (sizes >= FOLDS).sum() < 2 or len(sizes) > len(labels) / 2:
            raise InputError(
                f"The labels must name classes, two of them with at least {FOLDS} rows; got "
                f"{len(sizes):,} different values in {len(labels):,} labelled rows. Name "
                "another column, or leave the labels out."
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

    def truth(self, model: str) -> Array:
        return self.quantity if model == "ridge" and self.quantity is not None else self.classes

    def weights(self, model: str, fold: int) -> Array:
        """Return each class's weight in training. Under "balanced", all classes count alike."""
        if model != "balanced":
            return np.ones(self.n_classes)
        sizes = np.bincount(self.classes[self.folds != fold], minlength=self.n_classes)
        return sizes.sum() / np.count_nonzero(sizes) * reciprocal(sizes.astype(float))


@dataclass(eq=False)
class InMemoryScorer:
    """Some scaled columns of the labelled rows, in this process, and the models for them."""

    table: Block
    labels: ClassLabels

    def clusterings(self) -> list[Array]:
        """Return each row's cluster, in each of several seeded runs of k-means."""
        return [run.labels_ for run in kmeans_runs(self.table, self.labels, KMEANS_RUNS)]

    def predictions(self, model: str, folds: Sequence[int]) -> list[Array]:
        """Return the labels of each fold's rows, by a model that was trained on the other rows."""
        table, labels, predicted = with_short_indices(self.table), self.labels, []
        # The dual is taken for more columns than rows, where the primal can need minutes.
        learner = Ridge() if model == "ridge" else LinearSVC(dual="auto", random_state=labels.seed)
        with warnings.catch_warnings():  # the limit of 1,000 rounds is part of the measure
            warnings.filterwarnings("ignore", "Liblinear failed to converge")
            warnings.filterwarnings("ignore", ".*ill-conditioned matrix")
            for fold in folds:
                trained = labels.folds != fold
                weights = labels.weights(model, fold)[labels.classes[trained]]
                learner.fit(table[trained], labels.truth(model)[trained], weights)
                predicted.append(learner.predict(table[~trained]))
        return predicted


class EncodedScorer(InMemoryScorer):
    """The scorer of a table's many sparse indicators, on which an SVM would take minutes.

    The linear discriminant and the ridge regression each take one solve for all classes.
    """

    def clusterings(self) -> list[Array]:
        table, labels = with_short_indices(self.table), self.labels
        size = max(TABLE_KMEANS_ROWS, 2 * labels.n_classes)
        sample = table[sample_rows(table.shape[0], size, labels.seed)]
        return [run.predict(table) for run in kmeans_runs(sample, labels, TABLE_KMEANS_RUNS)]

    def predictions(self, model: str, folds: Sequence[int]) -> list[Array]:
        if self.table.shape[1] > WIDEST_SOLVED:
            return super().predictions(model, folds)
        return [self._predicted(model, fold) for fold in folds]

    def _predicted(self, model: str, fold: int) -> Array:
        labels, trained = self.labels, self.labels.folds != fold
        rows, tested = self.table[trained], self.table[~trained]
        truth = labels.truth(model)[trained]
        weights = labels.weights(model, fold)[labels.classes[trained]] / len(truth)
        names, groups = np.unique(truth * (model != "ridge"), return_inverse=True)
        shares = np.bincount(groups, weights)
        members = sparse.csr_array((weights / shares[groups], (groups, np.arange(len(groups)))))
        means = (members @ rows).toarray()
        within = (rows.T @ (sparse.diags_array(weights) @ rows)).toarray()
        within += RIDGE * np.eye(len(within)) - (means.T * shares) @ means
        factor = linalg.cho_factor(within)
        if model == "ridge":
            slopes = linalg.cho_solve(factor, rows.T @ (weights * (truth - truth.mean())))
            return tested @ slopes + truth.mean() - means[0] @ slopes
        rules = linalg.cho_solve(factor, means.T)
        offsets = np.log(shares) - (means * rules.T).sum(axis=1) / 2
        return names[(tested @ rules + offsets).argmax(axis=1)]


def kmeans_runs(table: Block, labels: ClassLabels, count: int) -> list[KMeans]:
    table, seeds = with_short_indices(table), range(labels.seed, labels.seed + count)
    with warnings.catch_warnings():  # that is a finding, which the entropy reports
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return [KMeans(labels.n_classes, n_init=1, random_state=seed).fit(table) for seed in seeds]


def cluster_measures(labels: ClassLabels, clusterings: list[Array]) -> dict[str, float]:
    """Return the median of each measure over the runs of k-means."""
    runs = [_agreement(labels, clusters) for clusters in clusterings]
    return dict(zip(CLUSTER_MEASURES, np.median(runs, axis=0).tolist(), strict=True))


def held_out_measures(labels: ClassLabels, by_model: Mapping[str, list[Array]]) -> dict[str, float]:
    """Return the measures of each model's predictions for all folds.

    All but `accuracy` pool the folds, since a fold may have no row of a rare class.
    """
    order, found = np.argsort(labels.folds, kind="stable"), {}
    for model, folds in by_model.items():
        truth, predicted = labels.truth(model)[order], np.concatenate(folds)
        if model == "ridge":
            found["r2"] = float(r2_score(truth, predicted))
        elif model == "plain":
            found["accuracy"] = _mean_of_shares(predicted == truth, labels.folds[order])
        else:
            found["balanced_accuracy"] = _mean_of_shares(predicted == truth, truth)
            found["macro_f1"] = float(f1_score(truth, predicted, average="macro", zero_division=0))
    return found


def _mean_of_shares(hits: Array, groups: Array) -> float:
    return float(np.mean(np.bincount(groups, hits) / np.bincount(groups)))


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
