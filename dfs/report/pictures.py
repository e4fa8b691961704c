"""The pictures of a report, each with a word on how to read it."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

from dfs import plot
from dfs.plot.canvas import NothingToDrawError, matplotlib
from dfs.plot.fitting import explained
from dfs.plot.groups import confusions_size, markers_size
from dfs.result.result import Result

Size = tuple[float, float]
Drawing = tuple[Callable[..., Any], Size | Callable[[Result], Size], str]

WIDE, SQUARE = (6.0, 4.0), (6.0, 5.8)
ON_THE_IMAGE = "Each dot is a picked pixel. Darker pixels have higher scores."
ON_THE_GRID: Drawing = (
    plot.image,
    (10.0, 5.2),
    "The picks are orange, and numbered in their order if they are few. R² is the share of a "
    "cell's variance that they rebuild. Grey cells are empty, constant or excluded, or were "
    "not measured. Any further dimension is averaged.",
)
CURVE: Drawing = (
    explained,
    (10.0, 3.2),
    "Where the curve flattens, more picks add little. dfs reselect gives another count, with "
    "no data.",
)
OF_GROUPS: list[Drawing] = [
    (
        plot.markers,
        markers_size,
        "A dark dot is a group in which the pick is high. A good marker is dark in few groups. "
        "Similar groups are adjacent, and the picks are sorted by the group that they mark.",
    ),
    (
        plot.confusions,
        confusions_size,
        "The share of a pair's rows that a linear rule on the picks is expected to give to the "
        "wrong one of the two. At 50% it can only guess. It is estimated on the rows of the fit, "
        "so it is too low where the picks are many and the rows few.",
    ),
]
OF_THE_FIT: list[Drawing] = [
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
    is_wide: bool


def pictures_of(result: Result, image_shape: Sequence[int] | None) -> dict[str, list[Picture]]:
    """Return the pictures that the result has something for, by the report's section."""
    image: Drawing = partial(plot.image, shape=image_shape), SQUARE, ON_THE_IMAGE
    places = ON_THE_GRID if image_shape is None else image
    sections = {"picks": [places, CURVE], "groups": OF_GROUPS, "fit": OF_THE_FIT}
    return {name: list(_drawn(result, wanted)) for name, wanted in sections.items()}


def _drawn(result: Result, wanted: list[Drawing]) -> Iterator[Picture]:
    for draw, size, caption in wanted:
        with suppress(NothingToDrawError):
            inches = size(result) if callable(size) else size
            figure = matplotlib("figure").Figure(inches, layout="constrained")
            title = draw(result, ax=figure.subplots()).get_title()
            yield Picture(title, caption, _data_url(figure), size not in (WIDE, SQUARE))


def _data_url(figure: Any) -> str:
    """Return SVG with text as text, so that the browser's fonts draw what Matplotlib's lack."""
    svg = BytesIO()
    with matplotlib("style").context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
