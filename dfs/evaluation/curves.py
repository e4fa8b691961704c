"""Quality against the number of columns, with baselines, and the count that it suggests."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dfs.blocks.checkpoint import StageCache
from dfs.blocks.job import job, stage
from dfs.dataset.dataset import distinct_names
from dfs.errors import InputError, SelectionWarning, warn
from dfs.estimators.base import DEFAULT_FRACTION, Selector
from dfs.estimators.baselines import VarianceSelector
from dfs.evaluation.encoding import Encoding, with_ranked_levels
from dfs.evaluation.fitting import (
    EvaluationData,
    checked_counts,
    counts_up_to,
    first_in_use,
    reads_labels,
    settings_of,
)
from dfs.evaluation.measures import (
    LABELLED_MEASURES,
    EvaluationSet,
    Selection,
    checked_measures,
    costs,
    measure,
)
from dfs.evaluation.scorers import MODEL_OF
from dfs.parameters import check_count, listed
from dfs.plan.plan import check_job
from dfs.preprocessing.prepare import NORMALIZATIONS, prepare_data
from dfs.result.matching import columns_in
from dfs.result.result import Result
from dfs.selection.eligibility import Eligibility
from dfs.types import Array

ALL = "all"
DEFAULT_LARGEST_COUNT = 200

Candidate: TypeAlias = Selector | Array
"""A selector to fit, or columns in the order picked."""

KNEE_COLUMNS = ["method", "m", "explained_variance"]
LEAST_BEND = 0.1


@job()
def compare(
    X: Any,
    selectors: Any,
    labels: Any = None,
    *,
    m: Any = None,
    measures: Any = None,
    scale: str = "auto",
    nan_policy: str | None = None,
    n_random: int = 5,
    max_samples: int | None = None,
    missing_label: Any = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Measure selections of several sizes, and the baselines: variance, random and all columns.

    Each selector is copied and fitted once, at the largest m. One that reads labels is fitted
    again inside each fold, so that it is tested on rows that it has never seen. If any
    selector has `normalize`, the measures and the baselines have it too.

    Parameters
    ----------
    X : whatever `fit` takes
    selectors : selector, Result, or a list or a dict of them
        A dict gives the names. Its values may also be lists of columns, best first. A result or
        a list is measured as it is, up to its length.
    labels : array of shape (n_samples,) or str, optional
        Classes or a numeric target, or the name of that column. Rows with NaN, None or "" are
        left out of the measures that need labels.
    m : int or list of int, optional
        By default 1, 2, 3, 5, 10, 20, … up to the largest count that a selector states, or to 200.
    measures : str or list of str, optional
        Only these columns of the frame.
    scale : str, default "auto"
        The scaling under which all selections are measured, whichever they were made under.
    nan_policy : {"raise", "mean"}, optional
        For the measures and the baselines. By default NaN is a level of its own for the models,
        unless a selector has "mean", and is the column's mean otherwise.
    n_random : int, default 5
        The draws of which "random" is the mean.
    max_samples : int, optional
        Cluster and classify a seeded sample of this many labelled rows. By default as many as
        take 256 MiB, from 20,000 to a million, with more of any rare class. A table with
        categories or NaN gets 20,000.
    missing_label : number or str, optional
        Another mark of a row without a label, such as −1. By default, that of the selectors.
    random_state : int, default 0

    Returns
    -------
    DataFrame
        A row for each `method` and `m`, and one for "all". Every measure is between 0 and 1,
        but `r2` can be negative. For a table with categories or NaN, a linear discriminant on
        each column's levels or ranges takes the SVM's place.

        balanced_accuracy, macro_f1
            With classes. The means over the classes of recall and of F1, by a linear SVM to which
            all classes count alike, over five stratified folds.
        r2
            With a numeric target. That of a ridge regression, over five folds.
        accuracy
            With classes. That of a linear SVM to which all rows count alike.
        explained_variance
            The share of all columns' variance that least squares on the selection recovers.
        neighbors_preserved
            The share of a row's 10 nearest neighbours that it keeps, among at most 5,000 rows.
        redundancy
            The mean absolute correlation between two selected columns. Lower is better.
        nmi, clustering_accuracy, cluster_entropy
            With classes. Medians over runs of k-means: the agreement with the classes, the share
            of rows that the best pairing of clusters and classes gets right, and the normalised
            entropy of the clusters' sizes.

    Examples
    --------
    >>> import dfs
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> curves = compare(X, dfs.MarkovSelector(), y, m=4, measures="accuracy")
    >>> curves.method.tolist(), curves.m.tolist()
    (['markov', 'variance', 'random', 'all'], [4, 4, 4, 13])
    """
    check_count("n_random", n_random)
    check_count("random_state", random_state, least=0)
    if max_samples is not None:
        check_count("max_samples", max_samples, least=2)
    given = _by_name(selectors)
    markers = [missing_label, *settings_of(given.values(), "missing_label")]
    marker = next((it for it in markers if it is not None), None)
    source = EvaluationData.open(X, labels, given.values(), marker)
    requested = checked_measures(measures, source.target, random_state)

    excluded, is_category = source.excluded_by_all(given.values()), source.is_category
    nan_policy = nan_policy or first_in_use(given.values(), "nan_policy", ("mean",))
    normalize = first_in_use(given.values(), "normalize", NORMALIZATIONS)
    shared: dict[str, Any] = {"nan_policy": nan_policy or "mean", "normalize": normalize}
    candidates = {name: _as_candidate(name, item, source) for name, item in given.items()}
    counts = _counts_for(m, candidates.values(), excluded)
    if not (excluded | is_category).all():
        candidates.setdefault("variance", VarianceSelector(exclude=excluded, **shared))
    for candidate in candidates.values():
        if isinstance(candidate, Selector):
            source.check(source.with_count(candidate, counts[-1]))
    check_job(source.floats, partial(costs, n_orders=len(candidates) + n_random, count=counts[-1]))

    with stage("moments"):
        numbers = with_ranked_levels(source.floats, is_category, random_state)
        data = prepare_data(numbers, scale, excluded=excluded, seed=random_state, **shared)
    varying = np.flatnonzero(data.active)
    if not len(varying):
        raise InputError("Every column is constant or excluded, so there is nothing to compare.")
    counts, labelled = sorted({min(count, len(varying)) for count in counts}), None
    if source.target is not None and set(requested) & set(LABELLED_MEASURES):
        keeps_gaps = data.filled and not (nan_policy or numbers.is_sparse or data.normalize)
        is_table = keeps_gaps or is_category.any()
        encoding = Encoding.of(numbers, is_category, random_state) if is_table else None
        labelled = EvaluationSet.of(source.target, numbers, max_samples, random_state, encoding)
        _warn_of_seen_labels(given)
    folds = labelled if MODEL_OF.keys() & requested else None
    selections = _fit_candidates(source, candidates, counts, folds)
    if "random" not in candidates:
        random = np.random.default_rng(random_state)
        draws = [random.permutation(varying)[: counts[-1]] for _ in range(n_random)]
        selections += [Selection("random", draw, counts) for draw in draws]
    everything = Selection(ALL, np.flatnonzero(~excluded), [int((~excluded).sum())])
    frame = measure(data, selections, everything, labelled, requested, random_state)
    return frame.groupby(["method", "m"], sort=False)[requested].mean().reset_index()


def suggest_m(curves: pd.DataFrame) -> pd.DataFrame:
    """Return each method's m after which more columns explain little more variance.

    That is the knee of the curve: the point farthest above the straight line from the origin to
    the curve's end. It is one of the m that were measured, and moves with their range. A curve
    that hardly bends has no knee in that range, and gets its largest m.

    Parameters
    ----------
    curves : DataFrame
        From `compare`.

    Returns
    -------
    DataFrame
        A row for each `method`, with `m` and the `explained_variance` there.

    Examples
    --------
    >>> curve = {"m": [1, 2, 3, 5, 10], "explained_variance": [0.4, 0.7, 0.9, 0.92, 0.95]}
    >>> suggest_m(pd.DataFrame(curve).assign(method="a"))
      method  m  explained_variance
    0      a  3                 0.9
    """
    if not isinstance(curves, pd.DataFrame) or not set(KNEE_COLUMNS) <= set(curves.columns):
        raise InputError(f"suggest_m takes a frame from compare, with {', '.join(KNEE_COLUMNS)}.")
    points = curves.loc[curves["method"] != ALL, KNEE_COLUMNS].reset_index(drop=True)
    knees = [_knee(curve) for _, curve in points.groupby("method", sort=False)]
    return points.loc[knees].reset_index(drop=True)


def _fit_candidates(
    source: EvaluationData,
    candidates: dict[str, Candidate],
    counts: list[int],
    labelled: EvaluationSet | None,
) -> list[Selection]:
    """Fit the selectors, and again in each fold those that read labels."""
    rows = source.floats.blocks.row_numbers()
    selectors = {
        name: source.with_count(item, counts[-1])
        for name, item in candidates.items()
        if isinstance(item, Selector)
    }
    cache = StageCache()
    fitted = {name: source.picks(selector, cache) for name, selector in selectors.items()}
    del cache  # the folds have other rows
    selections = []
    for name, item in candidates.items():
        order, in_folds = fitted[name] if isinstance(item, Selector) else item[: counts[-1]], None
        if labelled and isinstance(item, Selector) and reads_labels(item):
            folds = map(source.masked, labelled.training_rows(rows))
            with warnings.catch_warnings():  # the fit on all rows has said what holds for X
                warnings.simplefilter("ignore", SelectionWarning)
                in_folds = [fold.picks(selectors[name]) for fold in folds]
        reached = sorted({min(count, len(order)) for count in counts})
        selections.append(Selection(name, order, reached, in_folds))
    return selections


def _warn_of_seen_labels(given: dict[str, Any]) -> None:
    if seen := [name for name, it in given.items() if isinstance(it, Result) and it._record.labels]:
        warn(
            f"These were selected with labels: {listed(seen)}. Unless the rows are new to them, "
            "their figures are not held out, and are too high. Evaluate on other rows, or give "
            "the selector (--method), which is fitted inside each fold."
        )


def _by_name(selectors: Any) -> dict[str, Any]:
    """Return the selectors by name, from one, a list or a mapping. A second "bsfs" is "bsfs.1"."""
    if isinstance(selectors, Mapping):
        if ALL in selectors:
            raise InputError(f"The name {ALL!r} stands for all columns. Choose another.")
        return dict(zip(distinct_names(selectors), selectors.values(), strict=True))
    given = list(selectors) if isinstance(selectors, list | tuple) else [selectors]
    if not all(isinstance(item, Selector | Result) for item in given):
        raise InputError(
            "selectors must be selectors or results of dfs. Give any other selection by name, as "
            "its columns from best to worst: {'mine': [7, 2, 5]}."
        )
    methods = (item.method if isinstance(item, Result) else item._method for item in given)
    return dict(zip(distinct_names(methods), given, strict=True))


def _as_candidate(name: str, item: Any, source: EvaluationData) -> Candidate:
    if isinstance(item, Selector):
        return item
    if isinstance(item, Result):
        return columns_in(source.floats, item, item.selected)
    if hasattr(item, "fit") or not len(columns := source.listed(repr(name), item)):
        raise InputError(
            f"{name!r} must be a selector or a result of dfs, or a list of columns from best to "
            f"worst; got {item!r:.80}."
        )
    return columns


def _counts_for(m: Any, candidates: Iterable[Candidate], excluded: Array) -> list[int]:
    """Return the user's m, or round numbers up to the largest count that a candidate states."""
    available = int((~excluded).sum())
    if m is not None:
        return checked_counts(m, available)
    sizes = (
        item.n_features_to_select if isinstance(item, Selector) else len(item)
        for item in candidates
    )
    eligible = Eligibility.of(np.arange(len(excluded)), exclude=excluded)
    stated = {eligible.count_of(size) for size in sizes if size not in (None, DEFAULT_FRACTION)}
    if not stated:
        return counts_up_to(min(DEFAULT_LARGEST_COUNT, available))
    return sorted({*stated, *counts_up_to(max(stated))})


def _knee(curve: pd.DataFrame) -> int:
    m, explained = curve["m"], curve["explained_variance"]
    bend = explained / explained.max() - m / m.max()
    return bend.idxmax() if bend.max() >= LEAST_BEND else m.idxmax()
