"""The selector that takes the method which suits the job and the data, and says why."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dfs.blocks.checkpoint import StageCache
from dfs.blocks.job import job
from dfs.dataset.dataset import Dataset
from dfs.errors import InputError, MissingValuesError
from dfs.estimators.base import Reading, Selector, WithOwnObjective, is_default
from dfs.estimators.targets import WIDEST_READ
from dfs.graph.samples import SampleGraphOptions
from dfs.io.opening import as_table, open_floats
from dfs.io.roles import as_it_is
from dfs.kernels.block import as_dense, as_float
from dfs.kernels.counts import share_of_counts
from dfs.kernels.tails import has_long_tails
from dfs.parameters import listed
from dfs.plan.plan import Plan
from dfs.registry import METHODS, parameters_of, selector_class
from dfs.types import Array

FIRST_ROWS, FIRST_VALUES = 4096, 2**20
OF_THE_SAMPLE_GRAPH = {"n_clusters", "graph", *(it.name for it in fields(SampleGraphOptions))}
logger = logging.getLogger("dfs")


@dataclass(kw_only=True, eq=False, repr=False)
class AutoSelector(WithOwnObjective):
    """Select by the method that suits the job and the data. It needs no option but the count.

    It takes reconstruction for `min_r2` or a grid. It takes separation for labels or a numeric
    target, for counts, and for a table with categories, missing values or long tails. Any other
    data gets BSFS. `result_.method` names the method, and `reason_` says why in one line.

    Parameters
    ----------
    n_features_to_select : int or float, optional
        A count, or a fraction of the columns. The default is the method's own.
    min_r2 : float in (0, 1], optional
        Pick until every column is rebuilt with at least this R².
    min_expression, max_expression : float, optional
        Bounds on a gene's mean raw count, in the group where it is highest.
    missing_label : number or str, optional
        In y, it marks a row that has no label.
    **shared
        Common to all selectors: see `Selector`.

    Attributes
    ----------
    selector_ : Selector
        The one that ran. Its fitted attributes are this one's too.
    reason_ : str

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": [3, 1, 2, 2, 1, 3] * 9, "colour": ["red", "blue"] * 27})
    >>> selector = AutoSelector(1).fit(table, ["ripe", "raw"] * 27)
    >>> selector.result_.names, selector.reason_
    (['colour'], 'Selecting by separation, because y is the target.')
    """

    min_r2: float | None = None
    min_expression: float | None = None
    max_expression: float | None = None
    missing_label: Any = None

    def fit(self, X: Any, y: Any = None, *, batch: Any = None) -> Self:
        """Choose a method, and fit it. The parameters are those of `Selector.fit`."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        return self._adopt(fit_automatically(X, y, batch, self._given()))

    @available_if(lambda self: hasattr(getattr(self, "selector_", AutoSelector), "partial_fit"))
    def partial_fit(self, X: Any, y: Any = None, *, batch: Any = None) -> Self:
        """Add rows, and select again. A first call takes a method that can do so."""
        if not hasattr(self, "result_"):
            return self._adopt(fit_automatically(X, y, batch, self._given(), in_parts=True))
        selector: Any = self.selector_.set_params(**self._given())
        return self._adopt(selector.partial_fit(X, y, batch=batch))

    def score(self, X: Any, y: Any = None) -> float:
        check_is_fitted(self)
        return self.selector_.score(X, y)

    def plan(self, X: Any, y: Any = None, *, batch: Any = None, **cluster: Any) -> Plan:  # type: ignore[override]
        """Return the plan of the method that `fit` would take, if the values are plain."""
        selector, X, _ = next(choices(X, y, batch, self._given(), reads=False))
        return selector.plan(X, y, batch=batch, **cluster)

    def _as_table(self, X: Any, y: Any, batch: Any, reading: Reading) -> Any:
        return as_table(X, y, batch, reading, identifiers=False, categories=True)

    def _labels_to_read(self, y: Any) -> Any:
        return y

    def _picks(self, X: Any, y: Any, cache: StageCache) -> Array:
        selector, X, _ = next(choices(as_it_is(X), y, None, self._given()))
        return selector._picks(X, y, cache)

    def _given(self) -> dict[str, Any]:
        parameters = self.get_params(deep=False)
        return {name: it for name, it in parameters.items() if not is_default(self, name)}

    def _adopt(self, selector: Selector) -> Self:
        self.__dict__.update({name: it for name, it in vars(selector).items() if name[-1] == "_"})
        self.selector_, self.reason_ = selector, selector.result_._record.auto
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan |= self.min_r2 is None
        return tags


def fit_automatically(
    X: Any,
    y: Any,
    batch: Any,
    options: Mapping[str, Any],
    tell: Callable[[str], None] = logger.info,
    in_parts: bool = False,
) -> Selector:
    """Return the fitted selector of the first choice that takes the values."""
    for selector, data, reason in choices(X, y, batch, options, in_parts):
        tell(reason)
        try:
            result = selector.fit(data, y, batch=batch).result_
        except MissingValuesError as error:
            refusal = error
            continue
        record, shown = replace(result._record, auto=reason), result.diagnostics | {"auto": reason}
        selector.result_ = replace(result, _record=record, diagnostics=shown)
        return selector
    raise refusal


def choices(
    X: Any,
    y: Any,
    batch: Any,
    options: Mapping[str, Any],
    in_parts: bool = False,
    reads: bool = True,
) -> Iterator[tuple[Selector, Any, str]]:
    """Yield a selector, its input and the reason. A second is for NaN below the first rows."""
    able = [name for name in METHODS if options.keys() <= set(parameters_of(name))]
    able = [name for name in able if not in_parts or hasattr(selector_class(name), "partial_fit")]
    if not able:
        raise InputError(f"No method has all of these options: {listed(options)}. Leave some out.")
    with job():
        X = as_table(X, y, batch, None, identifiers=False, categories=True)  # opened only once
        table = as_table(X, y, batch, None, identifiers=True, categories=True)
        dataset = table if isinstance(table, Dataset) else open_floats(table)
        wishes = _wishes(dataset, y, options, able, reads)
        method, why, own = next(wish for wish in wishes if wish[0] in able)

    def choice(method: str, why: str, own: dict[str, Any]) -> tuple[Selector, Any, str]:
        selector = selector_class(method)(**own | dict(options))
        data = table
        if dataset.categories and not getattr(selector, "_may_recode", False):
            data = as_table(X, y, batch, None, identifiers=True, categories=False)
        if isinstance(data, Dataset):  # so the fit need not read the first rows again
            data = as_it_is(data)
        return selector, data, f"Selecting by {method}, because {why}.{unread_labels(selector, y)}"

    yield choice(method, why, own)
    if method == "bsfs" and "separation" in able and not dataset.is_sparse:
        yield choice("separation", "there are missing values", {})


def unread_labels(selector: Selector, y: Any) -> str:
    """Return a sentence about labels that the selector will not read, or else nothing."""
    if y is None or selector._labels_to_read(y) is not None:
        return ""
    return f" It reads no labels, so {repr(y) if isinstance(y, str) else 'y'} has no say."


def _wishes(
    dataset: Dataset, y: Any, options: Mapping[str, Any], able: list[str], reads: bool
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each method that suits, best first, with the reason and any options of its own."""
    asked = [name for name in ("min_r2", "noise") if name in options]
    if (is_field := _is_field(dataset) and y is None) or asked:
        own = {"nan_policy": "drop_empty"} if is_field else {}
        own |= {"scale": "center"} if is_field and dataset.grid and dataset.grid.variable else {}
        yield "reconstruction", f"{asked[0]} is given" if asked else "this is a grid", own
    rare = [name for name in options if sum(name in parameters_of(it) for it in METHODS) == 1]
    if rare and (y is None or "separation" not in able):
        yield able[0], f"only it has the option {rare[0]}", {}
    if y is not None:
        yield "separation", f"{repr(y) if isinstance(y, str) else 'y'} is the target", {}
    if of_graph := sorted(options.keys() & OF_THE_SAMPLE_GRAPH):
        yield "bsfs", f"{of_graph[0]} is given", {}
    if trait := _trait(dataset, options, reads):
        yield "separation", trait, {}
    is_plain = not trait and y is None
    lacking = options.keys() - set(parameters_of("bsfs" if is_plain else "separation"))
    why = f"{'bsfs' if is_plain else 'separation'} has no option {listed(sorted(lacking))}"
    yield "bsfs", "these are plain numbers" if is_plain else why, {}
    yield able[0], why if lacking else "it can take rows in parts", {}


def _is_field(dataset: Dataset) -> bool:
    grid = dataset.grid
    return grid is not None and (len(grid.dims) > 1 or "time" in grid.sample_dim.lower())


def _trait(dataset: Dataset, options: Mapping[str, Any], reads: bool) -> str | None:
    """Return what calls for separation in the input's kind, or in its first rows."""
    if options.get("normalize") == "counts" or (dataset.is_annotated and dataset.is_sparse):
        return "these are counts, or made from counts"
    if not options.keys() & {"scale", "nan_policy"} and dataset.categories:
        return f"the table has categories ({listed(dataset.categories, 3)})"
    if dataset.is_sparse or not reads or dataset.n_features > WIDEST_READ:
        return None
    count = min(dataset.n_rows, FIRST_ROWS, FIRST_VALUES // dataset.n_features + 32)
    first = as_dense(as_float(dataset.blocks.take(np.arange(count))))
    if dataset.is_annotated and share_of_counts(first) > 0.99:
        return "these are counts" if first.max() > 2 else "these are small counts, or genotypes"
    if options.keys() & {"scale", "nan_policy"}:
        return None
    if "exclude" not in options and np.isnan(first).any():
        return "there are missing values"
    return "many columns have long tails" if has_long_tails(first) else None
