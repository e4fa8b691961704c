"""What a fit found."""

from __future__ import annotations

import json
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.folder import Folder, Location
from dfs.errors import FormatError
from dfs.records import Array
from dfs.result.export import as_csv, as_json, write_export
from dfs.source.checks import check_same_features, distinct_names

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
ARRAYS = ("scores", "selected", "ranking", "history")
PLAIN = (
    "method",
    "n_samples",
    "converged",
    "parameters",
    "diagnostics",
    "stage_seconds",
    "versions",
)
ROWS_SHOWN = 20


def result_folder(path: Location) -> Folder:
    return Folder.at(path, "result", FORMAT_VERSION)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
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

    method: str
    feature_names: Array
    scores: Array
    selected: Array
    ranking: Array
    n_samples: int
    history: Array
    converged: bool
    parameters: dict[str, Any]
    diagnostics: dict[str, Any]
    stage_seconds: dict[str, float]
    versions: dict[str, str]

    def __post_init__(self) -> None:
        for name in ("feature_names", *ARRAYS):
            frozen = np.array(getattr(self, name))
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)
        object.__setattr__(self, "converged", bool(self.converged))  # JSON knows no numpy.bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # arrays come out of a pickle writeable

    @property
    def names(self) -> list[str]:
        """The names of the selected columns, in the order picked."""
        return self.feature_names[self.selected].tolist()

    def to_frame(self) -> pd.DataFrame:
        """One row for each column of X, indexed by its number, and best first."""
        import pandas as pd

        columns = {
            "name": self.feature_names,
            "score": self.scores,
            "rank": self.ranking,
            "selected": self.ranking <= len(self.selected),
        }
        return pd.DataFrame(columns).rename_axis("column").sort_values("rank")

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
        return f"<dfs.Result: {self._headline()}>"

    def _repr_html_(self) -> str:
        picks = self.to_frame().head(min(len(self.selected), ROWS_SHOWN)).drop(columns="selected")
        rest = len(self.selected) - len(picks)
        footer = f"<p>and {rest:,} more: see <code>to_frame()</code></p>" if rest else ""
        return f"<p><b>{escape(self._headline())}</b></p>{picks.to_html(escape=True)}{footer}"

    def _headline(self) -> str:
        return (
            f"{len(self.selected):,} of {len(self.scores):,} columns by {self.method}, "
            f"from {self.n_samples:,} rows in {sum(self.stage_seconds.values()):.1f} s"
        )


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
