"""Find the dirty rows and columns that would decide a fit by themselves, and describe them.

The first pass shows whether there are outlying or duplicate rows. Only then does a second pass find
them all. A column whose variance lies in a few rows would, once scaled, cut those rows off from the
graph. The marker of a rare group looks the same, but other columns agree with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import TYPE_CHECKING

import numpy as np

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import Lookup
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.kernels.block import as_dense, reciprocal, sample_rows, stack_rows, take_rows
from dfs.kernels.moments import ColumnStats
from dfs.kernels.screening import (
    EMPTY_ROW,
    FAR,
    Screen,
    UsualValues,
    distinct_rows,
    hashed_share,
    outlying,
    row_hashes,
)
from dfs.parameters import listed
from dfs.preprocessing.copies import Copies
from dfs.preprocessing.steps import Preparation
from dfs.types import Array, Block

if TYPE_CHECKING:
    from dfs.preprocessing.data import PreparedData

MOST_COPIES_A_ROW = 0.25
"""The mean number of copies that is harmless. Copies displace a row's 5 or more neighbours."""
FEWEST_ROWS = 20
"""Fewer copies cannot matter, and fewer distinct rows are the levels of a design."""
LISTED_ROWS = 1000
BYTES_A_ROW = 256
"""The bytes to allow for a row while its hash is sorted, and later for its embedding."""

NONE = np.empty(0, np.int64)

MOST_ROUNDING_STEPS = 4
SMALLEST_EXACT_STEP = 2**-10
"""In float64, a larger step is data at any offset up to 2⁵³, as in dates and counters."""

RARE, UNCOMMON = 0.02, 0.2
"""These are shares of the rows in which a column differs from its usual value."""
SMALLEST_CLIQUE = 5
MOST_PRODUCTS = 2**24

FALSE_AGREEMENT = 1e-3
"""The chance that an unrelated column seems to agree with any other."""
COINCIDENCES = 3
CLEAR_CORRELATION = 0.5


@dataclass(frozen=True)
class Repairs:
    """The repairs that a method needs before it reads the data."""

    outliers: bool = True
    """Whether to leave out the rows that are far from all others."""
    duplicates: bool = True
    """Whether to count a repeated row once."""
    nearly_constant: bool = True
    """Whether to deactivate the columns that vary in a few rows, unless another column agrees."""
    float64_gram: bool = False
    """Whether to compute G in float64.

    In float32, its last digits depend on chunks and processor.
    """

    def __bool__(self) -> bool:
        return self.outliers or self.duplicates or self.nearly_constant


NO_REPAIRS = Repairs(outliers=False, duplicates=False, nearly_constant=False)


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The rows that a fit leaves out."""

    kept: RowMask
    n_outliers: int
    outliers: Array
    """The numbers of the first `LISTED_ROWS`."""
    originals: RowBlocks | None = None
    """The first row that equals each row, if there are duplicates."""
    commonest: Sequence[int] = ()
    """The row with the most copies, and their number."""

    @property
    def n_rows(self) -> int:
        return self.kept.rows.n_rows

    @property
    def n_copies(self) -> int:
        return len(self) - self.n_outliers

    def __len__(self) -> int:
        return self.n_rows - self.kept.count

    def restore(self, values: RowBlocks, blank: Array) -> RowBlocks:
        """Extend the kept rows' values to all rows. A duplicate gets its original's."""
        values = self.kept.spread(values, blank)
        return values if self.originals is None else Lookup(self.originals).fetch(values)


@dataclass(frozen=True, eq=False)
class RowCheck:
    """A search for dirty rows among `blocks`, which are X as it was read."""

    blocks: RowBlocks
    steps: Preparation
    screen: Screen
    sample_size: int
    only_codes: bool
    """Whether only missing-value codes count. Once scaled or ranked, a large row does no harm."""
    skips_empty: bool
    """Whether rows of zeros are ignored. Among unit rows, they get no edges anyway."""

    @cached_property
    def sample(self) -> Block:
        """Return a sample of distinct rows, so that copies of one do not decide what is usual."""
        rows = self.screen.sample
        some = sample_rows(rows.shape[0], self.sample_size, seed=0)
        return distinct_rows(self.steps.only_excluding(take_rows(rows, some)))

    @cached_property
    def usual(self) -> UsualValues:
        return UsualValues.of(self.sample)

    def find(self, outliers: bool, duplicates: bool) -> DroppedRows | None:
        outliers = outliers and bool(
            outlying(self.screen.remote, self.usual, self.only_codes).any()
        )
        duplicates = duplicates and self._suspects_copies()
        if not outliers and not duplicates:
            return None
        inputs = [self.steps.fingerprint, [outliers, duplicates, self.only_codes]]
        found = resumable("rows", lambda: inputs, lambda: self._read(outliers, duplicates))
        return DroppedRows(RowMask.of(found.pop("kept")), **found) or None

    def _suspects_copies(self) -> bool:
        n_rows, hashes = self.blocks.n_rows, self.screen.hashes
        counts = np.unique(hashes[_compared(hashes, self.skips_empty)], return_counts=True)[1]
        copies_a_row = counts @ (counts - 1) / hashed_share(n_rows) ** 2 / n_rows
        # The estimate is rough, so it only has to reach half of the limit.
        return bool(copies_a_row >= MOST_COPIES_A_ROW / 2) and not self._repeats_by_chance()

    def _repeats_by_chance(self) -> bool:
        """Return whether independent columns with these values would give an equal pair of rows.

        In a few columns of categories, how often a row occurs is the data, and must stay.
        """
        rows = distinct_rows(stack_rows([self.sample, self.screen.remote]))
        values = np.nan_to_num(as_dense(rows))
        agreement = np.mean([(values == row).mean(axis=0) for row in values], axis=0)
        return bool(np.log(agreement).sum() + 2 * np.log(self.blocks.n_rows) > 0)

    def _read(self, outliers: bool, duplicates: bool) -> Bundle:
        usual = self.usual if outliers else None
        examined = self.blocks.map(_examine, self.steps, usual, self.only_codes, duplicates)
        if examined.is_lazy:
            examined = examined.as_tasks().reblock(block_bounds(examined.n_rows, BYTES_A_ROW))
        examined = examined.persist()
        far, hashes = examined.map(getitem, "far"), examined.map(getitem, "hash")
        mask = RowMask.of(far)
        first = mask.numbers.take(np.arange(min(mask.count, LISTED_ROWS))) if mask.count else NONE
        found = {"kept": far.map(np.logical_not), "n_outliers": mask.count, "outliers": first}
        if duplicates:
            compared = hashes.map(_compared, self.skips_empty).map(np.logical_and, found["kept"])
            if _matter(copies := Copies.among(hashes, compared)):
                distinct = copies.originals.map(np.equal, hashes.row_numbers())
                found["kept"] = distinct.map(np.logical_and, found["kept"])
                found |= {"originals": copies.originals, "commonest": copies.commonest}
        return found


def _examine(
    block: Block, steps: Preparation, usual: UsualValues | None, only_codes: bool, with_hashes: bool
) -> Array:
    block = steps.only_excluding(block)
    found = np.zeros(block.shape[0], [("hash", np.uint64), ("far", bool)])
    if usual is not None:
        found["far"] = outlying(block, usual, only_codes)
    if with_hashes:
        found["hash"] = row_hashes(block)
    return found


def _compared(hashes: Array, skips_empty: bool) -> Array:
    return hashes != EMPTY_ROW if skips_empty else np.ones(len(hashes), bool)


def _matter(copies: Copies) -> bool:
    n_copies = copies.n_compared - copies.n_distinct
    is_many = copies.n_pairs >= MOST_COPIES_A_ROW * copies.n_compared
    return is_many and min(copies.n_distinct, n_copies) >= FEWEST_ROWS


def only_rounding(stats: ColumnStats, dtype: np.dtype) -> Array:
    """Return the mask of the columns whose values are all within a few floats of each other."""
    low, high = stats.low.astype(np.float64), stats.high.astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        span, size = high - low, np.maximum(np.abs(low), np.abs(high))
        # A table with one float64 column has its float32 ones widened.
        widened = (low == low.astype(np.float32)) & (high == high.astype(np.float32))
        step = np.where(widened & (span < 1), np.finfo(np.float32).eps, np.finfo(dtype).eps) * size
        exact = (dtype == np.float64) & (span >= SMALLEST_EXACT_STEP) & (size <= 2**53)
        return (span > 0) & ~exact & (span <= MOST_ROUNDING_STEPS * step)


def odd_columns(
    data: PreparedData, screen: Screen, usual: UsualValues, with_rare: bool
) -> tuple[Array, Array]:
    """Return masks of the nearly constant and heavy-tailed columns that no other agrees with."""
    differing = data.n_rows - screen.at_mode - data.missing
    rare = data.active & (differing <= RARE * data.n_rows)
    common = data.active & (differing > UNCOMMON * data.n_rows)
    n_rare, n_uncommon = rare.sum(), (data.active & ~rare & ~common).sum()
    # Words and genes come at every frequency. Among them, a rare one is no exception.
    if n_rare + n_uncommon >= common.sum() and (
        data.dataset.is_sparse or 3 * n_uncommon >= common.sum()
    ):
        return np.zeros_like(rare), np.zeros_like(rare)
    if 2 * n_uncommon >= n_rare:  # they fade out, as do the pixels towards a picture's edge
        rare &= _is_flag(data.stats, differing) | (2 * data.missing > data.n_rows)
    rare &= with_rare
    heavy = common & _has_heavy_tail(data, usual)
    if (rare | heavy).sum() * data.n_features > MOST_PRODUCTS:
        return np.zeros_like(rare), heavy
    agreed = _agreed_with(data, rare | heavy)
    return rare & ~agreed, heavy & ~agreed


def _is_flag(stats: ColumnStats, differing: Array) -> Array:
    """Return whether a column has two values, and the rarer one's rows could form a cluster."""
    count, low, high = stats.moments.count, stats.low.astype(float), stats.high.astype(float)
    with np.errstate(all="ignore"):
        at_high = (stats.total - count * low) / (high - low)
    two_values = np.abs(np.minimum(at_high, count - at_high) - differing) < 1e-3
    return two_values & (differing >= SMALLEST_CLIQUE)


def _has_heavy_tail(data: PreparedData, usual: UsualValues) -> Array:
    """Return whether one value has about as much variance as all usual ones.

    Ranks have no tails.
    """
    extent = np.maximum(data.stats.high - usual.median, usual.median - data.stats.low)
    return (extent > usual.spread * max(FAR, math.sqrt(data.n_rows) / 2)) & (data.scale != "rank")


def _agreed_with(data: PreparedData, suspects: Array) -> Array:
    """Return the mask of the suspects that correlate with another column by more than chance."""
    columns, agreed = np.flatnonzero(suspects), np.zeros_like(suspects)
    if not len(columns):
        return agreed
    inverse = reciprocal(np.sqrt(data.squared_lengths))
    products = resumable(
        "agreement",
        lambda: [data.fingerprint, columns],
        lambda: {"products": data.gram_columns(columns)},
    )["products"]
    correlations = np.abs(products) * inverse[:, None] * inverse[columns]
    correlations[columns, np.arange(len(columns))] = 0

    # Filled values add nothing to r, so only the others average its noise out.
    known = np.maximum(data.n_rows - data.missing, 1)
    rows = np.maximum.outer(known, known[columns])
    by_noise = np.sqrt(2 * math.log(data.n_features / FALSE_AGREEMENT) / rows)
    # Where two columns each have a few large values, one shared row adds much.
    moments = data.stats.moments
    extent = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
    peaks = extent * reciprocal(np.sqrt(moments.scatter))
    by_rows = np.minimum(COINCIDENCES * np.outer(peaks, peaks[columns]), CLEAR_CORRELATION)
    agreed[columns] = (correlations > np.maximum(by_noise, by_rows)).any(axis=0)
    return agreed


def describe(data: PreparedData, numbers: Callable[[Array], Array] = np.asarray) -> dict[str, str]:
    """Return a message for each kind of problem. `numbers` maps rows to those of the input."""
    found = data.findings
    problems = {} if found.dropped is None else _dropped_rows(found.dropped, numbers)

    def of_columns(kind: str, mask: Array | None, title: str, explanation: str) -> None:
        if mask is not None and mask.any():
            names = listed(data.dataset.feature_names[mask])
            problems[kind] = f"{title}: {mask.sum():,}, namely {names}. {explanation}"

    of_columns(
        "nearly_constant_columns",
        data.nearly_constant,
        "Nearly constant columns",
        "Each has one value, or is missing, in at least 98% of the rows, and no other column "
        "agrees with it. They are kept out of the graph, and picked last unless keep names them.",
    )
    of_columns(
        "rounding",
        found.rounding,
        "Columns that are constant but for rounding",
        "They are ranked last. If their last digits matter, subtract the common part and store "
        "them as float64.",
    )
    of_columns(
        "heavy_tails",
        found.heavy_tailed,
        "Columns with heavy tails",
        "A few extreme values hold most of their variance, and can decide the picks. "
        "scale='rank' (--scale rank) puts that right.",
    )
    if found.raw_counts:
        problems["raw_counts"] = (
            "X holds raw counts, so the picks will follow how deeply each cell was read, and the "
            "most abundant genes. For a gene panel use SeparationSelector (--method separation); "
            "or give this selector normalize='counts' (--normalize counts)."
        )
    if found.fractional_counts:
        problems["fractional_counts"] = (
            "X's values are not whole, but too large to be logarithms. If they are corrected or "
            "scaled counts, such as CPM, give normalize='counts' (--normalize counts), or the "
            "picks will follow the most abundant genes."
        )
    if found.logged_twice:
        problems["logged_twice"] = (
            "X is normalised as counts, but its values are small and not whole, as logarithms "
            "are. Give the counts themselves, such as AnnData's layer of them, or fit without "
            "normalize='counts' (--normalize counts)."
        )
    return problems


def _dropped_rows(dropped: DroppedRows, numbers: Callable[[Array], Array]) -> dict[str, str]:
    problems = {}
    if dropped.n_outliers:
        problems["outlying_rows"] = (
            f"Outlying rows: {dropped.n_outliers:,}, namely row "
            f"{listed(numbers(dropped.outliers), total=dropped.n_outliers)} (counting from 0). "
            "They are far from all others in many columns at once, as with a missing-value code "
            "such as 9999, and are left out of the fit."
        )
    if dropped.n_copies:
        row, count = dropped.commonest
        problems["duplicate_rows"] = (
            f"Duplicate rows: {dropped.n_copies:,} of {dropped.n_rows:,} are copies of an "
            f"earlier row; row {numbers(np.array([row]))[0]} (counting from 0) has the most, "
            f"{count:,}. Each distinct row counts once in the fit."
        )
    return problems


def describe_batches(data: PreparedData) -> dict[str, str]:
    if data.centring is None:
        return {}
    problems, explained = {}, np.flatnonzero(data.batch_columns)
    if len(explained):
        worst_first = explained[np.argsort(-data.batch_variance[explained], kind="stable")]
        caution = "If the batches hold different groups, these may be real markers: "
        problems["batch_columns"] = (
            f"Columns that the batch explains: {len(explained):,}, namely "
            f"{listed(data.dataset.feature_names[worst_first])}. They are passed over while others "
            f"remain. {caution * (data.centring.classes is None)}"
            "max_batch_variance=1 (--max-batch-variance 1) admits them."
        )
    if data.centring.is_confounded:
        problems["confounded_batch"] = (
            "The batch coincides with the labels: some batches share hardly any label with the "
            "others. Their shifts cannot be estimated, so what marks their labels may be theirs."
        )
    return problems
