"""Where the chunks are cut changes nothing."""

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from tests import planted
from tests.oracles import columns, graphs

X = planted.with_zeros(planted.factors(40, 9))


def chunks_along(length):
    """Chunk sizes, among which a repeated cut makes an empty chunk."""
    cuts = st.lists(st.integers(0, length), max_size=5)
    return cuts.map(lambda cuts: tuple(np.diff([0, *sorted(cuts), length]).tolist()))


chunkings = st.tuples(*map(chunks_along, X.shape))
block_sizes = st.sampled_from([300, 1000, "32MiB"])


def assert_same_fit(selector, given, values):
    expected = selector.fit(values).result_
    found = selector.fit(given).result_
    assert_array_equal(found.ranking, expected.ranking)
    assert_allclose(found.scores, expected.scores, atol=1e-6)


@given(chunks=chunkings, block_size=block_sizes)
def test_correlation_and_neighbours(stored, chunks, block_size):
    lazy = da.from_array(stored(X), chunks=chunks)
    with dask.config.set({"dfs.block-size": block_size}):
        assert_allclose(dfs.correlation(lazy), columns.correlation(X), atol=1e-12)
        assert_array_equal(dfs.nearest_neighbors(lazy, 4)[1], graphs.neighbors(X, 4)[1])


@settings(max_examples=3)
@given(chunks=chunkings)
def test_the_selection(make_selector, placement, stored, chunks):
    assert_same_fit(make_selector(4), da.from_array(stored(X), chunks=chunks), stored(X))


def test_chunks_of_one_row(make_selector):
    assert_same_fit(make_selector(4), da.from_array(X, chunks=(1, -1)), X)


def test_unknown_chunk_sizes_after_a_row_filter(make_selector):
    wanted = (np.arange(40) >= 10) & (np.arange(40) % 7 > 0)
    filtered = da.from_array(X, chunks=(10, 4))[da.from_array(wanted, chunks=10)]
    selector = make_selector(4)
    assert_same_fit(selector, filtered, X[wanted])
    assert_array_equal(selector.transform(filtered).compute(), selector.transform(X[wanted]))
    assert np.isnan(filtered.shape[0])


@pytest.mark.parametrize(
    "layout", [{"chunks": (7, 2)}, {"chunks": (3, 3), "shards": (12, 9)}], ids=["chunks", "shards"]
)
def test_a_zarr_store_on_workers(client, tmp_path, layout):
    zarr.create_array(tmp_path / "X.zarr", data=X, **layout)
    assert_same_fit(dfs.LaplacianSelector(4), tmp_path / "X.zarr", X)


@settings(max_examples=4)
@given(chunks=chunkings)
def test_a_sample_of_rows_and_filled_values(chunks):
    gappy = np.where(X > 5, np.nan, X)
    selector = dfs.LaplacianSelector(4, max_samples=25, nan_policy="mean")
    assert_same_fit(selector, da.from_array(gappy, chunks=chunks), gappy)
