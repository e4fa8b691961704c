"""Each row's group, from the picked columns alone, by a result's classifier; and its file."""

from __future__ import annotations

import csv
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dfs.blocks.job import job, stage
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import in_order
from dfs.dataset.columns import as_arrow, is_number, texts_of, value_type
from dfs.dataset.dataset import Dataset, with_labels
from dfs.dataset.table import Table
from dfs.errors import InputError, explained
from dfs.files import File
from dfs.io.roles import NUMBERS_A_THING, with_categories
from dfs.io.tables import IDENTIFIER, ROW_INDEX, reason_by_name
from dfs.io.writing import PARQUET, check_output, file_writer, write_dataset
from dfs.kernels.block import as_float, take_columns
from dfs.kernels.classifier import Classifier, predicted
from dfs.kernels.counts import holds_logarithms
from dfs.result.export import inert
from dfs.result.groups import verdict_of
from dfs.result.matching import places_by_name
from dfs.result.rebuilding import is_in_memory, opened
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.result.result import Result

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|Unnamed: [\d.]+")
"""What pandas and pyarrow call an index without a name."""


def picked_blocks(result: Result, dataset: Dataset) -> RowBlocks:
    """Return the columns that the classifier reads. Without names, X has all or just the picks."""
    picks, width = verdict_of(result).picks, len(result.feature_names)
    dataset = with_categories(dataset, result._record.categories)
    places = places_by_name(dataset, result, picks)
    if places is None and dataset.n_features not in (width, len(result.selected)):
        raise InputError(
            f"X has {dataset.n_features} columns and no names that match the fit's. Give it all "
            f"{width} columns, or the {len(result.selected)} picks in their order in X."
        )
    if places is None:
        is_whole = dataset.n_features == width
        places = picks if is_whole else np.searchsorted(np.sort(result.selected), picks)
    return dataset.blocks.map(take_columns, places).map(as_float)


def predictions(result: Result, dataset: Dataset) -> RowBlocks:
    return picked_blocks(result, dataset).map(_checked_and_predicted, verdict_of(result).classifier)


def _checked_and_predicted(block: Block, classifier: Classifier) -> Array:
    values = block.data if sparse.issparse(block) else block
    if np.isinf(values).any():
        raise InputError("The picked columns have infinity. Replace it, with NaN if it is unknown.")
    if classifier.features.of_counts and ((values < 0).any() or holds_logarithms(block)):
        raise InputError(
            "The fit had raw counts, and these values look normalised or scaled. Give the counts "
            "themselves, such as AnnData's layer of them (key=, --key)."
        )
    return predicted(block, classifier)


def predicted_labels(result: Result, X: Any) -> Any:
    labels = verdict_of(result).labels
    blocks = predictions(result, opened(result, X)).map(_labels_of, labels)
    if not is_in_memory(X):
        return blocks.to_dask((), labels.dtype)
    with job():
        return blocks.gather()


def _labels_of(found: Array, labels: Array) -> Array:
    return labels[found["group"]]


def prediction_table(result: Result, dataset: Dataset) -> Table:
    """Return a lazy table of each row's name, group and confidence."""
    labels = as_arrow(verdict_of(result).labels)
    found = predictions(result, dataset)
    if (name := _row_names(result, dataset)) is None:
        names, kind = found.row_numbers(), pa.int64()
    else:
        names, kind = (
            dataset.table.read([name]).map(pa.Table.column, 0),
            dataset.table.type_of(name),
        )
    title = "row" if name is None or UNNAMED_INDEX.fullmatch(name) else name
    schema = pa.schema({title: kind, "group": labels.type, "confidence": pa.float64()})
    blocks = found.map(_as_table, names, labels, schema)
    return Table(schema, lambda wanted: blocks.map(pa.Table.select, list(wanted)))


def _row_names(result: Result, dataset: Dataset) -> str | None:
    """Return the label that names the rows: the index, or else the first identifier."""
    table = dataset.table
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    named = [*(table.index or ())[:1], *(it for it in index if isinstance(it, str))]
    others = [name for name in dataset.label_names if name not in result._record.categories]
    named += [name for name in others if reason_by_name(name) in (ROW_INDEX, IDENTIFIER)]
    named += [name for name in others if NUMBERS_A_THING.fullmatch(name)]
    usable = set(table.names) - {"group", "confidence", result._record.labels}
    return next((name for name in named if name in usable), None)


def _as_table(found: Array, names: Any, labels: pa.Array, schema: pa.Schema) -> pa.Table:
    groups, confidence = (np.ascontiguousarray(found[name]) for name in ("group", "confidence"))
    return pa.table([names, labels.take(groups), confidence], schema=schema)


def check_prediction_file(output: File, overwrite: bool) -> None:
    if file_writer(output) is PARQUET:
        check_output(output, overwrite)
    elif output.name.lower().endswith(".csv"):
        output.check_replaceable(_is_own_csv, "a file of predictions", overwrite)
    else:
        raise InputError(f"{output} must end in .csv or .parquet.")


def _is_own_csv(file: File) -> bool:
    with file.open() as stream:
        return stream.readline(4096).endswith(b",group,confidence\r\n")


def write_predictions(result: Result, dataset: Dataset, output: File, overwrite: bool) -> None:
    with job() as running:
        table = prediction_table(result, dataset)
        if file_writer(output) is PARQUET:
            nothing = replace(dataset.take_columns(np.empty(0, np.int64)), parts=None)
            write_dataset(with_labels(nothing, table), output, overwrite)
            return
        with stage("writing"), explained(f"write {output}"), output.drafting(overwrite) as draft:
            _write_csv(table, draft)
            running.check_inputs()


def _write_csv(table: Table, path: str) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(inert, table.names))
        for block in in_order(table.read(table.names).parts):
            columns = (
                texts_of(it) if is_number(value_type(it.type)) else map(inert, texts_of(it))
                for it in block.columns[:-1]
            )
            writer.writerows(zip(*columns, block["confidence"].to_numpy().round(6), strict=True))
