"""Which files of a folder are the parts of a table, and how they are joined."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import dfs


def write(path, start=0, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame({"a": [start, start + 1.0], "b": [5.0, 6.0], **columns})
    (frame.to_csv if ".csv" in path.name else frame.to_parquet)(path, index=False)
    return path


def first_column(given, **options):
    return dfs.open_dataset(given, **options).X[:, 0].compute().tolist()


def labels(given, name):
    return dfs.open_dataset(given).labels(name).compute()


def test_a_folder_gives_the_rows_that_arrow_reads(tmp_path):
    table = tmp_path / "t"
    names = ["y=1/000001_0", "y=1/2.parq", "y=2/a.parquet.gzip", "y=2/b.parquet"]
    for start, name in enumerate([*names, "_temporary/0/c.parquet", "y=2/.d.parquet"]):
        write(table / name, 10 * start)
    (table / "y=3").symlink_to(write(tmp_path / "elsewhere" / "e.parquet", 100).parent)
    (table / "_SUCCESS").touch()
    expected = ds.dataset(table, partitioning="hive").to_table()
    assert len(expected) == 10
    (table / "README.md").write_text("About the table")
    for given in (table, table / "**", table / "y=*", table / "*" / "*"):
        if given.name == "**":
            (table / "README.md").unlink()
        assert first_column(given) == expected["a"].to_pylist()
        assert labels(given, "y").tolist() == expected["y"].to_pylist()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_links_are_followed_but_not_in_a_circle(ending, tmp_path):
    table = write(tmp_path / "t" / f"0.{ending}").parent
    (table / "later").symlink_to(write(tmp_path / "elsewhere" / f"1.{ending}", 2).parent)
    (table / "loop").symlink_to(table)
    assert first_column(table) == [0, 1, 2, 3]


def test_a_numbered_file_of_no_known_format_is_not_dropped_in_silence(tmp_path):
    write(tmp_path / "part.csv")
    write(tmp_path / "part.csv.1", 2)
    with pytest.warns(dfs.SelectionWarning, match=r"part\.csv\.1.*format="):
        dfs.open_dataset(tmp_path)
    assert first_column(tmp_path, format="csv") == [0, 1, 2, 3]


def test_no_wildcard_stands_for_a_hidden_folder(tmp_path):
    table = tmp_path / "_t"
    for start, name in enumerate(["_a.csv", "x/b.csv", "_temporary/0/c.csv", ".old/d.csv"]):
        write(table / name, 10 * start)
    assert first_column(table / "**" / "*.csv") == [0, 1, 10, 11]
    assert first_column(table / "_temporary" / "*" / "*.csv") == [20, 21]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/x", "metadata/v1.metadata.json"])
def test_no_part_of_a_table_with_a_log_is_read_as_plain_files(log, tmp_path):
    table = tmp_path / "lake" / "t"
    files = [write(table / "y=1" / f"{index}.parquet") for index in range(2)]
    (table / log).parent.mkdir()
    (table / log).touch()
    (tmp_path / "link").symlink_to(table / "y=1")
    for given in (table / "y=1", table / "*" / "*.parquet", table.parent, files, tmp_path / "link"):
        with pytest.raises(dfs.InputError, match=r"lake/t is a Delta.*plain Parquet"):
            dfs.open_dataset(given)
    assert first_column(files[0]) == [0, 1]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_parts_that_databricks_replaced_or_never_committed_are_refused(ending, tmp_path):
    folder = tmp_path / "y=1"
    old, new, failed = (f"part-0-tid-{job}-a.{ending}" for job in (1, 2, 3))
    write(folder / new)
    (folder / "_started_2").touch()
    (folder / "_committed_2").write_text(f'{{"added":["{new}"],"removed":["{old}"]}}')
    (folder / "_started_3").touch()
    assert first_column(tmp_path) == [0, 1]
    for stale in (old, failed):
        write(folder / stale, 10)
        with pytest.raises(dfs.InputError, match=f"never committed: .*{stale}.*VACUUM"):
            dfs.open_dataset(tmp_path)
        (folder / stale).unlink()


def test_the_default_partition_has_no_label(tmp_path):
    table = pa.table({"a": [1.0, 2.0], "y": ["a/b", None]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["y"])
    assert dict(zip(first_column(tmp_path), labels(tmp_path, "y"), strict=True)) == {
        1: "a/b",
        2: "",
    }


def test_a_class_is_the_same_in_every_part(tmp_path):
    for index, label in enumerate([[None, None], [1, 2], pd.array([1, None], "Int64")]):
        write(tmp_path / f"{index}.parquet", label=label)
    np.testing.assert_array_equal(labels(tmp_path, "label"), [np.nan, np.nan, 1, 2, 1, np.nan])
    write(tmp_path / "3.parquet", label=["1", "other"])
    assert labels(tmp_path, "label").tolist() == ["", "", "1", "2", "1", "", "1", "other"]


def test_categories_and_periods_are_set_aside_as_in_memory(tmp_path):
    months = pd.period_range("2020-01", periods=2, freq="M")
    path = write(tmp_path / "a.parquet", plot=pd.Categorical([1, 2]), month=months)
    data = dfs.open_dataset(path)
    assert data.set_aside == {"plot": "of type category", "month": "of type period[M]"}
    assert data.labels("plot").compute().tolist() == [1, 2]
    pq.write_table(pa.table({"a": [1, 2], "plot": pa.array([1, 2]).dictionary_encode()}), path)
    assert dfs.open_dataset(path).set_aside == {"plot": "of type category"}


def test_parts_are_matched_by_name_and_empty_ones_passed_over(tmp_path):
    pd.DataFrame({"other": pd.Series([], dtype=str)}).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"a": [1], "b": [10]}, index=[7]).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"b": [20.5], "a": [2]}).to_parquet(tmp_path / "2.parquet")
    data = dfs.open_dataset(tmp_path)
    assert (data.feature_names.tolist(), data.label_names) == (["a", "b"], ())
    np.testing.assert_array_equal(data.X, [[1, 10], [2, 20.5]])
    write(tmp_path / "3.parquet", c=[1, 2])
    with pytest.raises(dfs.InputError, match=r"'c' is in .*3\.parquet and not in .*1\.parquet"):
        dfs.open_dataset(tmp_path)


def test_a_folder_names_one_class_with_or_without_a_decimal_point(tmp_path):
    for folder in ("y=1", "y=1.0", "y=2.5"):
        write(tmp_path / folder / "part.parquet")
    assert set(dfs.open_dataset(tmp_path).labels("y").compute()) == {"1", "2.5"}


def test_parts_of_text_are_matched_by_name(tmp_path):
    (tmp_path / "1.csv").write_text("a,b,id,kind\n1,5,01,x\n2,7,02,y\n")
    (tmp_path / "2.csv").write_text("kind,id,b,a\nz,03,9,3\nNA,04,6,4\n")
    data = dfs.open_dataset(tmp_path)
    assert data.X.compute().tolist() == [[1, 5], [2, 7], [3, 9], [4, 6]]
    assert data.labels("id").compute().tolist() == ["01", "02", "03", "04"]
    assert data.labels("kind").compute().tolist() == ["x", "y", "z", "NA"]


@pytest.mark.parametrize(("header", "message"), [("a,a,c", "has 'b'"), ("a,b,a", "share a name")])
def test_parts_of_text_that_names_cannot_match_are_refused(header, message, tmp_path):
    (tmp_path / "1.csv").write_text("a,a,b\n1.5,5.5,2.5\n")
    (tmp_path / "2.csv").write_text(f"{header}\n1.5,5.5,2.5\n")
    with pytest.raises(dfs.InputError, match=message):
        dfs.open_dataset(tmp_path)
