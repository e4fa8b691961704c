"""Several inputs as one, below each other, with their features matched by name."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from typing import Any

import numpy as np
from dask.array.utils import meta_from_array
from scipy import sparse

from dfs.blocks.resources import aligned_bounds
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import Part, Recipe, call, is_lazy, lazy
from dfs.errors import InputError
from dfs.io.arrays import ENTRY_BYTES
from dfs.io.dataset import (
    TEXT,
    Columns,
    Dataset,
    Labels,
    as_texts,
    dataset_of,
    distinct_names,
    named,
)
from dfs.io.elements import loaded
from dfs.io.files import File, explained
from dfs.io.obs import ROW_NAMES
from dfs.io.options import ReadOptions
from dfs.io.typed import Table
from dfs.kernels.block import take_columns, working_dtype
from dfs.parameters import listed
from dfs.types import Array, Block

SOURCE = "source"
OWN_SOURCE = f"{SOURCE}.1"
"""The name that an input's own label `source` gets."""
MISSING = np.dtype(np.float32)
"""The narrowest type that can say that a number is missing."""


def open_and_join(
    read: Callable[[File, ReadOptions], Dataset], files: Sequence[File], reading: ReadOptions
) -> Dataset:
    datasets = []
    for file in files:
        with opening(file, len(files)):
            datasets.append(read(file, replace(reading, join="inner")))
    return join_by_name(datasets, source_names(files), reading.join)


@contextmanager
def opening(file: File, n_files: int) -> Iterator[None]:
    """Among several files, every error tells which."""
    try:
        with explained(f"open {file}"):
            yield
    except InputError as error:
        if n_files == 1 or str(file) in str(error):
            raise
        raise type(error)(f"{file}: {error}") from None


def source_names(files: Sequence[File]) -> list[str]:
    """The paths from the folder that the files share."""
    paths = [str(file).split("/") for file in files]
    folders = zip(*(path[:-1] for path in paths), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, folders))
    return ["/".join(path[shared:]) for path in paths]


def join_by_name(datasets: Sequence[Dataset], sources: Sequence[str], how: str) -> Dataset:
    """With the features that all have if `how` is "inner", and that any has if it is "outer"."""
    if len(datasets) == 1:
        return datasets[0]
    import pandas as pd

    own = [pd.Index(dataset.feature_names) for dataset in datasets]
    if all(names.equals(own[0]) for names in own):
        joined = stacked(datasets, sources, datasets[0].feature_names)
        return replace(joined, _grid=datasets[0]._grid)
    for dataset, source in zip(datasets, sources, strict=True):
        # AnnData numbers the features that have no names.
        if not dataset._named or list(dataset.feature_names) == _numbers(dataset.shape[1]):
            raise InputError(
                f"The inputs differ in their features, and {source} has no names to match them "
                "by. Give it names."
            )
    shared, every = reduce(pd.Index.intersection, own), reduce(pd.Index.union, own)
    if how == "inner" and shared.empty:
        firsts = [f"{names[0]!r} in {source}" for names, source in zip(own, sources, strict=True)]
        raise InputError(
            f"No feature's name is in all of the inputs, which begin with {listed(firsts)}. Name "
            "them alike; or keep all, among zeros, with join='outer' (--join outer)."
        )
    joined = stacked(datasets, sources, (shared if how == "inner" else every).to_numpy(TEXT))
    notes = list(joined._notes)
    if how == "inner" and len(shared) < len(every):
        notes.append(
            f"Only the {len(shared):,} features that all inputs have were read, of {len(every):,}. "
            "join='outer' (--join outer) keeps the others, with zeros where an input lacks them."
        )
    if repeated := [name for name in every if f"{name}.1" in every]:
        notes.append(
            f"Features of the same name were matched in the order in which they come: "
            f"{listed(repeated)}. If that is wrong, give them names of their own."
        )
    return replace(joined, _notes=tuple(notes))


def _numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


def stacked(datasets: Sequence[Dataset], sources: Sequence[str], names: Array) -> Dataset:
    """The rows of all, under these names. The label `source` tells whose each row is."""
    sources = distinct_names(sources).tolist()
    dtype = np.result_type(*(dataset.X.dtype for dataset in datasets))
    is_csr = any(sparse.issparse(meta_from_array(dataset.X)) for dataset in datasets)
    blocks = _below_each_other([_aligned(dataset, names, dtype, is_csr) for dataset in datasets])
    row_bytes = max(_row_bytes(dataset, len(names), is_csr) for dataset in datasets)
    blocks = blocks.reblock(aligned_bounds(blocks.bounds, row_bytes, whole_chunks=True))
    joined = dataset_of(blocks, len(names), dtype, is_csr)
    labels = [*dict.fromkeys(name for one in datasets for name in _label_names(one)), SOURCE]
    labels.sort(key=lambda name: name == ROW_NAMES)  # last, as in any AnnData
    is_annotated = all(dataset._annotations for dataset in datasets)
    return replace(
        named(joined, names if datasets[0]._named else None),
        set_aside={name: why for one in datasets for name, why in one.set_aside.items()},
        _nnz=sum(one._nnz or one.X.size for one in datasets) if is_csr else None,
        _is_nnz_exact=False,
        _linked=tuple(path for one in datasets for path in one._linked),
        _labels=Labels(tuple(labels), partial(_read_labels, datasets, sources)),
        _annotations=partial(_annotations, datasets, sources, names) if is_annotated else None,
        _table=_table(datasets),
        _layers=partial(_layers, datasets, sources, names),
        _sequential_bytes=max(one._sequential_bytes for one in datasets) * blocks.streamed,
        _notes=tuple(dict.fromkeys(note for one in datasets for note in one._notes)),
        _problems=tuple(dict.fromkeys(problem for one in datasets for problem in one._problems)),
    )


def _table(datasets: Sequence[Dataset]) -> Table | None:
    """The labels that all have in their own types."""
    tables = [dataset._table for dataset in datasets if dataset._table]
    if len(tables) < len(datasets):
        return None
    shared = set.intersection(*(set(table.names) for table in tables)) - {SOURCE}
    names = tuple(name for name in datasets[0].label_names if name in shared)
    return Table(names, partial(_read_tables, tables))


def _read_tables(tables: Sequence[Table], names: Sequence[str]) -> RowBlocks:
    return _below_each_other([table.read(names) for table in tables])


def _layers(
    datasets: Sequence[Dataset], sources: Sequence[str], names: Array
) -> dict[str, Dataset]:
    """Those that all have."""
    own = [
        {key: named(layer, dataset.feature_names) for key, layer in dataset._layers().items()}
        for dataset in datasets
    ]
    shared = (key for key in own[0] if all(key in layers for layers in own))
    return {key: stacked([layers[key] for layers in own], sources, names) for key in shared}


def _row_bytes(dataset: Dataset, width: int, is_csr: bool) -> float:
    if not is_csr:
        return width * working_dtype(dataset.X.dtype).itemsize
    return ENTRY_BYTES * (dataset._nnz or dataset.X.size) / dataset.shape[0]


def _below_each_other(runs: Sequence[RowBlocks]) -> RowBlocks:
    parts: list[Part] = [part for run in runs for part in run.parts]
    if is_lazy(parts):
        parts = [part if is_lazy(part) else lazy(part) for part in parts]
    heights = np.concatenate([np.diff(run.bounds) for run in runs])
    return RowBlocks(parts, np.cumsum([0, *heights]))


def _aligned(dataset: Dataset, names: Array, dtype: np.dtype[Any], is_csr: bool) -> RowBlocks:
    import pandas as pd

    blocks = dataset._blocks.map(_converted, dtype, is_csr)
    if dataset.feature_names is names or np.array_equal(dataset.feature_names, names):
        return blocks
    places = pd.Index(names).get_indexer(dataset.feature_names).astype(np.int32)
    # `map` would make a task of so long an argument, and the blocks would not read themselves.
    return blocks.with_parts([call(_moved, part, places, len(names)) for part in blocks.parts])


def _converted(block: Block, dtype: np.dtype[Any], is_csr: bool) -> Block:
    return (sparse.csr_array(block) if is_csr else block).astype(dtype, copy=False)


def _moved(block: Block, places: Array, width: int) -> Block:
    """Each column at its place among columns of zeros. One whose place is −1 is dropped."""
    kept = np.flatnonzero(places >= 0)
    block, places = take_columns(block, kept), places[kept]
    if sparse.issparse(block):
        entries = block.data, places[block.indices], block.indptr
        return sparse.csr_array(entries, shape=(block.shape[0], width)).sorted_indices()
    wide = np.zeros((len(block), width), block.dtype)
    wide[:, places] = block
    return wide


def _label_names(dataset: Dataset) -> dict[str, str]:
    """Each label's name among the joined ones, and its own."""
    return {OWN_SOURCE if name == SOURCE else name: name for name in dataset.label_names}


def _read_labels(
    datasets: Sequence[Dataset], sources: Sequence[str], names: Sequence[str]
) -> Columns:
    """An input that lacks a label has missing values there."""
    runs, types = [], []
    for dataset, source in zip(datasets, sources, strict=True):
        own = _label_names(dataset)
        present = tuple(name for name in names if name in own)
        if present:
            blocks, dtypes = dataset._labels.read([own[name] for name in present])
        else:
            empty = [Recipe(tuple, ())] * len(dataset._blocks.parts)
            blocks, dtypes = dataset._blocks.with_parts(empty), []
        heights = blocks.with_parts(np.diff(blocks.bounds).tolist())
        runs.append(blocks.map(_by_name, present, source, heights))
        types.append({SOURCE: TEXT, **dict(zip(present, dtypes, strict=True))})
    common = {name: np.result_type(*(own.get(name, MISSING) for own in types)) for name in names}
    return _below_each_other(runs).map(_as_types, common), list(common.values())


def _by_name(
    columns: tuple[Array, ...], names: tuple[str, ...], source: str, height: int
) -> dict[str, Array]:
    return {SOURCE: np.full(height, source, TEXT), **dict(zip(names, columns, strict=True))}


def _as_types(columns: dict[str, Array], types: dict[str, np.dtype[Any]]) -> tuple[Array, ...]:
    missing = np.full(len(columns[SOURCE]), np.nan)
    return tuple(_as_type(columns.get(name, missing), dtype) for name, dtype in types.items())


def _as_type(column: Array, dtype: np.dtype[Any]) -> Array:
    """Where another input has text, the number 1.0 is its "1"."""
    if dtype != TEXT or column.dtype == TEXT:
        return column.astype(dtype, copy=False)
    return as_texts(column)


def _annotations(
    datasets: Sequence[Dataset], sources: Sequence[str], names: Array
) -> dict[str, Any]:
    """All columns of `obs`; and what all inputs have in `obsm`, or agree on in `var`."""
    import anndata

    own = [dataset._annotations() for dataset in datasets if dataset._annotations]
    shared = set.intersection(*(set(one.get("obsm", ())) for one in own))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Observation names are not unique")  # as barcodes are
        parts = [
            anndata.AnnData(
                obs=loaded(one["obs"]).rename(columns={SOURCE: OWN_SOURCE}),
                var=one["var"].set_axis(dataset.feature_names),
                obsm={name: loaded(one["obsm"][name]) for name in shared},
            )
            for one, dataset in zip(own, datasets, strict=True)
        ]
        joined = anndata.concat(parts, join="outer", merge="same", label=SOURCE, keys=sources)
    obs, var = _writable(joined.obs), _writable(joined.var.loc[names])
    return {"obs": obs, "obsm": dict(joined.obsm), "var": var}


def _writable(frame: Any) -> Any:
    """anndata cannot write the columns in which joining has put NaN, or numbers, among texts."""
    import pandas as pd

    mixed = {
        name: pd.Categorical(column.map(str, na_action="ignore"))
        for name, column in frame.items()
        if column.dtype == TEXT and pd.api.types.infer_dtype(column, skipna=False) != "string"
    }
    return frame.assign(**mixed)
