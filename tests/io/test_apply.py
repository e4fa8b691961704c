"""What `apply` writes, as pyarrow, anndata, xarray and Zarr read it."""

import datetime
import decimal
from contextlib import nullcontext

import anndata
import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import dfs
from tests import planted
from tests.io.formats import annotated, field_of, frame_of, values_of, write_anndata, written
from tests.oracles.columns import dense

X = planted.documents(24, 12).X.toarray()
PICKS, NAMES, ROWS = [1, 4, 10], ["c1", "c4", "c10"], np.arange(24)
BIG = 2**60 + 8
OUTPUTS = ["out.zarr", "out.parquet", "out.h5ad"]
VECTORS = np.random.default_rng(0).random((24, 1536), np.float32)
TIMES = pd.date_range("2020-03-28 00:00:00.000000001", periods=24, freq="3h", tz="Europe/Oslo")


@pytest.fixture(autouse=True)
def _several_blocks():
    with dask.config.set({"dfs.block-size": 40_000}):
        yield


def picking(data, keep=PICKS[::-1]):
    return dfs.VarianceSelector(len(keep), keep=keep).fit(data).result_


def with_gaps(values, kind=None):
    return pa.array([None if row == 3 else value for row, value in enumerate(values)], kind)


def table_of_all_types():
    others = {
        "id": with_gaps([BIG] * 24),
        "vector": with_gaps(VECTORS, pa.list_(pa.float32())),
        "when": with_gaps(TIMES, pa.timestamp("ns", "Europe/Oslo")),
        "day": with_gaps([datetime.date(1500, 1, 1)] * 24),
        "kind": with_gaps(["a", ""] * 12).dictionary_encode(),
        "ragged": pa.array([list(range(row * 50)) for row in ROWS]),
        "nested": pa.array([{"a": row, "b": [b"\0\xff"]} for row in range(24)]),
        "price": with_gaps([decimal.Decimal("0.10")] * 24),
    }
    numbers = frame_of(X).astype({"c4": np.float32}).assign(c1=BIG + ROWS)
    return pa.table({**numbers.to_dict("series"), **others}), list(others)


@pytest.fixture
def typed(tmp_path):
    table, others = table_of_all_types()
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=10)
    with pytest.warns(dfs.SelectionWarning, match="Set aside"):
        result = picking(dfs.open_dataset(tmp_path / "in.parquet", labels="price"))
    return result, tmp_path / "in.parquet", others


def test_parquet_keeps_every_type_and_value(typed, tmp_path, client):
    result, source, others = typed
    out = dfs.apply(result, source, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet") == pq.read_table(source, columns=NAMES + others)
    assert (out.feature_names.tolist(), list(out.label_names)) == (NAMES, others)
    dfs.apply(result, pq.read_table(source), tmp_path / "out.parquet", overwrite=True)
    assert pq.read_table(tmp_path / "out.parquet") == pq.read_table(source, columns=NAMES + others)
    some = dfs.open_dataset(source, labels="price").where(kind="a")
    dfs.apply(result, some, tmp_path / "out.parquet", overwrite=True)
    expected = pq.read_table(source, columns=NAMES + others).take(ROWS[::2])
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected.to_pylist()


def test_a_store_keeps_every_label(typed, tmp_path):
    _, source, others = typed
    with pytest.warns(dfs.SelectionWarning, match="Set aside"):
        result = picking(dfs.open_dataset(source, labels="price"), keep=[4])
    out = dfs.apply(result, source, tmp_path / "out.zarr")
    assert out.labels("ragged")[-1].compute() == str(list(range(23 * 50)))
    assert out.labels("vector")[0].compute() == str(VECTORS[0].tolist())
    plain = zarr.open_group(tmp_path / "out.zarr", mode="r")
    assert plain.attrs["dfs"]["content"]["labels"][:2] == ["id", "when"]
    assert plain["labels/0"][2:4].tolist() == [str(BIG), ""]
    dfs.apply(result, out, tmp_path / "out.parquet")
    again = pq.read_table(tmp_path / "out.parquet", columns=others)
    assert again == pq.read_table(source, columns=others)


def test_a_table_as_anndata(typed, tmp_path):
    result, source, _ = typed
    with pytest.warns(dfs.SelectionWarning, match="no type for when, day, ragged"):
        dfs.apply(result, source, tmp_path / "out.h5ad", n_features_to_select=2)
    adata = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert adata.var_names.tolist() == NAMES[1:]
    assert adata.obs["id"][2:4].tolist() == [BIG, pd.NA]
    assert adata.obs["kind"].dtype == "category"
    assert pd.Timestamp(adata.obs["when"].iloc[-1]) == TIMES[-1]
    assert_array_equal(adata.obsm["vector"][4:], VECTORS[4:], strict=True)


@pytest.mark.parametrize("source", ["frame", "dask", "file"])
def test_pandas_reads_its_own_types_back(source, tmp_path):
    others = {
        "id": pd.array([None, *[BIG] * 23], "Int64"),
        "size": pd.Categorical(["s", "m"] * 12, ["s", "m", "l"], ordered=True),
        "when": TIMES,
        "month": pd.period_range("2020-01", periods=24, freq="M"),
    }
    frame = frame_of(X).astype({"c4": np.int16}).assign(**others).set_axis(ROWS * 2)
    given = frame = frame.rename_axis("row")
    if source == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    elif source == "file":
        frame.to_parquet(given := tmp_path / "in.parquet")
    dfs.apply(picking(frame_of(X)), given, tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame[[*NAMES, *others]])


def test_text_and_folders_give_their_types(tmp_path):
    frame = frame_of(X).assign(c4=BIG, id="007", note=[None, "a"] * 12, year=2020 + ROWS // 12)
    frame.to_csv(tmp_path / "in.csv", index=False)
    frame.to_parquet(tmp_path / "parts", partition_cols=["year"])
    for name in ("in.csv", "parts"):
        data = dfs.open_dataset(tmp_path / name, labels="year")
        dfs.apply(picking(frame_of(X)), data, tmp_path / f"{name}.parquet")
        found = pq.read_table(tmp_path / f"{name}.parquet").to_pydict()
        assert found == frame[[*NAMES, "id", "year"]].to_dict("list") | {"note": [None, "a"] * 12}


@pytest.mark.parametrize("output", OUTPUTS)
def test_picks_are_found_by_name_and_columns_keep_their_roles(output, tmp_path):
    today = frame_of(X).rename(columns={"c1": "store_id"}).assign(weight=ROWS * 1.5)
    data = dfs.open_dataset(today, labels="weight", as_features="store_id")
    tomorrow = today.iloc[:, ::-1].drop(columns="c0").assign(new=1.0)
    out = dfs.apply(picking(data), tomorrow, tmp_path / output)
    assert out.feature_names.tolist() == ["c10", "c4", "store_id"]
    assert_array_equal(out.X, X[:, PICKS[::-1]])
    assert_array_equal(out.labels("weight"), ROWS * 1.5)
    fewer = dfs.apply(
        picking(data), data, tmp_path / output, n_features_to_select=2, overwrite=True
    )
    assert fewer.feature_names.tolist() == ["c4", "c10"]


@pytest.mark.parametrize("names", [range(400, 520, 10), range(12), [f"x{at}" for at in range(12)]])
def test_numbers_and_default_names_are_names_too(names, tmp_path):
    frame = pd.DataFrame(X, columns=names)
    out = dfs.apply(picking(frame), frame.iloc[:, ::-1], tmp_path / "out.parquet")
    assert_array_equal(out.X, X[:, PICKS[::-1]])
    assert [name.lstrip("x") for name in out.feature_names] == [
        str(names[pick]).lstrip("x") for pick in PICKS[::-1]
    ]


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_refusal_changes_nothing(output, tmp_path):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    frame, out = frame_of(X), tmp_path / output
    result = picking(frame)
    dfs.apply(result, frame, out)
    frame.to_parquet(tmp_path / "mine.parquet")
    write_anndata(annotated(X), tmp_path / "mine.h5ad")
    before, failing = files(), dask.array.from_array(X).map_blocks(lambda block: block[1:])
    for data, path, options, message in [
        (frame.drop(columns="c4"), out, {}, "lacks 1 of the 3 picks: 'c4'"),
        (frame.drop(columns="c4"), tmp_path / "new" / output, {}, "'c4'"),
        (frame.assign(c4="a"), out, {}, r"not as features: 'c4' \(of type"),
        (X[:, 1:], out, {}, "11 features.*among 12"),
        (frame, out, {"n_features_to_select": 4}, "more than the result's 3"),
        (frame, out, {"overwrite": False}, "overwrite"),
        (frame, tmp_path / "mine.parquet", {}, "not an output of dfs"),
        (frame, tmp_path / "mine.h5ad", {}, "not an output of dfs"),
        (frame, tmp_path / "out.csv", {}, r"\.zarr, \.parquet or \.h5ad"),
        (out, out, {}, "overlaps the input"),
        (failing, out, {}, "declared as"),
    ]:
        with pytest.raises(dfs.InputError, match=message):
            dfs.apply(result, data, path, **{"overwrite": True, **options})
        assert files() == before


@pytest.mark.parametrize("output", ["out.zarr", "out.h5ad"])
@pytest.mark.parametrize("source", ["in.zarr", "in.h5ad", "object", "joined"])
def test_anndata_keeps_its_layers(source, output, tmp_path):
    adata = annotated(sparse.csr_matrix(X))
    adata.layers.update(counts=sparse.csc_matrix(X.astype(np.int32) * 2), scaled=X - 1)
    adata.obsm["X_umap"], adata.varm["loadings"] = X[:, :2], X[:2].T
    given = {"object": adata, "joined": [adata[:9].copy(), adata[9:, ::-1].copy()]}.get(source)
    given = write_anndata(adata, tmp_path / source) if given is None else given
    data = dfs.open_dataset(given, missing_chunks="fill").where(kind=["k0", "k2"])
    with pytest.warns(match="left out: varm/loadings") if source == "joined" else nullcontext():
        dfs.apply(picking(frame_of(X)), data, tmp_path / output)
    found = (anndata.read_zarr if output == "out.zarr" else anndata.read_h5ad)(tmp_path / output)
    expected = adata[ROWS % 3 != 1, found.var_names]
    assert sorted(found.var_names) == sorted(NAMES)
    assert found.obs_names.tolist() == expected.obs_names.tolist()
    assert_array_equal(dense(found.X), dense(expected.X))
    for name, layer in expected.layers.items():
        assert_array_equal(dense(found.layers[name]), dense(layer))
        assert found.layers[name].dtype == layer.dtype
    assert_array_equal(found.obsm["X_umap"], expected.obsm["X_umap"])
    if source != "joined":
        assert_array_equal(found.varm["loadings"], expected.varm["loadings"])


def test_anndata_as_a_table(tmp_path):
    adata = annotated(sparse.csr_matrix(X))
    adata.obs["c4"] = "like a gene"
    dfs.apply(picking(adata), adata, tmp_path / "out.parquet")
    obs = adata.obs.rename(columns={"c4": "c4.1"})
    expected = obs.assign(obs_names=adata.obs_names).join(adata.to_df()[NAMES])
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected.reset_index(drop=True))


@pytest.mark.parametrize("source", ["object", "netcdf-parts"])
def test_xarray_opens_what_came_from_xarray(source, tmp_path):
    field = xr.decode_cf(field_of(X))["sst"]
    if source == "object":
        field = given = field.assign_coords(time=TIMES.tz_convert(None)).assign_attrs(units="K")
    else:
        given = written(source, X, tmp_path)[0]
    result = dfs.ReconstructionSelector(3).fit(given).result_
    out = dfs.apply(result, given, tmp_path / "out.zarr")
    (picked,) = xr.open_zarr(tmp_path / "out.zarr").load().data_vars.values()
    assert picked.dims == ("time", "feature")
    assert field.attrs.items() <= picked.attrs.items()
    assert_array_equal(picked, field.sel(time=picked.time, lat=picked.lat, lon=picked.lon))
    assert_array_equal(picked.time, field.time)
    assert_array_equal(result.reconstruct(picked), result.reconstruct(out))
    if source == "object":
        assert_array_equal(result.reconstruct(tmp_path / "out.zarr").time, field.time)


@pytest.mark.filterwarnings("ignore:AnnData has no type for time")
@pytest.mark.parametrize("output", OUTPUTS[1:])
@pytest.mark.parametrize(
    "source", ["10x", "transposed.mtx.gz", "netcdf-parts", "genes.tsv", "xarray3.zarr", "v3.zarr"]
)
def test_every_kind_of_input_gives_every_kind_of_output(source, output, tmp_path):
    path, options = written(source, X, tmp_path)
    data = dfs.open_dataset(path, **options)
    out = dfs.apply(picking(X), data, tmp_path / output)
    assert_array_equal(values_of(out), X[:, PICKS])
    assert out.feature_names.tolist() == data.feature_names[PICKS].tolist()
    assert set(data.label_names) <= set(out.label_names)
