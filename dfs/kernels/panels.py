"""Multiply a CSR block by a few dense columns at a time, whose sums stay in registers."""

from __future__ import annotations

import numpy as np

from dfs.kernels.compiling import kernel
from dfs.kernels.intrinsics import PANEL_COLUMNS, add_weighted_rows
from dfs.types import Array, Entries

PANEL_ROWS = 1024
"""A panel must fit the processor's cache. Each writes a strip of G, so short ones are slow."""


def times_by_panels(rows: Entries, matrix: Array) -> Array:
    indptr, columns, stored = map(np.ascontiguousarray, rows)  # a user's arrays may have strides
    product = np.empty((len(indptr) - 1, matrix.shape[1]))
    panel, sums = _empty_panel(len(matrix)), _empty_panel(len(product))
    for first in range(0, matrix.shape[1], PANEL_COLUMNS):
        width = min(PANEL_COLUMNS, matrix.shape[1] - first)
        panel[:, :width], sums[:] = matrix[:, first : first + width], 0
        _add_times_panel((indptr, columns, stored), panel, sums)
        product[:, first : first + width] = sums[:, :width]
    return product


def _empty_panel(height: int) -> Array:
    """Return zeros whose rows start on cache lines, which halves the time to load them."""
    memory = np.zeros(height * PANEL_COLUMNS + 8)
    return np.ndarray((height, PANEL_COLUMNS), np.float64, memory, -memory.ctypes.data % 64)


@kernel
def _add_times_panel(block: Entries, panel: Array, sums: Array) -> None:
    indptr, columns, stored = block
    for i in range(len(sums)):
        add_weighted_rows(sums, i, panel, columns, stored, indptr[i], indptr[i + 1])


def self_cross_by_panels(block: Entries, places: Array, packed: bool) -> Array:
    """Multiply the columns in the order of their `places`, in which the fullest come first."""
    count, width = len(indptr := block[0]) - 1, len(places)
    tops = np.cumsum([0, *range(width, 0, -PANEL_COLUMNS)])
    strips, panel = _empty_panel(tops[-1]), _empty_panel(PANEL_ROWS)
    most = np.diff(indptr[np.r_[0:count:PANEL_ROWS, count]]).max()
    by_column = np.empty(width + 2, np.int64), np.empty(most, np.uint16), np.empty(most)
    for low in range(0, count, PANEL_ROWS):
        _transpose(block, low, min(low + PANEL_ROWS, count), places, by_column)
        _add_panels(by_column, panel, strips)
    products = np.empty(width * (width + 1) // 2 if packed else (width, width))
    _gather_strips(strips, tops, places, packed, products.reshape(-1))
    return products


@kernel
def _transpose(block: Entries, low: int, high: int, places: Array, by_column: Entries) -> None:
    """Write some rows by column, with the columns at their `places`."""
    (indptr, columns, stored), (starts, rows, values) = block, by_column
    starts[:] = 0
    for j in columns[indptr[low] : indptr[high]]:
        starts[np.uint64(places[j] + 2)] += 1
    starts[:] = np.cumsum(starts)
    for i in range(low, high):
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            cursor = np.uint64(places[columns[entry]] + 1)
            at = np.uint64(starts[cursor])
            rows[at], values[at] = i - low, stored[entry]
            starts[cursor] += 1


@kernel
def _add_panels(by_column: Entries, panel: Array, strips: Array) -> None:
    """Make a few columns dense, and multiply them with every column from there on."""
    starts, rows, values = by_column
    width, at = len(starts) - 2, 0
    for first in range(0, width, PANEL_COLUMNS):
        last = min(first + PANEL_COLUMNS, width)
        for j in range(first, last):
            for entry in range(starts[j], starts[j + 1]):
                panel[rows[entry], j - first] = values[entry]
        for j in range(first, width):
            if starts[j] < starts[j + 1]:
                add_weighted_rows(strips, at, panel, rows, values, starts[j], starts[j + 1])
            at += 1
        panel[:] = 0


@kernel
def _gather_strips(strips: Array, tops: Array, places: Array, packed: bool, out: Array) -> None:
    """Write the products in the columns' own order. A strip holds a panel's, from itself on."""
    width, order = len(places), np.argsort(places).astype(np.uint32)
    lines = np.empty((PANEL_COLUMNS, width))
    for strip, first in enumerate(range(0, width, PANEL_COLUMNS)):
        for place in range(first, width):
            for lane in range(PANEL_COLUMNS):
                lines[lane, order[place]] = strips[tops[strip] + place - first, lane]
        for lane, i in enumerate(order[first : first + PANEL_COLUMNS]):
            line = lines[lane]
            for earlier in range(strip):
                at = tops[earlier] + first + lane - earlier * PANEL_COLUMNS
                for k in range(PANEL_COLUMNS):
                    line[order[earlier * PANEL_COLUMNS + k]] = strips[at, k]
            start, length = (i * (i + 1) // 2, i + 1) if packed else (i * width, width)
            for j in range(length):
                out[np.uint64(start + j)] = line[j]
