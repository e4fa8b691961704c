"""With many blocks, pieces go through hubs: the tasks stay in proportion, and the answers stay."""

from collections import Counter
from contextlib import contextmanager

import dask
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from dfs.blocks.exchange import all_to_all
from dfs.blocks.tasks import call, compute, lazy
from tests import planted
from tests.cluster.faults import at_each_stage
from tests.cluster.watching import write_store


@contextmanager
def in_blocks(count, n_rows):
    """Keep the graph in so many blocks. Gives the number of tasks that each stage then runs."""
    tasks, stages = Counter(), [None]

    def get(graph, keys, **options):
        tasks[stages[-1]] += sum(not str(key).startswith("value-") for key in graph)
        return dask.get(graph, keys, **options)

    sizes = {"dfs.gather-limit": 0, "dfs.block-size": 256 * n_rows // count}
    with dask.config.set({"scheduler": get, **sizes}), at_each_stage(stages.append):
        yield tasks


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    density=st.sampled_from([0.02, 0.3, 1]),
    at_once=st.sampled_from([0, 7, 40]),
)
def test_each_target_gets_its_pieces_in_the_order_of_their_sources(shape, density, at_once):
    traffic = np.random.default_rng(0).random(shape) < density
    sources = [(lazy(i),) for i in range(shape[0])]
    received = all_to_all(complex, sources, range(shape[1]), traffic, at_once)
    with dask.config.set({"scheduler": "synchronous"}):
        found = compute([call(list, pieces) for pieces in received])
    assert found == [[complex(i, j) for i in np.flatnonzero(by)] for j, by in enumerate(traffic.T)]


def test_ten_times_the_blocks_make_at_most_twelve_times_the_tasks(tmp_path):
    X = planted.clusters(1400, 64, 60, n_clusters=5, dtype=np.float32).X
    store = write_store(tmp_path / "X.zarr", X, chunk_rows=20)
    fits, tasks = [], []
    for count in (7, 70):
        with in_blocks(count, len(X)) as counted:
            fits.append(dfs.BalancedSpectralSelector(4, n_clusters=5, subspace=True).fit(store))
        tasks.append(counted)
    assert tasks[1].total() <= 12 * tasks[0].total()
    assert tasks[1]["graph"] <= 12 * tasks[0]["graph"]
    assert tasks[1]["embedding"] <= 12 * tasks[0]["embedding"]
    assert_array_equal(fits[1].selected_, fits[0].selected_)
    assert_allclose(fits[1].scores_, fits[0].scores_, atol=1e-3)


def test_an_approximate_search_in_many_shards_gives_the_same_graph_and_scores(tmp_path):
    X = np.random.default_rng(0).standard_normal((90_000, 6), np.float32)
    store = write_store(tmp_path / "X.zarr", X, chunk_rows=3000)
    expected = dfs.LaplacianSelector(2, n_neighbors=3).fit(X)
    with in_blocks(30, len(X)):
        found = dfs.LaplacianSelector(2, n_neighbors=3).fit(store)
        graph = found.graph_.to_scipy()
    assert abs(graph - expected.graph_.to_scipy()).sum() < 1e-4 * graph.sum()
    assert_allclose(found.scores_, expected.scores_, atol=1e-5)
