"""Writing down a finished fit, in plain values."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from dfs.methods.outcome import Outcome
from dfs.moments.scaled import Scaled
from dfs.version import __version__


def diagnostics_of(data: Scaled, outcome: Outcome, resumed: list[str]) -> dict[str, Any]:
    return {
        "scale": data.scale,
        "constant_columns": np.flatnonzero(data.survey.constant).tolist(),
        "filled_values": data.survey.filled,
        "graph": outcome.graph and outcome.graph.summary(),
        "resumed": list(resumed),
        **outcome.diagnostics,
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
