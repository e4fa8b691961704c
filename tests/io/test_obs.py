"""The labels of stored AnnData are read in blocks, and equal those of the loaded object."""

import anndata
import dask
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dfs
from tests.io.formats import write_anndata

OBS = pd.DataFrame(
    {
        "kind": pd.Categorical(["T", None, "größe", "B", "T"]),
        "cluster": pd.Categorical([3, 1, None, 3, 1]),
        "unknown": pd.Categorical([None] * 5, categories=["a"]),
        "depth": [5, 6, 7, 8, 9],
        "share": np.array([0.5, np.nan, 1, 2, 3], np.float32),
        "doublet": [True, False, False, True, False],
        "age": pd.array([30, None, 41, None, 7], "Int64"),
        "smoker": pd.array([True, None, False, None, True], "boolean"),
        "note": pd.array(["a", None, "b", "c", "d"], "string"),
    },
    pd.Index([f"cell{row}" for row in range(5)], name="barcode"),
)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_every_kind_of_column_is_read_without_loading_obs(name, tmp_path, monkeypatch):
    loaded = dfs.open_dataset(anndata.AnnData(np.eye(5), OBS.copy()))
    data = dfs.open_dataset(write_anndata(anndata.AnnData(np.eye(5), OBS.copy()), tmp_path / name))
    monkeypatch.delattr(anndata.io, "read_elem")
    assert data.label_names == (*OBS, "obs_names")
    with dask.config.set({"dfs.block-size": 16}):
        assert data.labels("kind").numblocks == (3,)
    assert data.labels("kind").compute().tolist() == ["T", "", "größe", "B", "T"]
    for label in data.label_names:
        np.testing.assert_array_equal(
            data.labels(label).compute(), loaded.labels(label).compute(), strict=True
        )


@pytest.mark.parametrize(("name", "output"), [("a.h5ad", "b.zarr"), ("a.zarr", "b.h5ad")])
def test_obs_and_obsm_are_copied_in_runs_of_rows(name, output, tmp_path, monkeypatch):
    adata = anndata.AnnData(np.arange(15.0).reshape(5, 3) ** 0.5, OBS.assign(categories=range(5)))
    adata.obs["note"] = pd.array(list("abcde"), "string")  # anndata leaves only such text as it is
    adata.obsm = {"pca": adata.X[:, :2], "frame": adata.obs, "sparse": sparse.csr_matrix(adata.X)}
    result = dfs.VarianceSelector(2).fit(adata).result_
    data = dfs.open_dataset(write_anndata(adata.copy(), tmp_path / name))
    part = data.where(depth=[5, 6, 8, 9]).where(kind=["T", None])
    read, whole = anndata.io.read_elem, set()
    monkeypatch.setattr(anndata.io, "read_elem", lambda node: whole.add(node.name) or read(node))
    with dask.config.set({"dfs.block-size": 600}):
        dfs.apply(result, part, tmp_path / output)
    assert not [path for path in whole if path.startswith("/obs")]
    found = (anndata.read_zarr if output == "b.zarr" else anndata.read_h5ad)(tmp_path / output)
    for frame in (found.obs, found.obsm["frame"]):
        pd.testing.assert_frame_equal(frame, adata.obs.iloc[[0, 1, 4]])
    np.testing.assert_array_equal(found.obsm["pca"], adata.X[[0, 1, 4], :2])
    np.testing.assert_array_equal(found.obsm["sparse"].toarray(), adata.X[[0, 1, 4]])


def test_categories_as_anndata_0_7_wrote_them(tmp_path):
    path = write_anndata(anndata.AnnData(np.eye(5), OBS[["kind"]].copy()), tmp_path / "a.h5ad")
    with h5py.File(path, "a") as root:
        obs = root["obs"]
        obs.move("kind", "new")
        obs.move("new/categories", "__categories/kind")
        obs.move("new/codes", "kind")
        obs["kind"].attrs["categories"] = obs["__categories/kind"].ref
    assert dfs.open_dataset(path).labels("kind").compute().tolist() == ["T", "", "größe", "B", "T"]
