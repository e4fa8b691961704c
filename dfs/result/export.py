"""A result as a table's columns, as CSV or JSON for other programs, and as an order sheet."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.dataset.dataset import distinct_names
from dfs.errors import InputError, explained
from dfs.files import File, Location
from dfs.result.record import explanation_of
from dfs.result.storage import PLAIN
from dfs.selection.backups import NO_BACKUP
from dfs.selection.explanation import NO_PICK, STATUSES
from dfs.types import Array

if TYPE_CHECKING:
    import pandas as pd

    from dfs.result.result import Result

FRAME_COLUMNS = ("column", "name", "score", "rank", "selected")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
RECOGNISED_BY = 24
"""An earlier export is known by so many first bytes: its header, or its name of the format."""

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


def explanation_columns(result: Result) -> dict[str, Array]:
    found, names = explanation_of(result), result.feature_names
    unknown = np.full(len(names), np.nan)

    def of_picks(values: Array) -> Array:
        column = np.full(len(names), None, values.dtype)
        column[result.selected] = values
        return column

    columns = {
        "status": np.array(STATUSES, object)[found.status],
        "r2": found.r2.copy(),
        "closest_pick": np.where(found.closest_pick == NO_PICK, None, names[found.closest_pick]),  # type: ignore[call-overload]
        "gain": of_picks(found.gain),
        "explained": of_picks(found.explained),
    }
    if found.marks is not None:
        columns["marks"] = of_picks(found.marks)
    if found.levels is not None and found.backups is not None:
        backups = (names[row[row != NO_BACKUP]].tolist() for row in found.backups)
        columns |= {name: values.copy() for name, values in vars(found.levels).items()}
        columns["backups"] = of_picks(np.fromiter(backups, object))
    columns["error"] = (unknown if found.error is None else found.error).copy()
    if not found.is_held_out:
        for name in ("r2", "explained"):
            columns[f"{name}_in_sample"], columns[name] = columns[name], unknown.copy()
    if ids := result._record.ids:
        columns = {"id": np.array(ids, object)} | columns
    return columns | _coordinate_columns(result, [*FRAME_COLUMNS, *columns])


def _coordinate_columns(result: Result, taken: list[str]) -> dict[str, Array]:
    """Return the grid's coordinates, except any that only repeats the names."""
    names = result.feature_names
    grid = result._record.grid
    places = {} if grid is None else grid.places(np.arange(len(names)))
    places = {name: at for name, at in places.items() if at.tolist() != names.tolist()}
    return dict(zip(distinct_names([*taken, *places])[len(taken) :], places.values(), strict=True))


def as_csv(result: Result) -> str:
    frame = result.to_frame()
    if result._explanation is not None:
        columns = explanation_columns(result)
        frame = frame.assign(**{name: values[frame.index] for name, values in columns.items()})
    return _csv_text(frame.reset_index(), inert)


def _csv_text(frame: pd.DataFrame, escaped: Callable[[str], str]) -> str:
    """Return the frame with each list in one cell, and with all text escaped."""
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        cells = ("; ".join(cell) if isinstance(cell, list) else cell for cell in frame[name])
        frame[name] = [escaped(cell) if isinstance(cell, str) else cell for cell in cells]
    # With a bare \n for the line end, a lone \r in a name would go unquoted.
    return frame.rename(columns=inert).to_csv(index=False, lineterminator="\r\n")


def as_json(result: Result) -> str:
    content: dict[str, Any] = {
        "format": "dfs-selection",
        "version": 1,
        "selected": result.selected.tolist(),
        "names": result.names,
        "scores": result.scores.tolist(),
        "ranking": result.ranking.tolist(),
        "feature_names": result.feature_names.tolist(),
        **{name: getattr(result, name) for name in PLAIN},
    }
    if result._explanation is not None:
        content["explanation"] = {
            name: _listed(values) for name, values in explanation_columns(result).items()
        }
    return json.dumps(content) + "\n"


def _listed(values: Array) -> list[Any]:
    items = (values.astype(str) if values.dtype.kind in "Mm" else values).tolist()
    return [None if isinstance(it, float) and math.isnan(it) else it for it in items]


def write_export(content: bytes, path: Location, overwrite: bool) -> None:
    file = File.at(path)
    file.check_replaceable(content[:RECOGNISED_BY], "an export", overwrite)
    with explained(f"write {file}"):
        file.write(content, overwrite)


def inert(name: str) -> str:
    """Add an apostrophe where a spreadsheet would take the text for a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(FORMULA_STARTS) else name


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
    text = _csv_text(frame, spreadsheet_cell)
    check_sheet(file, overwrite)
    with explained(f"write {file}"):  # Excel reads UTF-8 only after a byte-order mark
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"), overwrite)


def spreadsheet_cell(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        cell = "; ".join(map(str, cell))
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if CONVERTED.fullmatch(cell.strip()) else inert(cell)
