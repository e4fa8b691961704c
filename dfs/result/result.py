"""What a fit found."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.folder import Folder, Location
from dfs.errors import FormatError, InputError
from dfs.io.dataset import check_same_features, distinct_names
from dfs.result.export import as_csv, as_json, write_export
from dfs.result.record import ARRAYS, Record
from dfs.result.views import headline, notebook_view, picks_of

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
PLAIN = (
    "method",
    "n_samples",
    "converged",
    "parameters",
    "diagnostics",
    "stage_seconds",
    "versions",
)


def result_folder(path: Location) -> Folder:
    return Folder.at(path, "result", FORMAT_VERSION)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Record):
    """A selection, and how it came about. It is small, and refers to neither data nor cluster.

    Attributes
    ----------
    method : str
    feature_names : ndarray of str of shape (n_features,)
    scores : ndarray of shape (n_features,)
        Higher is better.
    selected : ndarray of shape (n_selected,)
        Column indices, in the order picked.
    ranking : ndarray of shape (n_features,)
        1 is best.
    n_samples : int
        The rows that the fit used.
    history : ndarray
        The solver's objective or residual after each round.
    converged : bool
    parameters, diagnostics, stage_seconds, versions : dict
        Plain values, which `json` can write.
    """

    def stands_for(self) -> pd.DataFrame:
        """The columns that each pick stands for: up to ten of them, closest first.

        A column that was not picked goes to the pick that it correlates with most, if |r| is at
        least 0.5 and more than chance would give. ``diagnostics["stands_for"]["counts"]`` has each
        pick's full count. Of a very long selection, only the first picks are compared.

        Returns
        -------
        DataFrame
            With the columns `pick`, `pick_name`, `column`, `name` and `correlation`.

        Examples
        --------
        >>> import dfs, numpy as np, pandas as pd
        >>> celsius, wind = np.random.default_rng(0).normal(size=(2, 100))
        >>> X = pd.DataFrame({"celsius": celsius, "kelvin": celsius + 273.15, "wind": wind})
        >>> dfs.MarkovSelector(2, keep=["celsius"]).fit(X).result_.stands_for()
           pick pick_name  column    name  correlation
        0     0   celsius       1  kelvin          1.0
        """
        import pandas as pd

        rows = [
            (pick.column, pick.name, member.column, member.name, member.correlation)
            for pick in picks_of(self)
            for member in pick.members
        ]
        frame = pd.DataFrame(rows, columns=["pick", "pick_name", "column", "name", "correlation"])
        return frame.astype({"pick": int, "column": int, "correlation": float})

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Write the result to a folder, from which `load_result` reads it.

        `overwrite` replaces an earlier result there, and nothing else.
        """
        folder = result_folder(path)
        folder.check_writable(overwrite)
        content = {name: getattr(self, name) for name in PLAIN}
        content |= {"selected_names": self.names, "feature_names": self.feature_names.tolist()}
        archive = folder.write_arrays({name: getattr(self, name) for name in ARRAYS})
        folder.commit(content, [archive])

    def to_csv(self, path: Location | None = None, *, overwrite: bool = False) -> str:
        """`to_frame` as CSV text, which is also written to `path` if there is one.

        A name that a spreadsheet would run as a formula gets an apostrophe before it. `overwrite`
        replaces an earlier export, and nothing else.
        """
        text = as_csv(self)
        if path is not None:  # Excel reads UTF-8 only after a byte-order mark
            write_export(text.encode("utf-8-sig"), path, overwrite)
        return text

    def to_json(self, path: Location | None = None, *, overwrite: bool = False) -> str:
        """The object that ``dfs select --json`` prints. The parameters are those of `to_csv`."""
        text = as_json(self)
        if path is not None:
            write_export(text.encode(), path, overwrite)
        return text

    def annotate(self, adata: Any, prefix: str = "dfs") -> None:
        """Add the columns dfs_score, dfs_rank and dfs_selected to `adata.var`, in place.

        The parameters go to ``adata.uns["dfs"]``. To use the selection, take
        ``adata[:, adata.var["dfs_selected"]]``, or give scanpy ``mask_var="dfs_selected"``.
        """
        check_same_features(distinct_names(adata.var_names), self.feature_names)
        frame = self.to_frame().sort_index()
        for column in ("score", "rank", "selected"):
            adata.var[f"{prefix}_{column}"] = frame[column].to_numpy(copy=True)
        # HDF5 holds neither None in every release of anndata, nor lists of mixed types.
        plain = {
            name: value if isinstance(value, str | int | float) else json.dumps(value)
            for name, value in self.parameters.items()
        }
        adata.uns[prefix] = {"method": self.method, "params": plain}

    def __repr__(self) -> str:
        return f"<dfs.Result: {headline(self)}>"

    def _repr_html_(self) -> str:
        return notebook_view(self)


def result_of(given: Any) -> Result:
    result = getattr(given, "result_", given)
    if not isinstance(result, Result):
        raise InputError(
            f"Expected a dfs.Result or a fitted selector; got {type(given).__name__}. "
            "Call fit first, or dfs.load_result on a saved run."
        )
    return result


def load_result(path: Location) -> Result:
    """Read a result that `Result.save` or ``dfs select --out`` wrote. Nothing is unpickled."""
    folder = result_folder(path)
    content, archives = folder.open()
    try:
        arrays: dict[str, Any] = folder.read_arrays(archives[0])
        return Result(
            feature_names=np.array(content["feature_names"], dtype=object),
            **{name: content[name] for name in PLAIN},
            **{name: arrays[name] for name in ARRAYS},
        )
    except LookupError as error:
        raise FormatError(f"{folder.url} is damaged: it lacks {error}.") from error
