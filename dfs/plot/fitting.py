"""Pictures of how the fit went: its eigenvectors, rounds and time, and what the picks explain."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.plot.canvas import INK, LINE, NothingToDrawError, axes, diagnostic, whole_ticks
from dfs.result.result import Result, result_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_MARKED = 60
MEASURES = {"markov": "residual", "mcfs": "columns still to admit"}


if TYPE_CHECKING:
    from matplotlib.axes import Axes


def spectrum(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the lowest eigenvalues of the sample graph's Laplacian, after the trivial one.

    They are numbered from 2, so that a jump after number K suggests K clusters.
    """
    values = diagnostic(result_of(result), "eigenvalues", "eigenvalues")
    ax = axes(ax, title="Spectrum of the graph of rows", xlabel="number", ylabel="eigenvalue")
    ax.plot(np.arange(len(values)) + 2, values, "o-", color=LINE, clip_on=False)
    ax.set_ylim(bottom=0)
    whole_ticks(ax.xaxis)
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


def convergence(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot what the method drives down, such as its objective or residual, after each round."""
    result = result_of(result)
    history = result.history
    if not len(history):
        raise NothingToDrawError(f"This {result.method} result has no rounds to draw.")
    measure = MEASURES.get(result.method, "objective")
    ending = "Converged" if result.converged else "Not converged"
    ax = axes(ax, title=f"{ending} after round {len(history):,}", xlabel="round", ylabel=measure)
    style = "o-" if len(history) <= MOST_MARKED else "-"
    ax.plot(np.arange(len(history)) + 1, history, style, color=LINE, ms=4)
    if measure == "residual" and history.any():
        ax.set_yscale("log", nonpositive="mask")
    else:
        ax.ticklabel_format(axis="y", useOffset=False)
    whole_ticks(ax.xaxis)
    return ax


def stage_times(result: Any, *, ax: Axes | None = None) -> Axes:
    """Plot the seconds that each stage of the fit took, in their order."""
    seconds = result_of(result).stage_seconds
    ax = axes(ax, title=f"Time by stage, {_time(sum(seconds.values()))} in all", xlabel="seconds")
    bars = ax.barh(list(seconds), list(seconds.values()), color=LINE, height=0.6)
    ax.bar_label(bars, [_time(value) for value in seconds.values()], padding=3, fontsize="small")
    ax.margins(x=0.15)
    ax.yaxis.set_inverted(True)
    return ax


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.0f} ms"


def explained(result: Result, *, ax: Axes | None = None) -> Axes:
    """Plot the share of all variance that the first picks rebuild, against their count."""
    if result._explanation is None:
        raise NothingToDrawError(f"This {result.method} result has no explained share to draw.")
    shares = np.concatenate([[0], result._explanation.explained])
    counts = np.flatnonzero(~np.isnan(shares))
    title = "Explained share by number of picks"
    ax = axes(ax, title=title, xlabel="columns picked", ylabel="share of all variance")
    style: dict[str, Any] = {"color": LINE, "ms": 4, "clip_on": False}
    ax.plot(counts, shares[counts], "o-" if len(counts) <= MOST_MARKED else "-", **style)
    end = counts[-1], shares[counts[-1]]
    ax.annotate(f"{end[1]:.1%}", end, (6, 0), textcoords="offset points", va="center", color=INK)
    ax.set(xlim=(0, None), ylim=(0, min(1.25 * end[1], 1) or 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(axis="y", color="#eef1f4")
    whole_ticks(ax.xaxis)
    return ax
