"""A result as CSV or JSON, for other programs."""

from __future__ import annotations

import json
import math
from typing import Any

from dfs.blocks.folder import Location
from dfs.errors import explained
from dfs.io.files import File
from dfs.result.record import Record, explanation_columns
from dfs.types import Array

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
RECOGNISED_BY = 24
"""An earlier export is known by so many first bytes: its header, or its name of the format."""


def as_csv(result: Record) -> str:
    frame = result.to_frame()
    if result._explanation is not None:
        columns = explanation_columns(result)
        frame = frame.assign(**{name: values[frame.index] for name, values in columns.items()})
    for name in frame.columns.difference(frame.select_dtypes(["number", "bool"]).columns):
        frame[name] = [_inert(cell) if isinstance(cell, str) else cell for cell in frame[name]]
    frame = frame.rename(columns=_inert)
    # With a bare \n for the line end, a lone \r in a name would go unquoted.
    return frame.to_csv(lineterminator="\r\n")


def as_json(result: Record) -> str:
    content: dict[str, Any] = {
        "format": "dfs-selection",
        "version": 1,
        "method": result.method,
        "selected": result.selected.tolist(),
        "names": result.names,
        "scores": result.scores.tolist(),
        "ranking": result.ranking.tolist(),
        "feature_names": result.feature_names.tolist(),
        "n_samples": result.n_samples,
        "converged": result.converged,
        "parameters": result.parameters,
        "diagnostics": result.diagnostics,
        "stage_seconds": result.stage_seconds,
        "versions": result.versions,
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


def _inert(name: str) -> str:
    """A spreadsheet takes a cell for text, not for a formula, if it starts with an apostrophe."""
    return f"'{name}" if name.lstrip(" ").startswith(FORMULA_STARTS) else name
