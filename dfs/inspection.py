"""What is wrong with a data set, and what to do about it."""

from __future__ import annotations

from dataclasses import dataclass

from sklearn.utils import get_tags

from dfs.blocks.job import job, stage
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.kernels.moments import ColumnStats
from dfs.parameters import listed
from dfs.preprocessing.batches import within_labels
from dfs.preprocessing.prepare import FirstPass, refused_missing
from dfs.preprocessing.repairs import describe, describe_batches
from dfs.types import Array


@dataclass(frozen=True)
class Problem:
    kind: str
    message: str
    refused: bool = False
    """Whether the fit would end in an error."""


def storage_problems(dataset: Dataset) -> list[Problem]:
    """Return the problems that are known without reading the values."""
    messages = *dataset.storage.missing_chunks, *dataset.storage.problems
    return [Problem("storage", message) for message in messages]


@job()
def value_problems(
    dataset: Dataset,
    selector: Selector,
    labels: str | None,
    batch: str | None,
    is_auto: bool = False,
) -> list[Problem]:
    """Return the problems that this selector would meet while it prepares the data."""
    if get_tags(selector).target_tags.required and labels is None:
        return [Problem("labels", "This method needs labels: give --labels NAME.", refused=True)]
    context = selector._context(dataset, selector._labels_to_read(labels), batch)
    options = selector._preparation(selector._algorithm(context), context)
    options["with_gram"] = False
    nan_policy, max_batch_variance = options.pop("nan_policy"), options.pop("max_batch_variance")
    excluded, names = context.eligibility.excluded, dataset.feature_names
    batches = within_labels(context.batch, context.target)
    # Under auto, missing values turn BSFS into separation, which takes them.
    would_separate = is_auto and selector._method == "bsfs" and selector.scale == "auto"
    takes_missing = getattr(selector, "_may_recode", would_separate) and not dataset.is_sparse
    with stage("reading"):
        try:
            first = FirstPass.of(context.dataset, batch=batches, excluded=excluded, **options)
        except InputError as error:
            message = f"{error} Restore the input, or write it again."
            return [Problem("unreadable", message, refused=True)]
        problems = _bad_values(first.found.stats, names, nan_policy, excluded, takes_missing)
        if context.recodes or (takes_missing and first.found.stats.missing.any()):
            return problems
        if (negative := first.refusals(nan_policy).get("negative_counts")) is not None:
            return [*problems, Problem("negative_counts", negative, refused=True)]
        try:
            data = first.finish(max_batch_variance)
        except InputError as error:
            return [*problems, Problem("values", str(error), refused=True)]
    found = describe(data, context.numbers_in_input) | describe_batches(data)
    return problems + [Problem(kind, message) for kind, message in found.items()]


def _bad_values(
    stats: ColumnStats, names: Array, nan_policy: str, excluded: Array, takes_missing: bool
) -> list[Problem]:
    problems = []
    if stats.missing.any() and takes_missing and nan_policy == "raise":
        message = (
            f"Missing values: {stats.missing.sum():,}, in {listed(names[stats.missing > 0])}. "
            "Separation takes them as they are. Other methods need --nan-policy mean."
        )
        problems.append(Problem("missing_values", message))
    elif stats.missing.any():
        message = (
            f"Missing values: {stats.missing.sum():,}, in {listed(names[stats.missing > 0])}. "
            "--nan-policy mean fills each with its column's mean; --exclude leaves columns out"
        )
        empty = (stats.missing == stats.moments.count).any()
        message += ", as --nan-policy drop_empty does those that have no value." if empty else "."
        refused = bool(refused_missing(stats, nan_policy).any())
        problems.append(Problem("missing_values", message, refused))
    if stats.infinite.any():
        message = (
            f"Infinite values: {stats.infinite.sum():,}, in {listed(names[stats.infinite > 0])}. "
            "Replace them, or leave the columns out with --exclude."
        )
        problems.append(Problem("infinite_values", message, refused=True))
    is_partly_missing = (stats.missing > 0) & (stats.missing < stats.moments.count)
    varies = (stats.low < stats.high) | (is_partly_missing & takes_missing)
    if (constant := ~varies & ~excluded).any():
        message = (
            f"Constant columns: {constant.sum():,}, namely {listed(names[constant])}. They are "
            f"ranked last, so keep -k at or below the {varies.sum():,} that vary."
        )
        problems.append(Problem("constant_columns", message, refused=not varies.any()))
    return problems
