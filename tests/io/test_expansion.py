"""Categories and lists as features."""

import dask
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dfs

RNG = np.random.default_rng(0)
VECTORS = RNG.normal(size=(60, 3))
FRAME = pd.DataFrame(
    {
        "mass": RNG.normal(size=60),
        "city": pd.Categorical(["Oslo", "Lima", None, "Pune"] * 15),
        "v": list(VECTORS),
        "age": np.arange(60),
    }
)
EXPECTED = pd.concat(
    [
        FRAME["mass"],
        pd.get_dummies(FRAME[["city"]], prefix_sep="=", dtype=float),
        pd.DataFrame(VECTORS, columns=["v[0]", "v[1]", "v[2]"]),
        FRAME["age"],
    ],
    axis=1,
)
CITIES = ["city=Lima", "city=Oslo", "city=Pune"]


def opened(frame=FRAME):
    return dfs.open_dataset(frame, as_features=["city", "v"])


@pytest.mark.parametrize("source", ["frame", "dask", "parquet", "csv"])
@pytest.mark.parametrize("columns", [list(FRAME), ["city"], ["v"]], ids=str)
def test_they_expand_in_their_places(source, columns, tmp_path):
    columns = [name for name in columns if (name, source) != ("v", "csv")] or ["mass"]
    given = frame = FRAME[columns].assign(note="text")
    if source == "dask":
        with dask.config.set({"dataframe.convert-string": False}):
            given = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    elif source != "frame":
        getattr(frame, f"to_{source}")(given := tmp_path / f"in.{source}", index=False)
    with dask.config.set({"dfs.block-size": 600, "dataframe.convert-string": False}):
        data = dfs.open_dataset(given, as_features=columns)
    expected = EXPECTED.filter(regex=f"^({'|'.join(columns)})")
    assert data.feature_names.tolist() == list(expected)
    assert_array_equal(data.X, expected)


def test_a_category_is_one_pick_and_a_list_is_many():
    result = dfs.ReconstructionSelector(2, keep=["city", "v[1]"]).fit(opened()).result_
    assert result.names == [*CITIES, "v[1]"]
    assert set(CITIES).isdisjoint(result.reselect(5, keep=None, exclude="city").names)
    grouped = result.reselect(1, keep="place", column_groups={"place": ["city", "age"]})
    assert grouped.names == [*CITIES, "age"]


def test_later_rows_get_the_columns_of_the_fit(tmp_path):
    selector = dfs.ReconstructionSelector(2, keep=["city", "v[1]"]).fit(opened())
    later = FRAME.assign(city=["Oslo", "Rome"] * 30)
    later.to_parquet(path := tmp_path / "later.parquet")
    expected = EXPECTED[[*CITIES, "v[1]"]].copy()
    expected[CITIES] = [[0, 1, 0], [0, 0, 0]] * 30
    assert_array_equal(selector.transform(later), expected)
    assert_array_equal(selector.transform(path), expected)
    dfs.apply(selector, path, tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert_array_equal(found.pop("city"), later["city"])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    rebuilt = selector.result_.reconstruct(tmp_path / "out.parquet")
    assert_allclose(rebuilt, selector.result_.reconstruct(expected))
    with pytest.warns(dfs.SelectionWarning, match="no such 'city' as Rome"):
        assert selector.partial_fit(path).result_.n_samples == 120


def test_a_missing_list_is_missing_values():
    data = opened(FRAME.assign(v=[None, *VECTORS[1:]]))
    assert np.isnan(data.X[0, 4:7].compute()).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1.0]] + [[1.0, 2.0]] * 1001, "one length"),
        ([["a"]] * 2, "lists of numbers"),
        (pd.date_range("2020", periods=2), "neither numbers"),
        ([f"t{row}" for row in range(1001)], "more than 1,000"),
    ],
)
def test_what_cannot_be_expanded_is_refused(values, message, tmp_path):
    frame = pd.DataFrame({"v": values})
    frame.to_parquet(tmp_path / "in.parquet")
    for given in (frame, tmp_path / "in.parquet"):
        with pytest.raises(dfs.InputError, match=f"'v'.*{message}"):
            dfs.open_dataset(given, as_features="v")
