"""How well any list of columns tells each group of rows, as a fit measures its own picks."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dfs.blocks.job import job, stage
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Classes
from dfs.errors import InputError, warn
from dfs.estimators.targets import quantile_edges
from dfs.evaluation.fitting import EvaluationData
from dfs.io.opening import open_input
from dfs.io.options import KnownColumns, ReadOptions
from dfs.io.roles import with_roles
from dfs.io.target import as_target
from dfs.kernels.batches import batch_sums
from dfs.kernels.block import as_dense, reciprocal, take_columns, take_rows
from dfs.kernels.counts import holds_counts
from dfs.kernels.expression import GroupCounts, block_group_counts
from dfs.kernels.moments import UNLABELLED
from dfs.kernels.sample import GroupSample, drawn_rows, sample_size, sampling_rates
from dfs.parameters import check_count, listed
from dfs.result.groups import Groups
from dfs.selection.expression import Markers
from dfs.selection.verdict import Trial
from dfs.types import Array, Block

MOST_FOLDS = 10


@job()
def per_group(
    X: Any,
    columns: Any,
    labels: Any,
    *,
    split_by: Any = None,
    missing_label: Any = None,
    random_state: int = 0,
) -> pd.DataFrame:
    """Return how well some columns tell each group of rows, as measured on held-out rows.

    One pass takes a sample of at most 12,000 rows, in which small groups are whole. The rule
    sees only the listed columns. Give counts raw. These rows flatter a list chosen on them.

    Parameters
    ----------
    X : whatever `fit` takes
    columns : indices, names, patterns or a mask
    labels : array of shape (n_samples,) or str
        Each row's group, or the name of that column. Rows without one are left out.
    split_by : like `labels`, optional
        Each row's donor, site or day. Each fold then holds out whole ones, so a group that only
        one of them has is never recalled.
    missing_label : number or str, optional
        Another mark of a row without a label, such as −1.
    random_state : int, default 0

    Returns
    -------
    DataFrame
        As from `Result.groups`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> per_group(X, ["flavanoids", "proline"], y)["size"].tolist()
    [59, 71, 48]
    """
    check_count("random_state", random_state, least=0)
    if labels is None:
        raise InputError("Figures for each group need the groups. Give labels (--labels NAME).")
    named = {it for it in (labels, split_by) if isinstance(it, str)}
    opened = open_input(X, ReadOptions(known=KnownColumns(labels=named, needs_numbers=False)))
    opened = with_roles(opened, labels, split_by, identifiers=False, categories=False)
    source = EvaluationData.open(opened, labels, [columns], missing_label)
    dataset, target = source.floats, source.target
    assert target is not None
    if not len(picks := np.sort(source.listed("columns", columns))):
        raise InputError("The list of columns is empty.")
    if edges := quantile_edges(target, random_state):
        target = target.cut_at(edges)
    classes, donors = target.blocked_like(dataset.blocks).classes, _donors(split_by, dataset)
    with stage("sample"):
        sample, counts = _sample(dataset, picks, classes, donors, random_state)
    if np.isinf(sample.raw.data if sparse.issparse(sample.raw) else sample.raw).any():
        raise InputError("The listed columns have infinity. Replace it, with NaN if it is unknown.")
    names, is_category = target.in_own_type(classes.names), source.is_category
    of_counts = (dataset.is_sparse or dataset.is_annotated) and holds_counts(sample.raw)
    trial = Trial(sample, picks, names, is_category, of_counts, random_state, np.arange(len(names)))
    with stage("verdict"):
        folds = _folds_of_donors(sample, names) if donors else trial.folds(len(picks))
        verdict = trial.verdict(picks, folds, None)
    means = _means(sample, len(names)) * ~is_category[picks]
    markers = Markers.among(picks, counts) if of_counts else None
    nonzero = counts.detections * reciprocal(1.0 * counts.cells)[:, None]
    groups = Groups(names, counts.cells, True, picks, means, nonzero, verdict, markers)
    return groups.to_frame(dataset.feature_names)


def _donors(split_by: Any, dataset: Dataset) -> Classes | None:
    if split_by is None:
        return None
    given = as_target(split_by, dataset, name="split_by").blocked_like(dataset.blocks)
    return replace(given, is_partial=True).classes  # too few are refused with the folds


def _sample(
    dataset: Dataset, picks: Array, classes: Classes, donors: Classes | None, seed: int
) -> tuple[GroupSample, GroupCounts]:
    """Return a sample with any donors as its batches, and the sums of each whole group."""
    owners = (donors or classes).codes
    groups = classes.codes.map(_where_known, owners)
    sizes = groups.reduce(_sizes, classes.count)
    rates = np.append(sampling_rates(sizes, sample_size(4 * len(picks))), 0)  # the unlabelled
    blocks = dataset.blocks
    return blocks.reduce(_drawn, blocks.row_numbers(), groups, owners, picks, rates, seed)


def _where_known(groups: Array, donors: Array) -> Array:
    return np.where(donors == UNLABELLED, UNLABELLED, groups)


def _sizes(groups: Array, count: int) -> Array:
    return np.bincount(groups[groups != UNLABELLED], minlength=count)


def _drawn(
    block: Block,
    numbers: Array,
    groups: Array,
    donors: Array,
    picks: Array,
    rates: Array,
    seed: int,
) -> tuple[GroupSample, GroupCounts]:
    rows, known = drawn_rows(numbers, groups, rates, seed), np.flatnonzero(groups != UNLABELLED)
    values = take_rows(take_columns(block, picks), rows)
    counts = block_group_counts(take_rows(block, known), groups[known], len(rates) - 1, picks)
    return GroupSample(groups[rows], values, batches=donors[rows]), counts


def _folds_of_donors(sample: GroupSample, names: Array) -> Array:
    """Return each row's fold. A donor goes to the fold that has least of its groups so far."""
    assert sample.batches is not None
    donors, places = np.unique(sample.batches, return_inverse=True)
    if len(donors) < 2:
        raise InputError(
            "split_by (--split-by) has only one value among the labelled rows, and it takes at "
            "least two to hold one out. Leave it out, or name another column."
        )
    counts = np.zeros((len(donors), len(names)))
    np.add.at(counts, (places, sample.groups), 1)
    if len(lonely := names[np.count_nonzero(counts, axis=0) == 1]):
        warn(
            "These groups have rows under only one value of split_by, so they are unknown while "
            f"it is held out, and are never recalled: {listed(lonely)}."
        )
    shares = counts * reciprocal(counts.sum(axis=0))
    loads, folds = np.zeros((min(len(donors), MOST_FOLDS), len(names))), np.zeros(len(donors), int)
    for donor in np.argsort(-shares.sum(axis=1), kind="stable"):
        folds[donor] = np.lexsort([loads.sum(axis=1), loads @ shares[donor]])[0]
        loads[folds[donor]] += shares[donor]
    return folds[places]


def _means(sample: GroupSample, count: int) -> Array:
    """Return each group's mean in each column, over the values that are there."""
    values = as_dense(sample.raw).astype(np.float64)
    sizes = batch_sums(1.0 * ~np.isnan(values), sample.groups, count)
    return batch_sums(np.nan_to_num(values), sample.groups, count) * reciprocal(sizes)
