"""What all pictures share: their axes, their colours, and names that stay as they were typed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dfs.errors import InputError
from dfs.io.files import require
from dfs.result.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PICKED, OTHER, INK, LINE = "#d55e00", "#a9b4c0", "#27313b", "#0072b2"
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_LABEL = 24


class NothingToDrawError(InputError):
    """The result lacks what this picture shows."""


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot", "A picture")


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0), **labels: str) -> Axes:
    if ax is None:
        ax = matplotlib("pyplot").subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**labels)
    return ax


def diagnostic(result: Result, key: str, what: str) -> Any:
    if key not in result.diagnostics:
        raise NothingToDrawError(f"This {result.method} result has no {what} to draw.")
    return result.diagnostics[key]


def label(name: Any, longest: int = LONGEST_LABEL) -> str:
    """A name on one short line. Both of its ends stay, since either may tell it from others."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    half = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def legend(ax: Axes, **place: Any) -> None:
    for text in ax.legend(edgecolor="none", fontsize="small", **place).get_texts():
        text.set(**AS_TYPED)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(matplotlib("ticker").MaxNLocator("auto", integer=True, min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")
