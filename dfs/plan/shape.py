"""What can be known of a job without reading any data, and the record of a stage's cost."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dfs.blocks.settings import Resources
from dfs.source.dask_array import ASSUMED_SPARSE_ROW_BYTES
from dfs.source.matrix import Matrix

SPARSE_VALUE_BYTES = 12


@dataclass(frozen=True)
class Shape:
    n: int
    d: int
    row_bytes: float
    """In memory. It is a guess for a sparse Dask array, whose values cannot be counted."""
    itemsize: int
    is_sparse: bool
    block_rows: int
    in_process: bool
    """Whether X is one plain block, which never meets Dask."""
    resources: Resources

    @classmethod
    def of(cls, matrix: Matrix, resources: Resources) -> Shape:
        n, d, itemsize = matrix.n_rows, matrix.n_features, matrix.dtype.itemsize
        row_bytes = float(d * itemsize)
        if matrix.is_sparse:
            itemsize, row_bytes = 8, min(SPARSE_VALUE_BYTES * d, ASSUMED_SPARSE_ROW_BYTES)
        if matrix.nnz is not None:
            row_bytes = 4 + SPARSE_VALUE_BYTES * matrix.nnz / n
        rows, in_process = int(np.diff(matrix.blocks.bounds).max()), not matrix.blocks.is_lazy
        return cls(n, d, row_bytes, itemsize, matrix.is_sparse, rows, in_process, resources)

    @property
    def nbytes(self) -> float:
        return self.n * self.row_bytes

    @property
    def block_bytes(self) -> float:
        return self.block_rows * self.row_bytes

    @property
    def n_blocks(self) -> int:
        return -(-self.n // self.block_rows)

    def rows_in_block_of(self, row_bytes: float) -> float:
        """For an array that the job makes, with so many bytes in a row."""
        return (
            self.n if self.in_process else min(self.n / 4, self.resources.block_bytes / row_bytes)
        )

    def with_rows(self, n: int) -> Shape:
        return replace(self, n=n, block_rows=min(n, self.block_rows))

    def with_resources(self, **changes: int) -> Shape:
        return replace(self, resources=replace(self.resources, **changes))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Cost:
    """One stage at its peak. Sizes are in bytes."""

    stage: str
    passes: int = 0
    """Over X. Where `each_round`, that many in every round of a solver."""
    task: float = 0
    """What one running task needs. It cannot be spilled."""
    held: float = 0
    """Over all workers together. They spill what they have no room for."""
    client: float = 0
    scratch: float = 0
    """On disk."""
    each_round: bool = False

    def then(self, other: Cost) -> Cost:
        """A stage with a second step."""
        peaks = {
            name: max(getattr(self, name), getattr(other, name))
            for name in ("task", "held", "client", "scratch")
        }
        return Cost(self.stage, self.passes + other.passes, each_round=self.each_round, **peaks)

    def beside(self, held: float = 0, client: float = 0) -> Cost:
        """The same stage, while something else stays in memory."""
        return replace(self, held=self.held + held, client=self.client + client)
