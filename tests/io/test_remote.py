"""Input, work directory and output in a bucket, on a real server."""

import json
import pickle
import subprocess
import sys
import traceback

import fsspec
import numpy as np
import pytest
import zarr
from zarr.core.sync import sync

import dfs
from dfs.cli import main
from tests import planted
from tests.io.conftest import KEY, SECRET
from tests.io.formats import frame_of, values_of, written

pytestmark = pytest.mark.slow

X = planted.documents(60, 12).X.toarray()
REMOTE = [
    *("v2.zarr", "sharded.zarr", "store.zip", "csr.zarr", "xarray3.zarr", "csc.h5ad"),
    *("table.csv.gz", "csv-parts", "parquet-parts", "c.npy", "csr.npz", "v5.mat"),
    *("10x", "10x.h5", "netcdf-parts", "v4.nc", "genes.csv.gz"),
]
ON_THE_WEB = [
    *("v2.zarr", "sharded.zarr", "dense.h5ad", "table.csv", "table.parquet", "c.npy"),
    *("10x", "classic.nc"),
]


def command(*arguments):
    program = [sys.executable, "-m", "dfs", *map(str, arguments)]
    return subprocess.run(program, capture_output=True, text=True)


def test_each_kind_of_input_is_read_from_a_bucket(s3, bucket, tmp_path):
    for name in REMOTE:
        path, options = written(name, X, tmp_path)
        s3.put(str(path), f"{bucket}/{name}", recursive=True)
        data = dfs.open_dataset(f"{bucket}/{name}", **options)
        np.testing.assert_array_equal(values_of(data), X, err_msg=name)
    np.testing.assert_array_equal(dfs.open_dataset(f"{bucket}/csv-parts/*.csv").X, X)
    array = zarr.open_array(f"{bucket}/v2.zarr", mode="r")
    assert f">{bucket}/v2.zarr<" in dfs.open_dataset(array)._repr_html_()
    sync(array.store.fs._s3.close())  # Zarr leaves its session open


def test_each_kind_of_input_is_read_from_a_web_server(web_server, tmp_path):
    dfs.convert(X, tmp_path / "own.zarr")
    np.testing.assert_array_equal(dfs.open_dataset(f"{web_server}/own.zarr").X, X)
    for name in ON_THE_WEB:
        written(name, X, tmp_path)
        data = dfs.open_dataset(f"{web_server}/{name}")
        np.testing.assert_array_equal(values_of(data), X, err_msg=name)
    with pytest.raises(FileNotFoundError, match="not found"):
        dfs.open_dataset(f"{web_server}/absent.zarr")
    (tmp_path / "v2.zarr" / "0.0").unlink()
    with pytest.raises(dfs.InputError, match=r"chunk 0\.0 is missing"):
        dfs.open_dataset(f"{web_server}/v2.zarr", missing_chunks="raise").X.compute()


@pytest.mark.parametrize("name", ["small.parquet", "small[1].h5ad"])
def test_a_file_is_written_to_a_bucket(name, s3, bucket):
    selector = dfs.VarianceSelector(4).fit(frame_of(X))
    for _ in range(2):
        small = dfs.apply(selector, frame_of(X), f"{bucket}/{name}", overwrite=True)
    np.testing.assert_array_equal(small.X, selector.transform(frame_of(X)))
    assert [path.rpartition("/")[2] for path in s3.find(bucket)] == [name]


def test_the_whole_job_in_a_bucket_on_workers(s3, bucket):
    s3.pipe_file(f"{bucket}/in.csv", frame_of(X).to_csv(index=False).encode())
    store, run, small = (f"{bucket}/{name}" for name in ("in.zarr", "run", "small.zarr"))
    dfs.convert(f"{bucket}/in.csv", store)
    where = "--workers", 2, "--work-dir", f"{bucket}/work"
    selecting = command(
        "select", store, "-k", 4, "--method", "laplacian", "--out", run, "--json", *where
    )
    assert selecting.returncode == 0, selecting.stderr
    applying = command("apply", run, store, small, "--workers", 1)
    assert applying.returncode == 0, applying.stderr

    expected = dfs.LaplacianSelector(4).fit(X)
    assert json.loads(selecting.stdout)["selected"] == expected.selected_.tolist()
    np.testing.assert_array_equal(dfs.open_dataset(small).X, expected.transform(X))
    assert s3.find(f"{bucket}/work")
    said = selecting.stdout + selecting.stderr + applying.stderr
    everything = said.encode() + b"".join(s3.cat(s3.find(bucket)).values())
    assert "Unclosed" not in said
    assert SECRET.encode() not in everything
    assert KEY.encode() not in everything


def test_a_store_in_a_bucket_is_replaced_with_the_same_care(s3, bucket):
    dfs.convert(X, f"{bucket}/a.zarr")
    dfs.convert(X + 1, f"{bucket}/a.zarr-2")
    np.testing.assert_array_equal(dfs.convert(X[:2], f"{bucket}/a.zarr", overwrite=True).X, X[:2])
    names = {path.partition("a.zarr/")[2] for path in s3.find(f"{bucket}/a.zarr")}
    assert names == {"zarr.json", "X/zarr.json", "X/c/0/0", "X/c/1/0"}
    with pytest.raises(dfs.InputError, match="overlaps the input"):
        dfs.convert(f"{bucket}/a.zarr", f"{bucket}/a.zarr", overwrite=True)
    with pytest.raises(dfs.InputError, match="no part of a store"):
        dfs.convert(X, bucket, overwrite=True)
    s3.rm_file(f"{bucket}/a.zarr-2/X/c/1/0")
    with pytest.raises(dfs.InputError, match=r"rows 15 to 29 of s3://.*missing"):
        dfs.open_dataset(f"{bucket}/a.zarr-2").X.compute()


def test_a_wrong_secret_is_named_as_the_cause_and_not_shown(bucket):
    dfs.convert(X, f"{bucket}/a.zarr")
    wrong = {"storage_options": {"key": KEY, "secret": f"wrong-{SECRET}"}}
    for attempt in (
        lambda: dfs.open_dataset(f"{bucket}/a.zarr", **wrong),
        lambda: dfs.convert(X, f"{bucket}/b.zarr", **wrong),
    ):
        with pytest.raises(dfs.InputError, match=r"denied.*credentials") as caught:
            attempt()
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_credentials_in_storage_options_stay_out_of_the_result(bucket, s3_endpoint, tmp_path):
    options = {"key": KEY, "secret": SECRET, "endpoint_url": s3_endpoint}
    data = dfs.convert(X, f"{bucket}/a.zarr", storage_options=options)
    selector = dfs.MarkovSelector(4).fit(data)
    shown = repr(data), repr(vars(data)), selector.result_.to_json(), str(selector.plan(data))
    assert SECRET not in "".join(shown)
    assert SECRET.encode() not in pickle.dumps(selector)


def test_a_missing_bucket_is_reported_and_not_made(s3, bucket):
    result, absent = dfs.MarkovSelector(4).fit(X).result_, f"{bucket}-absent"
    with pytest.raises(FileNotFoundError, match=absent):
        dfs.open_dataset(f"{absent}/a.zarr")
    for write in (lambda path: dfs.convert(X, path), result.save, result.to_csv):
        with pytest.raises(dfs.InputError, match=f"{absent}.*bucket"):
            write(f"{absent}/out")
    assert not s3.exists(absent)


def test_a_command_refuses_a_bad_bucket_before_it_works(bucket, tmp_path, monkeypatch, capsys):
    path = str(written("c.npy", X, tmp_path)[0])
    assert main(["select", path, "--out", f"{bucket}-absent/run"]) == 2
    assert main(["select", path, "--work-dir", f"{bucket}-absent/work"]) == 2
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": KEY, "secret": f"wrong-{SECRET}"})
    assert main(["select", path, "--out", f"{bucket}/run"]) == 2
    said = capsys.readouterr().err
    assert "Selecting" not in said
    assert "credentials" in said
    assert SECRET not in said


@pytest.mark.parametrize("secret", ["hunter2", "hun/ter+2"])
def test_a_password_in_a_url_is_not_repeated(secret):
    with pytest.raises(FileNotFoundError) as caught:
        dfs.open_dataset(f"memory://ann:{secret}@host/a.csv?signature=hunter2")
    assert str(caught.value) == "memory://host/a.csv was not found."
