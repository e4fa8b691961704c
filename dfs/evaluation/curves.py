"""Quality against the number of columns, beside baselines."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from dfs.blocks.job import job, reusing, stage
from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.estimators.baselines import VarianceSelector
from dfs.evaluation.contenders import (
    ALL,
    Contender,
    as_contender,
    by_name,
    counts_for,
    excluded_by_all,
    random_orders,
    settings_of,
    sized,
)
from dfs.evaluation.labelled import LABELLED_MEASURES, Exam
from dfs.evaluation.measuring import Entry, checked_measures, costs, measure
from dfs.evaluation.subject import Subject, reads_labels
from dfs.parameters import check_count
from dfs.plan.plan import check_job
from dfs.preprocessing.data import prepare_data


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
    """Measure selections of several sizes, beside variance, random columns and all columns.

    Each selector is copied and fitted once, at the largest m. One that reads labels is fitted
    again inside each fold, so that its `accuracy` is on rows that it has never seen.

    Parameters
    ----------
    X : whatever `fit` takes
    selectors : selector, Result, or a list or a dict of them
        A dict gives the names. Its values may also be lists of columns, best first. A result or
        a list is measured as it is, up to its length.
    labels : array of shape (n_samples,) or str, optional
        Classes, or the name of their column. Rows with NaN, None or "" are left out of the
        measures that need labels.
    m : int or list of int, optional
        By default 1, 2, 3, 5, 10, 20, … up to the largest count that a selector states, or to 200.
    measures : str or list of str, optional
        Only these columns of the frame.
    scale : str, default "auto"
        The scaling under which all selections are measured, whichever they were made under.
    nan_policy : {"raise", "mean"}, optional
        For the measures and the baselines. By default "mean" if any selector has that.
    n_random : int, default 5
        The draws of which "random" is the mean.
    max_samples : int, optional
        Cluster and classify a seeded sample of this many labelled rows.
    missing_label : number or str, optional
        Another mark of a row without a label, such as −1. By default, that of the selectors.
    random_state : int, default 0

    Returns
    -------
    DataFrame
        A row for each `method` and `m`, and one for "all". Every measure is between 0 and 1.

        explained_variance
            The share of all columns' variance that least squares on the selection recovers.
        neighbors_preserved
            The share of a row's 10 nearest neighbours that it keeps, among at most 5,000 rows.
        redundancy
            The mean absolute correlation between two selected columns. Lower is better.
        nmi, clustering_accuracy, cluster_entropy
            With labels. Medians over runs of k-means: the agreement with the classes, the share
            of rows that the best pairing of clusters and classes gets right, and the normalised
            entropy of the clusters' sizes.
        accuracy
            With labels. That of a linear SVM, over five stratified folds.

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
    given, wanted = by_name(selectors), checked_measures(measures, labels is not None)
    markers = [missing_label, *settings_of(given.values(), "missing_label")]
    subject = Subject.open(X, labels, next((it for it in markers if it is not None), None))
    exam = None
    if subject.labels is not None and set(wanted) & set(LABELLED_MEASURES):
        exam = Exam.of(subject.labels, max_samples, random_state)

    names = subject.matrix.feature_names
    excluded = excluded_by_all(given.values(), names)
    if nan_policy is None:
        nan_policy = "mean" if "mean" in settings_of(given.values(), "nan_policy") else "raise"
    contenders = {name: as_contender(name, item, names) for name, item in given.items()}
    counts = counts_for(m, contenders.values(), excluded)
    contenders.setdefault("variance", VarianceSelector(exclude=excluded, nan_policy=nan_policy))
    _check_ready(subject, contenders, counts[-1])
    check_job(subject.matrix, partial(costs, n_orders=len(contenders) + n_random, count=counts[-1]))

    with stage("moments"):
        data = prepare_data(
            subject.matrix, scale, excluded=excluded, nan_policy=nan_policy, seed=random_state
        )
    varying = np.flatnonzero(data.survey.active)
    if not len(varying):
        raise InputError("Every column is constant or excluded, so there is nothing to compare.")
    counts = sorted({min(count, len(varying)) for count in counts})
    entries = _entries(subject, contenders, counts, exam if "accuracy" in wanted else None)
    if "random" not in contenders:
        draws = random_orders(varying, counts[-1], n_random, random_state)
        entries += [Entry("random", draw, counts) for draw in draws]
    everything = Entry(ALL, np.flatnonzero(~excluded), [int((~excluded).sum())])
    rows = measure(data, entries, everything, exam, wanted, random_state)
    return pd.DataFrame(rows).groupby(["method", "m"], sort=False)[wanted].mean().reset_index()


def _check_ready(subject: Subject, contenders: dict[str, Contender], count: int) -> None:
    for contender in contenders.values():
        if isinstance(contender, Selector):
            subject.check(sized(contender, count, subject.matrix.feature_names))


def _entries(
    subject: Subject, contenders: dict[str, Contender], counts: list[int], exam: Exam | None
) -> list[Entry]:
    """Fit the selectors, and again in each of the exam's folds those that read labels."""
    names, n_rows = subject.matrix.feature_names, subject.matrix.n_rows
    resized = {
        name: sized(item, counts[-1], names) if isinstance(item, Selector) else item[: counts[-1]]
        for name, item in contenders.items()
    }
    with reusing():
        orders = {
            name: subject.picks(item) if isinstance(item, Selector) else item
            for name, item in resized.items()
        }
    entries = []
    for name, item in resized.items():
        in_folds = None
        if exam and isinstance(item, Selector) and reads_labels(item):
            in_folds = [subject.subset(rows).picks(item) for rows in exam.training_rows(n_rows)]
        reached = sorted({min(count, len(orders[name])) for count in counts})
        entries.append(Entry(name, orders[name], reached, in_folds))
    return entries
