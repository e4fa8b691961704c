"""What all pictures share: their axes, their colours, and names that stay as they were typed."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dfs.errors import InputError, require
from dfs.result.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:  # Matplotlib is optional, and is imported only to draw
    Axes = Any

PICKED, OTHER, INK, LINE = "#d55e00", "#a9b4c0", "#27313b", "#0072b2"
AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_LABEL = 24
MOST_VECTOR_MARKS = 2000
WORD_BREAK = re.compile(r"([\s_/:,=]+)")
ROUND_STEPS = (1, 2, 5, 10)


class NothingToDrawError(InputError):
    """The result lacks what this picture shows."""


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot", "A picture")


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0), **texts: str) -> Axes:
    if ax is None:
        ax = matplotlib("pyplot").subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set(**texts)
    return ax


def diagnostic(result: Result, key: str, what: str) -> Any:
    if key not in result.diagnostics:
        raise NothingToDrawError(f"This {result.method} result has no {what} to draw.")
    return result.diagnostics[key]


def label(name: Any, longest: int = LONGEST_LABEL) -> str:
    """Shorten a name to one line. Both of its ends stay, since either may tell it from others."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    half = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def labels(names: Iterable[Any], longest: int = LONGEST_LABEL) -> list[str]:
    """Shorten the names. Long ones first lose the words that they all share.

    >>> labels(["mean_of_7_days_in_euros", "mean_of_30_days_in_euros", "age"], 12)
    ['…7…', '…30…', 'age']
    """
    texts = list(map(str, names))
    words = {text: WORD_BREAK.split(text)[::2] for text in texts if len(text) > longest}
    shared = set.intersection(*map(set, words.values())) if len(words) > 1 else set()
    short = {text: _without(shared, text) for text in words}
    if len(set(short.values())) < len(short):
        short = {}
    return [label(short.get(text, text), longest) for text in texts]


def _without(words: set[str], text: str) -> str:
    left = "".join("…" if part in words else part for part in WORD_BREAK.split(text))
    return re.sub(r"[\W_]*…[\W_]*", "…", left)


def legend(ax: Axes, **place: Any) -> None:
    for text in ax.legend(edgecolor="none", fontsize="small", **place).get_texts():
        text.set(**AS_TYPED)


def colour_bar(ax: Axes, shown: Any, meaning: str, height: float = 1, percent: bool = False) -> Any:
    """Add a colour bar at the top right of the axes, as a part of them."""
    place = ax.inset_axes((1.03, 1 - height, 0.025, height))
    bar = ax.figure.colorbar(shown, cax=place, label=meaning)
    if percent:
        bar.locator = matplotlib("ticker").MaxNLocator(6, steps=ROUND_STEPS)
        bar.formatter = matplotlib("ticker").PercentFormatter(1, decimals=0)
    place.tick_params(labelsize=8)
    return bar


def whole_ticks(axis: Any) -> None:
    whole = matplotlib("ticker").MaxNLocator("auto", steps=ROUND_STEPS, integer=True, min_n_ticks=1)
    axis.set_major_locator(whole)
    axis.set_major_formatter("{x:,.0f}")
