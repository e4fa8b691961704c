"""Columns that belong to several modalities: groups within X, or arrays side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dfs.dataset.dataset import Dataset, dataset_of, named, with_labels
from dfs.errors import InputError
from dfs.io.opening import is_lazy_input, open_dataset, warn_of_reading
from dfs.kernels.block import stack_columns, working_dtype
from dfs.parameters import listed
from dfs.selection.columns import in_column_order, resolve_columns
from dfs.types import Array, Block

MOST_MODALITIES = 32


def resolve_layers(modalities: Any, feature_names: Array) -> Array | None:
    """Return each column's modality, numbered from 0, or None if all have the same."""
    if isinstance(modalities, str) or not np.iterable(modalities):
        modalities = [modalities]
    if isinstance(modalities, Mapping):
        modalities = [[group] if np.isscalar(group) else group for group in modalities.values()]
    items, width = list(modalities), len(feature_names)
    if any(np.iterable(item) and not isinstance(item, str) for item in items):
        labels = _of_groups(items, feature_names)
    elif len(items) == width:
        ordered = in_column_order("modalities", modalities, feature_names)
        labels = np.array(list(map(str, items if ordered is modalities else ordered)))
    else:
        raise InputError(
            f"modalities must be groups of columns, or one label for each of the {width} columns; "
            f"got {len(items)} labels."
        )
    distinct, layers = np.unique(labels, return_inverse=True)
    if len(distinct) > MOST_MODALITIES:
        raise InputError(
            f"There are {len(distinct)} modalities, and the limit is {MOST_MODALITIES}."
        )
    return layers if len(distinct) > 1 else None


def _of_groups(groups: list[Any], feature_names: Array) -> Array:
    """Return each column's group. The columns that are in no group form one more."""
    labels = np.full(len(feature_names), len(groups))
    for layer, group in enumerate(groups):
        columns = resolve_columns("modalities", group, feature_names)
        if len(shared := columns[labels[columns] < layer]):
            raise InputError(
                f"modalities has columns in two groups: {listed(feature_names[shared])}."
            )
        labels[columns] = layer
    return labels


def several_arrays(X: Any) -> dict[str, Any] | None:
    """Return the arrays by name, if X is a dict or a list of them."""
    if isinstance(X, dict) and not sparse.issparse(X) and X:  # a DOK matrix is a dict
        return {str(name): array for name, array in X.items()}
    if isinstance(X, list | tuple) and X and all(len(getattr(x, "shape", ())) == 2 for x in X):
        return {str(place): array for place, array in enumerate(X)}
    return None


def side_by_side(arrays: dict[str, Any]) -> tuple[Dataset, Array]:
    """Return one dataset, which is sparse if any part is, and each column's modality."""
    parts = {name: open_dataset(array) for name, array in arrays.items()}
    if len({part.shape[0] for part in parts.values()}) > 1:
        counts = listed([f"{part.shape[0]:,} in {name!r}" for name, part in parts.items()])
        raise InputError(f"The modalities must have the same rows, and there are {counts}.")
    datasets = list(parts.values())
    for dataset in datasets:
        warn_of_reading(dataset)
    widths = [dataset.shape[1] for dataset in datasets]
    stored = [it.nnz if it.is_sparse else it.n_rows * it.n_features for it in datasets]
    is_csr = any(dataset.is_sparse for dataset in datasets)
    nnz = sum(filter(None, stored)) if is_csr and None not in stored else None
    dtype = np.result_type(*(working_dtype(dataset.dtype) for dataset in datasets))
    finest = max((dataset.blocks for dataset in datasets), key=lambda blocks: len(blocks.parts))
    first, *others = (dataset.blocks.reblock(finest.bounds) for dataset in datasets)
    blocks = first.map(_joined, dtype, is_csr, *others)
    joined = dataset_of(blocks, sum(widths), dtype, is_sparse=is_csr, nnz=nnz)
    labelled = next((dataset for dataset in datasets if dataset.label_names), joined)
    joined = with_labels(named(joined, _names(parts)), labelled.obs)
    return joined, np.repeat(list(parts), widths)


def _joined(first: Block, dtype: np.dtype[Any], is_csr: bool, *others: Block) -> Block:
    blocks = [block.astype(dtype, copy=False) for block in (first, *others)]
    return stack_columns(list(map(sparse.csr_array, blocks)) if is_csr else blocks)


def _names(parts: dict[str, Dataset]) -> list[str]:
    """Return the parts' own names, unless two share one: then "rna:x0" and so on."""
    own = [name for part in parts.values() for name in part.feature_names]
    if len(set(own)) == len(own):
        return own
    return [f"{key}:{name}" for key, part in parts.items() for name in part.feature_names]


class JoinsModalities:
    """A mixin that lets `transform` take the several arrays that `fit` took."""

    def transform(self: Any, X: Any) -> Any:
        """Return the selected columns of X, in their order in X.

        Several modalities come back as one matrix, which is lazy if any of them is.
        """
        arrays = several_arrays(X)
        reduced = super().transform(X if arrays is None else side_by_side(arrays)[0])  # type: ignore[misc]
        in_memory = arrays is not None and not any(map(is_lazy_input, arrays.values()))
        return reduced.compute(scheduler="synchronous") if in_memory else reduced
