"""How many columns are enough, judged without labels."""

import pandas as pd

from dfs.errors import InputError
from dfs.evaluation.contenders import ALL

COLUMNS = ["method", "m", "explained_variance"]
LEAST_BEND = 0.1


def suggest_m(curves: pd.DataFrame) -> pd.DataFrame:
    """For each method, the m after which more columns explain little more variance.

    That is the knee of the curve: the point farthest above the straight line from the origin to
    the curve's end. It is one of the m that were measured, and moves with their range. A curve
    that hardly bends has no knee in that range, and gets its largest m.

    Parameters
    ----------
    curves : DataFrame
        From `compare`.

    Returns
    -------
    DataFrame
        A row for each `method`, with `m` and the `explained_variance` there.

    Examples
    --------
    >>> curve = {"m": [1, 2, 3, 5, 10], "explained_variance": [0.4, 0.7, 0.9, 0.92, 0.95]}
    >>> suggest_m(pd.DataFrame(curve).assign(method="a"))
      method  m  explained_variance
    0      a  3                 0.9
    """
    if not isinstance(curves, pd.DataFrame) or not set(COLUMNS) <= set(curves.columns):
        raise InputError(f"suggest_m takes a frame from compare, with {', '.join(COLUMNS)}.")
    points = curves.loc[curves["method"] != ALL, COLUMNS].reset_index(drop=True)
    knees = [_knee(curve) for _, curve in points.groupby("method", sort=False)]
    return points.loc[knees].reset_index(drop=True)


def _knee(curve: pd.DataFrame) -> int:
    m, explained = curve["m"], curve["explained_variance"]
    bend = explained / explained.max() - m / m.max()
    return bend.idxmax() if bend.max() >= LEAST_BEND else m.idxmax()
