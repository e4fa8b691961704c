"""Stores and files that release 2 wrote with `convert` and `apply` open whole."""

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import dfs
from tests.release.common import data_of, recorded, typed_table

pytestmark = pytest.mark.filterwarnings("ignore::dfs.SelectionWarning")
LABELS = list(typed_table())[2:]


@pytest.fixture
def outputs(stored_by_release):
    return stored_by_release / "outputs"


def apply_all(dataset, path):
    return dfs.apply(dfs.VarianceSelector(dataset.shape[1]).fit(dataset), dataset, path)


def labels_of(dataset, name):
    return np.asarray(dataset.labels(name)).tolist()


@pytest.mark.parametrize(("name", "labels"), [("typed.zarr", ()), ("typed.parquet", LABELS)])
def test_labels_keep_their_types_and_gaps(outputs, name, labels):
    dataset = dfs.open_dataset(outputs / name, labels=labels)
    assert list(dataset.feature_names) == ["a", "b"]
    assert labels_of(dataset, "text") == ["x", "", "温度"]
    assert labels_of(dataset, "day") == ["2020-02-29", "", "1969-12-31"]
    apply_all(dataset, "again.parquet")
    found, expected = pq.read_table("again.parquet"), pa.Table.from_pandas(typed_table())
    cells = found.to_pydict()
    cells["text"] = [text or None for text in cells["text"]]  # a store has "" for a missing text
    assert cells == expected.to_pydict()
    for label in LABELS[1:]:
        kind, wanted = found[label].type, expected[label].type
        assert getattr(kind, "value_type", kind) == getattr(wanted, "value_type", wanted), label


@pytest.mark.parametrize("name", ["cells.zarr", "cells.h5ad"])
def test_anndata_keeps_its_layers_and_annotations(outputs, name):
    expected = data_of("counts")[0][
        :, sorted(recorded("results")["separation"]["result"]["selected"])
    ]
    dataset = dfs.open_dataset(outputs / name)
    assert labels_of(dataset, "kind") == expected.obs["kind"].tolist()
    layer = dfs.open_dataset(outputs / name, key="doubled").X.compute()
    np.testing.assert_array_equal(layer.toarray(), 2 * expected.X.toarray())
    apply_all(dataset, "again.h5ad")
    found = anndata.read_h5ad("again.h5ad")
    np.testing.assert_array_equal(found.X.toarray(), expected.X.toarray())
    np.testing.assert_array_equal(found.layers["doubled"].toarray(), layer.toarray())
    np.testing.assert_array_equal(found.obsm["place"], expected.obsm["place"])
    np.testing.assert_array_equal(found.varm["loadings"], expected.varm["loadings"])
    assert found.obs.to_dict() == expected.obs.to_dict()
    assert found.var["length"].to_dict() == expected.var["length"].to_dict()
    assert found.uns["study"] == "trial"


def test_a_store_from_xarray_keeps_its_coordinates(outputs):
    picks = recorded("results")["grid"]["result"]
    expected = data_of("grid")[0].stack(cell=("lat", "lon"))[:, sorted(picks["selected"])]
    dataset = dfs.open_dataset(outputs / "grid.zarr")
    np.testing.assert_array_equal(dataset.X, expected)
    assert list(dataset.feature_names) == [
        name for _, name in sorted(zip(picks["selected"], picks["names"], strict=True))
    ]
    np.testing.assert_array_equal(pd.to_datetime(labels_of(dataset, "time")), expected["time"])
    apply_all(dataset, "again.parquet")
    np.testing.assert_array_equal(pd.read_parquet("again.parquet")["time"], expected["time"])
    found = xr.open_zarr(outputs / "grid.zarr", consolidated=False)["X"]
    for name in ("time", "lat", "lon"):
        np.testing.assert_array_equal(found[name], expected[name])
