"""The order sheet: the picks' rows of `explain`, as CSV that a spreadsheet leaves as it is."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.errors import InputError, explained
from dfs.files import File
from dfs.result.export import inert

if TYPE_CHECKING:
    from dfs.result.result import Result

MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch?)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    "|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?)"
)
CONVERTED = re.compile(
    rf"(?i){MONTH}[-/. ]?\d{{1,4}}|\d{{1,4}}[-/. ]?{MONTH}([-/. ]?\d+)?|true|false"
    r"|(?![1-9]\d{0,10}$|0$)[$.]?\d[\d.,:/ -]*(e[+-]?\d+|%|[ap]m)?"
)
"""What a spreadsheet takes for a date, a truth or a number, but for a short whole number."""
OWN_HEADER = re.compile(rb"(\xef\xbb\xbf)?name,(\w+,)*status,r2,closest_pick,.*\r\n")
LEADING = ("name", "id", "marks", "expression", "detected", "backups")
FIGURES = re.compile(r"(r2|explained)(_in_sample)?|gain|expression|detected|error")
"""These are rounded, unlike a grid's coordinates."""
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".tsv", ".parquet", ".json")


def check_sheet(file: File, overwrite: bool) -> None:
    if file.name.lower().endswith(OTHER_FORMATS):
        raise InputError(f"The picks are written as CSV, so {file} should end in .csv.")
    file.check_replaceable(_is_own, "a sheet", overwrite)


def _is_own(file: File) -> bool:
    with file.open() as stream:
        return OWN_HEADER.fullmatch(stream.readline(4096)) is not None


def write_sheet(result: Result, file: File, overwrite: bool) -> None:
    frame = result.explain().iloc[result.selected].reset_index()
    frame = frame[sorted(frame, key=lambda name: name not in LEADING)]
    for name in filter(FIGURES.fullmatch, frame.select_dtypes("float")):
        frame[name] = [float(f"{figure:.6g}") for figure in frame[name]]
    for name in frame.columns.difference(frame.select_dtypes(["number", "bool"]).columns):
        frame[name] = np.array([spreadsheet_cell(cell) for cell in frame[name]], object)
    text = frame.rename(columns=inert).to_csv(index=False, lineterminator="\r\n")
    check_sheet(file, overwrite)
    with explained(f"write {file}"):  # Excel reads UTF-8 only after a byte-order mark
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"), overwrite)


def spreadsheet_cell(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        cell = "; ".join(map(str, cell))
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if CONVERTED.fullmatch(cell.strip()) else inert(cell)
