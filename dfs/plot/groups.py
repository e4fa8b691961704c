"""Pictures of the groups of rows that a selection finds or tells apart."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from dfs.plot.canvas import (
    AS_TYPED,
    INK,
    OTHER,
    Axes,
    NothingToDrawError,
    axes,
    colour_bar,
    diagnostic,
    labels,
)
from dfs.result.groups import NOT_MEASURED, Groups, groups_of
from dfs.result.result import Result, result_of
from dfs.result.views import listed_places
from dfs.types import Array

MOST_GROUPS, MOST_PICKS = 64, 60
MOST_GROUPS_WITH_NUMBERS = 16
MOST_VECTOR_DOTS = 1000
LONGEST_NAME = 36
LINE_INCHES, LETTER_INCHES = 0.17, 0.068
DOT_SHARES = (0.1, 0.5, 1.0)
LEAST_SHOWN, LEAST_TOP = 0.005, 0.1
"""Confusions: the least that gets its number, and the least that gets the darkest colour."""


def markers(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a dot plot of the first 60 picks by group, for a selection by separation.

    A dot's colour is the group's mean, from the pick's lowest group to its highest. Its area is the
    share of the group's values that are not 0. Similar groups are adjacent, and the picks are
    sorted by the group that they mark. Of over 64 groups, the marked and the largest are shown.
    New picks come before those of a base panel.
    """
    result = result_of(result)
    groups, rows, places = _dots(result)
    names = labels(result.feature_names[groups.picks[places]])
    which = "first" if places.max() < len(places) else ""
    shown = f"{_some(len(places), len(result.selected), which)} picks"
    shown += f" in {_some(len(rows), len(groups.names))} groups"
    ax = axes(ax, markers_size(result), title=f"Markers: {shown}")
    ax.set_xticks(range(len(places)), names, rotation=90, fontsize=8, **AS_TYPED)
    _name_rows(ax, groups, rows)
    ax.set(xlim=(-0.7, len(places) - 0.3), ylim=(len(rows) - 0.3, -0.7), axisbelow=True)
    ax.grid(color="#eef1f4")
    cells, (y, x) = np.ix_(rows, places), np.indices((len(rows), len(places)))
    shares, area = groups.nonzero[cells], (0.9 * 72 * LINE_INCHES) ** 2
    style: dict[str, Any] = {"cmap": "Oranges", "vmin": 0, "vmax": 1, "edgecolors": OTHER}
    dots = ax.scatter(x, y, area * shares, groups.levels[cells], linewidths=0.4, **style)
    dots.set_rasterized(shares.size > MOST_VECTOR_DOTS)
    bar = colour_bar(ax, dots, "mean", height=0.45)
    bar.set_ticks([0, 1], labels=["lowest", "highest"])
    if shares.min() < 0.9:
        keys = [ax.scatter([], [], area * share, color=INK, lw=0) for share in DOT_SHARES]
        words = [f"{share:.0%}" for share in DOT_SHARES]
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (1, 0), "frameon": False}
        ax.legend(keys, words, title="not 0", fontsize=8, title_fontsize=8, **place)
    return ax


def confusions(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot `Result.confusions`, with similar groups adjacent and each one's number of rows.

    Of more than 64 groups, those of the worst pairs are shown.
    """
    result = result_of(result)
    groups, rows = _confused(result)
    title = f"Confusion between {_some(len(rows), len(groups.names))} groups"
    ax = axes(ax, confusions_size(result), title=title)
    shares = groups.confusion[np.ix_(rows, rows)]
    cells = np.ma.masked_array(shares, np.isnan(shares) | np.eye(len(rows), dtype=bool))
    top = max(cells.filled(0).max(), LEAST_TOP)
    shown = ax.imshow(cells, cmap="Oranges", vmin=0, vmax=top, interpolation="nearest")
    ax.set_facecolor("#dde2e8")
    names = _names(groups, rows)
    turn = 90 if len(rows) > MOST_GROUPS_WITH_NUMBERS or max(map(len, names)) > 3 else 0
    ax.set_xticks(range(len(rows)), names, rotation=turn, fontsize=8, **AS_TYPED)
    _name_rows(ax, groups, rows)
    if len(rows) <= MOST_GROUPS_WITH_NUMBERS:
        for y, x in np.argwhere(cells.filled(0) > LEAST_SHOWN):
            colour = "white" if cells[y, x] > 0.6 * top else INK
            ax.text(x, y, f"{cells[y, x]:.0%}", ha="center", va="center", fontsize=7, color=colour)
    colour_bar(ax, shown, "held-out rows taken for the other group", percent=True)
    return ax


def embedding(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot up to 1,000 rows on the first two coordinates of the embedding, coloured by cluster."""
    result = result_of(result)
    sample = diagnostic(result, "embedding", "embedding")
    x, y = np.pad(sample["points"], ((0, 0), (0, 1))).T[:2]  # it may have a single coordinate
    some = f"{len(x):,} of " if len(x) < result.n_samples else ""
    title = f"Embedding of {some}the {result.n_samples:,} rows"
    ax = axes(ax, title=title, xlabel="coordinate 1", ylabel="coordinate 2")
    clusters = np.array(sample.get("clusters", np.zeros(len(x), int)))
    colours = 10 if clusters.max() < 10 else 20
    shades: dict[str, Any] = {"cmap": f"tab{colours}", "vmin": -0.5, "vmax": colours - 0.5}
    ax.scatter(x, y, s=14, c=clusters % colours, alpha=0.7, linewidths=0, **shades)
    return ax


def markers_size(result: Result) -> tuple[float, float]:
    """Return the figure's size in inches: a line for each name, and room for the longest."""
    groups, rows, places = _dots(result)
    below = LETTER_INCHES * max(map(len, labels(result.feature_names[groups.picks[places]])))
    width, height = max(len(places) * LINE_INCHES, 3), max(len(rows) * LINE_INCHES * 1.1, 2.2)
    return width + _name_inches(groups, rows) + 2.2, height + below + 0.7


def confusions_size(result: Result) -> tuple[float, float]:
    groups, rows = _confused(result)
    cell = 0.34 if len(rows) <= MOST_GROUPS_WITH_NUMBERS else 0.8 * LINE_INCHES
    side, names = max(len(rows) * cell, 3), _name_inches(groups, rows)
    return side + names + 2.1, side + names + 0.7


def _groups(result: Result) -> Groups:
    if (groups := groups_of(result)) is None:
        raise NothingToDrawError(
            f"This {result.method} result has no groups of rows to draw. "
            "Use SeparationSelector (--method separation)."
        )
    return groups


def _dots(result: Result) -> tuple[Groups, Array, Array]:
    """Draw the dots, and return them with the groups and the picks shown, in their order."""
    groups = _groups(result)
    is_listed = np.isin(groups.picks, result.selected[listed_places(result)])
    places = np.argsort(~is_listed, kind="stable")[:MOST_PICKS]
    marked = groups.marked[places]
    rows = _arranged(groups, np.concatenate([marked, np.argsort(-groups.sizes, kind="stable")]))
    return groups, rows, places[np.argsort((marked[:, None] == rows).argmax(axis=1), kind="stable")]


def _confused(result: Result) -> tuple[Groups, Array]:
    if (groups := _groups(result)).verdict is None:
        raise NothingToDrawError(NOT_MEASURED)
    return groups, _arranged(groups, np.column_stack(groups.worst_pairs()).ravel())


def _arranged(groups: Groups, wanted: Array) -> Array:
    """Return the first of the `wanted` groups, in an order in which neighbours are alike."""
    rows = np.sort(list(dict.fromkeys(wanted.tolist()))[:MOST_GROUPS])
    tree = hierarchy.linkage(pdist(groups.levels[rows]), "average", optimal_ordering=True)
    return rows[hierarchy.leaves_list(tree)]


def _names(groups: Groups, rows: Array) -> list[str]:
    return labels((groups.names[row] for row in rows), LONGEST_NAME)


def _name_rows(ax: Axes, groups: Groups, rows: Array) -> None:
    names = list(map("{} ({:,})".format, _names(groups, rows), groups.sizes[rows]))
    ax.set_yticks(range(len(rows)), names, fontsize=8, **AS_TYPED)
    ax.set_ylabel("group (rows)")


def _name_inches(groups: Groups, rows: Array) -> float:
    return LETTER_INCHES * max(map(len, _names(groups, rows)))


def _some(shown: int, count: int, which: str = "") -> str:
    return f"{count:,}" if shown == count else f"{which} {shown:,} of {count:,}".lstrip()
