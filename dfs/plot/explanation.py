"""The curve of how much the picks explain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.plot.canvas import INK, LINE, NothingToDrawError, axes, whole_ticks
from dfs.result.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MARKED_PICKS = 60


def explained(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the share of all variance that the first picks rebuild, against their count."""
    if result._explanation is None:
        raise NothingToDrawError(f"This {result.method} result has no explained share to draw.")
    shares = np.concatenate([[0], result._explanation.explained])
    counts = np.flatnonzero(~np.isnan(shares))
    title = "Explained share by number of picks"
    ax = axes(ax, title=title, xlabel="columns picked", ylabel="share of all variance")
    style: dict[str, Any] = {"color": LINE, "ms": 4, "clip_on": False}
    ax.plot(counts, shares[counts], "o-" if len(counts) <= MOST_MARKED_PICKS else "-", **style)
    end = counts[-1], shares[counts[-1]]
    ax.annotate(f"{end[1]:.1%}", end, (6, 0), textcoords="offset points", va="center", color=INK)
    ax.set(xlim=(0, None), ylim=(0, min(1.25 * end[1], 1) or 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(axis="y", color="#eef1f4")
    whole_ticks(ax.xaxis)
    return ax
