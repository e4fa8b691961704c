"""Finding a fit's features where they have both a name and an id, on either side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dfs.dataset.names import texts_in

if TYPE_CHECKING:
    from dfs.result.result import Result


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
