"""Pictures of a selection, with Matplotlib, which the extra ``plot`` installs.

Each function draws on `ax`, or on a new figure if there is none, and returns the axes. Where it
takes a `result`, a fitted selector will do. None of them reads the data.
"""

from dfs.plot.columns import feature_graph, redundancy, scores, similarities
from dfs.plot.curves import convergence, quality, spectrum, stability, stage_times
from dfs.plot.grid import image
from dfs.plot.groups import confusions, embedding, markers

__all__ = [
    "confusions",
    "convergence",
    "embedding",
    "feature_graph",
    "image",
    "markers",
    "quality",
    "redundancy",
    "scores",
    "similarities",
    "spectrum",
    "stability",
    "stage_times",
]
