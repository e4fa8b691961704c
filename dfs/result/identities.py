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
    index, names, ids = list(map(str, var.index)), result.feature_names, result._record.ids
    spellings = [index] if given_names is None else [list(given_names), index]
    by_name = dict(zip(names, names, strict=True))
    if not ids:
        return _most_alike(spellings, by_name)[0] if len(spellings) > 1 else index
    spellings += [texts_in(column) for _, column in var.items() if column.dtype.kind in "Oiu"]
    by_id = dict(zip(ids, names, strict=True))
    own_names, n_names = _most_alike(spellings, by_name.keys() - by_id.keys())
    own_ids, n_ids = _most_alike(spellings, by_id.keys() - by_name.keys())
    if n_names > 2 * n_ids:
        # var_names_make_unique leaves "A" and "A-1" of two features named "A".
        doubtful = {it[:-2] for it in own_names if it.endswith("-1") and it not in by_name}
        known = {name: name for name in by_name.keys() - doubtful}
        return _translated(own_names, known, index, by_name)
    own_ids = own_ids if n_ids else _most_alike(spellings, by_id)[0]
    return _translated(own_ids, by_id, index, by_name)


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
