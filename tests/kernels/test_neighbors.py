"""The fused search between two blocks, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import NearestNeighbors

from dfs.kernels.moments import as_points
from dfs.kernels.neighbors import SearchSpec, search_among


@pytest.mark.parametrize("types", [("f4", "f8"), ("f8", "f4")])
def test_blocks_of_different_types_as_a_dask_array_may_have(types):
    X = np.random.default_rng(0).normal(size=(130, 5)).astype(np.float32)
    targets, queries = (
        as_points(X[rows].astype(dtype), rows, unit=False)
        for rows, dtype in zip(np.split(np.arange(130), [100]), types, strict=True)
    )
    found = search_among(targets, queries, SearchSpec(np.ones(5), 3))
    assert_array_equal(found.indices, NearestNeighbors().fit(X[:100]).kneighbors(X[100:], 3)[1])
