"""Writing down a finished fit, in plain values."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import version
from typing import Any

import dask.array as da
import numpy as np

from dfs.errors import heard_warnings
from dfs.estimators.order import Order
from dfs.graph.profile import profile_of
from dfs.kernels.draws import sample_rows
from dfs.methods.outcome import Outcome
from dfs.moments.scaled import Scaled
from dfs.records import Array
from dfs.redaction import redacted
from dfs.selection.review import review, rounded
from dfs.source.matrix import as_matrix
from dfs.source.origin import Origin
from dfs.version import __version__

EMBEDDED_ROWS = 1000
LISTED_FILES = 100
LISTED_WARNINGS = 50

_wanted: ContextVar[bool] = ContextVar("diagnostics", default=True)


@contextmanager
def without_diagnostics() -> Iterator[None]:
    """For fits of which only the picks are kept. Diagnostics can cost a pass."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def listening() -> Iterator[None]:
    """Keep the warnings that are given inside, for `diagnose`."""
    token = heard_warnings.set([])
    try:
        yield
    finally:
        heard_warnings.reset(token)


def diagnose(
    order: Order, data: Scaled, outcome: Outcome, picks: Array, y: Any, resumed: list[str]
) -> dict[str, Any]:
    """A result's diagnostics. A key is left out where the fit has nothing of its kind."""
    if not _wanted.get():
        return {}
    found = {
        "scale": data.scale,
        "constant_columns": np.flatnonzero(data.survey.constant).tolist(),
        "idle_columns": int((~data.survey.active).sum()),
        "filled_values": data.survey.filled,
        **outcome.diagnostics,
        **review(data, outcome.merits.scores, picks, order.seed),
    }
    if outcome.graph is not None:
        found["graph"] = profile_of(outcome.graph, order.seed)
    if "embedding_" in outcome.attributes:
        found["embedding"] = _embedded_sample(outcome.attributes, order.seed)
    if (origin := data.survey.matrix.origin) is not None:
        found["input"] = _whereabouts(origin)
    if order.target is not None:
        found["labels"] = y if isinstance(y, str) else f"<{type(y).__name__}>"
    heard = dict.fromkeys(map(redacted, heard_warnings.get() or ()))
    return found | {"resumed": list(resumed), "warnings": list(heard)[:LISTED_WARNINGS]}


def _embedded_sample(attributes: dict[str, Any], seed: int) -> dict[str, Any]:
    """Some rows on the first two coordinates, each of which is scaled to a mean square of 1."""
    embedding = attributes["embedding_"]
    rows = sample_rows(len(embedding), EMBEDDED_ROWS, seed)
    points = _take(embedding[:, :2], rows) * np.sqrt(len(embedding))
    sample = {"rows": rows.tolist(), "points": rounded(points)}
    if "labels_" in attributes:
        sample["clusters"] = _take(attributes["labels_"][:, None], rows)[:, 0].astype(int).tolist()
    return sample


def _take(array: Any, rows: Array) -> Array:
    return as_matrix(array).blocks.take(rows) if isinstance(array, da.Array) else array[rows]


def _whereabouts(origin: Origin) -> dict[str, Any]:
    """Where the input lay and how it was read, without `storage_options` or a URL's secrets."""
    return {
        "paths": [redacted(url) for url in origin.urls[:LISTED_FILES]],
        "files": len(origin.urls),
        "reading": {name: plain(value) for name, value in origin.reading.items()},
    }


def plain(value: Any) -> Any:
    """A parameter as JSON can hold it. A graph or a generator is only named."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | range):
        return [plain(item) for item in value]
    if getattr(value, "ndim", 0) == 1:
        return [plain(item) for item in np.asarray(value)]
    return f"<{type(value).__name__}>"


@cache
def versions() -> dict[str, str]:
    libraries = ("dask", "numba", "numpy", "scikit-learn", "scipy", "zarr")
    found = {name: version(name) for name in libraries}
    return {"dfs": __version__, "python": platform.python_version(), **found}
