"""Data that is opened once and fitted many times, by copies of a selector at several sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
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
from dfs.estimators.auto import OF_THE_SAMPLE_GRAPH, AutoSelector
from dfs.estimators.base import Selector, is_default
from dfs.estimators.separation import SeparationSelector
from dfs.io.opening import open_floats, open_input, warn_of_reading
from dfs.io.options import KnownColumns, ReadOptions
from dfs.io.roles import as_it_is, with_categories, with_roles
from dfs.io.target import as_target
from dfs.parameters import check_count
from dfs.result.result import Result
from dfs.selection.columns import ColumnFinder
from dfs.types import Array

ROUND_COUNTS = [1, 2, 3, 5, *(digit * 10**power for power in range(1, 8) for digit in (1, 2, 3, 5))]


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """X and its labels."""

    dataset: Dataset
    floats: Dataset
    """The same, as a fit reads it."""
    target: Target | None
    numbered: Array
    """The features as the reader gives them, which the numbers in a list of columns count."""
    set_aside: tuple[str, ...]
    """The columns of a table that are no features. A selector may exclude them all the same."""

    @classmethod
    def open(
        cls, X: Any, labels: Any, given: Collection[Any], missing_label: Any = None
    ) -> EvaluationData:
        """Open X for the `given` selections, and the `labels`: None, an array, or a column's name.

        A table has its categories, and not its identifiers, if any selection has them so.
        """
        as_it_comes, named = any(map(takes_categories, given)), isinstance(labels, str)
        known = KnownColumns(labels={labels} if named else set(), needs_numbers=not as_it_comes)
        dataset = open_input(X, ReadOptions(known=known))
        numbered = dataset.feature_names
        dataset = reduce(_with_picks_of, given, dataset) if dataset.table.names else dataset
        dataset = with_roles(dataset, labels, None, identifiers=as_it_comes, categories=as_it_comes)
        warn_of_reading(dataset)
        set_aside = tuple(dataset.set_aside)
        dataset = replace(dataset, set_aside={}, notes=())  # or every fit would warn again
        target = None if labels is None else as_target(labels, dataset, missing_label)
        target = target and replace(target, blocks=target.blocks.persist())
        return cls(dataset, open_floats(dataset), target, numbered, set_aside)

    def masked(self, mask: RowMask) -> EvaluationData:
        """Return only the marked rows. They stay as lazy as the whole."""
        part = replace(self.dataset.masked(mask), origin=None)
        target = self.target and self.target.masked(mask)
        return replace(self, dataset=part, floats=open_floats(part), target=target)

    @property
    def is_category(self) -> Array:
        categories = set(self.dataset.categories)
        return np.array([name in categories for name in self.dataset.feature_names])

    def columns(self, option: str, given: Any) -> Array:
        return self._finder.find(option, given, None, self.set_aside)

    def listed(self, option: str, given: Any) -> Array:
        """Return the places of a user's own selection."""
        names = self.floats.feature_names
        if np.asarray(given).dtype.kind in "biu" and not np.array_equal(names, self.numbered):
            given = self.numbered[ColumnFinder(self.numbered).find(option, given)]
        return self._finder.find(option, given)

    @property
    def _finder(self) -> ColumnFinder:
        return ColumnFinder(self.floats.feature_names, self.floats.ids, self.floats.var)

    def check(self, selector: Selector) -> None:
        """Refuse now what its fit would refuse, so that no other fit is wasted."""
        if get_tags(selector).target_tags.required and self.target is None:
            raise InputError(
                f"This {type(selector).__name__} reads labels. Give labels= (--labels NAME)."
            )
        selector, dataset, _ = self._suited(selector)
        selector.plan(as_it_is(dataset), self._labels_for(selector))

    def picks(self, selector: Selector, cache: StageCache = NO_CACHE) -> Array:
        """Return the columns that a copy of the selector picks, in order."""
        selector, dataset, places = self._suited(selector)
        is_alike = not self.dataset.categories  # fits that share a cache must have the same columns
        cache = cache if is_alike else NO_CACHE
        return places[selector._picks(dataset, self._labels_for(selector), cache)]

    def with_count(self, selector: Selector, count: int) -> Selector:
        """Return the selector with this count. A prefix is a selection, so one fit serves all m."""
        if selector.budget is not None or getattr(selector, "min_r2", None) is not None:
            return selector  # its own limits decide
        kept = len(self.columns("keep", selector.keep))
        allowed = np.setdiff1d(self._usable(selector), self.columns("exclude", selector.exclude))
        return clone(selector).set_params(n_features_to_select=max(kept, min(count, len(allowed))))

    def excluded_by_all(self, given: Iterable[Any]) -> Array:
        """Return the mask of the columns that no selector may pick, and so no baseline either."""
        excluded = np.zeros(self.floats.n_features, bool)
        if each := [self.columns("exclude", it) for it in settings_of(given, "exclude")]:
            excluded[reduce(np.intersect1d, each)] = True
        return excluded

    def _labels_for(self, selector: Selector) -> Any:
        return self.target.as_array() if self.target and reads_labels(selector) else None

    def _usable(self, selector: Selector) -> Array:
        return np.flatnonzero(~self.is_category | takes_categories(selector))

    def _suited(self, selector: Selector) -> tuple[Selector, Dataset, Array]:
        """Return a copy of the selector, the columns that it can use, and their places."""
        selector, dataset, places = clone(selector), self.dataset, self._usable(selector)
        if not len(places):
            raise InputError(
                f"This {type(selector).__name__} takes only numbers, and the table has only "
                "categories. Evaluate auto or separation (--method auto)."
            )
        if len(places) < dataset.n_features:
            dataset = replace(dataset.take_columns(places), categories=())
        if selector.exclude is not None and (self.set_aside or self.dataset.categories):
            selector.exclude = np.isin(places, self.columns("exclude", selector.exclude))
        return selector, dataset, places


def reads_labels(selector: Selector) -> bool:
    """Return whether it gets the labels. Separation that is told how to find groups does not."""
    if isinstance(selector, SeparationSelector):
        return all(is_default(selector, name) for name in ("grouping", *OF_THE_SAMPLE_GRAPH))
    return selector._labels_to_read("any") is not None


def takes_categories(item: Any) -> bool:
    """Return whether a selector or a result takes a table as it comes, with categories and NaN."""
    if isinstance(item, Result):
        return bool(item._record.categories)
    if isinstance(item, AutoSelector) and item.min_r2 is None:
        item = SeparationSelector(
            scale=item.scale, nan_policy=item.nan_policy, normalize=item.normalize
        )
    return isinstance(item, SeparationSelector) and item._may_recode


def _with_picks_of(dataset: Dataset, item: Any) -> Dataset:
    """Return a table in which the picks of a result or a list of names are features."""
    if isinstance(item, Result):
        names, categories = item.names, item._record.categories
    else:
        items = item if np.iterable(item) and not isinstance(item, str) else [item]
        names = [it for it in items if isinstance(it, str)]
        categories = [it for it in names if it in dataset.set_aside]
    dataset = replace(dataset, named_features=(*dataset.named_features, *names))
    return with_categories(dataset, categories)


def check_selector(selector: Any) -> None:
    if not isinstance(selector, Selector):
        raise InputError(
            f"Expected a selector of dfs, such as dfs.MarkovSelector(); got {selector!r:.80}."
        )


def settings_of(given: Iterable[Any], parameter: str) -> list[Any]:
    """Return the value of this parameter in each selector or result, or else None."""
    return [
        it.parameters.get(parameter) if isinstance(it, Result) else getattr(it, parameter, None)
        for it in given
        if isinstance(it, Selector | Result)
    ]


def first_in_use(given: Iterable[Any], parameter: str, choices: Iterable[str]) -> str | None:
    """Return the first of the choices that any selector has for this parameter."""
    settings = settings_of(given, parameter)
    return next((choice for choice in choices if choice in settings), None)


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
