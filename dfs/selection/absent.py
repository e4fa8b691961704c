"""The message about names that no column has: each one's closest match, and the likely cause."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from dfs.dataset.names import texts_in
from dfs.parameters import listed

MOST_COMPARISONS = 20_000
NEIGHBOURS = 2
FROM_A_SPREADSHEET = re.compile(
    r"(?i)\d\d?[-/. ]+[a-zä]{3,9}\.?([-/ ]\d{2,4})?|(mar|mrz|sep|dec|dez|oct|okt|nov|feb|apr)-\d\d"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}( [\d:]+)?|\d[.,]\d+e\+\d+|(3[6-9]|4\d)\d{3}"
)
"""A date, a number in scientific notation, or a date's serial number."""


def described_absent(absent: Sequence[Any], names: Iterable[str], var: Any = None) -> str:
    """Return all the absent items, and then any advice, as the end of a sentence."""
    absent = list(dict.fromkeys(map(_hashable, absent)))
    texts = [item for item in absent if isinstance(item, str)]
    advice, matched = other_names(texts, var)
    if dates := list(filter(FROM_A_SPREADSHEET.fullmatch, texts)):
        advice += (
            " A spreadsheet such as Excel seems to have turned names into dates or numbers, as it "
            f"makes 1-Mar of MARCH1: {listed(dates)}. Type them again, in cells formatted as text."
        )
    is_explained = matched == len(absent)
    closest = {} if is_explained else closest_names(texts, names)
    items = [f"{it} (closest: {closest[it]})" if it in closest else it for it in absent]
    return f"{listed(items, most=10 if is_explained else len(items))}.{advice}"


def _hashable(item: Any) -> Any:
    return item if isinstance(item, str | int) else repr(item)


def other_names(texts: Iterable[str], var: Any) -> tuple[str, int]:
    """Return a sentence on the column of `var` that has most of the texts, and how many it has."""
    wanted = set(map(str.casefold, texts))
    counts = {
        name: len(wanted.intersection(map(str.casefold, texts_in(column))))
        for name, column in ({} if var is None else var).items()
        if column.dtype.kind == "O"
    }
    column, count = max(counts.items(), key=lambda item: item[1], default=("", 0))
    advice = (
        f" The column {column!r} of var has {count:,} of these. To name the features by it, "
        f"give --names {column} (names={column!r} in open_dataset)."
    )
    return advice if count else "", count


def closest_names(texts: Sequence[str], names: Iterable[str], cutoff: float = 0) -> dict[str, str]:
    """Return the name that is most like each text, whatever the letter case.

    Among many, only those are compared that are one slip away, or next to it in the alphabet.
    """
    spelt = {str(name).casefold(): name for name in names} if texts else {}
    ordered, keys = sorted(spelt), {text: text.casefold() for text in texts}
    near: dict[str, list[str]] = {it: [] for key in keys.values() for it in _slips(key)}
    compares_all = len(keys) * len(ordered) <= MOST_COMPARISONS
    for name in () if compares_all else ordered:
        for slip in near.keys() & _slips(name):
            near[slip].append(name)
    found = {}
    for text, key in keys.items():
        at = bisect_left(ordered, key)
        rivals = {name for slip in _slips(key) for name in near[slip][:NEIGHBOURS]}
        rivals.update(ordered[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS])
        for match in get_close_matches(key, ordered if compares_all else rivals, 1, cutoff):
            found[text] = spelt[match]
    return found


def _slips(text: str) -> set[str]:
    """Return the text, and what is left of it without any one character."""
    return {text[:at] + text[at + 1 :] for at in range(len(text) + 1)}
