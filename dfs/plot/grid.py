"""The picks where they lie: in an image, on a field, among stations, or along one coordinate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfs.dataset.grid import Grid
from dfs.errors import InputError
from dfs.plot.canvas import (
    AS_TYPED,
    LINE,
    MOST_VECTOR_MARKS,
    PICKED,
    Axes,
    NothingToDrawError,
    axes,
    colour_bar,
    label,
    matplotlib,
)
from dfs.result.record import explanation_of
from dfs.result.result import Result, result_of
from dfs.result.views import named_figure
from dfs.types import Array

SIZE = (8.0, 4.6)
NUMBERED_PICKS = 30
HORIZONTAL = ("x", "lon", "longitude", "easting")
VERTICAL = ("y", "lat", "latitude", "northing")


@dataclass(frozen=True, eq=False)
class Direction:
    name: str
    at: Array
    """Each column's position."""
    units: str | None = None

    @property
    def title(self) -> str:
        return label(self.name if self.units is None else f"{self.name} ({self.units})", 40)

    @property
    def sideways(self) -> int:
        return (self.name.lower() in HORIZONTAL) - (self.name.lower() in VERTICAL)


def image(
    result: Any,
    shape: Sequence[int] | None = None,
    *,
    background: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the picks on their grid, or as pixels of an image that was flattened row by row.

    Parameters
    ----------
    result : Result or fitted selector
    shape : (height, width) or (height, width, channels), optional
        Input from xarray or NetCDF needs none: its picks are drawn at their coordinates.
    background : array of n_features values, optional
        Shown under the picks, such as the mean image. The default is the scores, and on a grid
        the R² with which the picks rebuild each cell.
    ax : Axes, optional
    """
    result = result_of(result)
    count = len(result.scores)
    shades = np.asarray(result.scores if background is None else background, float)
    if shades.size != count:
        raise InputError(f"background must have {count:,} values; got shape {shades.shape}.")
    if shape is None:
        return _on_grid(result, None if background is None else shades.ravel(), ax)
    shape = tuple(shape)
    if len(shape) not in (2, 3) or min(shape) < 1 or math.prod(shape) != count:
        raise InputError(
            "An image's shape must be (height, width) or (height, width, channels), with one "
            f"value for each of the {count:,} columns; got {shape}."
        )
    ax = axes(ax, (4.6, 4.6), title=f"{len(result.selected):,} picks on the image")
    greys = matplotlib("colors").LinearSegmentedColormap.from_list("greys", ["#f7f8fa", "#4a5561"])
    ax.imshow(shades.reshape(*shape[:2], -1).mean(axis=2), cmap=greys)
    rows, columns = np.unravel_index(result.selected, shape)[:2]
    pixel = ax.get_position().height * ax.figure.bbox.height * 72 / ax.figure.dpi / max(shape[:2])
    many = len(rows) > MOST_VECTOR_MARKS
    size = np.clip(0.8 * pixel, 1 if many else 4, 14)
    style = {"ms": size, "mec": "white", "mew": 0 if many else size / 10, "rasterized": many}
    ax.plot(columns, rows, "o", color=PICKED, **style)
    ax.set_axis_off()
    return ax


def _on_grid(result: Result, background: Array | None, ax: Axes | None) -> Axes:
    """Plot the picks over the `background`, or else over the R² of each cell."""
    grid, picks = result._record.grid, result.selected
    if grid is None or not (directions := _directions(grid)):
        raise NothingToDrawError(
            f"This {result.method} result has no grid to draw. Give the image's shape."
        )
    shades = explanation_of(result).r2 if background is None else background
    meaning = named_figure("R² from the picks", result) if background is None else ""
    ax = axes(ax, SIZE, title=f"{len(picks):,} picks on the grid")
    x = directions[-1]
    if len(directions) == 1:
        y, order = Direction(meaning, np.nan_to_num(shades)), np.argsort(x.at)
        ax.plot(x.at[order], shades[order], color=LINE, lw=1)
    else:
        y = directions[0]
        colours = matplotlib("colors").LinearSegmentedColormap.from_list("", ["#f2f8fc", LINE])
        style: dict[str, Any] = {"cmap": colours.with_extremes(bad="#c9ced4"), "rasterized": True}
        if len(grid.dims) == 1:
            shown: Any = ax.scatter(x.at, y.at, 18, shades, plotnonfinite=True, **style)
        else:
            shown = ax.pcolormesh(*_averaged(x.at, y.at, shades), shading="nearest", **style)
        if background is None:
            shown.set_clim(np.nanmin(shades, initial=0.99), 1)
        colour_bar(ax, shown, meaning)
    ax.set_xlabel(x.title, **AS_TYPED)
    ax.set_ylabel(y.title, **AS_TYPED)
    _mark(ax, x.at[picks], y.at[picks])
    return ax


def _directions(grid: Grid) -> list[Direction]:
    """Return at most two axes, the vertical one first. One without numbers is counted."""
    columns = np.arange(np.prod(grid.shape))
    places = grid.places(columns)
    numeric = {
        it.name: Direction(it.name, places[it.name], dict(it.attributes).get("units"))
        for it in grid.coordinates
        if it.dims and it.values.dtype.kind in "iuf" and np.isfinite(it.values).all()
    }
    found = list(numeric.values())
    if len(grid.dims) > 1:
        cells = zip(grid.dims, np.unravel_index(columns, grid.shape), strict=True)
        found = [numeric.get(dim, Direction(dim, at)) for dim, at in cells]
    found = [it for it in found if np.ptp(it.at)]
    best = sorted(found, key=lambda it: (abs(it.sideways), len(np.unique(it.at))))[-2:]
    return sorted(best, key=lambda it: (it.sideways, found.index(it)))


def _averaged(x: Array, y: Array, shades: Array) -> tuple[Array, Array, Array]:
    """Return ascending positions, and the mean at each pair over any further dimensions."""
    (xs, across), (ys, up) = np.unique(x, return_inverse=True), np.unique(y, return_inverse=True)
    known, size = ~np.isnan(shades), len(xs) * len(ys)
    cells = (up * len(xs) + across)[known]
    means = np.ma.divide(np.bincount(cells, shades[known], size), np.bincount(cells, None, size))
    return xs, ys, means.reshape(len(ys), len(xs))


def _mark(ax: Axes, x: Array, y: Array) -> None:
    numbered = len(x) <= NUMBERED_PICKS
    size = 13 if numbered else np.clip(70 / np.sqrt(len(x)), 2, 8)
    style: dict[str, Any] = {"color": PICKED, "mec": "white", "mew": size / 14, "clip_on": False}
    ax.plot(x, y, "o", ms=size, **style)
    if numbered:  # of picks at one place, such as at several depths, only the first
        text: dict[str, Any] = {"ha": "center", "va": "center_baseline", "color": "white"}
        for first in np.sort(np.unique([x, y], axis=1, return_index=True)[1]):
            ax.text(x[first], y[first], str(first + 1), fontsize=7, **text)
