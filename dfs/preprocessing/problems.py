"""What preparing the data found, in words. A fit warns of it, and `dfs inspect` lists it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dfs.parameters import listed
from dfs.preprocessing.data import PreparedData
from dfs.preprocessing.dirty_rows import DroppedRows
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.io.target import Target

MOST_OVERLAP = 0.9


def describe(data: PreparedData, numbers: Callable[[Array], Array] = np.asarray) -> dict[str, str]:
    """A message for each kind of problem. `numbers` gives those of rows in the whole input."""
    found = data.findings
    problems = {} if found.dropped is None else _dropped_rows(found.dropped, numbers)

    def of_columns(kind: str, mask: Array | None, title: str, explanation: str) -> None:
        if mask is not None and mask.any():
            names = listed(data.matrix.feature_names[mask])
            problems[kind] = f"{title}: {mask.sum():,}, namely {names}. {explanation}"

    of_columns(
        "nearly_constant_columns",
        data.nearly_constant,
        "Nearly constant columns",
        "Each has one value, or is missing, in at least 98% of the rows, and no other column "
        "agrees with it. They are kept out of the graph, and picked last unless keep names them.",
    )
    of_columns(
        "rounding",
        found.rounding,
        "Columns that are constant but for rounding",
        "They are ranked last. If their last digits matter, subtract the common part and store "
        "them as float64.",
    )
    of_columns(
        "heavy_tails",
        found.heavy_tailed,
        "Columns with heavy tails",
        "A few extreme values hold most of their variance, and can decide the picks. "
        "scale='rank' (--scale rank) puts that right.",
    )
    if found.raw_counts:
        problems["raw_counts"] = (
            "X holds raw counts, so the picks will follow how deeply each cell was read, and the "
            "most abundant genes. For a gene panel use SeparationSelector (--method separation); "
            "or give this selector normalize='counts' (--normalize counts)."
        )
    if found.fractional_counts:
        problems["fractional_counts"] = (
            "X's values are not whole, but too large to be logarithms. If they are corrected or "
            "scaled counts, such as CPM, give normalize='counts' (--normalize counts), or the "
            "picks will follow the most abundant genes."
        )
    if found.logged_twice:
        problems["logged_twice"] = (
            "X is normalised as counts, but its values are small and not whole, as logarithms "
            "are. Give the counts themselves, such as AnnData's layer of them, or fit without "
            "normalize='counts' (--normalize counts)."
        )
    return problems


def _dropped_rows(dropped: DroppedRows, numbers: Callable[[Array], Array]) -> dict[str, str]:
    problems = {}
    if dropped.n_outliers:
        problems["outlying_rows"] = (
            f"Outlying rows: {dropped.n_outliers:,}, namely row "
            f"{listed(numbers(dropped.outliers), total=dropped.n_outliers)} (counting from 0). "
            "They are far from all others in many columns at once, as with a missing-value code "
            "such as 9999, and are left out of the fit."
        )
    if dropped.n_copies:
        row, count = dropped.commonest
        problems["duplicate_rows"] = (
            f"Duplicate rows: {dropped.n_copies:,} of {dropped.n_rows:,} are copies of an "
            f"earlier row; row {numbers(np.array([row]))[0]} (counting from 0) has the most, "
            f"{count:,}. Each distinct row counts once in the fit."
        )
    return problems


def describe_batches(data: PreparedData, labels: Target | None) -> dict[str, str]:
    if data.centring is None:
        return {}
    problems, explained = {}, np.flatnonzero(data.batch_columns)
    if len(explained):
        worst_first = explained[np.argsort(-data.batch_variance[explained], kind="stable")]
        problems["batch_columns"] = (
            f"Columns that the batch explains: {len(explained):,}, namely "
            f"{listed(data.matrix.feature_names[worst_first])}. They are passed over while others "
            "remain. If the batches hold different groups, these may be real markers: "
            "max_batch_variance=1 (--max-batch-variance 1) admits them."
        )
    if labels is not None and data.centring.batches.overlap_with(labels) > MOST_OVERLAP:
        problems["confounded_batch"] = (
            "The batch coincides with the labels: some classes share hardly any batch with the "
            "others. Centring within batches removes what tells those apart, so their markers are "
            "lost. Leave out batch, or give one that cuts across the labels."
        )
    return problems
