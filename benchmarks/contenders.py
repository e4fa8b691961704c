"""The rows of the quality table: ways to pick `count` columns, knowing only the class count."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn.feature_selection import VarianceThreshold

from benchmarks.peers import skfeature_laplacian, skfeature_mcfs
from dfs.cli.methods import make_selector
from dfs.types import Array, Block

Contender: TypeAlias = Callable[[Block, int, int], Array]
"""From (X, count, n_clusters) to column indices, or to several rows of them to average over."""

RANDOM_DRAWS = 10


def all_columns(X: Block, count: int, n_clusters: int) -> Array:
    return np.arange(X.shape[1])


def random_columns(X: Block, count: int, n_clusters: int) -> Array:
    random = np.random.default_rng(0)
    return np.array([random.choice(X.shape[1], count, replace=False) for _ in range(RANDOM_DRAWS)])


def highest_variance(X: Block, count: int, n_clusters: int) -> Array:
    return np.argsort(-VarianceThreshold().fit(X).variances_, kind="stable")[:count]


def selected_by(method: str, X: Block, count: int, n_clusters: int, **options: Any) -> Array:
    parameters = {"n_features_to_select": count, "n_clusters": n_clusters, **options}
    return make_selector(method, **parameters).fit(X).selected_


BASELINES: dict[str, Contender] = {
    "all columns": all_columns,
    "random": random_columns,
    "variance": highest_variance,
}
SCIKIT_FEATURE: dict[str, Contender] = {
    "scikit-feature Laplacian": skfeature_laplacian,
    "scikit-feature MCFS": skfeature_mcfs,
}
SELECTORS: dict[str, Contender] = {
    **{method: partial(selected_by, method) for method in ("spec", "mcfs", "udfs", "ndfs")},
    **{
        f"{method}, {selection}": partial(selected_by, method, selection=selection)
        for method in ("markov", "laplacian", "bsfs")
        for selection in ("top", "plain_cover", "cover")
    },
}
