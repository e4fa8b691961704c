"""Finding a fit's columns in other data: by name where both sides have names, else by position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dfs.dataset.dataset import (
    Dataset,
    Naming,
    ambiguous_names,
    default_names,
    distinct_names,
    named,
)
from dfs.dataset.names import texts_in
from dfs.errors import InputError
from dfs.io.options import KnownColumns, ReadOptions
from dfs.parameters import listed
from dfs.selection.columns import other_names
from dfs.types import Array

if TYPE_CHECKING:
    from dfs.result.result import Result

UNSEEN = "not among the fit's features"
ABSENT = -1
NO_NAME = "<no feature of the fit>"


def reading_like(result: Result) -> ReadOptions:
    """Return the options under which a table's columns take the roles that they had in the fit."""
    record = result._record
    labels = {*record.reading.get("labels", ()), *record.label_columns, *record.set_aside}
    numbers = set(result.feature_names).difference(record.categories)
    labels.update(record.categories)
    known = KnownColumns(numbers, labels, record.expanded, needs_numbers=not record.categories)
    return ReadOptions(known=known)


def columns_in(dataset: Dataset, result: Result, columns: Array) -> Array:
    """Return the places of some of the fit's columns among the dataset's features."""
    found = places_by_name(dataset, result, columns)
    if found is None and dataset.shape[1] != len(result.feature_names):
        raise InputError(
            f"The input has {dataset.shape[1]} features, but the selection was made among "
            f"{len(result.feature_names)}. Without names on both sides, it needs the columns that "
            "the fit had, in their order."
        )
    return columns if found is None else found


def places_by_name(dataset: Dataset, result: Result, columns: Array) -> Array | None:
    # Even without a header, a table's columns are named by their places in it.
    naming = "named" if result._record.categories and dataset.table.names else dataset.naming
    return find_names(_own_names(dataset, result), naming, result, columns, dataset)


def _own_names(dataset: Dataset, result: Result) -> Sequence[str]:
    if dataset.naming != "named":
        return list(dataset.feature_names)
    return names_as_in_fit(result, dataset.var, dataset.given_names)


def find_names(
    names: Collection[str],
    naming: Naming,
    result: Result,
    columns: Array,
    dataset: Dataset | None = None,
) -> Array | None:
    """Return the places of the fit's columns among names that may repeat, or None without names."""
    places = _places(names, naming, result, columns)
    if places is not None and len(missing := columns[places == ABSENT]):
        raise InputError(
            f"The input lacks {len(missing):,} of the {len(columns):,} picks: "
            f"{listed(list(map(repr, result.feature_names[missing])), most=30)}."
            + (f" {_remedy(dataset, result, columns)}" if dataset else "")
        )
    return places


def in_fitted_order(dataset: Dataset, result: Result, selector: str) -> Dataset:
    """Return new rows with just the fit's columns. Any other is set aside as `UNSEEN`."""
    fitted, names = result.feature_names, dataset.feature_names
    columns = np.arange(len(fitted))
    places = _places(_own_names(dataset, result), dataset.naming, result, columns)
    if places is None and len(names) != len(fitted):  # in scikit-learn's words
        raise InputError(
            f"X has {len(names)} features, but {selector} is expecting {len(fitted)} features as "
            "input."
        )
    places = columns if places is None else places
    unseen = np.delete(names, places[places != ABSENT])
    if len(missing := fitted[places == ABSENT]):
        reasons = [
            f"{name} ({why})" if (why := dataset.set_aside.get(name)) else name for name in missing
        ]
        raise InputError(
            f"The feature names should match those of the fit. The new rows lack {len(missing):,} "
            f"of its {len(fitted):,} features: {listed(reasons)}."
            + (f" They have others: {listed(unseen)}." if len(unseen) else "")
        )
    if len(unseen) or (places != columns).any():
        dataset = dataset.take_columns(places)
    set_aside = dict.fromkeys(result._record.set_aside, "as in the fit")
    set_aside |= {**dataset.set_aside, **dict.fromkeys(unseen, UNSEEN)}
    dataset = named(dataset, result._record.ids or fitted_names(result))
    dataset = replace(dataset, given_names=fitted) if result._record.ids else dataset
    return replace(
        dataset, naming=result._record.naming, grid=result._record.grid, set_aside=set_aside
    )


def _places(names: Collection[str], naming: Naming, result: Result, columns: Array) -> Array | None:
    fitted_naming = result._record.naming
    if "unnamed" in (naming, fitted_naming):
        return None
    given = _keys(distinct_as_in_fit(names, result), naming)
    known = _keys(result.feature_names, fitted_naming)
    if "numbered" in (naming, fitted_naming) and set(given) != set(known):
        return None
    if _count_up(given) and _count_up(known) and not result._record.categories:
        return None  # as AnnData's do where it has no names
    check_repeats(list(map(str, names)), result, columns)
    wanted = [known[column] for column in columns]
    if result._record.grid and len(result._record.grid.dims) > 1 and not set(wanted) <= set(given):
        given, wanted = (list(map(_cell, it)) for it in (given, wanted))
    places = {name: place for place, name in enumerate(given)}
    return np.array([places.get(name, ABSENT) for name in wanted], np.int64)


def fitted_names(result: Result) -> list[str]:
    """Return the names as the fit's input gave them, with any repeats."""
    repeated = result._record.repeated_names
    return [repeated.get(name, name) for name in result.feature_names]


def distinct_as_in_fit(names: Collection[str], result: Result) -> Array:
    """Return distinct names, of which each repeat has the name that the fit gave that repeat.

    The second "T" is "T.1" in general, but "T.2" if the fit had a "T.1" of its own.
    """
    distinct, repeats = distinct_names(names), defaultdict(list)
    for name in result.feature_names[::-1] if result._record.repeated_names else ():
        if name in result._record.repeated_names:
            repeats[result._record.repeated_names[name]].append(name)
    renamed = {
        place: repeats[own].pop() if repeats[own] else NO_NAME
        for place, own in enumerate(names)
        if own in repeats and distinct[place] != own
    }
    taken = set(renamed.values())
    distinct[[name in taken for name in distinct]] = NO_NAME
    distinct[list(renamed)] = list(renamed.values())
    return distinct


def check_repeats(names: Sequence[str], result: Result, columns: Array) -> None:
    """Refuse to find a column by a name that several have, unless order tells them apart."""
    fitted, given = fitted_names(result), set(names)
    doubtful = ambiguous_names(fitted, names) & {fitted[column] for column in columns}
    if len(given) == len(names):
        if given <= set(result.names):  # as `apply` wrote them
            return
        # Where all of them are there under distinct names, those tell.
        doubtful &= {
            it for it, own in zip(fitted, result.feature_names, strict=True) if own not in given
        }
    if doubtful:
        raise InputError(
            f"Several features have the name {listed(sorted(doubtful))}, and these differ from the "
            "fit's in their order or number. Give them names of their own before the fit, as "
            "AnnData's var_names_make_unique does."
        )


def _cell(name: str) -> str:
    """Return one spelling for "lat=5.0,lon=10.0" and "lon=10,lat=5"."""
    return ",".join(sorted(part.removesuffix(".0") for part in name.split(",")))


def _keys(names: Array, naming: Naming) -> list[str]:
    return list(map(str, range(len(names)))) if naming == "numbered" else names.tolist()


def _count_up(names: list[str]) -> bool:
    return all(name == str(place) for place, name in enumerate(names))


def _remedy(dataset: Dataset, result: Result, columns: Array) -> str:
    if aside := [name for name in result.feature_names[columns] if name in dataset.label_names]:
        reasons = [f"{name!r} ({dataset.set_aside.get(name, 'a label')})" for name in aside]
        return f"It has, but not as features: {listed(reasons)}. See as_features= (--as-features)."
    lacking = set(result.feature_names[columns]).difference(_own_names(dataset, result))
    if not result._record.ids and (advice := other_names(lacking, dataset.var)[0]):
        return advice.strip()
    reading = result._record.reading
    options = [f"{name}={reading[name]!r}" for name in ("key", "sample_dim") if name in reading]
    return (
        f"Its features begin with {listed(list(map(repr, dataset.feature_names[:3])))}. "
        + (f"The fit read its input with {' and '.join(options)}. " if options else "")
        + "To do without a pick, reselect with it in exclude= (--exclude)."
    )


def match_by_position(names: Array, fitted: Array) -> bool:
    """Return whether the names are the fit's, or else default ones that stand for any others."""
    if len(names) != len(fitted):
        return False
    unnamed = default_names(len(names))
    is_unnamed = (names == unnamed).all() or (fitted == unnamed).all()
    return bool((names == fitted).all() or (is_unnamed and set(names) != set(fitted)))


def check_same_features(names: Array, fitted: Array) -> None:
    """Require the names that a fit had among as many columns, unless either side names none."""
    if not match_by_position(names, fitted):
        column = int((names != fitted).argmax())
        raise InputError(
            "The feature names should match those that were passed during fit. Column "
            f"{column} is {names[column]!r}, and was {fitted[column]!r}."
        )


def names_as_in_fit(
    result: Result, var: Any, given_names: Iterable[str] | None = None
) -> list[str]:
    """Return the name that each row of `var` had in the fit. Any other row gets none of those.

    Ids decide wherever `var` has them, since two features may have one name.
    """
    index, ids = list(map(str, var.index)), result._record.ids
    spellings = [index] if given_names is None else [list(given_names), index]
    if not ids:
        return index if given_names is None else _most_alike(spellings, result.feature_names)[0]
    spellings += [texts_in(column) for _, column in var.items() if column.dtype.kind == "O"]
    by_name = {name: name for name in result.feature_names}
    by_id = dict(zip(ids, by_name, strict=True))
    own_names, n_names = _most_alike(spellings, by_name.keys() - by_id.keys())
    own_ids, n_ids = _most_alike(spellings, by_id.keys() - by_name.keys())
    if n_ids and 2 * n_ids >= n_names and _identify(own_ids, own_names if n_names else [], by_id):
        return _translated(own_ids, by_id, index, by_name)
    own_names = _most_alike(spellings, by_name)[0]
    # Of two features named "A", var_names_make_unique leaves "A" and "A-1".
    doubtful = {it[:-2] for it in own_names if it.endswith("-1") and it not in by_name}
    return _translated(own_names, {it: it for it in by_name.keys() - doubtful}, index, by_name)


def _identify(ids: list[str], names: list[str], by_id: Mapping[str, str]) -> bool:
    """Return whether ids mean what they did in the fit. Mere row numbers need the names' word."""
    fitted = set(by_id.values())
    pairs = zip(ids, names, strict=False)
    agree = [by_id[it] == name for it, name in pairs if it in by_id and name in fitted]
    if all(map(str.isdecimal, by_id)) and (agree or "0" in by_id):
        return bool(agree) and all(agree)
    return 2 * sum(agree) >= len(agree)


def _most_alike(spellings: Sequence[list[str]], known: Iterable[str]) -> tuple[list[str], int]:
    wanted = set(known)
    counts = [len(wanted.intersection(spelling)) for spelling in spellings]
    return spellings[counts.index(max(counts))], max(counts)


def _translated(
    keys: list[str], known: Mapping[str, str], index: list[str], taken: Mapping[str, str]
) -> list[str]:
    return [
        known.get(key) or (f"{own} (another feature)" if own in taken else own)
        for key, own in zip(keys, index, strict=True)
    ]
