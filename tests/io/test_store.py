"""What `convert` and `apply` write."""

import tempfile
from pathlib import Path

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import dfs
from tests import planted
from tests.io.formats import annotated, frame_of, values_of, write_anndata

X = planted.documents(60, 12).X.toarray()


def test_a_misaligned_write_loses_nothing(client, tmp_path):
    values = da.from_array(np.arange(1, 121).reshape(40, 3), chunks=(3, 3))
    for _ in range(3):
        store = dfs.convert(values, tmp_path / "a.zarr", overwrite=True)
        assert zarr.open_array(tmp_path / "a.zarr" / "X", mode="r").chunks == (10, 3)
        assert store.X.sum().compute() == 7260


def test_workers_write_chunks_of_zeros_too(client, tmp_path):
    assert not dfs.convert(da.zeros((40, 3)), tmp_path / "a.zarr").X.compute().any()


@given(
    heights=st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(sum),
    density=st.sampled_from([0, 0.1, 1]),
    is_sparse=st.booleans(),
    block_size=st.integers(40, 400),
)
def test_any_blocks_are_written_exactly(heights, density, is_sparse, block_size):
    values = sparse.random_array((sum(heights), 4), density=density, rng=0).toarray()
    array = da.from_array(values, chunks=(tuple(heights), 3))
    if is_sparse:
        array = array.map_blocks(sparse.csr_array, meta=sparse.csr_array((0, 0)))
    with tempfile.TemporaryDirectory() as folder, dask.config.set({"dfs.block-size": block_size}):
        np.testing.assert_array_equal(values_of(dfs.convert(array, Path(folder) / "a")), values)


def test_other_libraries_read_the_store(tmp_path):
    dfs.convert(frame_of(X), tmp_path / "dense.zarr", dtype="float32")
    dense = zarr.open_group(tmp_path / "dense.zarr", mode="r")
    np.testing.assert_array_equal(dense["X"][:], X.astype(np.float32))
    assert dense["feature_names"][:2].tolist() == ["c0", "c1"]
    dfs.convert(sparse.csr_array(X), tmp_path / "sparse.zarr")
    matrix = zarr.open_group(tmp_path / "sparse.zarr", mode="r")["X"]
    assert matrix["indptr"].dtype == np.int64
    np.testing.assert_array_equal(anndata.io.read_elem(matrix).toarray(), X)


def test_values_that_float32_cannot_hold_are_refused(tmp_path):
    with pytest.raises(dfs.InputError, match="do not fit in float32"):
        dfs.convert(X * 1e300, tmp_path / "a.zarr", dtype="float32")


def test_apply_keeps_names_and_labels(tmp_path):
    frame = frame_of(X).assign(**{"a/b": [f"温{row}" for row in range(60)]})
    selector = dfs.MarkovSelector(4).fit(frame_of(X))
    selector.result_.save(tmp_path / "run")
    for result in (selector, selector.result_, tmp_path / "run"):
        store = dfs.apply(result, frame[:20], tmp_path / "a.zarr", overwrite=True)
        np.testing.assert_array_equal(store.X, X[:20, selector.get_support()])
        assert store.feature_names.tolist() == selector.get_feature_names_out().tolist()
        assert store.labels("a/b").compute().tolist() == frame["a/b"][:20].tolist()


def test_unnamed_columns_keep_their_numbers(tmp_path):
    selector = dfs.MarkovSelector(4).fit(X)
    names = dfs.apply(selector, X, tmp_path / "a.zarr").feature_names
    assert names.tolist() == [f"x{column}" for column in np.sort(selector.selected_)]


def test_apply_needs_a_fit(tmp_path):
    with pytest.raises(dfs.InputError, match="a fitted selector"):
        dfs.apply(dfs.MarkovSelector(4), X, tmp_path / "a.zarr")
    assert not (tmp_path / "a.zarr").exists()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csc_matrix])
@pytest.mark.parametrize("name", ["in.zarr", "in.h5ad", None])
def test_anndata_in_gives_anndata_out(convert, name, tmp_path):
    adata = annotated(convert(X))
    adata.obs["is_doublet"] = False  # Zarr would by default omit its chunk
    adata.obsm["X_umap"], adata.uns["about"] = X[:, :2], {"tissue": "liver", "batches": 2}
    adata.uns["ranked"] = np.rec.fromarrays([["a", "b"], [1.0, 2.0]], names="gene,score")
    given = adata if name is None else write_anndata(adata, tmp_path / name)
    selector = dfs.MarkovSelector(4).fit(given)
    store = dfs.apply(selector, given, tmp_path / "out.zarr")
    written, support = anndata.read_zarr(tmp_path / "out.zarr"), selector.get_support()
    np.testing.assert_array_equal(values_of(store), X[:, support])
    np.testing.assert_array_equal(written.to_df(), X[:, support])
    pd.testing.assert_frame_equal(written.obs, adata.obs)
    assert not store.labels("is_doublet").compute().any()
    pd.testing.assert_frame_equal(written.var, adata.var[support])
    np.testing.assert_array_equal(written.obsm["X_umap"], X[:, :2])
    assert written.uns["about"] == adata.uns["about"]
