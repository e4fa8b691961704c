"""The file of predictions: CSV or Parquet, written a few blocks at a time."""

from __future__ import annotations

import csv
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dfs.blocks.job import job, stage
from dfs.blocks.tasks import in_order
from dfs.dataset.columns import is_number, texts_of, value_type
from dfs.dataset.dataset import Dataset, with_labels
from dfs.dataset.table import Table
from dfs.errors import InputError, explained
from dfs.files import File
from dfs.io.writing import PARQUET, check_output, file_writer, write_dataset
from dfs.result.export import inert
from dfs.result.prediction import prediction_table

if TYPE_CHECKING:
    from dfs.result.result import Result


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
