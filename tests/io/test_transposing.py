"""What is stored by columns is converted in one scan, whatever its size."""

import dask
import numpy as np
import pytest

import dfs
from dfs.io.arrays import StoredCsr
from tests import planted
from tests.io.formats import values_of, written

X = planted.documents(90, 12).X.toarray()
X[20:50] = 0  # so that some blocks have no entries
BY_COLUMNS = ["csc.h5ad", "csc.npz", "sparse-v73.mat", "by-columns.mtx", "genes.csv.gz"]


def in_many_blocks(name, folder):
    path, options = written(name, X, folder)
    with dask.config.set({"dfs.block-size": 100}):
        data = dfs.open_dataset(path, **options)
    assert data.X.numblocks[0] > 4
    return data


@pytest.mark.parametrize("name", BY_COLUMNS)
def test_the_store_has_the_rows_that_tasks_read(name, tmp_path):
    data = in_many_blocks(name, tmp_path)
    np.testing.assert_array_equal(values_of(data), X)
    np.testing.assert_array_equal(values_of(dfs.convert(data, tmp_path / "out.zarr")), X)


def test_each_entry_is_read_once_also_for_some_of_the_rows(tmp_path, monkeypatch):
    data, read, rows = in_many_blocks("csc.h5ad", tmp_path), [], StoredCsr.rows
    monkeypatch.setattr(StoredCsr, "rows", lambda *given: read.append(rows(*given)) or read[-1])
    store = dfs.convert(data.where(kind="k1"), tmp_path / "out.zarr")
    assert sum(slab.nnz for slab in read) == np.count_nonzero(X)
    np.testing.assert_array_equal(values_of(store), X[1::3])


def test_a_temporary_folder_that_takes_no_copy_is_named(tmp_path):
    data = in_many_blocks("csc.h5ad", tmp_path)
    with (
        dask.config.set({"temporary-directory": str(tmp_path / "absent")}),
        pytest.raises(dfs.InputError, match=r"keep a copy of the input in .*absent \(TMPDIR"),
    ):
        dfs.convert(data, tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr").exists()
