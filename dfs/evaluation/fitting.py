"""Data that is opened once and fitted many times, by copies of a selector at several sizes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags

from dfs.blocks.checkpoint import NO_CACHE, StageCache
from dfs.blocks.mask import RowMask
from dfs.dataset.dataset import Dataset
from dfs.dataset.target import Target
from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.io.opening import open_dataset, open_floats, warn_of_reading
from dfs.io.target import as_target
from dfs.parameters import check_count
from dfs.result.result import Result
from dfs.selection.columns import resolve_columns
from dfs.types import Array

ROUND_COUNTS = [1, 2, 3, 5, *(digit * 10**power for power in range(1, 8) for digit in (1, 2, 3, 5))]


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """X and its labels."""

    dataset: Dataset
    floats: Dataset
    """The same, as a fit reads it."""
    target: Target | None

    @classmethod
    def open(cls, X: Any, labels: Any, missing_label: Any = None) -> EvaluationData:
        """Open X, and the `labels`, which are None, an array, or the name of a column."""
        set_aside = isinstance(labels, str) and not isinstance(X, Dataset)
        dataset = open_dataset(X, labels=labels if set_aside else ())
        warn_of_reading(dataset)
        dataset = replace(dataset, set_aside={}, notes=())  # or every fit would warn again
        if labels is None:
            return cls(dataset, open_floats(dataset), None)
        target = as_target(labels, dataset, missing_label)
        return cls(dataset, open_floats(dataset), replace(target, blocks=target.blocks.persist()))

    def masked(self, mask: RowMask) -> EvaluationData:
        """Return only the marked rows. They stay as lazy as the whole."""
        part = replace(self.dataset.masked(mask), origin=None)
        target = self.target and self.target.masked(mask)
        return EvaluationData(part, open_floats(part), target)

    def check(self, selector: Selector) -> None:
        """Refuse now what its fit would refuse, so that no other fit is wasted."""
        if reads_labels(selector) and self.target is None:
            raise InputError(
                f"This {type(selector).__name__} reads labels. Give labels= (--labels NAME)."
            )
        selector.plan(self.dataset)

    def picks(self, selector: Selector, cache: StageCache = NO_CACHE) -> Array:
        """Return the columns that a copy of the selector picks, in order."""
        labels = self.target.as_array() if self.target and reads_labels(selector) else None
        return clone(selector)._picks(self.dataset, labels, cache)


def reads_labels(selector: Selector) -> bool:
    return bool(get_tags(selector).target_tags.required)


def check_selector(selector: Any) -> None:
    if not isinstance(selector, Selector):
        raise InputError(
            f"Expected a selector of dfs, such as dfs.MarkovSelector(); got {selector!r:.80}."
        )


def settings_of(given: Iterable[Any], parameter: str) -> list[Any]:
    """Return the value of this parameter in each selector or result, or else None."""
    return [
        item.parameters.get(parameter)
        if isinstance(item, Result)
        else getattr(item, parameter, None)
        for item in given
        if isinstance(item, Selector | Result)
    ]


def first_in_use(given: Iterable[Any], parameter: str, choices: Iterable[str]) -> str | None:
    """Return the first of the choices that any selector has for this parameter."""
    settings = settings_of(given, parameter)
    return next((choice for choice in choices if choice in settings), None)


def excluded_by_all(given: Iterable[Any], names: Array) -> Array:
    """Return the mask of the columns that no selector may pick, and so no baseline either."""
    excluded = np.zeros(len(names), bool)
    if each := [resolve_columns("exclude", it, names) for it in settings_of(given, "exclude")]:
        excluded[reduce(np.intersect1d, each)] = True
    return excluded


def with_count(selector: Selector, count: int, names: Array) -> Selector:
    """Return the selector with this count. A prefix is a selection, so one fit serves all m."""
    if selector.budget is not None or getattr(selector, "min_r2", None) is not None:
        return selector  # its own limits decide
    kept = len(resolve_columns("keep", selector.keep, names))
    allowed = len(names) - len(resolve_columns("exclude", selector.exclude, names))
    return clone(selector).set_params(n_features_to_select=max(kept, min(count, allowed)))


def counts_up_to(largest: int) -> list[int]:
    """Return round numbers, and then the largest.

    >>> counts_up_to(40)
    [1, 2, 3, 5, 10, 20, 30, 40]
    """
    return [*(count for count in ROUND_COUNTS if count < largest), largest]


def checked_counts(m: Any, available: int) -> list[int]:
    """Return the user's one count or several, distinct and ascending."""
    counts = list(m) if np.iterable(m) and not isinstance(m, str) else [m]
    if not counts:
        raise InputError("m is empty. Give at least one number of columns.")
    for count in counts:
        check_count("Each m", count)
    if max(counts) > available:
        raise InputError(f"m={max(counts)} is more than the {available} columns to choose from.")
    return sorted(set(map(int, counts)))
