"""What all selectors share: take in X, let a method score the columns, and select."""

from __future__ import annotations

from abc import abstractmethod
from copy import copy
from dataclasses import fields
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from dfs.blocks.job import job, stage, timed_stages
from dfs.blocks.resources import assuming, resources_like
from dfs.errors import InputError
from dfs.estimators.diagnostics import diagnose, listening, plain, versions
from dfs.estimators.intake import Intake
from dfs.estimators.order import Method, Order
from dfs.estimators.transform import LazyTransforms
from dfs.graph.graph import Graph, adjacency_of
from dfs.io.arrays import plain_block
from dfs.io.formats import open_dataset
from dfs.io.matrix import IN_MEMORY_CHECKS, Matrix, as_matrix, in_memory_matrix, is_lazy_input
from dfs.io.target import Target, as_target
from dfs.methods.base import MethodResult
from dfs.plan.costs import Shape
from dfs.plan.plan import Plan, check_job, make_plan
from dfs.preprocessing.data import PreparedData
from dfs.result.result import Result
from dfs.selection.eligibility import resolve_columns, resolve_count
from dfs.selection.rules import SelectionRule, order_columns
from dfs.types import Array

Options = TypeVar("Options")


class Selector(LazyTransforms, SelectorMixin, BaseEstimator):
    """The parameters and attributes that every selector has.

    Parameters
    ----------
    selection : {"cover", "plain_cover", "top", "threshold"}, default "cover"
        "cover" picks, in turn, the column that explains most of what earlier picks left. "top"
        takes the highest scores. "threshold" goes down the ranking, and skips a column whose mean
        absolute correlation with the picks is above `max_redundancy`. "plain_cover" is "cover"
        with one ridge for all columns, and no further goals.
    max_redundancy : float, default 0.5
    scale : {"auto", "zscore", "center", "none", "l2", "whiten"}, default "auto"
        "auto" is "zscore" for dense input, and "l2" (unit rows) for sparse. "none" is "center".
        "whiten" is "zscore", with the graph between rows built on whitened principal components.
    keep, exclude : indices, names or a mask, optional
        Columns that must be selected, and columns that take no part.
    max_samples : int, optional
        Fit on a seeded sample of this many rows.
    nan_policy : {"raise", "mean"}, default "raise"
        "mean" fills with the column's mean while fitting. Infinity always raises.
    graph : Graph or sparse matrix, optional
        A graph to use as it is, in place of building one.
    random_state : int, generator or None, default 0

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Finite, and higher is better.
    selected_ : ndarray of shape (n_selected,)
        Column indices in the order picked. Any prefix is a selection too.
    ranking_ : ndarray of shape (n_features,)
        1 for the first pick. Columns that were not picked follow by score.
    n_iter_, converged_, history_
        How the method's iteration went.
    graph_ : Graph, or None for a method that has none
        To save, or to hand to another selector. A pickle leaves it out if the workers hold it.
    result_ : Result
    """

    _method: ClassVar[str]

    n_features_to_select: int | float
    selection: str
    max_redundancy: float
    scale: str
    keep: Any
    exclude: Any
    max_samples: int | None
    nan_policy: str
    graph: Any
    random_state: Any
    missing_label: Any = None

    @property
    def _reads_labels(self) -> bool:
        return False

    @abstractmethod
    def _prepare(self, matrix: Matrix, seed: int) -> Method:
        """Check the method's parameters, before any data is read, and return the method."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Score the columns of X, and select.

        Parameters
        ----------
        X : path, URL, Dataset, array or data frame of shape (n_samples, n_features)
            Dask, Zarr, NumPy, SciPy sparse or pandas. It is never changed. The work runs on the
            current Dask client, or on threads if there is none.
        y : array or series of shape (n_samples,), or the name of one of X's label columns
            Ignored unless the method reads labels. NaN, None, "" and the selector's
            `missing_label` mark a row that has none.
        """
        if y is None and self._reads_labels:
            raise InputError(
                f"This {type(self).__name__} requires y to be passed, but the target y is None. "
                "Give the labels, or the name of their column (--labels NAME)."
            )
        self.__dict__.pop("result_", None)  # a refit that fails must not look fitted
        with job() as running, timed_stages() as seconds, listening():
            order = self._order(X, y if self._reads_labels else None)
            check_job(order.matrix, order.costs)
            data, count = order.scaled(id(X)), order.request.count
            outcome = order.score(data)
            with stage("selection"):
                columns = order_columns(data, outcome.features, order.request)
            graph = outcome.graph and Graph(outcome.graph)
            diagnostics = diagnose(order, data, outcome, columns[:count], y, running.resumed)
        self.graph_ = graph
        self._record(data, outcome, columns, count, diagnostics, seconds)
        return self

    def plan(
        self,
        X: Any,
        *,
        workers: int | None = None,
        threads_per_worker: int | None = None,
        memory_limit: int | str | None = None,
    ) -> Plan:
        """The blocks, passes and peak memory that `fit` would take, without reading the values.

        Parameters
        ----------
        X : as for `fit`
        workers, threads_per_worker, memory_limit : optional
            Plan for a cluster like this, which need not exist. The default is the current one.

        Examples
        --------
        >>> import dask.array as da, dfs
        >>> X = da.zeros((2_000_000, 2048), dtype="float32", chunks=(4096, -1))
        >>> dfs.MarkovSelector(50).plan(X, workers=2, memory_limit="1.5GB").fits
        True
        """
        resources = resources_like(workers, threads_per_worker, memory_limit)
        with assuming(resources):
            order = copy(self)._order(X)
            return make_plan(self._method, Shape.of(order.matrix, resources), order.costs)

    def _order(self, X: Any, y: Any = None) -> Order:
        intake = self._options(Intake)
        matrix, target = intake.sampled(*self._take_in(X, y))
        request, excluded = self._request(matrix)
        return Order(matrix, excluded, self._prepare(matrix, intake.seed), request, intake, target)

    def _request(self, matrix: Matrix) -> tuple[SelectionRule, Array]:
        """What to select, and the mask of the excluded columns."""
        excluded = np.zeros(matrix.n_features, bool)
        names = matrix.feature_names
        out_already = matrix.set_aside.keys() - set(names)  # such as a table's identifier
        excluded[resolve_columns("exclude", self.exclude, names, out_already)] = True
        keep = resolve_columns("keep", self.keep, names)
        count = resolve_count(self.n_features_to_select, keep, excluded)
        return SelectionRule(count, self.selection, keep, self.max_redundancy), excluded

    def _take_in(self, X: Any, y: Any) -> tuple[Matrix, Target | None]:
        if is_lazy_input(X):
            X = open_dataset(X)
            matrix = as_matrix(X)
            self.n_features_in_ = matrix.n_features
            self.__dict__.pop("feature_names_in_", None)
            if matrix.names is not None:
                self.feature_names_in_ = matrix.names
        else:
            X = plain_block(X, False) if np.ma.is_masked(X) else X  # validation drops a mask
            values = validate_data(self, X, **IN_MEMORY_CHECKS)
            matrix = in_memory_matrix(values, getattr(self, "feature_names_in_", None))
        if y is None:
            return matrix, None
        labels = open_dataset(X).labels(y) if isinstance(y, str) else y
        return matrix, as_target(labels, matrix.n_rows, self.missing_label)

    def _options(self, kind: type[Options]) -> Options:
        """A record of those parameters that are its fields."""
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})  # type: ignore[arg-type]

    def _record(
        self,
        data: PreparedData,
        outcome: MethodResult,
        columns: Array,
        count: int,
        diagnostics: dict[str, Any],
        seconds: dict[str, float],
    ) -> None:
        picks, ranking = columns[:count], np.argsort(columns) + 1
        self.scores_, self.selected_, self.ranking_ = outcome.features.scores, picks, ranking
        self.history_ = np.array(outcome.convergence.history)
        self.n_iter_, self.converged_ = len(self.history_), outcome.convergence.converged
        self.__dict__.update(outcome.attributes)
        self.result_ = Result(
            method=self._method,
            feature_names=data.survey.matrix.feature_names,
            scores=self.scores_,
            selected=picks,
            ranking=ranking,
            n_samples=data.n_rows,
            history=self.history_,
            converged=self.converged_,
            parameters={name: plain(value) for name, value in self.get_params(deep=False).items()},
            diagnostics=diagnostics,
            stage_seconds=seconds,
            versions=dict(versions()),
        )

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.ranking_ <= len(self.selected_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = self._reads_labels
        tags.input_tags.allow_nan = self.nan_policy == "mean" or self.exclude is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what the cluster holds, which would not outlive it."""
        state = super().__getstate__()
        return {
            name: value
            for name, value in state.items()
            if not (name.endswith("_") and _stays_behind(value))
        }


def _stays_behind(value: Any) -> bool:
    return is_lazy_input(value) or (
        isinstance(value, Graph) and adjacency_of(value).weights.blocks.on_cluster
    )
