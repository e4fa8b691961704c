"""Curves: those of `dfs.evaluation`, and those of how a fit went."""

from typing import Any

import numpy as np
import pandas as pd

from dfs.errors import InputError
from dfs.parameters import check_choice
from dfs.plot.canvas import (
    AS_TYPED,
    INK,
    LINE,
    OTHER,
    Axes,
    NothingToDrawError,
    axes,
    diagnostic,
    label,
    legend,
    whole_ticks,
)
from dfs.result.result import Result, result_of
from dfs.result.views import named_figure

MOST_MARKED = 60
MEASURES = {"markov": "residual", "mcfs": "columns still to admit"}
TRUSTED_OVERLAP = 0.8
BASELINES: dict[str, dict[str, Any]] = {
    "random": {"color": "grey", "ls": ":"},
    "variance": {"color": "grey", "ls": "--"},
}
WORDS = {
    "nmi": "NMI",
    "macro_f1": "macro F1",
    "r2": "R²",
    "redundancy": "redundancy (lower is better)",
}


def quality(curves: pd.DataFrame, measure: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot a measure of quality against the number of columns, with a line for each method.

    Parameters
    ----------
    curves : DataFrame
        From `dfs.evaluation.compare`.
    measure : str, optional
        One of its columns. The default is its first measure.
    ax : Axes, optional
    """
    _check_frame(curves, {"method", "m"}, "compare")
    measures = tuple(curves.columns.drop(["method", "m"]))
    measure = measure or measures[0]
    check_choice("measure", measure, measures)
    name = WORDS.get(measure, measure.replace("_", " "))
    ax = axes(ax, title="Quality by number of columns", xlabel="columns selected", ylabel=name)
    for method, rows in curves.groupby("method", sort=False):
        if method == "all":
            everything = f"all {rows['m'].iloc[0]:,} columns"
            ax.axhline(rows[measure].iloc[0], color=INK, lw=1, label=everything)
            continue
        style = BASELINES.get(method, {})
        ax.plot("m", measure, data=rows.sort_values("m"), marker=".", label=label(method), **style)
    whole_ticks(ax.xaxis)
    legend(ax)
    return ax


def stability(overlaps: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot how much selections overlap, across samples of rows or a parameter's values.

    Parameters
    ----------
    overlaps : DataFrame
        From `dfs.evaluation.stability` or `dfs.evaluation.sweep`.
    ax : Axes, optional
    """
    is_sweep = "parameter" in getattr(overlaps, "columns", ())
    needed = {"value"} if is_sweep else {"m", "least_overlap", "chance"}
    _check_frame(overlaps, {"overlap", *needed}, "stability or sweep")
    ax = axes(ax, title="Stability of the selection", ylabel="overlap")
    (_between_values if is_sweep else _across_samples)(ax, overlaps)
    ax.axhline(TRUSTED_OVERLAP, color=INK, lw=1, ls="--", label="can be trusted above")
    ax.set_ylim(0, 1.05)
    ax.yaxis.set_major_formatter("{x:.0%}")
    legend(ax)
    return ax


def _across_samples(ax: Axes, frame: pd.DataFrame) -> None:
    frame = frame.sort_values("m")
    ax.plot(frame["m"], frame["overlap"], "o-", color=LINE, label="mean of pairs of samples")
    ax.plot(frame["m"], frame["least_overlap"], ".-", color=OTHER, label="worst pair")
    ax.plot(frame["m"], frame["chance"], ".:", color="grey", label="chance")
    ax.set_xlabel("columns selected")
    whole_ticks(ax.xaxis)


def _between_values(ax: Axes, frame: pd.DataFrame) -> None:
    """Plot each overlap between the two adjacent values that it compares."""
    between = [place - 0.5 for place in range(1, len(frame))]
    ax.plot(between, frame["overlap"].iloc[1:], "o-", color=LINE, label="of adjacent values")
    values = [f"{value:.3g}" if isinstance(value, float) else value for value in frame["value"]]
    ax.set_xticks(range(len(frame)), [label(value) for value in values], **AS_TYPED)
    ax.set_xlabel(frame["parameter"].iloc[0])


def _check_frame(frame: Any, needed: set[str], maker: str) -> None:
    if missing := needed.difference(getattr(frame, "columns", ())):
        raise InputError(
            f"Expected the data frame that dfs.evaluation's {maker} returns; this "
            f"{type(frame).__name__} lacks the columns {', '.join(sorted(missing))}."
        )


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
    if result._explanation is None or np.isnan(result._explanation.explained).all():
        raise NothingToDrawError(f"This {result.method} result has no explained share to draw.")
    shares = np.concatenate([[0], result._explanation.explained])
    counts = np.flatnonzero(~np.isnan(shares))
    ax = axes(ax, title="Explained share by number of picks", xlabel="columns picked")
    ax.set_ylabel(named_figure("share of all variance", result))
    style: dict[str, Any] = {"color": LINE, "ms": 4, "clip_on": False}
    ax.plot(counts, shares[counts], "o-" if len(counts) <= MOST_MARKED else "-", **style)
    end = counts[-1], shares[counts[-1]]
    ax.annotate(f"{end[1]:.1%}", end, (6, 0), textcoords="offset points", va="center", color=INK)
    lowest, highest = max(np.nanmin(shares), -1), min(1.25 * np.nanmax(shares), 1)
    ax.set(xlim=(0, None), ylim=(lowest, highest or 1))
    ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.grid(axis="y", color="#eef1f4")
    whole_ticks(ax.xaxis)
    return ax
