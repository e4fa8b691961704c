"""inspect, convert and apply, and the reading options that every command has."""

import inspect
import io
import json

import dask
import numpy as np
import pandas as pd
import pytest
import zarr

import dfs
from tests.io.formats import values_of, written

pytestmark = pytest.mark.filterwarnings("always::dfs.SelectionWarning")


@pytest.fixture
def frame(values):
    names = [f"größe {column}" for column in range(12)]
    return pd.DataFrame(values, columns=names).assign(kind=["a", "b", "c"] * 40)


@pytest.fixture
def table(frame, tmp_path):
    frame.to_csv(tmp_path / "table.csv")
    return tmp_path / "table.csv"


def test_every_reading_option_has_a_flag(help_of):
    parameters = inspect.signature(dfs.open_dataset).parameters.keys() - {"path", "storage_options"}
    assert {f"--{name.replace('_', '-')}" for name in parameters} <= help_of.keys()


def test_convert_select_and_apply(run, table, values, tmp_path):
    store, saved, small = (tmp_path / name for name in ("all.zarr", "run", "small.zarr"))
    converting = run("convert", table, store)
    assert (converting.status, converting.out) == (0, "")
    assert "'Unnamed: 0' (the row index), 'kind' (text)" in converting.err
    picks = json.loads(
        run("select", store, "-k", 3, "--method", "markov", "--out", saved, "--json").out
    )
    assert run("apply", saved, table, small).status == 0
    data = dfs.open_dataset(small)
    np.testing.assert_array_equal(data.X, values[:, sorted(picks["selected"])])
    assert set(data.feature_names) == set(picks["names"])
    assert data.labels("kind")[:3].compute().tolist() == ["a", "b", "c"]
    for _ in range(2):
        assert (
            run("apply", saved, table, tmp_path / "a.parquet", "-k", 1, "--overwrite").status == 0
        )
    assert set(pd.read_parquet(tmp_path / "a.parquet")) == {"Unnamed: 0", "kind", picks["names"][0]}


def test_a_table_as_a_spreadsheet_saves_it(run, refusal, frame, table, tmp_path):
    text = "Messwerte\n\n" + frame.to_csv(sep=";", decimal=",", index=False) + ";;;\n"
    (tmp_path / "saved.csv").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    options = "-k", 3, "--method", "markov", "--csv"
    assert "--encoding" in refusal("select", tmp_path / "saved.csv", *options)
    outcome = run("select", tmp_path / "saved.csv", "--encoding", "cp1252", *options)
    assert outcome.out == run("select", table, *options).out
    assert pd.read_csv(io.StringIO(outcome.out))["selected"].sum() == 3
    assert "'kind' (text)" in outcome.err


def test_several_files_and_options(run, frame, values, tmp_path):
    paths = tmp_path / "b.txt", tmp_path / "a.txt"
    for path, rows in zip(paths, (frame[:50], frame[50:]), strict=True):
        rows.to_csv(path, sep="\t", index=False, header=False)
    options = "--separator", "tab", "--no-header", "--labels", "x0", "--labels", "x12"
    outcome = run("convert", *paths, tmp_path / "a.zarr", *options, "--dtype", "float32")
    assert "warning" not in outcome.err
    np.testing.assert_array_equal(
        dfs.open_dataset(tmp_path / "a.zarr").X, values[:, 1:].astype("f4")
    )


def test_outputs_are_refused_before_any_work(run, refusal, store, table, tmp_path):
    out, saved = tmp_path / "out.zarr", tmp_path / "run"
    assert run("convert", store, out).status == 0
    assert "--overwrite" in refusal("convert", table, out)
    assert "the input" in refusal("convert", out, out, "--overwrite")
    assert "no part of a store" in refusal("convert", table, store, "--overwrite")
    assert run("select", store, "--method", "markov", "--out", saved).status == 0
    assert "the result" in refusal("apply", saved, store, saved / "small.zarr")
    assert "lacks 3 of the 3 picks" in refusal("apply", saved, table, out, "--overwrite")
    assert run("apply", saved, store, out, "--overwrite").status == 0


def test_inspect_describes_a_sound_store_and_plans(run, store):
    outcome = run("inspect", store, "--method", "markov")
    assert (outcome.status, outcome.err) == (0, "")
    for part in ("120 rows × 12 columns", "32 × 12", "No problems", "Plan for markov", "passes"):
        assert part in outcome.out


def test_inspect_gives_each_problem_its_remedy(run, tmp_path):
    values = np.random.default_rng(0).random((300, 4))
    values[5, 0], values[6, 1], values[:, 2], values[100] = np.nan, np.inf, 0, 0
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(1, 4))
    lines = run("inspect", tmp_path / "a.zarr").out.splitlines()
    for problem, remedy in {
        "1 of the 300 chunks": "--missing-chunks fill",
        "300 chunks of only": "dfs convert",
        "Missing values: 1, in x0": "--nan-policy mean",
        "Infinite values: 1, in x1": "--exclude",
        "Constant columns: 1, namely x2": "-k",
    }.items():
        assert any(problem in line and remedy in line for line in lines), problem
    assert "Missing values" not in run("inspect", tmp_path / "a.zarr", "--quick").out


def test_inspect_reports_chunks_that_run_down_the_columns(run, values, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(120, 1))
    with dask.config.set({"dfs.block-size": 1000}):
        assert "each is decoded 3 times" in run("inspect", tmp_path / "a.zarr", "--quick").out


def test_inspect_reports_a_lost_chunk_and_what_was_set_aside(run, table, values, tmp_path):
    assert "'kind' (text)" in run("inspect", table, "--quick", "--method", "bsfs").out
    dfs.convert(values, tmp_path / "a.zarr")
    (tmp_path / "a.zarr/X/c/1/0").unlink()
    report = run("inspect", tmp_path / "a.zarr").out
    assert "1 of the 4 chunks" in report
    assert "rows 30 to 59" in report


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("10x", []),
        ("single-cell-parts", ["--join", "outer"]),
        ("transposed.mtx.gz", ["--sample-dim", 1]),
        ("netcdf-parts", []),
        ("genes.tsv", ["--sample-dim", 1, "--comment", "!"]),
    ],
)
def test_every_command_takes_the_formats_of_the_sciences(name, flags, values, run, tmp_path):
    given = written(name, values, tmp_path)[0], *flags
    assert "120 rows × 12 columns" in run("inspect", *given).out
    assert run("convert", given[0], tmp_path / "all.zarr", *flags).status == 0
    for source, out in ((given, "run"), ([tmp_path / "all.zarr"], "twin")):
        selected = run("select", *source, "--method", "variance", "-k", 4, "--out", tmp_path / out)
        assert selected.status == 0
    picks, twins = (dfs.load_result(tmp_path / out).selected for out in ("run", "twin"))
    np.testing.assert_array_equal(picks, twins)
    assert run("apply", tmp_path / "run", given[0], tmp_path / "few.zarr", *flags).status == 0
    few, whole = (values_of(dfs.open_dataset(tmp_path / out)) for out in ("few.zarr", "all.zarr"))
    np.testing.assert_array_equal(few, whole[:, np.sort(picks)])
