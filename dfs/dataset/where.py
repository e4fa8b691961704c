"""The rows whose labels have given values, as `Dataset.where` asks for them."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfs.blocks.job import stage
from dfs.blocks.mask import RowMask
from dfs.dataset.columns import as_arrow, as_numbers, as_text, is_number, is_whole, value_type
from dfs.dataset.table import Table
from dfs.errors import InputError, warn
from dfs.parameters import listed
from dfs.types import Array

EXAMPLES = 20
TRUTHS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Matches:
    """What one block of labels holds. A missing label is None."""

    bits: Array
    """A bit for each row, which is set if the row meets every condition."""
    found: list[set[Any]]
    """For each label, the wanted values that some row has."""
    examples: list[list[Any]]


def matching_rows(
    conditions: Mapping[str, Any], table: Table
) -> tuple[RowMask, dict[str, list[Any]]]:
    """Return a mask of the rows that meet every condition, and the wanted values that occur."""
    wanted = [
        list(dict.fromkeys(_as_label(it, table.type_of(name)) for it in _alternatives(name, given)))
        for name, given in conditions.items()
    ]
    labels = table.read(list(conditions))
    with stage("reading labels"):
        blocks = labels.map(_matches, tuple(map(_spellings, wanted))).collect()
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


def _as_label(value: Any, kind: pa.DataType) -> Any:
    """Return the value as a number or a text, whichever such a column is compared by."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if _is_missing(value):
        return None
    if is_number(kind := value_type(kind)):  # on the command line, a number comes as text
        return _number(value) if isinstance(value, str) else value
    if pa.types.is_temporal(kind):  # a time has several spellings
        with suppress(pa.ArrowException):
            return as_text(as_arrow(np.array([value])).cast(kind))[0].as_py()
    return str(value)


def _spellings(values: list[Any]) -> dict[Any, Any]:
    """Return the value that each label stands for. One stored as float32 is not quite 0.1."""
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


def _matches(block: pa.Table, wanted: tuple[dict[Any, Any], ...]) -> Matches:
    mask, found, examples = np.ones(block.num_rows, bool), [], []
    for column, accepted in zip(block.columns, wanted, strict=True):
        kind = value_type(column.type)
        if is_whole(kind):
            column = column.cast(kind)
        else:
            column = pa.array(as_numbers(column)) if is_number(kind) else as_text(column)
        classes = column.unique()
        distinct = [None if _is_missing(value) else value for value in classes.to_pylist()]
        codes = np.asarray(pc.index_in(column, classes))
        mask &= np.array([value in accepted for value in distinct])[codes]
        found.append({accepted[value] for value in distinct if value in accepted})
        examples.append(distinct[:EXAMPLES])
    return Matches(np.packbits(mask), found, examples)
