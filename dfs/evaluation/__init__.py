"""Evidence that a selection is good, as pandas data frames.

`compare` measures selections of several sizes against baselines, and `suggest_m` reads a size off
its curves. `stability` and `sweep` tell whether the picks survive other rows and other parameters.
"""

from dfs.evaluation.curves import compare, suggest_m
from dfs.evaluation.overlap import stability, sweep

__all__ = ["compare", "stability", "suggest_m", "sweep"]
