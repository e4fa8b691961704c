"""Each group's raw counts of each gene, which a pass gathers beside the groups' moments."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dfs.kernels.block import column_places, entries
from dfs.kernels.compiling import kernel
from dfs.types import Array, ArrayRecord, Block, Entries


@dataclass(frozen=True, eq=False)
class GroupCounts(ArrayRecord):
    """Each table has a row for each group."""

    genes: Array
    """The columns of X that the tables have, ascending."""
    cells: Array
    depths: Array
    """The sum of a group's counts, over all columns of X."""
    totals: Array
    detections: Array
    """The number of cells with a count."""

    def __add__(self, other: GroupCounts) -> GroupCounts:
        sums = {name: table + getattr(other, name) for name, table in self._tables.items()}
        return replace(self, **sums)

    def moved_to(self, homes: Array | None, n_groups: int) -> GroupCounts:
        """Return the counts of `n_groups` groups, each the sum of those whose home it is."""
        if homes is None:
            return self
        members = sparse.csr_array(homes == np.arange(n_groups)[:, None])
        return replace(self, **{name: members @ table for name, table in self._tables.items()})

    @property
    def _tables(self) -> dict[str, Array]:
        return {name: table for name, table in vars(self).items() if name != "genes"}


def block_group_counts(block: Block, labels: Array, n_groups: int, genes: Array) -> GroupCounts:
    places = column_places(genes, block.shape[1])
    depths, totals = np.zeros(n_groups), np.zeros((n_groups, len(genes)))
    detections, counts = np.zeros(totals.shape, np.int32), sparse.csr_array(block)
    _add_counts(entries(counts), labels, places, depths, totals, detections)
    return GroupCounts(genes, np.bincount(labels, minlength=n_groups), depths, totals, detections)


@kernel
def _add_counts(
    block: Entries, labels: Array, places: Array, depths: Array, totals: Array, detections: Array
) -> None:
    indptr, columns, stored = block
    for i in np.argsort(labels, kind="mergesort"):  # so that a group's sums stay in the cache
        group, depth = labels[i], 0.0
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, x = places[columns[entry]], stored[entry]
            if x > 0:  # which a missing value is not
                depth += x
                if j >= 0:
                    totals[group, j] += x
                    detections[group, j] += 1
        depths[group] += depth
