"""Stores that other programs wrote: plain Zarr, AnnData and xarray."""

import anndata
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy import sparse

import dfs
from tests import planted
from tests.io.formats import annotated, names_of, values_of, write_anndata

X = planted.documents(40, 12).X.toarray()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_missing_chunks_warn_raise_or_fill(zarr_format, tmp_path):
    path, values = tmp_path / "a.zarr", np.repeat([[1.0], [0], [0], [2]], 10, axis=0) * [1, 2]
    zarr.create_array(path, data=values, chunks=(10, 2), zarr_format=zarr_format)
    with pytest.warns(dfs.SelectionWarning, match="2 of the 4 chunks") as heard:
        dfs.MarkovSelector(1).fit(path)
    assert len(heard) == 1
    with pytest.raises(dfs.InputError, match=r"2 of the 4 chunks of .*a\.zarr"):
        dfs.open_dataset(path, missing_chunks="raise")
    np.testing.assert_array_equal(dfs.open_dataset(path, missing_chunks="fill").X, values)


def test_blocks_line_up_with_shards_not_with_their_tiny_chunks(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=X + 1, chunks=(1, 12), shards=(8, 12))
    data = dfs.open_dataset(array)
    assert data.X.chunks[0] == (8,) * 5
    assert f">{tmp_path / 'a'}<" in data._repr_html_()
    assert "Source" not in dfs.open_dataset(zarr.create_array({}, data=X + 1))._repr_html_()


def test_a_rewritten_store_gives_the_new_answer(client, tmp_path):
    path, picks = tmp_path / "a.zarr", []
    with dask.config.set({"dfs.work-dir": str(tmp_path / "work")}):
        for values in (X, X[:, ::-1]):
            dfs.convert(values, path, overwrite=True)
            picks.append(dfs.LaplacianSelector(3).fit(path).selected_)
    np.testing.assert_array_equal(picks[1], 11 - picks[0])


def test_the_last_row_beyond_two_billion_values(tmp_path):
    n_rows, width = 2**11 + 2, 2**20
    indptr = np.append(np.arange(n_rows, dtype=np.int64) * width, (n_rows - 1) * width + 2)
    attributes = {"encoding-type": "csr_matrix", "shape": [n_rows, width]}
    group = zarr.create_group(tmp_path / "big.zarr", attributes=attributes)
    group.create_array("indptr", data=indptr)
    for name, last in {"data": np.float32([1.5, 2.5]), "indices": np.int32([3, 7])}.items():
        group.create_array(name, shape=(int(indptr[-1]),), dtype=last.dtype, chunks=(2**20,))
        group[name][-2:] = last
    data = dfs.open_dataset(tmp_path / "big.zarr", missing_chunks="fill")
    row = data.X[-1:].compute()
    assert indptr[-1] > 2**31
    assert f"{indptr[-1]:,} stored values" in data._repr_html_()
    assert (row.indices.tolist(), row.data.tolist()) == ([3, 7], [1.5, 2.5])


@pytest.mark.parametrize(("name", "value"), [("indices", 12), ("indices", -1), ("indptr", 10**6)])
def test_an_index_out_of_range_is_an_error(name, value, tmp_path):
    path = write_anndata(annotated(sparse.csr_matrix(X)), tmp_path / "a.zarr")
    zarr.open_array(path / "X" / name, mode="r+")[5] = value
    with pytest.raises(dfs.InputError, match="rows 0 to"):
        values_of(dfs.open_dataset(path))


@pytest.mark.parametrize(
    ("shape", "chunks", "message"),
    [
        ((2**40, 4), (1, 4), "limits are"),
        ((4, 2**30), (1, 8), "limits are"),
        ((2**30, 2**20), (1, 2**20), "1,000,000 blocks"),
        ((2**20, 2**12), (2**20, 2**12), "smaller chunks"),
    ],
)
def test_a_store_past_the_limits_is_refused(shape, chunks, message, tmp_path):
    zarr.create_array(tmp_path / "a", shape=shape, chunks=chunks, dtype="f4")
    with pytest.raises(dfs.TooLargeError, match=message):
        dfs.open_dataset(tmp_path / "a")


@pytest.fixture(params=["a.zarr", "a.h5ad", "memory", "backed"])
def cells(request, tmp_path):
    adata = annotated(X)
    adata.raw = adata
    adata = adata[:, :8].copy()
    adata.layers["counts"] = sparse.csc_matrix(2 * X[:, :8])
    if request.param == "backed":
        adata = anndata.read_h5ad(write_anndata(adata, tmp_path / "a.h5ad"), backed="r")
    yield write_anndata(adata, tmp_path / request.param) if "." in request.param else adata
    adata.file.close()


@pytest.mark.parametrize(
    ("key", "expected"),
    [(None, X[:, :8]), ("counts", 2 * X[:, :8]), ("layers/counts", 2 * X[:, :8]), ("raw", X)],
)
def test_anndata_gives_x_a_layer_or_raw(cells, key, expected):
    data = dfs.open_dataset(cells, key=key)
    np.testing.assert_array_equal(values_of(data), expected)
    assert data.feature_names.tolist() == names_of(expected)


def test_anndata_gives_labels_and_lists_its_matrices(cells):
    data = dfs.open_dataset(cells)
    assert data.label_names == ("kind", "depth", "obs_names")
    first = [data.labels(name)[:2].compute().tolist() for name in data.label_names]
    assert first == [["k0", "k1"], [0, 1], ["cell0", "cell1"]]
    with pytest.raises(dfs.InputError, match="X, layers/counts, raw/X"):
        dfs.open_dataset(cells, key="count")
    with pytest.raises(dfs.InputError, match=r"no label column 'type'. It has: kind, depth"):
        data.labels("type")


def test_names_come_from_whichever_column_is_the_index(tmp_path):
    adata = annotated(X)
    adata.var.index.name = "symbol"
    data = dfs.open_dataset(write_anndata(adata, tmp_path / "a.zarr"))
    assert data.feature_names.tolist() == names_of(X)


def test_the_path_of_x_gives_the_names_that_lie_beside_it(tmp_path):
    data = dfs.open_dataset(write_anndata(annotated(X), tmp_path / "a.zarr") / "X")
    assert data.feature_names.tolist() == names_of(X)


@pytest.mark.filterwarnings("ignore:Did not read zarr as consolidated")
def test_anndata_that_was_read_lazily(tmp_path):
    lazy = anndata.experimental.read_lazy(write_anndata(annotated(X), tmp_path / "a.zarr"))
    store = dfs.convert(lazy, tmp_path / "b.zarr")
    np.testing.assert_array_equal(store.X, X)
    assert (store.feature_names[1], store.labels("kind")[1].compute()) == ("c1", "k1")


def test_stacked_samples_and_names_in_bytes():
    names = {"band": np.array(["é".encode(), b"b"])}
    array = xr.DataArray(np.ones((2, 3, 2)), dims=("y", "x", "band"), coords=names)
    data = dfs.open_dataset(array.stack(sample=("y", "x")))
    assert data.feature_names.tolist() == ["é", "b"]
    assert data.labels("sample").compute()[1] == "(0, 1)"


def test_a_zero_fill_value_is_not_a_missing_value(tmp_path):
    array = xr.DataArray([[0, 1], [2, 0]], dims=("a", "b"), name="v")
    array.to_zarr(tmp_path / "a.zarr", zarr_format=2, encoding={"v": {"_FillValue": 0}})
    assert dfs.open_dataset(tmp_path / "a.zarr").X.compute().tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize(("zarr_format", "fill"), [(2, -99), (2, 0), (3, -99)])
def test_packed_values_are_decoded(zarr_format, fill, tmp_path):
    values = [[10.5, np.nan], [12.0, 9.0]]
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "_FillValue": fill}
    xr.DataArray(values, dims=("a", "b"), name="v").to_zarr(
        tmp_path / "a.zarr", zarr_format=zarr_format, encoding={"v": packing}, consolidated=False
    )
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path / "a.zarr").X, values)
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path / "a.zarr" / "v").X, values)
    bare = zarr.open_array(tmp_path / "a.zarr" / "v", mode="r")
    np.testing.assert_array_equal(dfs.open_dataset(bare).X, values)


@pytest.mark.parametrize("kept", ["store", "numpy", "dask", "unloaded"])
def test_other_dimensions_are_flattened_to_named_features(kept, tmp_path):
    values = np.arange(1.0, 31).reshape(2, 5, 3)
    days = np.arange("2020-01-01", "2020-01-06", dtype="M8[D]").astype("M8[ns]")
    coords = {"lat": [1.5, 2.5], "day": days, "wet": ("day", [1, 0, 1, 1, 0])}
    array = xr.DataArray(values, dims=("lat", "day", "lon"), coords=coords, name="v")
    array.to_zarr(tmp_path / "a.zarr", consolidated=False)
    given = {
        "store": tmp_path / "a.zarr",
        "numpy": array,
        "dask": array.copy(data=da.from_array(values, chunks=2)),
        "unloaded": xr.open_zarr(tmp_path / "a.zarr", chunks=None, consolidated=False)["v"],
    }[kept]
    with pytest.raises(dfs.InputError, match=r"lat, day, lon.*sample_dim"):
        dfs.open_dataset(array.drop_vars("day"))
    data = dfs.open_dataset(given, sample_dim="day")
    np.testing.assert_array_equal(dfs.open_dataset(given).X, data.X)  # it is the only time
    np.testing.assert_array_equal(data.X, values.transpose(1, 0, 2).reshape(5, 6))
    assert data.feature_names[[0, 5]].tolist() == ["lat=1.5,lon=0", "lat=2.5,lon=2"]
    assert data.labels("wet").compute().tolist() == [1, 0, 1, 1, 0]
    assert data.labels("day").compute()[1].startswith("2020-01-02")


def test_an_xarray_dataset_gives_its_matrix_and_its_labels():
    both = xr.Dataset({"v": (("site", "band"), X), "wet": ("site", np.arange(40))})
    data = dfs.open_dataset(both)
    np.testing.assert_array_equal(data.X, X)
    assert data.label_names == ("wet",)
    with pytest.raises(dfs.InputError, match=r"key=.*v, w"):
        dfs.MarkovSelector(1).fit(both.assign(w=both["v"]))


def test_a_dimension_named_for_samples_or_features_is_taken_at_its_word():
    for dims in [("gene", "x"), ("x", "sample")]:
        assert dfs.open_dataset(xr.DataArray(X.T, dims=dims)).shape == X.shape


def test_named_dimensions_in_a_group_that_xarray_did_not_write(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    group.create_array("values", data=X + 1, dimension_names=("row", "column"))
    group.create_array("weights", data=np.ones(40))
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path / "a.zarr").X, X + 1)
