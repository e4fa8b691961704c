"""A table's columns keep their roles however the table and its target are given."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import dfs
from tests.tables import TELLING, mixed_table

TABLE = mixed_table()
NOISE = np.random.default_rng(1).normal(size=len(TABLE))


@pytest.mark.parametrize("columns", [["n0", "wave", "n1"], ["n0", "wave", "n1", "city"]])
@pytest.mark.parametrize("given", [pd.Series.copy, np.array, list, np.float32])
def test_the_numbers_that_y_came_from_are_no_feature(columns, given):
    with pytest.warns(dfs.SelectionWarning, match="'n1' .the same as y"):
        selector = dfs.AutoSelector(2).fit(TABLE[columns], given(TABLE["n1"]))
    assert "n1" not in selector.result_.feature_names
    assert set(selector.transform(TABLE[columns])) == set(selector.result_.names)


@pytest.mark.filterwarnings("ignore:Line 1 was read as values")
@pytest.mark.parametrize("form", ["array", "numbered", "integers", "with text", "npy", "csv"])
@pytest.mark.parametrize("is_quantity", [True, False])
def test_a_column_without_a_name_that_y_came_from_is_never_picked(tmp_path, form, is_quantity):
    values = np.random.default_rng(0).normal(size=(300, 4))
    y = values[:, 1] + 0.3 * values[:, 3]
    values[:, 2] = y = y if is_quantity else y > 0
    np.save(tmp_path / "X.npy", values)
    np.savetxt(tmp_path / "X.csv", values, delimiter=",")
    X = {
        "array": values,
        "numbered": pd.DataFrame(values),
        "integers": pd.DataFrame(values, columns=[10, 11, 12, 13]),
        "with text": pd.DataFrame(values).join(pd.Series(["a", "b"] * 150, name=4)),
    }.get(form, tmp_path / f"X.{form}")
    with pytest.warns(dfs.SelectionWarning, match="the same as y"):
        selector = dfs.AutoSelector(1).fit(X, y)
    assert_allclose(np.asarray(selector.transform(X), float), values[:, [1]])


def test_the_copy_of_y_in_an_array_stays_out_of_updates_unless_it_is_kept():
    X = np.random.default_rng(0).normal(size=(600, 4))
    X[:, 2] = y = X[:, 1] > 0
    selector = dfs.SeparationSelector()
    for part in (slice(300), slice(300, None)):
        with pytest.warns(dfs.SelectionWarning, match="the same as y.*x2"):
            assert set(selector.partial_fit(X[part], y[part]).selected_) == {0, 1, 3}
    assert list(dfs.SeparationSelector(1, keep=[2]).fit(X, y).selected_) == [2]


def test_a_column_of_an_array_that_differs_from_y_in_one_row_stays():
    X = np.random.default_rng(0).normal(size=(1500, 3))
    X[:, 2] = y = np.arange(1500) % 2
    X[-1, 2] = 0
    assert list(dfs.SeparationSelector(1).fit(X, y).selected_) == [2]


@pytest.mark.parametrize("y", [3 * (TABLE["colour"] == "red") + NOISE, 3 * TABLE["n0"] + NOISE])
def test_a_column_whose_name_y_only_inherited_is_picked(y):
    assert dfs.AutoSelector(1).fit(TABLE, y).result_.names == [y.name]


def test_a_column_that_only_starts_like_y_stays_a_feature(shrink):
    shrink(FIRST_ROWS=100)
    ordered = TABLE.sort_values("kind")
    table = ordered.assign(kind=np.where(NOISE.cumsum() * (ordered["kind"] != "a"), "z", "a"))
    selector = dfs.AutoSelector(1).fit(table, ordered["kind"].to_numpy())
    assert "kind" in selector.result_.feature_names


@pytest.mark.filterwarnings("ignore:Set aside")
@pytest.mark.parametrize("target", ["kind", "wave"])
def test_a_converted_table_gives_the_picks_of_the_table(tmp_path, target):
    table = TABLE.assign(patient_nbr=np.arange(len(TABLE)) * 7)
    dfs.convert(table, store := tmp_path / "t.zarr")
    direct, stored = (dfs.AutoSelector(1).fit(it, target) for it in (table, store))
    assert set(stored.result_.feature_names) == set(direct.result_.feature_names)
    assert stored.result_.names == direct.result_.names
    dfs.apply(stored, store, tmp_path / "small.parquet")
    kept = [*stored.result_.names, target]
    assert_frame_equal(pd.read_parquet(tmp_path / "small.parquet")[kept], table[kept])
    wanted = dfs.open_dataset(store, labels="city", as_features="patient_nbr")
    names = dfs.AutoSelector(1).fit(wanted, target).result_.feature_names
    assert set(names) ^ set(direct.result_.feature_names) == {"city", "patient_nbr"}
    with pytest.raises(dfs.InputError, match=r"lacks city.*convert it again"):
        dfs.open_dataset(store, as_features="city")


@pytest.mark.filterwarnings("ignore:Line 1 was read as values")
def test_a_table_without_a_header_is_applied(tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", header=False, index=False)
    selector = dfs.AutoSelector(4).fit(path, "x8")
    dfs.apply(selector, path, tmp_path / "small.parquet")
    small = pd.read_parquet(tmp_path / "small.parquet")
    assert set(small) == {"x1", "x2", "x4", "x6", "x8"}
    assert_array_equal(small["x6"], TABLE["bytes"])
    numbers = dfs.AutoSelector(1, keep="x6").fit(path, "x8").transform(path)
    assert_array_equal(numbers.compute().ravel(), TABLE["bytes"])


@pytest.mark.filterwarnings("ignore:Set aside")
def test_costs_and_exclude_may_name_the_columns_that_are_no_features():
    table = TABLE.assign(row_id=range(len(TABLE)))
    selector = dfs.AutoSelector(4, costs=dict.fromkeys(table, 1), exclude="kind")
    assert set(selector.fit(table, "kind").result_.names) == TELLING


def test_levels_that_no_row_has_change_nothing():
    levels = [*map(str, range(500)), *TABLE["city"].dropna().unique()]
    listed = TABLE.assign(city=pd.Categorical(TABLE["city"], levels))
    assert_array_equal(*(dfs.AutoSelector(4).fit(it, "kind").scores_ for it in (TABLE, listed)))


@pytest.mark.parametrize("width", [8, 9])
@pytest.mark.filterwarnings("ignore:Set aside")
def test_a_frame_whose_columns_are_numbered_is_transformed(tmp_path, width):
    table = TABLE.set_axis(range(9), axis=1)
    selector = dfs.AutoSelector(4).fit(X := table.iloc[:, :width], table[8])
    assert_frame_equal(selector.transform(X), table[[1, 2, 4, 6]])
    dfs.apply(selector, X, tmp_path / "small.parquet")
    assert_array_equal(pd.read_parquet(tmp_path / "small.parquet")["6"], table[6])


@pytest.mark.parametrize("y", [{1, 2}, 7, np.array(7), [1, 2]])
def test_labels_of_another_shape_are_refused(y):
    with pytest.raises(dfs.InputError, match="one label for each"):
        dfs.AutoSelector(1).fit(TABLE, y)


def test_numbered_columns_keep_their_numbers_if_the_categories_come_last(tmp_path):
    table = TABLE[["n0", "wave", "bytes", "city"]].set_axis(range(4), axis=1)
    selector = dfs.AutoSelector(3).fit(table, TABLE["kind"])
    assert set(selector.result_.names) == {"1", "2", "3"}
    assert_frame_equal(selector.transform(table), table[[1, 2, 3]])
    dfs.apply(selector, table, tmp_path / "small.parquet")
    assert list(pd.read_parquet(tmp_path / "small.parquet")) == ["1", "2", "3"]
