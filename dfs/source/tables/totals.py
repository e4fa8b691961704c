"""Noticing a spreadsheet's row of totals, which as a sample would outweigh all the others."""

import numpy as np
import pandas as pd

from dfs.errors import InputError
from dfs.source.files import File

# With less evidence than this, a sample may equal the sums by chance.
FEWEST_TERMS, FEWEST_COLUMNS = 3, 2
ROUNDING = 1e-3


class Totals:
    """The sums of the columns so far, and the last row."""

    def __init__(self, width: int) -> None:
        self.sums, self.last = np.zeros(width), np.full(width, np.nan)
        self.nonzeros = np.zeros(width, np.int64)
        self.n_rows = self.line = 0

    @np.errstate(all="ignore")
    def add(self, rows: pd.DataFrame, last_line: int) -> None:
        numbers = rows.select_dtypes("number")
        values, columns = numbers.to_numpy(float), numbers.columns.to_numpy(int)
        self.sums[columns] += np.nansum(values, axis=0)
        self.nonzeros[columns] += (np.abs(values) > 0).sum(axis=0)
        self.last[:] = np.nan
        self.last[columns] = values[-1]
        self.n_rows, self.line = self.n_rows + len(rows), last_line

    @np.errstate(all="ignore")
    def check(self, file: File) -> None:
        telling = np.isfinite(self.last) & (self.nonzeros > FEWEST_TERMS)
        agreeing = telling & (np.abs(self.sums / self.last - 2) < ROUNDING)
        if agreeing.sum() >= max(FEWEST_COLUMNS, telling.sum() / 2):
            raise InputError(
                f"Line {self.line} of {file} holds the totals of the rows above it. Delete the "
                "line; or, if it is a sample after all, move it up."
            )
