"""The whitened scatter within small groups of neighbouring rows."""

import numpy as np
from scipy import sparse

from dfs.kernels.block import cross, entry_rows, stack_rows
from dfs.kernels.pairs import pair_distances
from dfs.records import Array, Block

GROUPS_AT_ONCE = 2048


def local_scatter(pieces: list[Block], centres: Array, links: Block, k: int, ridge: float) -> Array:
    """Σ_i Z_iᵀ·(Z_i·Z_iᵀ + ridge·I)⁻¹·Z_i, where Z_i is a group of rows less their mean.

    Group i is the row `centres[i]` of the stacked `pieces`, and the k nearest of those in row i of
    `links`. The sum is Zᵀ·Ω·Z for a sparse Ω that distances alone give, so CSR rows stay sparse.
    """
    rows = stack_rows(pieces)
    rows = rows.sorted_indices() if sparse.issparse(rows) else rows
    coupling = sparse.csr_array((rows.shape[0], rows.shape[0]))
    for start in range(0, len(centres), GROUPS_AT_ONCE):
        some = slice(start, start + GROUPS_AT_ONCE)
        coupling += _coupling(rows, *_groups(rows, centres[some], links[some], k), ridge)
    rows = rows.astype(np.float64, copy=False)
    return cross(rows, coupling @ rows)


def _groups(rows: Block, centres: Array, links: Block, k: int) -> tuple[Array, Array]:
    """The k + 1 members of each group, and which of them are real: the others pad a small group."""
    group, others = entry_rows(links), links.indices
    apart = others != centres[group]
    group, others = group[apart], others[apart]
    # In single precision, rows at equal distances tie whatever the order of the arithmetic.
    distances = _distances(rows, centres[group], others).astype(np.float32)
    others = others[np.lexsort((others, distances, group))]
    place = 1 + np.arange(len(group)) - np.searchsorted(group, group)
    members, near = np.repeat(centres[:, None], k + 1, axis=1), place <= k
    members[group[near], place[near]] = others[near]
    return members, np.arange(k + 1) <= np.bincount(group, minlength=len(centres))[:, None]


def _coupling(rows: Block, members: Array, real: Array, ridge: float) -> Block:
    """Ω = Σ_i H·(Z_i·Z_iᵀ + ridge·I)⁻¹·H at the members' places, where H centres a group."""
    count, size = members.shape
    left, right = np.triu_indices(size, 1)
    distances = np.zeros((count, size, size))
    between = _distances(rows, members[:, left].ravel(), members[:, right].ravel())
    distances[:, left, right] = distances[:, right, left] = between.reshape(count, -1)
    centring = real[:, :, None] * (np.eye(size) - (real / real.sum(axis=1)[:, None])[:, None])
    products = -0.5 * centring @ distances @ centring
    values = centring @ np.linalg.solve(products + ridge * np.eye(size), centring)
    places = np.repeat(members, size, axis=1).ravel(), np.tile(members, size).ravel()
    return sparse.csr_array((values.ravel(), places), shape=(rows.shape[0], rows.shape[0]))


def _distances(rows: Block, left: Array, right: Array) -> Array:
    pairs = left.astype(np.int64), right.astype(np.int64)
    return pair_distances(rows, rows, *pairs, np.ones(rows.shape[1]))
