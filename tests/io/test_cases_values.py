"""No value, name or part is lost or changed on its way from a reader to a writer."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from scipy import sparse

import dfs
from dfs.io.store import Manifest
from tests.io.formats import annotated, field_of, frame_of, values_of, write_anndata

ROWS = np.arange(30)
X = np.random.default_rng(0).normal(size=(30, 4)) + 5 * np.eye(3, 4)[ROWS % 3]
LONG = 2**53 + ROWS % 3
OUTPUTS = ["out.zarr", "out.parquet", "out.h5ad"]


def picking(data, *keep):
    return dfs.VarianceSelector(len(keep), keep=list(keep)).fit(data).result_


def saved(frame, form, folder):
    if form == "csv":
        frame.to_csv(folder / "in.csv", index=False)
    elif form == "parquet":
        frame.to_parquet(folder / "in.parquet")
    elif form == "h5ad":
        obs = frame.drop(columns=list(frame_of(X))).rename(index=str)
        write_anndata(anndata.AnnData(X, obs), folder / "in.h5ad")
    else:
        return dd.from_pandas(frame, 3) if form == "dask" else frame
    return folder / f"in.{form}"


@pytest.mark.parametrize("form", ["frame", "dask", "csv", "parquet", "h5ad"])
def test_long_integers_stay_exact_beside_a_gap(form, tmp_path):
    site = pd.array([None, *LONG[1:].tolist()], "Int64")
    data = dfs.open_dataset(saved(frame_of(X).assign(site=site), form, tmp_path), labels="site")
    for dataset in (data, dfs.convert(data, tmp_path / "out.zarr")):
        assert dataset.labels("site").compute()[1:].tolist() == LONG[1:].tolist()
        assert_array_equal(dataset.where(site=2**53).X, X[3::3])
        assert_array_equal(dataset.where(site=str(2**53 + 1)).X, X[1::3])
        expected = dfs.FisherSelector(2).fit(X[1:], ROWS[1:] % 3).scores_
        np.testing.assert_allclose(dfs.FisherSelector(2).fit(dataset, "site").scores_, expected)


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series, da.from_array])
def test_long_integers_stay_distinct_as_labels_and_batches(form):
    for fit in (
        lambda labels: dfs.FisherSelector(2).fit(X, labels),
        lambda labels: dfs.VarianceSelector(1, max_batch_variance=1).fit(X, batch=labels),
    ):
        np.testing.assert_allclose(fit(form(LONG)).scores_, fit(ROWS % 3).scores_)


@pytest.mark.parametrize("block_size", [200, 2**20])
@pytest.mark.parametrize("late", ["00501", "12345678901234567891", "B/7"])
def test_a_label_of_a_text_file_is_as_typed_however_late_that_shows(late, block_size, tmp_path):
    codes = [*map(str, 10_000 + ROWS[1:]), late]
    with dask.config.set({"dfs.block-size": block_size}):
        data = dfs.open_dataset(saved(frame_of(X).assign(zip=codes), "csv", tmp_path), labels="zip")
    assert data.labels("zip").compute().tolist() == codes
    assert_array_equal(data.where(zip=late).X, X[-1:])


@pytest.mark.parametrize("form", ["frame", "dask", "csv", "parquet"])
def test_long_integers_among_the_features_are_exact_or_refused(form, tmp_path):
    table = saved(frame_of(X).assign(serial=LONG + 1000 * ROWS), form, tmp_path)
    result = picking(table, "serial", "c0")
    dfs.apply(result, table, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["serial"].to_pylist() == list(LONG + 1000 * ROWS)
    for write in (
        lambda: dfs.convert(table, tmp_path / "out.zarr"),
        lambda: dfs.apply(result, table, tmp_path / "out.zarr"),
        lambda: dfs.apply(result, table, tmp_path / "out.h5ad"),
    ):
        with pytest.raises(dfs.InputError, match=r"serial.*round.*labels="):
            write()
    assert sorted(path.name for path in tmp_path.glob("out*")) == ["out.parquet"]
    assert dfs.convert(table, tmp_path / "out.zarr", dtype="float64").shape == (30, 5)


def test_a_feature_of_twenty_digits_reaches_parquet_exactly(tmp_path):
    serials = [10**19 + int(row) * 10**6 + 1 for row in ROWS]
    table = saved(frame_of(X).assign(serial=serials), "csv", tmp_path)
    dfs.apply(picking(table, "serial"), table, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["serial"].to_pylist() == serials


@pytest.fixture
def rich():
    adata = annotated(sparse.csr_matrix(X))
    adata.raw = adata.copy()
    adata = adata[:, 1:].copy()
    adata.layers["counts"], adata.uns["about"] = adata.X * 2, {"tissue": "lung"}
    adata.obsp["near"] = sparse.csr_matrix(np.eye(30, k=3))
    adata.obsm["cube"] = np.arange(120.0).reshape(30, 2, 2)
    adata.varp["alike"] = np.arange(9.0).reshape(3, 3)
    return adata


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr", None])
def test_convert_keeps_every_element_of_anndata(name, rich, tmp_path):
    given = write_anndata(rich, tmp_path / name) if name else rich
    data = dfs.open_dataset(given, missing_chunks="fill").where(kind="k1")
    dfs.convert(data, tmp_path / "out.zarr")
    found, expected = anndata.read_zarr(tmp_path / "out.zarr"), rich[1::3]
    assert_array_equal(found.layers["counts"].toarray(), 2 * X[1::3, 1:])
    assert_array_equal(found.raw.X.toarray(), X[1::3])
    assert found.raw.var.to_dict() == rich.raw.var.to_dict()
    assert_array_equal(found.obsp["near"].toarray(), expected.obsp["near"].toarray())
    assert_array_equal(found.obsm["cube"], expected.obsm["cube"])
    assert_array_equal(found.varp["alike"], rich.varp["alike"])
    assert found.uns == {"about": {"tissue": "lung"}}


def test_an_element_that_is_left_out_is_named(rich, tmp_path):
    result = picking(rich, "c3", "c1")
    with pytest.warns(dfs.SelectionWarning, match="left out: raw"):
        dfs.apply(result, rich, tmp_path / "out.h5ad")
    assert anndata.read_h5ad(tmp_path / "out.h5ad").varp["alike"].tolist() == [[0, 2], [6, 8]]
    with pytest.warns(dfs.SelectionWarning, match="Parquet.*layers/counts, obsm/cube"):
        dfs.apply(result, rich, tmp_path / "out.parquet")
    with pytest.warns(dfs.SelectionWarning, match="left out: X, layers/counts, varp/alike"):
        dfs.convert(dfs.open_dataset(rich, key="raw"), tmp_path / "out.zarr")


def test_convert_keeps_a_grid(tmp_path):
    field = xr.decode_cf(field_of(X))["sst"].assign_coords(level=500)
    store = dfs.convert(field, tmp_path / "out.zarr")
    selector = dfs.ReconstructionSelector(4).fit(store)
    xr.testing.assert_allclose(selector.result_.reconstruct(store), field)


def test_a_files_metadata_is_carried(tmp_path):
    geo = json.dumps({"primary_column": "geometry", "columns": {"geometry": {"encoding": "WKB"}}})
    table = pa.table({**frame_of(X).to_dict("series"), "geometry": [b"\x01\xff"] * 30})
    pq.write_table(table.replace_schema_metadata({"geo": geo}), tmp_path / "in.parquet")
    data = dfs.open_dataset(tmp_path / "in.parquet", labels="geometry")
    for given in (data, dfs.convert(data, tmp_path / "out.zarr")):
        dfs.apply(picking(X, 1), given, tmp_path / "out.parquet", overwrite=True)
        found = pq.read_table(tmp_path / "out.parquet")
        assert found.schema.metadata[b"geo"].decode() == geo
        assert found["geometry"] == table["geometry"]


def test_labels_with_slashes_keep_their_names_or_are_refused(tmp_path):
    labels = {"dose/day": ROWS, "dose_day": ROWS + 1, "in/out": "a", "in_out": "b"}
    data = dfs.open_dataset(frame_of(X).assign(**labels), labels=list(labels))
    out = dfs.apply(picking(X, 1), data, tmp_path / "out.h5ad")
    assert out.obs.compute()[list(labels)].equals(pd.DataFrame(labels))
    assert anndata.read_h5ad(tmp_path / "out.h5ad").obs["dose/day"].tolist() == ROWS.tolist()
    with pytest.raises(dfs.InputError, match="cannot hold the name 'in'"):
        dfs.apply(
            picking(X, 1), frame_of(X).assign(**{"in": "a", "in/out": "b"}), tmp_path / "b.h5ad"
        )


def test_features_of_one_name_are_not_joined_in_doubt():
    with pytest.warns(UserWarning, match="not unique"):
        one, other = (
            anndata.AnnData(X, var=pd.DataFrame(index=list(names))) for names in ("ATBT", "TBTA")
        )
    with pytest.raises(dfs.InputError, match="Several features have the name T"):
        dfs.open_dataset([one, other])
    assert_array_equal(dfs.open_dataset([one, one]).X, np.vstack([X, X]))


@pytest.mark.parametrize("output", OUTPUTS)
def test_of_two_runs_to_one_path_one_is_refused(output, tmp_path):
    both_are_writing, result = Barrier(2, timeout=60), picking(X, 0, 1)

    def waiting(block, block_id=None):
        if block_id == (0, 0):
            both_are_writing.wait()
        return block

    def run(values):
        array = da.from_array(values, chunks=(10, -1)).map_blocks(waiting, meta=X[:0])
        return dfs.apply(result, array, tmp_path / output)

    if output == "out.zarr":  # as an interrupted run leaves it, so that both get to write
        zarr.create_group(tmp_path / output, attributes=Manifest().attributes())
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run, values) for values in (X, -X)]
    (refusal,) = filter(None, (run.exception() for run in runs))
    assert isinstance(refusal, dfs.InputError)
    assert "overwrite" in str(refusal)
    expected = -X if runs[0].exception() else X
    assert_array_equal(dfs.open_dataset(tmp_path / output).X, expected[:, :2])


def test_the_file_behind_a_lazy_input_is_not_overwritten(tmp_path):
    result, table, cells = (
        picking(frame_of(X), "c0", "c1"),
        tmp_path / "a.parquet",
        tmp_path / "a.h5ad",
    )
    for path in (table, cells):
        dfs.apply(result, frame_of(X), path)
    before = table.read_bytes(), cells.read_bytes()
    with h5py.File(cells) as root:
        for data, path in [
            (dd.read_parquet(table).iloc[:, ::-1], table),
            (dd.read_parquet(table).to_dask_array(), table),
            (dfs.open_dataset(table).X, table),
            (dfs.open_dataset(cells).X, cells),
            (da.from_array(root["X"]), cells),
        ]:
            with pytest.raises(dfs.InputError, match="overlaps the input"):
                dfs.apply(result, data, path, overwrite=True)
    assert (table.read_bytes(), cells.read_bytes()) == before


@pytest.mark.parametrize("change", [lambda it: it, lambda it: it.append_column("n", [ROWS])])
def test_a_users_copy_of_an_output_is_not_overwritten(change, tmp_path):
    dfs.apply(picking(X, 0), X, tmp_path / "ours.parquet")
    pq.write_table(change(pq.read_table(tmp_path / "ours.parquet")), tmp_path / "mine.parquet")
    with pytest.raises(dfs.InputError, match="not an output of dfs"):
        dfs.apply(picking(X, 0), X, tmp_path / "mine.parquet", overwrite=True)


def test_a_lost_chunk_is_not_written_as_zeros(tmp_path):
    zarr.create_array(path := tmp_path / "in.zarr", data=X, chunks=(10, 4))
    (path / "c/1/0").unlink()
    with pytest.warns(dfs.SelectionWarning, match="missing"):
        opened = dfs.open_dataset(path)
    for data in (path, opened):
        for write in (dfs.convert, lambda *given: dfs.apply(picking(X, 0), *given)):
            with pytest.raises(dfs.InputError, match=r"1 of the 3 chunks.*missing_chunks='fill'"):
                write(data, tmp_path / "out.zarr")
    filled = dfs.convert(dfs.open_dataset(path, missing_chunks="fill"), tmp_path / "out.zarr")
    assert_array_equal(filled.X, np.where(ROWS[:, None] // 10 == 1, 0, X))


def stations(names, first_day=0, as_coordinate=True):
    field = field_of(X, first_day).coords["time"]
    found = xr.Dataset(
        {"rain": (("time", "station"), X), "name": ("station", list(names))}, {"time": field}
    )
    return found.set_coords("name") if as_coordinate else found


def curvilinear(shift, first_day=0):
    latitudes = np.arange(4.0).reshape(2, 2) + shift
    field = field_of(X, first_day).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return field.assign_coords(lat=(("y", "x"), latitudes))


def known_by_units(field):
    """Return the field with its latitudes as a plain variable, as ocean models write them."""
    field = field.reset_coords("lat").rename(lat="nav_lat")
    return field.assign(nav_lat=field["nav_lat"].assign_attrs(units="degrees_north"))


@pytest.mark.parametrize("ending", ["nc", "zarr"])
@pytest.mark.parametrize(
    ("first", "second", "coordinate"),
    [
        (stations("abcd"), stations("dcba", 30), "name"),
        (stations("abcd", 0, False), stations("dcba", 30, False), "name"),
        (curvilinear(0), curvilinear(40, 30), "lat"),
        (known_by_units(curvilinear(0)), known_by_units(curvilinear(40, 30)), "nav_lat"),
        (field_of(X).assign_coords(level=500), field_of(X, 30).assign_coords(level=850), "level"),
    ],
)
def test_fields_at_other_places_are_not_joined_by_position(
    first, second, coordinate, ending, tmp_path
):
    paths = [tmp_path / f"{name}.{ending}" for name in "abc"]
    for field, path in zip((first, second, first), paths, strict=True):
        field = field.map(lambda it: it.astype(object) if it.dtype.kind == "U" else it)
        field = field.assign_coords(
            {it: field[it].astype(object) for it in field.coords if field[it].dtype.kind == "U"}
        )
        field.to_netcdf(path) if ending == "nc" else field.to_zarr(path, consolidated=False)
    key = next(iter(first))
    with pytest.raises(dfs.InputError, match=f"differ in the coordinate '{coordinate}'"):
        dfs.open_dataset(paths[:2], key=key)
    assert_array_equal(dfs.open_dataset(paths[::2], key=key).X, np.vstack([X, X]))


def test_a_variable_in_a_group_has_the_coordinates_of_the_root(tmp_path):
    field = field_of(X)
    xr.DataTree.from_dict({"/": field.drop_vars("sst"), "ocean": field}).to_netcdf(
        tmp_path / "a.nc"
    )
    data = dfs.open_dataset(tmp_path / "a.nc", key="ocean/sst")
    assert_array_equal(data.X, X)
    assert data.feature_names[1] == "lat=-1.5,lon=2.5"
    assert data.labels("time")[1].compute() == "2000-01-02 00:00:00"


@pytest.mark.parametrize("dims", [None, ["time", "site"]])
@pytest.mark.parametrize("mark", ["true", "True", True])
def test_bytes_that_are_marked_as_unsigned(dims, mark, tmp_path):
    values, attributes = np.int8([[-56, 1], [2, 3]]), {"_Unsigned": mark}
    zarr.create_group(tmp_path).create_array(
        "v", data=values, attributes=attributes, dimension_names=dims
    )
    assert_array_equal(dfs.open_dataset(tmp_path).X, [[200, 1], [2, 3]])


@pytest.mark.parametrize("output", OUTPUTS[:2])
def test_distant_int96_times_and_string_views_pass_through(output, tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)] * 15
    table = pa.table({**frame_of(X).to_dict("series"), "until": times})
    pq.write_table(
        table, tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    out = dfs.apply(picking(X, 0), tmp_path / "in.parquet", tmp_path / output)
    assert out.labels("until").compute().tolist() == list(map(str, times))
    assert out.where(until="9999-12-31").n_rows == 15
    viewed = table.append_column("note", pa.array(["a", None] * 15, pa.string_view()))
    out = dfs.apply(picking(X, 0), viewed, tmp_path / output, overwrite=True)
    assert out.labels("note").compute().tolist() == ["a", ""] * 15


def test_views_of_bytes_in_parquet_pass_into_zarr(tmp_path):
    keys = pa.array([b"a", None] * 15, pa.binary_view())
    pq.write_table(pa.table({**frame_of(X).to_dict("series"), "key": keys}), tmp_path / "in.pq")
    out = dfs.convert(dfs.open_dataset(tmp_path / "in.pq", labels="key"), tmp_path / "out.zarr")
    assert out.obs.compute()["key"].tolist() == keys.to_pylist()


def test_int96_times_keep_their_nanoseconds(tmp_path):
    times = pd.date_range("2020-01-01 00:00:00.000000001", periods=30)
    frame_of(X).assign(at=times).to_parquet(
        tmp_path / "a.parquet", use_deprecated_int96_timestamps=True
    )
    assert dfs.open_dataset(tmp_path / "a.parquet").obs.compute()["at"].tolist() == times.tolist()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("array integer general\n2 2\n1e3\n2\n3\n4\n", [[1000, 3], [2, 4]]),
        ("array real symmetric\n2 2\n1\n2\n3\n", [[1, 2], [2, 3]]),
        ("array real skew-symmetric\n2 2\n5\n", [[0, -5], [5, 0]]),
        ("coordinate real general\n2 2 1\n 1\t2   2.5 \n", [[0, 2.5], [0, 0]]),
        ("coordinate real general\n2 2 2\n1 1 1\n1 2 2.5-101\n", "Line 4 .* '1 2 2.5-101'"),
        ("array real general\n1 2\n1\n2.5-101\n", "Line 4 .* '2.5-101'"),
        (f"coordinate integer general\n2 2 1\n1 1 {2**53 + 1}\n", "would round"),
    ],
)
def test_matrix_market_gives_the_true_value_or_is_refused(content, expected, tmp_path):
    (tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix {content}")
    if isinstance(expected, str):
        with pytest.raises(dfs.InputError, match=expected):
            dfs.open_dataset(tmp_path / "a.mtx")
    else:
        assert values_of(dfs.open_dataset(tmp_path / "a.mtx")).tolist() == expected


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_rows", [30, 3000])
def test_a_download_that_ends_in_zeros_is_refused_as_damaged(form, n_rows, tmp_path):
    path = write_anndata(annotated(form(np.resize(X, (n_rows, 40)))), tmp_path / "a.h5ad")
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(dfs.InputError, match=r"a\.h5ad is damaged"):
        dfs.open_dataset(path)
