"""The pictures of a report, each with a word on how to read it."""

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from html import escape
from io import BytesIO
from typing import Any

from dfs import plot
from dfs.plot.canvas import NothingToDrawError, matplotlib
from dfs.plot.curves import explained
from dfs.plot.groups import confusions_size, markers_size
from dfs.result.result import Result

Captions = dict[Callable[..., Any], str]

USUAL, SQUARE = (6.0, 4.0), (6.0, 5.8)
SIZES: dict[Any, Any] = {
    plot.image: (10.0, 5.2),
    explained: (10.0, 3.2),
    plot.markers: markers_size,
    plot.confusions: confusions_size,
    plot.feature_graph: SQUARE,
    plot.redundancy: SQUARE,
}
ON_THE_IMAGE = "Each dot is a picked pixel. Darker pixels have higher scores."
ON_THE_GRID = (
    "The picks are orange, and numbered in their order if they are few. R² is the share of a "
    "cell's variance that they rebuild. Grey cells are empty, constant or excluded, or were "
    "not measured. Any further dimension is averaged."
)
OF_THE_PICKS: Captions = {
    explained: "Where the curve flattens, more picks add little. dfs reselect gives another count, "
    "with no data.",
}
OF_GROUPS: Captions = {
    plot.markers: "A dark dot is a group in which the pick is high. A good marker is dark in few "
    "groups. Similar groups are adjacent, and the picks are sorted by the group that they mark.",
    plot.confusions: "The share of a pair's held-out rows that a classifier on the picks gives to "
    "the wrong one of the two. At 50% it can only guess. A grey cell has too few rows to tell.",
}
OF_THE_FIT: Captions = {
    plot.feature_graph: "Picks are orange. Each leads out to the columns that move most closely "
    "with it. A line inside the ring joins two picks that are alike.",
    plot.redundancy: "A dark cell is a pair of columns that say much the same. The paler the lower "
    "half, the less the picks repeat each other.",
    plot.scores: "Picks are orange, and a higher score is better. A column with a high score may "
    "be passed over when an earlier pick says the same.",
    plot.similarities: "Pairs near 0 are unrelated, and pairs near 1 are copies. The more lie to "
    "the right, the more columns can be dropped at little loss.",
    plot.embedding: "Each dot is a row, placed near rows that are like it. Colours are the groups "
    "that the method found. Groups that overlap here may be apart on further coordinates.",
    plot.spectrum: "Values near 0 mark distinct groups of rows. A jump after number K suggests K "
    "groups.",
    plot.convergence: "The line should fall, and end flat or very low.",
    plot.stage_times: "Where the time went.",
}


def pictures_of(result: Result, image_shape: Sequence[int] | None) -> dict[str, str]:
    """Return the HTML of the pictures that the result has something for, by the page's section."""
    places: Captions = {plot.image: ON_THE_GRID}
    if image_shape is not None:
        places = {partial(plot.image, shape=image_shape): ON_THE_IMAGE}
    sections = {"picks": places | OF_THE_PICKS, "groups": OF_GROUPS, "fit": OF_THE_FIT}
    return {
        name: f'<div class="gallery">{"".join(_figures(result, captions))}</div>'
        for name, captions in sections.items()
    }


def _figures(result: Result, captions: Captions) -> Iterator[str]:
    for draw, caption in captions.items():
        size = SQUARE if caption == ON_THE_IMAGE else SIZES.get(draw, USUAL)
        with suppress(NothingToDrawError):
            inches = size(result) if callable(size) else size
            figure = matplotlib("figure").Figure(inches, layout="constrained")
            title = draw(result, ax=figure.subplots()).get_title()
            yield (
                f'<figure class="{"" if size in (USUAL, SQUARE) else "wide"}">'
                f'<img src="{_data_url(figure)}" alt="{escape(title)}">'
                f"<figcaption>{escape(caption)}</figcaption></figure>\n"
            )


def _data_url(figure: Any) -> str:
    """Return SVG with text as text, so that the browser's fonts draw what Matplotlib's lack."""
    svg = BytesIO()
    with matplotlib("style").context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
