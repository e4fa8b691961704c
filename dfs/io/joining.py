"""Several inputs as one, below each other, with their features matched by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call
from dfs.dataset.dataset import (
    Dataset,
    Parts,
    Storage,
    ambiguous_names,
    dataset_of,
    distinct_names,
    named,
    with_labels,
)
from dfs.dataset.grid import Grid
from dfs.dataset.table import Table
from dfs.errors import InputError, explained
from dfs.files import File
from dfs.io.arrays import ENTRY_BYTES
from dfs.io.options import ReadOptions
from dfs.kernels.block import take_columns, working_dtype
from dfs.parameters import listed
from dfs.types import Array, Block

SOURCE = "source"
OWN_SOURCE = f"{SOURCE}.1"
"""The name that an input's own label `source` gets."""


@contextmanager
def opening(file: File, n_files: int) -> Iterator[None]:
    """Make every error tell which of several files it is about."""
    try:
        with explained(f"open {file}"):
            yield
    except InputError as error:
        if n_files == 1 or str(file) in str(error):
            raise
        raise type(error)(f"{file}: {error}") from None


def source_names(files: Sequence[File]) -> list[str]:
    """Return the paths from the folder that the files share."""
    paths = [str(file).split("/") for file in files]
    folders = zip(*(path[:-1] for path in paths), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, folders))
    return ["/".join(path[shared:]) for path in paths]


def join_by_name(
    datasets: Sequence[Dataset], sources: Sequence[str], reading: ReadOptions
) -> Dataset:
    """Return the rows of all the datasets. The label `source` tells whose each row is."""
    if len(datasets) == 1:
        return datasets[0]
    sources, first = distinct_names(sources).tolist(), datasets[0]
    names, notes = _joined_names(datasets, sources, reading.join)
    for dataset, source in zip(datasets[1:], sources[1:], strict=True):
        _check_same_places(first, dataset, sources[0], source)
    joined = _stacked(datasets, names, reading.block_bytes)
    has_own_var = names is first.feature_names and not first.is_annotated
    are_annotated = all(it.is_annotated for it in datasets)
    return replace(
        with_labels(joined, _labels(datasets, sources)),
        var=first.var if has_own_var else _var(datasets, names),
        naming=first.naming,
        layer=first.layer,
        set_aside={name: why for one in datasets for name, why in one.set_aside.items()},
        grid=first.grid if np.array_equal(names, first.feature_names) else None,
        parts=partial(_parts, datasets, sources, names, reading) if are_annotated else None,
        notes=(*dict.fromkeys(note for one in datasets for note in one.notes), *notes),
    )


def _joined_names(
    datasets: Sequence[Dataset], sources: Sequence[str], how: str
) -> tuple[Array, list[str]]:
    """Return the features that all have if `how` is "inner", and else that any has; and notes."""
    first = datasets[0]
    if all(one.var.index.equals(first.var.index) for one in datasets):
        return first.feature_names, []
    for dataset, source in zip(datasets, sources, strict=True):
        numbers = list(map(str, range(dataset.n_features)))  # as AnnData's unnamed features have
        if dataset.naming != "named" or list(dataset.feature_names) == numbers:
            raise InputError(
                f"The inputs differ in their features, and {source} has no names to match them "
                "by. Give it names."
            )
        if repeated := ambiguous_names(list(first.var.index), list(dataset.var.index)):
            raise InputError(
                f"Several features have the name {listed(sorted(repeated))}, and {sources[0]} and "
                f"{source} differ in their order or number. Give them names of their own."
            )
    own = [pd.Index(dataset.feature_names) for dataset in datasets]
    shared, every = reduce(pd.Index.intersection, own), reduce(pd.Index.union, own)
    if how == "outer" or len(shared) == len(every):
        return (every if how == "outer" else shared).to_numpy(object), []
    if shared.empty:
        firsts = [f"{names[0]!r} in {source}" for names, source in zip(own, sources, strict=True)]
        raise InputError(
            f"No feature's name is in all of the inputs, which begin with {listed(firsts)}. Name "
            "them alike. Or keep all, among zeros, with join='outer' (--join outer)."
        )
    return shared.to_numpy(object), [
        f"Only the {len(shared):,} features that all inputs have were read, of {len(every):,}. "
        "join='outer' (--join outer) keeps the others, with zeros where an input lacks them."
    ]


def _check_same_places(first: Dataset, other: Dataset, first_source: str, source: str) -> None:
    """Refuse features that have the same name in both, but lie at other coordinates."""
    if first.grid is None or other.grid is None:
        return
    places = np.arange(first.n_features)
    if not first.var.index.equals(other.var.index):
        places = pd.Index(other.feature_names).get_indexer(pd.Index(first.feature_names))
    shared = np.flatnonzero(places >= 0)
    here, there = first.grid.places(shared), other.grid.places(places[shared])
    here, there = here | _levels(first.grid), there | _levels(other.grid)
    for name in (here.keys() & there.keys()) - set(first.grid.dims):
        if not pd.Index(here[name]).equals(pd.Index(there[name])):
            raise InputError(
                f"{source} and {first_source} differ in the coordinate {name!r}, so their features "
                "are not the same. Name only the files that belong together. If only the order "
                f"differs, make {name!r} the index of its dimension, as xarray's swap_dims does."
            )


def _levels(grid: Grid) -> dict[str, Array]:
    """Return the coordinates that are one value. A time, such as a forecast's start, is none."""
    single = (it for it in grid.coordinates if not it.dims and it.values.dtype.kind not in "Mm")
    return {it.name: it.values[None] for it in single if "time" not in it.name.lower()}


def _stacked(datasets: Sequence[Dataset], names: Array, block_bytes: int) -> Dataset:
    """Return the matrices below each other, with their columns under these names."""
    dtype = np.result_type(*(dataset.dtype for dataset in datasets))
    is_csr = any(dataset.is_sparse for dataset in datasets)
    blocks = RowBlocks.stacked([_aligned(dataset, names, dtype, is_csr) for dataset in datasets])
    stored = [one.nnz or one.n_rows * one.n_features for one in datasets]
    row_bytes: float = len(names) * working_dtype(dtype).itemsize
    if is_csr:
        row_bytes = ENTRY_BYTES * max(np.divide(stored, [one.n_rows for one in datasets]))
    blocks = blocks.reblock(aligned_bounds(blocks.bounds, row_bytes, block_bytes, True))
    own = [dataset.storage for dataset in datasets]
    storage = Storage(
        linked=tuple(path for one in own for path in one.linked),
        problems=tuple(dict.fromkeys(problem for one in own for problem in one.problems)),
        missing_chunks=tuple(problem for one in own for problem in one.missing_chunks),
        is_staged=all(one.is_staged for one in own),
    )
    facts = {"is_sparse": is_csr, "nnz": sum(stored) if is_csr else None, "is_nnz_exact": False}
    return dataset_of(blocks, len(names), dtype, storage=storage, **facts)


def _aligned(dataset: Dataset, names: Array, dtype: np.dtype[Any], is_csr: bool) -> RowBlocks:
    blocks = dataset.blocks.map(_converted, dtype, is_csr)
    if dataset.naming == "unnamed" or np.array_equal(dataset.feature_names, names):
        return blocks
    places = pd.Index(names).get_indexer(pd.Index(dataset.feature_names)).astype(np.int32)
    # `map` would make a task of so long an argument, and the blocks would not read themselves.
    return blocks.with_parts([call(_moved, part, places, len(names)) for part in blocks.parts])


def _converted(block: Block, dtype: np.dtype[Any], is_csr: bool) -> Block:
    return (sparse.csr_array(block) if is_csr else block).astype(dtype, copy=False)


def _moved(block: Block, places: Array, width: int) -> Block:
    """Return each column at its place among columns of zeros. One whose place is −1 is dropped."""
    kept = np.flatnonzero(places >= 0)
    block, places = take_columns(block, kept), places[kept]
    if sparse.issparse(block):
        entries = block.data, places[block.indices], block.indptr
        return sparse.csr_array(entries, shape=(block.shape[0], width)).sorted_indices()
    wide = np.zeros((len(block), width), block.dtype)
    wide[:, places] = block
    return wide


def _labels(datasets: Sequence[Dataset], sources: Sequence[str]) -> Table:
    tables = [
        dataset.obs.renamed({SOURCE: OWN_SOURCE}).with_constants(
            {SOURCE: pa.array([source]).dictionary_encode()[0]}, dataset.n_rows
        )
        for dataset, source in zip(datasets, sources, strict=True)
    ]
    table = Table.stacked(tables, [dataset.n_rows for dataset in datasets])
    last = [SOURCE, table.index[0]] if table.index else [SOURCE]  # as in any AnnData
    return table.select([name for name in table.names if name not in last] + last)


def _var(datasets: Sequence[Dataset], names: Array) -> pd.DataFrame:
    """Return a row for each of the names, with the columns on which all the inputs agree."""
    frames = [one.var.set_axis(one.feature_names) for one in datasets]
    shared = [name for name in frames[0] if all(name in frame for frame in frames)]
    features = pd.concat([frame[shared] for frame in frames]).groupby(level=0, sort=False)
    agreed = [name for name in shared if (features[name].nunique() <= 1).all()]
    var = features[agreed].first() if agreed else pd.DataFrame()
    return var.reindex(names).rename_axis(frames[0].index.name)


def _parts(
    datasets: Sequence[Dataset], sources: Sequence[str], names: Array, reading: ReadOptions
) -> Parts:
    """Return the layers, `raw` and the elements of `obsm` that all the inputs have."""
    own = [dataset.parts() for dataset in datasets if dataset.parts]

    def joined(path: str, parts: list[Any]) -> Any:
        if all(isinstance(part, Table) for part in parts):
            return Table.stacked(parts, [dataset.n_rows for dataset in datasets])
        if not all(isinstance(part, Dataset) for part in parts) or path.startswith("obsp/"):
            return None
        if path == "raw":
            parts = [replace(part, parts=None) for part in parts]
            return join_by_name(parts, sources, replace(reading, join="outer"))
        if path.startswith("layers/"):
            parts = [named(it, one.feature_names) for it, one in zip(parts, datasets, strict=True)]
            return _stacked(parts, names, reading.block_bytes)
        is_alike = len({part.n_features for part in parts}) == 1
        return _stacked(parts, parts[0].feature_names, reading.block_bytes) if is_alike else None

    paths = dict.fromkeys(path for parts in own for path in parts)
    return {path: joined(path, [parts.get(path) for parts in own]) for path in paths}
