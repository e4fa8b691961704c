"""Whether the saved classifier recalls each label in new rows as well as the run said."""

from __future__ import annotations

import numpy as np

from dfs.blocks.job import job, stage
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError, warn
from dfs.estimators.checking import Promise, is_beyond_chance
from dfs.io.target import as_target
from dfs.kernels.classifier import Classifier, outcomes
from dfs.kernels.moments import is_labelled
from dfs.result.groups import NOT_MEASURED, groups_of
from dfs.result.prediction import picked_blocks
from dfs.result.record import summary_of
from dfs.result.result import Result
from dfs.selection.separation import Separation
from dfs.types import Array, Block

ALL_GROUPS = "all groups"


def promises_of_groups(
    result: Result, dataset: Dataset, labels: str | None, tolerance: float
) -> list[Promise]:
    """Return the recall of all rows together, and then that of each label, the worst first."""
    if (groups := groups_of(result)) is None or not groups.are_labels:
        return []
    if groups.verdict is None or labels not in dataset.label_names:
        why = "The new rows have no labels (--labels)." if groups.verdict else NOT_MEASURED
        warn(f"Only the picks can be checked, and not the groups. {why}")
        return []
    objective, verdict = summary_of(result).criterion, groups.verdict
    assert isinstance(objective, Separation)
    target = as_target(labels, dataset, result.parameters.get("missing_label"))
    target = target.cut_at(edges) if (edges := result._record.target_edges) else target
    with job(), stage("checking"):
        if target.n_labelled and target.is_numeric == (objective.names.dtype == object):
            raise InputError("The labels must be all numbers or all text, as in the run.")
        blocks = picked_blocks(result, dataset)
        taken_for, n_new = blocks.reduce(_tally, target.values, objective.names, verdict.classifier)
    if n_new:
        warn(f"Rows with a label that the run never saw, and cannot predict: {n_new:,}.")
    n_rows, expected = taken_for.sum(axis=1), verdict.recall
    judged = np.flatnonzero((n_rows > 0) & ~np.isnan(expected))
    if not len(judged):
        return []
    found, n_rows = taken_for.diagonal()[judged] / n_rows[judged], n_rows[judged]
    expected, n_tested = expected[judged], verdict.n_tested[judged]
    # Rows of many groups together can show what too few of each cannot. A group that was measured
    # on few rows makes the whole less sure, by its share of the new rows.
    shares = n_rows / n_rows.sum()
    figures = [
        (
            ALL_GROUPS,
            shares @ expected,
            shares @ found,
            n_rows.sum(),
            1 / (shares**2 @ (1 / n_tested)),
        ),
        *sorted(
            zip(np.array(groups.names)[judged], expected, found, n_rows, n_tested, strict=True),
            key=lambda it: it[2] - it[1],
        ),
    ]
    return [
        Promise(
            "recall",
            str(name),
            float(was),
            float(now),
            bool(is_beyond_chance(1 - now, 1 - was + tolerance, count, int(tested), len(figures))),
        )
        for name, was, now, count, tested in figures
    ]


def _tally(block: Block, labels: Array, names: Array, classifier: Classifier) -> tuple[Array, int]:
    """Return the rows of each group that were taken for each, and the number with a new label."""
    known = np.isin(labels, names)
    rows = np.flatnonzero(known)
    taken_for, _ = outcomes(block[rows], np.searchsorted(names, labels[rows]), classifier)
    return taken_for, int((is_labelled(labels) & ~known).sum())
