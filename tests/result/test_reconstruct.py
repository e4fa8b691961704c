"""All columns again from the picks, and the grid that they lie on."""

import json

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression

import dfs
from tests import planted

X = planted.factors(90, 9) * np.arange(1, 10) + 100 * np.arange(9)
FRAME = pd.DataFrame(X, columns=list("abcdefghi"), index=range(10, 100))


def least_squares(result, fitted, later):
    picks = np.sort(result.selected)
    return LinearRegression().fit(fitted[:, picks], fitted).predict(later[:, picks])


def sea(days=60):
    """Three waves, and two cells of land."""
    coordinates = {
        "time": pd.date_range("2001-01-01", periods=days),
        "lat": ("lat", np.float32([-10.1, 0, 10.1, 20]), {"units": "degrees_north"}),
        "lon": np.arange(5) * 2.5,
    }
    rng = np.random.default_rng(0)
    waves = rng.normal(size=(3, 4, 5))
    values = 288 + np.tensordot(rng.normal(size=(days, 3)), waves, 1)
    values[:, 0, :2] = np.nan
    return xr.DataArray(values, coordinates, name="sst", attrs={"units": "K"})


def sensors_on(field):
    return dfs.ReconstructionSelector(3, scale="center", nan_policy="drop_empty").fit(field)


@pytest.mark.parametrize("scale", ["zscore", "center"])
@pytest.mark.parametrize("kind", [dfs.ReconstructionSelector, dfs.MarkovSelector])
def test_it_is_least_squares_in_the_columns_own_units(kind, scale, stored):
    selector = kind(3, scale=scale).fit(stored(X[:60]))
    rebuilt = selector.result_.reconstruct(selector.transform(stored(X[60:])))
    assert_allclose(rebuilt, least_squares(selector.result_, X[:60], X[60:]), atol=1e-7)


def test_a_frame_gives_a_frame_whatever_the_order_of_its_columns():
    result = dfs.ReconstructionSelector(3).fit(FRAME).result_
    expected = pd.DataFrame(least_squares(result, X, X), FRAME.index, FRAME.columns)
    given = FRAME[result.names[::-1]].assign(note="text")
    pd.testing.assert_frame_equal(result.reconstruct(given), expected)
    frames = pytest.importorskip("dask.dataframe", exc_type=ImportError)
    lazy = result.reconstruct(frames.from_pandas(given, npartitions=2))
    assert_allclose(lazy.compute(), expected)
    with pytest.raises(dfs.InputError, match=f"lacks 1 of the 3 picks: '{result.names[0]}'"):
        result.reconstruct(given.drop(columns=result.names[0]))
    with pytest.raises(dfs.InputError, match="9 columns, and there are 3 picks"):
        result.reconstruct(X)


def test_lazy_input_is_not_read_and_its_tall_blocks_are_cut():
    result, reads = dfs.ReconstructionSelector(2).fit(X).result_, []
    picked = da.from_array(X[:, np.sort(result.selected)], chunks=-1)
    watched = picked.map_blocks(lambda block: reads.append(1) or block, meta=picked._meta)
    with dask.config.set({"dfs.block-size": 400}):
        rebuilt = result.reconstruct(watched)
    assert not reads
    assert max(rebuilt.chunks[0]) * 9 * 8 <= 1600
    assert_allclose(rebuilt.compute(), least_squares(result, X, X))


def test_what_the_fit_did_not_read_is_missing_and_a_constant_stays():
    frame = FRAME.assign(flat=7.0)
    selector = dfs.ReconstructionSelector(3, exclude="b", nan_policy="mean").fit(frame)
    picked = selector.transform(frame).copy()
    picked.iloc[0] = np.nan
    rebuilt = selector.result_.reconstruct(picked)
    assert rebuilt["b"].isna().all()
    assert (rebuilt["flat"] == 7).all()
    assert_allclose(rebuilt.iloc[0].drop("b"), frame.mean().drop("b"))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"scale": "l2"}, "length 1"),
        ({"scale": "rank"}, "rank"),
        ({"normalize": "counts"}, "total"),
    ],
)
def test_steps_that_cannot_be_undone_are_refused(options, reason):
    result = dfs.ReconstructionSelector(3, **options).fit(sparse.csr_array(abs(X))).result_
    with pytest.raises(dfs.InputError, match=f"own units.*{reason}"):
        result.reconstruct(X[:, :3])


@pytest.mark.parametrize("dims", [("time", "lat", "lon"), ("lon", "time", "lat")])
def test_a_field_comes_back_on_its_grid_with_its_land(dims, tmp_path):
    field = sea().transpose(*dims)
    selector, later = sensors_on(field.isel(time=slice(40))), field.isel(time=slice(40, None))
    selector.result_.save(tmp_path / "run")
    result = dfs.load_result(tmp_path / "run").reselect(3)
    flipped = later.transpose("lat", "lon", "time").isel(lat=slice(None, None, -1))
    for given in (later, flipped, later.chunk(time=7)):
        picked = selector.transform(given)
        assert picked.dims == ("time", "feature")
        assert_array_equal(picked, later.sel(lat=picked.lat, lon=picked.lon).transpose("time", ...))
        rebuilt = result.reconstruct(picked)
        assert (rebuilt.chunks is None) == (given.chunks is None)
        xr.testing.assert_allclose(rebuilt, later)
        assert (rebuilt.name, rebuilt.attrs, rebuilt.lat.attrs) == (
            "sst",
            later.attrs,
            later.lat.attrs,
        )


def test_cells_are_matched_by_their_coordinates():
    field = sea().assign_coords(lon=np.arange(5.0))
    sensors = sensors_on(field)
    turned = field.assign_coords(lon=np.arange(5)).transpose("lon", "time", "lat")[..., ::-1]
    assert sensors.score(turned) == pytest.approx(1)
    for readings in (turned, sensors.transform(turned)):
        assert_allclose(sensors.result_.reconstruct(readings), field)
    with pytest.raises(dfs.InputError, match=r"only lat, lon.*expand_dims\('time'\)"):
        sensors.transform(field[0])


def test_files_give_a_lazy_grid(tmp_path):
    field = sea()
    field[:30].to_netcdf(tmp_path / "a.nc", engine="scipy")
    field[30:].to_netcdf(tmp_path / "b.nc", engine="scipy")
    selector = sensors_on(tmp_path / "*.nc")
    rebuilt = selector.result_.reconstruct(selector.transform(tmp_path / "b.nc"))
    assert isinstance(rebuilt.data, da.Array)
    xr.testing.assert_allclose(rebuilt, field[30:].drop_vars("time"))


def test_each_column_has_its_coordinates_as_numbers():
    field = sea()
    field = field.assign_coords(status=field.lat * field.lon)
    result = sensors_on(field).result_
    explained, cells = result.explain(), field.stack(cell=("lat", "lon"))
    for column, coordinate in {"lat": "lat", "lon": "lon", "status.1": "status"}.items():
        assert_array_equal(explained[column], cells[coordinate], strict=True)
    assert explained["status"].iloc[:2].tolist() == ["constant"] * 2
    assert json.loads(result.to_json())["explanation"]["lon"] == cells.lon.values.tolist()
    assert result.to_csv().splitlines()[0].endswith("lat,lon,status.1")


def test_stations_keep_their_places():
    places = {"station": list("abcdefghi"), "height": ("station", np.arange(9.0))}
    array = xr.DataArray(X, places, ("time", "station"))
    selector = dfs.ReconstructionSelector(9).fit(array)
    assert selector.result_.explain().columns[-1:].tolist() == ["height"]
    xr.testing.assert_allclose(selector.result_.reconstruct(selector.transform(array)), array)
