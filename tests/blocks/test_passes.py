"""A pass over X costs as much as the arithmetic, so the reads of each chunk are counted."""

import os
import platform
import resource
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from pandas.testing import assert_frame_equal
from scipy import sparse
from zarr.storage import LocalStore

import dfs
from dfs.blocks import resources
from dfs.blocks.rows import RowBlocks
from dfs.evaluation import compare
from tests import planted

X = planted.factors(80, 10)
ROWS_A_CHUNK = 10

# One pass for the moments and G, one for the neighbours, and one for A·X or ZᵀV.
JOBS = {
    "correlation": (dfs.correlation, 1),
    "feature graph": (dfs.feature_graph, 1),
    "sample graph": (dfs.sample_graph, 2),
    "markov": (dfs.MarkovSelector(3).fit, 1),
    "markov, filling": (dfs.MarkovSelector(3, nan_policy="mean").fit, 1),
    "laplacian": (dfs.LaplacianSelector(3).fit, 3),
    "laplacian, own graph": (dfs.LaplacianSelector(3, graph=planted.path(80)).fit, 2),
    "laplacian, approximate": (dfs.LaplacianSelector(3, neighbors="approximate").fit, 3),
    "bsfs, subspace": (dfs.BalancedSpectralSelector(3, n_clusters=3, subspace=True).fit, 3),
    "separation": (dfs.SeparationSelector(3, grouping="kmeans").fit, 3),
}


class Log:
    """The reads of each chunk, kept in a file so that any process can add to them."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, chunk):
        with self.path.open("a") as file:
            file.write(f"{chunk}\n")

    def passes(self):
        return max(Counter(self.path.read_text().split()).values(), default=0)


class LoggedStore(LocalStore):
    async def get(self, key, *arguments, **options):
        if key.startswith("c/"):
            Log(self.root.parent / "reads").note(key)
        return await super().get(key, *arguments, **options)


def logged(block, log, block_id=None):
    log.note(block_id[0])
    return block


@pytest.fixture(params=["zarr", "dask"])
def watched(request, tmp_path):
    """X, and the log of its reads."""
    log = Log(tmp_path / "reads")
    if request.param == "dask":
        chunked = da.from_array(X, chunks=(ROWS_A_CHUNK, -1))
        return chunked.map_blocks(logged, log, meta=np.empty((0, 0))), log
    zarr.create_array(tmp_path / "X", data=X, chunks=(ROWS_A_CHUNK, X.shape[1]))
    return zarr.open_array(LoggedStore(tmp_path / "X", read_only=True), mode="r"), log


@pytest.mark.parametrize("name", JOBS)
def test_each_job_keeps_to_its_passes(placement, watched, name):
    (job, most), (lazy, log) = JOBS[name], watched
    job(lazy)
    assert 1 <= log.passes() <= most


@pytest.mark.parametrize(
    ("watched", "name"),
    [("zarr", "markov"), ("dask", "laplacian"), ("zarr", "bsfs, subspace")],
    indirect=["watched"],
)
def test_workers_read_no_more(client, watched, name):
    (job, most), (lazy, log) = JOBS[name], watched
    job(lazy)
    assert 1 <= log.passes() <= most


def test_an_evaluation_reads_no_more_for_more_selections(watched):
    (lazy, log), labels = watched, np.arange(len(X)) % 2
    passes = []
    for n_random in (1, 4):
        log.path.write_text("")
        compare(lazy, {"mine": [0, 1]}, labels, m=2, n_random=n_random, measures="accuracy")
        passes.append(log.passes())
    assert passes[0] == passes[1] > 0


def test_dirty_rows_are_found_in_one_pass_however_narrow_they_are(tmp_path):
    values = planted.factors(2000, 4)
    values[:100] = values[7]
    zarr.create_array(tmp_path / "X", data=values, chunks=(100, 4))
    log, store = Log(tmp_path / "reads"), LoggedStore(tmp_path / "X", read_only=True)
    with dask.config.set({"dfs.block-size": 16_000}), pytest.warns(dfs.SelectionWarning):
        dfs.MarkovSelector(2).fit(zarr.open_array(store, mode="r"))
    assert log.passes() == 3  # the moments, the dirty rows, and the moments without those


@pytest.mark.parametrize(("far", "passes"), [([], 1), ([9999], 2), ([5000], 2), ([9999, 5000], 3)])
def test_codes_and_tails_each_take_a_pass_and_only_if_there_are_any(far, passes, tmp_path):
    values = planted.factors(2000, 4)
    values[7, : len(far)] = far
    zarr.create_array(tmp_path / "X", data=values, chunks=(100, 4))
    log, store = Log(tmp_path / "reads"), LoggedStore(tmp_path / "X", read_only=True)
    dfs.MarkovSelector(2).fit(zarr.open_array(store, mode="r"))
    assert log.passes() == passes


def test_a_round_in_the_full_space_reads_twice(watched):
    lazy, log = watched
    fitted = dfs.BalancedSpectralSelector(3, n_clusters=3, subspace=False).fit(lazy)
    assert 1 <= log.passes() <= 3 + 2 * fitted.n_iter_


def test_transforms_read_nothing_until_they_are_computed(watched):
    lazy, log = watched
    fitted = dfs.MarkovSelector(3).fit(X)
    restored = fitted.inverse_transform(fitted.transform(lazy))
    fitted.set_output(transform="pandas").transform(lazy)
    assert log.passes() == 0
    restored.compute()
    assert log.passes() == 1


def test_fit_transform_reads_no_more_than_fit(watched):
    lazy, log = watched
    assert isinstance(dfs.MarkovSelector(3).fit_transform(lazy), da.Array)
    assert log.passes() == 1


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
@pytest.mark.parametrize("batch", [None, np.arange(80) % 4], ids=["plain", "batches"])
def test_a_panel_from_many_genes_takes_two_passes(tmp_path, batch):
    counts, log = np.random.default_rng(0).poisson(0.3, (80, 4200)), Log(tmp_path / "reads")
    chunked = da.from_array(sparse.csr_array(counts), chunks=(40, -1))
    genes = chunked.map_blocks(logged, log, meta=sparse.csr_array((0, 0), dtype=int))
    selector = dfs.SeparationSelector(3, normalize="counts").fit(genes, batch=batch)
    assert log.passes() == selector.plan(genes, batch=batch).to_frame()["passes"].sum() == 2


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
def test_batches_do_not_change_how_many_rows_are_thought_to_fit(tmp_path, monkeypatch):
    rates = np.where(np.arange(4200) % 4, 0.01, 3.0)  # so the candidates hold nearly all values
    dfs.convert(
        sparse.csr_array(np.random.default_rng(0).poisson(rates, (240, 4200))), tmp_path / "x"
    )
    fitting, cached = [], RowBlocks.cached
    monkeypatch.setattr(RowBlocks, "cached", lambda *it: fitting.append(it[3]) or cached(*it))
    for batch in (None, np.arange(240) % 2):
        dfs.SeparationSelector(6, n_clusters=3, normalize="counts").fit(tmp_path / "x", batch=batch)
    assert fitting[1] == pytest.approx(fitting[0], rel=0.05)


@pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
def test_a_panel_is_the_same_however_many_rows_are_kept(tmp_path, monkeypatch):
    random, types = np.random.default_rng(0), np.arange(240) % 3
    rates = np.full((3, 4200), 0.1)
    rates[np.arange(30) % 3, np.arange(30) * 100] = 8
    counts = sparse.csr_array(random.poisson(rates[types]))
    store, options = tmp_path / "cells", {"n_clusters": 3, "normalize": "counts"}
    dfs.convert(counts, store)
    in_memory = dfs.SeparationSelector(6, **options).fit(counts).result_
    cached = RowBlocks.cached
    for rows in (0, 130, 240):
        monkeypatch.setattr(RowBlocks, "cached", lambda *given, n=rows: cached(*given[:3], n))
        found = dfs.SeparationSelector(6, **options).fit(store).result_
        assert found.selected.tolist() == in_memory.selected.tolist()
        assert_frame_equal(found.to_frame(), in_memory.to_frame())


def faults_of_arrays(block):
    """Return the pages that ten arrays of 1 MiB fault in, after a first one."""
    np.ones(2**17)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(10):
        np.ones(2**17)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has the setting.")
def test_a_pass_reuses_memory_and_then_leaves_the_workers_as_dask_set_them(client):
    in_a_pass = RowBlocks.arange(np.array([0, 1])).reduce(faults_of_arrays)
    settings = client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_")
    assert set(settings.values()) == {"65536"}
    assert in_a_pass < 256
    assert not any(client.run(lambda: resources._reusing_tasks).values())
