"""Evidence that a selection is good, as pandas data frames.

`compare` measures selections of several sizes against baselines, and `suggest_m` reads a size off
its curves. `stability` and `sweep` tell whether the picks survive other rows and other parameters.
`per_group` judges any list of columns, group by group.
"""

from dfs.evaluation.curves import compare, suggest_m
from dfs.evaluation.overlap import stability, sweep
from dfs.evaluation.per_group import per_group

__all__ = ["compare", "per_group", "stability", "suggest_m", "sweep"]
