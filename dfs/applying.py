"""Writing the columns that a result selected."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dfs.blocks.job import job
from dfs.dataset.dataset import Dataset, distinct_names, named, one_hot_groups, typed_features
from dfs.errors import InputError
from dfs.files import File, Location
from dfs.io.opening import is_location, open_input
from dfs.io.roles import with_categories
from dfs.io.writing import (
    PARQUET,
    check_apart,
    check_output,
    check_outside,
    file_writer,
    write_dataset,
)
from dfs.parameters import check_count
from dfs.result.matching import columns_in, reading_like
from dfs.result.record import summary_of
from dfs.result.result import Result, load_result, result_of
from dfs.types import Array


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
        What was written. AnnData keeps every element but `raw`, which holds all the genes. A
        picked category is written as it came, and is among the labels here.
    """
    output = File.at(path, storage_options)
    if is_location(result):
        check_outside(output, File.at(result))
        result = load_result(result)
    result = result_of(result)
    picks = first_picks(result, n_features_to_select)
    check_output(output, overwrite)
    dataset = open_input(data, replace(reading_like(result), missing_chunks="raise"))
    check_apart(dataset, output)
    if result._record.categories:
        dataset, picks = _without_other_categories(dataset, result, picks)
        if not len(picks) and file_writer(output) is not PARQUET:
            raise InputError("Every pick is a category, which no matrix holds. Write a .parquet.")
    columns = np.sort(columns_in(dataset, result, picks))
    if dataset.naming != "named" and dataset.n_features == len(result.feature_names):
        dataset = _with_names_of(result, dataset)
    return write_dataset(_narrowed(dataset, columns), output, overwrite)


def first_picks(result: Result, count: int | None) -> Array:
    """Return the first `count` picks. A group of columns counts as one."""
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


def _without_other_categories(
    dataset: Dataset, result: Result, picks: Array
) -> tuple[Dataset, Array]:
    """Return the dataset with only the picked categories among its labels, and the other picks."""
    categories, names = result._record.categories, result.feature_names[picks]
    is_category = np.isin(names, categories)
    columns_in(with_categories(dataset, categories), result, picks)  # all must be there
    labels = [it for it in dataset.label_names if it not in categories]
    labels = list(dict.fromkeys([*labels, *names[is_category]]))
    return replace(dataset, label_names=tuple(labels)), picks[~is_category]


def _with_names_of(result: Result, dataset: Dataset) -> Dataset:
    """Return the dataset with the fit's names, each at the column that it is matched with."""
    places = columns_in(dataset, result, np.arange(dataset.n_features))
    names, labels = result.feature_names[np.argsort(places)], dataset.label_names
    new = dict(
        zip([*dataset.feature_names, *labels], distinct_names([*names, *labels]), strict=True)
    )
    renamed = {name: new[name] for name in (*typed_features(dataset), *labels)}
    table, labels = dataset.table.renamed(renamed), tuple(map(renamed.__getitem__, labels))
    return replace(named(dataset, names), table=table, label_names=labels)


def _narrowed(dataset: Dataset, columns: Array) -> Dataset:
    """Return the picks and the labels, less `raw` and any category that was not picked."""
    picked = dataset.take_columns(columns)
    groups, names, parts = one_hot_groups(dataset.expanded), set(picked.feature_names), picked.parts
    dropped = {name for name, members in groups.items() if names.isdisjoint(members)}
    return replace(
        picked,
        naming="named",
        label_names=tuple(name for name in dataset.label_names if name not in dropped),
        parts=parts
        and (lambda: {path: None if path == "raw" else it for path, it in parts().items()}),
    )
