"""The same matrix, in every format."""

import gc
import pickle
import subprocess
import sys
import warnings
from functools import cache
from zipfile import ZipFile

import dask
import numpy as np
import pytest
from dask.task_spec import DataNode
from scipy import io, sparse

import dfs
from tests import planted
from tests.io.formats import FORMATS, SPARSE, frame_of, values_of, write_idx, written

X = planted.documents(60, 12).X.toarray()


@cache
def expected_picks(is_sparse):
    return dfs.MarkovSelector(4).fit(sparse.csr_array(X) if is_sparse else X).selected_.tolist()


@pytest.fixture
def small_blocks():
    with dask.config.set({"dfs.block-size": 1000}):
        yield


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_values_selection_and_store(name, tmp_path, small_blocks):
    path, options = written(name, X, tmp_path)
    data = dfs.open_dataset(path, **options)
    assert sparse.issparse(data.X._meta) == (name in SPARSE)
    np.testing.assert_array_equal(values_of(data), X)
    result = dfs.MarkovSelector(4).fit(data).result_
    assert result.selected.tolist() == expected_picks(name in SPARSE)
    assert result.diagnostics["input"]["paths"][0].startswith(str(path))
    is_counted = name in SPARSE and "source" not in data.label_names
    assert (f"{np.count_nonzero(X)} stored values" in data._repr_html_()) == is_counted

    store = dfs.convert(data, tmp_path / "out.zarr")
    np.testing.assert_array_equal(values_of(store), X)
    assert store.feature_names.tolist() == data.feature_names.tolist()
    assert store.label_names == data.label_names
    for label in data.label_names:
        np.testing.assert_array_equal(store.labels(label), data.labels(label))


@pytest.mark.slow
def test_every_format_is_read_by_workers(client, tmp_path, small_blocks):
    for name in FORMATS:
        path, options = written(name, X, tmp_path)
        data = dfs.open_dataset(path, **options)
        np.testing.assert_array_equal(values_of(data), X, err_msg=name)
        holds_values = any(isinstance(task, DataNode) for task in data.X.dask.values())
        assert holds_values == (name in ("coo.npz", "v5.mat", "sparse-v5.mat", "dense.mtx"))


@pytest.mark.slow
def test_a_task_that_reads_an_array_needs_neither_scikit_learn_nor_pandas(tmp_path):
    paths = [written(name, X, tmp_path)[0] for name in ("csr.zarr", "csr.h5ad", "c.npy")]
    arrays = [dfs.open_dataset(data).X for data in (*paths, dfs.convert(X, tmp_path / "own"))]
    graphs = [(dict(array.dask), (array.name, 0, 0)) for array in arrays]
    script = (
        "import pickle, sys, dask;"
        "[dask.get(*graph) for graph in pickle.load(sys.stdin.buffer)]; print(*sys.modules)"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(graphs), capture_output=True
    )
    unwanted = {b"sklearn", b"anndata", b"pandas"}
    assert ran.returncode == 0
    assert not unwanted & set(ran.stdout.split())


@pytest.mark.parametrize("name", [name for name in FORMATS if "." in name and "zarr" not in name])
def test_a_file_that_was_cut_short_is_refused_by_name(name, tmp_path):
    path, options = written(name, X, tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2 | 1])
    # SciPy leaves open a NetCDF file that it cannot parse, and would warn of it in a later test.
    with warnings.catch_warnings(action="ignore" if name.endswith(".nc") else "error"):
        with pytest.raises(dfs.InputError, match=name):
            values_of(dfs.open_dataset(path, **options))
        gc.collect()


def test_idx_images_come_with_their_labels(tmp_path):
    images = np.arange(60, dtype=np.uint8).reshape(5, 3, 4)
    write_idx(images, tmp_path / "train-images-idx3-ubyte", code=8)
    write_idx(np.arange(5, dtype=np.uint8), tmp_path / "train-labels-idx1-ubyte", code=8)
    data = dfs.open_dataset(tmp_path / "train-images-idx3-ubyte")
    np.testing.assert_array_equal(data.X, images.reshape(5, 12))
    assert data.labels("label").compute().tolist() == [0, 1, 2, 3, 4]


def test_a_zip_file_gives_its_one_table_and_never_the_first_of_several(tmp_path):
    path, table = tmp_path / "Archive.zip", frame_of(X).to_csv(index=False)
    with ZipFile(path, "w") as archive:
        for name, content in {"a/": "", "__MACOSX/a/._b.csv": "?", "a/b.csv": table}.items():
            archive.writestr(name, content)
    with pytest.raises(dfs.InputError, match="format="):
        dfs.open_dataset(path)
    np.testing.assert_array_equal(dfs.open_dataset(path, format="csv").X, X)
    with ZipFile(path, "a") as archive:
        archive.writestr("a/c.csv", table)
    with pytest.raises(dfs.InputError, match=r"2 files .* a/b\.csv, a/c\.csv"):
        dfs.open_dataset(path, format="csv")


def test_a_file_of_several_matrices_asks_for_a_key(tmp_path):
    io.savemat(tmp_path / "two.mat", {"train": X, "test": X[:9], "Y": np.arange(60), "by": "me"})
    with pytest.raises(dfs.InputError, match=r"key=.*test, train"):
        dfs.open_dataset(tmp_path / "two.mat")
    assert dfs.open_dataset(tmp_path / "two.mat", key="train").label_names == ("Y",)


def test_pickled_objects_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", X.astype(object))
    np.savez(tmp_path / "mixed.npz", X=X, y=np.full(60, None))
    with pytest.raises(dfs.InputError, match="type object"):
        dfs.open_dataset(tmp_path / "objects.npy")
    assert dfs.open_dataset(tmp_path / "mixed.npz").label_names == ()


def test_more_dimensions_are_flattened_only_on_request(tmp_path):
    cube = np.arange(60.0).reshape(3, 5, 4)
    np.save(tmp_path / "cube.npy", cube)
    with pytest.raises(dfs.InputError, match=r"\(3, 5, 4\).*sample_dim"):
        dfs.open_dataset(tmp_path / "cube.npy")
    for given in (tmp_path / "cube.npy", cube):
        data = dfs.open_dataset(given, sample_dim=1)
        np.testing.assert_array_equal(data.X, cube.transpose(1, 0, 2).reshape(5, 12))


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("dense.h5ad", "anndata", "anndata"),
        ("anndata.zarr", "anndata.io", "anndata"),
        ("xarray3.zarr", "xarray", "xarray"),
        ("v73.mat", "h5py", "hdf5"),
        ("10x", "anndata", "anndata"),
        ("classic.nc", "xarray", "netcdf"),
        ("v4.nc", "h5netcdf", "netcdf"),
    ],
)
def test_a_missing_library_gives_its_install_command(name, module, extra, tmp_path, monkeypatch):
    path, options = written(name, X, tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(dfs.InputError, match=rf"pip install '\.\[{extra}\]'"):
        dfs.open_dataset(path, **options)


def test_an_option_of_another_format_is_refused(tmp_path):
    with pytest.raises(dfs.InputError, match=r"separator=.*does not apply to a \.npy file"):
        dfs.open_dataset(written("c.npy", X, tmp_path)[0], separator=";")


def test_an_unknown_ending_lists_the_formats(tmp_path):
    (tmp_path / "book.xlsx").write_bytes(b"PK")
    with pytest.raises(dfs.InputError, match=r"format=.*parquet.*as CSV"):
        dfs.open_dataset(tmp_path / "book.xlsx")
    (tmp_path / "cells.rds").write_bytes(b"X")
    with pytest.raises(dfs.InputError, match=r"format=.*10x, mtx, netcdf.*mat\.$"):
        dfs.open_dataset(tmp_path / "cells.rds")


def test_files_come_as_a_list_or_a_pattern(tmp_path):
    folder, _ = written("csv-parts", X, tmp_path)
    frame_of(X[:0]).to_csv(folder / "part-13.csv", index=False)
    (folder / "part-14.csv").touch()
    with pytest.raises(dfs.InputError, match="None of the 2 files"):
        dfs.open_dataset(folder / "part-1[34].csv")
    np.testing.assert_array_equal(dfs.open_dataset(folder / "part-*.csv").X, X)
    two = dfs.open_dataset([folder / "part-1.csv", folder / "part-0.csv"])
    np.testing.assert_array_equal(two.X, np.vstack([X[5:10], X[:5]]))
    with pytest.raises(FileNotFoundError, match="not found"):
        dfs.open_dataset(folder / "prat-*.csv")
    frame_of(X).iloc[:, :-1].to_csv(folder / "part-12.csv", index=False)
    with pytest.raises(dfs.InputError, match=r"only one of .*part-12.* has 'c11'"):
        dfs.open_dataset(folder)


def test_a_file_that_must_be_loaded_whole_is_refused_if_it_cannot_fit(tmp_path, monkeypatch):
    monkeypatch.setattr("dfs.io.options.free_memory", lambda: 1000)
    with pytest.raises(dfs.TooLargeError, match=r"-v7\.3"):
        dfs.open_dataset(written("v5.mat", X, tmp_path)[0])
