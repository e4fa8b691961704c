"""Buckets as consoles, Hadoop and Spark leave them, on a real server."""

import dask
import fsspec
import numpy as np
import pytest
import zarr
from zarr.core.sync import sync

import dfs
from dfs.blocks.job import job
from dfs.files import File
from tests import planted
from tests.io.conftest import GUEST, GUESTS_FOLDER, SECRET
from tests.io.formats import frame_of, values_of, written

pytestmark = pytest.mark.slow

X = planted.documents(60, 12).X.toarray()


def put(s3, url, content=b""):
    """Write exactly this key, of which s3fs might drop a last slash."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    s3.call_s3("put_object", Bucket=bucket, Key=key, Body=content)


def upload(s3, folder, url, marker):
    put(s3, f"{url}{marker}")
    for path in folder.iterdir():
        if path.is_dir():
            upload(s3, path, f"{url}/{path.name}", marker)
        else:
            put(s3, f"{url}/{path.name}", path.read_bytes())


@pytest.mark.parametrize("marker", ["/", "_$folder$", ""], ids=["console", "emr", "bare"])
def test_a_table_that_spark_wrote(marker, s3, bucket, tmp_path):
    y = np.arange(60) // 30
    frame_of(X).assign(y=y).to_parquet(tmp_path, partition_cols=["y"])
    frame_of(X).assign(y=y).to_parquet(tmp_path / "_temporary", partition_cols=["y"])
    for name in ("_SUCCESS", "done", "y=0/.part-0.parquet.crc"):
        (tmp_path / name).touch()
    upload(s3, tmp_path, f"{bucket}/t", marker)
    put(s3, f"{bucket}/t2/other.parquet", b"Its key starts as those of the table do.")
    for place in ("t", "t/y=*"):
        data = dfs.open_dataset(f"{bucket}/{place}")
        np.testing.assert_array_equal(data.X, X, err_msg=place)
        np.testing.assert_array_equal(data.labels("y"), y, err_msg=place)


@pytest.mark.parametrize(
    ("name", "marker"), [("csr.zarr", "/"), ("xarray3.zarr", "_$folder$"), ("10x", "")]
)
def test_other_folders_are_read_among_markers(name, marker, s3, bucket, tmp_path):
    path, options = written(name, X, tmp_path)
    upload(s3, path, f"{bucket}/{name}", marker)
    np.testing.assert_array_equal(values_of(dfs.open_dataset(f"{bucket}/{name}", **options)), X)


def test_the_matrix_of_a_group_is_found_among_markers(s3, bucket, tmp_path):
    zarr.create_group(tmp_path).create_group("inner").create_array("values", data=X)
    upload(s3, tmp_path, f"{bucket}/g", "/")
    np.testing.assert_array_equal(dfs.open_dataset(f"{bucket}/g").X, X)
    group = zarr.open_group(f"{bucket}/g", mode="r")
    np.testing.assert_array_equal(dfs.open_dataset(group).X, X)
    sync(group.store.fs._s3.close())  # Zarr leaves its session open


def test_a_folder_made_in_the_console_is_empty(s3, bucket):
    result = dfs.VarianceSelector(4).fit(X).result_
    for name in ("run", "a.zarr", "t"):
        put(s3, f"{bucket}/{name}/")
    result.save(f"{bucket}/run")
    assert dfs.load_result(f"{bucket}/run").to_json() == result.to_json()
    np.testing.assert_array_equal(dfs.convert(X, f"{bucket}/a.zarr").X, X)
    with pytest.raises(dfs.InputError, match="holds no CSV"):
        dfs.open_dataset(f"{bucket}/t")


def test_outputs_that_were_uploaded_are_replaced(s3, bucket, tmp_path):
    result = dfs.VarianceSelector(4).fit(X).result_
    result.save(tmp_path / "run")
    dfs.convert(X, tmp_path / "a.zarr")
    upload(s3, tmp_path, f"{bucket}/up", "_$folder$")
    result.save(f"{bucket}/up/run", overwrite=True)
    assert dfs.load_result(f"{bucket}/up/run").to_json() == result.to_json()
    np.testing.assert_array_equal(
        dfs.convert(X[:2], f"{bucket}/up/a.zarr", overwrite=True).X, X[:2]
    )


def test_the_folders_that_a_replaced_store_leaves_behind_are_not_the_users(s3, bucket):
    store = f"{bucket}/a.zarr"
    dfs.convert(frame_of(X[:2]), store)
    dfs.convert(X[:2], store, overwrite=True)
    put(s3, f"{store}/labels/")
    np.testing.assert_array_equal(dfs.convert(X[2:4], store, overwrite=True).X, X[2:4])
    put(s3, f"{store}/labels/zarr.json", b"{}")
    with pytest.raises(dfs.InputError, match=r"no part of a store.*labels/zarr\.json"):
        dfs.convert(X[:2], store, overwrite=True)


def test_text_that_spark_wrote_with_an_empty_part(s3, bucket, tmp_path):
    frame_of(X).to_csv(tmp_path / "part-00001-c000.csv", index=False)
    for name in ("part-00000-c000.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    upload(s3, tmp_path, f"{bucket}/t.csv", "/")
    for place in ("t.csv/", "t.csv/*"):
        np.testing.assert_array_equal(dfs.open_dataset(f"{bucket}/{place}").X, X, err_msg=place)


def test_special_characters_in_keys(s3, bucket):
    name = "a b+c%20#é@[1]::d"
    put(s3, f"{bucket}/{name}/t/{name}.csv", frame_of(X).to_csv(index=False).encode())
    for _ in range(2):
        store = dfs.convert(f"{bucket}/{name}/t", f"{bucket}/{name}/a.zarr", overwrite=True)
    np.testing.assert_array_equal(store.X, X)


def test_a_listing_does_not_hide_what_another_process_writes_later(s3, bucket):
    folder = File.at(f"{bucket}/work")
    put(s3, f"{folder}/first", b"1")
    assert folder.listing() == ["first"]
    put(s3, f"{folder}/second", b"2")
    assert (folder / "second").read() == b"2"


def test_a_user_who_is_let_into_one_folder_saves_there(s3, monkeypatch):
    s3.makedirs(GUESTS_FOLDER, exist_ok=True)
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": GUEST, "secret": SECRET})
    with dask.config.set({"dfs.work-dir": f"s3://{GUESTS_FOLDER}/work"}), job() as running:
        assert File.at(running.scratch()).listing() == ["lease"]
    result = dfs.VarianceSelector(4).fit(X).result_
    result.save(f"s3://{GUESTS_FOLDER}/run")
    assert dfs.load_result(f"s3://{GUESTS_FOLDER}/run").to_json() == result.to_json()


def test_markers_that_were_copied_to_a_disk_are_no_parts(tmp_path):
    frame_of(X).assign(y=0).to_parquet(tmp_path, partition_cols=["y"])
    (tmp_path / "y=0_$folder$").touch()
    for place in (tmp_path, tmp_path / "*"):
        np.testing.assert_array_equal(dfs.open_dataset(place, format="parquet").X, X)
