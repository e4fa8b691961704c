"""The frames of an evaluation as a table, as CSV or as JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dfs.cli.terminal import print_table

if TYPE_CHECKING:
    import pandas as pd

TEXT_COLUMNS = ("method", "parameter", "selected")
PICKS_SHOWN = 10


def print_frames(frames: Mapping[str, pd.DataFrame], *, as_json: bool, as_csv: bool) -> None:
    """CSV has room for the first frame only."""
    first, *others = frames
    if as_json:
        content = {name: _records(frame) for name, frame in frames.items()}
        print(json.dumps({"format": "dfs-evaluation", "version": 1, **content}, allow_nan=False))
    elif as_csv:
        print(frames[first].to_csv(index=False, lineterminator="\r\n"), end="")
    else:
        _print_frame(frames[first])
        for name in others:
            print(f"\n{name}:")
            _print_frame(frames[name])


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _print_frame(frame: pd.DataFrame) -> None:
    rows = ([_cell(*item) for item in record.items()] for record in _records(frame))
    align = "".join("<" if name in TEXT_COLUMNS else ">" for name in frame)
    print_table(list(frame), rows, align)


def _cell(column: str, value: Any) -> str:
    if column == "selected":
        return " ".join(map(str, value[:PICKS_SHOWN])) + " ..." * (len(value) > PICKS_SHOWN)
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) and column != "value" else str(value)
