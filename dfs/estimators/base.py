"""What all selectors share. `Selector.fit` is the map of a fit.

1. `_context` opens X and y, and checks the parameters. No value is read.
2. `_checked_algorithm` makes the method, and refuses a job that cannot fit in memory.
3. `_prepare` makes the first pass, for the moments, G and the dirty data.
4. `Algorithm.fit` scores the columns.
5. `Solution.select` runs the greedy loop.
6. `_set_fitted` summarizes X, and makes the `Result` and the fitted attributes.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from dfs.blocks.checkpoint import StageCache
from dfs.blocks.job import Log, job, logged_job, stage
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import resources_like
from dfs.dataset.dataset import Dataset, check_two_rows, one_hot_groups
from dfs.dataset.target import Target
from dfs.errors import ClusterError, InputError, warn
from dfs.estimators.recording import result_of_fit
from dfs.estimators.targets import as_classes, without_copies_of
from dfs.estimators.transform import LazyTransforms
from dfs.graph.graph import Graph, graph_of
from dfs.io.arrays import is_pandas_frame
from dfs.io.opening import as_table, is_lazy_input, open_floats, open_input
from dfs.io.options import ReadOptions
from dfs.io.roles import with_categories
from dfs.io.target import as_target
from dfs.kernels.block import sample_rows
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.baselines import CustomScore
from dfs.parameters import check_choice, check_count, check_number, listed, plain_parameters
from dfs.pickles import new_instance
from dfs.plan.costs import (
    Cost,
    Shape,
    diagnostics_cost,
    difference_bytes,
    holds_gram,
    preparation_cost,
    selection_cost,
    stats_bytes,
)
from dfs.plan.plan import Plan, admit_job, job_shape, make_plan, refusal_of
from dfs.preprocessing.batches import within_labels
from dfs.preprocessing.data import SCALES, PreparedData
from dfs.preprocessing.prepare import NAN_POLICIES, NORMALIZATIONS, prepare_data
from dfs.preprocessing.repairs import describe, describe_batches
from dfs.registry import SELECTORS
from dfs.result.matching import in_fitted_order, reading_like
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.eligibility import Eligibility
from dfs.selection.greedy import Picks
from dfs.selection.merging import read_new_rows, rebuilt_share
from dfs.selection.scores import SELECTIONS
from dfs.selection.summary import check_candidates_hold
from dfs.types import Array

Options = TypeVar("Options")
Reading = ReadOptions | None
Unused = tuple[str, Sequence[str]]

DEFAULT_FRACTION, USUAL_COUNT = 0.3, 50


@dataclass(eq=False, repr=False)
class Selector(LazyTransforms, SelectorMixin, BaseEstimator):
    """The base class of every selector. To write your own, override `score_features`.

    Parameters
    ----------
    n_features_to_select : int or float, default 0.3
        A count, or a fraction of the columns.
    selection : {"cover", "plain_cover", "top", "threshold"}
        "cover" picks, in turn, the column that explains most of what earlier picks left. "top"
        takes the highest scores. "threshold" goes down the ranking, and skips a column whose mean
        absolute correlation with the picks is above `max_redundancy`. "plain_cover" is "cover"
        with one ridge for all columns, and no further goals. The default is "cover" for BSFS,
        Markov and Laplacian, and else "top".
    max_redundancy : float, default 0.5
    scale : {"auto", "zscore", "center", "none", "l2", "whiten", "rank"}, default "auto"
        "auto" is "zscore" for dense input, and "l2" (unit rows) for sparse. "none" is "center".
        "whiten" is "zscore", with the graph between rows built on whitened principal components.
        "rank" first replaces each value with the normal score of its rank, for skewed columns.
        The baselines score each column in its own unit, and scale only to compare columns.
    normalize : {"auto", "counts", None}, default "auto"
        "counts" scales each row to a total of 10,000 over all columns, and takes log1p. "auto"
        does so for AnnData or 10x input whose values are all whole numbers, none negative and
        some above 2. The default of `ChiSquaredSelector` is None.
    max_batch_variance : float, default 0.1
        With a `batch`, pass over the columns of whose variance it explains more than this share.
    keep, exclude : indices, names, patterns or a mask, optional
        Columns that must be selected, and columns that take no part. In a pattern such as "MT-*"
        or "RP[LS]*", letter case counts. A name that is a column's or a group's is no pattern.
    column_groups : dict of name → columns, optional
        A group is picked whole or not at all, by its joint gain, and counts as one pick.
    costs : dict by column, pattern or group, or a number for each column, optional
        Pick by gain per cost. What has no cost is warned of, and costs 1.
    budget : float, optional
        The most to spend. It replaces the default count, and any other count holds as well.
    max_samples : int, optional
        Fit on a seeded sample of this many rows. The others have −1 in `labels_`, and zeros in
        `embedding_`. `graph_` is that of the sample.
    nan_policy : {"raise", "mean", "drop_empty"}, default "raise"
        "mean" fills with the column's mean while fitting. Under "drop_empty", columns with no
        value at all take no part, and any other NaN raises. Infinity always raises.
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

    # As class attributes, the defaults also serve a pickle from before a parameter existed.
    n_features_to_select: int | float = DEFAULT_FRACTION
    _: KW_ONLY
    selection: str = "top"
    max_redundancy: float = 0.5
    scale: str = "auto"
    normalize: str | None = "auto"
    max_batch_variance: float = 0.1
    keep: Any = None
    exclude: Any = None
    column_groups: Any = None
    costs: Any = None
    budget: float | None = None
    max_samples: int | None = None
    nan_policy: str = "raise"
    random_state: Any = 0

    _cuts_numeric_target: ClassVar[bool] = False

    def fit(self, X: Any, y: Any = None, *, batch: Any = None) -> Self:
        """Score the columns of X, and select.

        Parameters
        ----------
        X : path, URL, Dataset, array or data frame of shape (n_samples, n_features)
            Dask, Zarr, NumPy, SciPy sparse or pandas. It is never changed. The work runs on the
            current Dask client, or on threads if there is none.
        y : array or series of shape (n_samples,), or the name of one of X's label columns
            Ignored unless the method reads labels. NaN, None, "" and the selector's
            `missing_label` mark a row that has none.
        batch : like y, optional
            Each row's donor, protocol or day. Each batch's shift is taken from each column. With
            labels, it is estimated within each label.
        """
        self.__dict__.pop("result_", None)  # a refit that fails must not look fitted
        with logged_job() as log:
            context = self._context(X, self._labels_to_read(y), batch)
            data, solution, picks = self._solve(context)
            self._set_fitted(data, context, solution, picks, log)
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of X's variance that the picks rebuild. A search then needs no labels.

        The least squares and the columns' weights are those of the fit, so on other rows it is a
        held-out figure, which can be negative. y is ignored.
        """
        check_is_fitted(self)
        result, summary = self.result_, summary_of(self.result_).of_real_values
        with job(), stage("moments"):
            dataset, batches = copy(self)._open_like(result, X), None
            if (batch := result._record.batch) in dataset.label_names and not summary.is_held_out:
                batches = as_target(batch, dataset).blocked_like(dataset.blocks)
            new = read_new_rows(summary, dataset, batches, self.nan_policy)
            return rebuilt_share(summary, result.selected, new)

    def plan(
        self,
        X: Any,
        y: Any = None,
        *,
        batch: Any = None,
        workers: int | None = None,
        threads_per_worker: int | None = None,
        memory_limit: int | str | None = None,
    ) -> Plan:
        """Return the blocks, passes and peak memory of `fit`, without reading the values.

        Parameters
        ----------
        X, y, batch : as for `fit`
            A y that is given is read. So are a table's first rows, if they tell its categories.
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
        selector = copy(self)  # opening X sets attributes
        y = None if y is None else self._labels_to_read(y)
        context = selector._context(X, y, batch, reading=ReadOptions(resources=resources))
        algorithm = selector._algorithm(context)
        algorithm.check(context)
        shape = Shape.of(context.dataset, resources)
        algorithm, remark = _affordable(algorithm, context, shape)
        return make_plan(self._method, shape, partial(_fit_costs, algorithm, context), remark)

    def score_features(self, X: da.Array, y: da.Array | None) -> Any:
        """Return a score for each column, where higher is better. Override it in your subclass.

        Parameters
        ----------
        X : Dask array of shape (n_samples, n_features)
            Dense, in chunks of whole rows, centred and scaled. A constant or excluded column is 0,
            and its score is ignored.
        y : Dask array of shape (n_samples,), or None
            Given if the selector's scikit-learn tags require it. NaN or "" marks a missing label.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define score_features.")

    @property
    def _method(self) -> str:
        """The method of the nearest registered class, or else the name of the class."""
        methods = {path: method for method, path in SELECTORS.items()}
        paths = (f"{kind.__module__}:{kind.__name__}" for kind in type(self).__mro__)
        return next((methods[path] for path in paths if path in methods), type(self).__name__)

    @property
    def _requires_labels(self) -> bool:
        return False

    def _labels_to_read(self, y: Any) -> Any:
        if not get_tags(self).target_tags.required:
            return None
        if y is None:
            raise InputError(
                f"This {type(self).__name__} requires y to be passed, but the target y is None. "
                "Give the labels, or the name of their column (--labels NAME)."
            )
        return y

    def _picks(self, X: Any, y: Any, cache: StageCache) -> Array:
        """Return only the picks of a fit, which spares any pass for the summary."""
        with job():
            context = replace(self._context(X, self._labels_to_read(y), None), cache=cache)
            return self._solve(context)[2].columns

    def _solve(self, context: FitContext) -> tuple[PreparedData, Solution, Picks]:
        data, solution = self._prepare_and_fit(context)
        for reason, names in self._unused(context, solution):
            if given := [name for name in names if not is_default(self, name)]:
                warn(f"{reason}, so these options have no effect: {listed(given)}. Leave them out.")
        with stage("selection"):
            return data, solution, solution.select(data, context)

    def _prepare_and_fit(self, context: FitContext) -> tuple[PreparedData, Solution]:
        algorithm = self._checked_algorithm(context)
        warn_of_data(data := self._prepare(algorithm, context), context)
        return data, algorithm.fit_kept_rows(data, context)

    def _unused(self, context: FitContext, solution: Solution) -> Iterator[Unused]:
        """Yield the parameters that took no part in this fit, after the reason."""
        if self.selection != "threshold":
            yield "selection is not 'threshold'", ["max_redundancy"]
        if context.batch is None:
            yield "There is no batch", ["max_batch_variance"]
        if context.target is None and hasattr(self, "missing_label"):
            yield "No labels are read", ["missing_label"]

    def _set_fitted(
        self,
        data: PreparedData,
        context: FitContext,
        solution: Solution,
        picks: Picks,
        log: Log,
        earlier: Result | None = None,
    ) -> None:
        method, parameters = self._method, plain_parameters(self.get_params(deep=False))
        result = result_of_fit(
            data, context, solution, picks, log, earlier, method=method, parameters=parameters
        )
        for mask in reversed(context.masks):  # not persisted, since a sample may be of very many
            solution = solution.with_rows(mask.spread, persist=False)
        self.__dict__.update(solution.attributes)
        self.graph_ = solution.graph and Graph(solution.graph.placed())
        self.scores_, self.selected_ = result.scores.copy(), result.selected.copy()
        self.ranking_, self.history_ = result.ranking.copy(), result.history.copy()
        self.n_iter_, self.converged_ = len(result.history), result.converged
        self.result_ = result

    def _checked_algorithm(self, context: FitContext) -> Algorithm:
        algorithm = self._algorithm(context)
        algorithm.check(context)
        shape = job_shape(context.dataset)
        algorithm, remark = _affordable(algorithm, context, shape)
        admit_job(shape, partial(_fit_costs, algorithm, context))
        if remark:
            warn(remark)
        return algorithm

    def _algorithm(self, context: FitContext) -> Algorithm:
        """Return the method, with this selector's parameters as its options."""
        return CustomScore(self.score_features)

    def _options(self, kind: type[Options], **given: Any) -> Options:
        """Return a dataclass whose fields, unless `given`, are the parameters of the same names."""
        names = (field.name for field in fields(kind) if field.name not in given)  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names}, **given)

    def _context(
        self, X: Any, y: Any, batch: Any, like: Result | None = None, reading: Reading = None
    ) -> FitContext:
        """Open X and y, and check the shared parameters. No value of X is read.

        New rows must be `like` those of a result.
        """
        check_choice("nan_policy", self.nan_policy, NAN_POLICIES)
        if self.normalize is not None:
            check_choice("normalize, unless None,", self.normalize, NORMALIZATIONS)
        check_number("max_batch_variance", self.max_batch_variance, "[0, 1]")
        check_choice("scale", self.scale, SCALES)
        check_choice("selection", self.selection, SELECTIONS)
        check_number("max_redundancy", self.max_redundancy, "[0, 1]")
        seed = _seed(self.random_state)
        if like:
            dataset = self._open_like(like, X)
        else:
            dataset = self._open(self._as_table(X, y, batch, reading), reading)
        marker = getattr(self, "missing_label", None)
        labels = [
            None if y is None else as_target(y, dataset, marker),
            None if batch is None else as_target(batch, dataset, name="batch"),
        ]
        masks: tuple[RowMask, ...] = ()
        if (size := self.max_samples) is not None:
            check_count("max_samples", size, least=2)
            sampled = sample_rows(dataset.n_rows, size, seed)
            if size < dataset.n_rows:
                masks = (~RowMask.without(sampled, dataset.blocks.row_numbers()),)
            labels = [column and column.subset(sampled) for column in labels]
            dataset = dataset.sampled(size, seed)
        if like is None:
            check_two_rows(dataset.n_rows)
        target, batches = (column and column.blocked_like(dataset.blocks) for column in labels)
        may_be_copied = not (reading or isinstance(y, str))  # a plan reads no value of X
        eligibility = self._eligibility(dataset, target if may_be_copied else None)
        if target and self._cuts_numeric_target:
            target = as_classes(target, y, seed, like)
        return FitContext(
            dataset,
            target,
            eligibility,
            self.selection,
            self.max_redundancy,
            self.scale,
            seed,
            batches,
            label_name=_name_of(y),
            batch_name=_name_of(batch),
            masks=masks,
        )

    def _eligibility(self, dataset: Dataset, target: Target | None) -> Eligibility:
        given = {it: getattr(self, it) for it in ("keep", "exclude", "column_groups", "costs")}
        given["one_hot"] = one_hot_groups(dataset.expanded) or None
        if all(value is None for value in given.values()):  # then no column needs its name yet
            asked = Eligibility.of_all(dataset.n_features)
        else:
            others = {*dataset.set_aside, *dataset.named_labels}
            asked = Eligibility.of(
                dataset.feature_names, others, ids=dataset.ids, var=dataset.var, **given
            )
        if target and getattr(self, "_passes_over_y", False):
            asked = without_copies_of(target, dataset, asked)
        check_candidates_hold(asked, with_keep=getattr(self, "_compares_all_kept", False))
        count, min_r2 = self._count(asked), getattr(self, "min_r2", None)
        has_limit = self.budget is not None or min_r2 is not None
        if has_limit and self.n_features_to_select in (None, type(self).n_features_to_select):
            count = None  # the default gives way
        return asked.limited(count, self.budget, min_r2)

    def _count(self, eligibility: Eligibility) -> Any:
        return self.n_features_to_select

    def _as_table(self, X: Any, y: Any, batch: Any, reading: Reading) -> Any:
        return as_table(X, y, batch, reading, identifiers=False, categories=False)

    def _open(self, X: Any, reading: Reading) -> Dataset:
        dataset = open_floats(X, reading, partial(validate_data, self))
        if is_lazy_input(X, reading):
            self.n_features_in_ = dataset.n_features
            self.__dict__.pop("feature_names_in_", None)
            if dataset.naming == "named":
                self.feature_names_in_ = dataset.feature_names
        return dataset

    def _open_like(self, result: Result, X: Any) -> Dataset:
        fitted = {name: vars(self)[name] for name in vars(self).keys() & {"feature_names_in_"}}
        reading = reading_like(result)
        if fitted and is_pandas_frame(X) and not is_lazy_input(X, reading):
            try:  # in scikit-learn's words
                validate_data(self, X, reset=False, skip_check_array=True)
            except ValueError as error:
                raise InputError(str(error)) from None
        if categories := result._record.categories:
            X = with_categories(open_input(X, reading), categories)
        dataset = in_fitted_order(self._open(X, reading), result, type(self).__name__)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, n_features_in_=dataset.n_features)
        return dataset

    def _preparation(self, algorithm: Algorithm, context: FitContext) -> dict[str, Any]:
        """Return the options of `prepare_data` that are plain values."""
        compares = context.compares_columns
        scaled = compares or algorithm.needs_scale or self.scale == "rank"
        scale = algorithm.auto_scale if self.scale == "auto" else self.scale
        return {
            "scale": scale if scaled else "center",
            "normalize": self.normalize,
            "max_batch_variance": self.max_batch_variance,
            "repairs": algorithm.repairs(context),
            "with_gram": compares or algorithm.needs_gram,
            "nan_policy": self.nan_policy,
            "seed": context.seed,
        }

    def _prepare(self, algorithm: Algorithm, context: FitContext) -> PreparedData:
        """Make the first pass."""
        batch = context.batch and within_labels(context.batch, context.target)
        excluded, options = context.eligibility.excluded, self._preparation(algorithm, context)
        # The fits that share a cache have the same input, of which the masks may choose rows.
        rows = [mask.bits.tobytes() for mask in context.masks]
        with stage("moments"):
            return context.cache.get(
                "moments",
                (rows, excluded.tobytes(), batch, options),
                lambda: prepare_data(context.dataset, batch=batch, excluded=excluded, **options),
            )

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.ranking_ <= len(self.selected_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = self._requires_labels
        tags.input_tags.allow_nan = self.nan_policy != "raise" or self.exclude is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __reduce_ex__(self, protocol: Any) -> Any:
        kind = type(self)
        if f"{kind.__module__}:{kind.__name__}" not in SELECTORS.values():  # a user's subclass
            return super().__reduce_ex__(protocol)
        return new_instance, (kind.__name__,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what the cluster holds, which would not outlive it."""
        state = dict(super().__getstate__())
        if isinstance(given := state.get("graph"), Graph) and _is_on_cluster(given):
            try:
                state["graph"] = pickle.loads(pickle.dumps(given))
            except ClusterError:  # the fit is still whole, and only a refit needs the graph
                state["graph"] = "<a graph whose cluster has closed>"
        return {
            name: value
            for name, value in state.items()
            if not (name.endswith("_") and _is_on_cluster(value))
        }


@dataclass(eq=False, repr=False)
class WithOwnObjective(Selector):
    """A selector whose method has an objective of its own, and so takes no selection rule."""

    n_features_to_select: int | float | None = None  # type: ignore[assignment]
    selection: ClassVar[str] = "cover"  # type: ignore[misc]
    max_redundancy: ClassVar[float] = 1.0  # type: ignore[misc]
    _compares_all_kept: ClassVar[bool] = True

    def _count(self, eligibility: Eligibility) -> Any:
        if self.n_features_to_select is not None:
            return self.n_features_to_select
        kept, available = map(eligibility.n_picks, (eligibility.keep, ~eligibility.barred))
        return min(max(USUAL_COUNT, kept), available)


def _affordable(
    algorithm: Algorithm, context: FitContext, shape: Shape
) -> tuple[Algorithm, str | None]:
    """Return the method or, if only that fits, the method on landmarks and a remark."""
    cheaper = algorithm.with_landmarks()
    if cheaper and (refusal := refusal_of(shape, partial(_fit_costs, algorithm, context))):
        with suppress(InputError):  # more neighbours were asked for than there are landmarks
            if not refusal_of(shape, partial(_fit_costs, cheaper, context)):
                return cheaper, (
                    "The graph of nearest neighbours does not fit, so neighbors='auto' takes "
                    f"'landmarks', which can miss rare groups. With nearest neighbours: {refusal}"
                )
    return algorithm, None


def _fit_costs(algorithm: Algorithm, context: FitContext, shape: Shape) -> list[Cost]:
    count, shape = algorithm.compared_picks(context), replace(shape, n_batches=context.n_batches)
    selection = selection_cost(shape, context.selection, count)
    diagnostics = diagnostics_cost(shape, count, context.compares_columns or algorithm.needs_gram)
    if not algorithm.explains_all_columns(context):
        diagnostics = Cost(diagnostics.stage, client=diagnostics.client)
    later = [*algorithm.costs(shape, context, selection), diagnostics]
    first = preparation_cost(shape, context.scale)
    # If tails are compressed or batches centred, those of the real values are kept as well.
    views = 1 + (algorithm.repairs(context).tails or context.batch is not None)
    kept = stats_bytes(shape) * views + difference_bytes(shape.d**2 * holds_gram(shape))
    return [first, *(cost.plus(client=kept) for cost in later)]


def is_default(selector: Selector, name: str) -> bool:
    value = getattr(selector, name)
    default = getattr(type(selector), name, value)
    return value is default or (np.isscalar(value) and bool(value == default))


def _name_of(labels: Any) -> str | None:
    return labels if isinstance(labels, str | None) else f"<{type(labels).__name__}>"


def _seed(random_state: Any) -> int:
    """Return one seed for the whole fit."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, np.random.RandomState | None):
        return int(check_random_state(random_state).randint(2**31 - 1))
    check_count("random_state, unless a generator or None,", random_state, least=0)
    return int(random_state)


def warn_of_data(data: PreparedData, context: FitContext) -> None:
    """Warn of what the first pass found, and refuse data in which nothing varies."""
    problems = describe(data, context.numbers_in_input) | describe_batches(data)
    for message in problems.values():
        warn(message)
    eligibility = context.eligibility
    varying, count = eligibility.n_picks(data.active), eligibility.exact_count or 0
    if not varying:
        raise InputError("Every column is constant or excluded, so there is nothing to choose.")
    if varying < count:
        warn(f"Only {varying} columns vary, so the {count} selected include constant ones.")


def _is_on_cluster(value: Any) -> bool:
    return is_lazy_input(value) or (isinstance(value, Graph) and graph_of(value).on_cluster)
