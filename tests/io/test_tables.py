"""Which columns of a table are features, in files and in frames."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dfs
from tests import planted
from tests.io.formats import frame_of, names_of

X, KINDS, _ = planted.clusters(60, 8, 3)


@pytest.fixture(params=["csv", "parquet", "pandas", "dask"])
def as_table(request, tmp_path):
    def table(frame):
        if request.param in ("csv", "parquet"):
            path = tmp_path / f"table.{request.param}"
            getattr(frame, f"to_{request.param}")(path, index=False)
            return path
        return frame if request.param == "pandas" else dd.from_pandas(frame, npartitions=3)

    return table


@pytest.fixture
def frame():
    described = {"patient": [f"p{row}" for row in range(60)], "SampleID": np.arange(60)}
    return pd.concat([pd.DataFrame(described), frame_of(X).assign(Class=KINDS)], axis=1)


def test_identifiers_and_labels_are_set_aside_and_reported(as_table, frame):
    table = as_table(frame)
    with pytest.warns(dfs.SelectionWarning, match="'patient'.*'SampleID'.*'Class'"):
        selector = dfs.MarkovSelector(3).fit(table)
    assert selector.feature_names_in_.tolist() == names_of(X)
    np.testing.assert_array_equal(selector.selected_, dfs.MarkovSelector(3).fit(X).selected_)
    np.testing.assert_array_equal(
        np.asarray(selector.transform(table)), X[:, selector.get_support()]
    )
    data = dfs.open_dataset(table)
    assert data.labels("patient").compute().tolist() == frame["patient"].tolist()
    np.testing.assert_array_equal(data.labels("Class"), KINDS)


def test_the_user_decides_for_a_column(as_table, frame):
    table = as_table(frame)
    data = dfs.open_dataset(table, labels=["patient", "SampleID", "c0"], as_features="Class")
    assert (data.feature_names.tolist(), data.set_aside) == ([*names_of(X)[1:], "Class"], {})
    with pytest.raises(dfs.InputError, match="no column 'clas'"):
        dfs.open_dataset(table, labels="clas")
    with pytest.raises(dfs.InputError, match="'patient' cannot be a feature"):
        dfs.open_dataset(table, as_features="patient")
    with pytest.raises(dfs.InputError, match=r"'c0' is a feature.*labels="):
        dfs.open_dataset(table).labels("c0")


def test_nullable_columns_give_missing_values(as_table):
    columns = {
        "count": pd.array([1, None, 3], "Int64"),
        "flag": pd.array([True, False, None], "boolean"),
        "label": pd.array([None, 1, 2], "Int64"),
        "kind": pd.Categorical(["a", None, "b"]),
    }
    data = dfs.open_dataset(as_table(pd.DataFrame(columns)))
    np.testing.assert_array_equal(data.X, [[1, 1], [np.nan, 0], [3, np.nan]])
    np.testing.assert_array_equal(data.labels("label"), [np.nan, 1, 2])
    assert data.labels("kind").compute().tolist() == ["a", "", "b"]


def test_the_index_that_pandas_saves_is_never_a_feature(tmp_path):
    frame_of(X).to_csv(tmp_path / "a.csv")
    frame_of(X).set_index(pd.Index(np.arange(60) ** 2, name="n")).to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        data = dfs.open_dataset(tmp_path / name)
        assert data.feature_names.tolist() == names_of(X)
        assert list(data.set_aside.values()) == ["the row index"]


def test_an_arrow_table_keeps_its_names_and_labels(frame):
    data = dfs.open_dataset(pa.Table.from_pandas(frame))
    assert data.feature_names.tolist() == names_of(X)
    assert data.label_names == ("patient", "SampleID", "Class")


def test_equal_names_are_told_apart_as_pandas_does(tmp_path):
    (tmp_path / "a.csv").write_text("a,a,a.1,温度\n1,2,3,4\n", encoding="utf-8")
    names = dfs.open_dataset(tmp_path / "a.csv").feature_names.tolist()
    assert names == ["a", "a.2", "a.1", "温度"] == pd.read_csv(tmp_path / "a.csv").columns.tolist()


def test_parquet_folders_name_a_label(frame, tmp_path):
    frame.to_parquet(tmp_path / "table", partition_cols=["Class"], index=False)
    for given in (tmp_path / "table", sorted(tmp_path.glob("table/*/*"))):
        data = dfs.open_dataset(given)
        np.testing.assert_array_equal(data.X, X[np.argsort(KINDS, kind="stable")])
        assert data.labels("Class").compute().tolist() == sorted(KINDS)


def test_a_table_with_a_log_of_changes_is_not_read_as_its_files(frame, tmp_path):
    frame.to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "0.json").write_text("{}")
    with pytest.raises(dfs.InputError, match=r"Delta.*plain Parquet"):
        dfs.open_dataset(tmp_path)


def test_an_empty_path_is_not_the_current_folder(frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "a.csv")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(dfs.InputError, match="path is empty"):
        dfs.open_dataset("")


def test_a_frames_index_reaches_the_store(tmp_path):
    frame = frame_of(X).set_axis([f"p{row}" for row in range(60)])
    store = dfs.convert(frame, tmp_path / "a.zarr")
    assert store.labels("index").compute().tolist() == frame.index.tolist()
    stacked = frame.set_index(np.arange(60), append=True)
    assert dfs.open_dataset(stacked).labels("index").compute()[1] == "('p1', 1)"


def test_equal_names_in_a_frame_are_told_apart():
    frame = pd.DataFrame(X[:, :3] * [1, 100, 50], columns=["a", "a", "b"])
    smaller = dfs.VarianceSelector(2).fit_transform(frame)
    assert smaller.columns.tolist() == ["a.1", "b"]
    np.testing.assert_array_equal(smaller, frame.iloc[:, 1:])


def test_parquet_decimals_dates_and_long_identifiers(tmp_path):
    columns = {
        "price": [Decimal("1.25"), None],
        "day": pd.to_datetime(["2020-01-01", None]),
        "id": [2**62 + 1, 2**62 + 2],
        "a.b": [1, 2],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    data = dfs.open_dataset(tmp_path / "a.parquet")
    np.testing.assert_array_equal(data.X, [[1.25, 1], [np.nan, 2]])
    assert data.labels("id").compute().tolist() == columns["id"]
    assert data.labels("day").compute().tolist() == ["2020-01-01 00:00:00", ""]
