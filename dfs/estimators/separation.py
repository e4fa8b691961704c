"""The selector that tells groups of rows apart: for gene panels, and for rare groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dfs.blocks.checkpoint import StageCache
from dfs.blocks.job import job, stage
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError, MissingValuesError
from dfs.estimators.base import Reading, WithOwnObjective, warn_of_data
from dfs.estimators.incremental import Incremental
from dfs.estimators.judging import judged
from dfs.estimators.saved import selector_of
from dfs.estimators.spectral import SampleGraphSelector
from dfs.io.opening import as_table
from dfs.io.roles import as_it_is
from dfs.methods.base import Algorithm, FitContext, Solution
from dfs.methods.recoded import SeparateRecoded, gains_by_recoding
from dfs.methods.separation import Separate, holds_expression
from dfs.preprocessing.batches import within_labels
from dfs.preprocessing.data import PreparedData
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.eligibility import Eligibility
from dfs.selection.expression import NOT_COUNTS, with_expression_limits
from dfs.selection.merging import read_new_rows
from dfs.selection.recoded import RecodedSeparation
from dfs.selection.separation import Separation
from dfs.types import Array


@dataclass(kw_only=True, eq=False, repr=False)
class SeparationSelector(WithOwnObjective, SampleGraphSelector, Incremental):
    """Select the columns that tell every group of rows from every other, the rare ones too.

    The groups are the labels if `fit` is given any, the deciles of a numeric target, and are found
    otherwise. A rare group weighs nearly as much as a common one, and the picks go to the pairs
    of groups that are still confused.

    A table may have categories and missing values, and each of its columns is one pick. If `scale`
    or `nan_policy` is given, categories are set aside, and only the groups' means count.
    `result_.explain()` says which group each pick marks, and `result_.groups()` and
    `result_.confusions()` how well the groups are told apart on held-out rows. `result_.predict`
    gives the groups of new rows.

    `keep` may be a base panel of thousands of genes. The count includes them, and the new picks add
    what they lack. Up to 512 of them stand for the rest, in the figures and in `predict` too.

    Parameters
    ----------
    n_features_to_select : int or float, optional
        A count, or a fraction of the columns. By default 50, or all columns if there are fewer.
    n_clusters : int or "auto", default "auto"
        How many groups to find without labels. Too many cost little, and too few cost much. "auto"
        is 0.4·√n within 20 to 64, for counts at least the number of components, and at most n / 10.
    grouping : {"auto", "graph", "kmeans"}, default "auto"
        k-means runs on the sample graph's eigenvectors, or straight on the signal components.
        "auto" takes the graph for up to 20,000 rows, unless they are counts.
    min_expression, max_expression : float, optional
        For counts: bounds on a gene's mean raw count, in the group where it is highest. A kept gene
        outside them stays, and is named in a warning.
    normalize : {"auto", "counts", None}, default "auto"
    scale : str, default "auto"
        See `Selector`. Here "auto" is "center" for counts and for their logarithms in sparse
        AnnData, and otherwise "zscore".
    missing_label : number or str, optional
        In y, it marks a row that has no label. Such rows take no part.
    n_neighbors, radius, metric, neighbors, bandwidth, bandwidth_scale
        How the graph between rows is built: see `dfs.sample_graph`.
    keep, exclude, column_groups, costs, budget
    max_batch_variance, max_samples, nan_policy, graph, random_state
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Each row's group, or −1 for a row that took no part. Found groups are numbered from the
        largest, and labels in their sorted order. After `partial_fit`, it has the new rows.
    scores_, selected_, ranking_, graph_, result_
        See `Selector`. `scores_` is each column's gain as the first pick.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> panel = SeparationSelector(3).fit(X, y)
    >>> panel.result_.explain()["marks"].dropna().to_dict()
    {'flavanoids': 0, 'color_intensity': 2, 'proline': 0}
    """

    n_clusters: int | str = "auto"
    grouping: str = "auto"
    min_expression: float | None = None
    max_expression: float | None = None
    missing_label: Any = None

    _compares_all_kept = False
    _cuts_numeric_target = True
    _passes_over_y = True

    def _eligibility(self, dataset: Dataset, target: Target | None) -> Eligibility:
        asked = super()._eligibility(dataset, target)
        return with_expression_limits(asked, self.min_expression, self.max_expression)

    def _labels_to_read(self, y: Any) -> Any:
        return y

    def _as_table(self, X: Any, y: Any, batch: Any, reading: Reading) -> Any:
        return as_table(X, y, batch, reading, identifiers=True, categories=self._may_recode)

    @property
    def _may_recode(self) -> bool:
        """Whether no option says how the values are to be prepared."""
        return (self.scale, self.nan_policy) == ("auto", "raise") and self.normalize != "counts"

    def _context(
        self, X: Any, y: Any, batch: Any, like: Result | None = None, reading: Reading = None
    ) -> FitContext:
        context = super()._context(X, y, batch, like, reading).on_labelled_rows()
        if like is None:
            return replace(context, recodes=self._may_recode and gains_by_recoding(context))
        return replace(context, recodes=isinstance(summary_of(like).criterion, RecodedSeparation))

    def _picks(self, X: Any, y: Any, cache: StageCache) -> Array:
        """Return the picks among the features that X was opened with."""
        return super()._picks(as_it_is(X), y, cache)

    def _algorithm(self, context: FitContext) -> Algorithm:
        if context.target is not None and self.graph is not None:
            raise InputError("The labels are the groups, so a graph has no use. Leave out one.")
        kind = SeparateRecoded if context.recodes else Separate
        return self._options(kind, graph=self._graph(context))

    def _prepare_and_fit(self, context: FitContext) -> tuple[PreparedData, Solution]:
        if not context.recodes:
            algorithm = self._checked_algorithm(context)
            if (data := self._plain_data(algorithm, context)) is not None:
                warn_of_data(data, context)
                return data, algorithm.fit_kept_rows(data, context)
        if context.eligibility.limits_expression:
            raise InputError(NOT_COUNTS)
        algorithm = self._checked_algorithm(replace(context, recodes=True))
        assert isinstance(algorithm, SeparateRecoded)
        data, solution = algorithm.prepare_and_fit(context)
        warn_of_data(data, context)
        return data, solution

    def _plain_data(self, algorithm: Algorithm, context: FitContext) -> PreparedData | None:
        """Return the first pass, or None if it shows that the columns must be recoded."""
        may_recode = self._may_recode and not context.dataset.is_sparse
        try:
            data = self._prepare(algorithm, context)
        except MissingValuesError:
            if may_recode:
                return None
            raise
        if may_recode and gains_by_recoding(context, data):
            return None
        return data.rescaled("center") if self.scale == "auto" and holds_expression(data) else data

    @staticmethod
    def _measured(result: Result, X: Any, y: Any, batch: Any) -> Result:
        """Return a result with a verdict from these rows, which are the fit's own or new ones."""
        selector, summary = selector_of(result), summary_of(result)
        if (result._record.labels is None) != (y is None):
            raise InputError(
                "The fit had labels, so data needs them too: under their name, or as data=(X, y)."
                if y is None
                else "The fit found its groups, so data takes no labels."
            )
        with job():
            context = selector._context(X, y, batch, result)
            context = replace(
                context,
                eligibility=summary.eligibility,
                covariance=summary.covariance,
                seed=summary.seed,
            )
            algorithm = selector._checked_algorithm(context)
            assert isinstance(algorithm, Separate)
            if result.n_samples > summary.moments.count:  # the fit left out repeated rows
                context = context.on_rows_of(selector._prepare(algorithm, context))
            with stage("moments"):
                batches = within_labels(context.batch, context.target)
                data = read_new_rows(summary, context.dataset, batches, selector.nan_policy)
            sample, sizes = algorithm.sample_again(data, context, summary)
            assert isinstance(summary.criterion, Separation)
            fitted = summary.criterion.groups.sizes  # a few rows may be nearer another found group
            is_own = sizes.sum() == fitted.sum() and (y is None or np.array_equal(sizes, fitted))
            seen, sketch = summary.seen, data.findings.sketch
            if not (seen and sketch and np.array_equal(seen.sketch.digest, sketch.digest)):
                is_own &= np.allclose(data.stats.moments.mean, summary.mean, 1e-4, 1e-9)
            overlaps = seen and sketch and (seen.has_exactly(sketch) or seen.share_of(sketch))
            if overlaps and not is_own:
                raise InputError(
                    "The picks were chosen on some of these rows, which would flatter them. Give "
                    "data (--data) either just the rows and labels that the run has, with those of "
                    "its updates, or only new rows."
                )
            with stage("verdict"):
                return judged(result, data, context, sample, is_own=is_own)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= self._may_recode
        return tags
