"""Generated stores with ten clusters that only a few planted columns show."""

from dataclasses import dataclass
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from scipy import sparse

import dfs
from dfs.types import Array, Block

CLUSTERS = 10
BLOCK_VALUES = 2**23
SPREAD = 2.0
"""Of the clusters' means in a planted column. All noise has a spread of 1."""
PLANTED_SHARE_OF_A_ROW = 0.3


@dataclass(frozen=True)
class Planted:
    n_rows: int
    n_features: int
    values_a_row: int | None = None
    """Given for a sparse matrix."""
    in_bytes: bool = False
    """Whether the store rounds dense values to int8, in steps of 1/8."""

    @property
    def columns(self) -> Array:
        """One column in a hundred, but at least 64 or a third of all, at random places."""
        count = max(min(64, self.n_features // 3), self.n_features // 100)
        return np.random.default_rng(0).choice(self.n_features, count, replace=False)

    def store_in(self, folder: Path) -> Path:
        """The store, which is written unless an earlier run left it."""
        kind = self.values_a_row or ("bytes" if self.in_bytes else "dense")
        path = folder / f"planted-{self.n_rows}-{self.n_features}-{kind}.zarr"
        if not path.exists():
            X = self.array()
            dfs.convert((8 * X).round().clip(-128, 127).astype("i1") if self.in_bytes else X, path)
        return path

    def array(self) -> da.Array:
        step = max(1, BLOCK_VALUES // (self.values_a_row or self.n_features))
        make = self._sparse_rows if self.values_a_row else self.dense_rows
        meta = sparse.csr_array((0, 0)) if self.values_a_row else np.empty((0, 0))
        blocks = []
        for start in range(0, self.n_rows, step):
            shape = min(step, self.n_rows - start), self.n_features
            rows = dask.delayed(make)(shape[0], start)
            blocks.append(da.from_delayed(rows, shape, meta=meta.astype(np.float32)))
        return da.concatenate(blocks)

    @property
    def means(self) -> Array:
        """Of the clusters, in the planted columns of a dense matrix."""
        return SPREAD * np.random.default_rng(2).standard_normal((CLUSTERS, len(self.columns)))

    def dense_rows(self, count: int, start: int) -> Array:
        rng = np.random.default_rng([1, start])
        rows = rng.standard_normal((count, self.n_features), np.float32)
        rows[:, self.columns] += self.means[rng.integers(CLUSTERS, size=count)]
        return rows

    def _sparse_rows(self, count: int, start: int) -> Block:
        """Like documents: some words from the cluster's own list, and the others from anywhere."""
        length, rng = self.values_a_row or 0, np.random.default_rng([1, start])
        lists = self.columns[: len(self.columns) // CLUSTERS * CLUSTERS].reshape(CLUSTERS, -1)
        own = min(int(PLANTED_SHARE_OF_A_ROW * length), lists.shape[1])
        words = rng.integers(self.n_features, size=(count, length))
        words[:, :own] = rng.permuted(lists[rng.integers(CLUSTERS, size=count)], axis=1)[:, :own]
        places = np.repeat(np.arange(count), length), words.ravel()
        values = rng.uniform(1, 2, words.size).astype(np.float32)
        return sparse.csr_array((values, places), shape=(count, self.n_features))
