"""The y of `fit(X, y)`: one label a row, of which any may be missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dfs.blocks.mask import RowMask
from dfs.blocks.rows import RowBlocks
from dfs.blocks.tasks import call, compute, lazy
from dfs.dataset.columns import (
    as_arrow,
    as_numbers,
    exceeds_floats,
    is_number,
    texts_of,
    value_type,
)
from dfs.errors import InputError
from dfs.kernels.block import sample_rows
from dfs.kernels.moments import UNLABELLED, is_labelled
from dfs.types import Array

MOST_CLASSES = 10_000


@dataclass(frozen=True, eq=False)
class Classes:
    names: Array
    """The distinct labels, ascending."""
    codes: RowBlocks
    """Each row's place among `names`, or `UNLABELLED`."""

    @property
    def count(self) -> int:
        return len(self.names)


@dataclass(frozen=True, eq=False)
class Target:
    """A column of labels, in blocks that are Arrow tables with that one column."""

    blocks: RowBlocks
    holds_numbers: bool
    marker: Any = None
    """A label that also means a missing one."""
    is_partial: bool = False
    """These rows are added to earlier ones, so they need not show two classes by themselves."""
    edges: Sequence[float] = ()
    """If the labels are ranges of a quantity: the upper end of each but the last."""

    @cached_property
    def _read(self) -> tuple[RowBlocks, bool, RowBlocks]:
        held = self.blocks.persist()
        # Whole numbers that floats would merge are told apart as text.
        is_numeric = self.holds_numbers and not held.reduce(_exceeds_floats)
        values = held.map(_as_numbers if is_numeric else _as_text, self.marker).persist()
        return values, is_numeric, held.subset(np.arange(1)).persist()

    @property
    def values(self) -> RowBlocks:
        """The labels, read once: floats with NaN for a missing one, or text with ""."""
        return self._read[0]

    @property
    def is_numeric(self) -> bool:
        """Whether `values` are floats."""
        return self._read[1]

    @property
    def quantity(self) -> RowBlocks:
        """Labels that hold numbers, as floats even where that rounds them."""
        return self.values if self.is_numeric else self.blocks.map(_as_numbers, self.marker)

    @cached_property
    def n_labelled(self) -> int:
        return int(self.values.reduce(_count_labelled))

    @cached_property
    def names(self) -> Array:
        """The distinct labels, ascending. If they are over `MOST_CLASSES`, some may be left out."""
        return np.unique(np.concatenate(self.values.map(_distinct).collect()))

    def places_among(self, names: Array, missing: int = UNLABELLED) -> RowBlocks:
        """Return the place of each row's label among ascending `names` that include it."""
        return self.values.map(_places, names, missing)

    @cached_property
    def classes(self) -> Classes:
        names = self.names
        if len(names) < 2 and not self.is_partial:
            raise InputError(
                f"y has {len(names)} class{'es' * (len(names) != 1)} among its "
                f"{self.n_labelled:,} labelled rows, and at least 2 are needed."
            )
        if len(names) > MOST_CLASSES or (2 < len(names) == self.n_labelled and not self.is_partial):
            raise InputError(
                f"y has {len(names):,} different values in {self.n_labelled:,} labelled rows, so "
                f"it does not hold classes, of which there may be {MOST_CLASSES:,}. Bin it, or "
                "for a quantity use MarkovSelector's prior='correlation'."
            )
        return Classes(names, self.places_among(names))

    def blocked_like(self, rows: RowBlocks) -> Target:
        """Return labels from this process cut like lazy rows, so that a task gets only its own."""
        if self.blocks.is_lazy or not rows.is_lazy:
            return self
        labels = self.blocks.gather()
        parts = [lazy(labels.take(np.arange(*span))) for span in rows.spans]
        return replace(self, blocks=rows.with_parts(parts))

    def as_array(self) -> Any:
        """Return the labels as `fit` takes y. Those that are not in this process stay lazy."""
        dtype = float if self.is_numeric else object
        return self.values.to_dask((), dtype) if self.values.is_lazy else self.values.gather()

    def sample(self, size: int, seed: int) -> tuple[Array, Array]:
        """Return at most `size` of the rows that have a label, ascending, and their labels."""
        starts = np.cumsum([0, *self.values.map(_count_labelled).collect()])
        ranks = sample_rows(int(starts[-1]), size, seed)
        shares = np.split(ranks, np.searchsorted(ranks, starts[1:-1]))
        blocks = zip(self.values.parts, self.values.bounds, shares, starts, strict=False)
        found = compute([call(_labelled, *given, share - start) for *given, share, start in blocks])
        rows, labels = map(np.concatenate, zip(*found, strict=True))
        return rows, labels

    def in_own_type(self, names: Array) -> Array:
        """Return distinct `values` in the labels' own type, if that is one of numbers or truths."""
        kind = value_type(self._read[2].gather().schema.types[0])
        if not self.holds_numbers or not is_number(kind) or pa.types.is_decimal(kind):
            return names
        return pa.array(names).cast(kind, safe=False).to_numpy(zero_copy_only=False)

    def cut_at(self, edges: Sequence[float]) -> Target:
        """Return the range that each number lies in, named as in "1: 2.5 to 4"."""
        ends = [f"{edge:.6g}" for edge in edges]
        ranges = [f"up to {ends[0]}", *map(" to ".join, pairwise(ends)), f"above {ends[-1]}"]
        names = pa.array([f"{number}: {text}" for number, text in enumerate(ranges)])
        return Target(self.quantity.map(_ranges, np.array(edges), names), False, edges=edges)

    def subset(self, rows: Array) -> Target:
        return replace(self, blocks=self.blocks.subset(rows))

    def masked(self, mask: RowMask) -> Target:
        return replace(self, blocks=mask.take(self.blocks))


def _ranges(numbers: Array, edges: Array, names: pa.Array) -> pa.Table:
    places = pa.array(np.searchsorted(edges, numbers), mask=np.isnan(numbers))
    return pa.table([names.take(places)], ["y"])


def _exceeds_floats(block: pa.Table) -> int:
    return int(exceeds_floats(block.column(0)))


def _as_numbers(block: pa.Table, marker: Any) -> Array:
    numbers = as_numbers(block.column(0))
    if np.isinf(numbers).any():
        raise InputError("y has infinity. Mark a missing label with NaN.")
    if not isinstance(marker, Real):
        return numbers
    # A marker such as -0.1 is another number in a column of float32.
    is_single = block.column(0).type == pa.float32()
    return np.where(numbers == (np.float32(marker) if is_single else marker), np.nan, numbers)


def _as_text(block: pa.Table, marker: Any) -> Array:
    texts = texts_of(block.column(0))
    if marker is not None:
        texts[np.isin(texts, [str(marker), *texts_of(as_arrow([marker]))])] = ""
    return texts


def _count_labelled(labels: Array) -> int:
    return int(np.count_nonzero(is_labelled(labels)))


def _labelled(labels: Array, first_row: int, ranks: Array) -> tuple[Array, Array]:
    rows = np.flatnonzero(is_labelled(labels))[ranks]
    return first_row + rows, labels[rows]


def _distinct(labels: Array) -> Array:
    if labels.dtype == object:  # NumPy would sort all the texts, which takes 30 times as long
        labels = np.array(list(set(labels.tolist())), object)
    return np.unique(labels[is_labelled(labels)])[: MOST_CLASSES + 1]


def _places(labels: Array, names: Array, missing: int) -> Array:
    if labels.dtype == object:
        places = {name: place for place, name in enumerate(names)} | {"": missing}
        return np.fromiter(map(places.__getitem__, labels.tolist()), np.int32, len(labels))
    return np.where(is_labelled(labels), np.searchsorted(names, labels), missing).astype(np.int32)
