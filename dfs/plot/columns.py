"""Pictures of the columns: their scores and their correlations."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from dfs.plot.canvas import (
    AS_TYPED,
    INK,
    LINE,
    MOST_VECTOR_MARKS,
    OTHER,
    PICKED,
    Axes,
    NothingToDrawError,
    axes,
    colour_bar,
    diagnostic,
    labels,
    legend,
    whole_ticks,
)
from dfs.result.result import Result, result_of
from dfs.result.views import joins_columns, mean_redundancy, picks_of
from dfs.types import Array

MOST_BARS = 25
NAMED_PICKS = 8

PICKS_IN_GRAPH = 12
MEMBERS_IN_GRAPH = 36
FEWEST_SLOTS = 2
LONGEST_SPOKE = 19
INNER, FORK, OUTER = 0.26, 1.02, 1.14


def scores(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot every column's score, with the picks marked and the first of them named.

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
    names = labels(result.feature_names[order])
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
    named = result.selected[:NAMED_PICKS]
    for column, name in zip(named, labels(result.feature_names[named]), strict=True):
        point = column, result.scores[column]
        place = np.divide(point, (len(picked), np.ptp(result.scores) or 1))
        if (np.abs(taken - place) < (0.3, 0.07)).all(axis=1).any():
            continue  # it would cover an earlier name
        taken, leftward = np.vstack([taken, place]), place[0] > 0.7
        ax.annotate(
            name,
            point,
            xytext=(-4 if leftward else 4, 4),
            textcoords="offset points",
            ha="right" if leftward else "left",
            fontsize="small",
            color=INK,
            bbox={"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 0.5},
            **AS_TYPED,
        )


def similarities(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the histogram of the similarities between columns, from a sample of the pairs.

    If the method has a graph of columns, its threshold is shown too, or else the edges it kept.
    """
    result = result_of(result)
    graph = result.diagnostics.get("graph", {}) if joins_columns(result) else {}
    measure = graph.get("similarity", "pearson") if "similarities" in graph else "pearson"
    pairs = graph.get("similarities") or diagnostic(result, "correlation_histogram", "similarities")
    name = "absolute correlation" if measure == "pearson" else f"similarity ({measure})"
    ax = axes(ax, title="Similarity between columns", xlabel=name, ylabel="share")
    _histogram(ax, pairs, fill=True, color=OTHER, label="all pairs")
    if "threshold" in graph:
        threshold = graph["threshold"]
        ax.axvline(threshold, color=PICKED, ls="--", label=f"threshold, {threshold:.2f}")
    elif "weight_histogram" in graph:
        _histogram(ax, graph["weight_histogram"], color=LINE, lw=1.5, label="edges of the graph")
    ax.set_xlim(0, 1)
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    legend(ax)
    return ax


def _histogram(ax: Axes, counts: list[int], **style: Any) -> None:
    ax.stairs(np.divide(counts, sum(counts) or 1), np.linspace(0, 1, len(counts) + 1), **style)


def _compared(result: Result) -> dict[str, Any]:
    """Return the correlations of the first picks. They end at a kept one that is no candidate."""
    found = diagnostic(result, "redundancy", "correlations among its picks")
    if len(found["among_picks"]) < min(len(result.selected), PICKS_IN_GRAPH):
        raise NothingToDrawError(
            "The first picks are kept columns, of which not all were compared with the others. "
            "So there are no correlations among them to draw."
        )
    return found


def redundancy(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot absolute correlations before and after selection, for up to 40 columns of each kind.

    Above the diagonal are the columns with the top scores, and below it the picks.
    """
    found = _compared(result_of(result))
    before, after = found["among_top_scored"], found["among_picks"]
    count = len(after)
    ax = axes(ax, (5.4, 4.8), xlabel="rank", ylabel="rank")
    ax.set_title(
        f"Redundancy: mean {mean_redundancy(before):.2f} among the top scores (above),\n"
        f"{mean_redundancy(after):.2f} among the picks (below)",
        fontsize="medium",
    )
    # Fewer columns may have a score than were picked.
    upper = np.pad(np.triu(before, 1), (0, count - len(before)))
    both = np.ma.masked_array(np.abs(upper + np.tril(after, -1)), np.eye(count, dtype=bool))
    extent = (0.5, count + 0.5, count + 0.5, 0.5)
    shown = ax.imshow(both, cmap="Blues", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    ax.plot(extent[:2], extent[:2], color=INK, lw=1)
    colour_bar(ax, shown, "absolute correlation")
    whole_ticks(ax.xaxis)
    whole_ticks(ax.yaxis)
    return ax


def feature_graph(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the first twelve picks in a ring, each joined to the columns that it stands for.

    A stronger correlation has a thicker line. One inside the ring joins two picks that are alike.
    """
    result = result_of(result)
    least = diagnostic(result, "stands_for", "correlations with its picks")["least_correlation"]
    among = np.abs(_compared(result)["among_picks"])
    picks = picks_of(result, range(len(result.selected))[:PICKS_IN_GRAPH])
    groups = [pick.members[: MEMBERS_IN_GRAPH // len(picks)] for pick in picks]
    names = [it.name for it in picks] + [it.name for group in groups for it in group]
    short = dict(zip(names, labels(names, LONGEST_SPOKE), strict=True))
    slots = np.array([max(len(group), FEWEST_SLOTS) + 0.6 for group in groups])
    step = 2 * np.pi / slots.sum()
    angles = np.pi / 2 - step * (np.cumsum(slots) - slots / 2)
    ax = axes(ax, (6.4, 6.4), title="The first picks, and columns that they stand for")
    for i, j in combinations(range(len(picks)), 2):
        if among[i, j] >= least:
            _edge(ax, _at(INNER, angles[i]), _at(INNER, angles[j]), among[i, j], PICKED)
    for pick, group, angle in zip(picks, groups, angles, strict=True):
        for place, member in enumerate(group):
            turned = angle - min(step, 0.2) * (place - (len(group) - 1) / 2)
            _edge(ax, _at(FORK, angle), _at(OUTER, turned), member.correlation, OTHER)
            ax.plot(*_at(OUTER, turned), "o", color=LINE, ms=3.5)
            _spoke(ax, short[member.name], OUTER + 0.04, turned, color=INK)
        _edge(ax, _at(INNER, angle), _at(FORK, angle), 0.5 * bool(group), OTHER)
        ax.plot(*_at(INNER, angle), "o", color=PICKED, ms=7)
        cover = {"facecolor": ax.figure.get_facecolor(), "edgecolor": "none", "pad": 1}
        _spoke(ax, short[pick.name], INNER + 0.06, angle, color=PICKED, bbox=cover)
    ax.set(xlim=(-1.85, 1.85), ylim=(-1.85, 1.85), aspect="equal")
    ax.set_axis_off()
    return ax


def _at(radius: float, angle: float) -> Array:
    return radius * np.array([np.cos(angle), np.sin(angle)])


def _edge(ax: Axes, start: Array, end: Array, correlation: float, colour: str) -> None:
    ax.plot(*np.transpose([start, end]), color=colour, lw=2.5 * correlation**2, zorder=1)


def _spoke(ax: Axes, text: str, radius: float, angle: float, **style: Any) -> None:
    """Write text that runs outward from a point, and is never upside down."""
    x, y = _at(radius, angle)
    turn = {"rotation": np.degrees(angle) + 180 * (x < 0), "rotation_mode": "anchor"}
    side = "right" if x < 0 else "left"
    ax.text(x, y, text, ha=side, va="center", fontsize=7, **turn, **style, **AS_TYPED)
