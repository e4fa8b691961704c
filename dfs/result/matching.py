"""Finding a fit's columns in other data: by name where both sides have names, else by position."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dfs.errors import InputError
from dfs.io.dataset import Dataset, Naming, default_names
from dfs.io.tables import KnownColumns, knowing
from dfs.parameters import listed
from dfs.result.record import Record
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.io.matrix import Matrix

UNSEEN = "not among the fit's features"
ABSENT = -1


def reading_like(result: Record) -> AbstractContextManager[None]:
    """Meanwhile a table's columns take the roles that they had in the fit."""
    found = result.diagnostics
    named = found.get("input", {}).get("reading", {}).get("labels", ())
    labels = {*named, *found.get("label_columns", ()), *found.get("set_aside", ())}
    return knowing(KnownColumns(set(result.feature_names), labels, found.get("expanded", {})))


def columns_in(dataset: Dataset, result: Record, columns: Array) -> Array:
    """The places of some of the fit's columns among the dataset's features."""
    found = places_by_name(dataset, result, columns)
    if found is None and dataset.shape[1] != len(result.feature_names):
        raise InputError(
            f"The input has {dataset.shape[1]} features, but the selection was made among "
            f"{len(result.feature_names)}. Without names on both sides, it needs the columns that "
            "the fit had, in their order."
        )
    return columns if found is None else found


def places_by_name(dataset: Dataset, result: Record, columns: Array) -> Array | None:
    try:
        return find_names(dataset.feature_names, dataset._naming, result, columns)
    except MissingPicksError as error:
        raise MissingPicksError(f"{error} {_remedy(dataset, result, columns)}") from None


class MissingPicksError(InputError):
    pass


def find_names(names: Array, naming: Naming, result: Record, columns: Array) -> Array | None:
    """None where there are no names to go by."""
    places = _places(names, naming, result, columns)
    if places is not None and len(missing := columns[places == ABSENT]):
        raise MissingPicksError(
            f"The input lacks {len(missing):,} of the {len(columns):,} picks: "
            f"{listed(list(map(repr, result.feature_names[missing])), most=30)}."
        )
    return places


def in_fitted_order(matrix: Matrix, result: Record, selector: str) -> Matrix:
    """New rows with just the fit's columns. Any other is set aside as `UNSEEN`."""
    fitted, names = result.feature_names, matrix.feature_names
    columns = np.arange(len(fitted))
    places = _places(names, matrix.naming, result, columns)
    if places is None and len(names) != len(fitted):  # in scikit-learn's words
        raise InputError(
            f"X has {len(names)} features, but {selector} is expecting {len(fitted)} features as "
            "input."
        )
    places = columns if places is None else places
    unseen = np.delete(names, places[places != ABSENT])
    if len(missing := fitted[places == ABSENT]):
        reasons = [
            f"{name} ({why})" if (why := matrix.set_aside.get(name)) else name for name in missing
        ]
        raise InputError(
            f"The feature names should match those of the fit. The new rows lack {len(missing):,} "
            f"of its {len(fitted):,} features: {listed(reasons)}."
            + (f" They have others: {listed(unseen)}." if len(unseen) else "")
        )
    if len(unseen) or (places != columns).any():
        matrix = matrix.with_columns(places)
    set_aside = dict.fromkeys(result.diagnostics.get("set_aside", ()), "as in the fit")
    set_aside |= {**matrix.set_aside, **dict.fromkeys(unseen, UNSEEN)}
    return replace(
        matrix, names=fitted, naming=naming_of(result), grid=result._grid, set_aside=set_aside
    )


def _places(names: Array, naming: Naming, result: Record, columns: Array) -> Array | None:
    fitted_naming = naming_of(result)
    if "unnamed" in (naming, fitted_naming):
        return None
    given, known = _keys(names, naming), _keys(result.feature_names, fitted_naming)
    if "numbered" in (naming, fitted_naming) and set(given) != set(known):
        return None
    if _count_up(given) and _count_up(known):  # as AnnData's do where it has no names
        return None
    wanted = [known[column] for column in columns]
    if result._grid and len(result._grid.dims) > 1 and not set(wanted) <= set(given):
        given, wanted = (list(map(_cell, it)) for it in (given, wanted))
    places = {name: place for place, name in enumerate(given)}
    return np.array([places.get(name, ABSENT) for name in wanted], np.int64)


def _cell(name: str) -> str:
    """One spelling for "lat=5.0,lon=10.0" and "lon=10,lat=5"."""
    return ",".join(sorted(part.removesuffix(".0") for part in name.split(",")))


def naming_of(result: Record) -> Naming:
    """An earlier release did not record it."""
    if result._naming is not None:
        return result._naming
    names = result.feature_names
    return "unnamed" if np.array_equal(names, default_names(len(names))) else "named"


def _keys(names: Array, naming: Naming) -> list[str]:
    return list(map(str, range(len(names)))) if naming == "numbered" else names.tolist()


def _count_up(names: list[str]) -> bool:
    return all(name == str(place) for place, name in enumerate(names))


def _remedy(dataset: Dataset, result: Record, columns: Array) -> str:
    if aside := [name for name in result.feature_names[columns] if name in dataset.label_names]:
        reasons = [f"{name!r} ({dataset.set_aside.get(name, 'a label')})" for name in aside]
        return f"It has, but not as features: {listed(reasons)}. See as_features= (--as-features)."
    reading = result.diagnostics.get("input", {}).get("reading", {})
    options = [f"{name}={reading[name]!r}" for name in ("key", "sample_dim") if name in reading]
    return (
        f"Its features begin with {listed(list(map(repr, dataset.feature_names[:3])))}. "
        + (f"The fit read its input with {' and '.join(options)}. " if options else "")
        + "To do without a pick, reselect with it in exclude= (--exclude)."
    )
