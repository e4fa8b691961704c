"""The rows whose labels have given values, as `Dataset.where` asks for them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from dfs.blocks.job import stage
from dfs.blocks.mask import RowMask
from dfs.blocks.rows import RowBlocks
from dfs.errors import InputError, warn
from dfs.io.files import one_by_one
from dfs.parameters import listed
from dfs.types import Array

EXAMPLES = 20
TRUTHS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Matches:
    """What one block of labels holds. A missing label is None."""

    bits: Array
    """Packed: which rows meet every condition."""
    found: list[set[Any]]
    """For each label, the wanted values that some row has."""
    examples: list[list[Any]]


def matching_rows(
    conditions: Mapping[str, Any],
    labels: RowBlocks,
    dtypes: Sequence[np.dtype[Any]],
    is_sequential: bool,
) -> tuple[RowMask, dict[str, list[Any]]]:
    """A mask of the rows that meet every condition, and for each the values that occur."""
    wanted = [
        list(dict.fromkeys(_as_label(value, dtype) for value in _alternatives(name, given)))
        for (name, given), dtype in zip(conditions.items(), dtypes, strict=True)
    ]
    searches = labels.map(_matches, tuple(map(_spellings, wanted)))
    with stage("reading labels"):
        blocks = (
            list(one_by_one(searches)) if is_sequential and labels.streamed else searches.collect()
        )
    occurring = {}
    for at, (name, values) in enumerate(zip(conditions, wanted, strict=True)):
        found = set().union(*(block.found[at] for block in blocks))
        occurring[name] = [value for value in values if value in found]
        if absent := [repr(value) for value in values if value not in found]:
            examples = dict.fromkeys(repr(one) for block in blocks for one in block.examples[at])
            problem = (
                f"No row has {name} = {listed(absent)}. Its values include: "
                f"{', '.join(islice(examples, EXAMPLES))}."
            )
            if not found:
                raise InputError(problem)
            warn(problem)
    mask = RowMask.of_packed((block.bits for block in blocks), labels.row_numbers())
    if not mask.count:
        raise InputError(f"No row meets all of the conditions on {listed(conditions)}.")
    return mask, occurring


def _alternatives(name: str, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise InputError(f"The condition on {name} lists no values. Give it at least one.")
    return values


def _as_label(value: Any, dtype: np.dtype[Any]) -> Any:
    """The value as such a column would hold it: on the command line, a number comes as text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if _is_missing(value):
        return None
    if dtype.kind == "O":
        return str(value)
    return _number(value) if isinstance(value, str) else value


def _spellings(values: list[Any]) -> dict[Any, Any]:
    """The value that each label stands for. A label that was stored as float32 is not quite 0.1."""
    fractions = (value for value in values if isinstance(value, float) and value % 1)
    rounded = {np.float32(value).item(): value for value in fractions}
    return rounded | {value: value for value in values}


def _number(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return TRUTHS.get(text.lower(), text)


def _is_missing(value: Any) -> bool:
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


def _matches(columns: tuple[Array, ...], wanted: tuple[dict[Any, Any], ...]) -> Matches:
    import pandas as pd

    mask, found, examples = np.ones(len(columns[0]), bool), [], []
    for column, accepted in zip(columns, wanted, strict=True):
        codes, classes = pd.factorize(column, use_na_sentinel=False)
        distinct = [None if _is_missing(value) else value for value in classes.tolist()]
        mask &= np.array([value in accepted for value in distinct])[codes]
        found.append({accepted[value] for value in distinct if value in accepted})
        examples.append(distinct[:EXAMPLES])
    return Matches(np.packbits(mask), found, examples)
