"""What a fit found."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.folder import Archive, Folder, Location
from dfs.errors import FormatError, InputError
from dfs.result.annotation import annotate
from dfs.result.export import as_csv, as_json, write_export
from dfs.result.record import ARRAYS, Record, summary_of
from dfs.result.reselection import reselected
from dfs.result.storage import outline_of, value_of
from dfs.result.views import headline, notebook_view, picks_of
from dfs.selection.summary import Summary

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
PLAIN = (
    "method",
    "n_samples",
    "converged",
    "parameters",
    "diagnostics",
    "stage_seconds",
    "versions",
)


class _Inherited:
    def __repr__(self) -> str:
        return "inherited"


INHERITED: Any = _Inherited()


def result_folder(path: Location) -> Folder:
    return Folder.at(path, "result", FORMAT_VERSION)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Record):
    """A selection, why it was made, and a summary of X. It refers to neither data nor cluster.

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

    def reselect(
        self,
        n_features_to_select: int | float | None = None,
        *,
        keep: Any = INHERITED,
        exclude: Any = INHERITED,
        column_groups: Any = INHERITED,
        costs: Any = INHERITED,
        budget: float | None = INHERITED,
        min_r2: float | None = INHERITED,
    ) -> Result:
        """A new result from this one's summary alone, with no data and no cluster.

        The options are those of the selectors. One that is omitted is inherited, and one that is
        given, if only as None, replaces the earlier one. A count, `budget` and `min_r2` also
        replace each other. An exclusion here bars the pick, and leaves the scores as they are.
        Columns that the fit excluded cannot return.

        Examples
        --------
        >>> import dfs, sklearn.datasets
        >>> X = sklearn.datasets.load_wine(as_frame=True).data
        >>> result = dfs.ReconstructionSelector(5).fit(X).result_
        >>> result.reselect(2, keep="alcohol", exclude="*phenols").names
        ['alcohol', 'flavanoids']
        """
        options = {
            "n_features_to_select": INHERITED
            if n_features_to_select is None
            else n_features_to_select,
            "keep": keep,
            "exclude": exclude,
            "column_groups": column_groups,
            "costs": costs,
            "budget": budget,
            "min_r2": min_r2,
        }
        given = {name: value for name, value in options.items() if value is not INHERITED}
        summary_of(self)
        return replace(self, **reselected(self, given)) if given else replace(self)

    def reconstruct(self, X_selected: Any) -> Any:
        """All columns in their own units, by least squares on the picks.

        A column that was excluded, or had no value at all, is NaN. A fit that scaled its rows or
        took ranks is refused.

        Parameters
        ----------
        X_selected : array, data frame, DataArray, Dataset or path
            What `transform` or `apply` made. The picks are found by name, whatever else it has.
            Without names, it holds just the picks, in their order in X.

        Returns
        -------
        array, data frame or DataArray
            Lazy if `X_selected` is. A frame gives a frame, and a fit on a grid gives that grid.

        Examples
        --------
        >>> import dfs, numpy as np, pandas as pd
        >>> celsius = np.arange(10.0)
        >>> X = pd.DataFrame({"celsius": celsius, "kelvin": celsius + 273.15})
        >>> result = dfs.ReconstructionSelector(1).fit(X).result_
        >>> result.reconstruct(pd.DataFrame({"celsius": [100.0]}))
           celsius  kelvin
        0    100.0  373.15
        """
        from dfs.result.rebuilding import reconstructed  # the readers are slow to import

        return reconstructed(self, X_selected)

    def confusions(self) -> pd.DataFrame:
        """How often the picks would confuse each pair of groups of rows, the worst pair first.

        Returns
        -------
        DataFrame
            With the columns `group_a`, `group_b`, `size_a`, `size_b` and `confusion`, which runs
            from 0 for a pair that is told apart to 0.5 for one that is not at all.
        """
        import pandas as pd

        summary = summary_of(self)
        picks = self.selected[summary.covariance.is_candidate[self.selected]]
        if (pairs := summary.criterion.confusions(summary.covariance, picks)) is None:
            raise InputError(
                f"A selection by {self.method} knows no groups of rows to confuse. Use "
                "SeparationSelector (--method separation)."
            )
        frame = pd.DataFrame(pairs)
        return frame.sort_values("confusion", ascending=False, kind="stable", ignore_index=True)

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
        parts: list[dict[str, Any]] = [{name: getattr(self, name) for name in ARRAYS}]
        content |= {"naming": self._naming, "grid": outline_of(self._grid, parts[0], "grid")}
        if self._summary is not None:
            parts.append({})
            content["explanation"] = outline_of(self._explanation, parts[0], "explanation")
            content["summary"] = outline_of(summary_of(self), parts[1], "summary")
        folder.commit(content, [folder.write_arrays(arrays) for arrays in parts])

    def to_csv(self, path: Location | None = None, *, overwrite: bool = False) -> str:
        """`to_frame` and then `explain` as CSV text, which is also written to any `path`.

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

    def annotate(self, adata: Any, prefix: str = "dfs", *, highly_variable: bool = False) -> None:
        """Add the columns dfs_score, dfs_rank and dfs_selected to `adata.var`, in place.

        Genes are matched by name, so `adata` may have others, in any order, as long as it has the
        picks. One that the fit never saw has NaN for its score and rank. The parameters go to
        ``adata.uns["dfs"]``. `highly_variable` also sets the column of that name to the picks,
        which ``scanpy.pp.pca`` then uses.
        """
        annotate(self, adata, prefix, highly_variable)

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
        outline = content.get("summary")
        return Result(
            feature_names=np.array(content["feature_names"], dtype=object),
            **{name: content[name] for name in PLAIN},
            **{name: arrays[name] for name in ARRAYS},
            _explanation=value_of(content.get("explanation"), arrays),
            _summary=outline and partial(_read_summary, folder, archives[1], outline),
            _naming=content.get("naming"),
            _grid=value_of(content.get("grid"), arrays),
        )
    except LookupError as error:
        raise FormatError(f"{folder.url} is damaged: it lacks {error}.") from error


def _read_summary(folder: Folder, archive: Archive, outline: dict[str, Any]) -> Summary:
    try:
        return value_of(outline, folder.read_arrays(archive))
    except (LookupError, TypeError) as error:
        raise FormatError(f"The summary in {folder} is damaged: {error!r}.") from error
