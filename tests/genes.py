"""Seeded counts of five cell types whose markers are known."""

import numpy as np
from scipy import sparse

TYPES = np.array(["B", "NK", "T", "mono", "rare"], object)
LEVELS = np.array([40, 30, 8, 7, 6, 5, 0.6, 0.5])
"""The mean count of each type's markers, in that type."""
MARKERS = len(TYPES) * len(LEVELS)


def atlas(n_cells=600, n_genes=200, seed=0, levels=LEVELS):
    """Each type has its run of markers, then come high genes of all cells, and then noise."""
    random = np.random.default_rng(seed)
    kinds = random.permutation(n_cells) % len(TYPES)
    means = np.tile(np.random.default_rng(0).gamma(1, 0.2, n_genes), (len(TYPES), 1))
    markers = np.kron(np.eye(len(TYPES)), levels) + 0.02
    means[:, : markers.shape[1]] = markers
    means[:, markers.shape[1] :][:, :20] = 25
    depth = random.uniform(0.7, 1.3, n_cells) * np.where(kinds == 3, 3, 1)
    return sparse.csr_array(random.poisson(means[kinds] * depth[:, None]) * 1.0), TYPES[kinds]
