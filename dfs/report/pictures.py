"""The pictures of a report, each with a word on how to read it."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from dfs import plot
from dfs.plot.canvas import NothingToDrawError, matplotlib
from dfs.result.result import Result

WIDE, SQUARE = (6.0, 4.0), (6.0, 5.8)
ON_THE_IMAGE = "Each dot is a picked pixel. Darker pixels have higher scores."
PICTURES: list[tuple[Callable[..., Any], tuple[float, float], str]] = [
    (
        plot.feature_graph,
        SQUARE,
        "Picks are orange. Each leads out to the columns that move most closely with it. A line "
        "inside the ring joins two picks that are alike.",
    ),
    (
        plot.redundancy,
        SQUARE,
        "A dark cell is a pair of columns that say much the same. The paler the lower half, the "
        "less the picks repeat each other.",
    ),
    (
        plot.scores,
        WIDE,
        "Picks are orange, and a higher score is better. A column with a high score may be passed "
        "over when an earlier pick says the same.",
    ),
    (
        plot.similarities,
        WIDE,
        "Pairs near 0 are unrelated, and pairs near 1 are copies. The more lie to the right, the "
        "more columns can be dropped at little loss.",
    ),
    (
        plot.embedding,
        WIDE,
        "Each dot is a row, placed near rows that are like it. Colours are the groups that the "
        "method found. Groups that overlap here may be apart on further coordinates.",
    ),
    (
        plot.spectrum,
        WIDE,
        "Values near 0 mark distinct groups of rows. A jump after number K suggests K groups.",
    ),
    (plot.convergence, WIDE, "The line should fall, and end flat or very low."),
    (plot.stage_times, WIDE, "Where the time went."),
]


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    url: str


def pictures_of(result: Result, image_shape: Sequence[int] | None) -> list[Picture]:
    """Those that the result has something for."""
    wanted = list(PICTURES)
    if image_shape is not None:
        wanted.insert(0, (partial(plot.image, shape=image_shape), SQUARE, ON_THE_IMAGE))
    pictures = []
    for draw, size, caption in wanted:
        figure = matplotlib("figure").Figure(size, layout="constrained")
        try:
            ax = draw(result, ax=figure.subplots())
        except NothingToDrawError:
            continue
        pictures.append(Picture(ax.get_title(), caption, _data_url(figure)))
    return pictures


def _data_url(figure: Any) -> str:
    """SVG with text as text, so that the browser's fonts draw what Matplotlib's lack."""
    svg = BytesIO()
    with matplotlib("style").context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
