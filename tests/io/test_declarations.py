"""What an input declares is checked against what it holds: it is read truly, or refused."""

import shutil
import warnings
from zipfile import ZipFile

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse
from zarr.codecs import ShardingCodec

import dfs
from tests.io.formats import annotated, values_of, write_anndata, written

X = np.arange(1.0, 121).reshape(30, 4)


def frame_of_parts(*parts):
    frames = [pd.DataFrame(part) for part in parts]
    return dd.from_delayed([*map(dask.delayed, frames)], meta=frames[0][:0], verify_meta=False)


def array_of_chunks(*chunks, shape=(1, 2)):
    dtype = chunks[0].dtype
    return da.concatenate([da.from_delayed(dask.delayed(one), shape, dtype) for one in chunks])


def test_partitions_give_their_true_values_whatever_the_first_one_holds(tmp_path):
    parts = {"a": [1, 2], "label": [1, 2]}, {"a": [0.5, 1.5], "label": [2.5, np.nan]}
    store = dfs.convert(dfs.open_dataset(frame_of_parts(*parts), labels="label"), tmp_path / "a")
    np.testing.assert_array_equal(store.X, [[1], [2], [0.5], [1.5]])
    np.testing.assert_array_equal(store.labels("label"), [1, 2, 2.5, np.nan])


def test_partitions_are_matched_by_name():
    frame = frame_of_parts({"a": [1], "b": [10]}, {"other": []}, {"b": [20], "a": [2]})
    np.testing.assert_array_equal(dfs.open_dataset(frame).X, [[1, 10], [2, 20]])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": [2], "c": [3]}, "columns a, c, but its meta declares a, b"),
        ({"a": [2]}, "columns a, but"),
        ({"a": [2], "b": ["many"]}, "'b' is declared as numbers"),
        ({"a": [2], "b": pd.to_datetime(["2020-01-01"])}, "'b' is declared as numbers"),
    ],
)
def test_a_partition_that_cannot_be_matched_is_refused(second, message):
    with pytest.raises(dfs.InputError, match=message):
        dfs.open_dataset(frame_of_parts({"a": [1], "b": [10]}, second))


def test_fractions_in_an_array_of_integers_are_never_cut_off(tmp_path):
    array = array_of_chunks(np.array([[1, 2]]), np.array([[0.5, 1.5]]), np.array([[3, 1]]))
    true = [[1, 2], [0.5, 1.5], [3, 1]]
    np.testing.assert_allclose(dfs.correlation(array), np.corrcoef(np.transpose(true)))
    with pytest.raises(dfs.InputError, match="declared as int64"):
        dfs.open_dataset(array).X.compute()
    with pytest.raises(dfs.InputError, match="declared as int64"):
        dfs.convert(array, tmp_path / "a.zarr")
    np.testing.assert_array_equal(dfs.convert(array, tmp_path / "a.zarr", dtype="float64").X, true)


def test_a_chunk_of_another_shape_than_declared_is_refused():
    with pytest.raises(dfs.InputError, match=r"shape \([13], 4\), but is declared as \(2, 4\)"):
        dfs.correlation(array_of_chunks(X[:3], X[3:4], shape=(2, 4)))
    y = array_of_chunks(np.arange(14) % 2, np.arange(16) % 2, shape=(15,))
    with pytest.raises(dfs.InputError, match=r"declared as \(15,\)"):
        dfs.FisherSelector(1).fit(X, y)


HOLED = np.array([[1, -9999], [3, 4]], np.int16)
DECODED = np.where(HOLED < 0, np.nan, HOLED)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
def test_the_fill_value_of_a_bare_array_is_missing(zarr_format, attribute, tmp_path):
    options = {"zarr_format": zarr_format, "attributes": {attribute: -9999}}
    array = zarr.create_array(tmp_path / "a.zarr", data=HOLED, **options)
    for given in (array, tmp_path / "a.zarr"):
        np.testing.assert_array_equal(dfs.open_dataset(given).X, DECODED)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_fill_value_counts_where_xarray_cannot_open_the_group(zarr_format, dtype, tmp_path):
    path, encoding = tmp_path / "a.zarr", {"v": {"dtype": dtype, "_FillValue": -9999}}
    array = xr.DataArray(DECODED, dims=("a", "b"), name="v")
    array.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    zarr.open_group(path).create_array("weights", data=np.ones(2))
    for given in (path, path / "v", zarr.open_array(path / "v", mode="r")):
        np.testing.assert_array_equal(dfs.open_dataset(given).X, DECODED)


def test_a_data_array_that_was_not_decoded_is():
    array = xr.DataArray(HOLED, attrs={"_FillValue": -9999, "scale_factor": 0.5})
    for given in (array, array.chunk(1)):
        np.testing.assert_array_equal(dfs.open_dataset(given).X, DECODED / 2)
    assert "_FillValue" in array.attrs


@pytest.mark.parametrize("index_location", ["start", "end"])
@pytest.mark.parametrize("shard_rows", [30, 100, 120])
def test_chunks_are_counted_inside_shards(index_location, shard_rows, tmp_path):
    sharding = ShardingCodec(chunk_shape=(10, 4), index_location=index_location)
    options = {"chunks": (shard_rows, 4), "serializer": sharding, "compressors": None}
    array = zarr.create_array(tmp_path / "a", shape=(100, 4), dtype="f8", **options)
    array[:20] = 1
    with pytest.raises(dfs.InputError, match="8 of the 10 chunks"):
        dfs.open_dataset(tmp_path / "a", missing_chunks="raise")
    array[20:] = 2
    assert dfs.open_dataset(tmp_path / "a", missing_chunks="raise").shape == (100, 4)


def test_a_web_server_shows_the_chunks_that_a_shard_lacks(web_server, tmp_path):
    options = {"shape": (100, 4), "chunks": (10, 4), "shards": (100, 4), "dtype": "f8"}
    zarr.create_array(tmp_path / "a.zarr", **options)[:20] = 1
    with pytest.raises(dfs.InputError, match="8 of the 10 chunks"):
        dfs.open_dataset(f"{web_server}/a.zarr", missing_chunks="raise")


def test_a_chunk_counts_once_and_only_inside_the_array(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, shape=(30, 4), chunks=(10, 4), dtype="f8")[:20] = 1
    shutil.make_archive(tmp_path / "a", "zip", path)
    with ZipFile(tmp_path / "a.zip", "a") as archive, warnings.catch_warnings(action="ignore"):
        archive.write(path / "c/0/0", "c/0/0")
    shutil.copytree(path / "c/0", path / "c/7")
    for given in (path, tmp_path / "a.zip"):
        with pytest.raises(dfs.InputError, match="1 of the 3 chunks"):
            dfs.open_dataset(given, missing_chunks="raise")


def replace_x(path, make):
    """An .h5ad file whose X is what `make` puts there."""
    with h5py.File(write_anndata(annotated(X), path), "r+") as root:
        del root["X"]
        make(root)
    return path


def test_chunks_that_hdf5_never_wrote_are_missing(tmp_path):
    def half_written(root):
        root.create_dataset("X", X.shape, "f8", chunks=(10, 4))[:10] = X[:10]

    with pytest.raises(dfs.InputError, match="2 of the 3 chunks"):
        dfs.open_dataset(replace_x(tmp_path / "a.h5ad", half_written), missing_chunks="raise")


def virtual(root):
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource("values.h5", "inner/values", X.shape)
    root.create_virtual_dataset("X", layout)


def linked(root):
    root["X"] = h5py.ExternalLink("values.h5", "inner/values")


@pytest.mark.parametrize("make", [virtual, linked])
def test_values_in_another_file_are_read_and_their_rewriting_is_noticed(make, tmp_path):
    path = replace_x(tmp_path / "a.h5ad", make)
    for column in (0, 3):
        values = np.where(np.arange(4) == column, 10 * X, X) + 0.5
        with h5py.File(tmp_path / "values.h5", "w") as root:
            root["inner/values"] = values
        np.testing.assert_array_equal(dfs.open_dataset(path).X, values)
        with dask.config.set({"dfs.work-dir": str(tmp_path / "work")}):
            assert dfs.VarianceSelector(1).fit(path).selected_.tolist() == [column]
    (tmp_path / "values.h5").unlink()
    with pytest.raises(dfs.InputError, match=r"values\.h5"):
        dfs.open_dataset(path)


def test_a_sparse_matrix_behind_a_link(tmp_path):
    write_anndata(annotated(sparse.csr_matrix(X)), tmp_path / "other.h5ad")
    link = h5py.ExternalLink("other.h5ad", "X")
    path = replace_x(tmp_path / "a.h5ad", lambda root: root.update(X=link))
    np.testing.assert_array_equal(values_of(dfs.open_dataset(path)), X)


@pytest.fixture(params=[2, 3])
def grown(request, tmp_path):
    """A group that was consolidated at 10 of its 30 rows, and a handle from that time."""
    group = zarr.create_group(tmp_path / "g.zarr", zarr_format=request.param)
    handle = group.create_array("X", data=X[:10], chunks=(10, 4))
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(tmp_path / "g.zarr")
    zarr.open_array(tmp_path / "g.zarr" / "X").append(X[10:])
    return tmp_path / "g.zarr", handle


def test_rows_appended_since_the_metadata_was_copied_are_read(grown):
    path, handle = grown
    group = zarr.open_group(path, mode="r")
    for given in (path, path / "X", group, group["X"], handle):
        np.testing.assert_array_equal(dfs.open_dataset(given).X, X)


def test_stale_metadata_on_a_web_server_is_refused(grown, web_server):
    with pytest.raises(dfs.InputError, match=r"\(30, 4\), but \(10, 4\).*consolidate_metadata"):
        dfs.open_dataset(f"{web_server}/g.zarr")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_an_xarray_store_that_grew_since_it_was_consolidated(tmp_path):
    array = xr.DataArray(X, dims=("time", "site"), coords={"time": np.arange(1, 31)}, name="v")
    array[:10].to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=True)
    array[10:].to_zarr(tmp_path / "a.zarr", append_dim="time", consolidated=False)
    data = dfs.open_dataset(tmp_path / "a.zarr")
    np.testing.assert_array_equal(data.X, X)
    np.testing.assert_array_equal(data.labels("time"), array["time"])


def test_missing_coordinates_are_no_classes():
    coords = {
        "kind": ("row", np.array(["a", None, np.nan, pd.NA], object)),
        "code": ("row", np.array([1, 1.0, None, 2], object)),
        "day": ("row", np.array(["2020-01-01", "NaT", "NaT", "2020-01-02"], "M8[ns]")),
    }
    data = dfs.open_dataset(xr.DataArray(X[:4], dims=("row", "column"), coords=coords))
    assert data.labels("kind").compute().tolist() == ["a", "", "", ""]
    assert data.labels("code").compute().tolist() == ["1", "1", "", "2"]
    assert (data.labels("day").compute() == "").tolist() == [False, True, True, False]


def test_a_masked_label_is_missing():
    y = np.ma.masked_equal(np.arange(30) % 3, 2)
    expected = dfs.FisherSelector(1).fit(X**2, y.astype(float).filled(np.nan)).scores_
    np.testing.assert_array_equal(dfs.FisherSelector(1).fit(X**2, y).scores_, expected)


FRACTIONS = "0.5,1.5,2.25,0.1\n3.5,0.25,1.5,2.5\n1.5,2.5,0.75,4.5\n"


@pytest.mark.parametrize(
    "content",
    [
        f"left,left,right,right\n1,2,1,2\n{FRACTIONS}",
        f"left,,right,\n1,2,1,2\n{FRACTIONS}",
        f"left,left,right,right\n0.5,1.0,0.5,1.0\n{FRACTIONS}",
        f"left,left,right,right\n2020,2010,1990,2000\n{FRACTIONS}",
        "left,left,right,right\n1,2,1,2\n5,3,0,8\n2,2,7,1\n",
        "heat,heat,heat,heat\n1,2,3,4\n5,3,0,8\n2,2,7,1\n",
    ],
)
def test_a_second_row_of_names_is_not_a_sample(content, tmp_path):
    path, n_lines = tmp_path / "a.csv", content.count("\n")
    path.write_text(content)
    with pytest.raises(dfs.InputError, match=r"Line 2 .* skip_rows=1, header=True"):
        dfs.open_dataset(path)
    assert dfs.open_dataset(path, skip_rows=1, header=True).shape == (n_lines - 2, 4)
    assert dfs.open_dataset(path, header=True).shape == (n_lines - 1, 4)


def test_names_that_merely_repeat_are_one_header(tmp_path):
    (tmp_path / "a.csv").write_text(f"left,left,right,right\n{FRACTIONS}")
    assert dfs.open_dataset(tmp_path / "a.csv").shape == (3, 4)


@pytest.mark.parametrize("dims", [None, ["time", "site"]])
@pytest.mark.parametrize("mark", [1e20, -999.9])
def test_a_fill_value_in_double_precision_marks_float32(mark, dims, tmp_path):
    zarr.create_group(tmp_path).create_array(
        "level",
        data=np.float32([[1, mark], [2, 3]]),
        attributes={"missing_value": mark},
        dimension_names=dims,
    )
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path).X, [[1, np.nan], [2, 3]])


def test_masked_whole_numbers_in_dask_are_missing():
    masked = da.ma.masked_equal(da.from_array(np.int16([[1, -9999], [2, 3]]), chunks=1), -9999)
    np.testing.assert_array_equal(dfs.open_dataset(masked).X, [[1, np.nan], [2, 3]])


@pytest.mark.parametrize(("name", "array"), [("10x.h5", "matrix/data"), ("v73.mat", "X")])
def test_every_hdf5_format_tells_of_chunks_that_were_never_written(name, array, tmp_path):
    path, _ = written(name, np.ones((20, 4)), tmp_path)
    with h5py.File(path, "a") as root:
        shape = root.pop(array).shape
        root.create_dataset(array, shape, float, chunks=(2,) * len(shape))[:2] = 1
    with pytest.raises(dfs.InputError, match=r"chunks of .* are missing"):
        dfs.open_dataset(path, missing_chunks="raise")
