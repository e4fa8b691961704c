"""What is compared: selectors to fit, selections already made, and the baselines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.evaluation.counts import checked_counts, counts_up_to
from dfs.evaluation.subject import changed
from dfs.io.dataset import check_same_features, distinct_names
from dfs.result.result import Result
from dfs.selection.eligibility import resolve_columns, resolve_count
from dfs.types import Array

ALL = "all"
USUAL_LARGEST = 200
UNSTATED = 0.3
"""The default of `n_features_to_select`."""

Contender: TypeAlias = Selector | Array
"""A selector to fit, or columns in the order picked."""


def by_name(selectors: Any) -> dict[str, Any]:
    """From one, a list or a mapping. A second "bsfs" becomes "bsfs.1"."""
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


def settings_of(given: Iterable[Any], parameter: str) -> list[Any]:
    """What each selector, or the one behind each result, has for this parameter."""
    return [
        item.parameters.get(parameter) if isinstance(item, Result) else getattr(item, parameter)
        for item in given
        if isinstance(item, Selector | Result)
    ]


def excluded_by_all(given: Iterable[Any], names: Array) -> Array:
    """The mask of the columns that no selector may pick, which the baselines may not either."""
    excluded = np.zeros(len(names), bool)
    if each := [resolve_columns("exclude", it, names) for it in settings_of(given, "exclude")]:
        excluded[reduce(np.intersect1d, each)] = True
    return excluded


def as_contender(name: str, item: Any, names: Array) -> Contender:
    if isinstance(item, Selector):
        return item
    if isinstance(item, Result):
        check_same_features(names, item.feature_names)
        return item.selected
    if hasattr(item, "fit") or not len(columns := resolve_columns(repr(name), item, names)):
        raise InputError(
            f"{name!r} must be a selector or a result of dfs, or a list of columns from best to "
            f"worst; got {item!r:.80}."
        )
    return columns


def counts_for(m: Any, contenders: Iterable[Contender], excluded: Array) -> list[int]:
    """The user's m, or round numbers up to the largest count that a contender states."""
    available = int((~excluded).sum())
    if m is not None:
        return checked_counts(m, available)
    sizes = (
        item.n_features_to_select if isinstance(item, Selector) else len(item)
        for item in contenders
    )
    nothing = np.empty(0, np.int64)
    stated = {resolve_count(size, nothing, excluded) for size in sizes if size != UNSTATED}
    if not stated:
        return counts_up_to(min(USUAL_LARGEST, available))
    return sorted({*stated, *counts_up_to(max(stated))})


def sized(selector: Selector, count: int, names: Array) -> Selector:
    """One fit for `count` columns serves every m, since any prefix is a selection too."""
    kept = len(resolve_columns("keep", selector.keep, names))
    allowed = len(names) - len(resolve_columns("exclude", selector.exclude, names))
    return changed(selector, n_features_to_select=max(kept, min(count, allowed)))


def random_orders(columns: Array, count: int, n_draws: int, seed: int) -> list[Array]:
    random = np.random.default_rng(seed)
    return [random.permutation(columns)[:count] for _ in range(n_draws)]
