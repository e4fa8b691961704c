"""Noticing a spreadsheet's row of totals, which as a sample would outweigh all the others."""

import numpy as np
import pandas as pd

from dfs.errors import InputError
from dfs.source.files import File
from dfs.types import Array

# With less evidence than this, a sample may equal the sums by chance.
FEWEST_TERMS, FEWEST_COLUMNS = 3, 2
ROUNDING = 1e-3


class Totals:
    """The sums of the columns so far, and the first and the last row that hold numbers."""

    def __init__(self, width: int) -> None:
        self.sums, self.nonzeros = np.zeros(width), np.zeros(width, np.int64)
        self.ends: list[tuple[int, Array]] = []
        self.n_rows = 0

    @np.errstate(all="ignore")
    def add(self, rows: pd.DataFrame, lines: list[int]) -> None:
        values = rows.select_dtypes("number").reindex(columns=rows.columns).to_numpy(float)
        self.sums += np.nansum(values, axis=0)
        self.nonzeros += (np.abs(values) > 0).sum(axis=0)
        self.n_rows += len(rows)
        if len(filled := np.flatnonzero(np.isfinite(values).any(axis=1))):
            first, last = ((lines[row], values[row].copy()) for row in filled[[0, -1]])
            self.ends = [self.ends[0] if self.ends else first, last]

    @np.errstate(all="ignore")
    def check(self, file: File) -> None:
        for line, row in self.ends:
            telling = np.isfinite(row) & (self.nonzeros > FEWEST_TERMS)
            agreeing = telling & (np.abs(self.sums / row - 2) < ROUNDING)
            if agreeing.sum() >= max(FEWEST_COLUMNS, telling.sum() / 2):
                raise InputError(
                    f"Line {line} of {file} holds the totals of the other rows. Delete the line; "
                    "or, if it is a sample after all, move it in among them."
                )
