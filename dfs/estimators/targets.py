"""What y is: classes, a quantity whose deciles are the classes, or nothing that can be told."""

from dataclasses import replace
from typing import Any

import numpy as np

from dfs.dataset.columns import as_arrow
from dfs.dataset.dataset import Dataset, typed_features
from dfs.dataset.target import Target
from dfs.errors import InputError, warn
from dfs.io.roles import FIRST_ROWS, first_row_count, is_identifier
from dfs.parameters import listed
from dfs.result.result import Result
from dfs.selection.eligibility import Eligibility
from dfs.types import Array

FEW_VALUES, MOST_CLASSES = 20, 1000
SAMPLED_LABELS, SUSPECTING_ROWS = 100_000, 1000
N_QUANTILES, ROWS_A_QUANTILE = 10, 10
WIDEST_READ = 2**18
"""Wider rows are not read before a plan has found that they fit in memory."""


def as_classes(target: Target, y: Any, seed: int, like: Result | None) -> Target:
    """Return the target with a quantity cut into classes, at the same edges as in any result."""
    if like is None:
        _check_target(target, y if isinstance(y, str) else getattr(y, "name", None))
    edges = quantile_edges(target, seed) if like is None else like._record.target_edges
    return target.cut_at(edges) if edges else target


def _check_target(target: Target, name: Any) -> None:
    called = f"The target {name!r}" if isinstance(name, str) else "y"
    if not target.n_labelled:
        raise InputError(
            f"{called} is all missing. None of the {target.blocks.n_rows:,} rows has a label."
        )
    first = target.values.take(np.arange(min(target.blocks.n_rows, FIRST_ROWS)))
    first = first if target.is_numeric else first[first != ""]
    if is_identifier(name if isinstance(name, str) else "", as_arrow(first)):
        raise InputError(
            f"{called} is an identifier: it has different values in nearly all rows, so it does "
            "not hold classes. Name the column that is to be predicted, or give no labels. To "
            "keep a column out without using it, use exclude= (--exclude)."
        )


def without_copies_of(target: Target, dataset: Dataset, asked: Eligibility) -> Eligibility:
    """Exclude a matrix's columns that equal y. Unlike a table's, they must keep their places."""
    blocks = dataset.blocks
    # A Dask array may be costly to compute.
    is_at_hand = blocks.is_loaded or (dataset.origin and dataset.n_features <= WIDEST_READ)
    if dataset.is_sparse or typed_features(dataset) or not (is_at_hand and target.is_numeric):
        return asked
    first = np.arange(min(first_row_count(dataset.shape), SUSPECTING_ROWS))
    are_free = ~(asked.excluded | asked.is_kept)
    if not (are_free & (_differences(blocks.take(first), target.values.take(first)) == 0)).any():
        return asked
    copies = are_free & (blocks.reduce(_differences, target.values) == 0)
    if not copies.any() or (copies | asked.barred).all():
        return asked
    names = listed(dataset.feature_names[copies])
    warn(f"These columns are the same as y, so they take no part unless keep has them: {names}.")
    return replace(asked, excluded=asked.excluded | copies)


def _differences(block: Array, labels: Array) -> Array:
    """Return each column's labelled rows that differ from the label, in float32."""
    with np.errstate(over="ignore"):
        differ = block.astype(np.float32, copy=False) != labels.astype(np.float32)[:, None]
    return np.count_nonzero(differ[~np.isnan(labels)], axis=0)


def quantile_edges(target: Target, seed: int) -> list[float]:
    """Return the upper ends of all deciles but the last, or nothing if y holds classes."""
    if not target.is_numeric:
        return []
    values = target.sample(SAMPLED_LABELS, seed)[1]
    if not _is_quantity(*np.unique(values, return_counts=True)):
        return []
    count = min(max(len(values) // ROWS_A_QUANTILE, 2), N_QUANTILES)
    edges = np.unique(np.quantile(values, np.arange(1, count) / count, method="lower"))
    if edges[0] == edges[-1] == values.max():  # nearly all rows have the highest value
        return [float(values[values < edges[0]].max())]
    if len(edges) < count // 2:  # most rows have one value, and the others have a range too
        others = values[~np.isin(values, edges)]
        cuts = np.linspace(0, 1, min(count // 2, len(others) // ROWS_A_QUANTILE) + 1)[1:-1]
        edges = np.union1d(edges, np.quantile(others, cuts, method="lower"))
    return edges[edges < values.max()].tolist()


def _is_quantity(values: Array, counts: Array) -> bool:
    """Return whether numbers are amounts. Codes of classes are few, count up, or all repeat."""
    has_fractions = bool((values % 1).any())
    if len(values) <= FEW_VALUES:
        return has_fractions and len(values) > max(counts.sum() / 2, 2)
    has_gaps = values[-1] - values[0] >= len(values)
    signs = [has_gaps, (counts == 1).any(), len(values) > MOST_CLASSES]
    return has_fractions or sum(signs) >= 2
