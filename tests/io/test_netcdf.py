"""NetCDF as Unidata's library writes it, against xarray's reading."""

import fsspec
import netCDF4
import numpy as np
import pytest
import xarray as xr

import dfs
from tests.io.formats import field_of

X = np.random.default_rng(0).normal(15, 3, (12, 6))
PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 15.0, "_FillValue": -9999}


def climate(X=X, first_day=0, **time):
    """With what models write beside a field."""
    field = field_of(X, first_day)
    field["time"].attrs |= {"bounds": "time_bnds", **time}
    field["sst"].attrs["units"] = "degC"
    return field.assign(
        time_bnds=(("time", "nv"), np.zeros((len(X), 2))),
        land=(("lat", "lon"), np.zeros(field.sst.shape[1:], np.int8)),
        season=("time", np.arange(len(X), dtype=np.int32) % 4),
    )


def write(field, path, **options):
    field.to_netcdf(path, engine="netcdf4", **options)
    return path


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
def test_a_packed_field_reads_as_in_xarray_on_a_disk_and_at_a_url(format, tmp_path):
    field = climate(np.where(X > 20, np.nan, X))
    path = write(field, tmp_path / "a.nc", format=format, encoding={"sst": PACKED})
    url = f"memory://{tmp_path}/a.nc"
    fsspec.filesystem("memory").put_file(str(path), url)
    expected = xr.load_dataset(path)
    for data in (dfs.open_dataset(path), dfs.open_dataset(url)):
        np.testing.assert_array_equal(data.X, expected.sst.values.reshape(12, 6))
        assert data.feature_names[1] == "lat=-1.5,lon=2.5"
        assert data.labels("time").compute().tolist() == list(map(str, expected.time.values))
        assert data.labels("season").compute().tolist() == expected.season.values.tolist()
    assert expected.sst.isnull().any()


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_times_that_cannot_be_decoded_stay_numbers(calendar, tmp_path):
    field = climate(units="months since 1960-01-01", calendar=calendar)
    field.to_zarr(tmp_path / "a.zarr", consolidated=False)
    stored = dfs.open_dataset(tmp_path / "a.zarr", key="sst", sample_dim="time")
    for data in (dfs.open_dataset(write(field, tmp_path / "a.nc")), stored):
        np.testing.assert_array_equal(data.X, X)
        assert data.labels("time").compute().tolist() == list(range(12))


def test_files_are_joined_in_the_order_of_time_and_by_their_coordinates(tmp_path):
    write(climate(X[:5], units="days since 2001-01-01"), tmp_path / "jan.nc")
    write(climate(X[5:], units="days since 2001-02-01"), tmp_path / "feb.nc")
    with xr.open_mfdataset(str(tmp_path / "*.nc"), data_vars="all") as expected:
        data = dfs.open_dataset(tmp_path / "*.nc")
        np.testing.assert_array_equal(data.X, expected.sst.values.reshape(12, 6))
        assert data.labels("time").compute().tolist() == list(map(str, expected.time.values))
    assert data.labels("source").compute().tolist() == ["jan.nc"] * 5 + ["feb.nc"] * 7

    write(climate(X, first_day=800).isel(lat=[1, 0]), tmp_path / "north-first.nc")
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path).X, np.vstack([X, X]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda field: field.assign_coords(lat=[-1.5, 2]), "different grids"),
        (lambda field: field.rename(sst="rain"), "'rain' in degC, .* 'sst' in degC"),
        (lambda field: field.assign(sst=field.sst.assign_attrs(units="K")), "'sst' in K"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(change, message, tmp_path):
    write(climate(), tmp_path / "a.nc")
    write(change(climate(first_day=12)), tmp_path / "b.nc")
    with pytest.raises(dfs.InputError, match=message):
        dfs.open_dataset(tmp_path)


def test_maps_without_a_time_are_not_stacked_by_latitude(tmp_path):
    for day in range(2):
        write(field_of(X).isel(time=day), tmp_path / f"{day}.nc")
    with pytest.raises(dfs.InputError, match="no dimension of time, and the same 'lat'"):
        dfs.open_dataset(tmp_path)
    assert dfs.open_dataset(tmp_path, sample_dim="lat").shape == (4, 3)


def test_a_key_chooses_the_variable_and_its_group(tmp_path):
    field = climate()
    path = write(field.assign(rain=field.sst * 2), tmp_path / "a.nc", group="ocean")
    with pytest.raises(dfs.InputError, match="group/variable"):
        dfs.open_dataset(path)
    with pytest.raises(dfs.InputError, match=r"key=.*rain.*sst"):
        dfs.open_dataset(path, key="ocean/snow")
    np.testing.assert_array_equal(dfs.open_dataset(path, key="ocean/rain").X, X * 2)
    assert dfs.open_dataset(path, key="ocean/rain", sample_dim="lon").shape == (3, 24)


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("kind", ["f4", "i2"])
def test_values_that_were_never_written_are_missing(format, kind, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=format) as root:
        root.createDimension("station", 6), root.createDimension("time", 12)
        root.createVariable("level", kind, ("station", "time"))[:, :9] = X[:9].T
    with netCDF4.Dataset(tmp_path / "a.nc") as root:
        expected = root["level"][:].astype(float).filled(np.nan).T
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path / "a.nc").X, expected)
    assert np.isnan(expected[9:]).all()


def test_months_are_ordered_by_the_date_that_they_count_from(tmp_path):
    for name, month, rows in (("a", 10, X[6:]), ("b", 2, X[:6])):
        field = field_of(rows)
        field["time"].attrs = {"units": f"months since 2000-{month}-01"}
        field.to_netcdf(tmp_path / f"{name}.nc", engine="scipy")
    np.testing.assert_array_equal(dfs.open_dataset(tmp_path).X, X)


def test_the_variant_that_scipy_cannot_read_is_named(tmp_path):
    netCDF4.Dataset(tmp_path / "a.nc", "w", format="NETCDF3_64BIT_DATA").close()
    with pytest.raises(dfs.InputError, match=r"CDF-5.*nccopy"):
        dfs.open_dataset(tmp_path / "a.nc")
