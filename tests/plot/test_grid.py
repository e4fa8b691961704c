from io import BytesIO

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dfs
from dfs import plot
from tests import planted
from tests.report.pages import page_of

FIELD = xr.DataArray(
    planted.factors(40, 12).reshape(40, 3, 4),
    {"lat": ("lat", [60.0, 30, 0], {"units": "$a^$"}), "lon": [20, 30, 0, 10]},
    ("time", "lat", "lon"),
).where(lambda field: (field.lat < 60) | (field.lon > 0))
STATIONS = FIELD.stack(station=("lat", "lon")).reset_index("station")


def fit(field):
    return dfs.ReconstructionSelector(3, nan_policy="drop_empty").fit(field).result_


def drawn(result, **options):
    ax = plot.image(result, ax=Figure().subplots(), **options)
    ax.figure.savefig(BytesIO(), dpi=30)
    return ax


@pytest.mark.parametrize(
    "field",
    [FIELD, FIELD.transpose("time", "lon", "lat"), FIELD.expand_dims(depth=5, axis=1), STATIONS],
    ids=["field", "transposed", "with depths", "stations"],
)
def test_picks_are_numbered_at_their_coordinates_with_north_up(field):
    ax = drawn(result := fit(field))
    places = result.explain()[["lon", "lat"]].iloc[result.selected]
    assert_array_equal(ax.lines[0].get_xydata(), places)
    numbered = places.set_axis(["1", "2", "3"]).drop_duplicates().itertuples(name=None)
    assert [(it.get_text(), *it.get_position()) for it in ax.texts] == list(numbered)
    assert not ax.yaxis_inverted()


def test_cells_show_their_r2_or_a_background_and_land_is_blank():
    result = fit(FIELD)
    r2 = result.explain().pivot(index="lat", columns="lon", values="r2")
    assert r2.isna().to_numpy().sum() == 1
    assert_allclose(drawn(result).collections[0].get_array().filled(np.nan), r2)
    shades = drawn(result, background=FIELD[0]).collections[0].get_array()
    assert_allclose(shades.filled(np.nan), FIELD[0].sortby(["lat", "lon"]))


def test_picks_along_one_coordinate_lie_on_the_curve_of_r2():
    result = fit(FIELD.isel(lat=1, drop=True))
    curve, picks = drawn(result).lines
    assert_allclose(curve.get_xydata(), result.explain()[["lon", "r2"]].sort_values("lon"))
    assert_array_equal(picks.get_xdata(), FIELD.lon[result.selected])


def test_the_report_of_a_saved_result_has_the_grid_unasked(tmp_path):
    fit(FIELD).reselect(2).save(tmp_path / "run")
    assert 'alt="2 picks on the grid"' in page_of(dfs.load_result(tmp_path / "run"), tmp_path)


def test_columns_without_places_need_a_shape():
    for X in (FIELD[:, 1].to_numpy(), FIELD[:, 1].assign_coords(lon=list("abcd"))):
        with pytest.raises(dfs.InputError, match="Give the image's shape"):
            drawn(fit(X))
