"""What a fit found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.blocks.folder import Archive, Folder
from dfs.errors import FormatError, InputError
from dfs.files import Location
from dfs.pickles import new_instance, stored_result
from dfs.result.export import as_csv, as_json, explanation_columns, write_export
from dfs.result.groups import groups_with_figures
from dfs.result.record import FitRecord, summary_of
from dfs.result.reselection import measured, reselected
from dfs.result.storage import ARRAYS, FORMAT_VERSION, fields_of, stored_form, value_of
from dfs.result.views import headline, notebook_view, picks_of
from dfs.selection.explanation import Explanation, explain, review
from dfs.selection.greedy import Picks
from dfs.selection.summary import Summary
from dfs.selection.verdict import Verdict
from dfs.types import Array

if TYPE_CHECKING:
    import pandas as pd


class _Inherited:
    def __repr__(self) -> str:
        return "inherited"


INHERITED: Any = _Inherited()


def result_folder(path: Location) -> Folder:
    return Folder.at(path, "result", FORMAT_VERSION)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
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
    _record: FitRecord
    _explanation: Explanation | None = None
    _summary: Summary | Callable[[], Summary] | None = None
    """A saved result's summary is read when it is first needed."""
    _verdict: Verdict | None = None

    def __post_init__(self) -> None:
        for name in ("feature_names", *ARRAYS):
            frozen = np.array(getattr(self, name))
            frozen.flags.writeable = False
            object.__setattr__(self, name, frozen)
        object.__setattr__(self, "converged", bool(self.converged))  # JSON knows no numpy.bool

    @property
    def names(self) -> list[str]:
        """The names of the selected columns, in the order picked."""
        return self.feature_names[self.selected].tolist()

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each column of X, indexed by its number, and best first."""
        import pandas as pd

        columns = {
            "name": self.feature_names,
            "score": self.scores,
            "rank": self.ranking,
            "selected": self.ranking <= len(self.selected),
        }
        return pd.DataFrame(columns).rename_axis("column").sort_values("rank")

    def explain(self) -> pd.DataFrame:
        """Return why each column was picked or left out, in X's order and indexed by name.

        Returns
        -------
        DataFrame
            `id` is the index of `var`, after ``open_dataset(names=...)``.
            `status` is "picked"; "redundant", where `r2` is at least `min_r2`, or else 0.5;
            "unexplained"; "constant"; "excluded"; "batch"; or, on wide data, "not_candidate".
            `r2` is the share of the column's variance that least squares on the picks rebuilds,
            `error` the root mean square error in its own unit, and `closest_pick` the one that it
            correlates with most. A pick also has its `gain` in the method's objective; the share
            of all variance that it and the earlier ones have `explained`; and, where the rows fall
            into groups, the one that it `marks`. Input from xarray or NetCDF adds a column for
            each coordinate. `r2`, `error` and `explained` are held out, and NaN if the rows are
            too few. A run of format version 2 has only `r2_in_sample` and `explained_in_sample`.

            Separation on counts adds a gene's `expression`, its mean raw count in the group where
            that is highest; the share of that group's cells in which it is `detected`; and for a
            pick a list of up to three `backups`. A gene `marks` a group only if it is specific to
            few, and has the status "too_low" or "too_high" outside the limits on its expression.
            Of over 512 new genes, `r2`, `error` and `explained` rest on the first 64.

        Examples
        --------
        >>> import dfs, numpy as np, pandas as pd
        >>> celsius, wind = np.random.default_rng(0).normal(size=(2, 100))
        >>> X = pd.DataFrame({"celsius": celsius, "kelvin": celsius + 273.15, "wind": wind})
        >>> result = dfs.ReconstructionSelector(1).fit(X).result_
        >>> result.explain().round(2).rename_axis(None)
                      status    r2 closest_pick  gain  explained  error
        celsius       picked  1.00      celsius  0.67       0.65   0.00
        kelvin     redundant  1.00      celsius   NaN        NaN   0.00
        wind     unexplained -0.06      celsius   NaN        NaN   0.98
        """
        import pandas as pd

        return pd.DataFrame(explanation_columns(self), pd.Index(self.feature_names, name="name"))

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
        min_expression: float | None = INHERITED,
        max_expression: float | None = INHERITED,
        data: Any = None,
    ) -> Result:
        """Return a new result from this one's summary alone, with no data and no cluster.

        The options are those of the selectors. One that is omitted is inherited, and one that is
        given, if only as None, replaces the earlier one. A new count, `budget` or `min_r2` replaces
        all the earlier limits, and limits that are given together all hold. An exclusion here bars
        the pick, and leaves the scores as they are. A name in `exclude` wins over an inherited
        `keep`, and the other way round. Columns that the fit excluded cannot return.

        The figures about groups, and `predict`, hold only for the picks that they were measured
        with. `data` measures them again. It is the fit's own input or new rows, with the labels
        under their name; or else a pair (X, y).

        Examples
        --------
        >>> import dfs, sklearn.datasets
        >>> X = sklearn.datasets.load_wine(as_frame=True).data
        >>> result = dfs.ReconstructionSelector(5).fit(X).result_
        >>> result.reselect(2, keep="alcohol", exclude="*phenols").names
        ['alcohol', 'flavanoids']
        """
        options = {
            "keep": keep,
            "exclude": exclude,
            "column_groups": column_groups,
            "costs": costs,
            "budget": budget,
            "min_r2": min_r2,
            "min_expression": min_expression,
            "max_expression": max_expression,
        }
        given = {name: value for name, value in options.items() if value is not INHERITED}
        if n_features_to_select is not None:
            given = {"n_features_to_select": n_features_to_select} | given
        result = replace(self, _summary=summary_of(self))
        if given:
            summary, picks, changes = reselected(self, given)
            if set(picks.columns) != set(self.selected):
                changes["_verdict"] = None
            result = make_result(summary, picks, vars(self) | changes)
        return result if data is None else measured(result, data)

    def reconstruct(self, X_selected: Any) -> Any:
        """Return all columns in their own units, by least squares on the picks.

        NaN is a missing reading, and its row is rebuilt from the other picks. After a fit with
        `noise`, the picks' own columns are estimates too. A column that was excluded, or had no
        value at all, is NaN. A fit that scaled its rows or took ranks is refused.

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

    def groups(self) -> pd.DataFrame:
        """Return how well the picks tell each group of rows, as measured on held-out rows.

        Of over 512 new genes, these figures, `confusions` and `predict` rest on the first 64.

        Returns
        -------
        DataFrame
            Indexed by group. `size` is its rows in the fit. `recall` is the share of its rows that
            `predict` gives to it, and `precision` the share of those given to it that are its own.
            Both are NaN for a group of under 5 rows. `confused_with` is the group that its rows
            are most often taken for, and `markers` lists the picks in which it stands out.
        """
        return groups_with_figures(self).to_frame(self.feature_names)

    def confusions(self) -> pd.DataFrame:
        """Return how often the picks confuse each pair of groups on held-out rows, worst first.

        Returns
        -------
        DataFrame
            With the columns `group_a`, `group_b`, `size_a`, `size_b` and `confusion`. That is the
            mean of the shares of a's rows taken for b and of b's taken for a, between those two.
            It is 0 for a pair that is told apart, about 0.5 for one that is not at all, and NaN if
            a group has under 5 rows.
        """
        import pandas as pd

        groups = groups_with_figures(self)
        a, b = groups.worst_pairs()
        pairs = {"group_a": groups.labels[a], "group_b": groups.labels[b]}
        sizes = {"size_a": groups.sizes[a], "size_b": groups.sizes[b]}
        return pd.DataFrame(pairs | sizes | {"confusion": groups.confusion[a, b]})

    def predict(self, X: Any) -> Any:
        """Return each row's group, from the picked columns alone. A rare group counts as any other.

        Parameters
        ----------
        X : array, data frame, AnnData, Dataset or path
            The picks are found by name, whatever else it has. Without names it has all columns of
            the fit, or just the picks in their order in X. A fit on counts needs raw counts.

        Returns
        -------
        array of shape (n_samples,)
            The labels' own values, or the numbers of the groups that were found. It is a Dask
            array if X is lazy.

        Examples
        --------
        >>> import dfs, sklearn.datasets
        >>> X, y = sklearn.datasets.load_wine(return_X_y=True, as_frame=True)
        >>> result = dfs.SeparationSelector(3).fit(X, y).result_
        >>> result.predict(X[result.names].iloc[[0, 100, 170]])
        array([0, 1, 2])
        """
        from dfs.result.prediction import predicted_labels  # the readers are slow to import

        return predicted_labels(self, X)

    def stands_for(self) -> pd.DataFrame:
        """Return the columns that each pick stands for: up to ten of them, closest first.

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
            (pick.column, pick.name, *member)
            for pick in picks_of(self, range(len(self.selected)))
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
        content, parts = stored_form(self)
        folder.commit(content, [folder.write_arrays(arrays) for arrays in parts])

    def to_csv(self, path: Location | None = None, *, overwrite: bool = False) -> str:
        """Return `to_frame` and `explain` as CSV text, and also write it to any `path`.

        A name that a spreadsheet would run as a formula gets an apostrophe before it. `overwrite`
        replaces an earlier export, and nothing else.
        """
        text = as_csv(self)
        if path is not None:  # Excel reads UTF-8 only after a byte-order mark
            write_export(text.encode("utf-8-sig"), path, overwrite)
        return text

    def to_json(self, path: Location | None = None, *, overwrite: bool = False) -> str:
        """Return the text that ``dfs select --json`` prints. The parameters are as in `to_csv`."""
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

        If the result can `predict`, each cell's group goes to ``adata.obs["dfs_group"]``. A fit on
        counts looks for them in its own layer, X, the layer "counts" and `raw`, and else warns.
        """
        from dfs.result.annotation import annotate  # the readers are slow to import

        annotate(self, adata, prefix, highly_variable)

    def __reduce__(self) -> tuple[Any, ...]:
        content, parts = stored_form(self)
        state = {"version": FORMAT_VERSION, "content": content, "arrays": parts}
        return new_instance, ("Result",), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = stored_result(state, FORMAT_VERSION)
        content, parts = state["content"], state["arrays"]
        summary = value_of(content.get("summary"), parts[-1])
        vars(self).update(vars(Result(**fields_of(content, parts[0], summary))))

    def __repr__(self) -> str:
        return f"<dfs.Result: {headline(self)}>"

    def _repr_html_(self) -> str:
        return notebook_view(self)


def make_result(summary: Summary, picks: Picks, fields: dict[str, Any]) -> Result:
    """Return the result of a fit, an update or a reselection, given its other `fields`."""
    order = summary.eligibility.ranked(picks.columns, summary.by_score)
    shown = review(summary, picks.columns) | fields["_record"].as_plain()
    following = {
        "scores": summary.scores,
        "selected": picks.columns,
        "ranking": np.argsort(order) + 1,
        "diagnostics": {"filled_values": 0, "warnings": []} | fields["diagnostics"] | shown,
        "_explanation": explain(summary, picks),
        "_summary": summary,
    }
    return Result(**fields | following)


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
        outline = content.get("summary")
        summary = outline and partial(_read_summary, folder, archives[1], outline)
        return Result(**fields_of(content, folder.read_arrays(archives[0]), summary))
    except LookupError as error:
        raise FormatError(f"{folder} is damaged: it lacks {error}.") from error


def _read_summary(folder: Folder, archive: Archive, outline: dict[str, Any]) -> Summary:
    try:
        return value_of(outline, folder.read_arrays(archive))
    except (LookupError, TypeError) as error:
        raise FormatError(f"The summary in {folder} is damaged: {error!r}.") from error
