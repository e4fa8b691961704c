"""Find the dirty rows and columns that would decide a fit by themselves, and describe them.

The first pass shows whether there are duplicate rows. Only then does a second pass find them all.
A column whose variance lies in a few rows would, once scaled, cut those rows off from the
graph. The marker of a rare group looks the same, but other columns agree with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from dfs.blocks.checkpoint import Bundle, resumable
from dfs.blocks.exchange import Lookup
from dfs.blocks.mask import RowMask
from dfs.blocks.resources import block_bounds
from dfs.blocks.rows import RowBlocks
from dfs.kernels.block import Scaling, as_dense, reciprocal, sample_rows, take_rows
from dfs.kernels.moments import ColumnStats
from dfs.kernels.screening import (
    EMPTY_ROW,
    RowGrid,
    Screen,
    distinct_rows,
    hashed_share,
    row_hashes,
)
from dfs.kernels.tails import ABSURDLY_FAR, FAR, centres_and_spreads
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
BYTES_A_ROW = 256
"""The bytes to allow for a row while its hash is sorted, and later for its embedding."""

N_DIRECTIONS = 8
NEAR = np.array([1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 6e-2])
"""The distances, in spreads, within which near-copies are sought."""
CLEAR_GAP, FEWEST_PAIRS = 10, 5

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

    tails: bool = True
    """Whether to fill the codes for missing values, and to compress long tails."""
    reach: float = FAR
    group_reach: float = ABSURDLY_FAR
    """The spreads beyond which a tail is compressed, and beyond which a group of values is."""
    rounding: bool = True
    """Whether a column that varies only by rounding is constant."""
    duplicates: bool = True
    """Whether to count a repeated row once."""
    nearly_constant: bool = True
    """Whether to deactivate the columns that vary in a few rows, unless another column agrees."""
    float64_gram: bool = False
    """Whether to compute G in float64.

    In float32, its last digits depend on chunks and processor.
    """

    def __bool__(self) -> bool:
        return self.tails or self.rounding or self.duplicates or self.nearly_constant


NO_REPAIRS = Repairs(tails=False, rounding=False, duplicates=False, nearly_constant=False)


@dataclass(frozen=True, eq=False)
class DroppedRows:
    """The copies of earlier rows, which a fit leaves out."""

    kept: RowMask
    originals: RowBlocks
    """The first row that equals each row."""
    commonest: Sequence[int]
    """The row with the most copies, and their number."""

    @property
    def n_rows(self) -> int:
        return self.kept.rows.n_rows

    def __len__(self) -> int:
        return self.n_rows - self.kept.count

    def restore(self, values: RowBlocks, blank: Array) -> RowBlocks:
        """Extend the kept rows' values to all rows. A duplicate gets its original's."""
        return Lookup(self.originals).fetch(self.kept.spread(values, blank))


@dataclass(frozen=True, eq=False)
class CopySearch:
    """A search for repeated rows among `blocks`, which are X as it was read."""

    blocks: RowBlocks
    steps: Preparation
    screen: Screen
    sample_size: int
    skips_empty: bool
    """Whether rows of zeros are ignored. Among unit rows, they get no edges anyway."""

    @cached_property
    def _sample(self) -> Block:
        return distinct_rows(self.steps.only_excluding(self.screen.sample))

    def find(self) -> DroppedRows | None:
        grid = self._grid_of_near_copies()
        if grid is None and not self._suspects_copies():
            return None
        found = resumable("rows", lambda: [self.steps.fingerprint, grid], lambda: self._read(grid))
        return DroppedRows(RowMask.of(found.pop("kept")), **found) if found else None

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
        some = sample_rows(self._sample.shape[0], self.sample_size, seed=0)
        values = np.nan_to_num(as_dense(take_rows(self._sample, some)))
        agreement = np.mean([(values == row).mean(axis=0) for row in values], axis=0)
        return bool(np.log(agreement).sum() + 2 * np.log(self.blocks.n_rows) > 0)

    def _grid_of_near_copies(self) -> RowGrid | None:
        """Return a grid if many sampled rows are very near each other, and few a little farther.

        Rows that lie along a curve are near too, but at every distance.
        """
        if sparse.issparse(sample := self._sample):
            return None
        (count, width), (centres, spreads) = (
            sample.shape,
            centres_and_spreads(sample[: self.sample_size]),
        )
        directions = np.random.default_rng(0).standard_normal((width, N_DIRECTIONS))
        grid = RowGrid(Scaling(centres, 1 / spreads), directions)
        units = centres_and_spreads(places := grid.places(sample))[1]
        tree = KDTree(places / units)
        seconds = tree.query(tree.data, [2], p=np.inf, distance_upper_bound=NEAR[-1])[0]
        if np.isfinite(seconds).sum() < FEWEST_PAIRS:  # counting all pairs takes far longer
            return None
        near, farther = (
            (tree.count_neighbors(tree, radii, p=np.inf) - count) / 2
            for radii in (NEAR, CLEAR_GAP * NEAR)
        )
        least = max(MOST_COPIES_A_ROW / 4 * count**2 / self.blocks.n_rows, FEWEST_PAIRS)
        clear = NEAR[(near >= least) & (farther <= 1.25 * near)]
        if not len(clear) or np.isinf(units).any():
            return None
        return replace(grid, directions=directions / (units * CLEAR_GAP * clear[0]))

    def _read(self, grid: RowGrid | None) -> Bundle:
        hashes = self.blocks.map(_hashes, self.steps, grid)
        if hashes.is_lazy:
            hashes = hashes.as_tasks().reblock(block_bounds(hashes.n_rows, BYTES_A_ROW))
        hashes = hashes.persist()
        if not _matter(copies := Copies.among(hashes, hashes.map(_compared, self.skips_empty))):
            return {}
        kept = copies.originals.map(np.equal, hashes.row_numbers())
        return {"kept": kept, "originals": copies.originals, "commonest": copies.commonest}


def _hashes(block: Block, steps: Preparation, grid: RowGrid | None) -> Array:
    block = steps.only_excluding(block)
    return row_hashes(block) if grid is None else grid.hashes(block)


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


def nearly_constant(data: PreparedData, screen: Screen) -> Array:
    """Return the mask of the columns that vary in a few rows, and that no other agrees with."""
    differing = data.n_rows - screen.at_mode - data.missing
    rare = data.active & (differing <= RARE * data.n_rows)
    common = data.active & (differing > UNCOMMON * data.n_rows)
    n_rare, n_uncommon = rare.sum(), (data.active & ~rare & ~common).sum()
    # Words and genes come at every frequency. Among them, a rare one is no exception.
    if n_rare + n_uncommon >= common.sum() and (
        data.dataset.is_sparse or 3 * n_uncommon >= common.sum()
    ):
        return np.zeros_like(rare)
    if 2 * n_uncommon >= n_rare:  # they fade out, as do the pixels towards a picture's edge
        rare &= _is_flag(data.stats, differing) | (2 * data.missing > data.n_rows)
    if rare.sum() * data.n_features > MOST_PRODUCTS:
        return np.zeros_like(rare)
    return rare & ~_agreed_with(data, rare)


def _is_flag(stats: ColumnStats, differing: Array) -> Array:
    """Return whether a column has two values, and the rarer one's rows could form a cluster."""
    count, low, high = stats.moments.count, stats.low.astype(float), stats.high.astype(float)
    with np.errstate(all="ignore"):
        at_high = (stats.total - count * low) / (high - low)
    two_values = np.abs(np.minimum(at_high, count - at_high) - differing) < 1e-3
    return two_values & (differing >= SMALLEST_CLIQUE)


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
    problems = {}
    if (dropped := found.dropped) is not None:
        row, count = dropped.commonest
        problems["duplicate_rows"] = (
            f"Duplicate rows: {len(dropped):,} of {dropped.n_rows:,} are copies or near-copies of "
            f"an earlier row; row {numbers(np.array([row]))[0]} (counting from 0) has the most, "
            f"{count:,}. Each distinct row counts once in the fit."
        )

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
    if found.spoilt_counts:
        problems["spoilt_counts"] = (
            f"X looks like raw counts, but was not normalised, because {found.spoilt_counts}. The "
            "picks may then follow how deeply each row was read. Mend those values; or, if none "
            "is negative, give normalize='counts' (--normalize counts)."
        )
    elif found.fractional_counts:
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
