"""What cannot be read by rows is read once, into a temporary copy."""

import gc

import dask
import numpy as np
import pytest

import dfs
from dfs.io.arrays import StoredCsr
from tests import planted
from tests.io.formats import values_of, written

X = planted.documents(90, 12).X.toarray()
X[20:50] = 0  # so that some blocks have no entries
STAGED = [
    *("csc.h5ad", "csc.npz", "csr.npz", "dense.npz", "sparse-v73.mat", "by-columns.mtx", "10x"),
    *("table.csv.gz", "genes.csv.gz", "table.parquet"),
]


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "tmp").mkdir()
    with dask.config.set({"dfs.block-size": 100, "temporary-directory": str(tmp_path / "tmp")}):
        yield tmp_path / "tmp"


def opened(name, folder):
    path, options = written(name, X, folder)
    return dfs.open_dataset(path, **options)


@pytest.mark.parametrize("name", STAGED)
def test_the_copy_has_the_rows_and_goes_with_the_dataset(name, tmp_path, scratch):
    data = opened(name, tmp_path)
    assert data.X.numblocks[0] > 4
    assert list(scratch.iterdir())
    np.testing.assert_array_equal(values_of(data), X)
    np.testing.assert_allclose(dfs.VarianceSelector(2).fit(data).scores_, X.var(axis=0), atol=1e-3)
    del data
    gc.collect()
    assert not list(scratch.iterdir())


def test_each_entry_is_read_once(tmp_path, scratch, monkeypatch):
    read, rows = [], StoredCsr.rows
    monkeypatch.setattr(StoredCsr, "rows", lambda *given: read.append(rows(*given)) or read[-1])
    store = dfs.convert(opened("csc.h5ad", tmp_path).where(kind="k1"), tmp_path / "out.zarr")
    assert sum(slab.nnz for slab in read) == np.count_nonzero(X)
    np.testing.assert_array_equal(values_of(store), X[1::3])


def test_a_small_input_needs_no_folder(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path / "table.csv" / "absent")}):
        np.testing.assert_array_equal(opened("table.csv", tmp_path).X, X)
        np.testing.assert_array_equal(values_of(opened("csc.h5ad", tmp_path)), X)


@pytest.mark.parametrize("name", ["csc.h5ad", "table.csv"])
def test_a_folder_that_takes_no_copy_is_named(name, tmp_path, scratch):
    scratch.rmdir()
    scratch.touch()
    with pytest.raises(dfs.InputError, match=r"keep a copy of the input in .*tmp \(TMPDIR"):
        opened(name, tmp_path)


def test_a_copy_that_the_user_sent_to_a_cluster_outlives_the_dataset(client, tmp_path, scratch):
    future = client.submit(lambda array: array, opened("table.csv", tmp_path).X)
    gc.collect()
    np.testing.assert_array_equal(future.result(), X)
