"""Writing a data set, or some of its columns, as a store."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.errors import UnstableSpecificationWarning

from dfs.blocks.job import stage
from dfs.errors import InputError
from dfs.kernels.block import take_columns
from dfs.source.dataset import Dataset
from dfs.source.files import File, explained
from dfs.source.stores.elements import ENCODING
from dfs.source.stores.mark import LABELS, NAMES, Mark
from dfs.source.stores.zarr_store import store_at
from dfs.types import Array
from dfs.writing.destination import check_writable, drafting, publish
from dfs.writing.filling import array_options, fill, new_array
from dfs.writing.inputs import check_apart
from dfs.writing.matrices import write_csr, write_dense

OTHER_FORMATS = (".csv", ".tsv", ".gz", ".parquet", ".h5ad", ".npy", ".npz", ".mat", ".zip")
ANNDATA = {ENCODING: "anndata", "encoding-version": "0.1.0"}


def check_output(store: File, overwrite: bool) -> None:
    """What can be refused before the input is opened, which for a text file takes a pass."""
    if store.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"The output is a Zarr folder, so {store} would mislead. End it in .zarr.")
    with explained(f"write {store}"):
        check_writable(store, overwrite)


def write_store(dataset: Dataset, store: File, columns: Array | None, dtype: Any = None) -> None:
    """To a place that passed `check_output`. `columns` must ascend; None is all of them."""
    check_apart(dataset, store)
    chosen: Any = slice(None) if columns is None else columns
    blocks = dataset._blocks if columns is None else dataset._blocks.map(take_columns, columns)
    names, dtype = dataset.feature_names[chosen], np.dtype(dtype or dataset.X.dtype)
    is_csr = sparse.issparse(dataset.X._meta)
    # Files that are decoded from their start are best read by one process, in order.
    in_turn = bool(dataset._undivided)
    with stage("writing"), explained(f"write {store}"), drafting(store) as draft:
        group = zarr.create_group(store_at(draft, read_only=False), zarr_format=3)
        (write_csr if is_csr else write_dense)(group, blocks, len(names), dtype, in_turn)
        if dataset._annotations is not None:
            annotations, labels = dataset._annotations(), []
            _write_annotations(group, {**annotations, "var": annotations["var"].iloc[chosen]})
        else:
            labels = _write_labels(group, dataset, in_turn)
            if dataset._named:
                new_array(group, NAMES, names.shape, names.dtype)[:] = names
        mark = Mark(shape=[blocks.n_rows, len(names)], dtype=str(dtype), labels=labels)
        publish(store, draft, mark, {} if dataset._annotations is None else ANNDATA)


def _write_labels(group: zarr.Group, dataset: Dataset, in_turn: bool) -> list[str]:
    if names := list(dataset.label_names):
        blocks, dtypes = dataset._labels.read(names)
        targets = [
            (new_array(group, f"{LABELS}/{index}", (blocks.n_rows,), dtype), blocks.bounds)
            for index, dtype in enumerate(dtypes)
        ]
        fill(targets, blocks, in_turn and blocks.streamed)
    return names


def _write_annotations(group: zarr.Group, annotations: Mapping[str, Any]) -> None:
    import anndata

    with (
        anndata.settings.override(allow_write_nullable_strings=True),
        # anndata reopens each array to fill it, and so loses the array's own setting.
        zarr.config.set({"array.write_empty_chunks": True}),
        warnings.catch_warnings(),
    ):
        # Sharded or not, the arrays are checksummed; anndata warns that its default changes.
        warnings.filterwarnings("ignore", ".*shard")
        # scanpy leaves record arrays in `uns`, which format 3 does not yet specify.
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        for name, element in annotations.items():
            anndata.io.write_elem(group, name, element, dataset_kwargs=array_options())
