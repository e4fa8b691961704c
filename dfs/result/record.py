"""What a result remembers of its fit's input, so that later calls treat new data alike."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from dfs.dataset.dataset import Expansion, Naming
from dfs.dataset.grid import Grid
from dfs.errors import InputError

if TYPE_CHECKING:
    from dfs.result.result import Result
    from dfs.selection.explanation import Explanation
    from dfs.selection.summary import Summary

NO_SUMMARY = (
    "This result has no summary: it was made by an earlier release (format version 1). "
    "Fit again to get one."
)


@dataclass(frozen=True)
class InputFiles:
    paths: list[str]
    """The first few, without a URL's secrets."""
    files: int
    reading: dict[str, Any]
    """The options of `open_dataset`, and the conditions of `where`."""


@dataclass(frozen=True, eq=False)
class FitRecord:
    """The state that later calls depend on. `diagnostics` shows a copy, under the same names."""

    naming: Naming
    grid: Grid | None = None
    input: InputFiles | None = None
    added_files: list[int] = field(default_factory=list)
    """The number of files that each update added."""
    kept_picks: list[int] = field(default_factory=list)
    """For each of the last updates, if they kept the picks: the number of reselections before."""
    labels: str | None = None
    batch: str | None = None
    """The names of these columns, or the type of an array, as in "<ndarray>"."""
    set_aside: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    repeated_names: dict[str, str] = field(default_factory=dict)
    """The input's own name for each feature that was given a distinct one."""
    expanded: dict[str, Expansion] = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)
    """The features that are categories of a table."""
    target_edges: list[float] = field(default_factory=list)
    """Where a numeric target was cut into groups."""
    auto: str | None = None
    """Why `AutoSelector` took the method."""
    normalize: str | None = None
    filled_values: int = 0
    warnings: list[str] = field(default_factory=list)
    reselected: dict[str, Any] = field(default_factory=dict)
    """The fit's parameters under "from", and the options of each reselection under "with"."""
    layer: str | None = None
    """The path of AnnData's matrix, unless it was X."""
    ids: list[str] = field(default_factory=list)
    """The index of `var`, if a column of it gave the names. It is too long for `diagnostics`."""

    @classmethod
    def from_plain(cls, values: dict[str, Any], naming: Naming, grid: Grid | None) -> FitRecord:
        known = {it.name: values[it.name] for it in fields(cls)[2:] if it.name in values}
        if "input" in known:
            known["input"] = InputFiles(**known["input"])
        return cls(naming, grid, **deepcopy(known))

    def as_plain(self) -> dict[str, Any]:
        """Return the entries for `diagnostics`. Those that do not apply are left out."""
        values = {it.name: getattr(self, it.name) for it in fields(self)[2:] if it.name != "ids"}
        values["input"] = self.input and vars(self.input)
        return deepcopy({name: value for name, value in values.items() if value})

    @property
    def reading(self) -> dict[str, Any]:
        return self.input.reading if self.input else {}

    def keeping_picks_of(self, earlier: FitRecord) -> FitRecord:
        """Return the record of an update whose picks come from the `earlier` run's steps."""
        kept_picks = [*earlier.kept_picks, len(earlier.reselected.get("with", ()))]
        return replace(self, kept_picks=kept_picks, reselected=earlier.reselected)

    def with_rows_of(self, later: FitRecord) -> FitRecord:
        """Return the record of an update, with the counts and the files of all rows."""
        files, added_files = None, []
        if (old := self.input) and (new := later.input):
            paths = old.paths + new.paths * (len(old.paths) == old.files)
            files = InputFiles(paths, old.files + new.files, old.reading)
            added_files = [*self.added_files, new.files]
        return replace(
            later,
            input=files,
            added_files=added_files,
            auto=self.auto,
            normalize=self.normalize,
            filled_values=self.filled_values + later.filled_values,
        )


def explanation_of(result: Result) -> Explanation:
    if result._explanation is None:
        raise InputError(NO_SUMMARY)
    return result._explanation


def summary_of(result: Result) -> Summary:
    summary = result._summary
    if summary is None:
        raise InputError(NO_SUMMARY)
    if callable(summary):
        object.__setattr__(result, "_summary", summary := summary())
    return summary
