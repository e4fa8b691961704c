"""The data frames of `dfs.evaluation`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dfs.errors import InputError
from dfs.parameters import check_choice
from dfs.plot.canvas import AS_TYPED, INK, LINE, OTHER, axes, label, legend, whole_ticks

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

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
