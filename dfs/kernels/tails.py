"""Each column's robust centre and spread, and what is done with the values far beyond them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from dfs.kernels.block import with_values
from dfs.kernels.compiling import kernel
from dfs.types import Array, Block

KNEE = 4.0
"""A value within this many spreads of its column's centre is left as it is."""
FAR, ABSURDLY_FAR = 12.0, 100.0
"""In spreads. A shorter tail does no harm, and a real group of rows seldom lies farther out."""
LEAST_GROUP, LEAST_GROUP_SHARE = 5, 0.005
USUAL_SHARE = 0.75
BULK_SHARE = 0.95
"""On a rating scale a few wild values outnumber the distinct ones, so the bulk sets a bound."""
FEWEST_VALUES = 4
LONG_TAILED_SHARE = 0.2

CODES = np.array([*(10.0 ** np.arange(2, 10) - 1), 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31])
"""With either sign, these often stand for a missing value: 99, 999, and the ends of integers."""
LEAST_HUGE_CODE = 1e20
"""NetCDF's fill value is above this, and so is the largest float."""
ISOLATED, LEAST_GAP = 200.0, 10.0
"""Any other value is a code if it recurs this many spreads out, and 10 times as far as the rest."""


def centres_and_spreads(sample: Array) -> tuple[Array, Array]:
    """Return each column's median, and a robust standard deviation. Only finite values count.

    The spread is from the upper quartile of the distinct distances from the median. So neither a
    value that most rows have nor a repeated extreme one decides it. A column with too few other
    values gets at least the usual spread of the rest, which is infinite if none has any.
    """
    values, centres = _finite(sample), medians(sample)
    distances = np.abs(values - centres)
    distances[could_be_codes(values)] = np.nan
    distances.sort(axis=0)
    n_others = (distances > 0).sum(axis=0)
    bulk = _quantile(np.where(distances > 0, distances, np.nan), BULK_SHARE)
    distances[np.diff(distances, axis=0, prepend=0) == 0] = np.nan
    quartiles = _quantile(distances, USUAL_SHARE)
    spreads = np.where(quartiles > KNEE * bulk, bulk, quartiles) / ndtri((1 + USUAL_SHARE) / 2)
    known = n_others >= FEWEST_VALUES
    usual = np.median(spreads[known]) if known.any() else np.inf
    return centres, np.where(known, spreads, np.fmax(np.where(n_others > 1, spreads, 0), usual))


def medians(sample: Array) -> Array:
    """Return the median of each column's finite values, or 0 if it has none."""
    return np.nan_to_num(_quantile(_finite(sample), 0.5))


def _finite(sample: Array) -> Array:
    return np.where(np.isfinite(sample), sample, np.nan).astype(np.float64, copy=False)


def _quantile(values: Array, level: float) -> Array:
    """Return each column's quantile, ignoring NaN. `numpy.nanquantile` loops in Python."""
    places = level * np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    return np.sort(values, axis=0)[places.astype(np.int64), np.arange(values.shape[1])]


def could_be_codes(values: Array, codes: Array = CODES) -> Array:
    sizes = np.abs(values)
    found = np.isfinite(sizes) & (sizes >= codes.min())
    found[found] = np.isin(sizes[found], codes) | (sizes[found] >= LEAST_HUGE_CODE)
    return found


def isolated_repeats(sample: Array, centres: Array, spreads: Array) -> Array:
    """Return the sizes of the values that recur in a column, far from all its other values."""
    known = np.isfinite(sample) & ~could_be_codes(sample)
    distances = np.where(known, np.abs(sample - centres), 0)
    places, columns = distances.argmax(axis=0), np.arange(sample.shape[1])
    farthest, sizes = distances[places, columns], np.abs(sample[places, columns])
    beyond = distances > farthest / LEAST_GAP
    alone = (np.abs(sample) == sizes).all(axis=0, where=beyond) & (beyond.sum(axis=0) > 1)
    return sizes[alone & (farthest > ISOLATED * spreads)].astype(np.float64)


def are_far(values: Array, centres: Array, spreads: Array, reach: Any = FAR) -> Array:
    return np.isfinite(values) & (np.abs(values - centres) > reach * spreads)


def has_long_tails(sample: Array) -> bool:
    """Return whether so many columns have far values that means and covariances mislead."""
    n_long = np.count_nonzero(are_far(sample, *centres_and_spreads(sample)).any(axis=0))
    return bool(n_long >= max(LONG_TAILED_SHARE * sample.shape[1], 1))


def holds_codes(seen: Array, centres: Array, spreads: Array, codes: Array) -> Array:
    """Return the mask of the columns with far codes past all other values: several, or far past.

    A long tail of whole numbers passes through 99 and 999 too.
    """
    coded = could_be_codes(seen, codes) & are_far(seen, centres, spreads)
    distances = np.where(np.isfinite(seen), np.abs(seen - centres), 0)
    others = distances.max(axis=0, where=~coded, initial=0)
    return ((distances > others).sum(axis=0) > 2) | (distances.max(axis=0) > LEAST_GAP * others)


def marks_groups(sample: Array, centres: Array, spreads: Array, share: float = 1) -> Array:
    """Return the mask of the columns whose outer values look like those of groups of rows.

    They are many. And either few lie on the way to them, or their rows stand out in other columns.
    The sample stands for a `share` of the rows, and the rest have no outer values.
    """
    outer, n_far = are_far(sample, centres, spreads, KNEE), are_far(sample, centres, spreads).sum(0)
    n_outer, in_row = outer.sum(axis=0), outer.sum(axis=1)
    are_many = n_outer >= max(LEAST_GROUP, LEAST_GROUP_SHARE * len(sample) / share)
    are_shared = (in_row - 1) @ outer > n_outer * (1 + 3 * share * in_row.mean())
    return are_many & (are_shared | (n_far >= 0.8 * n_outer))


def without_codes(block: Block, centres: Array, spreads: Array, codes: Array) -> Block:
    """Replace each code that is far from its column's centre with that centre."""
    is_sparse = sparse.issparse(block)
    values = (block.data if is_sparse else block).copy()
    places = np.nonzero(could_be_codes(values, codes))
    columns = block.indices[places] if is_sparse else places[1]
    far = are_far(values[places], centres[columns], spreads[columns])
    values[places] = np.where(far, centres[columns], values[places])
    return with_values(block, values) if is_sparse else values


def compressed(block: Block, centres: Array, spreads: Array) -> Block:
    """Move a value that is z > 4 spreads from its centre to 4 + ln(1 + ln(1 + z − 4)) spreads.

    NaN and infinity stay. So do the zeros that a sparse block does not store.
    """
    if sparse.issparse(block):
        return with_values(block, _stored_compressed(block.data, block.indices, centres, spreads))
    return _dense_compressed(block, centres, spreads)


@kernel
def _compressed(value: float, centre: float, spread: float) -> float:
    distance = abs(value - centre)
    if not KNEE * spread < distance < np.inf:
        return value
    spreads = KNEE + math.log1p(math.log1p(min(distance / spread - KNEE, 1e300)))
    return centre + math.copysign(spreads * spread, value - centre)


@kernel
def _dense_compressed(block: Array, centres: Array, spreads: Array) -> Array:
    out = np.empty(block.shape, block.dtype)
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            out[i, j] = _compressed(block[i, j], centres[j], spreads[j])
    return out


@kernel
def _stored_compressed(stored: Array, columns: Array, centres: Array, spreads: Array) -> Array:
    out = np.empty_like(stored)
    for entry, j in enumerate(columns):
        out[entry] = _compressed(stored[entry], centres[j], spreads[j])
    return out
