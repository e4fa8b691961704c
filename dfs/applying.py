"""Writing the columns that a result selected."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dfs.blocks.folder import Location
from dfs.blocks.job import job, stage
from dfs.errors import InputError, warn
from dfs.io.dataset import Dataset, named, with_columns
from dfs.io.expansion import one_hot_groups
from dfs.io.files import File, explained, require
from dfs.io.formats import is_location, open_dataset
from dfs.io.h5ad_writer import is_own_h5ad, write_h5ad
from dfs.io.parquet_writer import is_own_parquet, write_parquet
from dfs.io.tables import KnownColumns, knowing
from dfs.io.typed import Table, survey
from dfs.io.writing import check_apart, check_outside
from dfs.io.zarr_writer import OTHER_FORMATS, check_output, write_store
from dfs.parameters import check_count, listed
from dfs.result.matching import columns_in, reading_like
from dfs.result.record import summary_of
from dfs.result.result import Result, load_result, result_of
from dfs.types import Array


@dataclass(frozen=True)
class FileWriter:
    write: Callable[[Dataset, str], None]
    is_own: Callable[[File], bool]
    library: str
    extra: str


PARQUET = FileWriter(write_parquet, is_own_parquet, "pyarrow", "parquet")
H5AD = FileWriter(write_h5ad, is_own_h5ad, "anndata", "anndata")
FILE_WRITERS = {".parquet": PARQUET, ".pq": PARQUET, ".h5ad": H5AD}


@job()
def apply(
    result: Any,
    data: Any,
    path: Location,
    *,
    n_features_to_select: int | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write the selected columns, in their order in the input, with their names and the labels.

    Parameters
    ----------
    result : Result, fitted selector, or the path of a saved result
    data : path, URL, Dataset, array or data frame
        The picks are found by name, whatever other columns there are. Where either side has no
        names, it needs the columns that the fit had.
    path : str or path-like
        A file that ends in .parquet or .h5ad, or else a Zarr folder as for `convert`.
    n_features_to_select : int, optional
        Write only so many of the first picks.
    overwrite, storage_options
        As for `convert`.

    Returns
    -------
    Dataset
        What was written. AnnData keeps its layers, `obs`, `obsm`, `uns`, `var` and `varm`.
    """
    output = File.at(path, storage_options)
    if is_location(result):
        check_outside(output, File.at(result))
        result = load_result(result)
    result = result_of(result)
    picks = first_picks(result, n_features_to_select)
    check_apply_output(output, overwrite)
    with reading_like(result):
        dataset = open_dataset(data)
    columns = np.sort(columns_in(dataset, result, picks))
    if not dataset._named and dataset.shape[1] == len(result.feature_names):
        dataset = named(dataset, _names_for(dataset, result))
    check_apart(dataset, output)
    picked = _narrowed(dataset, columns)
    if (writer := file_writer(output)) is None:
        write_store(picked, output)
    else:
        with stage("writing"), explained(f"write {output}"), output.drafting() as draft:
            writer.write(picked, draft)
            with job() as running:
                running.check_inputs()
    with knowing(KnownColumns(frozenset(picked.feature_names), frozenset(picked.label_names))):
        written = open_dataset(path, storage_options=storage_options)
    if writer is not PARQUET and picked._table and picked._table.sources:
        _warn_of_rounding(picked._table, written)
    return written


def _warn_of_rounding(table: Table, written: Dataset) -> None:
    """A matrix has one type, in which a table's longest whole numbers may not fit."""
    if written.X.dtype != np.float64:
        return
    large = np.flatnonzero(written._blocks.reduce(_beyond_floats))
    names = [name for column in large if (name := table.sources[column])]
    if names and (whole := [*filter(survey(table, names, _rounded).get, names)]):
        warn(f"As float64, the whole numbers in {listed(whole)} were rounded. Parquet keeps them.")


def _beyond_floats(block: Array) -> Array:
    return (np.abs(block) >= 2**53).sum(axis=0)


def _rounded(present: Any) -> set[bool]:
    is_whole = present.dtype.kind in "iu"
    return {True for value in present.tolist() if is_whole and float(value) != value}


def first_picks(result: Result, count: int | None) -> Array:
    """A group counts as one."""
    if count is None:
        return result.selected
    check_count("n_features_to_select", count, least=1)
    asked = summary_of(result).eligibility if result._summary else None
    if count > (most := asked.n_picks(result.selected) if asked else len(result.selected)):
        raise InputError(
            f"n_features_to_select={count} is more than the result's {most} picks. Get more with "
            "reselect."
        )
    return asked.first_picks(result.selected, count) if asked else result.selected[:count]


def file_writer(output: File) -> FileWriter | None:
    name = output.name.lower()
    return next((it for ending, it in FILE_WRITERS.items() if name.endswith(ending)), None)


def check_apply_output(output: File, overwrite: bool) -> None:
    """What can be refused before the input is opened."""
    if (writer := file_writer(output)) is not None:
        require(writer.library, writer.extra, "This output")
        output.check_replaceable(writer.is_own, "an output", overwrite)
    elif output.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"{output} names no format that dfs writes: .zarr, .parquet or .h5ad.")
    else:
        check_output(output, overwrite)


def _names_for(dataset: Dataset, result: Result) -> Array:
    """The fit's names, each at the column that it is matched with."""
    places = columns_in(dataset, result, np.arange(dataset.shape[1]))
    return result.feature_names[np.argsort(places)]


def _narrowed(dataset: Dataset, columns: Array) -> Dataset:
    table, grid, annotations = dataset._table, dataset._grid, dataset._annotations
    if table and table.sources:
        table = replace(table, sources=tuple(table.sources[column] for column in columns))
    names = dataset.feature_names[columns]
    groups = one_hot_groups(dataset._expanded)
    dropped = {name for name, members in groups.items() if set(names).isdisjoint(members)}
    labels = tuple(name for name in dataset.label_names if name not in dropped)
    return replace(
        named(with_columns(dataset, columns), names),
        _table=table,
        _grid=grid and grid.narrowed(columns, names),
        _annotations=annotations and partial(_narrowed_annotations, annotations, columns),
        _labels=replace(dataset._labels, names=labels),
    )


def _narrowed_annotations(read: Callable[[], dict[str, Any]], columns: Array) -> dict[str, Any]:
    whole = read()
    varm = {name: getattr(it, "iloc", it)[columns] for name, it in whole.get("varm", {}).items()}
    return {**whole, "var": whole["var"].iloc[columns], "varm": varm}
