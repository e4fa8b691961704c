"""The data under evaluation: opened once, and fitted many times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from dfs.errors import InputError
from dfs.estimators.base import Selector
from dfs.estimators.diagnostics import without_diagnostics
from dfs.estimators.on_samples import SampleGraphSelector
from dfs.io.dataset import Dataset, dataset_of, named
from dfs.io.formats import open_dataset, warn_of_reading
from dfs.io.matrix import Matrix, as_matrix
from dfs.io.target import as_target
from dfs.types import Array


@dataclass(frozen=True, eq=False)
class Subject:
    dataset: Dataset
    matrix: Matrix
    labels: Array | None
    """One for each row: floats with NaN for a missing one, or text with ""."""

    @classmethod
    def open(cls, X: Any, labels: Any, missing_label: Any = None) -> Subject:
        """`labels` is None, an array, or the name of a column."""
        set_aside = isinstance(labels, str) and not isinstance(X, Dataset)
        dataset = open_dataset(X, labels=labels if set_aside else ())
        warn_of_reading(dataset)
        dataset = replace(dataset, set_aside={}, _notes=())  # or every fit would warn again
        if isinstance(labels, str):
            labels = dataset.labels(labels)
        if labels is not None:
            labels = as_target(labels, dataset.shape[0], missing_label).values.gather()
        return cls(dataset, as_matrix(dataset), labels)

    def subset(self, rows: Array) -> Subject:
        """Only these rows, which must ascend. They stay as lazy as the whole."""
        whole, matrix = self.dataset, self.matrix
        blocks = whole._blocks.subset(rows)
        part = dataset_of(blocks, matrix.n_features, whole.X.dtype, matrix.is_sparse)
        nnz = matrix.nnz and matrix.nnz * len(rows) // matrix.n_rows
        part = replace(named(part, matrix.names), _nnz=nnz)
        return Subject(part, as_matrix(part), None if self.labels is None else self.labels[rows])

    def check(self, selector: Selector) -> None:
        """Refuse now what its fit would refuse, so that no other fit is wasted."""
        if reads_labels(selector) and self.labels is None:
            raise InputError(
                f"This {type(selector).__name__} reads labels. Give labels= (--labels NAME)."
            )
        selector.plan(self.dataset)

    def picks(self, selector: Selector) -> Array:
        """The columns that a copy of the selector picks, in order."""
        labels = self.labels if reads_labels(selector) else None
        with without_diagnostics():
            return clone(selector).fit(self.dataset, labels).selected_


def changed(selector: Selector, **parameters: Any) -> Selector:
    return clone(selector).set_params(**parameters)


def reads_labels(selector: Selector) -> bool:
    return bool(get_tags(selector).target_tags.required)


def check_selector(selector: Any) -> None:
    if not isinstance(selector, Selector):
        raise InputError(
            f"Expected a selector of dfs, such as dfs.MarkovSelector(); got {selector!r:.80}."
        )


def check_takes_any_rows(selector: Selector) -> None:
    if isinstance(selector, SampleGraphSelector) and selector.graph is not None:
        raise InputError(
            "A given graph joins all the rows, so it cannot serve a sample of them. Leave out "
            "graph= (--graph)."
        )
