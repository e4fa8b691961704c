"""The inputs of the releases' fixtures, and what is read from those at freezing and in tests.

Only documented names are used, so that this runs under a release and under today's code.
"""

import io
import json
import warnings
import zipfile
from contextlib import redirect_stdout
from datetime import date
from importlib.metadata import entry_points
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import dfs

FIXTURES = Path(__file__).parents[1] / "fixtures"
GENES = [f"gene {column}" for column in range(16)]
TABLE_ROLES = {"labels": ["kind", "weight"], "as_features": ["city", "v"]}
SUFFIXES = {"sparse": "npz", "named": "parquet", "table": "parquet", "repeated": "csv"}
SUFFIXES |= {"grid": "nc", "counts": "h5ad", "dense": "npy", "missing": "npy"}


def recorded(part):
    """Return what release 2 read back from its "pickles" or "results", or its "exports"."""
    with zipfile.ZipFile(FIXTURES / "release-2.zip") as archive:
        return json.loads(archive.read("recorded.json"))[part]


def data_of(form, later=False):
    """Return X and y: 120 rows in three groups that differ in the first eight of 16 columns."""
    with np.load(FIXTURES / "release-inputs.npz") as inputs:
        values, y, missing = inputs["values"], inputs["labels"], inputs["missing"]
    if later:
        values = values + 0.3 * values[::-1, ::-1]
    dense, rows = values + 10, np.arange(120)  # positive, for the chi-squared test
    kinds = np.array(["a", "b", "c"], object)[y]
    match form:
        case "dense":
            return dense, y
        case "missing":
            return np.where(missing, np.nan, dense), y
        case "sparse":
            return sparse.csr_array(np.maximum(values, 0)), y
        case "constant":
            return np.where(np.arange(16) == 14, 1, dense), y
        case "named":
            return pd.DataFrame(dense, columns=GENES), y
        case "repeated":
            return pd.DataFrame(dense, columns=GENES[:8] * 2), y
        case "table":
            others = {
                "city": np.array(["Lima", "Oslo", "Pune"], object)[(y + (rows % 5 == 0)) % 3],
                "v": dense[:, 6:8].tolist(),
                "note": [f"row {row}" for row in rows],
                "weight": dense[:, 8],
            }
            return pd.DataFrame(dense[:, :6], columns=GENES[:6]).assign(kind=kinds, **others), y
        case "grid":
            field = np.where(np.arange(16) == 5, np.nan, dense).reshape(120, 4, 4)
            days = pd.date_range("2020-01-01", periods=120)
            coords = {"time": days, "lat": [10.0, 20, 30, 40], "lon": [0.0, 5, 10, 15]}
            return xr.DataArray(field, coords, ("time", "lat", "lon"), name="heat"), y
        case "counts":
            counts = sparse.csr_matrix(np.floor(np.exp(values / 2 + 1)).astype(np.float32))
            obs = {"kind": pd.Categorical(kinds), "donor": pd.Categorical((rows % 2).astype(str))}
            cells = anndata.AnnData(
                counts,
                pd.DataFrame(obs, index=[f"cell {row}" for row in rows]),
                pd.DataFrame({"length": 100 + np.arange(16)}, index=GENES),
                uns={"study": "trial"},
                obsm={"place": dense[:, :2]},
                varm={"loadings": dense[:2].T},
                layers={"doubled": counts * 2},
            )
            return cells, y
    raise KeyError(form)


def input_of(form, later=False):
    """Return X and y as `fit` takes them."""
    X, y = data_of(form, later)
    if form == "table":
        return dfs.open_dataset(X.drop(columns="note"), **TABLE_ROLES), y
    return X, y


def file_of(form, later=False):
    """Write X to a file in the current folder, and return the file's name."""
    X, _ = data_of(form, later)
    name = f"{form}{'-later' * later}.{SUFFIXES.get(form, 'npy')}"
    match Path(name).suffix:
        case ".npy":
            np.save(name, X)
        case ".npz":
            sparse.save_npz(name, X)
        case ".parquet":
            X.to_parquet(name)
        case ".csv":
            X.to_csv(name, index=False)
        case ".nc":
            X.to_netcdf(name, engine="h5netcdf")
        case ".h5ad":
            with anndata.settings.override(allow_write_nullable_strings=True):
                X.write_h5ad(name)
    return name


def typed_table():
    """Return two features, and a label of each kind that a store keeps the type of."""
    times = pd.to_datetime(["2020-01-01 12:00:00.5", None, "2021-07-01 00:00:00.0"]).as_unit("us")
    columns = {
        "a": [1.5, 0, 4],
        "b": [0, 2.5, 8],
        "text": ["x", None, "温度"],
        "naive": times,
        "zoned": times.tz_localize("Europe/Oslo"),
        "offset": times.tz_localize("+02:00"),
        "day": [date(2020, 2, 29), None, date(1969, 12, 31)],
        "wait": pd.to_timedelta([90, None, -1], unit="s").as_unit("us"),
        "floats": [[1.5, 2], None, [3, 4.5]],
        "whole lists": [[1, 2], [3, 4], [5, 6]],
        "count": pd.array([2**53 + 1, None, -3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
    }
    return pd.DataFrame(columns)


def run(*arguments):
    """Run the command `dfs`, and return what it prints. A failed `check` is an answer too."""
    main = entry_points(group="console_scripts")["dfs"].load()
    with redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.simplefilter("ignore", dfs.SelectionWarning)
        status = main(list(map(str, arguments)))
    assert status in (0, 3), f"dfs {arguments} ended with status {status}"
    return printed.getvalue()


def exported(*arguments):
    return json.loads(run(*arguments, "--json"))


def plain(frame):
    """Return a data frame as lists that JSON can hold, by column."""
    columns = json.loads(frame.reset_index().to_json(double_precision=8))
    return {name: list(cells.values()) for name, cells in columns.items()}


def as_release_2_named_them(table):
    """Return `explain()` with the figures in sample under the names that are now held out."""
    return table.assign(
        **{it: table[f"{it}_in_sample"] for it in ("r2", "explained") if f"{it}_in_sample" in table}
    )


def described(result):
    """Return what a result says of its selection."""
    return {
        "method": result.method,
        "n_samples": result.n_samples,
        "selected": result.selected.tolist(),
        "names": list(result.names),
        "scores": result.scores.tolist(),
        "explain": plain(as_release_2_named_them(result.explain())),
    }


def reselected(result):
    """Return the result of selecting more columns, without the last pick."""
    return result.reselect(len(result.selected) + 1, exclude=[int(result.selected[-1])])


def assert_matches(found, expected, where="", values=True):
    """Assert that all that was recorded is there, in the same type. Keys may have been added."""
    numbers = {type(found), type(expected)} == {int, float} and isinstance(expected, float)
    assert numbers or type(found) is type(expected), f"{where}: {found!r}, not {expected!r}"
    if isinstance(expected, dict):
        assert not expected.keys() - found.keys(), f"{where} lacks keys"
        for key, item in expected.items():
            assert_matches(found[key], item, f"{where}/{key}", values)
    elif isinstance(expected, list):
        assert len(found) == len(expected) or (found and not values), f"{where}: {found!r}"
        for place, pair in enumerate(zip(found, expected, strict=False)):
            assert_matches(*pair, f"{where}/{place}", values)
    elif values:
        wanted = pytest.approx(expected, 1e-4, 1e-6) if isinstance(expected, float) else expected
        assert found == wanted, f"{where}: {found!r}, not {expected!r}"
