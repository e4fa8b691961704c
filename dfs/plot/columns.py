"""Where the picks lie among the columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.errors import InputError
from dfs.plot.canvas import AS_TYPED, INK, OTHER, PICKED, axes, label, legend, matplotlib
from dfs.result.result import Result, result_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 25
NAMED_PICKS = 8
MOST_VECTOR_MARKS = 2000


def scores(result: Any, *, ax: Axes | None = None) -> Axes:
    """Every column's score, with the picks marked and the first of them named.

    Examples
    --------
    >>> import dfs, sklearn.datasets
    >>> from matplotlib.figure import Figure
    >>> selector = dfs.MarkovSelector(4).fit(sklearn.datasets.load_wine(as_frame=True).data)
    >>> dfs.plot.scores(selector, ax=Figure().subplots()).get_title()
    'Scores, with 4 of 13 columns picked'
    """
    result = result_of(result)
    width = len(result.scores)
    ax = axes(ax, title=f"Scores, with {len(result.selected):,} of {width:,} columns picked")
    picked = result.ranking <= len(result.selected)
    (_bars if width <= MOST_BARS else _dots)(ax, result, picked)
    return ax


def _bars(ax: Axes, result: Result, picked: Any) -> None:
    order = np.argsort(-result.scores, kind="stable")
    for chosen, colour, name in ((picked, PICKED, "picked"), (~picked, OTHER, "not picked")):
        if (places := np.flatnonzero(chosen[order])).size:
            ax.barh(places, result.scores[order[places]], color=colour, label=name)
    names = [label(name) for name in result.feature_names[order]]
    ax.set_yticks(range(len(order)), names, fontsize="small", **AS_TYPED)
    ax.set(xlabel="score", ylim=(len(order) - 0.4, -0.6))
    legend(ax, loc="lower right")


def _dots(ax: Axes, result: Result, picked: Any) -> None:
    for chosen, colour, largest in ((~picked, OTHER, 5), (picked, PICKED, 6)):
        columns = np.flatnonzero(chosen)
        size = np.clip(120 / math.sqrt(len(columns) + 1), 1.2, largest)
        style = {"ms": size, "mew": 0, "rasterized": len(columns) > MOST_VECTOR_MARKS}
        ax.plot(columns, result.scores[columns], "o", color=colour, **style)
    ax.set(xlabel="column", ylabel="score")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.margins(y=0.1)
    taken = np.empty((0, 2))
    for column in result.selected[:NAMED_PICKS]:
        point = column, result.scores[column]
        place = np.divide(point, (len(picked), np.ptp(result.scores) or 1))
        if (np.abs(taken - place) < (0.3, 0.07)).all(axis=1).any():
            continue  # it would cover an earlier name
        taken, leftward = np.vstack([taken, place]), place[0] > 0.7
        ax.annotate(
            label(result.feature_names[column]),
            point,
            xytext=(-4 if leftward else 4, 4),
            textcoords="offset points",
            ha="right" if leftward else "left",
            fontsize="small",
            color=INK,
            bbox={"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.5},
            **AS_TYPED,
        )


def image(
    result: Any, shape: Sequence[int], *, background: Any = None, ax: Axes | None = None
) -> Axes:
    """The picks as pixels, where each row of X is an image that was flattened row by row.

    Parameters
    ----------
    result : Result or fitted selector
    shape : (height, width) or (height, width, channels)
    background : array of n_features values, optional
        Shown in grey under the picks, such as the mean image. The default is the scores.
    ax : Axes, optional
    """
    result, shape = result_of(result), tuple(shape)
    count = len(result.scores)
    if len(shape) not in (2, 3) or min(shape) < 1 or math.prod(shape) != count:
        raise InputError(
            "An image's shape must be (height, width) or (height, width, channels), with one "
            f"value for each of the {count:,} columns; got {shape}."
        )
    shades = np.asarray(result.scores if background is None else background, float)
    if shades.size != count:
        raise InputError(f"background must have {count:,} values; got shape {shades.shape}.")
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
